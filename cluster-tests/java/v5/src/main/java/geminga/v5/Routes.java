package geminga.v5;

import static geminga.support.Check.check;
import static geminga.support.Check.equal;
import static geminga.support.Check.eventually;
import static geminga.support.Check.refusedWithStatus;

import geminga.support.Scenario;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.pulsar.common.policies.data.AuthAction;
import org.apache.pulsar.common.policies.data.AutoScalePolicyOverride;
import org.apache.pulsar.common.policies.data.RetentionPolicies;
import org.apache.pulsar.common.policies.data.ScalableSubscriptionType;

/** The admin client's calls on scalable topics. */
public final class Routes extends Fixture {
  @Scenario
  public void topicsAreCreatedListedReshapedAndDeleted() throws Exception {
    topics.createScalableTopic(topic, 2, Map.of("a", "1", "b", "x=y"));
    topics.createScalableTopic(topic + "2", 1, Map.of("a", "1"));
    refusedWithStatus("a second", 409, () -> topics.createScalableTopic(topic, 1));
    equal("those with both properties", List.of(topic),
        topics.listScalableTopicsByProperties(namespace, Map.of("a", "1", "b", "x=y")));
    topics.mergeSegments(topic, 0, 1);
    topics.rebucketSegment(topic, 2, 8);
    refusedWithStatus("splitting a sealed one", 412, () -> topics.splitSegment(topic, 2));
    var metadata = topics.getMetadata(topic);
    equal("the epoch", 2L, metadata.getEpoch());
    equal("the parents", List.of(0L, 1L), metadata.getSegments().get(2L).getParentIds());
    var newest = topics.getStats(topic).getLayout().getSegments().get(3L);
    equal("the buckets", 8, newest.getEntryBuckets());
    equal("the name", "segment://" + namespace + "/t/0000-ffff-3", newest.getName());
    equal("the seal", true, topics.getSegmentStats(topic, 2).getTerminated());

    topics.grantPermission(topic, "role", Set.of(AuthAction.consume));
    equal("the grants", Map.of("role", Set.of(AuthAction.consume)), topics.getPermissions(topic));
    topics.revokePermissions(topic, "role");
    equal("the grants", Map.of(), topics.getPermissions(topic));
    topics.deleteScalableTopic(topic, false);
    refusedWithStatus("its layout", 404, () -> topics.getMetadata(topic));
  }

  @Scenario
  public void subscriptionsAreCreatedMovedClearedAndDeleted() throws Exception {
    final String name = "a b+c";
    admin.namespaces().setRetention(namespace, new RetentionPolicies(-1, -1));
    var producer = producer().create();
    send(producer, 1);
    topics.splitSegment(topic, 0);
    send(producer, 2);
    topics.createSubscription(topic, name, ScalableSubscriptionType.STREAM);
    topics.createSubscription(topic, name, ScalableSubscriptionType.STREAM);
    equal("the backlog in the active segments", 2L * KEYS, backlog(name));
    topics.seekSubscription(topic, name, 0);
    equal("the backlog from the start", 3L * KEYS, backlog(name));
    topics.clearBacklog(topic, name);
    equal("the cleared backlog", 0L, backlog(name));
    topics.deleteSubscription(topic, name);
    equal("the subscriptions", Map.of(), topics.getStats(topic).getSubscriptions());
  }

  @Scenario
  public void statsShowEachClientOnceWithItsSegments() throws Exception {
    topics.createScalableTopic(topic, 2);
    stream().consumerName("c").subscribe();
    queue().subscribe();
    send(producer().producerName("p").create(), 1);
    var stats = eventually("a rate", () -> topics.getStats(topic), it -> it.getByteRateIn() > 0);
    equal("the producers", List.of("p"),
        stats.getProducers().stream().map(it -> it.getProducerName()).toList());
    equal("the type", ScalableSubscriptionType.QUEUE,
        stats.getSubscriptions().get("queue").getType());
    var subscription = stats.getSubscriptions().get(SUBSCRIPTION);
    equal("the type", ScalableSubscriptionType.STREAM, subscription.getType());
    var consumer = subscription.getConsumers().get(0);
    equal("the consumer", List.of("c", true, List.of(0L, 1L)),
        List.of(consumer.getConsumerName(), consumer.isConnected(), consumer.getSegmentIds()));
    var segment = topics.getSegmentStats(topic, 1);
    equal("the segment's backlog", subscription.getSegments().get(1L).getMsgBacklog(),
        segment.getSubscriptions().get(SUBSCRIPTION).getMsgBacklog());
    check(segment.getStorageSize() > 0 && !segment.getOwnerBroker().isEmpty(), "" + segment);
  }

  @Scenario
  public void autoScalePoliciesAreReadBackAndCombinedFieldByField() throws Exception {
    topics.createScalableTopic(topic, 1);
    equal("no policy", null, topics.getAutoScalePolicy(topic));
    var inherited = AutoScalePolicyOverride.builder()
        .splitCooldownSeconds(1L).mergeMsgRateInThreshold(5.0).build();
    admin.namespaces().setScalableTopicAutoScalePolicy(namespace, inherited);
    var own = AutoScalePolicyOverride.builder()
        .enabled(true).minSegments(2).splitMsgRateInThreshold(50.0).build();
    topics.setAutoScalePolicy(topic, own);
    equal("the topic's", own, topics.getAutoScalePolicy(topic));
    equal("the namespace's", inherited,
        admin.namespaces().getScalableTopicAutoScalePolicy(namespace));
    eventually("a split", () -> topics.getMetadata(topic), it -> it.getNextSegmentId() == 3);
    equal("the layout's", own, topics.getMetadata(topic).getAutoScalePolicy());
    topics.removeAutoScalePolicy(topic);
    equal("no policy", null, topics.getAutoScalePolicy(topic));
  }
}
