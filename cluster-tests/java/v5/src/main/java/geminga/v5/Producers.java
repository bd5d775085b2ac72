package geminga.v5;

import static geminga.support.Check.equal;
import static geminga.support.Check.refused;

import geminga.support.Scenario;
import java.util.Random;
import org.apache.pulsar.client.api.v5.PulsarClientException;
import org.apache.pulsar.client.api.v5.config.BatchingPolicy;
import org.apache.pulsar.client.api.v5.config.ChunkingPolicy;
import org.apache.pulsar.client.api.v5.config.ProducerAccessMode;
import org.apache.pulsar.client.api.v5.config.SubscriptionInitialPosition;
import org.apache.pulsar.client.api.v5.schema.Schema;

/** Sends that are under way while the topic is migrated, split and merged. */
public final class Producers extends Fixture {
  @Scenario
  public void sharedRidesThroughMigrationOfPartitions() throws Exception {
    rideThrough(3, ProducerAccessMode.SHARED);
  }

  @Scenario
  public void exclusiveRidesThroughMigrationOfPlainTopic() throws Exception {
    rideThrough(0, ProducerAccessMode.EXCLUSIVE);
  }

  @Scenario
  public void fencingRidesThrough() throws Exception {
    rideThrough(2, ProducerAccessMode.EXCLUSIVE_WITH_FENCING);
  }

  @Scenario
  public void waitingRidesThrough() throws Exception {
    rideThrough(0, ProducerAccessMode.WAIT_FOR_EXCLUSIVE);
  }

  private void rideThrough(int partitions, ProducerAccessMode mode) throws Exception {
    if (partitions == 0) {
      admin.topics().createNonPartitionedTopic(regular);
    } else {
      admin.topics().createPartitionedTopic(regular, partitions);
    }
    follow(stream().topic(regular).subscribe());
    queue().topic(regular).subscribe();
    var producer = unbatchedProducer().topic(regular).producerName("p").accessMode(mode).create();
    send(producer, 1);
    int child = Math.max(partitions, 1);
    sendDuring(producer, () -> topics.migrateToScalable(regular, false));
    sendDuring(producer, () -> topics.splitSegment(topic, child));
    sendDuring(producer, () -> topics.mergeSegments(topic, 2 * child, 2 * child + 1));
    awaitAllInOrder();
    equal("the messages that are stored", (long) sent(), backlog("queue"));
  }

  @Scenario
  public void chunksAndSchemasWorkOnSegments() throws Exception {
    byte[] large = new byte[3 << 20];
    new Random(1).nextBytes(large);
    var producer = client().newProducer(Schema.bytes()).topic(topic)
        .batchingPolicy(BatchingPolicy.ofDisabled())
        .chunkingPolicy(ChunkingPolicy.builder().enabled(true).chunkSize(1 << 20).build()).create();
    try (var consumer = client().newStreamConsumer(Schema.bytes()).topic(topic)
        .subscriptionName(SUBSCRIPTION)
        .subscriptionInitialPosition(SubscriptionInitialPosition.EARLIEST).subscribe()) {
      producer.newMessage().key("k").value(large).send();
      equal("the message", large, present(consumer.receive(DEADLINE)).value());
    }

    send(producer().create(), 1);
    var numbers = client().newProducer(Schema.int32()).topic(topic).create();
    refused("another schema", PulsarClientException.IncompatibleSchemaException.class,
        () -> numbers.newMessage().value(1).send());
  }
}
