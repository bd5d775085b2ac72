package geminga.spring;

import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.pulsar.client.api.SubscriptionType;
import org.apache.pulsar.common.schema.SchemaType;
import org.springframework.pulsar.annotation.PulsarListener;
import org.springframework.stereotype.Component;

/** Each listener notes what it is given, under its own name. */
@Component
class Listeners {
  private final Map<String, List<Object>> received = new ConcurrentHashMap<>();

  List<Object> receivedBy(String listener) {
    return received.computeIfAbsent(listener, name -> new CopyOnWriteArrayList<>());
  }

  @PulsarListener(topics = "#{@topics.named('text')}", subscriptionName = "sub")
  void text(String value) {
    receivedBy("text").add(value);
  }

  @PulsarListener(topics = "#{@topics.named('json')}", subscriptionName = "sub",
      schemaType = SchemaType.JSON)
  void json(Order order) {
    receivedBy("json").add(order);
  }

  @PulsarListener(topics = "#{@topics.named('nacked')}", subscriptionName = "sub",
      subscriptionType = SubscriptionType.Shared, deadLetterPolicy = "clientsPolicy",
      consumerCustomizer = "quickRedelivery")
  void nacked(String value) {
    receivedBy("nacked").add(value);
    throw new IllegalStateException("this listener always fails");
  }

  @PulsarListener(topics = "#{@topics.named('recovered')}", subscriptionName = "sub",
      pulsarConsumerErrorHandler = "springsRecoverer")
  void recovered(String value) {
    receivedBy("recovered").add(value);
    throw new IllegalStateException("this listener always fails");
  }
}
