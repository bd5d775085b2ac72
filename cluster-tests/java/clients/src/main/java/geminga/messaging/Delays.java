package geminga.messaging;

import static geminga.support.Check.check;
import static geminga.support.Check.equal;
import static geminga.support.Messages.next;
import static geminga.support.Messages.valuesBeforeMarker;
import static java.util.concurrent.TimeUnit.HOURS;

import geminga.support.Clock;
import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.List;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.SubscriptionType;

/** Messages that are to be delivered later. */
public final class Delays extends Fixture {
  /** Pulsar may deliver this much early. */
  private static final long TICK_MILLIS = 1000;

  @Scenario
  public void sharedHoldsMessageUntilItIsDue() throws Exception {
    Consumer<String> consumer = consumer().subscriptionType(SubscriptionType.Shared).subscribe();
    Producer<String> producer = producer().create();
    producer.newMessage().value("in an hour").deliverAfter(1, HOURS).send();
    equal("what comes at once", List.of(), valuesBeforeMarker(producer, consumer));

    long due = Clock.now() + 2 * TICK_MILLIS;
    producer.newMessage().value("soon").deliverAt(due).send();
    equal("what comes next", "soon", next(consumer).getValue());
    long early = due - Clock.now();
    check(early <= TICK_MILLIS, "it came " + early + " ms early");
  }

  @Scenario
  public void exclusiveIgnoresTheDelay() throws Exception {
    createSubscription();
    producer().create().newMessage().value("in an hour").deliverAfter(1, HOURS).send();
    equal("what comes at once", List.of("in an hour"), backlog());
  }
}
