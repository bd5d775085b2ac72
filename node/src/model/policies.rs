//! The table of policies. The command line lists and clears what is declared here, and every
//! change is validated by it. Tests hold the gRPC fields, the flags and the REST routes to it.

use geminga_proto::v1::policies::backlog_quota::Action;
use geminga_proto::v1::policies::inactive_topics::Mode;
use geminga_proto::v1::policies::{
    AutoCreateTopics, BacklogQuota, DelayedDelivery, InactiveTopics, Persistence, Rate, Retention,
    SchemaCompatibility, SubscribeRate,
};
use geminga_proto::v1::{Policies, Policy};
use geminga_proto::{Error, Result};
use geminga_raft::FeatureLevel;

use super::{auto_scale, check_partitions};

/// Pulsar's default.
pub const SUBSCRIBE_PERIOD_SECONDS: u32 = 30;

pub struct Declaration {
    pub policy: Policy,
    /// On the command line.
    pub name: &'static str,
    /// The ways to set it with `set-policies`. Together they use all of its flags.
    pub examples: &'static [&'static str],
    /// Below a namespace's or a topic's path in the REST API.
    #[cfg_attr(not(test), expect(dead_code, reason = "a test holds the routes to it"))]
    pub routes: &'static [&'static str],
    /// `None` if it is not set.
    pub describe: fn(&Policies) -> Option<String>,
    check: fn(&Policies) -> Result<()>,
}

