package geminga.admin;

import static geminga.support.Check.equal;
import static geminga.support.Check.refused;
import static geminga.support.Check.refusedWithStatus;

import geminga.support.AvroRecords;
import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.List;
import org.apache.pulsar.client.admin.Schemas;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.PulsarClientException.IncompatibleSchemaException;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.common.protocol.schema.IsCompatibilityResponse;
import org.apache.pulsar.common.schema.SchemaInfo;
import org.apache.pulsar.common.schema.SchemaInfoWithVersion;
import org.apache.pulsar.common.schema.SchemaType;

/** Uploading, reading, testing and deleting schemas. */
public final class SchemaRoutes extends Fixture {
  private final Schemas schemas = admin.schemas();

  @Scenario
  public void versionsAreNumberedAndListed() throws Exception {
    admin.topics().createNonPartitionedTopic(topic);
    schemas.createSchema(topic, AvroRecords.PRICED);
    schemas.createSchema(topic, AvroRecords.DISCOUNTED);
    schemas.createSchema(topic, AvroRecords.DISCOUNTED);

    SchemaInfoWithVersion latest = schemas.getSchemaInfoWithVersion(topic);
    equal("the latest number", 1L, latest.getVersion());
    checkSame("the latest", AvroRecords.DISCOUNTED, latest.getSchemaInfo());
    checkSame("version 0", AvroRecords.PRICED, schemas.getSchemaInfo(topic, 0));
    equal("all", definitions(List.of(AvroRecords.PRICED, AvroRecords.DISCOUNTED)),
        definitions(schemas.getAllSchemas(topic)));
    equal("the number of the first", 0L, schemas.getVersionBySchema(topic, AvroRecords.PRICED));
    equal("that of a stranger", -1L, schemas.getVersionBySchema(topic, AvroRecords.RETYPED));
    refusedWithStatus("a later version", 404, () -> schemas.getSchemaInfo(topic, 7));
  }

  @Scenario
  public void topicWithoutSchemaHasNone() throws Exception {
    admin.topics().createNonPartitionedTopic(topic);
    equal("all", List.of(), schemas.getAllSchemas(topic));
    refusedWithStatus("the latest", 404, () -> schemas.getSchemaInfo(topic));
  }

  @Scenario
  public void schemaMayComeBeforeItsTopic() throws Exception {
    schemas.createSchema(topic, AvroRecords.PRICED);
    refused("a producer of strings", IncompatibleSchemaException.class, () -> producer().create());
  }

  @Scenario
  public void badUploadsAreRefused() throws Exception {
    attach(Schema.generic(AvroRecords.PRICED));
    refusedWithStatus("an incompatible schema", 409,
        () -> schemas.createSchema(topic, AvroRecords.RETYPED));
    refusedWithStatus("no schema at all", 422,
        () -> schemas.createSchema(topic, AvroRecords.defined("{\"type\":\"nonsense\"}")));
  }

  @Scenario
  public void compatibilityIsTestedWithoutStoring() throws Exception {
    attach(Schema.generic(AvroRecords.PRICED));
    IsCompatibilityResponse answer = schemas.testCompatibility(topic, AvroRecords.DISCOUNTED);
    equal("the verdict", true, answer.isCompatibility());
    equal("the strategy", "FULL", answer.getSchemaCompatibilityStrategy());
    equal("the count of versions", 1, schemas.getAllSchemas(topic).size());
  }

  @Scenario
  public void deletionMakesRoomForAnotherType() throws Exception {
    attach(Schema.generic(AvroRecords.PRICED));
    schemas.deleteSchema(topic);
    refusedWithStatus("the latest", 404, () -> schemas.getSchemaInfo(topic));

    schemas.createSchema(topic, Schema.INT64.getSchemaInfo());
    equal("the new type", SchemaType.INT64, schemas.getSchemaInfo(topic).getType());
  }

  @Scenario
  public void partitionHasItsTopicsSchema() throws Exception {
    admin.topics().createPartitionedTopic(topic, 2);
    attach(Schema.generic(AvroRecords.PRICED));
    checkSame("a partition's", AvroRecords.PRICED, schemas.getSchemaInfo(partition(1)));
  }

  /** REST and the binary protocol write a pair in different ways. */
  @Scenario
  public void keyValueSchemaCrossesProtocols() throws Exception {
    var pair = Schema.KeyValue(Schema.STRING, Schema.generic(AvroRecords.PRICED));
    admin.topics().createNonPartitionedTopic(topic);
    schemas.createSchema(topic, pair.getSchemaInfo());
    attach(pair);

    SchemaInfoWithVersion latest = schemas.getSchemaInfoWithVersion(topic);
    equal("the latest number", 0L, latest.getVersion());
    checkSame("the pair", pair.getSchemaInfo(), latest.getSchemaInfo());
  }

  private void attach(Schema<?> schema) throws PulsarClientException {
    client.newProducer(schema).topic(topic).create().close();
  }

  private static void checkSame(String what, SchemaInfo expected, SchemaInfo actual) {
    equal("the type of " + what, expected.getType(), actual.getType());
    equal(what, expected.getSchema(), actual.getSchema());
    equal("the properties of " + what, expected.getProperties(), actual.getProperties());
  }

  private static List<String> definitions(List<SchemaInfo> versions) {
    return versions.stream().map(SchemaInfo::getSchemaDefinition).toList();
  }
}
