package geminga.v5;

import static java.nio.charset.StandardCharsets.UTF_8;

import geminga.chaos.Report;
import geminga.support.Threads;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.pulsar.client.api.v5.MessageId;
import org.apache.pulsar.client.api.v5.PulsarClient;
import org.apache.pulsar.client.api.v5.PulsarClientException;
import org.apache.pulsar.client.api.v5.StreamConsumer;
import org.apache.pulsar.client.api.v5.schema.Schema;
import org.apache.pulsar.client.impl.v5.V5Interop;

/**
 * A stream consumer that the chaos runner drives, as it does {@code geminga.Chaos}. Usage:
 * {@code Chaos SERVICE_URL TOPIC consume SUBSCRIPTION Stream}. Each ack is cumulative.
 */
public final class Chaos {
  private Chaos() {}

  public static void main(String[] args) throws IOException {
    try (var client = PulsarClient.builder().serviceUrl(args[0]).build();
        var consumer = client.newStreamConsumer(Schema.bytes()).topic(args[1])
            .subscriptionName(args[3]).subscribe()) {
      consume(consumer);
    } catch (PulsarClientException failure) {
      Report.failure(failure);
    }
    System.exit(0);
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
    var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line; (line = input.readLine()) != null; ) {
      consumer.acknowledgeCumulative(ids.remove(Long.parseLong(line.split(" ")[1])));
    }
  }
}
