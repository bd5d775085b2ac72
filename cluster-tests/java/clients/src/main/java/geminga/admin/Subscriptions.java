package geminga.admin;

import static geminga.support.Check.equal;
import static geminga.support.Check.refusedWithStatus;
import static geminga.support.Messages.next;
import static geminga.support.Messages.numbers;
import static geminga.support.Messages.sendAll;
import static java.nio.charset.StandardCharsets.UTF_8;

import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.List;
import java.util.Map;
import org.apache.pulsar.client.admin.PulsarAdminException;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;

/** Creating, naming and deleting subscriptions. */
public final class Subscriptions extends Fixture {
  @Scenario
  public void subscriptionComesAndGoes() throws Exception {
    createSubscription();
    refusedWithStatus("a namesake", 409, this::createSubscription);
    Consumer<String> consumer = consumer().subscribe();
    refusedWithStatus("a deletion while in use", 412, this::deleteSubscription);

    consumer.close();
    deleteSubscription();
    equal("what is left", List.of(), admin.topics().getSubscriptions(topic));
    refusedWithStatus("a second deletion", 404, this::deleteSubscription);
  }

  @Scenario
  public void subscriptionStartsWhereItIsTold() throws Exception {
    admin.topics().createSubscription(topic, "keep", MessageId.earliest);
    List<MessageId> ids = sendAll(producer().create(), numbers(0, 5));
    admin.topics().createSubscription(topic, SUBSCRIPTION, ids.get(2));
    equal("from an id", numbers(2, 5), backlog());

    deleteSubscription();
    admin.topics().createSubscription(topic, SUBSCRIPTION, MessageId.latest);
    equal("from the latest", List.of(), backlog());
  }

  /** The admin client encodes a name twice, and the first time turns a space into a plus. */
  @Scenario
  public void nameMayHaveAnyCharacter() throws Exception {
    Producer<String> producer = producer().create();
    for (String name : List.of("a:b", "a b", "a/b", "a+b", "100%", "naïve")) {
      admin.topics().createSubscription(topic, name, MessageId.latest);
      equal("the subscriptions", List.of(name), admin.topics().getSubscriptions(topic));
      sendAll(producer, numbers(0, 2));
      admin.topics().skipMessages(topic, name, 1);
      equal("a peek at " + name, "1".getBytes(UTF_8),
          admin.topics().peekMessages(topic, name, 1).get(0).getData());
      try (var consumer = consumer().subscriptionName(name).subscribe()) {
        equal("the next on " + name, "1", next(consumer).getValue());
      }
      admin.topics().deleteSubscription(topic, name);
    }
  }

  @Scenario
  public void propertiesAreGivenAndReplaced() throws Exception {
    Map<String, String> first = Map.of("team", "billing");
    admin.topics().createSubscription(topic, SUBSCRIPTION, MessageId.earliest, false, first);
    equal("at first", first, admin.topics().getSubscriptionProperties(topic, SUBSCRIPTION));

    Map<String, String> second = Map.of("tier", "2");
    admin.topics().updateSubscriptionProperties(topic, SUBSCRIPTION, second);
    equal("at last", second, admin.topics().getSubscriptionProperties(topic, SUBSCRIPTION));
    equal("in the stats", second, subscriptionStats().getSubscriptionProperties());
  }

  private void deleteSubscription() throws PulsarAdminException {
    admin.topics().deleteSubscription(topic, SUBSCRIPTION);
  }
}
