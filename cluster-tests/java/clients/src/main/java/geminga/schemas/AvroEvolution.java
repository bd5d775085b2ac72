package geminga.schemas;

import static geminga.support.Check.equal;
import static geminga.support.Messages.readToEnd;
import static geminga.support.Messages.valuesOf;

import geminga.support.AvroRecords;
import geminga.support.Cluster;
import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.List;
import java.util.Map;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.schema.GenericRecord;
import org.apache.pulsar.common.schema.SchemaInfo;

/** A reader decodes each message by its writer's version, which it gets from the broker. */
public final class AvroEvolution extends Fixture {
  @Scenario
  public void versionsAreFetchedByTheBinaryProtocol() throws Exception {
    readAcrossVersions(client);
  }

  @Scenario
  public void versionsAreFetchedByHttp() throws Exception {
    readAcrossVersions(Cluster.clientOf(Cluster.ADMIN_URL).build());
  }

  @Scenario
  public void oneProducerSendsSeveralVersions() throws Exception {
    createSubscription();
    Producer<GenericRecord> producer = producerOf(AvroRecords.PRICED);
    producer.send(AvroRecords.recordOf(AvroRecords.PRICED, Map.of("price", 1)));
    producer.newMessage(Schema.generic(AvroRecords.DISCOUNTED))
        .value(AvroRecords.recordOf(AvroRecords.DISCOUNTED, Map.of("discount", 5, "price", 2)))
        .send();

    equal("the records", List.of(Map.of("price", 1), Map.of("discount", 5, "price", 2)),
        read(client, Schema.AUTO_CONSUME()));
  }

  /** Older Avro libraries put it in the names of nested classes. */
  @Scenario
  public void dollarIsAllowedInNames() throws Exception {
    producerOf(AvroRecords.defined(
        """
        {"type": "record", "name": "Sale", "namespace": "shop.Till$", "fields": []}
        """));
  }

  private void readAcrossVersions(PulsarClient reading) throws Exception {
    createSubscription();
    send(AvroRecords.PRICED, Map.of("price", 99));
    send(AvroRecords.DISCOUNTED, Map.of("discount", 5, "price", 100));

    equal("by the old version", List.of(Map.of("price", 99), Map.of("price", 100)),
        read(reading, Schema.generic(AvroRecords.PRICED)));
    equal("by the new version",
        List.of(Map.of("discount", 0, "price", 99), Map.of("discount", 5, "price", 100)),
        read(reading, Schema.generic(AvroRecords.DISCOUNTED)));
    equal("by each writer's", List.of(Map.of("price", 99), Map.of("discount", 5, "price", 100)),
        read(reading, Schema.AUTO_CONSUME()));
  }

  private Producer<GenericRecord> producerOf(SchemaInfo version) throws PulsarClientException {
    return client.newProducer(Schema.generic(version)).topic(topic).create();
  }

  private void send(SchemaInfo version, Map<String, Object> fields) throws PulsarClientException {
    producerOf(version).send(AvroRecords.recordOf(version, fields));
  }

  private List<Map<String, Object>> read(PulsarClient reading, Schema<GenericRecord> schema)
      throws Exception {
    var builder = reading.newReader(schema).topic(topic).startMessageId(MessageId.earliest);
    try (var reader = builder.create()) {
      return valuesOf(readToEnd(reader)).stream().map(AvroRecords::fieldsOf).toList();
    }
  }
}
