package geminga.admin;

import static geminga.support.Check.equal;
import static geminga.support.Check.eventuallyEqual;
import static geminga.support.Messages.numbers;
import static geminga.support.Messages.readToEnd;
import static geminga.support.Messages.sendAll;
import static geminga.support.Messages.valuesOf;

import geminga.support.Clock;
import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.Collections;
import java.util.List;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.common.policies.data.RetentionPolicies;

/** The policies that decide what a topic stores and keeps. */
public final class StoragePolicyEffects extends Fixture {
  @Scenario
  public void retentionKeepsWhatNobodyNeeds() throws Exception {
    String forgetful = topicNamed("forgetful");
    admin.namespaces().setRetention(namespace, new RetentionPolicies(-1, -1));
    for (String name : List.of(topic, forgetful)) {
      try (var producer = producer().topic(name).create()) {
        sendAll(producer, numbers(0, 3));
      }
      // Only closed ledgers are removed, and this closes the one in use.
      admin.topics().unload(name);
    }
    admin.topicPolicies().setRetention(forgetful, new RetentionPolicies(0, 0));

    eventuallyEqual("what is stored without it", List.of(), () -> stored(forgetful));
    equal("what is stored with it", numbers(0, 3), stored(topic));
  }

  @Scenario
  public void timeToLiveExpiresTheBacklog() throws Exception {
    fillBacklog(3);
    // Pulsar looks when the policy changes, and then not for minutes.
    Clock.waitUntilAfter(Clock.now() + 2000);
    admin.namespaces().setNamespaceMessageTTL(namespace, 1);
    eventuallyEqual("the backlog", 0L, () -> subscriptionStats().getMsgBacklog());
  }

  @Scenario
  public void topicsOwnDeduplicationDropsRepeats() throws Exception {
    createSubscription();
    admin.topicPolicies().setDeduplicationStatus(topic, true);
    eventuallyEqual("the status", "Enabled",
        () -> admin.topics().getStats(topic).getDeduplicationStatus());

    Producer<String> producer = producer().create();
    producer.newMessage().sequenceId(1).value("first").send();
    producer.newMessage().sequenceId(1).value("repeat").send();
    equal("what is stored", List.of("first"), backlog());
  }

  @Scenario
  public void backlogQuotaRefusesProducersUntilLifted() throws Exception {
    createSubscription();
    try (var producer = producer().create()) {
      sendAll(producer, Collections.nCopies(10, "x".repeat(1000)));
    }
    try (var probe = new ProducerProbe(topic)) {
      admin.namespaces().setBacklogQuota(namespace, Samples.quota(2000));
      probe.waitUntilRefused("ProducerBlockedQuotaExceededException");
      admin.namespaces().setBacklogQuota(namespace, Samples.quota(-1));
      probe.waitUntilAdmitted();
    }
  }

  private List<String> stored(String name) throws Exception {
    // Pulsar applies retention when a subscription goes, and otherwise only every few minutes.
    admin.topics().createSubscription(name, SUBSCRIPTION, MessageId.latest);
    admin.topics().deleteSubscription(name, SUBSCRIPTION);
    try (var reader = reader().topic(name).create()) {
      return valuesOf(readToEnd(reader));
    }
  }
}
