package geminga.classic;

import static geminga.support.Check.check;
import static geminga.support.Check.equal;
import static geminga.support.Check.eventuallyEqual;
import static geminga.support.Check.refused;
import static geminga.support.Check.sameItems;
import static geminga.support.Messages.next;
import static geminga.support.Messages.numbers;
import static geminga.support.Messages.sendKeyed;
import static geminga.support.Messages.take;
import static geminga.support.Messages.valuesOf;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import geminga.support.Action;
import geminga.support.Scenario;
import java.util.List;
import org.apache.pulsar.client.api.ConsumerBuilder;
import org.apache.pulsar.client.api.DeadLetterPolicy;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.PulsarClientException.NotAllowedException;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.client.api.SubscriptionType;

/** Consumers from before Pulsar 5, on a scalable topic. */
public final class ClassicConsumers extends ClassicFixture {
  private ConsumerBuilder<String> shared() {
    return consumer().subscriptionType(SubscriptionType.Shared);
  }

  @Scenario
  public void nacksAreCountedAcrossSplitsAndEndInDeadLetters() throws Exception {
    createScalable(1);
    var policy = DeadLetterPolicy.builder().maxRedeliverCount(2)
        .deadLetterTopic(topicNamed("dead")).build();
    final var dead = consumerOf(topicNamed("dead")).subscribe();
    var consumer = shared().negativeAckRedeliveryDelay(10, MILLISECONDS).deadLetterPolicy(policy)
        .subscribe();
    producer().create().send("poison");
    reshape("split/0");
    for (int count = 0; count <= 2; count++) {
      var message = next(consumer);
      equal("the redelivery count", count, message.getRedeliveryCount());
      consumer.negativeAcknowledge(message);
    }
    equal("the dead letter", "poison", next(dead).getValue());
    eventuallyEqual("the backlog", 0L, () -> subscriptionStats().getMsgBacklog());
  }

  @Scenario
  public void migratedTopicKeepsItsPartitionsItsBacklogAndItsPatterns() throws Exception {
    serveClassicClients();
    admin.topics().createPartitionedTopic(topic, 3);
    createSubscription();
    var producer = producer().create();
    sendKeyed(producer, 30, 30);
    reshape("migrate");
    reshape("split/3");
    sendKeyed(producer, 30, 30);
    equal("the partitions", 3, admin.topics().getPartitionedTopicMetadata(topic).partitions);
    var stats = admin.topics().getPartitionedStats(topic, false);
    equal("the backlog", 60L, stats.getSubscriptions().get(SUBSCRIPTION).getMsgBacklog());

    var consumer = client.newConsumer(Schema.STRING).topicsPattern(topicNamed("t.*"))
        .subscriptionName(SUBSCRIPTION).subscriptionType(SubscriptionType.Shared).subscribe();
    take(consumer, 60).forEach(consumer::acknowledgeAsync);
    eventuallyEqual("the backlog", 0L, () -> subscriptionStats().getMsgBacklog());
  }

  @Scenario
  public void allUnackedComeAgainOnRequestAndTheLastConsumerUnsubscribes() throws Exception {
    createScalable(2);
    sendKeyed(producer().create(), 5, 5);
    var consumer =
        shared().subscriptionInitialPosition(SubscriptionInitialPosition.Latest).subscribe();
    sendKeyed(producer().create(), 10, 10);
    take(consumer, 10);
    consumer.redeliverUnacknowledgedMessages();
    var again = take(consumer, 10);
    sameItems("the messages", numbers(0, 10), valuesOf(again));
    equal("the redelivery count", 1, again.get(0).getRedeliveryCount());

    var other = shared().subscribe();
    refused("unsubscribing beside another", PulsarClientException.class, other::unsubscribe);
    other.close();
    consumer.unsubscribe();
    equal("the subscriptions", List.of(), admin.topics().getSubscriptions(topic));
  }

  @Scenario
  public void whatNeedsOneLogIsRefusedByName() throws Exception {
    createScalable(1);
    for (Action attach : List.<Action>of(
        consumer()::subscribe,
        consumer().subscriptionType(SubscriptionType.Failover)::subscribe,
        reader()::create)) {
      String text = refused("the consumer", NotAllowedException.class, attach).getMessage();
      check(text.contains("ids that only rise"), text);
    }
    var consumer = shared().subscribe();
    String text = refused("a seek", PulsarClientException.class, () -> consumer.seek(0)).toString();
    check(text.contains("cannot seek"), text);
  }
}
