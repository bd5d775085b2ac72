package geminga.load;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.transaction.Transaction;

/** Through Pulsar's client. For comparison it can do the same without transactions. */
final class PulsarTransactor implements Transactor {
  private final PulsarClient client;
  private final boolean transacts;
  private final List<Producer<byte[]>> producers = new ArrayList<>();
  private final List<CompletableFuture<?>> sends = new ArrayList<>();
  private Transaction transaction;

  PulsarTransactor(PulsarClient client, boolean transacts) throws PulsarClientException {
    this.client = client;
    this.transacts = transacts;
    for (String topic : TOPICS) {
      producers.add(client.newProducer().topic(topic).blockIfQueueFull(true)
          .sendTimeout(0, MILLISECONDS).batchingMaxBytes(BATCH_BYTES)
          .batchingMaxPublishDelay(LINGER_MILLIS, MILLISECONDS).create());
    }
  }

  @Override
  public void begin() throws Exception {
    sends.clear();
    if (transacts) {
      transaction = client.newTransaction().build().get();
    }
  }

  @Override
  public void send(int topic, byte[] payload) {
    Producer<byte[]> producer = producers.get(topic);
    var message = transacts ? producer.newMessage(transaction) : producer.newMessage();
    sends.add(message.value(payload).sendAsync());
  }

  @Override
  public void commit() throws Exception {
    producers.forEach(Producer::flushAsync);
    for (var send : sends) {
      send.get();
    }
    if (transacts) {
      transaction.commit().get();
    }
  }
}
