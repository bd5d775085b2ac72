package geminga.messaging;

import static geminga.support.Check.equal;
import static geminga.support.Messages.next;
import static geminga.support.Messages.numbers;
import static geminga.support.Messages.sendAll;
import static geminga.support.Messages.take;
import static geminga.support.Messages.valuesBeforeMarker;
import static geminga.support.Messages.valuesOf;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.List;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.ProducerBuilder;
import org.apache.pulsar.client.api.SubscriptionType;

/** What comes again after each kind of ack, and after none. */
public final class Acknowledgements extends Fixture {
  @Scenario
  public void individualAcksLeaveHoles() throws Exception {
    ackEvenNumbers(producer());
    equal("what is left", List.of("1", "3", "5", "7", "9"), backlog());
  }

  @Scenario
  public void batchIndexAcksLeaveHoles() throws Exception {
    ackEvenNumbers(batchingProducer());
    equal("what is left", List.of("1", "3", "5", "7", "9"), backlog());
  }

  @Scenario
  public void cumulativeAckCoversEarlierEntries() throws Exception {
    ackUpToSix(producer());
    equal("what is left", numbers(7, 10), backlog());
  }

  @Scenario
  public void cumulativeAckCoversPartOfBatch() throws Exception {
    ackUpToSix(batchingProducer());
    equal("what is left", numbers(7, 10), backlog());
  }

  @Scenario
  public void nackRaisesTheRedeliveryCount() throws Exception {
    fillBacklog(1);
    Consumer<String> consumer = consumer()
        .subscriptionType(SubscriptionType.Shared)
        .negativeAckRedeliveryDelay(100, MILLISECONDS)
        .subscribe();
    for (int count = 0; count < 3; count++) {
      Message<String> message = next(consumer);
      equal("the redelivery count", count, message.getRedeliveryCount());
      consumer.negativeAcknowledge(message);
    }
  }

  @Scenario
  public void ackTimeoutRedelivers() throws Exception {
    fillBacklog(1);
    Consumer<String> consumer =
        consumer().subscriptionType(SubscriptionType.Shared).ackTimeout(1, SECONDS).subscribe();
    equal("the deliveries", List.of("0", "0"), valuesOf(take(consumer, 2)));
  }

  /** The client drops deliveries of an earlier epoch, so the broker must stamp the new one. */
  @Scenario
  public void redeliveryOfAllRewinds() throws Exception {
    fillBacklog(10);
    Consumer<String> consumer = consumer().subscribe();
    consumer.acknowledgeCumulative(take(consumer, 10).get(2));
    consumer.redeliverUnacknowledgedMessages();
    equal("what comes again", numbers(3, 10), valuesBeforeMarker(producer().create(), consumer));
  }

  private void ackEvenNumbers(ProducerBuilder<String> producer) throws Exception {
    try (var consumer = consumer().enableBatchIndexAcknowledgment(true).subscribe()) {
      sendAll(producer.create(), numbers(0, 10));
      List<Message<String>> messages = take(consumer, 10);
      for (int n = 0; n < 10; n += 2) {
        consumer.acknowledge(messages.get(n));
      }
    }
  }

  private void ackUpToSix(ProducerBuilder<String> producer) throws Exception {
    try (var consumer = consumer().enableBatchIndexAcknowledgment(true).subscribe()) {
      sendAll(producer.create(), numbers(0, 10));
      consumer.acknowledgeCumulative(take(consumer, 10).get(6));
    }
  }
}
