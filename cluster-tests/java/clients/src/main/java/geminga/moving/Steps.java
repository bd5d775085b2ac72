package geminga.moving;

import org.apache.pulsar.client.api.ClientBuilder;
import org.apache.pulsar.client.api.PulsarClient;

/** Runs one of the two steps of an application that moves, and exits with its outcome. */
final class Steps {
  interface Step {
    void take(PulsarClient client) throws Exception;
  }

  private Steps() {}

  /** The arguments are {@code begin} or {@code finish}, and the URL. */
  static void run(String[] args, ClientBuilder builder, Step begin, Step finish) {
    Step step = args[0].equals("begin") ? begin : finish;
    try (var client = builder.serviceUrl(args[1]).build()) {
      step.take(client);
    } catch (Exception | AssertionError failure) {
      failure.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }
}
