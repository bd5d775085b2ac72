package geminga.secured;

import static geminga.support.Check.check;
import static geminga.support.Check.equal;
import static geminga.support.Check.refused;
import static geminga.support.Check.refusedWithStatus;
import static geminga.support.Messages.next;
import static geminga.support.Messages.numbers;

import geminga.support.Cluster;
import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.Set;
import org.apache.pulsar.client.api.Authentication;
import org.apache.pulsar.client.api.AuthenticationFactory;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.PulsarClientException.AuthenticationException;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.impl.auth.AuthenticationDisabled;
import org.apache.pulsar.common.policies.data.AuthAction;

/** Each way to say who one is, over TLS. */
public final class Credentials extends Fixture {
  /** Enough for some to be on other nodes than the one that is asked. */
  private static final int TOPICS = 5;

  @Scenario
  public void token() throws Exception {
    checkIsApp(Cluster.SERVICE_URL, App.token());
  }

  @Scenario
  public void certificate() throws Exception {
    checkIsApp(Cluster.SERVICE_URL, App.certificate());
  }

  @Scenario
  public void tokenWithHttpsLookUps() throws Exception {
    checkIsApp(Cluster.ADMIN_URL, App.token());
  }

  @Scenario
  public void certificateWithHttpsLookUps() throws Exception {
    checkIsApp(Cluster.ADMIN_URL, App.certificate());
  }

  @Scenario
  public void noCredentialsAreRefused() throws Exception {
    checkIsNobody(new AuthenticationDisabled());
  }

  @Scenario
  public void tokenWithWrongSignatureIsRefused() throws Exception {
    String unsigned = App.TOKEN.substring(0, App.TOKEN.lastIndexOf('.') + 1);
    checkIsNobody(AuthenticationFactory.token(unsigned + "A".repeat(43)));
  }

  /** It may use the namespace that the role is granted, and no other. */
  private void checkIsApp(String url, Authentication credentials) throws Exception {
    admin.namespaces().grantPermissionOnNamespace(
        namespace, App.ROLE, Set.of(AuthAction.produce, AuthAction.consume));
    PulsarClient app = App.connect(url, credentials);
    for (String number : numbers(0, TOPICS)) {
      String name = topicNamed(number);
      var consumer = app.newConsumer(Schema.STRING).topic(name).subscriptionName("s").subscribe();
      app.newProducer(Schema.STRING).topic(name).create().send(number);
      equal("the message", number, next(consumer).getValue());
    }
    PulsarClientException refusal = refused("another namespace", PulsarClientException.class,
        () -> app.newProducer().topic("public/default/closed").create());
    // The client has no type for the refusal of an HTTP look-up, so only the text tells.
    check(refusal.getMessage().contains("may not use"), "it was refused with " + refusal);
  }

  private void checkIsNobody(Authentication credentials) throws Exception {
    try (var nobody = App.connect(Cluster.SERVICE_URL, credentials)) {
      refused("a producer", AuthenticationException.class,
          () -> nobody.newProducer().topic(topic).create());
    }
    try (var nobody = Cluster.adminAs(credentials)) {
      refusedWithStatus("a REST call", 401, () -> nobody.topics().getList(namespace));
    }
  }
}
