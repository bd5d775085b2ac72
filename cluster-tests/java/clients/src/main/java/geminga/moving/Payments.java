package geminga.moving;

import static java.util.concurrent.TimeUnit.SECONDS;

import java.util.ArrayList;
import java.util.List;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.client.api.SubscriptionType;
import org.apache.pulsar.client.api.transaction.Transaction;

/** As {@link Application}, but its sends and acks are in transactions, and the last is aborted. */
public final class Payments {
  private final PulsarClient client;
  private final Producer<String> producer;
  private final Consumer<String> consumer;

  private Payments(PulsarClient client) throws Exception {
    this.client = client;
    consumer = client.newConsumer(Schema.STRING).topic("payments").subscriptionName("billing")
        .subscriptionType(SubscriptionType.Shared)
        .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest).subscribe();
    producer = client.newProducer(Schema.STRING).topic("payments").enableBatching(false)
        .sendTimeout(0, SECONDS).create();
  }

  public static void main(String[] args) {
    Steps.run(args, PulsarClient.builder().enableTransaction(true),
        client -> new Payments(client).begin(), client -> new Payments(client).finish());
  }

  private void begin() throws Exception {
    Transaction kept = open();
    Transaction dropped = open();
    send(kept, "ack aborted");
    send(dropped, "aborted");
    send(kept, "acked");
    send(kept, "committed");
    dropped.abort().get();
    kept.commit().get();

    kept = open();
    dropped = open();
    consumer.acknowledgeAsync(consumer.receive().getMessageId(), dropped).get();
    consumer.acknowledgeAsync(consumer.receive().getMessageId(), kept).get();
    send(dropped, "aborted at the end");
    kept.commit().get();
    dropped.abort().get();
  }

  private void finish() throws Exception {
    Transaction transaction = open();
    send(transaction, "after the move");
    transaction.commit().get();
    List<String> expected = List.of("ack aborted", "committed", "after the move");
    List<String> received = new ArrayList<>();
    Message<String> message;
    while ((message = consumer.receive(received.size() < expected.size() ? 30 : 1, SECONDS))
        != null) {
      received.add(message.getValue());
    }
    if (!received.equals(expected)) {
      throw new AssertionError("received " + received);
    }
  }

  private Transaction open() throws Exception {
    return client.newTransaction().build().get();
  }

  private void send(Transaction transaction, String value) throws Exception {
    producer.newMessage(transaction).key("one partition").value(value).send();
  }
}
