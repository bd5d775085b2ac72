package geminga.support;

import static geminga.support.Messages.numbers;
import static geminga.support.Messages.sendAll;
import static geminga.support.Messages.valuesBeforeMarker;
import static java.util.concurrent.TimeUnit.HOURS;
import static java.util.concurrent.TimeUnit.SECONDS;

import java.util.List;
import java.util.UUID;
import org.apache.pulsar.client.admin.PulsarAdmin;
import org.apache.pulsar.client.admin.PulsarAdminException;
import org.apache.pulsar.client.api.ConsumerBuilder;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.ProducerBuilder;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.ReaderBuilder;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.common.policies.data.SubscriptionStats;

/** What a scenario starts with: the shared clients, and an empty namespace of its own. */
public abstract class Fixture {
  protected static final String SUBSCRIPTION = "sub";

  protected final PulsarClient client;
  protected final PulsarAdmin admin = Cluster.admin();
  protected final String namespace = unique("public/java");
  /** The name of a topic that does not exist yet. The builders below are for it. */
  protected final String topic = topicNamed("t");

  /** Creates the namespace. */
  protected Fixture() {
    this(Cluster.client());
  }

  /** The same, with another client. */
  protected Fixture(PulsarClient client) {
    this.client = client;
    admin.namespaces().createNamespaceAsync(namespace).join();
  }

  protected static String unique(String prefix) {
    return prefix + "-" + UUID.randomUUID().toString().substring(0, 8);
  }

  protected final String topicNamed(String name) {
    return "persistent://" + namespace + "/" + name;
  }

  protected final String partition(int index) {
    return topic + "-partition-" + index;
  }

  /** Each message is an entry of its own. */
  protected final ProducerBuilder<String> producer() {
    return client.newProducer(Schema.STRING).topic(topic).enableBatching(false);
  }

  /** All that one call of {@link Messages#sendAll} sends is one batch. */
  protected final ProducerBuilder<String> batchingProducer() {
    return producer().enableBatching(true).batchingMaxPublishDelay(1, HOURS);
  }

  protected final ConsumerBuilder<String> consumer() {
    return consumerOf(topic);
  }

  /** It starts at the earliest message, and an ack returns once the broker has it. */
  protected final ConsumerBuilder<String> consumerOf(String name) {
    return client.newConsumer(Schema.STRING)
        .topic(name)
        .subscriptionName(SUBSCRIPTION)
        .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
        .acknowledgmentGroupTime(0, SECONDS)
        .isAckReceiptEnabled(true);
  }

  protected final ReaderBuilder<String> reader() {
    return client.newReader(Schema.STRING).topic(topic).startMessageId(MessageId.earliest);
  }

  /** With no consumer. The topic keeps all that it is sent from now on. */
  protected final void createSubscription() throws PulsarAdminException {
    admin.topics().createSubscription(topic, SUBSCRIPTION, MessageId.earliest);
  }

  /** Makes the subscription, and gives it a backlog of the numbers from 0. */
  protected final List<MessageId> fillBacklog(int count) throws Exception {
    createSubscription();
    try (var producer = producer().create()) {
      return sendAll(producer, numbers(0, count));
    }
  }

  /** All that the subscription has yet to deliver. It acks nothing, and leaves a marker behind. */
  protected final List<String> backlog() throws Exception {
    try (var consumer = consumer().subscribe(); var producer = producer().create()) {
      return valuesBeforeMarker(producer, consumer);
    }
  }

  protected final SubscriptionStats subscriptionStats() throws PulsarAdminException {
    return admin.topics().getStats(topic).getSubscriptions().get(SUBSCRIPTION);
  }
}
