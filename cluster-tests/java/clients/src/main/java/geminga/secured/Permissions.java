package geminga.secured;

import static geminga.support.Check.equal;
import static geminga.support.Check.eventuallyAllowed;
import static geminga.support.Check.eventuallyRefused;
import static geminga.support.Check.refused;
import static geminga.support.Messages.next;

import geminga.support.Cluster;
import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.Set;
import org.apache.pulsar.client.admin.PulsarAdminException.NotAuthorizedException;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.PulsarClientException.AuthorizationException;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.common.policies.data.AuthAction;
import org.apache.pulsar.common.policies.data.TenantInfo;

/** What a role may do with each grant, and without it. */
public final class Permissions extends Fixture {
  private final PulsarClient app = App.connect(Cluster.SERVICE_URL, App.token());

  /** Creates the topic. */
  public Permissions() throws Exception {
    admin.topics().createNonPartitionedTopic(topic);
  }

  @Scenario
  public void produceGrantAllowsOnlyThat() throws Exception {
    refused("a producer without it", AuthorizationException.class, () -> produceTo(topic));
    admin.namespaces().grantPermissionOnNamespace(namespace, App.ROLE, Set.of(AuthAction.produce));
    eventuallyAllowed("a producer", AuthorizationException.class, () -> produceTo(topic));
    refused("a consumer", AuthorizationException.class, this::subscribe);
  }

  @Scenario
  public void consumeGrantAllowsOnlyThat() throws Exception {
    admin.namespaces().grantPermissionOnNamespace(namespace, App.ROLE, Set.of(AuthAction.consume));
    Consumer<String> consumer = subscribe();
    producer().create().send("for the app");
    equal("the message", "for the app", next(consumer).getValue());
    refused("a producer", AuthorizationException.class, () -> produceTo(topic));
  }

  @Scenario
  public void topicGrantCoversOnlyItsTopicUntilRevoked() throws Exception {
    admin.topics().grantPermission(topic, App.ROLE, Set.of(AuthAction.produce));
    produceTo(topic);
    refused("a neighbour", AuthorizationException.class, () -> produceTo(topicNamed("other")));

    admin.topics().revokePermissions(topic, App.ROLE);
    eventuallyRefused("a new producer", AuthorizationException.class,
        () -> app.newProducer(Schema.STRING).topic(topic).create().close());
  }

  @Scenario
  public void tenantsAdminManagesOnlyItsTenant() throws Exception {
    String tenant = unique("shop");
    TenantInfo info = TenantInfo.builder()
        .adminRoles(Set.of(App.ROLE))
        .allowedClusters(Set.of(Cluster.NAME))
        .build();
    admin.tenants().createTenant(tenant, info);

    try (var own = Cluster.adminAs(App.certificate())) {
      own.namespaces().createNamespace(tenant + "/orders");
      produceTo(tenant + "/orders/new");
      refused("another tenant's namespace", NotAuthorizedException.class,
          () -> own.namespaces().createNamespace(unique("public/java")));
      refused("a new tenant", NotAuthorizedException.class,
          () -> own.tenants().createTenant(unique("shop"), info));
    }
  }

  private void produceTo(String name) throws PulsarClientException {
    try (var producer = app.newProducer(Schema.STRING).topic(name).create()) {
      producer.send("from the app");
    }
  }

  private Consumer<String> subscribe() throws PulsarClientException {
    return app.newConsumer(Schema.STRING).topic(topic).subscriptionName(SUBSCRIPTION).subscribe();
  }
}
