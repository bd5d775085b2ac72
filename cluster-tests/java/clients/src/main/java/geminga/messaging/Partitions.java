package geminga.messaging;

import static geminga.support.Check.equal;
import static geminga.support.Check.eventuallyEqual;
import static geminga.support.Check.sameItems;
import static geminga.support.Messages.checkOrderOfEachKey;
import static geminga.support.Messages.next;
import static geminga.support.Messages.numbers;
import static geminga.support.Messages.sendKeyed;
import static geminga.support.Messages.take;
import static geminga.support.Messages.valuesOf;
import static java.util.concurrent.TimeUnit.SECONDS;

import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.List;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.Producer;

/** Producers and consumers of a partitioned topic. */
public final class Partitions extends Fixture {
  @Scenario
  public void eachKeyStaysInOnePartition() throws Exception {
    admin.topics().createPartitionedTopic(topic, 3);
    Consumer<String> consumer = consumer().subscribe();
    sendKeyed(batchingProducer().create(), 90, 9);

    List<Message<String>> messages = take(consumer, 90);
    sameItems("the messages", numbers(0, 90), valuesOf(messages));
    checkOrderOfEachKey("the messages", messages);
    for (Message<String> message : messages) {
      int index = (message.getKey().hashCode() & Integer.MAX_VALUE) % 3;
      equal("the partition of " + message.getKey(), partition(index), message.getTopicName());
    }
  }

  @Scenario
  public void clientsFollowGrowth() throws Exception {
    admin.topics().createPartitionedTopic(topic, 1);
    Consumer<String> consumer = consumer().autoUpdatePartitionsInterval(1, SECONDS).subscribe();
    Producer<String> producer = producer().autoUpdatePartitionsInterval(1, SECONDS).create();
    admin.topics().updatePartitionedTopic(topic, 2);

    eventuallyEqual("the partition of a new message", partition(1), () -> {
      producer.send("round robin");
      return next(consumer).getTopicName();
    });
  }
}
