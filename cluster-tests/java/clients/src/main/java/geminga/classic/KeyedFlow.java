package geminga.classic;

import static geminga.support.Check.await;
import static geminga.support.Check.eventuallyEqual;
import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.SECONDS;

import geminga.support.Sequences;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.concurrent.Future;
import org.apache.pulsar.client.api.BatcherBuilder;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.SubscriptionType;

/** The counterpart of {@code python/keyed_flow.py}, which says what both do. */
public final class KeyedFlow {
  private static final int KEYS = 50;

  private KeyedFlow() {}

  public static void main(String[] args) {
    try (var client = PulsarClient.builder().serviceUrl(args[0]).build()) {
      run(client, Integer.parseInt(args[1]), Integer.parseInt(args[2]));
    } catch (Exception | AssertionError failure) {
      failure.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }

  private static void run(PulsarClient client, int rounds, int messages) throws Exception {
    var seen = new Sequences();
    var consumers = client.newConsumer().topic("t").subscriptionName("java")
        .subscriptionType(SubscriptionType.Key_Shared)
        .messageListener((consumer, message) -> {
          seen.add(message.getKey(), Integer.parseInt(new String(message.getData(), UTF_8)));
          consumer.acknowledgeAsync(message);
        });
    consumers.clone().subscribe();
    consumers.clone().subscribe();
    var producer = client.newProducer().topic("t").sendTimeout(0, SECONDS).blockIfQueueFull(true)
        .batcherBuilder(BatcherBuilder.KEY_BASED).batchingMaxPublishDelay(1, SECONDS).create();

    var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    var sends = new ArrayList<Future<?>>();
    int each = messages / 2 / rounds;
    for (int index = 0; index < each * rounds; index++) {
      if (index % each == 0) {
        producer.flush();
        System.out.println("ready");
        input.readLine();
      } else if (index % each == each / 2) {
        System.out.println("sending");
      }
      byte[] number = Integer.toString(index / KEYS).getBytes(UTF_8);
      sends.add(producer.newMessage().key("java-" + index % KEYS).value(number).sendAsync());
    }
    for (var send : sends) {
      await(send);
    }
    eventuallyEqual("the messages that have come", messages, seen::total);
  }
}
