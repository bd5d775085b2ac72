package geminga.crossing;

import static geminga.support.Messages.flushed;
import static geminga.support.Messages.sendAll;
import static java.util.concurrent.TimeUnit.HOURS;

import geminga.support.AvroRecords;
import geminga.support.Cluster;
import geminga.support.Scenario;
import java.util.stream.IntStream;
import org.apache.pulsar.client.api.CompressionType;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.ProducerBuilder;
import org.apache.pulsar.client.api.Schema;

/** Writes the agreed messages, for another language's client to read. */
public record Send(String prefix) {
  @Scenario
  public void plain() throws Exception {
    Producer<byte[]> producer = producer(Schema.BYTES, "-plain")
        .compressionType(CompressionType.LZ4)
        .compressionMinMsgBodySize(0)
        .batchingMaxMessages(25)
        .batchingMaxPublishDelay(1, HOURS)
        .create();
    flushed(producer, IntStream.range(0, Agreed.PLAIN_COUNT)
        .mapToObj(n -> producer.newMessage()
            .value(Agreed.plainPayload(n))
            .key(Agreed.key(n))
            .properties(Agreed.properties(n))
            .eventTime(Agreed.eventTime(n))
            .sendAsync())
        .toList());
  }

  @Scenario
  public void chunked() throws Exception {
    sendAll(producer(Schema.BYTES, "-chunked").enableBatching(false).enableChunking(true).create(),
        IntStream.range(0, Agreed.CHUNKED_COUNT).mapToObj(Agreed::chunkedPayload).toList());
  }

  @Scenario
  public void avro() throws Exception {
    sendAll(producer(Schema.generic(Agreed.ORDER), "-avro").create(),
        IntStream.range(0, Agreed.AVRO_COUNT)
            .mapToObj(n -> AvroRecords.recordOf(Agreed.ORDER, Agreed.order(n)))
            .toList());
  }

  private <T> ProducerBuilder<T> producer(Schema<T> schema, String suffix) {
    return Cluster.client().newProducer(schema).topic(prefix + suffix);
  }
}
