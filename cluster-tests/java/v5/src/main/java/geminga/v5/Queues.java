package geminga.v5;

import static geminga.support.Check.equal;
import static geminga.support.Check.eventuallyEqual;

import geminga.support.Scenario;
import java.time.Duration;
import java.util.HashSet;
import org.apache.pulsar.client.api.v5.config.BackoffPolicy;
import org.apache.pulsar.client.api.v5.config.DeadLetterPolicy;
import org.apache.pulsar.client.api.v5.config.SubscriptionInitialPosition;

/** Queue consumers. */
public final class Queues extends Fixture {
  @Scenario
  public void oneThatStartsAtTheEndGetsAllThatFollowsThroughSplits() throws Exception {
    var producer = unbatchedProducer().create();
    send(producer, 1);
    topics.splitSegment(topic, 0);
    queue().subscriptionInitialPosition(SubscriptionInitialPosition.LATEST).subscribe().close();
    sendDuring(producer, () -> topics.splitSegment(topic, 1));

    var consumer = queue().subscriptionInitialPosition(SubscriptionInitialPosition.LATEST)
        .subscribe();
    sendDuring(producer, () -> topics.mergeSegments(topic, 3, 4));
    var got = new HashSet<String>();
    while (got.size() < sent() - KEYS) {
      var message = present(consumer.receive(DEADLINE));
      equal("whether it is from before the start", false, message.value().equals("0"));
      got.add(message.key() + message.value());
      consumer.acknowledge(message.id());
    }
    eventuallyEqual("the backlog", 0L, () -> backlog("queue"));
  }

  @Scenario
  public void nacksOnSealedSegmentEndInDeadLetters() throws Exception {
    var soon = Duration.ofMillis(10);
    var consumer = queue().negativeAckRedeliveryBackoff(BackoffPolicy.exponential(soon, soon))
        .deadLetterPolicy(DeadLetterPolicy.builder().maxRedeliverCount(1).build()).subscribe();
    final var dead = queue().topic(topic + "-DLQ").subscribe();
    producer().create().newMessage().value("poison").send();
    topics.splitSegment(topic, 0);
    for (int count = 0; count <= 1; count++) {
      var message = present(consumer.receive(DEADLINE));
      equal("the redelivery count", count, message.redeliveryCount());
      consumer.negativeAcknowledge(message.id());
    }
    equal("the dead letter", "poison", present(dead.receive(DEADLINE)).value());
  }
}
