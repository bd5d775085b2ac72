package geminga.admin;

import static geminga.support.Check.equal;
import static geminga.support.Check.eventuallyAllowed;
import static geminga.support.Check.eventuallyEqual;
import static geminga.support.Check.eventuallyRefused;
import static geminga.support.Check.refused;

import geminga.support.AvroRecords;
import geminga.support.Fixture;
import geminga.support.Scenario;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.PulsarClientException.IncompatibleSchemaException;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.common.policies.data.SchemaCompatibilityStrategy;
import org.apache.pulsar.common.schema.SchemaInfo;

/** The policies that decide which schemas a producer may bring. */
public final class SchemaPolicyEffects extends Fixture {
  private static final Class<IncompatibleSchemaException> REFUSAL =
      IncompatibleSchemaException.class;

  @Scenario
  public void strategyOfNamespaceAndThenOfTopicHolds() throws Exception {
    admin.namespaces()
        .setSchemaCompatibilityStrategy(namespace, SchemaCompatibilityStrategy.FORWARD);
    attach(AvroRecords.PRICED);
    attach(AvroRecords.TAXED);
    refused("a retyped field", REFUSAL, () -> attach(AvroRecords.RETYPED));

    admin.topicPolicies()
        .setSchemaCompatibilityStrategy(topic, SchemaCompatibilityStrategy.ALWAYS_COMPATIBLE);
    eventuallyAllowed("a retyped field", REFUSAL, () -> attach(AvroRecords.RETYPED));
  }

  @Scenario
  public void validationRefusesProducerWithoutSchema() throws Exception {
    attach(AvroRecords.PRICED);
    attachWithoutSchema();
    admin.namespaces().setSchemaValidationEnforced(namespace, true);
    eventuallyRefused("a producer without a schema", REFUSAL, this::attachWithoutSchema);
    attach(AvroRecords.PRICED);
  }

  @Scenario
  public void topicMayEnforceValidationItself() throws Exception {
    attach(AvroRecords.PRICED);
    equal("at first", false, admin.topics().getSchemaValidationEnforced(topic, true));
    admin.topics().setSchemaValidationEnforced(topic, true);
    eventuallyEqual("the topic's own", true,
        () -> admin.topics().getSchemaValidationEnforced(topic, false));
    eventuallyRefused("a producer without a schema", REFUSAL, this::attachWithoutSchema);
  }

  @Scenario
  public void withoutAutomaticUpdatesOnlyUploadedSchemasServe() throws Exception {
    admin.namespaces().setIsAllowAutoUpdateSchema(namespace, false);
    admin.topics().createNonPartitionedTopic(topic);
    admin.schemas().createSchema(topic, AvroRecords.PRICED);
    attach(AvroRecords.PRICED);
    refused("a new version", REFUSAL, () -> attach(AvroRecords.DISCOUNTED));

    admin.schemas().createSchema(topic, AvroRecords.DISCOUNTED);
    attach(AvroRecords.DISCOUNTED);
  }

  private void attach(SchemaInfo schema) throws PulsarClientException {
    client.newProducer(Schema.generic(schema)).topic(topic).create().close();
  }

  private void attachWithoutSchema() throws PulsarClientException {
    client.newProducer().topic(topic).create().close();
  }
}
