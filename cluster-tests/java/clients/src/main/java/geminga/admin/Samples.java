package geminga.admin;

import org.apache.pulsar.common.policies.data.AutoSubscriptionCreationOverride;
import org.apache.pulsar.common.policies.data.AutoTopicCreationOverride;
import org.apache.pulsar.common.policies.data.BacklogQuota;
import org.apache.pulsar.common.policies.data.BacklogQuota.RetentionPolicy;
import org.apache.pulsar.common.policies.data.InactiveTopicDeleteMode;
import org.apache.pulsar.common.policies.data.InactiveTopicPolicies;
import org.apache.pulsar.common.policies.data.PersistencePolicies;

/** Values of policies. */
final class Samples {
  /** What the OpenMessaging benchmark sets. */
  static final PersistencePolicies THREE_COPIES = new PersistencePolicies(3, 3, 2, 1.0);

  static final AutoTopicCreationOverride NO_AUTOMATIC_TOPICS =
      AutoTopicCreationOverride.builder().allowAutoTopicCreation(false).build();
  static final AutoTopicCreationOverride AUTOMATIC_PLAIN_TOPICS =
      AutoTopicCreationOverride.builder()
          .allowAutoTopicCreation(true)
          .topicType("non-partitioned")
          .build();

  private Samples() {}

  static AutoTopicCreationOverride automaticPartitions(int count) {
    return AutoTopicCreationOverride.builder()
        .allowAutoTopicCreation(true)
        .topicType("partitioned")
        .defaultNumPartitions(count)
        .build();
  }

  static AutoSubscriptionCreationOverride automaticSubscriptions(boolean allowed) {
    return AutoSubscriptionCreationOverride.builder()
        .allowAutoSubscriptionCreation(allowed)
        .build();
  }

  /** A limit of -1 is none. */
  static BacklogQuota quota(long bytes) {
    return BacklogQuota.builder()
        .limitSize(bytes)
        .limitTime(-1)
        .retentionPolicy(RetentionPolicy.producer_exception)
        .build();
  }

  static InactiveTopicPolicies deleteWhenInactive(int seconds) {
    return new InactiveTopicPolicies(
        InactiveTopicDeleteMode.delete_when_no_subscriptions, seconds, true);
  }
}
