//! Each policy that has a route of its own, and how it is written there.

use std::sync::LazyLock;

use geminga_proto::v1::{Policies, Policy};
use geminga_proto::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::AutoScalePolicy;
use super::bodies::*;
use super::described::Described;
use super::rates::{DispatchRate, PublishRate, SubscribeRate};
use crate::frontend::http::numbers::Int;
use crate::frontend::http::reply::{Refusal, parse};

type Read = Box<dyn Fn(&Policies) -> Option<Value> + Send + Sync>;
type Write = Box<dyn Fn(Value) -> Result<Policies, Refusal> + Send + Sync>;

pub struct Row {
    pub policy: Policy,
    /// Its route below a namespace and below a topic, and its field in a namespace's whole body. Any
    /// of them may be empty.
    pub in_namespace: &'static str,
    pub in_topic: &'static str,
    pub field: &'static str,
    /// Whether that field is a map by the names of clusters.
    pub is_by_cluster: bool,
    /// What it reads as when it is not set, on a namespace and on a topic. `Null` is an empty answer.
    pub unset_in_namespace: Value,
    pub unset_in_topic: Value,
    pub read: Read,
    /// Nothing set in the result clears the policy.
    pub write: Write,
    pub body: Described,
}

fn row<B: Serialize + DeserializeOwned + ToSchema + 'static>(
    policy: Policy,
    [in_namespace, in_topic, field]: [&'static str; 3],
    read: fn(&Policies) -> Option<B>,
    write: fn(B, Policies) -> Result<Policies>,
) -> Row {
    Row {
        policy,
        in_namespace,
        in_topic,
        field,
        is_by_cluster: false,
        unset_in_namespace: Value::Null,
        unset_in_topic: Value::Null,
        read: Box::new(move |policies| read(policies).map(|body| json!(body))),
        write: Box::new(move |body| Ok(write(parse(body)?, Policies::default())?)),
        body: Described::of::<B>(),
    }
}

impl Row {
    fn by_cluster(self) -> Self {
        Self { is_by_cluster: true, ..self }
    }

    fn unset_as(self, in_namespace: Value, in_topic: Value) -> Self {
        Self { unset_in_namespace: in_namespace, unset_in_topic: in_topic, ..self }
    }
}

