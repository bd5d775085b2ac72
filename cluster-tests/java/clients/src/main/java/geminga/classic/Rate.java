package geminga.classic;

import static geminga.support.Messages.noise;
import static java.util.concurrent.TimeUnit.SECONDS;

import java.util.List;
import java.util.concurrent.atomic.LongAdder;
import java.util.stream.IntStream;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;

/**
 * Prints the receipts a second of a producer with the default batching, whose messages take turns
 * at a thousand keys. Usage: {@code Rate SERVICE_URL BYTES SECONDS TOPIC...}.
 */
public final class Rate {
  private Rate() {}

  public static void main(String[] args) throws PulsarClientException {
    List<String> keys = IntStream.range(0, 1000).mapToObj(key -> "key-" + key).toList();
    byte[] payload = noise(Integer.parseInt(args[1]), 0);
    try (var client = PulsarClient.builder().serviceUrl(args[0]).build()) {
      for (String topic : List.of(args).subList(3, args.length)) {
        var producer = client.newProducer().topic(topic).blockIfQueueFull(true)
            .maxPendingMessages(20_000).create();
        var receipts = new LongAdder();
        long start = System.nanoTime();
        long end = start + SECONDS.toNanos(Long.parseLong(args[2]));
        for (int sent = 0; System.nanoTime() < end; sent++) {
          producer.newMessage().key(keys.get(sent % keys.size())).value(payload).sendAsync()
              .thenRun(receipts::increment);
        }
        producer.flush();
        System.out.println(receipts.sum() * SECONDS.toNanos(1) / (System.nanoTime() - start));
        producer.close();
      }
    }
  }
}
