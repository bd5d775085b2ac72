//! Making and combining policies.

use crate::v1::policies::backlog_quota::Action;
use crate::v1::policies::inactive_topics::Mode;
use crate::v1::policies::{
    AutoCreateTopics, AutoScale, BacklogQuota, DelayedDelivery, InactiveTopics, Rate, Retention,
    SchemaCompatibility, SubscribeRate,
};
use crate::v1::{Policies, Policy};

/// Ties each field to its value of [`Policy`]. It does not compile if either is left out.
macro_rules! fields {
    ($($field:ident: $policy:ident,)*) => {
        impl Policies {
            /// Fills in the policies that are unset here from `fallback`.
            pub fn or(self, fallback: Self) -> Self {
                Self { $($field: self.$field.or(fallback.$field),)* }
            }

            /// Unsets one policy.
            pub fn without(mut self, policy: Policy) -> Self {
                match policy {
                    $(Policy::$policy => self.$field = None,)*
                    Policy::Unspecified => {}
                }
                self
            }
        }
    };
}

fields! {
    retention: Retention,
    ttl_seconds: Ttl,
    backlog_bytes: BacklogBytes,
    backlog_seconds: BacklogSeconds,
    deduplication: Deduplication,
    schema_compatibility: SchemaCompatibility,
    inactive_topics: InactiveTopics,
    auto_scale: AutoScale,
    auto_create_topics: AutoCreateTopics,
    auto_create_subscriptions: AutoCreateSubscriptions,
    subscription_expiry_seconds: SubscriptionExpiry,
    encryption_required: EncryptionRequired,
    schema_required: SchemaRequired,
    schema_auto_update: SchemaAutoUpdate,
    persistence: Persistence,
    max_message_size: MaxMessageSize,
    max_unacked_per_consumer: MaxUnackedPerConsumer,
    max_unacked_per_subscription: MaxUnackedPerSubscription,
    delayed_delivery: DelayedDelivery,
    deduplication_snapshot_seconds: DeduplicationSnapshot,
    classic_clients: ClassicClients,
    dispatch_rate: DispatchRate,
    subscription_dispatch_rate: SubscriptionDispatchRate,
    publish_rate: PublishRate,
    subscribe_rate: SubscribeRate,
    max_producers: MaxProducers,
    max_consumers: MaxConsumers,
    max_consumers_per_subscription: MaxConsumersPerSubscription,
    max_subscriptions: MaxSubscriptions,
    max_topics: MaxTopics,
    storage_quota_bytes: StorageQuota,
    compaction_threshold_bytes: CompactionThreshold,
    offload_threshold_bytes: OffloadThresholdBytes,
    offload_threshold_seconds: OffloadThresholdSeconds,
    offload_deletion_lag_millis: OffloadDeletionLag,
    replicator_dispatch_rate: ReplicatorDispatchRate,
}

impl Policies {
    /// Keeps messages that no subscription needs, up to this age and size. `None` is no limit.
    pub fn with_retention(self, seconds: Option<u64>, bytes: Option<u64>) -> Self {
        Self { retention: Some(Retention { seconds, bytes }), ..self }
    }

    /// Acks messages on every subscription once they are this old. 0 is never.
    pub fn with_ttl(self, seconds: u64) -> Self {
        Self { ttl_seconds: Some(seconds), ..self }
    }

    /// Takes `action` when a partition's backlog is over this many bytes.
    pub fn with_backlog_bytes(self, limit: u64, action: Action) -> Self {
        Self { backlog_bytes: Some(BacklogQuota { limit, action: action.into() }), ..self }
    }

    /// Takes `action` when a partition's backlog is over this many seconds old.
    pub fn with_backlog_seconds(self, limit: u64, action: Action) -> Self {
        Self { backlog_seconds: Some(BacklogQuota { limit, action: action.into() }), ..self }
    }

    /// Sets the rule that a new schema version must satisfy.
    pub fn with_schema_compatibility(self, rule: SchemaCompatibility) -> Self {
        Self { schema_compatibility: Some(rule.into()), ..self }
    }

    /// Sets when an inactive topic is deleted. With no `delete`, it never is. With no `seconds`,
    /// the node's setting says what counts as inactive.
    pub fn with_inactive_topics(self, delete: Option<Mode>, seconds: Option<u64>) -> Self {
        let policy = InactiveTopics {
            delete: delete.is_some(),
            mode: delete.unwrap_or_default().into(),
            max_inactive_seconds: seconds,
        };
        Self { inactive_topics: Some(policy), ..self }
    }

