package geminga.support;

import static geminga.support.Check.DEADLINE_SECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import org.apache.pulsar.client.admin.PulsarAdmin;
import org.apache.pulsar.client.api.Authentication;
import org.apache.pulsar.client.api.AuthenticationFactory;
import org.apache.pulsar.client.api.ClientBuilder;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.impl.auth.AuthenticationDisabled;

/** The cluster that the environment names, and clients of it. */
public final class Cluster {
  public static final String NAME = "standalone";
  public static final String SERVICE_URL = System.getenv("SERVICE_URL");
  public static final String ADMIN_URL = System.getenv("ADMIN_URL");

  private static final String CA_FILE = System.getenv("CA_FILE");
  private static final String ADMIN_TOKEN = System.getenv("ADMIN_TOKEN");

  private static PulsarClient client;
  private static PulsarClient transactingClient;
  private static PulsarAdmin admin;

  private Cluster() {}

  /** Shared by all scenarios. It is the super-user, if the cluster has one. */
  public static synchronized PulsarClient client() {
    if (client == null) {
      client = connect(false);
    }
    return client;
  }

  /** The same, with transactions enabled. */
  public static synchronized PulsarClient transactingClient() {
    if (transactingClient == null) {
      transactingClient = connect(true);
    }
    return transactingClient;
  }

  private static PulsarClient connect(boolean transacts) {
    try {
      return clientOf(SERVICE_URL).authentication(superUser()).enableTransaction(transacts).build();
    } catch (PulsarClientException e) {
      throw new IllegalStateException(e);
    }
  }

  /** Shared by all scenarios. It is the super-user, if the cluster has one. */
  public static synchronized PulsarAdmin admin() {
    if (admin == null) {
      try {
        admin = adminAs(superUser());
      } catch (PulsarClientException e) {
        throw new IllegalStateException(e);
      }
    }
    return admin;
  }

  public static int nodeCount() {
    return SERVICE_URL.split(",").length;
  }

  /** Without credentials. */
  public static ClientBuilder clientOf(String url) {
    return PulsarClient.builder()
        .serviceUrl(url)
        .operationTimeout(DEADLINE_SECONDS, SECONDS)
        .maxBackoffInterval(1, SECONDS)
        .tlsTrustCertsFilePath(CA_FILE)
        .enableTlsHostnameVerification(true);
  }

  public static PulsarAdmin adminAs(Authentication credentials) throws PulsarClientException {
    return PulsarAdmin.builder()
        .serviceHttpUrl(ADMIN_URL)
        .authentication(credentials)
        .requestTimeout(DEADLINE_SECONDS, SECONDS)
        .tlsTrustCertsFilePath(CA_FILE)
        .enableTlsHostnameVerification(true)
        .build();
  }

  private static Authentication superUser() {
    return ADMIN_TOKEN == null
        ? new AuthenticationDisabled()
        : AuthenticationFactory.token(ADMIN_TOKEN);
  }
}
