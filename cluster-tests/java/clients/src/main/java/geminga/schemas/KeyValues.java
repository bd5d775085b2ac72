package geminga.schemas;

import static geminga.support.Check.equal;
import static geminga.support.Check.refused;
import static geminga.support.Messages.next;

import geminga.support.AvroRecords;
import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.Map;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.PulsarClientException.IncompatibleSchemaException;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.schema.GenericRecord;
import org.apache.pulsar.common.schema.KeyValue;
import org.apache.pulsar.common.schema.KeyValueEncodingType;
import org.apache.pulsar.common.schema.SchemaInfo;

/** Schemas that are a pair of schemas. */
public final class KeyValues extends Fixture {
  @Scenario
  public void bothEncodingsArrive() throws Exception {
    for (KeyValueEncodingType encoding : KeyValueEncodingType.values()) {
      var schema = Schema.KeyValue(Schema.STRING, Schema.INT64, encoding);
      String name = topicNamed(encoding.name());
      var consumer = client.newConsumer(schema).topic(name).subscriptionName("s").subscribe();
      client.newProducer(schema).topic(name).create().send(new KeyValue<>("k", 7L));
      equal("the " + encoding + " pair", new KeyValue<>("k", 7L), next(consumer).getValue());
    }
  }

  @Scenario
  public void halfMayEvolve() throws Exception {
    var consumer = client.newConsumer(withValue(AvroRecords.PRICED))
        .topic(topic)
        .subscriptionName(SUBSCRIPTION)
        .subscribe();
    var sale = AvroRecords.recordOf(AvroRecords.DISCOUNTED, Map.of("discount", 5, "price", 100));
    attach(withValue(AvroRecords.DISCOUNTED)).send(new KeyValue<>("k", sale));
    equal("the price", 100, next(consumer).getValue().getValue().getField("price"));
  }

  @Scenario
  public void eachHalfIsChecked() throws Exception {
    attach(withValue(AvroRecords.PRICED));
    refused("a retyped field of the value", IncompatibleSchemaException.class,
        () -> attach(withValue(AvroRecords.RETYPED)));
    Schema<GenericRecord> sale = Schema.generic(AvroRecords.PRICED);
    refused("another type of key", IncompatibleSchemaException.class,
        () -> attach(Schema.KeyValue(sale, sale)));
  }

  private <T> Producer<T> attach(Schema<T> schema) throws PulsarClientException {
    return client.newProducer(schema).topic(topic).create();
  }

  private static Schema<KeyValue<String, GenericRecord>> withValue(SchemaInfo value) {
    return Schema.KeyValue(Schema.STRING, Schema.generic(value));
  }
}
