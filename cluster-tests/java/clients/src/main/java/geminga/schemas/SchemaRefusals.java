package geminga.schemas;

import static geminga.support.Check.equal;
import static geminga.support.Check.refused;
import static geminga.support.Messages.valuesBeforeMarker;

import geminga.support.AvroRecords;
import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.List;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.PulsarClientException.IncompatibleSchemaException;
import org.apache.pulsar.client.api.Schema;

/** Schemas that do not fit their topic. */
public final class SchemaRefusals extends Fixture {
  @Scenario
  public void typeMayNotChange() throws Exception {
    producer().create();
    checkRefusesBoth(Schema.INT64);
  }

  @Scenario
  public void fieldMayNotChangeItsType() throws Exception {
    attach(Schema.generic(AvroRecords.PRICED));
    checkRefusesBoth(Schema.generic(AvroRecords.RETYPED));
  }

  @Scenario
  public void newFieldNeedsDefault() throws Exception {
    attach(Schema.generic(AvroRecords.PRICED));
    checkRefusesBoth(Schema.generic(AvroRecords.TAXED));
  }

  @Scenario
  public void refusedVersionFailsOnlyItsMessage() throws Exception {
    Consumer<String> consumer = consumer().subscribe();
    Producer<String> producer = producer().create();
    refused("a message of another type", IncompatibleSchemaException.class,
        () -> producer.newMessage(Schema.INT64).value(1L).send());
    equal("what is stored", List.of(), valuesBeforeMarker(producer().create(), consumer));
  }

  @Scenario
  public void onlyUnusedTopicTakesConsumersSchema() throws Exception {
    createSubscription();
    attach(Schema.BYTES).send(new byte[] {1});
    refused("a typed consumer", IncompatibleSchemaException.class, () -> consumer().subscribe());
    attach(Schema.generic(AvroRecords.PRICED));
  }

  private void checkRefusesBoth(Schema<?> schema) {
    refused("the producer", IncompatibleSchemaException.class, () -> attach(schema));
    refused("the consumer", IncompatibleSchemaException.class,
        () -> client.newConsumer(schema).topic(topic).subscriptionName(SUBSCRIPTION).subscribe());
  }

  private <T> Producer<T> attach(Schema<T> schema) throws PulsarClientException {
    return client.newProducer(schema).topic(topic).create();
  }
}
