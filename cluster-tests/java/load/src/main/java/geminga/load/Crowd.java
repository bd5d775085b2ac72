package geminga.load;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.SECONDS;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.function.IntFunction;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;

/**
 * One client with a producer on each of many topics. It answers each line of its input with one.
 *
 * <p>Usage: {@code Crowd URL TOPICS}. The lines are {@code each}, to send through
 * every producer, and {@code probe NUMBER}, to get a receipt through one of them.
 */
public final class Crowd {
  private static final int AT_ONCE = 512;
  private static final int PROBE_BYTES = 1024;
  /** By default it shuns a failed node for a minute, within which the harness kills the others. */
  private static final int QUARANTINE_SECONDS = 5;

  private Crowd() {}

  public static void main(String[] args) throws IOException {
    try (var client = PulsarClient.builder().serviceUrl(args[0])
            .serviceUrlQuarantineInitDuration(QUARANTINE_SECONDS, SECONDS)
            .serviceUrlQuarantineMaxDuration(QUARANTINE_SECONDS, SECONDS).build();
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8))) {
      List<Producer<byte[]>> producers = each(Integer.parseInt(args[1]), number -> client
          .newProducer().topic("t" + number).enableBatching(false).sendTimeout(0, SECONDS)
          .createAsync());
      for (String line = input.readLine(); line != null; line = input.readLine()) {
        obey(line, producers);
        System.out.println("done");
      }
    }
  }

  private static void obey(String line, List<Producer<byte[]>> producers)
      throws PulsarClientException {
    if (line.equals("each")) {
      each(producers.size(), number -> producers.get(number).sendAsync(new byte[0]));
    } else {
      producers.get(Integer.parseInt(line.split(" ")[1])).send(new byte[PROBE_BYTES]);
    }
  }

  private static <T> List<T> each(int count, IntFunction<CompletableFuture<T>> start) {
    var window = new Semaphore(AT_ONCE);
    var started = new ArrayList<CompletableFuture<T>>();
    for (int number = 0; number < count; number++) {
      window.acquireUninterruptibly();
      started.add(start.apply(number).whenComplete((result, failure) -> window.release()));
    }
    return started.stream().map(CompletableFuture::join).toList();
  }
}
