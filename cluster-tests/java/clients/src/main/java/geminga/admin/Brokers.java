package geminga.admin;

import static geminga.support.Check.check;
import static geminga.support.Check.equal;
import static geminga.support.Check.refusedWithStatus;
import static geminga.support.Check.sameItems;

import geminga.support.Cluster;
import geminga.support.Fixture;
import geminga.support.Scenario;
import java.util.List;
import org.apache.pulsar.client.admin.PulsarAdmin;
import org.apache.pulsar.common.policies.data.ClusterData;

/** What the cluster says of itself. */
public final class Brokers extends Fixture {
  @Scenario
  public void clusterIsListedAndDescribed() throws Exception {
    equal("the clusters", List.of(Cluster.NAME), admin.clusters().getClusters());
    ClusterData cluster = admin.clusters().getCluster(Cluster.NAME);
    // Its addresses are right if clients can use them.
    try (var other = Cluster.clientOf(cluster.getBrokerServiceUrl()).build()) {
      other.newProducer().topic(topic).create();
    }
    try (var other = PulsarAdmin.builder().serviceHttpUrl(cluster.getServiceUrl()).build()) {
      equal("the topics", List.of(topic), other.topics().getList(namespace));
    }
    refusedWithStatus("an unknown cluster", 404, () -> admin.clusters().getCluster("elsewhere"));
  }

  @Scenario
  public void everyNodeIsListed() throws Exception {
    List<String> brokers = admin.brokers().getActiveBrokers(Cluster.NAME);
    equal("the count of " + brokers, Cluster.nodeCount(), brokers.size());
    sameItems("the list without a cluster's name", brokers, admin.brokers().getActiveBrokers());
  }

  @Scenario
  public void leaderIsOneOfTheNodes() throws Exception {
    String leader = admin.brokers().getLeaderBroker().getBrokerId();
    List<String> brokers = admin.brokers().getActiveBrokers(Cluster.NAME);
    check(brokers.contains(leader), "the leader, " + leader + ", is not among " + brokers);
  }

  @Scenario
  public void versionIsPlainText() throws Exception {
    String version = admin.brokers().getVersion();
    check(version.matches("[^\"{]*\\d+\\.\\d+\\.\\d+[^\"]*"), "the version is " + version);
  }
}
