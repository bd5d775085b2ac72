package geminga.transactions;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import geminga.support.Cluster;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import org.apache.pulsar.client.api.BatchReceivePolicy;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.Messages;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.SubscriptionType;
import org.apache.pulsar.client.api.transaction.Transaction;

/** Copies each message of {@code orders} to {@code debits} and {@code credits}, until killed. */
public final class Pipeline {
  private final PulsarClient client = Cluster.transactingClient();
  private final List<Producer<byte[]>> books = new ArrayList<>();
  private final Consumer<byte[]> orders;

  private Pipeline() throws PulsarClientException {
    for (String topic : List.of("debits", "credits")) {
      books.add(client.newProducer().topic(topic).create());
    }
    orders = client.newConsumer().topic("orders").subscriptionName("pipeline")
        .subscriptionType(SubscriptionType.Shared)
        .negativeAckRedeliveryDelay(100, MILLISECONDS)
        .batchReceivePolicy(
            BatchReceivePolicy.builder().maxNumMessages(200).timeout(50, MILLISECONDS).build())
        .subscribe();
  }

  public static void main(String[] args) throws Exception {
    var pipeline = new Pipeline();
    while (true) {
      Messages<byte[]> batch = pipeline.orders.batchReceive();
      try {
        pipeline.carryOut(batch);
      } catch (ExecutionException failure) {
        System.err.println("a transaction failed: " + failure.getCause());
        // If it was committed after all, these do not come again.
        pipeline.orders.negativeAcknowledge(batch);
      }
    }
  }

  private void carryOut(Messages<byte[]> batch) throws Exception {
    if (batch.size() == 0) {
      return;
    }
    Transaction transaction =
        client.newTransaction().withTransactionTimeout(10, SECONDS).build().get();
    List<CompletableFuture<?>> steps = new ArrayList<>();
    for (Message<byte[]> order : batch) {
      books.forEach(it -> steps.add(it.newMessage(transaction).value(order.getData()).sendAsync()));
      steps.add(orders.acknowledgeAsync(order.getMessageId(), transaction));
    }
    try {
      CompletableFuture.allOf(steps.toArray(CompletableFuture<?>[]::new)).get();
    } catch (ExecutionException failure) {
      transaction.abort();
      throw failure;
    }
    transaction.commit().get();
  }
}