pub const ALL: &[Declaration] = &[
    Declaration {
        policy: Policy::Retention,
        name: "retention",
        examples: &["--retention-seconds 3600 --retention-bytes 1000000", "--retain-all"],
        routes: &["retention"],
        describe: |it| it.retention.map(describe_retention),
        check: any_value,
    },
    Declaration {
        policy: Policy::Ttl,
        name: "ttl",
        examples: &["--ttl-seconds 3600"],
        routes: &["messageTTL"],
        describe: |it| it.ttl_seconds.map(|ttl| format!("{ttl} seconds")),
        check: any_value,
    },
    Declaration {
        policy: Policy::InactiveTopics,
        name: "inactive-topics",
        examples: &["--delete-inactive caught-up --max-inactive-seconds 600"],
        routes: &["inactiveTopicPolicies"],
        describe: |it| it.inactive_topics.map(describe_inactive_topics),
        check: |it| it.inactive_topics.map_or(Ok(()), check_inactive_topics),
    },
    Declaration {
        policy: Policy::AutoScale,
        name: "auto-scale",
        examples: &[
            "--split-above 5000 --merge-below 100 --min-segments 2 --max-segments 8 --cooldown-seconds 30",
            "--split-above-bytes 50000000 --merge-below-bytes 5000000 --merge-cooldown-seconds 300 --merge-window-seconds 300",
            "--split-above-dispatched 50000 --merge-below-dispatched 5000 --split-above-dispatched-bytes 250000000 --merge-below-dispatched-bytes 25000000",
        ],
        routes: &["scalableTopicAutoScalePolicy"],
        describe: |it| it.auto_scale.map(auto_scale::describe),
        check: |it| it.auto_scale.map_or(Ok(()), auto_scale::check),
    },
    Declaration {
        policy: Policy::BacklogBytes,
        name: "backlog-bytes",
        examples: &["--backlog-bytes 1000000 --backlog-action evict"],
        routes: &["backlogQuota", "backlogQuotaMap"],
        describe: |it| it.backlog_bytes.map(describe_quota),
        check: |it| it.backlog_bytes.map_or(Ok(()), check_quota),
    },
    Declaration {
        policy: Policy::BacklogSeconds,
        name: "backlog-seconds",
        examples: &["--backlog-seconds 3600 --backlog-action fail"],
        routes: &["backlogQuota", "backlogQuotaMap"],
        describe: |it| it.backlog_seconds.map(describe_quota),
        check: |it| it.backlog_seconds.map_or(Ok(()), check_quota),
    },
    Declaration {
        policy: Policy::Deduplication,
        name: "deduplication",
        examples: &["--deduplication true"],
        routes: &["deduplication", "deduplicationEnabled"],
        describe: |it| it.deduplication.map(|is_enabled| is_enabled.to_string()),
        check: any_value,
    },
    Declaration {
        policy: Policy::SchemaCompatibility,
        name: "schema-compatibility",
        examples: &["--schema-compatibility BACKWARD"],
        routes: &["schemaCompatibilityStrategy", "schemaAutoUpdateCompatibilityStrategy"],
        describe: |it| it.schema_compatibility.map(|_| it.schema_compatibility().name().to_owned()),
        check: |it| it.schema_compatibility.map_or(Ok(()), check_schema_compatibility),
    },
    Declaration {
        policy: Policy::SchemaRequired,
        name: "schema-required",
        examples: &["--schema-required true"],
        routes: &["schemaValidationEnforced"],
        describe: |it| it.schema_required.map(|it| it.to_string()),
        check: any_value,
    },
    Declaration {
        policy: Policy::SchemaAutoUpdate,
        name: "schema-auto-update",
        examples: &["--schema-auto-update false"],
        routes: &["isAllowAutoUpdateSchema"],
        describe: |it| it.schema_auto_update.map(|it| it.to_string()),
        check: any_value,
    },
    Declaration {
        policy: Policy::AutoCreateTopics,
        name: "auto-create-topics",
        examples: &["--auto-create-topics true --auto-create-partitions 4"],
        routes: &["autoTopicCreation"],
        describe: |it| it.auto_create_topics.map(describe_auto_creation),
        check: |it| it.auto_create_topics.map_or(Ok(()), |it| check_partitions(it.partitions)),
    },
    Declaration {
        policy: Policy::AutoCreateSubscriptions,
        name: "auto-create-subscriptions",
        examples: &["--auto-create-subscriptions false"],
        routes: &["autoSubscriptionCreation"],
        describe: |it| it.auto_create_subscriptions.map(|it| it.to_string()),
        check: any_value,
    },
    Declaration {
        policy: Policy::SubscriptionExpiry,
        name: "subscription-expiry",
        examples: &["--subscription-expiry-seconds 604800"],
        routes: &["subscriptionExpirationTime"],
        describe: |it| describe_limit(it.subscription_expiry_seconds, "seconds"),
        check: any_value,
    },
    Declaration {
        policy: Policy::EncryptionRequired,
        name: "encryption-required",
        examples: &["--encryption-required true"],
        routes: &["encryptionRequired"],
        describe: |it| it.encryption_required.map(|it| it.to_string()),
        check: any_value,
    },
    Declaration {
        policy: Policy::Persistence,
        name: "persistence",
        examples: &["--write-quorum 3 --ack-quorum 2"],
        routes: &["persistence"],
        describe: |it| it.persistence.map(describe_persistence),
        check: |it| it.persistence.map_or(Ok(()), check_persistence),
    },
    Declaration {
        policy: Policy::MaxMessageSize,
        name: "max-message-size",
        examples: &["--max-message-size 65536"],
        routes: &["maxMessageSize"],
        describe: |it| describe_limit(it.max_message_size, "bytes"),
        check: any_value,
    },
    Declaration {
        policy: Policy::MaxUnackedPerConsumer,
        name: "max-unacked-per-consumer",
        examples: &["--max-unacked-per-consumer 1000"],
        routes: &["maxUnackedMessagesPerConsumer", "maxUnackedMessagesOnConsumer"],
        describe: |it| describe_limit(it.max_unacked_per_consumer, "messages"),
        check: any_value,
    },
    Declaration {
        policy: Policy::MaxUnackedPerSubscription,
        name: "max-unacked-per-subscription",
        examples: &["--max-unacked-per-subscription 10000"],
        routes: &["maxUnackedMessagesPerSubscription", "maxUnackedMessagesOnSubscription"],
        describe: |it| describe_limit(it.max_unacked_per_subscription, "messages"),
        check: any_value,
    },
    Declaration {
        policy: Policy::DelayedDelivery,
        name: "delayed-delivery",
        examples: &["--delayed-delivery true --max-delay-seconds 86400"],
        routes: &["delayedDelivery"],
        describe: |it| it.delayed_delivery.map(describe_delays),
        check: any_value,
    },
    Declaration {
        policy: Policy::DeduplicationSnapshot,
        name: "deduplication-snapshot",
        examples: &["--deduplication-snapshot-seconds 120"],
        routes: &["deduplicationSnapshotInterval"],
        describe: |it| describe_limit(it.deduplication_snapshot_seconds, "seconds"),
        check: any_value,
    },
    Declaration {
        policy: Policy::ClassicClients,
        name: "classic-clients",
        examples: &["--classic-clients true"],
        routes: &["classicClients"],
        describe: |it| it.classic_clients.map(|it| it.to_string()),
        check: any_value,
    },
    Declaration {
        policy: Policy::DispatchRate,
        name: "dispatch-rate",
        examples: &["--dispatch-messages 1000 --dispatch-bytes 1000000 --rate-period-seconds 1"],
        routes: &["dispatchRate"],
        describe: |it| it.dispatch_rate.map(describe_rate),
        check: any_value,
    },
    Declaration {
        policy: Policy::SubscriptionDispatchRate,
        name: "subscription-dispatch-rate",
        examples: &[
            "--subscription-dispatch-messages 100 --subscription-dispatch-bytes 100000 --relative-to-publish-rate",
        ],
        routes: &["subscriptionDispatchRate"],
        describe: |it| it.subscription_dispatch_rate.map(describe_rate),
        check: any_value,
    },
    Declaration {
        policy: Policy::PublishRate,
        name: "publish-rate",
        examples: &["--publish-messages 1000 --publish-bytes 1000000"],
        routes: &["publishRate"],
        describe: |it| it.publish_rate.map(describe_rate),
        check: |it| it.publish_rate.map_or(Ok(()), check_publish_rate),
    },
    Declaration {
        policy: Policy::SubscribeRate,
        name: "subscribe-rate",
        examples: &["--subscribe-times 10"],
        routes: &["subscribeRate"],
        describe: |it| it.subscribe_rate.map(describe_subscribe_rate),
        check: any_value,
    },
    Declaration {
        policy: Policy::MaxProducers,
        name: "max-producers",
        examples: &["--max-producers 100"],
        routes: &["maxProducersPerTopic", "maxProducers"],
        describe: |it| describe_limit(it.max_producers, "producers"),
        check: any_value,
    },
    Declaration {
        policy: Policy::MaxConsumers,
        name: "max-consumers",
        examples: &["--max-consumers 100"],
        routes: &["maxConsumersPerTopic", "maxConsumers"],
        describe: |it| describe_limit(it.max_consumers, "consumers"),
        check: any_value,
    },
    Declaration {
        policy: Policy::MaxConsumersPerSubscription,
        name: "max-consumers-per-subscription",
        examples: &["--max-consumers-per-subscription 10"],
        routes: &["maxConsumersPerSubscription"],
        describe: |it| describe_limit(it.max_consumers_per_subscription, "consumers"),
        check: any_value,
    },
    Declaration {
        policy: Policy::MaxSubscriptions,
        name: "max-subscriptions",
        examples: &["--max-subscriptions 10"],
        routes: &["maxSubscriptionsPerTopic"],
        describe: |it| describe_limit(it.max_subscriptions, "subscriptions"),
        check: any_value,
    },
    Declaration {
        policy: Policy::MaxTopics,
        name: "max-topics",
        examples: &["--max-topics 1000"],
        routes: &["maxTopicsPerNamespace"],
        describe: |it| describe_limit(it.max_topics, "topics and partitions"),
        check: any_value,
    },
    Declaration {
        policy: Policy::StorageQuota,
        name: "storage-quota",
        examples: &["--storage-quota-bytes 100000000000"],
        routes: &["storageQuota"],
        describe: |it| describe_limit(it.storage_quota_bytes, "bytes"),
        check: any_value,
    },
    Declaration {
        policy: Policy::CompactionThreshold,
        name: "compaction-threshold",
        examples: &["--compaction-threshold-bytes 100000000"],
        routes: &["compactionThreshold"],
        describe: |it| describe_limit(it.compaction_threshold_bytes, "bytes"),
        check: any_value,
    },
    Declaration {
        policy: Policy::OffloadThresholdBytes,
        name: "offload-threshold-bytes",
        examples: &["--offload-threshold-bytes 1000000000"],
        routes: &["offloadThreshold"],
        describe: |it| describe_threshold(it.offload_threshold_bytes, "bytes"),
        check: any_value,
    },
    Declaration {
        policy: Policy::OffloadThresholdSeconds,
        name: "offload-threshold-seconds",
        examples: &["--offload-threshold-seconds 86400"],
        routes: &["offloadThresholdInSeconds"],
        describe: |it| describe_threshold(it.offload_threshold_seconds, "seconds"),
        check: any_value,
    },
    Declaration {
        policy: Policy::OffloadDeletionLag,
        name: "offload-deletion-lag",
        examples: &["--offload-deletion-lag-seconds 3600"],
        routes: &["offloadDeletionLagMs"],
        describe: |it| {
            it.offload_deletion_lag_millis.map(|it| format!("{} seconds", it as f64 / 1e3))
        },
        check: any_value,
    },
    Declaration {
        policy: Policy::ReplicatorDispatchRate,
        name: "replicator-dispatch-rate",
        examples: &["--replicator-dispatch-messages 1000 --replicator-dispatch-bytes 1000000"],
        routes: &["replicatorDispatchRate"],
        describe: |it| it.replicator_dispatch_rate.map(describe_rate),
        check: |it| match it.replicator_dispatch_rate.is_some_and(|it| it.is_relative) {
            true => {
                Err(Error::unsupported("a replicator's rate that is relative is not supported"))
            }
            false => Ok(()),
        },
    },
];

