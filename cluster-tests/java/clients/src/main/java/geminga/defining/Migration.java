package geminga.defining;

import static geminga.support.Check.await;
import static geminga.support.Check.check;
import static geminga.support.Check.equal;
import static geminga.support.Check.refused;
import static java.util.concurrent.TimeUnit.SECONDS;

import geminga.support.Action;
import geminga.support.Cluster;
import geminga.support.Fixture;
import geminga.support.Scenario;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.util.List;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.PulsarClientException.NotAllowedException;
import org.apache.pulsar.client.api.PulsarClientException.TopicTerminatedException;

/** A topic that has become scalable refuses Pulsar's clients, and says why. */
public final class Migration extends Fixture {
  @Scenario
  public void newClientsAreRefused() throws Exception {
    admin.topics().createPartitionedTopic(topic, 2);
    fillBacklog(4);
    migrate(false, 204);

    for (String name : List.of(topic, partition(0))) {
      checkRefused("a producer of " + name, () -> producer().topic(name).create());
      checkRefused("a consumer of " + name, () -> consumerOf(name).subscribe());
    }
  }

  @Scenario
  public void attachedProducerBlocksItUnlessForced() throws Exception {
    Producer<String> producer = producer().sendTimeout(0, SECONDS).create();
    migrate(false, 409);
    producer.send("still welcome");

    migrate(true, 204);
    refused("a later send", TopicTerminatedException.class,
        () -> await(producer.sendAsync("too late")));
  }

  private static void checkRefused(String what, Action attach) {
    PulsarClientException refusal = refused(what, PulsarClientException.class, attach);
    check(refusal instanceof TopicTerminatedException || refusal instanceof NotAllowedException,
        what + " got no final refusal, but " + refusal);
    check(refusal.getMessage().contains("TopicMigrated:"), what + " was told only " + refusal);
  }

  /** The admin client has no call for this. */
  private void migrate(boolean force, int expectedStatus) throws Exception {
    String path = "/admin/v2/scalable/" + namespace + "/t/migrate?force=" + force;
    var request = HttpRequest.newBuilder(URI.create(Cluster.ADMIN_URL + path))
        .version(HttpClient.Version.HTTP_1_1)
        .POST(HttpRequest.BodyPublishers.noBody())
        .build();
    HttpResponse<String> response =
        await(HttpClient.newHttpClient().sendAsync(request, HttpResponse.BodyHandlers.ofString()));
    equal("the status of " + path + " " + response.body(), expectedStatus, response.statusCode());
  }
}
