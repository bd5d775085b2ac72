package geminga.load;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ExecutionException;
import java.util.function.Consumer;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Through Kafka's client. It creates the topic, with three copies. */
final class KafkaTopic implements Topic {
  static final int CREATION_MILLIS = 180_000;
  private static final short COPIES = 3;

  private final String servers;
  private final KafkaProducer<String, byte[]> producer;

  KafkaTopic(String servers, int partitions, int lingerMillis)
      throws ExecutionException, InterruptedException {
    this.servers = servers;
    create(servers, List.of(NAME), partitions);
    Map<String, Object> settings = Map.of("bootstrap.servers", servers, "acks", "all",
        "linger.ms", lingerMillis, "batch.size", Topic.batchBytes(partitions),
        "buffer.memory", BUFFER_BYTES, "max.request.size", 16 << 20, "send.buffer.bytes", -1);
    producer = new KafkaProducer<>(settings, new StringSerializer(), new ByteArraySerializer());
    // If a partition's first batch is refused while it opens, and its second is not, the producer
    // stalls. So each gets one record first, without a value.
    for (int partition = 0; partition < partitions; partition++) {
      producer.send(new ProducerRecord<>(NAME, partition, null, null));
    }
    producer.flush();
  }

  static void create(String servers, List<String> names, int partitions)
      throws ExecutionException, InterruptedException {
    try (var admin = Admin.create(
        Map.of("bootstrap.servers", servers, "default.api.timeout.ms", CREATION_MILLIS))) {
      // A topic is refused for good if it asks for more copies than there are brokers so far.
      while (admin.describeCluster().nodes().get().size() < COPIES) {
        Thread.sleep(100);
      }
      admin.createTopics(names.stream().map(it -> new NewTopic(it, partitions, COPIES)).toList())
          .all().get();
    }
  }

  @Override
  public void send(String key, byte[] payload, Consumer<Throwable> done) {
    producer.send(new ProducerRecord<>(NAME, key, payload), (id, failure) -> done.accept(failure));
  }

  @Override
  public void subscribe(Consumer<byte[]> received) {
    Map<String, Object> settings =
        Map.of("bootstrap.servers", servers, "group.id", NAME, "auto.offset.reset", "earliest");
    var polling = new Thread(() -> {
      try (var consumer =
          new KafkaConsumer<>(settings, new StringDeserializer(), new ByteArrayDeserializer())) {
        consumer.subscribe(List.of(NAME));
        while (true) {
          for (var record : consumer.poll(Duration.ofSeconds(1))) {
            Optional.ofNullable(record.value()).ifPresent(received);
          }
        }
      }
    });
    polling.setDaemon(true);
    polling.start();
  }

  @Override
  public void close() {
    producer.close();
  }
}
