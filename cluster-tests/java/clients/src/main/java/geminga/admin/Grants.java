package geminga.admin;

import static geminga.support.Check.equal;

import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.Map;
import java.util.Set;
import org.apache.pulsar.common.policies.data.AuthAction;

/** Grants are stored and listed. The group {@code secured} shows that they hold. */
public final class Grants extends Fixture {
  private static final Set<AuthAction> PRODUCE = Set.of(AuthAction.produce);
  private static final Set<AuthAction> CONSUME = Set.of(AuthAction.consume);

  @Scenario
  public void namespaceGrantsComeAndGo() throws Exception {
    admin.namespaces().grantPermissionOnNamespace(namespace, "till", PRODUCE);
    admin.namespaces().grantPermissionOnNamespace(namespace, "audit", CONSUME);
    equal("the grants", Map.of("till", PRODUCE, "audit", CONSUME),
        admin.namespaces().getPermissions(namespace));

    admin.namespaces().revokePermissionsOnNamespace(namespace, "till");
    equal("what is left", Map.of("audit", CONSUME), admin.namespaces().getPermissions(namespace));
  }

  @Scenario
  public void everyActionIsKept() throws Exception {
    Set<AuthAction> all = Set.of(AuthAction.values());
    admin.namespaces().grantPermissionOnNamespace(namespace, "ops", all);
    equal("the grants", Map.of("ops", all), admin.namespaces().getPermissions(namespace));
  }

  @Scenario
  public void topicGrantsAddToTheNamespaces() throws Exception {
    admin.topics().createNonPartitionedTopic(topic);
    admin.namespaces().grantPermissionOnNamespace(namespace, "audit", CONSUME);
    admin.topics().grantPermission(topic, "till", PRODUCE);
    equal("the grants", Map.of("till", PRODUCE, "audit", CONSUME),
        admin.topics().getPermissions(topic));

    admin.topics().revokePermissions(topic, "till");
    equal("what is left", Map.of("audit", CONSUME), admin.topics().getPermissions(topic));
  }
}
