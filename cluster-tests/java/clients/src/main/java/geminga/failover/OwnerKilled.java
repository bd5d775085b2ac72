package geminga.failover;

import static geminga.support.Check.check;
import static geminga.support.Check.equal;
import static geminga.support.Check.eventuallyEqual;
import static geminga.support.Messages.checkOrderOfEachKey;
import static geminga.support.Messages.next;
import static geminga.support.Messages.noise;
import static geminga.support.Messages.readToEnd;
import static java.util.concurrent.TimeUnit.SECONDS;

import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.pulsar.client.api.BatcherBuilder;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.SubscriptionType;

/** Traffic that goes on while the node that owns its topic is killed. */
public final class OwnerKilled extends Fixture {
  private static final int KEYS = 20;
  private static final int LARGE_BYTES = 2_500_000;

  /** Turns deduplication on. */
  public OwnerKilled() throws Exception {
    admin.namespaces().setDeduplicationStatus(namespace, true);
  }

  @Scenario
  public void everyTypeOfSubscriptionOnPlainTopic() throws Exception {
    keyedMessagesThroughKillOf(topic);
  }

  @Scenario
  public void everyTypeOfSubscriptionOnPartitionedTopic() throws Exception {
    admin.topics().createPartitionedTopic(topic, 3);
    keyedMessagesThroughKillOf(partition(1));
  }

  @Scenario
  public void chunkedMessages() throws Exception {
    createSubscription();
    Map<Integer, Boolean> isWhole = new ConcurrentHashMap<>();
    client.newConsumer().topic(topic).subscriptionName("live")
        .messageListener((consumer, message) -> {
          isWhole.merge(numberOf(message), isWhole(message), Boolean::logicalAnd);
          consumer.acknowledgeAsync(message);
        })
        .subscribe();
    Producer<byte[]> producer = client.newProducer().topic(topic)
        .enableBatching(false).enableChunking(true).sendTimeout(0, SECONDS).create();

    int count = new Flow(3, 2).throughKillOf(topic,
        n -> producer.newMessage().key("" + n).value(noise(LARGE_BYTES, n)).sendAsync());

    eventuallyEqual("the count received", count, isWhole::size);
    check(!isWhole.containsValue(false), "not all were received whole: " + isWhole);
    var audit = client.newReader().topic(topic).startMessageId(MessageId.earliest).create();
    for (int n = 0; n < count; n++) {
      Message<byte[]> message = next(audit);
      equal("the next that is stored", n, numberOf(message));
      check(isWhole(message), "message " + n + " is not stored whole");
    }
    check(!audit.hasMessageAvailable(), "more is stored than was sent");
  }

  private void keyedMessagesThroughKillOf(String victim) throws Exception {
    createSubscription();
    List<Sightings> subscriptions = new ArrayList<>();
    for (SubscriptionType type : SubscriptionType.values()) {
      subscriptions.add(Sightings.of(client, topic, type));
    }
    Producer<String> producer = client.newProducer(Schema.STRING).topic(topic)
        .batcherBuilder(BatcherBuilder.KEY_BASED).sendTimeout(0, SECONDS).create();

    int count = new Flow(1500, 200).throughKillOf(victim,
        n -> producer.newMessage().key("key-" + n % KEYS).value("" + n).sendAsync());

    List<Message<String>> stored = readToEnd(reader().create());
    equal("the count stored", count, stored.size());
    // With the count, this shows that none is stored twice and so that none is lost.
    checkOrderOfEachKey("what is stored", stored);
    for (Sightings subscription : subscriptions) {
      subscription.checkAgainst(stored);
    }
  }

  private static int numberOf(Message<byte[]> message) {
    return Integer.parseInt(message.getKey());
  }

  private static boolean isWhole(Message<byte[]> message) {
    return Arrays.equals(noise(LARGE_BYTES, numberOf(message)), message.getData());
  }
}
