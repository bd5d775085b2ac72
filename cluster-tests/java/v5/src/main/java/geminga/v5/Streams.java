package geminga.v5;

import static geminga.support.Check.check;
import static geminga.support.Check.equal;
import static geminga.support.Check.eventually;
import static geminga.support.Check.eventuallyEqual;

import geminga.support.Scenario;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.pulsar.client.api.v5.StreamConsumer;
import org.apache.pulsar.client.api.v5.config.SubscriptionInitialPosition;
import org.apache.pulsar.client.api.v5.schema.Schema;

/** Stream consumers. */
public final class Streams extends Fixture {
  private int consumersOn(long segment) throws Exception {
    var subscription = topics.getStats(topic).getSubscriptions().get(SUBSCRIPTION);
    return subscription.getSegments().get(segment).getConsumerCount();
  }

  @Scenario
  public void fourShareOneSegmentAndKeysStayInOrderAsTheyComeAndGo() throws Exception {
    var producer = producer().create();
    List<StreamConsumer<String>> consumers = new ArrayList<>();
    List<AtomicInteger> counts = new ArrayList<>();
    for (int member = 0; member < 4; member++) {
      sendDuring(producer, () -> {
        consumers.add(stream().subscribe());
        counts.add(follow(consumers.get(consumers.size() - 1)));
      });
    }
    eventuallyEqual("the consumers of the segment", 4, () -> consumersOn(0));
    awaitAllInOrder();
    eventuallyEqual("the backlog", 0L, () -> backlog(SUBSCRIPTION));
    counts.forEach(count -> count.set(0));
    send(producer, 5);
    eventually("work for each", () -> counts, all -> all.stream().allMatch(it -> it.get() > 0));

    sendDuring(unbatchedProducer().create(), () -> topics.splitSegment(topic, 0));
    for (var leaving : consumers.subList(0, 3)) {
      sendDuring(producer, leaving::close);
    }
    awaitAllInOrder();
  }

  @Scenario
  public void segmentChangesHandsOnlyOnceItsSlowHolderHasAcked() throws Exception {
    topics.createScalableTopic(topic, 4);
    var producer = producer().create();
    var slow = stream().consumerName("a").subscribe();
    send(producer, 1);
    var last = note(slow.receive(DEADLINE));
    while (seen.total() < sent()) {
      last = note(slow.receive(DEADLINE));
    }
    var joining = stream().consumerName("b").subscribeAsync();
    eventuallyEqual("the members", 2,
        () -> topics.getStats(topic).getSubscriptions().get(SUBSCRIPTION).getConsumers().size());
    check(!joining.isDone(), "the newcomer has a segment whose messages are not acked");

    slow.acknowledgeCumulative(last.id());
    final var count = follow(joining.join());
    follow(slow);
    send(producer, 1);
    awaitAllInOrder();
    eventually("work for the newcomer", count::get, it -> it > 0);
    equal("repeats", 0, seen.repeats());
  }

  @Scenario
  public void emptyParentDoesNotHideItsOwnParent() throws Exception {
    var producer = producer().create();
    send(producer, 20);
    topics.splitSegment(topic, 0);
    topics.mergeSegments(topic, 1, 2);
    send(producer, 20);
    follow(stream().subscribe());
    awaitAllInOrder();

    var late = stream().subscriptionName("late")
        .subscriptionInitialPosition(SubscriptionInitialPosition.LATEST).subscribe();
    producer.newMessage().key("k").value("0").send();
    equal("the first key", "k", present(late.receive(DEADLINE)).key().orElseThrow());
  }

  @Scenario
  public void namespaceConsumerFollowsItsTopicsAndCreatesNoneAgain() throws Exception {
    var wanted = Map.of("team", "red");
    topics.createScalableTopic(topic + "-other", 1, Map.of("team", "blue"));
    producer().topic(topic + "-other").create().newMessage().key("k").value("7").send();
    follow(client().newStreamConsumer(Schema.string()).namespace(namespace, wanted)
        .subscriptionName(SUBSCRIPTION)
        .subscriptionInitialPosition(SubscriptionInitialPosition.EARLIEST).subscribe());
    topics.createScalableTopic(topic, 2, wanted);
    try (var producer = producer().create()) {
      send(producer, 2);
    }
    awaitAllInOrder();

    topics.deleteScalableTopic(topic, true);
    topics.createScalableTopic(topic + "-next", 1, wanted);
    send(producer().topic(topic + "-next").create(), 2);
    awaitAllInOrder();
    equal("the topics", List.of(topic + "-next", topic + "-other"),
        topics.listScalableTopics(namespace));
  }
}
