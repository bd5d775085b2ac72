package geminga.admin;

import static geminga.support.Check.check;
import static geminga.support.Check.equal;
import static geminga.support.Check.refused;
import static geminga.support.Check.refusedWithStatus;
import static geminga.support.Messages.next;
import static geminga.support.Messages.valuesBeforeMarker;

import geminga.support.Cluster;
import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.pulsar.client.admin.PulsarAdminException;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClientException.TopicDoesNotExistException;
import org.apache.pulsar.common.policies.data.AuthAction;
import org.apache.pulsar.common.policies.data.BacklogQuota.BacklogQuotaType;
import org.apache.pulsar.common.policies.data.Policies;
import org.apache.pulsar.common.policies.data.RetentionPolicies;
import org.apache.pulsar.common.policies.data.SchemaCompatibilityStrategy;

/** Creating namespaces, and the calls that act on all their topics. */
public final class NamespaceCalls extends Fixture {
  private final String another = unique("public/java");

  @Scenario
  public void defaultPoliciesAreAccepted() throws Exception {
    admin.namespaces().createNamespace(another, new Policies());
    check(admin.namespaces().getNamespaces("public").contains(another), "it is not listed");
    refusedWithStatus("a namesake", 409, () -> admin.namespaces().createNamespace(another));
  }

  @Scenario
  public void policiesOfTheBodyAreReadBack() throws Exception {
    Policies given = manyPolicies();
    admin.namespaces().createNamespace(another, given);
    Policies read = admin.namespaces().getPolicies(another);

    equal("the grants", given.auth_policies.getNamespaceAuthentication(),
        read.auth_policies.getNamespaceAuthentication());
    for (String name : List.of(
        "replication_clusters", "retention_policies", "message_ttl_in_seconds",
        "deduplicationEnabled", "backlog_quota_map", "inactive_topic_policies",
        "schema_compatibility_strategy", "schema_validation_enforced",
        "is_allow_auto_update_schema", "autoTopicCreationOverride",
        "autoSubscriptionCreationOverride", "subscription_expiration_time_minutes",
        "encryption_required", "persistence")) {
      var field = Policies.class.getField(name);
      equal(name, field.get(given), field.get(read));
    }
  }

  @Scenario
  public void policyOfTheBodyHolds() throws Exception {
    var policies = new Policies();
    policies.autoTopicCreationOverride = Samples.NO_AUTOMATIC_TOPICS;
    admin.namespaces().createNamespace(another, policies);
    refused("a producer of a new topic", TopicDoesNotExistException.class,
        () -> producer().topic(another + "/t").create());
  }

  @Scenario
  public void namespaceWithTopicIsKept() throws Exception {
    admin.topics().createNonPartitionedTopic(topic);
    refusedWithStatus("its deletion", 409, () -> admin.namespaces().deleteNamespace(namespace));
  }

  @Scenario
  public void clearBacklogOfOneSubscriptionAndOfAll() throws Exception {
    admin.topics().createPartitionedTopic(topic, 2);
    admin.topics().createSubscription(topic, "other", MessageId.earliest);
    fillBacklog(6);

    admin.namespaces().clearNamespaceBacklogForSubscription(namespace, SUBSCRIPTION);
    equal("the backlogs", Map.of(SUBSCRIPTION, 0L, "other", 6L), backlogs());
    admin.namespaces().clearNamespaceBacklog(namespace);
    equal("the backlogs", Map.of(SUBSCRIPTION, 0L, "other", 0L), backlogs());
  }

  @Scenario
  public void unsubscribeReachesEveryTopic() throws Exception {
    List<String> topics = List.of(topicNamed("a"), topicNamed("b"));
    for (String name : topics) {
      admin.topics().createSubscription(name, SUBSCRIPTION, MessageId.earliest);
      admin.topics().createSubscription(name, "other", MessageId.earliest);
    }
    admin.namespaces().unsubscribeNamespace(namespace, SUBSCRIPTION);
    for (String name : topics) {
      equal("what is left on " + name, List.of("other"), admin.topics().getSubscriptions(name));
    }
  }

  @Scenario
  public void unloadMakesClientsReconnect() throws Exception {
    Consumer<String> consumer = consumer().subscribe();
    Producer<String> producer = producer().create();
    producer.send("unacked");
    next(consumer);

    admin.namespaces().unload(namespace);
    equal("what comes again", List.of("unacked"), valuesBeforeMarker(producer, consumer));
  }

  private Map<String, Long> backlogs() throws PulsarAdminException {
    Map<String, Long> backlogs = new HashMap<>();
    admin.topics().getPartitionedStats(topic, false).getSubscriptions()
        .forEach((name, stats) -> backlogs.put(name, stats.getMsgBacklog()));
    return backlogs;
  }

  private static Policies manyPolicies() {
    var policies = new Policies();
    policies.auth_policies.getNamespaceAuthentication().put("till", Set.of(AuthAction.produce));
    policies.replication_clusters = Set.of(Cluster.NAME);
    policies.retention_policies = new RetentionPolicies(60, 100);
    policies.message_ttl_in_seconds = 600;
    policies.deduplicationEnabled = true;
    policies.backlog_quota_map.put(BacklogQuotaType.destination_storage, Samples.quota(-1));
    policies.inactive_topic_policies = Samples.deleteWhenInactive(3600);
    policies.schema_compatibility_strategy = SchemaCompatibilityStrategy.BACKWARD;
    policies.schema_validation_enforced = true;
    policies.is_allow_auto_update_schema = false;
    policies.autoTopicCreationOverride = Samples.automaticPartitions(3);
    policies.autoSubscriptionCreationOverride = Samples.automaticSubscriptions(false);
    policies.subscription_expiration_time_minutes = 30;
    policies.encryption_required = true;
    policies.persistence = Samples.THREE_COPIES;
    return policies;
  }
}