    /// Has a scalable topic split its hot segments and merge its cold neighbours, keeping the
    /// number of active ones within `segments`. The two rates are in messages a second.
    pub fn with_auto_scale(
        self,
        segments: std::ops::RangeInclusive<u32>,
        split_above: u64,
        merge_below: u64,
        cooldown_seconds: u64,
    ) -> Self {
        let (min_segments, max_segments) = segments.into_inner();
        Self {
            auto_scale: Some(AutoScale {
                min_segments,
                max_segments,
                split_above,
                merge_below,
                cooldown_seconds,
                ..AutoScale::default()
            }),
            ..self
        }
    }

    /// Sets whether clients from before Pulsar 5 may use a scalable topic.
    pub fn with_classic_clients(self, allow: bool) -> Self {
        Self { classic_clients: Some(allow), ..self }
    }

    /// Sets whether resends over Pulsar's protocol are dropped. The SDK's always are.
    pub fn with_deduplication(self, enabled: bool) -> Self {
        Self { deduplication: Some(enabled), ..self }
    }

    /// Sets how many partitions a topic gets at its first use, with 0 for a plain topic. With
    /// `None`, only an admin creates topics.
    pub fn with_auto_create_topics(self, partitions: Option<u32>) -> Self {
        let policy = AutoCreateTopics {
            allow: partitions.is_some(),
            partitions: partitions.unwrap_or(0),
            names_no_type: false,
        };
        Self { auto_create_topics: Some(policy), ..self }
    }

    /// Sets whether a consumer may create its subscription. Readers are always admitted.
    pub fn with_auto_create_subscriptions(self, allow: bool) -> Self {
        Self { auto_create_subscriptions: Some(allow), ..self }
    }

    /// Deletes a subscription, with its backlog, once it has had no consumer for this long. 0 is
    /// never.
    pub fn with_subscription_expiry(self, seconds: u64) -> Self {
        Self { subscription_expiry_seconds: Some(seconds), ..self }
    }

    /// Refuses producers that do not encrypt their payloads. The SDK's do not.
    pub fn with_encryption_required(self, required: bool) -> Self {
        Self { encryption_required: Some(required), ..self }
    }

    /// Refuses producers that declare no schema, once the topic has one. The SDK's declare none.
    pub fn with_schema_required(self, required: bool) -> Self {
        Self { schema_required: Some(required), ..self }
    }

    /// Sets whether clients may add schema versions. An upload by an admin always may.
    pub fn with_schema_auto_update(self, allow: bool) -> Self {
        Self { schema_auto_update: Some(allow), ..self }
    }

    /// Limits the size of an entry's payload, within `broker.max_message_size`. 0 is no limit.
    pub fn with_max_message_size(self, bytes: u64) -> Self {
        Self { max_message_size: Some(bytes), ..self }
    }

    /// Limits the unacked messages of a Shared or Key_Shared consumer, on each partition. 0 is no
    /// limit.
    pub fn with_max_unacked_per_consumer(self, messages: u64) -> Self {
        Self { max_unacked_per_consumer: Some(messages), ..self }
    }

    /// Limits the unacked messages of a Shared or Key_Shared subscription, on each partition. 0 is
    /// no limit.
    pub fn with_max_unacked_per_subscription(self, messages: u64) -> Self {
        Self { max_unacked_per_subscription: Some(messages), ..self }
    }

    /// Sets whether delayed messages are held back, and the longest delay that is accepted. A
    /// `max_delay_millis` of 0 is no limit.
    pub fn with_delayed_delivery(self, enabled: bool, max_delay_millis: u64) -> Self {
        let policy = DelayedDelivery { enabled, tick_millis: 1, max_delay_millis };
        Self { delayed_delivery: Some(policy), ..self }
    }

    /// Limits what all of a partition's subscriptions together are sent.
    pub fn with_dispatch_rate(self, rate: Rate) -> Self {
        Self { dispatch_rate: Some(rate), ..self }
    }

    /// Limits what each subscription is sent of a partition.
    pub fn with_subscription_dispatch_rate(self, rate: Rate) -> Self {
        Self { subscription_dispatch_rate: Some(rate), ..self }
    }

    /// Limits what each other cluster is sent of a partition.
    pub fn with_replicator_dispatch_rate(self, rate: Rate) -> Self {
        Self { replicator_dispatch_rate: Some(rate), ..self }
    }

    /// Limits what all of a partition's producers together send in a second. `None` and 0 are no
    /// limit.
    pub fn with_publish_rate(self, messages: Option<u64>, bytes: Option<u64>) -> Self {
        Self { publish_rate: Some(Rate::new(messages, bytes, 1)), ..self }
    }

