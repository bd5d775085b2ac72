package geminga.v5;

import static java.nio.charset.StandardCharsets.UTF_8;

import geminga.chaos.Report;
import geminga.support.Threads;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.pulsar.client.api.v5.MessageId;
import org.apache.pulsar.client.api.v5.Producer;
import org.apache.pulsar.client.api.v5.PulsarClient;
import org.apache.pulsar.client.api.v5.PulsarClientException;
import org.apache.pulsar.client.api.v5.StreamConsumer;
import org.apache.pulsar.client.api.v5.auth.AuthenticationFactory;
import org.apache.pulsar.client.api.v5.config.BackoffPolicy;
import org.apache.pulsar.client.api.v5.config.BatchingPolicy;
import org.apache.pulsar.client.api.v5.config.ConnectionPolicy;
import org.apache.pulsar.client.api.v5.schema.Schema;
import org.apache.pulsar.client.impl.v5.V5Interop;
import org.apache.pulsar.tls.TlsPolicy;

/**
 * A producer or a stream consumer that the chaos runner drives, as it does {@code geminga.Chaos}.
 * Each ack is cumulative.
 *
 * <pre>
 * Chaos SERVICE_URL TOPIC produce Plain
 * Chaos SERVICE_URL TOPIC consume SUBSCRIPTION Stream
 * </pre>
 */
public final class Chaos {
  private static final BufferedReader INPUT =
      new BufferedReader(new InputStreamReader(System.in, UTF_8));

  private Chaos() {}

  public static void main(String[] args) throws IOException {
    // By default it waits up to a minute, and may then draw a node that has been removed.
    var backoff = BackoffPolicy.exponential(Duration.ofMillis(100), Duration.ofSeconds(2));
    var builder = PulsarClient.builder().serviceUrl(args[0])
        .connectionPolicy(ConnectionPolicy.builder().connectionBackoff(backoff).build());
    if (System.getenv("CA_FILE") != null) {
      builder.tlsPolicy(TlsPolicy.builder().trustCertsFilePath(System.getenv("CA_FILE")).build())
          .authentication(AuthenticationFactory.token(System.getenv("APP_TOKEN")));
    }
    try (var client = builder.build()) {
      if (args[2].equals("produce")) {
        produce(client.newProducer(Schema.bytes()).topic(args[1]).sendTimeout(Duration.ZERO)
            .batchingPolicy(BatchingPolicy.ofDisabled()).create());
      } else {
        // With grouping, a lost ack of a sealed segment's last message is never made again.
        try (var consumer = client.newStreamConsumer(Schema.bytes()).topic(args[1])
            .subscriptionName(args[3]).acknowledgmentGroupTime(Duration.ZERO).subscribe()) {
          consume(consumer);
        }
      }
    } catch (PulsarClientException failure) {
      Report.failure(failure);
    }
    System.exit(0);
  }

  private static void produce(Producer<byte[]> producer) throws IOException {
    Report.started();
    for (String line; (line = INPUT.readLine()) != null; ) {
      String[] parts = line.split(" ", 3);
      long token = Long.parseLong(parts[0]);
      producer.async().newMessage().key(parts[1]).value(parts[2].getBytes(UTF_8)).send()
          .thenApply(Chaos::classicId)
          .whenComplete((id, failure) -> Report.outcome(token, id, failure));
    }
  }

  /** The client has no public way to the ledger and the entry of a receipt. */
  private static org.apache.pulsar.client.api.MessageId classicId(MessageId id) {
    try {
      var getter = id.getClass().getDeclaredMethod("v4MessageId");
      getter.setAccessible(true);
      return (org.apache.pulsar.client.api.MessageId) getter.invoke(id);
    } catch (ReflectiveOperationException e) {
      throw new IllegalStateException(e);
    }
  }

  private static void consume(StreamConsumer<byte[]> consumer) throws IOException {
    Map<Long, MessageId> ids = new ConcurrentHashMap<>();
    Report.started();
    Threads.inBackground(() -> {
      try {
        for (long token = 0; ; token++) {
          var message = consumer.receive();
          ids.put(token, message.id());
          var inner = V5Interop.v4Message(message).orElseThrow();
          Report.message(token, inner.getMessageId(), message.data());
        }
      } catch (PulsarClientException failure) {
        Report.failure(failure);
      }
    });
    for (String line; (line = INPUT.readLine()) != null; ) {
      consumer.acknowledgeCumulative(ids.remove(Long.parseLong(line.split(" ")[1])));
    }
  }
}