impl Declaration {
    /// The feature level below which some node would drop its value in `policies`, or misread it.
    pub fn level_for(&self, policies: &Policies) -> FeatureLevel {
        let is_newer = match self.policy {
            Policy::SchemaCompatibility => policies.schema_compatibility().is_transitive(),
            Policy::AutoScale => !policies.auto_scale.is_none_or(auto_scale::is_basic),
            policy => policy > Policy::AutoScale && (self.describe)(policies).is_some(),
        };
        if is_newer { FeatureLevel::V2 } else { FeatureLevel::V1 }
    }
}

/// Of a policy for which 0 is no limit.
pub fn limit(policy: Option<u64>) -> Option<u64> {
    policy.filter(|&limit| limit > 0)
}

/// Of a policy for which 0 is at once, and negative is never.
pub fn threshold(policy: Option<i64>) -> Option<u64> {
    policy?.try_into().ok()
}

pub fn offloads(policies: &Policies) -> bool {
    threshold(policies.offload_threshold_bytes)
        .or(threshold(policies.offload_threshold_seconds))
        .is_some()
}

fn describe_threshold(policy: Option<i64>, unit: &str) -> Option<String> {
    policy.map(|_| threshold(policy).map_or("never".to_owned(), |it| format!("{it} {unit}")))
}

