package geminga.failover;

import static geminga.support.Check.equal;
import static geminga.support.Check.eventuallyEqual;
import static geminga.support.Messages.checkOrderOfEachKey;

import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.SubscriptionType;

/** What the consumers of one subscription have received, without the repeats that a kill causes. */
final class Sightings {
  private final SubscriptionType type;
  /** By value, in the order of first arrival. */
  private final Map<String, Message<String>> seen = new LinkedHashMap<>();

  private Sightings(SubscriptionType type) {
    this.type = type;
  }

  /** Starts consumers that ack all that they get, with the client's defaults. */
  static Sightings of(PulsarClient client, String topic, SubscriptionType type)
      throws PulsarClientException {
    var sightings = new Sightings(type);
    for (int n = 0; n < (type == SubscriptionType.Exclusive ? 1 : 2); n++) {
      client.newConsumer(Schema.STRING)
          .topic(topic)
          .subscriptionName(type.name())
          .subscriptionType(type)
          .messageListener(sightings::receive)
          .subscribe();
    }
    return sightings;
  }

  /** Waits for all that is stored, and checks the order that this type promises. */
  void checkAgainst(List<Message<String>> stored) throws Exception {
    eventuallyEqual("the count that " + type + " got", stored.size(), () -> snapshot().size());
    if (type == SubscriptionType.Key_Shared) {
      checkOrderOfEachKey(type.name(), snapshot());
    } else if (type != SubscriptionType.Shared) {
      Map<String, List<String>> received = byPartition(snapshot());
      byPartition(stored).forEach((partition, values) -> {
        int at = Arrays.mismatch(values.toArray(), received.get(partition).toArray());
        equal("where " + type + " left the order of " + partition, -1, at);
      });
    }
  }

  /** It notes before it acks, so no other consumer can have a later message noted first. */
  private synchronized void receive(Consumer<String> consumer, Message<String> message) {
    seen.putIfAbsent(message.getValue(), message);
    consumer.acknowledgeAsync(message);
  }

  private synchronized List<Message<String>> snapshot() {
    return List.copyOf(seen.values());
  }

  private static Map<String, List<String>> byPartition(List<Message<String>> messages) {
    return messages.stream().collect(Collectors.groupingBy(
        Message::getTopicName, Collectors.mapping(Message::getValue, Collectors.toList())));
  }
}
