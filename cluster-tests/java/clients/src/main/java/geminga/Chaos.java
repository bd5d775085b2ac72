package geminga;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.SECONDS;

import geminga.chaos.Report;
import geminga.chaos.Roles;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import org.apache.pulsar.client.api.AuthenticationFactory;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.SizeUnit;

/**
 * One producer, consumer or reader of the unchanged Java client, driven by the chaos runner.
 *
 * <pre>
 * Chaos SERVICE_URL TOPIC produce Plain|Batched|Chunked
 * Chaos SERVICE_URL TOPIC consume SUBSCRIPTION Exclusive|Failover|Shared|KeyShared
 * Chaos SERVICE_URL TOPIC read
 * </pre>
 *
 * <p>It prints a line of JSON for its start, and then for each receipt or message. A producer is
 * given lines of {@code TOKEN KEY PAYLOAD}, and a consumer lines of {@code ack TOKEN} or
 * {@code nack TOKEN}. It closes when its input ends. For a cluster with TLS and tokens, set
 * {@code CA_FILE} and {@code APP_TOKEN}.
 */
public final class Chaos {
  private Chaos() {}

  public static void main(String[] args) throws IOException {
    var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    try (var client = connect(args[0])) {
      var roles = new Roles(client, args[1], input);
      switch (args[2]) {
        case "produce" -> roles.produce(args[3]);
        case "consume" -> roles.consume(args[3], args[4]);
        case "read" -> roles.read();
        default -> throw new IllegalArgumentException("no such role: " + args[2]);
      }
    } catch (PulsarClientException failure) {
      Report.failure(failure);
    }
    System.exit(0);
  }

  private static PulsarClient connect(String url) throws PulsarClientException {
    var builder = PulsarClient.builder()
        .serviceUrl(url)
        .connectionTimeout(2, SECONDS)
        // By default it waits up to a minute, and may then draw a node that has been removed.
        .maxBackoffInterval(2, SECONDS)
        .ioThreads(1)
        .listenerThreads(1)
        // The runner bounds what is in flight, and no send should fail for want of room.
        .memoryLimit(0, SizeUnit.BYTES);
    if (System.getenv("CA_FILE") != null) {
      builder.tlsTrustCertsFilePath(System.getenv("CA_FILE"))
          .authentication(AuthenticationFactory.token(System.getenv("APP_TOKEN")));
    }
    return builder.build();
  }
}
