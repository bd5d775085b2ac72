package geminga.admin;

import static geminga.support.Check.equal;
import static geminga.support.Check.eventuallyEqual;
import static geminga.support.Messages.numbers;
import static geminga.support.Messages.sendAll;

import geminga.support.Clock;
import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.List;
import org.apache.pulsar.client.api.MessageId;

/** Moving a subscription from outside. */
public final class Cursors extends Fixture {
  @Scenario
  public void resetToId() throws Exception {
    admin.topics().createSubscription(topic, "keep", MessageId.earliest);
    List<MessageId> ids = fillBacklog(5);
    admin.topics().skipAllMessages(topic, SUBSCRIPTION);
    admin.topics().resetCursor(topic, SUBSCRIPTION, ids.get(2));
    equal("the backlog", numbers(2, 5), backlog());
  }

  @Scenario
  public void resetToAfterId() throws Exception {
    admin.topics().resetCursor(topic, SUBSCRIPTION, fillBacklog(5).get(2), true);
    equal("the backlog", numbers(3, 5), backlog());
  }

  @Scenario
  public void resetToBatchIndex() throws Exception {
    createSubscription();
    List<MessageId> ids = sendAll(batchingProducer().create(), numbers(0, 10));
    admin.topics().resetCursor(topic, SUBSCRIPTION, ids.get(6));
    equal("the backlog", numbers(6, 10), backlog());
  }

  @Scenario
  public void resetToTime() throws Exception {
    fillBacklog(3);
    long middle = Clock.boundary();
    sendAll(producer().create(), numbers(3, 6));
    admin.topics().resetCursor(topic, SUBSCRIPTION, middle);
    equal("the backlog", numbers(3, 6), backlog());
  }

  @Scenario
  public void skipSome() throws Exception {
    fillBacklog(5);
    admin.topics().skipMessages(topic, SUBSCRIPTION, 2);
    equal("the backlog", numbers(2, 5), backlog());
  }

  @Scenario
  public void skipAll() throws Exception {
    fillBacklog(5);
    admin.topics().skipAllMessages(topic, SUBSCRIPTION);
    equal("the backlog", List.of(), backlog());
  }

  @Scenario
  public void expireByAge() throws Exception {
    fillBacklog(3);
    Clock.waitUntilAfter(Clock.now() + 1000);
    admin.topics().expireMessages(topic, SUBSCRIPTION, 1);
    checkExpiryLeaves(List.of(), 3);
  }

  @Scenario
  public void expireByAgeOnAllSubscriptions() throws Exception {
    fillBacklog(3);
    Clock.waitUntilAfter(Clock.now() + 1000);
    admin.topics().expireMessagesForAllSubscriptions(topic, 1);
    checkExpiryLeaves(List.of(), 3);
  }

  @Scenario
  public void expiryByAgeSparesTheYoung() throws Exception {
    fillBacklog(3);
    admin.topics().expireMessages(topic, SUBSCRIPTION, 3600);
    checkExpiryLeaves(numbers(0, 3), 0);
  }

  @Scenario
  public void expireUpToId() throws Exception {
    admin.topics().expireMessages(topic, SUBSCRIPTION, fillBacklog(5).get(2), false);
    checkExpiryLeaves(numbers(3, 5), 3);
  }

  /** Pulsar answers before it has expired anything. */
  private void checkExpiryLeaves(List<String> left, long expired) throws Exception {
    eventuallyEqual("totalMsgExpired", expired, () -> subscriptionStats().getTotalMsgExpired());
    equal("the backlog", left, backlog());
  }
}
