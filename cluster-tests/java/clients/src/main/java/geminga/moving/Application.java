package geminga.moving;

import static geminga.support.AvroRecords.DISCOUNTED;
import static geminga.support.AvroRecords.PRICED;
import static geminga.support.AvroRecords.fieldsOf;
import static geminga.support.AvroRecords.recordOf;
import static java.util.concurrent.TimeUnit.HOURS;
import static java.util.concurrent.TimeUnit.SECONDS;

import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Random;
import java.util.TreeSet;
import java.util.stream.IntStream;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.client.api.SubscriptionType;
import org.apache.pulsar.client.api.schema.GenericRecord;

/** An application that leaves work unfinished at one URL and finishes it at another. */
public final class Application {
  private static final int SALES = 300;
  private static final int SCANS = 10;
  private static final int BATCH = 5;

  private final PulsarClient client;

  private Application(PulsarClient client) {
    this.client = client;
  }

  public static void main(String[] args) {
    Steps.run(args, PulsarClient.builder(),
        client -> new Application(client).begin(), client -> new Application(client).finish());
  }

  private void begin() throws Exception {
    try (var sales = subscribeToSales(); var scans = subscribeToScans()) {
      for (int first = 0; first < SALES; first += BATCH) {
        sell(first);
      }
      scan(0, SCANS);
      ackSome(sales, SALES, BATCH);
      ackSome(scans, SCANS, 1);
    }
  }

  private void finish() throws Exception {
    try (var sales = subscribeToSales(); var scans = subscribeToScans()) {
      sell(SALES);
      scan(SCANS, SCANS + 1);
      expectTheRest(sales, SALES, BATCH);
      expectTheRest(scans, SCANS, 1);
    }
  }

  private Consumer<GenericRecord> subscribeToSales() throws Exception {
    return subscribe("sales", Schema.AUTO_CONSUME());
  }

  private Consumer<byte[]> subscribeToScans() throws Exception {
    return subscribe("scans", Schema.BYTES);
  }

  private <T> Consumer<T> subscribe(String topic, Schema<T> schema) throws Exception {
    return client.newConsumer(schema).topic(topic).subscriptionName("billing")
        .subscriptionType(SubscriptionType.Shared)
        .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
        .replicateSubscriptionState(Boolean.getBoolean("replicated"))
        .isAckReceiptEnabled(true).acknowledgmentGroupTime(0, SECONDS).subscribe();
  }

  /** One batch. The later half have the second version of the schema. */
  private void sell(int first) throws Exception {
    var schema = first < SALES / 2 ? PRICED : DISCOUNTED;
    try (var producer = client.newProducer(Schema.generic(schema)).topic("sales")
        .batchingMaxPublishDelay(1, HOURS).create()) {
      for (int number = first; number < first + BATCH; number++) {
        producer.newMessage().key("k" + first).property("number", "" + number)
            .eventTime(number + 1).value(recordOf(schema, fields(number))).sendAsync();
      }
      producer.flush();
    }
  }

  private void scan(int from, int to) throws Exception {
    try (var producer = client.newProducer().topic("scans").enableBatching(false)
        .enableChunking(true).chunkMaxMessageSize(1000).create()) {
      for (int number = from; number < to; number++) {
        producer.newMessage().key("k" + number).property("number", "" + number)
            .eventTime(number + 1).value(image(number)).send();
      }
    }
  }

  private static Map<String, Object> fields(int number) {
    return number < SALES / 2 ? Map.of("price", number) : Map.of("price", number, "discount", 7);
  }

  private static byte[] image(int number) {
    byte[] image = new byte[3500];
    new Random(number).nextBytes(image);
    return image;
  }

  /** A run at the start, and then holes. */
  private static boolean isAckedAtFirst(int batch) {
    return batch < 2 || batch % 3 == 0;
  }

  private static <T> void ackSome(Consumer<T> consumer, int count, int batch) throws Exception {
    for (int left = count; left > 0; left--) {
      Message<T> message = consumer.receive();
      if (isAckedAtFirst(numberOf(message, batch) / batch)) {
        consumer.acknowledge(message);
      }
    }
  }

  private static <T> void expectTheRest(Consumer<T> consumer, int count, int batch)
      throws Exception {
    List<Integer> expected = IntStream.range(0, count + batch)
        .filter(it -> it >= count || !isAckedAtFirst(it / batch)).boxed().toList();
    var missing = new TreeSet<>(expected);
    Message<T> message;
    while ((message = consumer.receive(missing.isEmpty() ? 1 : 30, SECONDS)) != null) {
      int number = numberOf(message, batch);
      require(missing.remove(number), number + " is acked, or has come twice");
      consumer.acknowledge(message);
    }
    require(missing.isEmpty(), consumer.getTopic() + " lacks " + missing);
  }

  /** If it is as it was sent. */
  private static int numberOf(Message<?> message, int batch) {
    int number = Integer.parseInt(message.getProperty("number"));
    boolean hasItsValue = message.getValue() instanceof GenericRecord sale
        ? fieldsOf(sale).equals(fields(number))
        : Arrays.equals(message.getData(), image(number));
    boolean hasItsKey = Objects.equals(message.getKey(), "k" + number / batch * batch);
    require(hasItsValue && hasItsKey && message.getEventTime() == number + 1,
        number + " has changed");
    return number;
  }

  private static void require(boolean holds, String complaint) {
    if (!holds) {
      throw new AssertionError(complaint);
    }
  }
}
