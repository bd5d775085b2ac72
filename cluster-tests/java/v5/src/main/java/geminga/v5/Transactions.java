package geminga.v5;

import static geminga.support.Check.equal;
import static geminga.support.Check.eventuallyEqual;

import geminga.support.Cluster;
import geminga.support.Scenario;
import java.time.Duration;
import java.util.List;
import org.apache.pulsar.client.api.v5.PulsarClient;
import org.apache.pulsar.client.api.v5.Transaction;
import org.apache.pulsar.client.api.v5.config.SubscriptionInitialPosition;
import org.apache.pulsar.client.api.v5.config.TransactionPolicy;
import org.apache.pulsar.client.api.v5.schema.Schema;

/** Transactions on scalable topics. */
public final class Transactions extends Fixture {
  private static PulsarClient transactingClient() throws Exception {
    return PulsarClient.builder().serviceUrl(Cluster.SERVICE_URL).operationTimeout(DEADLINE)
        .transactionPolicy(TransactionPolicy.builder().timeout(Duration.ofMinutes(10)).build())
        .build();
  }

  @Scenario
  public void sendsSpanSplitAndMerge() throws Exception {
    var client = transactingClient();
    var producer = client.newProducer(Schema.string()).topic(topic).create();
    var consumer = stream().subscribe();
    follow(consumer);
    Transaction committed = client.newTransaction();
    Transaction aborted = client.newTransaction();
    for (int round = 0; round < 3; round++) {
      for (int key = 0; key < KEYS; key++) {
        producer.newMessage().key("key-" + key).value("-7").transaction(aborted).send();
        producer.newMessage().key("key-" + key).value("" + round).transaction(committed).send();
      }
      // The client aborts a transaction whose send meets a seal, so it has to learn of that first.
      producer.close();
      if (round == 0) {
        topics.splitSegment(topic, 0);
      } else if (round == 1) {
        topics.mergeSegments(topic, 1, 2);
      }
      producer = client.newProducer(Schema.string()).topic(topic).create();
    }
    committed.commit();
    equal("what has come", 0, seen.total());
    aborted.abort();
    eventuallyEqual("what has come", 3 * KEYS, seen::total);
    eventuallyEqual("the backlog", 0L, () -> backlog(SUBSCRIPTION));
  }

  @Scenario
  public void acksOnSealedSegmentAreUndoneOrCommitted() throws Exception {
    var client = transactingClient();
    producer().create().newMessage().value("order").send();
    var consumer = client.newQueueConsumer(Schema.string()).topic(topic).subscriptionName("queue")
        .subscriptionInitialPosition(SubscriptionInitialPosition.EARLIEST).subscribe();
    topics.splitSegment(topic, 0);
    for (boolean commits : List.of(false, true)) {
      Transaction transaction = client.newTransaction();
      consumer.acknowledge(present(consumer.receive(DEADLINE)).id(), transaction);
      if (commits) {
        transaction.commit();
      } else {
        transaction.abort();
      }
    }
    eventuallyEqual("the backlog", 0L, () -> backlog("queue"));
  }
}
