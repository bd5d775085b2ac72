package geminga.support;

import static geminga.support.Check.DEADLINE_SECONDS;
import static geminga.support.Check.await;
import static geminga.support.Check.check;
import static java.util.concurrent.TimeUnit.SECONDS;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.Reader;

/** Sending and receiving in bulk, with deadlines. */
public final class Messages {
  private Messages() {}

  /** As text, without {@code end} itself. */
  public static List<String> numbers(int start, int end) {
    return IntStream.range(start, end).mapToObj(Integer::toString).toList();
  }

  /** Bytes that do not compress, and that are the same for the same seed. */
  public static byte[] noise(int size, long seed) {
    byte[] bytes = new byte[size];
    new Random(seed).nextBytes(bytes);
    return bytes;
  }

  public static <T> List<MessageId> sendAll(Producer<T> producer, List<T> values) throws Exception {
    return flushed(producer, values.stream().map(producer::sendAsync).toList());
  }

  /** Sends the numbers from 0, which take turns at the keys. */
  public static void sendKeyed(Producer<String> producer, int count, int keys) throws Exception {
    flushed(producer, IntStream.range(0, count)
        .mapToObj(n -> producer.newMessage().key("key-" + n % keys).value("" + n).sendAsync())
        .toList());
  }

  /** Returns the ids of these sends. */
  public static List<MessageId> flushed(
      Producer<?> producer, List<CompletableFuture<MessageId>> sends) throws Exception {
    await(producer.flushAsync());
    List<MessageId> ids = new ArrayList<>();
    for (var send : sends) {
      ids.add(await(send));
    }
    return ids;
  }

  public static <T> Message<T> next(Consumer<T> consumer) throws PulsarClientException {
    Message<T> message = consumer.receive(DEADLINE_SECONDS, SECONDS);
    check(message != null, "no message came from " + consumer.getTopic());
    return message;
  }

  public static <T> Message<T> next(Reader<T> reader) throws PulsarClientException {
    Message<T> message = reader.readNext(DEADLINE_SECONDS, SECONDS);
    check(message != null, "no message came from " + reader.getTopic());
    return message;
  }

  public static <T> List<Message<T>> take(Consumer<T> consumer, int count)
      throws PulsarClientException {
    List<Message<T>> messages = new ArrayList<>();
    while (messages.size() < count) {
      messages.add(next(consumer));
    }
    return messages;
  }

  public static <T> List<Message<T>> readToEnd(Reader<T> reader) throws PulsarClientException {
    List<Message<T>> messages = new ArrayList<>();
    while (reader.hasMessageAvailable()) {
      messages.add(next(reader));
    }
    return messages;
  }

  public static <T> List<T> valuesOf(List<Message<T>> messages) {
    return messages.stream().map(Message::getValue).toList();
  }

  /** Sends a marker, and returns what comes before it. So it shows what does not come, too. */
  public static List<String> valuesBeforeMarker(
      Producer<String> producer, Consumer<String> consumer) throws Exception {
    String marker = "marker " + UUID.randomUUID();
    sendAll(producer, List.of(marker));
    List<String> values = new ArrayList<>();
    for (var message = next(consumer); !message.getValue().equals(marker); ) {
      values.add(message.getValue());
      message = next(consumer);
    }
    return values;
  }

  /** For messages whose values are numbers. */
  public static void checkOrderOfEachKey(String what, List<Message<String>> messages) {
    Map<String, Integer> latest = new HashMap<>();
    for (Message<String> message : messages) {
      int number = Integer.parseInt(message.getValue());
      Integer previous = latest.put(message.getKey(), number);
      check(previous == null || previous < number,
          what + ": " + number + " came after " + previous + " for " + message.getKey());
    }
  }
}
