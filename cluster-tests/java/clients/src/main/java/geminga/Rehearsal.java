package geminga;

import static geminga.support.Check.refused;
import static java.util.concurrent.TimeUnit.SECONDS;

import geminga.support.AvroRecords;
import java.net.InetAddress;
import java.net.ServerSocket;
import org.apache.pulsar.client.admin.PulsarAdmin;
import org.apache.pulsar.client.admin.PulsarAdminException;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.common.policies.data.Policies;

/**
 * Loads the classes that the other programs load as they start. The build runs it, and has the JVM
 * save them in an archive, from which they load much faster than from their jars.
 */
public final class Rehearsal {
  private Rehearsal() {}

  public static void main(String[] args) throws Exception {
    // There is no broker at build time. A port that never answers takes the clients far enough.
    try (var silent = new ServerSocket(0, 0, InetAddress.getByName("127.0.0.1"))) {
      String address = "127.0.0.1:" + silent.getLocalPort();
      var client = PulsarClient.builder()
          .serviceUrl("pulsar://" + address)
          .operationTimeout(1, SECONDS)
          .build();
      client.newProducer(Schema.generic(AvroRecords.PRICED)).topic("t").createAsync();
      client.newConsumer().topic("t").subscriptionName("s").subscribeAsync();
      var admin = PulsarAdmin.builder()
          .serviceHttpUrl("http://" + address)
          .requestTimeout(1, SECONDS)
          .build();
      refused("a call without an answer", PulsarAdminException.class,
          () -> admin.namespaces().createNamespace("public/none", new Policies()));
    }
    System.exit(0);
  }
}
