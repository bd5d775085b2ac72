package geminga.defining;

import static geminga.support.Check.check;
import static geminga.support.Check.equal;
import static geminga.support.Check.refused;
import static geminga.support.Check.sameItems;
import static geminga.support.Messages.numbers;
import static geminga.support.Messages.sendAll;
import static geminga.support.Messages.take;

import geminga.support.Scenario;
import java.util.List;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClientException.IncompatibleSchemaException;
import org.apache.pulsar.client.api.Schema;

/** A topic without clients is closed, and loses nothing by it. */
public final class IdleClose extends ClosingFixture {
  @Scenario
  public void idleTopicClosesAndComesBackAsItWas() throws Exception {
    admin.namespaces().setDeduplicationStatus(namespace, true);
    // Its consumer is silent for longer than the other topic takes to close.
    String attended = topicNamed("attended");
    final Consumer<String> silent = consumerOf(attended).subscribe();
    try (var consumer = consumer().subscribe();
        var producer = producer().producerName("till").create()) {
      sendAll(producer, numbers(0, 5));
      consumer.acknowledge(take(consumer, 5).get(1));
      check(isLoaded(topic), "a topic in use has no owner");
    }

    waitUntilClosed(topic);
    check(isLoaded(attended), "a topic with a consumer was closed");
    equal("when that consumer was disconnected", 0L, silent.getLastDisconnectedTimestamp());
    sameItems("the topics", List.of(topic, attended), admin.topics().getList(namespace));
    equal("the closed topic's backlog", 4L, subscriptionStats().getMsgBacklog());
    check(!isLoaded(topic), "listing or stats have loaded the topic");

    Producer<String> returning = producer().producerName("till").create();
    check(isLoaded(topic), "a producer has not loaded the topic");
    equal("the last sequence id", 4L, returning.getLastSequenceId());
    equal("the backlog", List.of("0", "2", "3", "4"), backlog());
    refused("another schema", IncompatibleSchemaException.class,
        () -> client.newProducer(Schema.INT64).topic(topic).create());
  }
}
