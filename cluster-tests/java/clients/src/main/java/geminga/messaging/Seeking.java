package geminga.messaging;

import static geminga.support.Check.equal;
import static geminga.support.Check.sameItems;
import static geminga.support.Messages.numbers;
import static geminga.support.Messages.readToEnd;
import static geminga.support.Messages.sendAll;
import static geminga.support.Messages.take;
import static geminga.support.Messages.valuesBeforeMarker;
import static geminga.support.Messages.valuesOf;

import geminga.support.Clock;
import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.List;
import org.apache.pulsar.client.admin.PulsarAdminException;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.Reader;
import org.apache.pulsar.common.policies.data.RetentionPolicies;

/** Consumers and readers that move themselves. */
public final class Seeking extends Fixture {
  /** Keeps acked messages, so that there is something to go back to. */
  public Seeking() throws PulsarAdminException {
    admin.namespaces().setRetention(namespace, new RetentionPolicies(-1, -1));
  }

  @Scenario
  public void seekByIdForgetsAcks() throws Exception {
    List<MessageId> ids = fillBacklog(10);
    Consumer<String> consumer = consumer().startMessageIdInclusive().subscribe();
    consumer.acknowledgeCumulative(take(consumer, 10).get(9));
    consumer.seek(ids.get(4));
    equal("after the seek", numbers(4, 10), valuesBeforeMarker(producer().create(), consumer));
  }

  @Scenario
  public void seekIntoBatch() throws Exception {
    Consumer<String> consumer = consumer().startMessageIdInclusive().subscribe();
    Producer<String> producer = batchingProducer().create();
    sendAll(producer, numbers(0, 10));
    consumer.seek(take(consumer, 10).get(6).getMessageId());
    equal("after the seek", numbers(6, 10), valuesBeforeMarker(producer, consumer));
  }

  @Scenario
  public void seekByTimeMovesEveryPartition() throws Exception {
    admin.topics().createPartitionedTopic(topic, 2);
    Consumer<String> consumer = consumer().subscribe();
    long middle = sendTenAroundBoundary();
    take(consumer, 10);
    consumer.seek(middle);
    // The client drops what one partition sends before the other has finished its seek.
    consumer.close();
    sameItems("after the seek", numbers(5, 10), valuesOf(take(consumer().subscribe(), 5)));
  }

  @Scenario
  public void readerSeeksByTimeAndToTheStart() throws Exception {
    long middle = sendTenAroundBoundary();
    Reader<String> reader = reader().create();
    reader.seek(middle);
    equal("from the time", numbers(5, 10), valuesOf(readToEnd(reader)));
    reader.seek(MessageId.earliest);
    equal("from the start", numbers(0, 10), valuesOf(readToEnd(reader)));
  }

  /** Returns a time between the first five and the rest. */
  private long sendTenAroundBoundary() throws Exception {
    Producer<String> producer = producer().create();
    sendAll(producer, numbers(0, 5));
    long middle = Clock.boundary();
    sendAll(producer, numbers(5, 10));
    return middle;
  }
}
