package geminga.admin;

import static geminga.support.Check.eventually;
import static geminga.support.Check.eventuallyEqual;
import static java.util.concurrent.TimeUnit.SECONDS;

import geminga.support.Cluster;
import java.io.Closeable;
import java.util.regex.Pattern;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;

/**
 * Finds out whether a topic admits a producer. The client repeats some refused requests until its
 * timeout, so this has a client of its own, with a short one.
 */
final class ProducerProbe implements Closeable {
  private static final String ADMITTED = "admitted";

  private final PulsarClient impatient;
  private final String topic;

  ProducerProbe(String topic) throws PulsarClientException {
    this.impatient = Cluster.clientOf(Cluster.SERVICE_URL).operationTimeout(1, SECONDS).build();
    this.topic = topic;
  }

  /** The pattern is sought in the exception's type and text. */
  void waitUntilRefused(String pattern) throws Exception {
    eventually("a refusal with " + pattern, this::attempt, Pattern.compile(pattern).asPredicate());
  }

  void waitUntilAdmitted() throws Exception {
    eventuallyEqual("a producer", ADMITTED, this::attempt);
  }

  @Override
  public void close() throws PulsarClientException {
    impatient.close();
  }

  private String attempt() {
    try {
      impatient.newProducer().topic(topic).create().close();
      return ADMITTED;
    } catch (PulsarClientException refusal) {
      return refusal.toString();
    }
  }
}
