package geminga.admin;

import static geminga.support.Check.check;
import static geminga.support.Check.equal;
import static geminga.support.Check.refusedWithStatus;

import geminga.support.Cluster;
import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.List;
import java.util.Set;
import org.apache.pulsar.common.policies.data.TenantInfo;

/** A tenant's life. */
public final class Tenants extends Fixture {
  private final String tenant = unique("shop");

  @Scenario
  public void createUpdateAndDelete() throws Exception {
    admin.tenants().createTenant(tenant, runBy("ann"));
    check(admin.tenants().getTenants().contains(tenant), "the new tenant is not listed");
    equal("the tenant", runBy("ann"), admin.tenants().getTenantInfo(tenant));
    refusedWithStatus("a namesake", 409, () -> admin.tenants().createTenant(tenant, runBy("bo")));

    admin.tenants().updateTenant(tenant, runBy("bo"));
    equal("the updated tenant", runBy("bo"), admin.tenants().getTenantInfo(tenant));

    admin.tenants().deleteTenant(tenant);
    refusedWithStatus("the deleted tenant", 404, () -> admin.tenants().getTenantInfo(tenant));
  }

  @Scenario
  public void tenantWithNamespaceIsKept() throws Exception {
    admin.tenants().createTenant(tenant, runBy("ann"));
    admin.namespaces().createNamespace(tenant + "/orders");
    equal("its namespaces", List.of(tenant + "/orders"), admin.namespaces().getNamespaces(tenant));
    refusedWithStatus("its deletion", 409, () -> admin.tenants().deleteTenant(tenant));

    admin.namespaces().deleteNamespace(tenant + "/orders");
    admin.tenants().deleteTenant(tenant);
  }

  private static TenantInfo runBy(String role) {
    return TenantInfo.builder()
        .adminRoles(Set.of(role))
        .allowedClusters(Set.of(Cluster.NAME))
        .build();
  }
}
