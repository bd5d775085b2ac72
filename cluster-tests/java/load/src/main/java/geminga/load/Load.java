package geminga.load;

import static java.util.concurrent.TimeUnit.SECONDS;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;

/**
 * Runs rounds of one workload, and prints the figures of each as JSON. Any failed send ends it.
 *
 * <p>Usage: {@code Load pulsar|kafka ADDRESSES rate|latency PARTITIONS ROUNDS SECONDS}.
 */
public final class Load {
  private static final int MESSAGE_BYTES = 1024;
  private static final int IN_FLIGHT = 20_000;
  private static final int PACED_PER_SECOND = 10_000;
  private static final int RATE_LINGER_MILLIS = 10;
  private static final int LATENCY_LINGER_MILLIS = 1;
  private static final int PATIENCE_SECONDS = 180;
  /** Enough to reach each of a thousand partitions. */
  private static final List<String> KEYS =
      IntStream.range(0, 16_384).mapToObj(key -> "key-" + key).toList();

  private final Topic topic;
  private final Semaphore window = new Semaphore(IN_FLIGHT);
  private final byte[][] payloads = new byte[4096][MESSAGE_BYTES];

  private Load(Topic topic) {
    this.topic = topic;
    var random = new Random(1);
    Arrays.stream(payloads).forEach(random::nextBytes);
  }

  public static void main(String[] args) throws Exception {
    Thread.setDefaultUncaughtExceptionHandler((thread, failure) -> fail(failure));
    boolean isRate = args[2].equals("rate");
    int linger = isRate ? RATE_LINGER_MILLIS : LATENCY_LINGER_MILLIS;
    int partitions = Integer.parseInt(args[3]);
    int rounds = Integer.parseInt(args[4]);
    int seconds = Integer.parseInt(args[5]);
    try (Topic topic = args[0].equals("kafka")
        ? new KafkaTopic(args[1], partitions, linger)
        : new PulsarTopic(args[1], partitions, linger)) {
      var load = new Load(topic);
      if (isRate) {
        load.rate(rounds, seconds);
      } else {
        load.latency(rounds, seconds);
      }
    }
  }

  static void fail(Throwable failure) {
    failure.printStackTrace();
    Runtime.getRuntime().halt(1);
  }

  private static void await(Semaphore permits, int count, String what)
      throws InterruptedException, TimeoutException {
    if (!permits.tryAcquire(count, PATIENCE_SECONDS, SECONDS)) {
      throw new TimeoutException("gave up waiting for " + what);
    }
  }

  private void send(int number, byte[] payload) throws InterruptedException, TimeoutException {
    await(window, 1, "a receipt");
    topic.send(KEYS.get(number % KEYS.size()), payload, failure -> {
      if (failure != null) {
        fail(failure);
      }
      window.release();
    });
  }

  private void rate(int rounds, int seconds) throws InterruptedException, TimeoutException {
    for (int round = 0; round < rounds; round++) {
      System.out.println("{\"rate\": " + flood(seconds) + "}");
    }
  }

  /** Returns the receipts a second, up to the last one. */
  private double flood(int seconds) throws InterruptedException, TimeoutException {
    long start = System.nanoTime();
    int sent = 0;
    for (; System.nanoTime() - start < SECONDS.toNanos(seconds); sent++) {
      send(sent, payloads[sent % payloads.length]);
    }
    await(window, IN_FLIGHT, "the last receipts");
    window.release(IN_FLIGHT);
    return sent * 1e9 / (System.nanoTime() - start);
  }

  /** Each message is timed from when it was due, so a stall counts for all that it holds up. */
  private void latency(int rounds, int seconds)
      throws InterruptedException, IOException, TimeoutException {
    long[] nanos = new long[seconds * PACED_PER_SECOND];
    var arrivals = new Semaphore(0);
    topic.subscribe(payload -> {
      ByteBuffer stamp = ByteBuffer.wrap(payload);
      nanos[stamp.getInt()] = System.nanoTime() - stamp.getLong();
      arrivals.release();
    });
    pace(1);
    await(arrivals, 1, "the first delivery");
    for (int round = 0; round < rounds; round++) {
      pace(nanos.length);
      await(arrivals, nanos.length, "the last deliveries");
      Arrays.sort(nanos);
      System.out.println("{\"p50\": " + nanos[nanos.length / 2] / 1e6
          + ", \"p99\": " + nanos[nanos.length / 100 * 99] / 1e6 + "}");
    }
  }

  private void pace(int count) throws InterruptedException, TimeoutException {
    long start = System.nanoTime();
    for (int number = 0; number < count; number++) {
      long due = start + SECONDS.toNanos(number) / PACED_PER_SECOND;
      while (System.nanoTime() < due) {
        LockSupport.parkNanos(due - System.nanoTime());
      }
      byte[] payload = payloads[number % payloads.length].clone();
      send(number, ByteBuffer.wrap(payload).putInt(number).putLong(due).array());
    }
  }
}