pub static TABLE: LazyLock<Vec<Row>> = LazyLock::new(|| {
    vec![
        row(
            Policy::Retention,
            ["retention", "retention", "retention_policies"],
            RetentionPolicies::of,
            RetentionPolicies::apply,
        ),
        row(
            Policy::Ttl,
            ["messageTTL", "messageTTL", "message_ttl_in_seconds"],
            |it| it.ttl_seconds.map(Int::from),
            |ttl, it| Ok(it.with_ttl(ttl.get("a TTL")?)),
        ),
        row(
            Policy::Deduplication,
            ["deduplication", "deduplicationEnabled", "deduplicationEnabled"],
            |it| it.deduplication,
            |enabled, it| Ok(it.with_deduplication(enabled)),
        ),
        row(
            Policy::InactiveTopics,
            ["inactiveTopicPolicies", "inactiveTopicPolicies", "inactive_topic_policies"],
            InactiveTopicPolicies::of,
            InactiveTopicPolicies::apply,
        ),
        row(
            Policy::SchemaCompatibility,
            [
                "schemaCompatibilityStrategy",
                "schemaCompatibilityStrategy",
                "schema_compatibility_strategy",
            ],
            |it| it.schema_compatibility.map(|_| it.schema_compatibility().name().to_owned()),
            |rule, it| {
                Ok(if rule == "UNDEFINED" {
                    it
                } else {
                    it.with_schema_compatibility(rule.parse()?)
                })
            },
        )
        .unset_as(json!("UNDEFINED"), Value::Null),
        row(
            Policy::SchemaCompatibility,
            ["schemaAutoUpdateCompatibilityStrategy", "", ""],
            old_rule_name,
            apply_old_rule_name,
        ),
        row(
            Policy::SchemaRequired,
            ["schemaValidationEnforced", "schemaValidationEnforced", "schema_validation_enforced"],
            |it| it.schema_required,
            |required, it| Ok(it.with_schema_required(required)),
        )
        .unset_as(json!(false), json!(false)),
        row(
            Policy::SchemaAutoUpdate,
            ["isAllowAutoUpdateSchema", "", "is_allow_auto_update_schema"],
            |it| it.schema_auto_update,
            |allow, it| Ok(it.with_schema_auto_update(allow)),
        ),
        row(
            Policy::AutoCreateTopics,
            ["autoTopicCreation", "", "autoTopicCreationOverride"],
            AutoTopicCreation::of,
            AutoTopicCreation::apply,
        ),
        row(
            Policy::AutoCreateSubscriptions,
            [
                "autoSubscriptionCreation",
                "autoSubscriptionCreation",
                "autoSubscriptionCreationOverride",
            ],
            |it| {
                it.auto_create_subscriptions.map(|allow| AutoSubscriptionCreation {
                    allow_auto_subscription_creation: allow,
                })
            },
            |body, it| Ok(it.with_auto_create_subscriptions(body.allow_auto_subscription_creation)),
        ),
        row(
            Policy::SubscriptionExpiry,
            [
                "subscriptionExpirationTime",
                "subscriptionExpirationTime",
                "subscription_expiration_time_minutes",
            ],
            |it| it.subscription_expiry_seconds.map(|seconds| Int::from(seconds.div_ceil(60))),
            |minutes, it| match u64::try_from(minutes.0) {
                Ok(minutes) => Ok(it.with_subscription_expiry(minutes.saturating_mul(60))),
                // Pulsar's text, which programs compare.
                Err(_) => Err(Error::invalid("Invalid value for subscription expiration time")),
            },
        ),
        row(
            Policy::EncryptionRequired,
            ["encryptionRequired", "", "encryption_required"],
            |it| it.encryption_required,
            |required, it| Ok(it.with_encryption_required(required)),
        )
        .unset_as(json!(false), json!(false)),
        row(
            Policy::Persistence,
            ["persistence", "persistence", "persistence"],
            PersistencePolicies::of,
            PersistencePolicies::apply,
        ),
        row(
            Policy::MaxMessageSize,
            ["", "maxMessageSize", ""],
            |it| it.max_message_size.map(Int::from),
            |size, it| Ok(it.with_max_message_size(size.get("a size")?)),
        ),
        row(
            Policy::MaxUnackedPerConsumer,
            [
                "maxUnackedMessagesPerConsumer",
                "maxUnackedMessagesOnConsumer",
                "max_unacked_messages_per_consumer",
            ],
            |it| it.max_unacked_per_consumer.map(Int::from),
            |count, it| Ok(it.with_max_unacked_per_consumer(count.get("the limit")?)),
        ),
        row(
            Policy::MaxUnackedPerSubscription,
            [
                "maxUnackedMessagesPerSubscription",
                "maxUnackedMessagesOnSubscription",
                "max_unacked_messages_per_subscription",
            ],
            |it| it.max_unacked_per_subscription.map(Int::from),
            |count, it| Ok(it.with_max_unacked_per_subscription(count.get("the limit")?)),
        ),
        row(
            Policy::DelayedDelivery,
            ["delayedDelivery", "delayedDelivery", "delayed_delivery_policies"],
            DelayedDeliveryPolicies::of,
            DelayedDeliveryPolicies::apply,
        ),
        row(
            Policy::DeduplicationSnapshot,
            [
                "deduplicationSnapshotInterval",
                "deduplicationSnapshotInterval",
                "deduplicationSnapshotIntervalSeconds",
            ],
            |it| it.deduplication_snapshot_seconds.map(|seconds| Interval(Some(seconds.into()))),
            |Interval(seconds), mut it| {
                it.deduplication_snapshot_seconds =
                    seconds.map(|it| it.get("an interval")).transpose()?;
                Ok(it)
            },
        ),
        row(
            Policy::DispatchRate,
            ["dispatchRate", "dispatchRate", "topicDispatchRate"],
            |it| it.dispatch_rate.map(DispatchRate::from),
            |rate, it| Ok(it.with_dispatch_rate(rate.try_into()?)),
        )
        .by_cluster(),
        row(
            Policy::SubscriptionDispatchRate,
            ["subscriptionDispatchRate"; 3],
            |it| it.subscription_dispatch_rate.map(DispatchRate::from),
            |rate, it| Ok(it.with_subscription_dispatch_rate(rate.try_into()?)),
        )
        .by_cluster(),
        row(
            Policy::ReplicatorDispatchRate,
            ["replicatorDispatchRate"; 3],
            |it| it.replicator_dispatch_rate.map(DispatchRate::from),
            |rate, it| Ok(it.with_replicator_dispatch_rate(rate.try_into()?)),
        )
        .by_cluster(),
        row(
            Policy::PublishRate,
            ["publishRate", "publishRate", "publishMaxMessageRate"],
            |it| it.publish_rate.map(PublishRate::from),
            |rate, mut it| {
                it.publish_rate = Some(rate.into());
                Ok(it)
            },
        )
        .by_cluster(),
        row(
            Policy::SubscribeRate,
            ["subscribeRate", "subscribeRate", "clusterSubscribeRate"],
            |it| it.subscribe_rate.map(SubscribeRate::from),
            |rate, it| Ok(it.with_subscribe_rate(rate.try_into()?)),
        )
        .by_cluster(),
        row(
            Policy::MaxProducers,
            ["maxProducersPerTopic", "maxProducers", "max_producers_per_topic"],
            |it| it.max_producers.map(Int::from),
            |most, it| Ok(it.with_max_producers(most.get("the limit")?)),
        ),
        row(
            Policy::MaxConsumers,
            ["maxConsumersPerTopic", "maxConsumers", "max_consumers_per_topic"],
            |it| it.max_consumers.map(Int::from),
            |most, it| Ok(it.with_max_consumers(most.get("the limit")?)),
        ),
        row(
            Policy::MaxConsumersPerSubscription,
            [
                "maxConsumersPerSubscription",
                "maxConsumersPerSubscription",
                "max_consumers_per_subscription",
            ],
            |it| it.max_consumers_per_subscription.map(Int::from),
            |most, it| Ok(it.with_max_consumers_per_subscription(most.get("the limit")?)),
        ),
        row(
            Policy::MaxSubscriptions,
            ["maxSubscriptionsPerTopic", "maxSubscriptionsPerTopic", "max_subscriptions_per_topic"],
            |it| it.max_subscriptions.map(Int::from),
            |most, it| Ok(it.with_max_subscriptions(most.get("the limit")?)),
        ),
        row(
            Policy::MaxTopics,
            ["maxTopicsPerNamespace", "", "max_topics_per_namespace"],
            |it| it.max_topics.map(Int::from),
            |most, it| match u64::try_from(most.0) {
                Ok(most) => Ok(it.with_max_topics(most)),
                // Pulsar's text, which programs compare.
                Err(_) => Err(Error::invalid("maxTopicsPerNamespace must be 0 or more")),
            },
        )
        .unset_as(json!(0), Value::Null),
        row(
            Policy::StorageQuota,
            ["storageQuota", "", ""],
            |it| it.storage_quota_bytes.map(Int::from),
            |most, it| Ok(it.with_storage_quota(most.get("a quota")?)),
        ),
        row(
            Policy::CompactionThreshold,
            ["compactionThreshold", "compactionThreshold", "compaction_threshold"],
            |it| it.compaction_threshold_bytes.map(Int::from),
            |most, it| Ok(it.with_compaction_threshold(most.get("a threshold")?)),
        ),
        // A topic has these three only together, in `offload.rs`. -1 clears a namespace's.
        row(
            Policy::OffloadThresholdBytes,
            ["offloadThreshold", "", "offload_threshold"],
            |it| it.offload_threshold_bytes.map(Int),
            |Int(bytes), it| {
                Ok(if bytes == -1 {
                    it
                } else {
                    it.with_offload_threshold_bytes(bytes.try_into().ok())
                })
            },
        )
        .unset_as(json!(-1), Value::Null),
        row(
            Policy::OffloadThresholdSeconds,
            ["offloadThresholdInSeconds", "", "offload_threshold_in_seconds"],
            |it| it.offload_threshold_seconds.map(Int),
            |Int(seconds), it| {
                Ok(if seconds == -1 {
                    it
                } else {
                    it.with_offload_threshold_seconds(seconds.try_into().ok())
                })
            },
        )
        .unset_as(json!(-1), Value::Null),
        row(
            Policy::OffloadDeletionLag,
            ["offloadDeletionLagMs", "", "offload_deletion_lag_ms"],
            |it| it.offload_deletion_lag_millis.map(Int::from),
            |millis, mut it| {
                it.offload_deletion_lag_millis = super::offload::lag(Some(millis));
                Ok(it)
            },
        ),
        // A topic's is among the routes for scalable topics.
        row(
            Policy::AutoScale,
            ["scalableTopicAutoScalePolicy", "", "scalableTopicAutoScalePolicy"],
            AutoScalePolicy::of,
            AutoScalePolicy::apply,
        ),
        row(
            Policy::ClassicClients,
            ["classicClients", "classicClients", ""],
            |it| it.classic_clients,
            |allow, it| Ok(it.with_classic_clients(allow)),
        ),
    ]
});