/// The storage quota, if a namespace that stores `bytes` is over it.
pub fn passed_quota(policies: &Policies, bytes: u64) -> Option<u64> {
    limit(policies.storage_quota_bytes).filter(|&quota| bytes > quota)
}

pub fn limits_publishing(policies: &Policies) -> bool {
    policies.publish_rate.is_some_and(|it| limit(it.messages).or(limit(it.bytes)).is_some())
}

fn describe_limit(policy: Option<u64>, unit: &str) -> Option<String> {
    policy.map(|_| limit(policy).map_or("no limit".to_owned(), |it| format!("{it} {unit}")))
}

pub fn describe_rate(rate: Rate) -> String {
    let limits = [(rate.messages, "messages"), (rate.bytes, "bytes")];
    let base = if rate.is_relative { " above what is published" } else { "" };
    describe_per_period(&limits, rate.period_seconds) + base
}

pub fn describe_subscribe_rate(rate: SubscribeRate) -> String {
    describe_per_period(&[(rate.attachments, "times")], rate.period_seconds)
}

fn describe_per_period(limits: &[(Option<u64>, &str)], period_seconds: u32) -> String {
    let limits = limits.iter().filter_map(|&(most, unit)| Some(format!("{} {unit}", limit(most)?)));
    match (Vec::from_iter(limits).join(" or "), period_seconds) {
        (limits, _) if limits.is_empty() => "no limit".to_owned(),
        (limits, ..=1) => format!("{limits} a second"),
        (limits, seconds) => format!("{limits} in {seconds} seconds"),
    }
}

fn check_publish_rate(rate: Rate) -> Result<()> {
    match rate.period_seconds {
        _ if rate.is_relative => Err(Error::invalid("only a dispatch rate can be relative")),
        ..=1 => Ok(()),
        _ => Err(Error::invalid("a publish rate is for each second, and takes no longer period")),
    }
}

