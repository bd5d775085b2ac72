package geminga.messaging;

import static geminga.support.Check.equal;
import static geminga.support.Check.sameItems;
import static geminga.support.Messages.sendAll;
import static geminga.support.Messages.take;
import static geminga.support.Messages.valuesOf;
import static java.util.concurrent.TimeUnit.SECONDS;

import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.List;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;

/** Consumers of every topic whose name matches. */
public final class Patterns extends Fixture {
  private static final int HOUR_IN_SECONDS = 3600;

  @Scenario
  public void existingTopicsAreFound() throws Exception {
    admin.topics().createNonPartitionedTopic(topicNamed("other"));
    admin.topics().createNonPartitionedTopic(topicNamed("match-plain"));
    admin.topics().createPartitionedTopic(topicNamed("match-partitioned"), 2);
    Consumer<String> consumer = subscribe();

    checkFollows(consumer, "match-plain");
    checkFollows(consumer, "match-partitioned");
    equal("the other's subscriptions", List.of(),
        admin.topics().getSubscriptions(topicNamed("other")));
  }

  @Scenario
  public void watcherAnnouncesNewTopics() throws Exception {
    Consumer<String> consumer = subscribe();
    // The client lists the topics once more as its watcher starts, which could find the first.
    for (String name : List.of("match-first", "match-second")) {
      admin.topics().createNonPartitionedTopic(topicNamed(name));
      checkFollows(consumer, name);
    }
    admin.topics().createPartitionedTopic(topicNamed("match-partitioned"), 2);
    checkFollows(consumer, "match-partitioned");
  }

  /** It polls too rarely to find anything that way. */
  private Consumer<String> subscribe() throws PulsarClientException {
    return client.newConsumer(Schema.STRING)
        .topicsPattern(topicNamed("match-.*"))
        .patternAutoDiscoveryPeriod(HOUR_IN_SECONDS, SECONDS)
        .subscriptionName(SUBSCRIPTION)
        .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
        .subscribe();
  }

  private void checkFollows(Consumer<String> consumer, String name) throws Exception {
    // The messages must wait for the consumer, which may not have come yet.
    admin.topics().createSubscription(topicNamed(name), "keep", MessageId.earliest);
    List<String> values = List.of(name + " 0", name + " 1");
    sendAll(producer().topic(topicNamed(name)).create(), values);
    sameItems("the messages", values, valuesOf(take(consumer, 2)));
  }
}
