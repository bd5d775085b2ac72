package geminga.messaging;

import static geminga.support.Check.await;
import static geminga.support.Check.check;
import static geminga.support.Check.equal;
import static geminga.support.Check.eventuallyEqual;
import static geminga.support.Check.refused;
import static geminga.support.Messages.next;
import static geminga.support.Messages.numbers;
import static geminga.support.Messages.sendAll;
import static geminga.support.Messages.take;
import static geminga.support.Messages.valuesBeforeMarker;
import static geminga.support.Messages.valuesOf;
import static java.util.concurrent.TimeUnit.SECONDS;

import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.List;
import java.util.Map;
import org.apache.pulsar.client.api.CompressionType;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClientException.NotAllowedException;
import org.apache.pulsar.client.api.PulsarClientException.TopicTerminatedException;

/** A message arrives as it was sent, however the producer packed it. */
public final class Publishing extends Fixture {
  @Scenario
  public void metadataArrives() throws Exception {
    Consumer<String> consumer = consumer().subscribe();
    MessageId id = producer().producerName("till").create().newMessage()
        .value("naïve").key("k").orderingKey(new byte[] {1, 2}).property("p", "q")
        .eventTime(1234).sequenceId(77).send();

    Message<String> message = next(consumer);
    equal("the id", id, message.getMessageId());
    equal("the value", "naïve", message.getValue());
    equal("the key", "k", message.getKey());
    equal("the ordering key", new byte[] {1, 2}, message.getOrderingKey());
    equal("the properties", Map.of("p", "q"), message.getProperties());
    equal("the event time", 1234L, message.getEventTime());
    equal("the sequence id", 77L, message.getSequenceId());
    equal("the producer", "till", message.getProducerName());
  }

  @Scenario
  public void everyCompressionArrives() throws Exception {
    Consumer<String> consumer = consumer().subscribe();
    for (CompressionType codec : CompressionType.values()) {
      // The client leaves small payloads as they are.
      List<String> values = numbers(0, 5).stream().map(n -> (codec + n).repeat(2000)).toList();
      for (var builder : List.of(producer(), batchingProducer())) {
        sendAll(builder.compressionType(codec).create(), values);
        check(values.equals(valuesOf(take(consumer, 5))), codec + " changed the payloads");
      }
    }
  }

  @Scenario
  public void chunksArriveAsOneMessage() throws Exception {
    String large = "0123456789".repeat(250_000);
    try (var consumer = consumer().subscribe()) {
      var builder = producer().enableChunking(true).chunkMaxMessageSize(1 << 20);
      sendAll(builder.create(), List.of(large, "small"));
      Message<String> message = next(consumer);
      check(large.equals(message.getValue()), "the large message has changed");
      consumer.acknowledge(message);
    }
    check(backlog().equals(List.of("small")), "more or less than the small message is left");
  }

  @Scenario
  public void deduplicationDropsRepeatedSequenceIds() throws Exception {
    admin.namespaces().setDeduplicationStatus(namespace, true);
    createSubscription();
    try (var producer = producer().producerName("till").create()) {
      sendAll(producer, numbers(0, 5));
    }
    try (var producer = producer().producerName("till").create()) {
      equal("the last sequence id", 4L, producer.getLastSequenceId());
      producer.newMessage().sequenceId(4).value("repeat").send();
      producer.newMessage().sequenceId(5).value("5").send();
    }
    equal("what is stored", numbers(0, 6), backlog());
  }

  @Scenario
  public void terminatedTopicEnds() throws Exception {
    List<MessageId> ids = fillBacklog(3);
    equal("the last id", ids.get(2), admin.topics().terminateTopic(topic));
    refused("a producer", TopicTerminatedException.class, () -> producer().create());

    Consumer<String> consumer = consumer().subscribe();
    consumer.acknowledgeCumulative(take(consumer, 3).get(2));
    eventuallyEqual("the end's arrival", true, consumer::hasReachedEndOfTopic);
  }

  /** Pulsar has no such limit. */
  @Scenario
  public void refusedSendLeavesTheProducerUsable() throws Exception {
    Consumer<String> consumer = consumer().subscribe();
    Producer<String> producer = producer().sendTimeout(0, SECONDS).create();
    var oversized = producer.newMessage().value("refused").property("p", "x".repeat(20_000));
    refused("over 10 KiB of properties", NotAllowedException.class,
        () -> await(oversized.sendAsync()));

    sendAll(producer, numbers(0, 3));
    equal("what is stored", numbers(0, 3), valuesBeforeMarker(producer, consumer));
  }
}
