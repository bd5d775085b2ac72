package geminga.secured;

import static java.util.concurrent.TimeUnit.SECONDS;

import geminga.support.Cluster;
import org.apache.pulsar.client.api.Authentication;
import org.apache.pulsar.client.api.AuthenticationFactory;
import org.apache.pulsar.client.api.ClientBuilder;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;

/** The role {@code app}, which has no grants until a scenario gives it some. */
final class App {
  static final String ROLE = "app";
  static final String TOKEN = System.getenv("APP_TOKEN");

  private App() {}

  static Authentication token() {
    return AuthenticationFactory.token(TOKEN);
  }

  static Authentication certificate() {
    return AuthenticationFactory.TLS(System.getenv("CERT_FILE"), System.getenv("KEY_FILE"));
  }

  static PulsarClient connect(String url, Authentication credentials) throws PulsarClientException {
    ClientBuilder builder = Cluster.clientOf(url).authentication(credentials);
    if (url.startsWith("https:")) {
      // Or the client would repeat a refused look-up until its timeout.
      builder.lookupTimeout(0, SECONDS);
    }
    return builder.build();
  }
}
