package geminga.admin;

import static geminga.support.Check.between;
import static geminga.support.Check.eventuallyEqual;
import static geminga.support.Messages.next;

import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.SubscriptionType;
import org.apache.pulsar.common.policies.data.ConsumerStats;
import org.apache.pulsar.common.policies.data.PublisherStats;
import org.apache.pulsar.common.policies.data.SubscriptionStats;
import org.apache.pulsar.common.policies.data.TopicStats;

/** The rates in a topic's stats. Pulsar updates them once a minute, so the traffic goes on. */
public final class Rates extends Fixture {
  private static final String PAYLOAD = "x".repeat(1000);
  private static final String EXPIRING = "expiring";

  @Scenario
  public void steadyTrafficShowsInEveryRate() throws Exception {
    admin.topics().createSubscription(topic, EXPIRING, MessageId.earliest);
    Consumer<String> consumer = consumer().subscriptionType(SubscriptionType.Shared).subscribe();
    Producer<String> producer = producer().create();

    eventuallyEqual("the rates that are zero", List.of(), () -> {
      final MessageId id = producer.send(PAYLOAD);
      next(consumer);
      consumer.redeliverUnacknowledgedMessages();
      consumer.acknowledge(next(consumer));
      admin.topics().expireMessages(topic, EXPIRING, id, false);
      return zeroRates(admin.topics().getStats(topic));
    });

    TopicStats stats = admin.topics().getStats(topic);
    PublisherStats publisher = stats.getPublishers().get(0);
    checkMessageSize("averageMsgSize", publisher.getAverageMsgSize());
    checkMessageSize("the producer's bytes for each message",
        publisher.getMsgThroughputIn() / publisher.getMsgRateIn());
    ConsumerStats attached = stats.getSubscriptions().get(SUBSCRIPTION).getConsumers().get(0);
    checkMessageSize("the consumer's bytes for each message",
        attached.getMsgThroughputOut() / attached.getMsgRateOut());
  }

  private static void checkMessageSize(String what, double bytes) {
    between(what, 0.9 * PAYLOAD.length(), 1.3 * PAYLOAD.length(), bytes);
  }

  private static List<String> zeroRates(TopicStats stats) {
    Map<String, Double> rates = new TreeMap<>();
    rates.put("topic.msgRateIn", stats.getMsgRateIn());
    rates.put("topic.msgRateOut", stats.getMsgRateOut());
    PublisherStats publisher = stats.getPublishers().get(0);
    rates.put("publisher.msgRateIn", publisher.getMsgRateIn());
    rates.put("publisher.msgThroughputIn", publisher.getMsgThroughputIn());
    SubscriptionStats subscription = stats.getSubscriptions().get(SUBSCRIPTION);
    rates.put("subscription.msgRateOut", subscription.getMsgRateOut());
    rates.put("subscription.msgRateRedeliver", subscription.getMsgRateRedeliver());
    rates.put("subscription.messageAckRate", subscription.getMessageAckRate());
    rates.put("subscription.msgRateExpired",
        stats.getSubscriptions().get(EXPIRING).getMsgRateExpired());
    ConsumerStats consumer = subscription.getConsumers().get(0);
    rates.put("consumer.msgRateOut", consumer.getMsgRateOut());
    rates.put("consumer.msgThroughputOut", consumer.getMsgThroughputOut());
    rates.put("consumer.msgRateRedeliver", consumer.getMsgRateRedeliver());
    return rates.keySet().stream().filter(name -> rates.get(name) <= 0).toList();
  }
}
