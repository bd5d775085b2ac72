package geminga.load;

import static java.util.concurrent.TimeUnit.SECONDS;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import org.apache.pulsar.client.api.PulsarClient;

/**
 * Runs rounds of transactions on some threads, and prints the figures of each as JSON: the commits
 * a second, and the milliseconds from a transaction's last send to the answer to its commit.
 *
 * <p>Usage: {@code Transactions pulsar|kafka ADDRESSES commit|flush MESSAGES ROUNDS SECONDS}.
 * {@code flush} only waits for the receipts, without a transaction.
 */
public final class Transactions {
  private static final int THREADS = 8;
  private static final byte[][] PAYLOADS = new byte[4096][1024];

  private Transactions() {}

  public static void main(String[] args) throws Exception {
    Thread.setDefaultUncaughtExceptionHandler((thread, failure) -> Load.fail(failure));
    var random = new Random(1);
    Arrays.stream(PAYLOADS).forEach(random::nextBytes);
    int messages = Integer.parseInt(args[3]);
    int seconds = Integer.parseInt(args[5]);
    List<Callable<List<Long>>> workers = new ArrayList<>();
    for (Transactor transactor : connect(args[0], args[1], args[2].equals("commit"))) {
      workers.add(() -> work(transactor, messages, seconds));
    }
    var threads = Executors.newFixedThreadPool(THREADS);
    for (int round = Integer.parseInt(args[4]); round > 0; round--) {
      long start = System.nanoTime();
      List<Long> nanos = new ArrayList<>();
      for (var worker : threads.invokeAll(workers)) {
        nanos.addAll(worker.get());
      }
      double rate = nanos.size() * 1e9 / (System.nanoTime() - start);
      Collections.sort(nanos);
      System.out.println("{\"rate\": " + rate + ", \"p50\": " + nanos.get(nanos.size() / 2) / 1e6
          + ", \"p99\": " + nanos.get(nanos.size() * 99 / 100) / 1e6 + "}");
    }
    System.exit(0);
  }

  private static List<Transactor> connect(String kind, String addresses, boolean transacts)
      throws Exception {
    PulsarClient client = null;
    if (kind.equals("kafka")) {
      KafkaTopic.create(addresses, Transactor.TOPICS, 1);
    } else {
      client = PulsarClient.builder().serviceUrl(addresses).enableTransaction(transacts).build();
    }
    List<Transactor> all = new ArrayList<>();
    while (all.size() < THREADS) {
      all.add(client == null
          ? new KafkaTransactor(addresses, all.size())
          : new PulsarTransactor(client, transacts));
    }
    return all;
  }

  /** The messages take turns at the topics. Returns how long each commit took. */
  private static List<Long> work(Transactor transactor, int messages, int seconds)
      throws Exception {
    List<Long> nanos = new ArrayList<>();
    long start = System.nanoTime();
    for (int sent = 0; System.nanoTime() - start < SECONDS.toNanos(seconds); ) {
      transactor.begin();
      for (int end = sent + messages; sent < end; sent++) {
        transactor.send(sent % 2, PAYLOADS[sent % PAYLOADS.length]);
      }
      long asked = System.nanoTime();
      transactor.commit();
      nanos.add(System.nanoTime() - asked);
    }
    return nanos;
  }
}
