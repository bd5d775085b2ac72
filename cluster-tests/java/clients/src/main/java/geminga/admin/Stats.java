package geminga.admin;

import static geminga.support.Check.between;
import static geminga.support.Check.check;
import static geminga.support.Check.equal;
import static geminga.support.Check.eventually;
import static geminga.support.Check.eventuallyEqual;
import static geminga.support.Messages.next;
import static geminga.support.Messages.sendAll;
import static geminga.support.Messages.take;
import static java.util.concurrent.TimeUnit.HOURS;

import geminga.support.Clock;
import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.Collections;
import java.util.Map;
import org.apache.pulsar.client.admin.GetStatsOptions;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageIdAdv;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.ProducerAccessMode;
import org.apache.pulsar.client.api.SubscriptionType;
import org.apache.pulsar.common.policies.data.ConsumerStats;
import org.apache.pulsar.common.policies.data.PartitionedTopicStats;
import org.apache.pulsar.common.policies.data.PersistentTopicInternalStats;
import org.apache.pulsar.common.policies.data.PublisherStats;
import org.apache.pulsar.common.policies.data.SubscriptionStats;
import org.apache.pulsar.common.policies.data.TopicStats;

/** The counts, sizes and times in a topic's stats. */
public final class Stats extends Fixture {
  private static final String PAYLOAD = "x".repeat(100);
  /** The size of ten messages, whose metadata counts too. */
  private static final int LEAST_BYTES = 1000;
  private static final int MOST_BYTES = 2500;

  @Scenario
  public void backlogHasSizeAndAge() throws Exception {
    Consumer<String> consumer = consumer().subscriptionType(SubscriptionType.Shared).subscribe();
    Producer<String> producer = producer().create();
    producer.send(PAYLOAD);
    final long firstPublishTime = next(consumer).getPublishTime();
    Clock.boundary();
    for (int n = 0; n < 4; n++) {
      producer.newMessage().value(PAYLOAD).deliverAfter(1, HOURS).send();
    }
    sendAll(producer, Collections.nCopies(5, PAYLOAD));
    take(consumer, 5);

    var options = GetStatsOptions.builder()
        .subscriptionBacklogSize(true)
        .getEarliestTimeInBacklog(true)
        .build();
    var stats = admin.topics().getStats(topic, options).getSubscriptions().get(SUBSCRIPTION);
    equal("msgBacklog", 10L, stats.getMsgBacklog());
    equal("msgDelayed", 4L, stats.getMsgDelayed());
    equal("msgBacklogNoDelayed", 6L, stats.getMsgBacklogNoDelayed());
    equal("unackedMessages", 6L, stats.getUnackedMessages());
    equal("blockedSubscriptionOnUnackedMsgs", false, stats.isBlockedSubscriptionOnUnackedMsgs());
    between("backlogSize", LEAST_BYTES, MOST_BYTES, stats.getBacklogSize());
    equal("earliestMsgPublishTimeInBacklog", firstPublishTime,
        stats.getEarliestMsgPublishTimeInBacklog());
  }

  @Scenario
  public void countersAddUp() throws Exception {
    Consumer<String> consumer = consumer().subscribe();
    sendAll(producer().create(), Collections.nCopies(10, PAYLOAD));
    take(consumer, 10);

    TopicStats stats = eventually("the topic's msgOutCounter", () -> admin.topics().getStats(topic),
        read -> read.getMsgOutCounter() == 10);
    equal("msgInCounter", 10L, stats.getMsgInCounter());
    between("bytesInCounter", LEAST_BYTES, MOST_BYTES, stats.getBytesInCounter());
    between("storageSize", LEAST_BYTES, MOST_BYTES, stats.getStorageSize());
    equal("replication", Map.of(), stats.getReplication());

    SubscriptionStats subscription = subscriptionStats();
    equal("the subscription's msgOutCounter", 10L, subscription.getMsgOutCounter());
    ConsumerStats attached = subscription.getConsumers().get(0);
    equal("the consumer's msgOutCounter", 10L, attached.getMsgOutCounter());
    between("its bytesOutCounter", LEAST_BYTES, MOST_BYTES, attached.getBytesOutCounter());
  }

  @Scenario
  public void flowDeliveryAndAckAreTimed() throws Exception {
    final long start = Clock.now();
    Consumer<String> consumer = consumer().subscribe();
    eventuallyEqual("the permits", 1000,
        () -> subscriptionStats().getConsumers().get(0).getAvailablePermits());
    final long flowed = Clock.boundary();
    producer().create().send(PAYLOAD);
    Message<String> message = next(consumer);
    eventuallyEqual("msgOutCounter", 1L, () -> subscriptionStats().getMsgOutCounter());
    final long consumed = Clock.boundary();
    consumer.acknowledge(message);

    SubscriptionStats stats =
        eventually("an empty backlog", this::subscriptionStats, read -> read.getMsgBacklog() == 0);
    between("lastConsumedFlowTimestamp", start, flowed, stats.getLastConsumedFlowTimestamp());
    between("lastConsumedTimestamp", flowed, consumed, stats.getLastConsumedTimestamp());
    between("lastAckedTimestamp", consumed, Clock.now(), stats.getLastAckedTimestamp());
    ConsumerStats own = stats.getConsumers().get(0);
    between("the consumer's flow", start, flowed, own.getLastConsumedFlowTimestamp());
    between("the consumer's delivery", flowed, consumed, own.getLastConsumedTimestamp());
    between("the consumer's ack", consumed, Clock.now(), own.getLastAckedTimestamp());
  }

  @Scenario
  public void clientsAreDescribed() throws Exception {
    producer().producerName("till").property("zone", "eu").create();
    consumer().consumerName("clerk").property("zone", "us").subscribe();

    PublisherStats publisher = admin.topics().getStats(topic).getPublishers().get(0);
    equal("the producer's name", "till", publisher.getProducerName());
    equal("its access mode", ProducerAccessMode.Shared, publisher.getAccessMode());
    equal("its properties", Map.of("zone", "eu"), publisher.getMetadata());
    check(publisher.getClientVersion().startsWith("Pulsar-Java-"), publisher.getClientVersion());

    SubscriptionStats subscription = subscriptionStats();
    equal("the type", "Exclusive", subscription.getType());
    equal("isDurable", true, subscription.isDurable());
    equal("the active consumer", "clerk", subscription.getActiveConsumerName());
    equal("its properties", Map.of("zone", "us"), subscription.getConsumers().get(0).getMetadata());
  }

  @Scenario
  public void partitionsAreSummed() throws Exception {
    admin.topics().createPartitionedTopic(topic, 2);
    fillBacklog(6);
    PartitionedTopicStats stats = admin.topics().getPartitionedStats(topic, true);
    equal("the count of partitions", 2, stats.getMetadata().partitions);
    equal("the whole backlog", 6L, stats.getSubscriptions().get(SUBSCRIPTION).getMsgBacklog());
    equal("one's msgInCounter", 3L, stats.getPartitions().get(partition(1)).getMsgInCounter());
  }

  @Scenario
  public void internalStatsShowTheLogAndTheCursor() throws Exception {
    var second = (MessageIdAdv) fillBacklog(5).get(1);
    admin.topics().skipMessages(topic, SUBSCRIPTION, 2);
    PersistentTopicInternalStats stats = admin.topics().getInternalStats(topic);
    equal("numberOfEntries", 5L, stats.numberOfEntries);
    equal("markDeletePosition", second.getLedgerId() + ":" + second.getEntryId(),
        stats.cursors.get(SUBSCRIPTION).markDeletePosition);
  }
}
