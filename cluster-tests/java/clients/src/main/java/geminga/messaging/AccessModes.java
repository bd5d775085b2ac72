package geminga.messaging;

import static geminga.support.Check.await;
import static geminga.support.Check.check;
import static geminga.support.Check.equal;
import static geminga.support.Check.refused;

import geminga.support.Cluster;
import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.List;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.ProducerAccessMode;
import org.apache.pulsar.client.api.ProducerBuilder;
import org.apache.pulsar.client.api.PulsarClientException.ProducerBusyException;
import org.apache.pulsar.client.api.PulsarClientException.ProducerFencedException;
import org.apache.pulsar.client.api.Schema;

/** Which producers may publish side by side. */
public final class AccessModes extends Fixture {
  @Scenario
  public void exclusiveKeepsOthersOut() throws Exception {
    Producer<String> holder = with(ProducerAccessMode.Exclusive).create();
    refused("an exclusive rival", ProducerFencedException.class,
        () -> with(ProducerAccessMode.Exclusive).create());
    refused("a shared rival", ProducerBusyException.class, () -> producer().create());

    holder.close();
    with(ProducerAccessMode.Exclusive).create().send("mine now");
  }

  @Scenario
  public void waitingProducerFollowsTheHolder() throws Exception {
    createSubscription();
    Producer<String> holder = with(ProducerAccessMode.Exclusive).create();
    var waiting = with(ProducerAccessMode.WaitForExclusive).createAsync();
    holder.send("holder");
    check(!waiting.isDone(), "the second producer did not wait: " + waiting);

    holder.close();
    try (var successor = await(waiting)) {
      successor.send("successor");
    }
    equal("what is stored", List.of("holder", "successor"), backlog());
  }

  @Scenario
  public void fencingEvictsTheHolder() throws Exception {
    createSubscription();
    // Pulsar drops the whole connection of a fenced producer that sends, so it has its own.
    Producer<String> holder = Cluster.clientOf(Cluster.SERVICE_URL).build()
        .newProducer(Schema.STRING)
        .topic(topic)
        .accessMode(ProducerAccessMode.Exclusive)
        .create();
    holder.send("before");
    try (var usurper = with(ProducerAccessMode.ExclusiveWithFencing).create()) {
      refused("the old holder's send", ProducerFencedException.class, () -> holder.send("late"));
      usurper.send("after");
    }
    equal("what is stored", List.of("before", "after"), backlog());
  }

  @Scenario
  public void nameIsHeldByOneProducer() throws Exception {
    producer().producerName("till").create();
    refused("a namesake", ProducerBusyException.class,
        () -> producer().producerName("till").create());
  }

  private ProducerBuilder<String> with(ProducerAccessMode mode) {
    return producer().accessMode(mode);
  }
}