fn describe_auto_creation(policy: AutoCreateTopics) -> String {
    match policy.partitions {
        _ if !policy.allow => "false".to_owned(),
        0 => "true".to_owned(),
        partitions => format!("true, with {partitions} partitions"),
    }
}

fn describe_persistence(it: Persistence) -> String {
    format!("at least {} copies, {} before a receipt", it.write_quorum, it.ack_quorum)
}

fn check_persistence(it: Persistence) -> Result<()> {
    match it.ensemble >= it.write_quorum && it.write_quorum >= it.ack_quorum && it.ack_quorum > 0 {
        true => Ok(()),
        false => Err(Error::invalid(
            "the ack quorum must be at least 1, the write quorum no less, and the ensemble no less than that",
        )),
    }
}

fn describe_delays(policy: DelayedDelivery) -> String {
    match policy.max_delay_millis {
        most @ 1.. if policy.enabled => format!("true, for at most {} seconds", most as f64 / 1e3),
        _ => policy.enabled.to_string(),
    }
}

pub fn check_policies(policies: Option<Policies>) -> Result<()> {
    ALL.iter().try_for_each(|declared| (declared.check)(&policies.unwrap_or_default()))
}

fn any_value(_: &Policies) -> Result<()> {
    Ok(())
}

fn describe_retention(Retention { seconds, bytes, .. }: Retention) -> String {
    let [seconds, bytes] =
        [seconds, bytes].map(|limit| limit.map_or("unlimited".to_owned(), |it| it.to_string()));
    format!("{seconds} seconds, {bytes} bytes")
}

fn describe_inactive_topics(policy: InactiveTopics) -> String {
    let deletion = match policy.mode() {
        _ if !policy.delete => "never deleted",
        Mode::DeleteWhenNoSubscriptions => "deleted with no subscriptions",
        Mode::DeleteWhenSubscriptionsCaughtUp => "deleted when caught up",
    };
    let seconds = policy.max_inactive_seconds;
    seconds.map_or(deletion.to_owned(), |it| format!("after {it} seconds, {deletion}"))
}

fn check_inactive_topics(policy: InactiveTopics) -> Result<()> {
    if Mode::try_from(policy.mode).is_err() {
        return Err(Error::unsupported("that mode for inactive topics is not supported"));
    }
    if policy.max_inactive_seconds == Some(0) {
        return Err(Error::invalid("a topic must be inactive for at least a second"));
    }
    Ok(())
}

fn describe_quota(quota: BacklogQuota) -> String {
    match quota.limit {
        BacklogQuota::UNLIMITED => "no limit".to_owned(),
        limit => match quota.action() {
            Action::HoldProducers => format!("{limit}, then hold producers"),
            Action::FailProducers => format!("{limit}, then fail producers"),
            Action::EvictBacklog => format!("{limit}, then evict the oldest"),
        },
    }
}

fn check_quota(BacklogQuota { action, .. }: BacklogQuota) -> Result<()> {
    let unknown = |_| Error::unsupported(format!("backlog quota action {action} is not supported"));
    Action::try_from(action).map(drop).map_err(unknown)
}

fn check_schema_compatibility(rule: i32) -> Result<()> {
    let unknown = |_| Error::unsupported("that schema compatibility is not supported");
    SchemaCompatibility::try_from(rule).map(drop).map_err(unknown)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use prost::Message;
    use prost_types::FileDescriptorSet;

    use super::*;

    #[test]
    fn every_grpc_field_is_declared_and_numbered_as_its_policy() {
        let files = FileDescriptorSet::decode(geminga_proto::v1::DESCRIPTORS).unwrap().file;
        let mut messages = files.iter().flat_map(|file| &file.message_type);
        let fields = &messages.find(|it| it.name() == "Policies").unwrap().field;
        let declared = ALL.iter().map(|it| {
            let name = it.name.replace('-', "_");
            assert_eq!(it.policy.as_str_name(), format!("POLICY_{}", name.to_uppercase()));
            let field = fields.iter().find(|field| field.number() == it.policy as i32).unwrap();
            assert!(field.name().starts_with(&name), "{name} is the field {}", field.name());
            field.number()
        });
        assert_eq!(BTreeSet::from_iter(declared), fields.iter().map(|it| it.number()).collect());
    }
}
