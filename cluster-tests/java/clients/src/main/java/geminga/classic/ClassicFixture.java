package geminga.classic;

import static geminga.support.Check.equal;

import geminga.support.Cluster;
import geminga.support.Fixture;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;

/** A namespace that serves classic clients. Their admin client has no calls for that. */
abstract class ClassicFixture extends Fixture {
  private static final HttpClient HTTP = HttpClient.newHttpClient();

  final void serveClassicClients() throws Exception {
    call("POST", "namespaces/" + namespace + "/classicClients", "true");
  }

  final void createScalable(int segments) throws Exception {
    serveClassicClients();
    call("PUT", "scalable/" + namespace + "/t?numInitialSegments=" + segments, "");
  }

  /** Such as {@code split/0} or {@code migrate}. */
  final void reshape(String change) throws Exception {
    call("POST", "scalable/" + namespace + "/t/" + change, "");
  }

  private static void call(String method, String path, String body) throws Exception {
    var request = HttpRequest.newBuilder(URI.create(Cluster.ADMIN_URL + "/admin/v2/" + path))
        .version(HttpClient.Version.HTTP_1_1)
        .method(method, BodyPublishers.ofString(body));
    var answer = HTTP.send(request.build(), BodyHandlers.ofString());
    equal(path + ": " + answer.body(), 204, answer.statusCode());
  }
}
