package geminga.support;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Map;
import java.util.stream.Collectors;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.schema.Field;
import org.apache.pulsar.client.api.schema.GenericRecord;
import org.apache.pulsar.client.api.schema.GenericRecordBuilder;
import org.apache.pulsar.common.schema.SchemaInfo;
import org.apache.pulsar.common.schema.SchemaType;

/** Avro schemas from their text, so that versions of one record need no classes. */
public final class AvroRecords {
  public static final String PRICE = "{\"name\":\"price\",\"type\":\"int\"}";
  public static final String DISCOUNT = "{\"name\":\"discount\",\"type\":\"int\",\"default\":0}";

  /** The first version of a record. */
  public static final SchemaInfo PRICED = sale(PRICE);
  /** Fully compatible. The new field is first, so a reader of the wrong version misreads. */
  public static final SchemaInfo DISCOUNTED = sale(DISCOUNT, PRICE);
  /** Compatible in neither direction. */
  public static final SchemaInfo RETYPED = sale("{\"name\":\"price\",\"type\":\"boolean\"}");
  /** Its new field has no default, so it cannot read the first version, which can read it. */
  public static final SchemaInfo TAXED = sale(PRICE, "{\"name\":\"tax\",\"type\":\"int\"}");

  private AvroRecords() {}

  public static SchemaInfo sale(String... fields) {
    return defined(
        "{\"type\":\"record\",\"name\":\"Sale\",\"fields\":[" + String.join(",", fields) + "]}");
  }

  public static SchemaInfo defined(String definition) {
    return SchemaInfo.builder()
        .name("")
        .type(SchemaType.AVRO)
        .schema(definition.getBytes(UTF_8))
        .properties(Map.of())
        .build();
  }

  public static GenericRecord recordOf(SchemaInfo schema, Map<String, Object> fields) {
    GenericRecordBuilder builder = Schema.generic(schema).newRecordBuilder();
    fields.forEach(builder::set);
    return builder.build();
  }

  public static Map<String, Object> fieldsOf(GenericRecord record) {
    return record.getFields().stream().collect(Collectors.toMap(Field::getName, record::getField));
  }
}
