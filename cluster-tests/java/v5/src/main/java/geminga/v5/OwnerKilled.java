package geminga.v5;

import static geminga.support.Check.equal;

import geminga.support.Harness;
import geminga.support.Scenario;

/** A kill -9 of each segment's owner, under deduplication. */
public final class OwnerKilled extends Fixture {
  @Scenario
  public void nothingIsLostStoredTwiceOrOutOfOrder() throws Exception {
    admin.namespaces().setDeduplicationStatus(namespace, true);
    topics.createScalableTopic(topic, 2);
    queue().subscribe().close();
    for (int member = 0; member < 3; member++) {
      follow(stream().subscribe());
    }
    var producer = producer().sendTimeout(DEADLINE).create();
    for (int segment = 0; segment < 2; segment++) {
      String name = regular + "-partition-" + segment;
      sendDuring(producer, () -> Harness.killOwnerOf(name));
      Harness.waitForAllNodes();
    }
    send(producer, 1);
    awaitAllInOrder();
    equal("the messages that are stored", (long) sent(), backlog("queue"));
  }
}
