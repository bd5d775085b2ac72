package geminga.messaging;

import static geminga.support.Check.await;
import static geminga.support.Check.equal;
import static geminga.support.Check.eventually;
import static geminga.support.Check.eventuallyEqual;
import static geminga.support.Check.refused;
import static geminga.support.Check.sameItems;
import static geminga.support.Messages.next;
import static geminga.support.Messages.numbers;
import static geminga.support.Messages.sendAll;
import static geminga.support.Messages.take;
import static geminga.support.Messages.valuesBeforeMarker;
import static geminga.support.Messages.valuesOf;

import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.ConsumerEventListener;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClientException.ConsumerBusyException;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.client.api.SubscriptionType;

/** Who gets a message on Exclusive, Failover and Shared subscriptions. */
public final class SubscriptionTypes extends Fixture {
  @Scenario
  public void exclusiveRefusesSecondConsumer() throws Exception {
    Consumer<String> first = consumer().subscribe();
    refused("a second consumer", ConsumerBusyException.class, () -> consumer().subscribe());
    sendAll(producer().create(), numbers(0, 10));
    equal("the first consumer's", numbers(0, 10), valuesOf(take(first, 10)));

    first.close();
    equal("its successor's", numbers(0, 10), backlog());
  }

  @Scenario
  public void failoverHandsOverWhatIsUnacked() throws Exception {
    Map<String, Boolean> isActive = new ConcurrentHashMap<>();
    var builder = consumer()
        .subscriptionType(SubscriptionType.Failover)
        .consumerEventListener(new ActivityListener(isActive));
    Consumer<String> ann = builder.clone().consumerName("ann").subscribe();
    Consumer<String> bo = builder.clone().consumerName("bo").subscribe();
    // Which of them it is, is up to the broker.
    eventually("one active and one standby", () -> isActive,
        told -> told.containsValue(true) && told.containsValue(false));
    final Consumer<String> active = isActive.get("ann") ? ann : bo;
    final Consumer<String> standby = active == ann ? bo : ann;

    Producer<String> producer = producer().create();
    sendAll(producer, numbers(0, 10));
    active.acknowledgeCumulative(take(active, 10).get(4));
    active.close();

    equal("the standby's", numbers(5, 10), valuesBeforeMarker(producer, standby));
    eventuallyEqual("its activity", true, () -> isActive.get(standby.getConsumerName()));
  }

  @Scenario
  public void sharedSpreadsAndTakesBack() throws Exception {
    // Neither has room for all the messages, so both must get some.
    var builder = consumer().subscriptionType(SubscriptionType.Shared).receiverQueueSize(4);
    Consumer<String> leaving = builder.clone().subscribe();
    Consumer<String> staying = builder.clone().subscribe();
    sendAll(producer().create(), numbers(0, 20));

    List<Message<String>> received = new ArrayList<>(List.of(next(leaving), next(staying)));
    leaving.acknowledge(received.get(0));
    leaving.close();
    received.addAll(take(staying, 18));
    sameItems("what the two got", numbers(0, 20), valuesOf(received));
  }

  @Scenario
  public void typesDoNotMix() throws Exception {
    consumer().subscriptionType(SubscriptionType.Shared).subscribe();
    refused("a consumer of another type", ConsumerBusyException.class,
        () -> consumer().subscriptionType(SubscriptionType.Failover).subscribe());
  }

  @Scenario
  public void consumerWithoutQueueAsksForEachMessage() throws Exception {
    fillBacklog(5);
    Consumer<String> consumer = consumer().receiverQueueSize(0).subscribe();
    for (String number : numbers(0, 5)) {
      equal("the next message", number, await(consumer.receiveAsync()).getValue());
    }
  }

  @Scenario
  public void subscriptionKeepsItsProperties() throws Exception {
    Map<String, String> properties = Map.of("team", "billing");
    consumer().subscriptionProperties(properties).subscribe().close();
    admin.topics().unload(topic);
    consumer().subscribe();
    equal("the properties", properties, subscriptionStats().getSubscriptionProperties());
  }

  @Scenario
  public void unsubscribingDropsTheBacklog() throws Exception {
    fillBacklog(5);
    consumer().subscribe().unsubscribe();
    Consumer<String> again =
        consumer().subscriptionInitialPosition(SubscriptionInitialPosition.Latest).subscribe();
    equal("the new subscription's", List.of(), valuesBeforeMarker(producer().create(), again));
  }

  private record ActivityListener(Map<String, Boolean> isActive) implements ConsumerEventListener {
    @Override
    public void becameActive(Consumer<?> consumer, int partition) {
      isActive.put(consumer.getConsumerName(), true);
    }

    @Override
    public void becameInactive(Consumer<?> consumer, int partition) {
      isActive.put(consumer.getConsumerName(), false);
    }
  }
}
