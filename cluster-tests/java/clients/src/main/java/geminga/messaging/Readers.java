package geminga.messaging;

import static geminga.support.Check.check;
import static geminga.support.Check.equal;
import static geminga.support.Check.sameItems;
import static geminga.support.Messages.next;
import static geminga.support.Messages.numbers;
import static geminga.support.Messages.readToEnd;
import static geminga.support.Messages.sendAll;
import static geminga.support.Messages.sendKeyed;
import static geminga.support.Messages.valuesOf;
import static java.util.concurrent.TimeUnit.HOURS;

import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.List;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Range;
import org.apache.pulsar.client.api.Reader;
import org.apache.pulsar.client.api.ReaderBuilder;
import org.apache.pulsar.client.api.Schema;

/** Where a reader starts, and what it is sent. */
public final class Readers extends Fixture {
  @Scenario
  public void startAtEntry() throws Exception {
    checkStartsAt(fillBacklog(10).get(4));
  }

  @Scenario
  public void startInsideBatch() throws Exception {
    createSubscription();
    checkStartsAt(sendAll(batchingProducer().create(), numbers(0, 10)).get(4));
  }

  @Scenario
  public void startAtLatest() throws Exception {
    fillBacklog(10);
    equal("inclusive", List.of("9"),
        read(reader().startMessageId(MessageId.latest).startMessageIdInclusive()));

    Reader<String> reader = reader().startMessageId(MessageId.latest).create();
    check(!reader.hasMessageAvailable(), "an exclusive start has a message");
    producer().create().send("new");
    equal("exclusive", "new", next(reader).getValue());
  }

  @Scenario
  public void startSomeTimeAgo() throws Exception {
    fillBacklog(10);
    Reader<String> reader = client.newReader(Schema.STRING)
        .topic(topic)
        .startMessageFromRollbackDuration(1, HOURS)
        .create();
    equal("the first message", "0", next(reader).getValue());
  }

  @Scenario
  public void emptyTopicHasNothingAvailable() throws Exception {
    equal("the messages", List.of(), read(reader()));
  }

  @Scenario
  public void everyPartitionIsRead() throws Exception {
    admin.topics().createPartitionedTopic(topic, 3);
    fillBacklog(30);
    sameItems("the messages", numbers(0, 30), read(reader()));
  }

  @Scenario
  public void keyHashRangeFilters() throws Exception {
    createSubscription();
    sendKeyed(producer().create(), 50, 50);
    Range range = Range.of(0, 20000);
    List<String> expected =
        numbers(0, 50).stream().filter(n -> Slots.holds(range, "key-" + n)).toList();

    Reader<String> reader = reader().keyHashRange(range).create();
    for (String number : expected) {
      equal("the next of " + expected, number, next(reader).getValue());
    }
  }

  private void checkStartsAt(MessageId four) throws Exception {
    equal("exclusive", numbers(5, 10), read(reader().startMessageId(four)));
    equal("inclusive", numbers(4, 10),
        read(reader().startMessageId(four).startMessageIdInclusive()));
  }

  private static List<String> read(ReaderBuilder<String> builder) throws Exception {
    try (var reader = builder.create()) {
      return valuesOf(readToEnd(reader));
    }
  }
}
