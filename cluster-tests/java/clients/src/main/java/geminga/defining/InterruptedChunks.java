package geminga.defining;

import static geminga.support.Check.check;
import static geminga.support.Check.equal;
import static geminga.support.Check.eventuallyEqual;
import static geminga.support.Messages.next;
import static geminga.support.Messages.noise;
import static geminga.support.Messages.sendAll;
import static java.util.concurrent.TimeUnit.SECONDS;

import geminga.support.Cluster;
import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.List;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;

/** A chunked message whose connection breaks halfway, with deduplication off. */
public final class InterruptedChunks extends Fixture {
  private static final byte[] LARGE = noise(4_000_000, 1);
  private static final byte[] MARKER = {1};

  @Scenario
  public void producerReconnectsHalfway() throws Exception {
    createSubscription();
    try (var proxy = CuttingProxy.start(); var interrupted = clientThrough(proxy)) {
      proxy.cutOnceAfter(LARGE.length / 2);
      send(interrupted);
      check(proxy.hasCut(), "the connection was never cut");
    }
    equal("the backlog", 2L, subscriptionStats().getMsgBacklog());
    receiveAndAck(client);
  }

  @Scenario
  public void consumerReconnectsHalfway() throws Exception {
    createSubscription();
    send(client);
    try (var proxy = CuttingProxy.start(); var interrupted = clientThrough(proxy)) {
      proxy.cutOnceAfter(LARGE.length / 2);
      receiveAndAck(interrupted);
      check(proxy.hasCut(), "the connection was never cut");
    }
  }

  private void send(PulsarClient sending) throws Exception {
    var builder = sending.newProducer().topic(topic).enableBatching(false).enableChunking(true);
    sendAll(builder.sendTimeout(0, SECONDS).create(), List.of(LARGE, MARKER));
  }

  private void receiveAndAck(PulsarClient receiving) throws Exception {
    var consumer = receiving.newConsumer().topic(topic).subscriptionName(SUBSCRIPTION).subscribe();
    for (byte[] expected : List.of(LARGE, MARKER)) {
      Message<byte[]> message = next(consumer);
      equal("the next message", expected, message.getData());
      consumer.acknowledge(message);
    }
    eventuallyEqual("the backlog", 0L, () -> subscriptionStats().getMsgBacklog());
  }

  private static PulsarClient clientThrough(CuttingProxy proxy) throws PulsarClientException {
    return Cluster.clientOf(Cluster.SERVICE_URL).socks5ProxyAddress(proxy.address()).build();
  }
}
