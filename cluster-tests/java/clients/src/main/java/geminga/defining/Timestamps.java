package geminga.defining;

import static geminga.support.Check.between;
import static geminga.support.Check.equal;
import static geminga.support.Messages.next;

import geminga.support.Clock;
import geminga.support.Harness;
import geminga.support.Scenario;
import org.apache.pulsar.client.admin.PulsarAdminException;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.common.policies.data.TopicStats;

/** When a topic was created and last published to, as its stats say. */
public final class Timestamps extends ClosingFixture {
  private record Times(long creation, long lastPublish) {
    Times(TopicStats stats) {
      this(stats.getTopicCreationTimeStamp(), stats.getLastPublishTimeStamp());
    }
  }

  @Scenario
  public void bothOutlastIdleCloseAndKill() throws Exception {
    long before = Clock.now();
    admin.topics().createNonPartitionedTopic(topic);
    long creation = times().creation();
    between("the creation", before, Clock.boundary(), creation);
    equal("before any message", new Times(creation, 0), times());

    Times published = new Times(creation, publishTo(topic));
    equal("after a message", published, times());
    waitUntilClosed(topic);
    equal("once closed", published, times());

    // The producer keeps the topic loaded, so its owner dies without having closed it.
    final Producer<String> producer = producer().create();
    published = new Times(creation, publishTo(topic));
    Harness.killOwnerOf(topic);
    Harness.waitForAllNodes();
    equal("after the kill", published, times());
    producer.close();
  }

  @Scenario
  public void partitionedTopicGivesItsLatestPublish() throws Exception {
    long before = Clock.now();
    admin.topics().createPartitionedTopic(topic, 2);
    long creation = times(partition(0)).creation();
    between("the creation", before, Clock.boundary(), creation);

    long earlier = publishTo(partition(1));
    long later = publishTo(partition(0));
    equal("one partition's", new Times(creation, earlier), times(partition(1)));
    equal("the whole topic's", new Times(creation, later),
        new Times(admin.topics().getPartitionedStats(topic, false)));
  }

  @Scenario
  public void topicThatIsMadeAgainStartsAfresh() throws Exception {
    publishTo(topic);
    admin.topics().delete(topic);
    long deleted = Clock.boundary();
    admin.topics().createNonPartitionedTopic(topic);
    between("the creation", deleted, Clock.now(), times().creation());
    equal("the last publish", 0L, times().lastPublish());
  }

  /** Returns the message's publish time, which no earlier one shares. */
  private long publishTo(String name) throws Exception {
    Clock.boundary();
    try (var reader = reader().topic(name).startMessageId(MessageId.latest).create();
        var producer = producer().topic(name).create()) {
      producer.send("now");
      return next(reader).getPublishTime();
    }
  }

  private Times times() throws PulsarAdminException {
    return times(topic);
  }

  private Times times(String name) throws PulsarAdminException {
    return new Times(admin.topics().getStats(name));
  }
}
