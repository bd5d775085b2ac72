package geminga.messaging;

import static geminga.support.Check.check;
import static geminga.support.Check.equal;
import static geminga.support.Check.eventually;
import static geminga.support.Check.refused;
import static geminga.support.Check.sameItems;
import static geminga.support.Messages.checkOrderOfEachKey;
import static geminga.support.Messages.numbers;
import static geminga.support.Messages.sendKeyed;
import static geminga.support.Messages.valuesOf;

import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.pulsar.client.api.BatcherBuilder;
import org.apache.pulsar.client.api.KeySharedPolicy;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.PulsarClientException.ConsumerAssignException;
import org.apache.pulsar.client.api.Range;
import org.apache.pulsar.client.api.SubscriptionType;

/** Who gets a key on a Key_Shared subscription. */
public final class KeyShared extends Fixture {
  private static final int MESSAGES = 300;
  private static final int KEYS = 100;
  private static final Range LOWER_HALF = Range.of(0, 32767);
  private static final Range UPPER_HALF = Range.of(32768, 65535);

  /** By the consumer's name. */
  private final Map<String, List<Message<String>>> received = new ConcurrentHashMap<>();

  @Scenario
  public void autoSplitGivesEachKeyToOneConsumer() throws Exception {
    listen("a", KeySharedPolicy.autoSplitHashRange());
    listen("b", KeySharedPolicy.autoSplitHashRange());
    deliverAll();

    check(!keysOf("a").isEmpty() && !keysOf("b").isEmpty(), "one consumer got every key");
    Set<String> shared = keysOf("a");
    shared.retainAll(keysOf("b"));
    equal("the keys that both got", Set.of(), shared);
  }

  @Scenario
  public void stickyFollowsTheRanges() throws Exception {
    listen("lower", KeySharedPolicy.stickyHashRange().ranges(LOWER_HALF));
    listen("upper", KeySharedPolicy.stickyHashRange().ranges(UPPER_HALF));
    deliverAll();

    keysOf("lower").forEach(key -> check(Slots.holds(LOWER_HALF, key), "lower got " + key));
    keysOf("upper").forEach(key -> check(Slots.holds(UPPER_HALF, key), "upper got " + key));
  }

  @Scenario
  public void stickyRangesMayNotOverlap() throws Exception {
    listen("lower", KeySharedPolicy.stickyHashRange().ranges(LOWER_HALF));
    refused("an overlapping range", ConsumerAssignException.class,
        () -> listen("rival", KeySharedPolicy.stickyHashRange().ranges(Range.of(100, 40000))));
  }

  private void listen(String name, KeySharedPolicy policy) throws Exception {
    List<Message<String>> messages = new CopyOnWriteArrayList<>();
    received.put(name, messages);
    consumer()
        .consumerName(name)
        .subscriptionType(SubscriptionType.Key_Shared)
        .keySharedPolicy(policy)
        .messageListener((consumer, message) -> messages.add(message))
        .subscribe();
  }

  private void deliverAll() throws Exception {
    sendKeyed(batchingProducer().batcherBuilder(BatcherBuilder.KEY_BASED).create(), MESSAGES, KEYS);
    List<Message<String>> all = eventually(MESSAGES + " messages",
        () -> received.values().stream().flatMap(List::stream).toList(),
        messages -> messages.size() >= MESSAGES);
    sameItems("what the consumers got", numbers(0, MESSAGES), valuesOf(all));
    received.forEach((name, messages) -> checkOrderOfEachKey(name, messages));
  }

  private Set<String> keysOf(String consumer) {
    return new TreeSet<>(received.get(consumer).stream().map(Message::getKey).toList());
  }
}
