package geminga.chaos;

import static geminga.support.Threads.inBackground;
import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.Writer;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BiConsumer;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.SubscriptionType;

/** What the chaos runner can have a client do. Each returns when the input ends. */
public record Roles(PulsarClient client, String topic, BufferedReader input) {
  public void produce(String style) throws IOException {
    Producer<byte[]> producer = client.newProducer()
        .topic(topic)
        .sendTimeout(0, SECONDS)
        .enableBatching(style.equals("Batched"))
        .enableChunking(style.equals("Chunked"))
        .create();
    Report.started();
    for (String line; (line = input.readLine()) != null; ) {
      String[] parts = line.split(" ", 3);
      long token = Long.parseLong(parts[0]);
      producer.newMessage().key(parts[1]).value(parts[2].getBytes(UTF_8)).sendAsync()
          .whenComplete((id, failure) -> Report.outcome(token, id, failure));
    }
  }

  public void consume(String subscription, String type) throws IOException {
    Consumer<byte[]> consumer = client.newConsumer()
        .topic(topic)
        .subscriptionName(subscription)
        .subscriptionType(SubscriptionType.valueOf(type.replace("KeyShared", "Key_Shared")))
        .receiverQueueSize(50)
        .negativeAckRedeliveryDelay(200, MILLISECONDS)
        .subscribe();
    Map<Long, MessageId> ids = new ConcurrentHashMap<>();
    passOn(consumer::receive, ids::put);
    for (String line; (line = input.readLine()) != null; ) {
      String[] parts = line.split(" ");
      MessageId id = ids.remove(Long.parseLong(parts[1]));
      switch (parts[0]) {
        // The runner counts on no ack, so one that fails while disconnected is not an error.
        case "ack" -> consumer.acknowledgeAsync(id);
        case "nack" -> consumer.negativeAcknowledge(id);
        default -> throw new IllegalArgumentException("no such action: " + line);
      }
    }
  }

  public void read() throws IOException {
    var reader = client.newReader().topic(topic).startMessageId(MessageId.earliest).create();
    passOn(reader::readNext, (token, id) -> {});
    input.transferTo(Writer.nullWriter());
  }

  /** Reports messages from a thread of its own, and tells {@code remember} of each first. */
  private static void passOn(
      Callable<Message<byte[]>> receive, BiConsumer<Long, MessageId> remember) {
    Report.started();
    inBackground(() -> {
      try {
        for (long token = 0; ; token++) {
          Message<byte[]> message = receive.call();
          remember.accept(token, message.getMessageId());
          Report.message(token, message.getMessageId(), message.getData());
        }
      } catch (Exception failure) {
        Report.failure(failure);
      }
    });
  }
}
