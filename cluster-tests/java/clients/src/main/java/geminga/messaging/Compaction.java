package geminga.messaging;

import static geminga.support.Check.await;
import static geminga.support.Check.equal;
import static geminga.support.Check.eventuallyEqual;
import static geminga.support.Messages.flushed;
import static geminga.support.Messages.readToEnd;
import static geminga.support.Messages.sendKeyed;
import static geminga.support.Messages.valuesBeforeMarker;
import static geminga.support.Messages.valuesOf;

import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.List;
import java.util.Map;
import org.apache.pulsar.client.admin.LongRunningProcessStatus;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.ProducerBuilder;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.TableView;

/** Compacted reads and table views. */
public final class Compaction extends Fixture {
  @Scenario
  public void compactedReadHasLatestOfEachKey() throws Exception {
    Producer<String> producer = compactAfterUpdates(producer());
    producer.newMessage().key("key-0").value("later").send();

    equal("compacted", List.of("6", "8", "later"),
        valuesOf(readToEnd(reader().readCompacted(true).create())));
    equal("the count without compaction", 11, readToEnd(reader().create()).size());
  }

  @Scenario
  public void compactionReachesIntoBatches() throws Exception {
    Producer<String> producer = compactAfterUpdates(batchingProducer());
    Consumer<String> consumer = consumer().readCompacted(true).subscribe();
    equal("compacted", List.of("6", "8"), valuesBeforeMarker(producer, consumer));
  }

  @Scenario
  public void tableViewLoadsAndFollows() throws Exception {
    Producer<String> producer = compactAfterUpdates(producer());
    TableView<String> view = client.newTableView(Schema.STRING).topic(topic).create();
    equal("the table", Map.of("key-0", "6", "key-2", "8").entrySet(), view.entrySet());

    producer.newMessage().key("key-0").value(null).send();
    producer.newMessage().key("key-3").value("new").send();
    await(view.refreshAsync());
    eventuallyEqual("the table", Map.of("key-2", "8", "key-3", "new").entrySet(), view::entrySet);
  }

  /** Leaves 6 for {@code key-0} and 8 for {@code key-2}, and deletes {@code key-1}. */
  private Producer<String> compactAfterUpdates(ProducerBuilder<String> builder) throws Exception {
    createSubscription();
    Producer<String> producer = builder.create();
    sendKeyed(producer, 9, 3);
    flushed(producer, List.of(producer.newMessage().key("key-1").value(null).sendAsync()));

    admin.topics().triggerCompaction(topic);
    eventuallyEqual("the compaction", LongRunningProcessStatus.Status.SUCCESS,
        () -> admin.topics().compactionStatus(topic).status);
    return producer;
  }
}
