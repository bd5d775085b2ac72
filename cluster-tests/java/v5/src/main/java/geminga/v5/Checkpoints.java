package geminga.v5;

import static geminga.support.Check.equal;
import static geminga.support.Check.eventually;
import static geminga.support.Check.eventuallyEqual;
import static geminga.support.Check.refusedWithStatus;

import geminga.support.Scenario;
import geminga.support.Threads;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.pulsar.client.api.v5.Checkpoint;
import org.apache.pulsar.client.api.v5.CheckpointConsumerBuilder;
import org.apache.pulsar.client.api.v5.schema.Schema;
import org.apache.pulsar.common.policies.data.RetentionPolicies;

/** Checkpoint consumers, which keep their own places. */
public final class Checkpoints extends Fixture {
  private CheckpointConsumerBuilder<String> from(Checkpoint start) {
    return client().newCheckpointConsumer(Schema.string()).topic(topic).startPosition(start);
  }

  private void retain(int minutes) throws Exception {
    admin.namespaces().setRetention(namespace, new RetentionPolicies(minutes, minutes));
  }

  /** Returns where it stopped. */
  private Checkpoint read(Checkpoint start, int total) throws Exception {
    try (var consumer = from(Checkpoint.fromByteArray(start.toByteArray())).create()) {
      while (seen.total() < total) {
        note(consumer.receive(DEADLINE));
      }
      return consumer.checkpoint();
    }
  }

  @Scenario
  public void checkpointHoldsAcrossMigrationSplitMergeAndPruning() throws Exception {
    retain(-1);
    admin.topics().createPartitionedTopic(regular, 2);
    send(producer().create(), 10);
    var producer = unbatchedProducer().create();
    Checkpoint place = read(Checkpoint.earliest(), 150);
    try (var attached = from(Checkpoint.earliest()).create()) {
      present(attached.receive(DEADLINE));
      topics.migrateToScalable(regular, false);
    }
    sendDuring(producer, () -> topics.splitSegment(topic, 2));
    place = read(place, sent() - 50);
    sendDuring(producer, () -> topics.mergeSegments(topic, 5, 3));
    place = read(place, sent());

    retain(0);
    eventually("pruning", () -> topics.getMetadata(topic).getSegments().keySet(),
        Set.of(4L, 6L)::equals);
    retain(-1);
    send(producer, 2);
    read(place, sent());
    equal("repeats", 0, seen.repeats());
  }

  @Scenario
  public void consumerOfPlainTopicHasNoMarkerAndBlocksMigration() throws Exception {
    admin.topics().createNonPartitionedTopic(regular);
    from(Checkpoint.earliest()).create();
    refusedWithStatus("migration", 409, () -> topics.migrateToScalable(regular, false));
  }

  @Scenario
  public void liveConsumerLeavesEachParentOnlyAtItsEnd() throws Exception {
    retain(-1);
    var consumer = from(Checkpoint.latest()).create();
    Threads.inBackground(() -> {
      while (true) {
        note(consumer.receive());
      }
    });
    var producer = unbatchedProducer().create();
    sendDuring(producer, () -> topics.splitSegment(topic, 0));
    sendDuring(producer, () -> topics.mergeSegments(topic, 1, 2));
    sendDuring(producer, () -> topics.rebucketSegment(topic, 3, 2));
    awaitAllInOrder();
  }

  @Scenario
  public void groupDividesAllSegmentsAndMakesNoCursor() throws Exception {
    retain(-1);
    var producer = producer().create();
    send(producer, 2);
    topics.splitSegment(topic, 0);
    Map<String, String> readers = new ConcurrentHashMap<>();
    for (String name : Set.of("a", "b")) {
      var member = from(Checkpoint.earliest()).consumerGroup("g").consumerName(name).create();
      Threads.inBackground(() -> {
        while (true) {
          var message = member.receive();
          readers.merge(message.key() + message.value(), name, String::concat);
        }
      });
    }
    send(producer, 2);
    eventuallyEqual("the messages that have come", sent(), readers::size);
    eventually("work for both", () -> String.join("", readers.values()),
        names -> names.contains("a") && names.contains("b"));
    equal("the cursors", 0, admin.topics().getSubscriptions(regular).size());
  }
}
