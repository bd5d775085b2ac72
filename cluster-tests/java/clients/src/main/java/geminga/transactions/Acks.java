package geminga.transactions;

import static geminga.support.Check.await;
import static geminga.support.Check.equal;
import static geminga.support.Check.refused;
import static geminga.support.Check.sameItems;
import static geminga.support.Messages.next;
import static geminga.support.Messages.numbers;
import static geminga.support.Messages.sendAll;
import static geminga.support.Messages.take;
import static geminga.support.Messages.valuesOf;

import geminga.support.Scenario;
import java.util.List;
import org.apache.pulsar.client.api.ProducerBuilder;
import org.apache.pulsar.client.api.PulsarClientException.TransactionConflictException;
import org.apache.pulsar.client.api.SubscriptionType;
import org.apache.pulsar.client.api.transaction.Transaction;

/** Acks in transactions. */
public final class Acks extends Transacting {
  @Scenario
  public void anAbortReturnsItsEntries() throws Exception {
    abortEvenAndCommitOdd(producer());
  }

  @Scenario
  public void anAbortReturnsItsPartOfBatch() throws Exception {
    abortEvenAndCommitOdd(batchingProducer());
  }

  @Scenario
  public void secondAckOfMessageConflicts() throws Exception {
    fillBacklog(1);
    var consumer = consumer().subscriptionType(SubscriptionType.Shared).subscribe();
    var id = next(consumer).getMessageId();
    Transaction first = begin();
    await(consumer.acknowledgeAsync(id, first));
    refused("an ack beside the first", TransactionConflictException.class,
        () -> await(consumer.acknowledgeAsync(id, begin())));
    await(first.commit());
    refused("an ack after the first", TransactionConflictException.class,
        () -> await(consumer.acknowledgeAsync(id, begin())));
  }

  @Scenario
  public void cumulativeAckCountsOnlyOnceCommitted() throws Exception {
    try (var consumer = consumer().enableBatchIndexAcknowledgment(true).subscribe()) {
      sendAll(batchingProducer().create(), numbers(0, 10));
      Transaction aborted = begin();
      await(consumer.acknowledgeCumulativeAsync(take(consumer, 10).get(8).getMessageId(), aborted));
      await(aborted.abort());
      consumer.redeliverUnacknowledgedMessages();
      var again = take(consumer, 10);
      equal("what comes again", numbers(0, 10), valuesOf(again));
      Transaction committed = begin();
      await(consumer.acknowledgeCumulativeAsync(again.get(6).getMessageId(), committed));
      await(committed.commit());
    }
    equal("what is left", numbers(7, 10), backlog());
  }

  private void abortEvenAndCommitOdd(ProducerBuilder<String> producer) throws Exception {
    List<String> even = List.of("0", "2", "4");
    try (var consumer = consumer().subscriptionType(SubscriptionType.Shared)
        .enableBatchIndexAcknowledgment(true).subscribe()) {
      sendAll(producer.create(), numbers(0, 6));
      var messages = take(consumer, 6);
      List<Transaction> transactions = List.of(begin(), begin());
      for (int n = 0; n < 6; n++) {
        await(consumer.acknowledgeAsync(messages.get(n).getMessageId(), transactions.get(n % 2)));
      }
      await(transactions.get(1).commit());
      await(transactions.get(0).abort());
      sameItems("what comes again", even, valuesOf(take(consumer, 3)));
    }
    equal("what is left", even, backlog());
  }
}
