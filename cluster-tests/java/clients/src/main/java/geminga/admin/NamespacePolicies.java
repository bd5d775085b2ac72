package geminga.admin;

import static geminga.support.Check.equal;
import static geminga.support.Check.refusedWithStatus;

import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.Map;
import org.apache.pulsar.client.admin.Namespaces;
import org.apache.pulsar.common.policies.data.BacklogQuota.BacklogQuotaType;

/** Policies of a namespace that do not follow the pattern of {@link InheritedPolicies}. */
public final class NamespacePolicies extends Fixture {
  private final Namespaces namespaces = admin.namespaces();

  @Scenario
  public void automaticTopics() throws Exception {
    var route = new Route<>(namespaces::getAutoTopicCreation, namespaces::setAutoTopicCreation,
        namespaces::removeAutoTopicCreation);
    route.checkUnset(namespace);
    route.setAndCheck(namespace, Samples.NO_AUTOMATIC_TOPICS);
    route.setAndCheck(namespace, Samples.AUTOMATIC_PLAIN_TOPICS);
    route.setAndCheck(namespace, Samples.automaticPartitions(3));
    route.removeAndCheck(namespace);
  }

  @Scenario
  public void schemaValidation() throws Exception {
    checkSwitch(false, namespaces::getSchemaValidationEnforced,
        namespaces::setSchemaValidationEnforced);
  }

  @Scenario
  public void automaticSchemaUpdates() throws Exception {
    checkSwitch(true, namespaces::getIsAllowAutoUpdateSchema,
        namespaces::setIsAllowAutoUpdateSchema);
  }

  @Scenario
  public void encryptionRequired() throws Exception {
    checkSwitch(false, namespaces::getEncryptionRequiredStatus,
        namespaces::setEncryptionRequiredStatus);
  }

  @Scenario
  public void callsOfTheOpenMessagingBenchmark() throws Exception {
    namespaces.setPersistence(namespace, Samples.THREE_COPIES);
    namespaces.setBacklogQuota(namespace, Samples.quota(-1));
    equal("the persistence", Samples.THREE_COPIES, namespaces.getPersistence(namespace));
    equal("the quotas", Map.of(BacklogQuotaType.destination_storage, Samples.quota(-1)),
        namespaces.getBacklogQuotaMap(namespace));
  }

  @Scenario
  public void senselessValuesAreRefused() {
    refusedWithStatus("a negative TTL", 412,
        () -> namespaces.setNamespaceMessageTTL(namespace, -5));
    refusedWithStatus("a negative expiry", 412,
        () -> namespaces.setSubscriptionExpirationTime(namespace, -5));
    refusedWithStatus("no partitions", 412,
        () -> namespaces.setAutoTopicCreation(namespace, Samples.automaticPartitions(0)));
  }

  private void checkSwitch(boolean byDefault, Route.Getter<Boolean> get, Route.Setter<Boolean> set)
      throws Exception {
    var route = new Route<>(get, set, name -> set.set(name, byDefault), byDefault);
    route.checkUnset(namespace);
    route.setAndCheck(namespace, !byDefault);
    route.removeAndCheck(namespace);
  }
}
