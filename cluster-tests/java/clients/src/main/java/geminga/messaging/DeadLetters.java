package geminga.messaging;

import static geminga.support.Check.equal;
import static geminga.support.Check.eventuallyEqual;
import static geminga.support.Messages.next;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import geminga.support.Fixture;
import geminga.support.Scenario;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.ConsumerBuilder;
import org.apache.pulsar.client.api.DeadLetterPolicy;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.SubscriptionType;

/** Retry and dead-letter topics, under the names that the client makes up. */
public final class DeadLetters extends Fixture {
  private static final int REDELIVERIES = 2;

  @Scenario
  public void nacksEndInDeadLetterTopic() throws Exception {
    nackUntilDead(topic);
  }

  /** The name has {@code -partition-1} in its middle, and is not a partition's. */
  @Scenario
  public void nacksEndInPartitionsDeadLetterTopic() throws Exception {
    admin.topics().createPartitionedTopic(topic, 2);
    nackUntilDead(partition(1));
  }

  @Scenario
  public void retriesEndInDeadLetterTopic() throws Exception {
    retryUntilDead();
  }

  @Scenario
  public void retriesOfPartitionedTopicEndInDeadLetterTopic() throws Exception {
    admin.topics().createPartitionedTopic(topic, 2);
    retryUntilDead();
  }

  private void nackUntilDead(String source) throws Exception {
    final Consumer<String> dead = consumerOf(source + "-sub-DLQ").subscribe();
    Consumer<String> consumer = failingConsumer().subscribe();
    producer().topic(source).create().send("poison");
    for (int count = 0; count <= REDELIVERIES; count++) {
      Message<String> message = next(consumer);
      equal("the redelivery count", count, message.getRedeliveryCount());
      consumer.negativeAcknowledge(message);
    }

    Message<String> letter = next(dead);
    equal("the dead letter", "poison", letter.getValue());
    equal("its origin", source, letter.getProperty("REAL_TOPIC"));
    eventuallyEqual("the backlog", 0L,
        () -> admin.topics().getStats(source).getSubscriptions().get(SUBSCRIPTION).getMsgBacklog());
  }

  private void retryUntilDead() throws Exception {
    final Consumer<String> dead = consumerOf(topic + "-sub-DLQ").subscribe();
    Consumer<String> consumer = failingConsumer().enableRetry(true).subscribe();
    producer().create().send("poison");
    consumer.reconsumeLater(next(consumer), 100, MILLISECONDS);
    for (int count = 1; count <= REDELIVERIES; count++) {
      Message<String> message = next(consumer);
      equal("the retry's topic", topic + "-sub-RETRY", message.getTopicName());
      equal("its count", "" + count, message.getProperty("RECONSUMETIMES"));
      consumer.reconsumeLater(message, 100, MILLISECONDS);
    }
    equal("the dead letter", "poison", next(dead).getValue());
  }

  private ConsumerBuilder<String> failingConsumer() {
    return consumer()
        .subscriptionType(SubscriptionType.Shared)
        .negativeAckRedeliveryDelay(100, MILLISECONDS)
        .deadLetterPolicy(DeadLetterPolicy.builder().maxRedeliverCount(REDELIVERIES).build());
  }
}
