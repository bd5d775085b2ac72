package geminga.schemas;

import static geminga.support.Check.equal;
import static geminga.support.Messages.next;

import geminga.support.Fixture;
import geminga.support.Scenario;
import java.time.Instant;
import java.util.Objects;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.schema.GenericRecord;
import org.apache.pulsar.common.schema.SchemaType;

/** Primitive schemas, and those that the client derives from a class. */
public final class SimpleSchemas extends Fixture {
  @Scenario
  public void primitivesArrive() throws Exception {
    roundTrip(Schema.STRING, "naïve");
    roundTrip(Schema.BOOL, true);
    roundTrip(Schema.INT8, (byte) -8);
    roundTrip(Schema.INT16, (short) -16);
    roundTrip(Schema.INT32, -32);
    roundTrip(Schema.INT64, Long.MIN_VALUE);
    roundTrip(Schema.FLOAT, 1.5f);
    roundTrip(Schema.DOUBLE, -2.25);
    roundTrip(Schema.INSTANT, Instant.ofEpochSecond(1_700_000_000, 42));
  }

  @Scenario
  public void jsonArrives() throws Exception {
    roundTrip(Schema.JSON(Parcel.class), Parcel.of("Zoë", 3));
  }

  @Scenario
  public void avroArrives() throws Exception {
    roundTrip(Schema.AVRO(Parcel.class), Parcel.of("Zoë", 3));
  }

  /** The second consumer declares nothing, so it must get the schema from the broker. */
  private <T> void roundTrip(Schema<T> schema, T value) throws Exception {
    SchemaType type = schema.getSchemaInfo().getType();
    String name = topicNamed(type.name());
    Producer<T> producer = client.newProducer(schema).topic(name).create();
    Consumer<T> typed = client.newConsumer(schema).topic(name).subscriptionName("a").subscribe();
    Consumer<GenericRecord> automatic =
        client.newConsumer(Schema.AUTO_CONSUME()).topic(name).subscriptionName("b").subscribe();
    producer.send(value);

    equal("the " + type, value, next(typed).getValue());
    equal("the type that the broker gives", type, next(automatic).getValue().getSchemaType());
  }

  /** Nested, as applications' classes often are, which shows in the schema's names. */
  public static final class Parcel {
    public String recipient;
    public int weight;

    static Parcel of(String recipient, int weight) {
      var parcel = new Parcel();
      parcel.recipient = recipient;
      parcel.weight = weight;
      return parcel;
    }

    @Override
    public boolean equals(Object other) {
      return other instanceof Parcel parcel
          && Objects.equals(recipient, parcel.recipient)
          && weight == parcel.weight;
    }

    @Override
    public int hashCode() {
      return Objects.hash(recipient, weight);
    }

    @Override
    public String toString() {
      return weight + " kg for " + recipient;
    }
  }
}
