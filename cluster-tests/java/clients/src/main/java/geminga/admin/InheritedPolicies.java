package geminga.admin;

import static geminga.support.Check.equal;
import static geminga.support.Check.eventuallyEqual;

import geminga.support.Cluster;
import geminga.support.Fixture;
import geminga.support.Scenario;
import org.apache.pulsar.client.admin.Namespaces;
import org.apache.pulsar.client.admin.PulsarAdminException;
import org.apache.pulsar.client.admin.TopicPolicies;
import org.apache.pulsar.common.policies.data.BacklogQuota.BacklogQuotaType;
import org.apache.pulsar.common.policies.data.PersistencePolicies;
import org.apache.pulsar.common.policies.data.RetentionPolicies;
import org.apache.pulsar.common.policies.data.SchemaCompatibilityStrategy;

/** A topic's own policy overrides its namespace's, and {@code applied} says which one holds. */
public final class InheritedPolicies extends Fixture {
  private final Namespaces namespaces = admin.namespaces();
  private final TopicPolicies topics = admin.topicPolicies();

  /** Creates the topic. */
  public InheritedPolicies() throws PulsarAdminException {
    admin.topics().createNonPartitionedTopic(topic);
  }

  @Scenario
  public void retention() throws Exception {
    checkInheritance(new RetentionPolicies(60, 100), new RetentionPolicies(-1, -1),
        new Route<>(namespaces::getRetention, namespaces::setRetention,
            namespaces::removeRetention),
        new Route<>(topics::getRetention, topics::setRetention, topics::removeRetention),
        name -> topics.getRetention(name, true));
  }

  @Scenario
  public void timeToLive() throws Exception {
    checkInheritance(600, 60,
        new Route<>(namespaces::getNamespaceMessageTTL, namespaces::setNamespaceMessageTTL,
            namespaces::removeNamespaceMessageTTL),
        new Route<>(topics::getMessageTTL, topics::setMessageTTL, topics::removeMessageTTL),
        name -> topics.getMessageTTL(name, true));
  }

  @Scenario
  public void deduplication() throws Exception {
    checkInheritance(true, false,
        new Route<>(namespaces::getDeduplicationStatus, namespaces::setDeduplicationStatus,
            namespaces::removeDeduplicationStatus),
        new Route<>(topics::getDeduplicationStatus, topics::setDeduplicationStatus,
            topics::removeDeduplicationStatus),
        name -> topics.getDeduplicationStatus(name, true));
  }

  @Scenario
  public void backlogQuota() throws Exception {
    var bySize = BacklogQuotaType.destination_storage;
    checkInheritance(Samples.quota(1_000_000), Samples.quota(-1),
        new Route<>(name -> namespaces.getBacklogQuotaMap(name).get(bySize),
            namespaces::setBacklogQuota, namespaces::removeBacklogQuota),
        new Route<>(name -> topics.getBacklogQuotaMap(name).get(bySize),
            topics::setBacklogQuota, topics::removeBacklogQuota),
        name -> topics.getBacklogQuotaMap(name, true).get(bySize));
  }

  @Scenario
  public void inactiveTopics() throws Exception {
    checkInheritance(Samples.deleteWhenInactive(3600), Samples.deleteWhenInactive(7200),
        new Route<>(namespaces::getInactiveTopicPolicies, namespaces::setInactiveTopicPolicies,
            namespaces::removeInactiveTopicPolicies),
        new Route<>(topics::getInactiveTopicPolicies, topics::setInactiveTopicPolicies,
            topics::removeInactiveTopicPolicies),
        name -> topics.getInactiveTopicPolicies(name, true));
  }

  /** A namespace has no call that removes it, and says {@code UNDEFINED} for "not set". */
  @Scenario
  public void schemaStrategy() throws Exception {
    var unset = SchemaCompatibilityStrategy.UNDEFINED;
    checkInheritance(SchemaCompatibilityStrategy.BACKWARD, SchemaCompatibilityStrategy.FORWARD,
        new Route<>(namespaces::getSchemaCompatibilityStrategy,
            namespaces::setSchemaCompatibilityStrategy,
            name -> namespaces.setSchemaCompatibilityStrategy(name, unset), unset),
        new Route<>(name -> topics.getSchemaCompatibilityStrategy(name, false),
            topics::setSchemaCompatibilityStrategy, topics::removeSchemaCompatibilityStrategy),
        name -> topics.getSchemaCompatibilityStrategy(name, true));
  }

  @Scenario
  public void automaticSubscriptions() throws Exception {
    checkInheritance(Samples.automaticSubscriptions(false), Samples.automaticSubscriptions(true),
        new Route<>(namespaces::getAutoSubscriptionCreation,
            namespaces::setAutoSubscriptionCreation, namespaces::removeAutoSubscriptionCreation),
        new Route<>(name -> topics.getAutoSubscriptionCreation(name, false),
            topics::setAutoSubscriptionCreation, topics::removeAutoSubscriptionCreation),
        name -> topics.getAutoSubscriptionCreation(name, true));
  }

  @Scenario
  public void subscriptionExpiry() throws Exception {
    checkInheritance(30, 90,
        new Route<>(namespaces::getSubscriptionExpirationTime,
            namespaces::setSubscriptionExpirationTime,
            namespaces::removeSubscriptionExpirationTime),
        new Route<>(topics::getSubscriptionExpirationTime, topics::setSubscriptionExpirationTime,
            topics::removeSubscriptionExpirationTime),
        name -> topics.getSubscriptionExpirationTime(name, true));
  }

  /** With as many copies as there are nodes, so that the topic could still be written. */
  @Scenario
  public void persistence() throws Exception {
    int nodes = Cluster.nodeCount();
    int majority = nodes / 2 + 1;
    checkInheritance(new PersistencePolicies(nodes, nodes, majority, 1.0),
        new PersistencePolicies(nodes, nodes, majority, 2.0),
        new Route<>(namespaces::getPersistence, namespaces::setPersistence,
            namespaces::removePersistence),
        new Route<>(topics::getPersistence, topics::setPersistence, topics::removePersistence),
        name -> topics.getPersistence(name, true));
  }

  private <T> void checkInheritance(
      T inherited, T own, Route<T> ofNamespace, Route<T> ofTopic, Route.Getter<T> applied)
      throws Exception {
    ofNamespace.checkUnset(namespace);
    ofNamespace.setAndCheck(namespace, inherited);
    ofTopic.checkUnset(topic);
    eventuallyEqual("what is applied", inherited, () -> applied.get(topic));

    ofTopic.setAndCheck(topic, own);
    equal("what is applied over the namespace's", own, applied.get(topic));
    equal("the namespace's", inherited, ofNamespace.getter().get(namespace));

    ofTopic.removeAndCheck(topic);
    equal("what is applied again", inherited, applied.get(topic));
    ofNamespace.removeAndCheck(namespace);
  }
}
