package geminga.admin;

import static geminga.support.Check.check;
import static geminga.support.Check.equal;
import static geminga.support.Check.refusedWithStatus;
import static geminga.support.Messages.numbers;
import static geminga.support.Messages.sendAll;
import static java.nio.charset.StandardCharsets.UTF_8;

import geminga.support.Clock;
import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.List;
import org.apache.pulsar.client.api.CompressionType;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.MessageIdAdv;
import org.apache.pulsar.client.api.Producer;

/** Looking at messages without consuming them. */
public final class StoredMessages extends Fixture {
  @Scenario
  public void peekLeavesTheBacklog() throws Exception {
    createSubscription();
    Producer<String> producer = producer().create();
    MessageId id = producer.newMessage().value("0").key("k").property("p", "q").send();
    sendAll(producer, numbers(1, 5));

    List<Message<byte[]>> peeked = admin.topics().peekMessages(topic, SUBSCRIPTION, 3);
    equal("the first id", id, peeked.get(0).getMessageId());
    equal("the first key", "k", peeked.get(0).getKey());
    equal("the first property", "q", peeked.get(0).getProperty("p"));
    equal("the payloads", numbers(0, 3), textsOf(peeked));
    equal("the backlog", numbers(0, 5), backlog());
  }

  @Scenario
  public void peekUnpacksCompressedBatch() throws Exception {
    createSubscription();
    List<String> values = numbers(0, 4).stream().map(n -> n.repeat(5000)).toList();
    sendAll(batchingProducer().compressionType(CompressionType.LZ4).create(), values);
    check(values.equals(textsOf(admin.topics().peekMessages(topic, SUBSCRIPTION, 4))),
        "the payloads have changed");
  }

  @Scenario
  public void messageIsFoundById() throws Exception {
    var id = (MessageIdAdv) fillBacklog(5).get(3);
    equal("the payload", List.of("3"),
        textsOf(admin.topics().getMessagesById(topic, id.getLedgerId(), id.getEntryId())));
    refusedWithStatus("a ledger of no topic", 404,
        () -> admin.topics().getMessagesById(topic, id.getLedgerId() + 1_000_000, 0));
  }

  @Scenario
  public void lastIdIsThatOfTheLastSend() throws Exception {
    MessageId last = fillBacklog(5).get(4);
    equal("of a single message", last, admin.topics().getLastMessageId(topic));
    last = sendAll(batchingProducer().create(), numbers(0, 3)).get(2);
    equal("of a batch", last, admin.topics().getLastMessageId(topic));
  }

  @Scenario
  public void idIsFoundByTime() throws Exception {
    fillBacklog(3);
    long middle = Clock.boundary();
    List<MessageId> later = sendAll(producer().create(), numbers(3, 6));
    equal("the id", later.get(0), admin.topics().getMessageIdByTimestamp(topic, middle));
  }

  private static List<String> textsOf(List<Message<byte[]>> messages) {
    return messages.stream().map(message -> new String(message.getData(), UTF_8)).toList();
  }
}
