package geminga.load;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.util.function.Consumer;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.SizeUnit;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;

/** Through Pulsar's client, on Pulsar or on Geminga. The broker may make the topic. */
final class PulsarTopic implements Topic {
  private final PulsarClient client;
  private final Producer<byte[]> producer;

  PulsarTopic(String url, int partitions, int lingerMillis) throws PulsarClientException {
    client = PulsarClient.builder().serviceUrl(url).memoryLimit(BUFFER_BYTES, SizeUnit.BYTES)
        .build();
    producer = client.newProducer().topic(NAME).blockIfQueueFull(true).sendTimeout(0, MILLISECONDS)
        .batchingMaxBytes(Topic.batchBytes(partitions))
        .batchingMaxPublishDelay(lingerMillis, MILLISECONDS).create();
  }

  @Override
  public void send(String key, byte[] payload, Consumer<Throwable> done) {
    producer.newMessage().key(key).value(payload).sendAsync()
        .whenComplete((id, failure) -> done.accept(failure));
  }

  @Override
  public void subscribe(Consumer<byte[]> received) throws PulsarClientException {
    client.newConsumer().topic(NAME).subscriptionName(NAME)
        .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
        .messageListener((consumer, message) -> {
          received.accept(message.getValue());
          consumer.acknowledgeCumulativeAsync(message);
        }).subscribe();
  }

  @Override
  public void close() throws PulsarClientException {
    client.close();
  }
}
