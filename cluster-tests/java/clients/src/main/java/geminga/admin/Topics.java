package geminga.admin;

import static geminga.support.Check.check;
import static geminga.support.Check.equal;
import static geminga.support.Check.refusedWithStatus;
import static geminga.support.Check.sameItems;
import static geminga.support.Messages.numbers;
import static geminga.support.Messages.take;
import static geminga.support.Messages.valuesOf;

import geminga.support.Cluster;
import geminga.support.Fixture;
import geminga.support.Scenario;
import java.net.URI;
import java.util.List;
import java.util.Map;
import org.apache.pulsar.client.admin.PulsarAdminException;

/** The lives of plain and partitioned topics. */
public final class Topics extends Fixture {
  @Scenario
  public void plainTopicComesAndGoes() throws Exception {
    admin.topics().createNonPartitionedTopic(topic);
    equal("the topics", List.of(topic), admin.topics().getList(namespace));
    equal("its partitions", 0, partitionCount());
    refusedWithStatus("a namesake", 409, () -> admin.topics().createNonPartitionedTopic(topic));

    admin.topics().delete(topic);
    equal("what is left", List.of(), admin.topics().getList(namespace));
    refusedWithStatus("its stats", 404, () -> admin.topics().getStats(topic));
  }

  @Scenario
  public void topicInUseIsDeletedOnlyByForce() throws Exception {
    consumer().subscribe();
    refusedWithStatus("a plain deletion", 412, () -> admin.topics().delete(topic));
    admin.topics().delete(topic, true);
  }

  @Scenario
  public void partitionedTopicComesAndGoes() throws Exception {
    admin.topics().createPartitionedTopic(topic, 2);
    equal("the partitioned", List.of(topic), admin.topics().getPartitionedTopicList(namespace));
    sameItems("the topics", List.of(partition(0), partition(1)), admin.topics().getList(namespace));
    refusedWithStatus("its deletion as a plain topic", 409, () -> admin.topics().delete(topic));

    admin.topics().deletePartitionedTopic(topic);
    equal("what is left", List.of(), admin.topics().getList(namespace));
  }

  @Scenario
  public void partitionedTopicGrowsWithItsSubscriptions() throws Exception {
    admin.topics().createPartitionedTopic(topic, 2);
    createSubscription();
    admin.topics().updatePartitionedTopic(topic, 4);
    equal("its partitions", 4, partitionCount());
    equal("a new one's subscriptions", List.of(SUBSCRIPTION),
        admin.topics().getSubscriptions(partition(3)));

    refusedWithStatus("shrinking", 422, () -> admin.topics().updatePartitionedTopic(topic, 3));
  }

  /** Scripts call it after each creation, whether or not a partition is missing. */
  @Scenario
  public void createMissedPartitionsLeavesAllInPlace() throws Exception {
    admin.topics().createPartitionedTopic(topic, 2);
    fillBacklog(4);
    admin.topics().createMissedPartitions(topic);
    sameItems("the topics", List.of(partition(0), partition(1)), admin.topics().getList(namespace));
    sameItems("the messages", numbers(0, 4), valuesOf(take(consumer().subscribe(), 4)));
  }

  @Scenario
  public void plainTopicHasProperties() throws Exception {
    admin.topics().createNonPartitionedTopic(topic, Map.of("team", "billing", "tier", "1"));
    changeProperties();
  }

  @Scenario
  public void partitionedTopicHasProperties() throws Exception {
    admin.topics().createPartitionedTopic(topic, 2, Map.of("team", "billing", "tier", "1"));
    changeProperties();
  }

  @Scenario
  public void lookUpNamesTheOwner() throws Exception {
    admin.topics().createNonPartitionedTopic(topic);
    String owner = URI.create(admin.lookups().lookupTopic(topic)).getAuthority();
    check(Cluster.SERVICE_URL.contains(owner), owner + " is not in " + Cluster.SERVICE_URL);
  }

  private void changeProperties() throws Exception {
    equal("at first", Map.of("team", "billing", "tier", "1"), admin.topics().getProperties(topic));
    admin.topics().updateProperties(topic, Map.of("tier", "2", "zone", "eu"));
    admin.topics().removeProperties(topic, "team");
    equal("at last", Map.of("tier", "2", "zone", "eu"), admin.topics().getProperties(topic));
  }

  private int partitionCount() throws PulsarAdminException {
    return admin.topics().getPartitionedTopicMetadata(topic).partitions;
  }
}
