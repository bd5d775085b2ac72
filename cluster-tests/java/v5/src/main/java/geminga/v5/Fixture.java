package geminga.v5;

import static geminga.support.Check.DEADLINE_SECONDS;
import static geminga.support.Check.await;
import static geminga.support.Check.check;
import static geminga.support.Check.eventuallyEqual;

import geminga.support.Action;
import geminga.support.Cluster;
import geminga.support.Sequences;
import geminga.support.Threads;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.pulsar.client.admin.PulsarAdmin;
import org.apache.pulsar.client.admin.ScalableTopics;
import org.apache.pulsar.client.api.v5.Message;
import org.apache.pulsar.client.api.v5.Producer;
import org.apache.pulsar.client.api.v5.ProducerBuilder;
import org.apache.pulsar.client.api.v5.PulsarClient;
import org.apache.pulsar.client.api.v5.PulsarClientException;
import org.apache.pulsar.client.api.v5.QueueConsumerBuilder;
import org.apache.pulsar.client.api.v5.StreamConsumer;
import org.apache.pulsar.client.api.v5.StreamConsumerBuilder;
import org.apache.pulsar.client.api.v5.auth.AuthenticationFactory;
import org.apache.pulsar.client.api.v5.config.BatchingPolicy;
import org.apache.pulsar.client.api.v5.config.SubscriptionInitialPosition;
import org.apache.pulsar.client.api.v5.schema.Schema;
import org.apache.pulsar.tls.TlsPolicy;

/** What a scenario starts with: an empty namespace of its own. */
abstract class Fixture {
  static final String SUBSCRIPTION = "sub";
  static final int KEYS = 40;
  static final Duration DEADLINE = Duration.ofSeconds(DEADLINE_SECONDS);

  final PulsarAdmin admin = Cluster.admin();
  final ScalableTopics topics = admin.scalableTopics();
  final String namespace = "public/v5-" + UUID.randomUUID().toString().substring(0, 8);
  final String topic = "topic://" + namespace + "/t";
  final String regular = "persistent://" + namespace + "/t";
  final Sequences seen = new Sequences();
  private int rounds;

  Fixture() {
    admin.namespaces().createNamespaceAsync(namespace).join();
  }

  /**
   * A new one for each producer and consumer. A client closes its whole connection if it closes a
   * segment's consumer whose request is then refused, which fails all else that is under way.
   */
  static PulsarClient client() {
    return connect(Cluster.SERVICE_URL);
  }

  static PulsarClient connect(String url) {
    var builder = PulsarClient.builder().serviceUrl(url).operationTimeout(DEADLINE);
    if (System.getenv("CA_FILE") != null) {
      builder.tlsPolicy(TlsPolicy.builder().trustCertsFilePath(System.getenv("CA_FILE")).build())
          .authentication(AuthenticationFactory.token(System.getenv("ADMIN_TOKEN")));
    }
    try {
      return builder.build();
    } catch (PulsarClientException e) {
      throw new IllegalStateException(e);
    }
  }

  final ProducerBuilder<String> producer() {
    return client().newProducer(Schema.string()).topic(topic).blockIfQueueFull(true);
  }

  /**
   * For sending while a segment is sealed. The client never completes a send that it adds to a
   * batch just after it has closed that segment's producer.
   */
  final ProducerBuilder<String> unbatchedProducer() {
    return producer().batchingPolicy(BatchingPolicy.ofDisabled());
  }

  final StreamConsumerBuilder<String> stream() {
    return client().newStreamConsumer(Schema.string()).topic(topic).subscriptionName(SUBSCRIPTION)
        .subscriptionInitialPosition(SubscriptionInitialPosition.EARLIEST);
  }

  final QueueConsumerBuilder<String> queue() {
    return client().newQueueConsumer(Schema.string()).topic(topic).subscriptionName("queue")
        .subscriptionInitialPosition(SubscriptionInitialPosition.EARLIEST);
  }

  /** Gives each key its next numbers. */
  final void send(Producer<String> producer, int count) throws Exception {
    for (var send : startSending(producer, count)) {
      await(send);
    }
  }

  /** Keeps sends under way for as long as the change takes. */
  final void sendDuring(Producer<String> producer, Action change) throws Exception {
    var under = startSending(producer, 5);
    var changing = Threads.inBackground(change);
    while (!under.isEmpty()) {
      List<Future<?>> next = changing.isDone() ? List.of() : startSending(producer, 5);
      for (var send : under) {
        await(send);
      }
      under = next;
    }
    await(changing);
  }

  private List<Future<?>> startSending(Producer<String> producer, int count) {
    List<Future<?>> sends = new ArrayList<>();
    for (int end = rounds + count; rounds < end; rounds++) {
      for (int key = 0; key < KEYS; key++) {
        sends.add(producer.async().newMessage().key("key-" + key).value("" + rounds).send());
      }
    }
    return sends;
  }

  final int sent() {
    return rounds * KEYS;
  }

  static <T> Message<T> present(Message<T> message) {
    check(message != null, "no message came");
    return message;
  }

  final Message<String> note(Message<String> message) {
    seen.add(present(message).key().orElseThrow(), Integer.parseInt(message.value()));
    return message;
  }

  /** Notes and acks messages until the consumer is closed. Returns how many it has had. */
  final AtomicInteger follow(StreamConsumer<String> consumer) {
    var count = new AtomicInteger();
    Threads.inBackground(() -> {
      while (true) {
        consumer.acknowledgeCumulative(note(consumer.receive()).id());
        count.incrementAndGet();
      }
    });
    return count;
  }

  final void awaitAllInOrder() throws Exception {
    eventuallyEqual("the messages that have come", sent(), seen::total);
  }

  final long backlog(String subscription) throws Exception {
    return topics.getStats(topic).getSubscriptions().get(subscription).getMsgBacklog();
  }
}
