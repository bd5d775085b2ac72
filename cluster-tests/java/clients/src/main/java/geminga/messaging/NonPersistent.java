package geminga.messaging;

import static geminga.support.Check.equal;
import static geminga.support.Messages.next;
import static geminga.support.Messages.numbers;
import static geminga.support.Messages.valuesBeforeMarker;

import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.SubscriptionType;

/** Topics that store nothing. */
public final class NonPersistent extends Fixture {
  private final String name = "non-" + topic;

  @Scenario
  public void everyTypeOfSubscriptionIsServed() throws Exception {
    Map<SubscriptionType, Consumer<String>> consumers = new TreeMap<>();
    for (SubscriptionType type : SubscriptionType.values()) {
      consumers.put(type,
          consumerOf(name).subscriptionName(type.name()).subscriptionType(type).subscribe());
    }
    Producer<String> producer = producer().topic(name).create();
    for (String number : numbers(0, 10)) {
      // One at a time, since a broker may drop what comes faster than it can pass on.
      producer.newMessage().key(number).value(number).send();
      for (var entry : consumers.entrySet()) {
        equal(entry.getKey() + "'s next", number, next(entry.getValue()).getValue());
      }
    }
  }

  @Scenario
  public void lateConsumerMissesEarlierMessages() throws Exception {
    Producer<String> producer = producer().topic(name).create();
    producer.send("unheard");
    equal("what it gets", List.of(), valuesBeforeMarker(producer, consumerOf(name).subscribe()));
  }
}