    /// Limits how often one consumer may attach to a partition.
    pub fn with_subscribe_rate(self, rate: SubscribeRate) -> Self {
        Self { subscribe_rate: Some(rate), ..self }
    }

    /// Limits the producers of each partition. 0 is no limit.
    pub fn with_max_producers(self, count: u64) -> Self {
        Self { max_producers: Some(count), ..self }
    }

    /// Limits the consumers of each partition. 0 is no limit.
    pub fn with_max_consumers(self, count: u64) -> Self {
        Self { max_consumers: Some(count), ..self }
    }

    /// Limits the consumers of each subscription, on each partition. 0 is no limit.
    pub fn with_max_consumers_per_subscription(self, count: u64) -> Self {
        Self { max_consumers_per_subscription: Some(count), ..self }
    }

    /// Limits a topic's subscriptions. Readers do not count, and 0 is no limit.
    pub fn with_max_subscriptions(self, count: u64) -> Self {
        Self { max_subscriptions: Some(count), ..self }
    }

    /// Limits a namespace's topics. Each partition counts, and 0 is no limit.
    pub fn with_max_topics(self, count: u64) -> Self {
        Self { max_topics: Some(count), ..self }
    }

    /// Limits what a namespace stores. Over the limit, sends fail as `QuotaExceeded`. Only a
    /// super-user may change it, and 0 is no limit.
    pub fn with_storage_quota(self, bytes: u64) -> Self {
        Self { storage_quota_bytes: Some(bytes), ..self }
    }

    /// Compacts a partition once more than this has been published since its last compaction. 0 is
    /// never.
    pub fn with_compaction_threshold(self, bytes: u64) -> Self {
        Self { compaction_threshold_bytes: Some(bytes), ..self }
    }

    /// Offloads all closed ledgers but each partition's newest `bytes`. `None` is never.
    pub fn with_offload_threshold_bytes(self, bytes: Option<u64>) -> Self {
        Self { offload_threshold_bytes: Some(threshold(bytes)), ..self }
    }

    /// Offloads a ledger once it has been closed for this long. `None` is never.
    pub fn with_offload_threshold_seconds(self, seconds: Option<u64>) -> Self {
        Self { offload_threshold_seconds: Some(threshold(seconds)), ..self }
    }

    /// Sets how long the nodes keep their copies of an offloaded ledger.
    pub fn with_offload_deletion_lag(self, lag: std::time::Duration) -> Self {
        Self {
            offload_deletion_lag_millis: Some(lag.as_millis().try_into().unwrap_or(u64::MAX)),
            ..self
        }
    }
}

fn threshold(limit: Option<u64>) -> i64 {
    limit.and_then(|it| it.try_into().ok()).unwrap_or(-1)
}

impl Rate {
    /// A limit on the messages and the bytes in each period. `None` and 0 are no limit.
    pub fn new(messages: Option<u64>, bytes: Option<u64>, period_seconds: u32) -> Self {
        Self { messages, bytes, period_seconds, is_relative: false }
    }

    /// Makes a dispatch rate count on top of what has lately been published in a period.
    pub fn relative(self, is_relative: bool) -> Self {
        Self { is_relative, ..self }
    }
}

impl SubscribeRate {
    /// A limit on the attachments in each period. `None` and 0 are no limit.
    pub fn new(attachments: Option<u64>, period_seconds: u32) -> Self {
        Self { attachments, period_seconds }
    }
}

impl BacklogQuota {
    /// A `limit` that is never reached. With it, a topic escapes its namespace's quota.
    pub const UNLIMITED: u64 = u64::MAX;
}

impl SchemaCompatibility {
    const PREFIX: &str = "SCHEMA_COMPATIBILITY_";

    /// Pulsar's name for it, such as `FULL`.
    pub fn name(self) -> &'static str {
        &self.as_str_name()[Self::PREFIX.len()..]
    }

    /// Whether it holds against every earlier version, and not only the latest.
    pub fn is_transitive(self) -> bool {
        matches!(self, Self::FullTransitive | Self::BackwardTransitive | Self::ForwardTransitive)
    }
}

impl std::str::FromStr for SchemaCompatibility {
    type Err = crate::Error;

    fn from_str(name: &str) -> crate::Result<Self> {
        let expected = "schema compatibility must be FULL, BACKWARD or FORWARD, each perhaps with _TRANSITIVE, or ALWAYS_COMPATIBLE or ALWAYS_INCOMPATIBLE";
        Self::from_str_name(&format!("{}{}", Self::PREFIX, name.to_uppercase()))
            .ok_or_else(|| crate::Error::invalid(expected))
    }
}
