package geminga.load;

import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Through Kafka's client. */
final class KafkaTransactor implements Transactor {
  private final KafkaProducer<byte[], byte[]> producer;

  KafkaTransactor(String servers, int number) {
    Map<String, Object> settings = Map.of("bootstrap.servers", servers,
        "transactional.id", "load-" + number, "linger.ms", LINGER_MILLIS,
        "batch.size", BATCH_BYTES, "max.request.size", 16 << 20, "send.buffer.bytes", -1,
        "max.block.ms", KafkaTopic.CREATION_MILLIS);
    producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
    producer.initTransactions();
  }

  @Override
  public void begin() {
    producer.beginTransaction();
  }

  @Override
  public void send(int topic, byte[] payload) {
    producer.send(new ProducerRecord<>(TOPICS.get(topic), payload));
  }

  @Override
  public void commit() {
    producer.commitTransaction();
  }
}
