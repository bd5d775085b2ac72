package geminga.crossing;

import static geminga.support.Check.equal;
import static geminga.support.Messages.readToEnd;
import static geminga.support.Messages.valuesOf;

import geminga.support.AvroRecords;
import geminga.support.Cluster;
import geminga.support.Scenario;
import java.util.List;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Reader;
import org.apache.pulsar.client.api.Schema;

/** Reads the agreed messages, as another language's client wrote them. */
public record Receive(String prefix) {
  @Scenario
  public void plain() throws Exception {
    List<Message<byte[]>> messages = read(Schema.BYTES, "-plain", Agreed.PLAIN_COUNT);
    for (int n = 0; n < messages.size(); n++) {
      Message<byte[]> message = messages.get(n);
      equal("payload " + n, Agreed.plainPayload(n), message.getValue());
      equal("key " + n, Agreed.key(n), message.getKey());
      equal("properties " + n, Agreed.properties(n), message.getProperties());
      equal("event time " + n, Agreed.eventTime(n), message.getEventTime());
    }
  }

  @Scenario
  public void chunked() throws Exception {
    List<byte[]> payloads = valuesOf(read(Schema.BYTES, "-chunked", Agreed.CHUNKED_COUNT));
    for (int n = 0; n < payloads.size(); n++) {
      equal("payload " + n, Agreed.chunkedPayload(n), payloads.get(n));
    }
  }

  @Scenario
  public void avro() throws Exception {
    var orders = valuesOf(read(Schema.generic(Agreed.ORDER), "-avro", Agreed.AVRO_COUNT));
    for (int n = 0; n < orders.size(); n++) {
      equal("order " + n, Agreed.order(n), AvroRecords.fieldsOf(orders.get(n)));
    }
  }

  private <T> List<Message<T>> read(Schema<T> schema, String suffix, int count) throws Exception {
    Reader<T> reader = Cluster.client().newReader(schema)
        .topic(prefix + suffix)
        .startMessageId(MessageId.earliest)
        .create();
    List<Message<T>> messages = readToEnd(reader);
    equal("the count of messages", count, messages.size());
    return messages;
  }
}
