package geminga.transactions;

import static geminga.support.Check.await;
import static geminga.support.Check.equal;
import static geminga.support.Check.refused;
import static geminga.support.Check.sameItems;
import static geminga.support.Messages.next;
import static geminga.support.Messages.noise;
import static geminga.support.Messages.numbers;
import static geminga.support.Messages.readToEnd;
import static geminga.support.Messages.take;
import static geminga.support.Messages.valuesOf;
import static java.util.concurrent.TimeUnit.DAYS;
import static java.util.concurrent.TimeUnit.SECONDS;

import geminga.support.Scenario;
import java.util.List;
import org.apache.pulsar.client.api.MessageRoutingMode;
import org.apache.pulsar.client.api.transaction.Transaction;
import org.apache.pulsar.client.api.transaction.TransactionCoordinatorClientException;

/** Sends in transactions. */
public final class Sends extends Transacting {
  @Scenario
  public void readersStopAtAnOpenOneAndPassOverAnAbortedOne() throws Exception {
    createSubscription();
    var producer = producer().create();
    producer.send("0");
    Transaction aborted = sending(producer, numbers(10, 13));
    final Transaction committed = sending(producer, numbers(1, 3));
    producer.send("3");
    var reader = reader().create();
    equal("what can be read", List.of("0"), valuesOf(readToEnd(reader)));
    await(aborted.abort());
    equal("whether there is more", false, reader.hasMessageAvailable());
    await(committed.commit());
    await(sending(producer, numbers(13, 15)).abort());
    equal("the rest", numbers(1, 4), valuesOf(readToEnd(reader)));
    equal("the backlog", 4L, subscriptionStats().getMsgBacklog());
  }

  @Scenario
  public void batchesSpanPartitions() throws Exception {
    admin.topics().createPartitionedTopic(topic, 3);
    var consumer = consumer().subscribe();
    var producer = producer().enableBatching(true).batchingMaxMessages(7)
        .messageRoutingMode(MessageRoutingMode.RoundRobinPartition).create();
    await(sending(producer, numbers(100, 200)).abort());
    await(sending(producer, numbers(0, 100)).commit());
    sameItems("the messages", numbers(0, 100), valuesOf(take(consumer, 100)));
    equal("the backlog", 100L, admin.topics().getPartitionedStats(topic, false)
        .getSubscriptions().get(SUBSCRIPTION).getMsgBacklog());
  }

  @Scenario
  public void deduplicationAndChunksWork() throws Exception {
    admin.namespaces().setDeduplicationStatus(namespace, true);
    var consumer = client.newConsumer().topic(topic).subscriptionName(SUBSCRIPTION).subscribe();
    var producer =
        client.newProducer().topic(topic).enableBatching(false).enableChunking(true).create();
    for (int seed = 0; seed < 2; seed++) {
      Transaction transaction = begin();
      producer.newMessage(transaction).value(noise(3 << 20, seed)).send();
      await(seed == 0 ? transaction.abort() : transaction.commit());
    }
    var message = next(consumer);
    equal("the payload", noise(3 << 20, 1), message.getValue());
    Transaction acking = begin();
    await(consumer.acknowledgeAsync(message.getMessageId(), acking));
    await(acking.commit());
    equal("the backlog", 0L, subscriptionStats().getMsgBacklog());
  }

  @Scenario
  public void anAbandonedOneTimesOut() throws Exception {
    createSubscription();
    var producer = producer().create();
    var abandoned = await(client.newTransaction().withTransactionTimeout(5, SECONDS).build());
    producer.newMessage(abandoned).value("abandoned").send();
    producer.send("later");
    equal("what is left", List.of("later"), backlog());
  }

  @Scenario
  public void tooLongTimeoutIsRefusedAtOnce() {
    var refusal = refused("the timeout", TransactionCoordinatorClientException.class,
        () -> await(client.newTransaction().withTransactionTimeout(2, DAYS).build()));
    equal(refusal.getMessage(), true, refusal.getMessage().contains("max_timeout_seconds"));
  }
}
