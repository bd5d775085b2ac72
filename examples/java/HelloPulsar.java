import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;

/**
 * Sends a message and receives it with Pulsar's own client, org.apache.pulsar:pulsar-client.
 *
 * <p>java -cp CLIENT_JARS examples/java/HelloPulsar.java [pulsar://HOST:6650]
 */
public class HelloPulsar {
  public static void main(String[] args) throws PulsarClientException {
    String url = args.length > 0 ? args[0] : "pulsar://127.0.0.1:6650";
    try (PulsarClient client = PulsarClient.builder().serviceUrl(url).build()) {
      client.newProducer(Schema.STRING).topic("java-greetings").create().send("hello from Java");

      Consumer<String> consumer = client.newConsumer(Schema.STRING)
          .topic("java-greetings")
          .subscriptionName("me")
          .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
          .subscribe();
      Message<String> message = consumer.receive();
      System.out.println(message.getValue());
      consumer.acknowledge(message);
    }
  }
}
