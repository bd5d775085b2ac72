package geminga.classic;

import static geminga.support.Check.await;
import static geminga.support.Check.check;
import static geminga.support.Check.equal;
import static geminga.support.Check.refused;
import static geminga.support.Check.sameItems;
import static geminga.support.Keys.asDataUrl;
import static geminga.support.Messages.next;
import static geminga.support.Messages.noise;
import static geminga.support.Messages.numbers;
import static geminga.support.Messages.sendKeyed;
import static geminga.support.Messages.take;
import static geminga.support.Messages.valuesOf;

import geminga.support.Cluster;
import geminga.support.Scenario;
import geminga.support.Threads;
import java.security.KeyPair;
import java.security.KeyPairGenerator;
import java.util.HashSet;
import org.apache.pulsar.client.api.CompressionType;
import org.apache.pulsar.client.api.ProducerAccessMode;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.PulsarClientException.IncompatibleSchemaException;
import org.apache.pulsar.client.api.PulsarClientException.NotAllowedException;
import org.apache.pulsar.client.api.PulsarClientException.ProducerBusyException;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.SubscriptionType;

/** Producers from before Pulsar 5, on a scalable topic. */
public final class ClassicProducers extends ClassicFixture {
  @Scenario
  public void batchesOfMixedKeysAreDividedUnderEachCodec() throws Exception {
    createScalable(3);
    var consumer = consumer().subscriptionType(SubscriptionType.Shared).subscribe();
    for (CompressionType codec : CompressionType.values()) {
      try (var producer = batchingProducer().compressionType(codec).producerName("p").create()) {
        sendKeyed(producer, 300, 30);
      }
      var messages = take(consumer, 300);
      sameItems("with " + codec, numbers(0, 300), valuesOf(messages));
      var ledgers = new HashSet<String>();
      for (var message : messages) {
        int number = Integer.parseInt(message.getValue());
        equal("the key", "key-" + number % 30, message.getKey());
        equal("the producer", "p", message.getProducerName());
        equal("the sequence id", (long) number, message.getSequenceId());
        ledgers.add(message.getMessageId().toString().split(":")[0]);
        consumer.acknowledgeAsync(message);
      }
      equal("the segments that one batch reached", 3, ledgers.size());
    }
  }

  @Scenario
  public void chunkedMessagesComeWholeThroughMigrationAndSplits() throws Exception {
    serveClassicClients();
    admin.namespaces().setDeduplicationStatus(namespace, true);
    var consumer = client.newConsumer().topic(topic).subscriptionName(SUBSCRIPTION)
        .subscriptionType(SubscriptionType.Key_Shared).subscribe();
    var producer = client.newProducer().topic(topic).enableBatching(false).enableChunking(true)
        .chunkMaxMessageSize(2000).create();
    var reshaping = Threads.inBackground(() -> {
      for (String change : new String[] {"migrate", "split/1", "merge/2/3", "split/4"}) {
        reshape(change);
      }
    });
    int sent = 0;
    do {
      producer.newMessage().key("k").value(noise(200_000, sent++)).send();
    } while (!reshaping.isDone());
    await(reshaping);
    for (int number = 0; number < sent; ) {
      var message = next(consumer);
      // The migration makes the consumer attach again, so it may see one twice.
      if (message.getSequenceId() >= number) {
        equal("message " + number, noise(200_000, number++), message.getValue());
      }
      consumer.acknowledge(message);
    }
  }

  @Scenario
  public void namesSchemasAndSequenceIdsBelongToTheWholeTopic() throws Exception {
    createScalable(2);
    admin.namespaces().setDeduplicationStatus(namespace, true);
    try (var viaHttp = Cluster.clientOf(Cluster.ADMIN_URL).build();
        var producer = viaHttp.newProducer(Schema.STRING).topic(topic).producerName("p").create()) {
      sendKeyed(producer, 20, 20);
      refused("a namesake", ProducerBusyException.class, producer().producerName("p")::create);
    }
    reshape("split/0");
    equal("the last sequence id", 19L, producer().producerName("p").create().getLastSequenceId());
    refused("another schema", IncompatibleSchemaException.class,
        client.newProducer(Schema.INT32).topic(topic)::create);
    refused("exclusive access", NotAllowedException.class,
        producer().accessMode(ProducerAccessMode.Exclusive)::create);
  }

  @Scenario
  public void encryptedMessagesAreRoutedAndAnEncryptedBatchIsRefused() throws Exception {
    createScalable(2);
    KeyPair keys = KeyPairGenerator.getInstance("RSA").generateKeyPair();
    var consumer = consumer().subscriptionType(SubscriptionType.Shared)
        .defaultCryptoKeyReader(asDataUrl(keys.getPrivate())).subscribe();
    String publicKey = asDataUrl(keys.getPublic());
    sendKeyed(producer().addEncryptionKey("k").defaultCryptoKeyReader(publicKey).create(), 9, 9);
    sameItems("the decrypted messages", numbers(0, 9), valuesOf(take(consumer, 9)));

    var batching =
        batchingProducer().addEncryptionKey("k").defaultCryptoKeyReader(publicKey).create();
    var refusal = refused("a batch", PulsarClientException.class, () -> sendKeyed(batching, 9, 9));
    check(refusal.getMessage().contains("encrypted batch"), refusal.getMessage());
  }
}
