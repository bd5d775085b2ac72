//! The policies that have several fields, in Pulsar's terms.

use geminga_proto::v1::policies::inactive_topics::Mode;
use geminga_proto::v1::policies::{
    AutoCreateTopics, DelayedDelivery, Persistence, SchemaCompatibility,
};
use geminga_proto::v1::{self, Policies};
use geminga_proto::{Error, Result, build};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::frontend::http::numbers::{Float, Int};

/// -1 is no limit.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
pub struct RetentionPolicies {
    #[serde(rename = "retentionTimeInMinutes")]
    minutes: Int,
    #[serde(rename = "retentionSizeInMB")]
    mebibytes: Int,
}

impl RetentionPolicies {
    pub fn of(policies: &Policies) -> Option<Self> {
        let in_units =
            |limit: Option<u64>, unit| Int(limit.map_or(-1, |limit| limit.div_ceil(unit) as i64));
        policies.retention.map(|it| Self {
            minutes: in_units(it.seconds, 60),
            mebibytes: in_units(it.bytes, 1 << 20),
        })
    }

    pub fn apply(self, policies: Policies) -> Result<Policies> {
        let (Int(minutes), Int(mebibytes)) = (self.minutes, self.mebibytes);
        if minutes < -1 || mebibytes < -1 || (minutes == 0) != (mebibytes == 0) {
            return Err(Error::invalid(
                "retention limits must both be 0, or each be positive or -1",
            ));
        }
        let limit = |count: i64, unit: u64| {
            u64::try_from(count).ok().map(|count| count.saturating_mul(unit))
        };
        Ok(policies.with_retention(limit(minutes, 60), limit(mebibytes, 1 << 20)))
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
pub enum DeleteMode {
    #[default]
    #[serde(rename = "delete_when_no_subscriptions")]
    NoSubscriptions,
    #[serde(rename = "delete_when_subscriptions_caught_up")]
    CaughtUp,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct InactiveTopicPolicies {
    inactive_topic_delete_mode: Option<DeleteMode>,
    /// Unless it is positive, the node's setting applies.
    max_inactive_duration_seconds: Int,
    delete_while_inactive: bool,
}

impl InactiveTopicPolicies {
    pub fn of(policies: &Policies) -> Option<Self> {
        policies.inactive_topics.map(|policy| Self {
            inactive_topic_delete_mode: Some(match policy.mode() {
                Mode::DeleteWhenNoSubscriptions => DeleteMode::NoSubscriptions,
                Mode::DeleteWhenSubscriptionsCaughtUp => DeleteMode::CaughtUp,
            }),
            max_inactive_duration_seconds: Int(policy
                .max_inactive_seconds
                .map_or(-1, |it| it as i64)),
            delete_while_inactive: policy.delete,
        })
    }

    pub fn apply(self, mut policies: Policies) -> Result<Policies> {
        let mode = match self.inactive_topic_delete_mode.unwrap_or_default() {
            DeleteMode::NoSubscriptions => Mode::DeleteWhenNoSubscriptions,
            DeleteMode::CaughtUp => Mode::DeleteWhenSubscriptionsCaughtUp,
        };
        policies.inactive_topics = Some(build!(v1::policies::InactiveTopics {
            delete: self.delete_while_inactive,
            mode: mode.into(),
            max_inactive_seconds: self
                .max_inactive_duration_seconds
                .0
                .try_into()
                .ok()
                .filter(|&it| it > 0),
        }));
        Ok(policies)
    }
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AutoTopicCreation {
    allow_auto_topic_creation: bool,
    /// `partitioned` or `non-partitioned`.
    topic_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    default_num_partitions: Option<Int>,
}

impl AutoTopicCreation {
    pub fn of(policies: &Policies) -> Option<Self> {
        policies.auto_create_topics.map(|it| Self {
            allow_auto_topic_creation: it.allow,
            topic_type: (!it.names_no_type)
                .then(|| if it.partitions > 0 { "partitioned" } else { "non-partitioned" }.into()),
            default_num_partitions: (it.partitions > 0).then_some(Int(it.partitions.into())),
        })
    }

    pub fn apply(self, mut policies: Policies) -> Result<Policies> {
        let allow = self.allow_auto_topic_creation;
        // These are Pulsar's texts, which programs compare.
        let invalid = |detail: &str| {
            Err(Error::invalid(format!(
                "Invalid configuration for autoTopicCreationOverride. the detail is {detail}"
            )))
        };
        let partitions = match (self.topic_type.as_deref(), self.default_num_partitions) {
            (Some("partitioned"), Some(count @ Int(1..))) => count.get("defaultNumPartitions")?,
            _ if !allow => 0,
            (Some("partitioned"), None) => {
                return invalid(
                    "[defaultNumPartitions] cannot be null when the type is partitioned.",
                );
            }
            (Some("partitioned"), _) => {
                return invalid("[defaultNumPartitions] cannot be less than 1 for partition type.");
            }
            (Some("non-partitioned"), None) => 0,
            (Some("non-partitioned"), _) => {
                return invalid(
                    "[defaultNumPartitions] is not allowed to be set when the type is non-partition.",
                );
            }
            _ => return invalid("[topicType] must be partitioned or non-partitioned."),
        };
        let names_no_type = self.topic_type.unwrap_or_default().is_empty();
        policies.auto_create_topics =
            Some(build!(AutoCreateTopics { allow, partitions, names_no_type }));
        Ok(policies)
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AutoSubscriptionCreation {
    pub allow_auto_subscription_creation: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PersistencePolicies {
    bookkeeper_ensemble: Int,
    bookkeeper_write_quorum: Int,
    bookkeeper_ack_quorum: Int,
    #[serde(default)]
    managed_ledger_max_mark_delete_rate: Float,
    /// Refused unless it is empty.
    #[serde(default, skip_serializing)]
    managed_ledger_storage_class_name: Option<String>,
}

impl PersistencePolicies {
    pub fn of(policies: &Policies) -> Option<Self> {
        policies.persistence.map(|it| Self {
            bookkeeper_ensemble: Int(it.ensemble.into()),
            bookkeeper_write_quorum: Int(it.write_quorum.into()),
            bookkeeper_ack_quorum: Int(it.ack_quorum.into()),
            managed_ledger_max_mark_delete_rate: Float(it.mark_delete_millirate as f64 / 1e3),
            managed_ledger_storage_class_name: None,
        })
    }

    pub fn apply(self, mut policies: Policies) -> Result<Policies> {
        if self.managed_ledger_storage_class_name.is_some_and(|it| !it.is_empty()) {
            return Err(Error::unsupported("managedLedgerStorageClassName is not supported"));
        }
        policies.persistence = Some(build!(Persistence {
            ensemble: self.bookkeeper_ensemble.get("bookkeeperEnsemble")?,
            write_quorum: self.bookkeeper_write_quorum.get("bookkeeperWriteQuorum")?,
            ack_quorum: self.bookkeeper_ack_quorum.get("bookkeeperAckQuorum")?,
            mark_delete_millirate: (self.managed_ledger_max_mark_delete_rate.0 * 1e3).round()
                as u64,
        }));
        Ok(policies)
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DelayedDeliveryPolicies {
    active: bool,
    #[serde(default)]
    tick_time: Int,
    #[serde(default)]
    max_delivery_delay_in_millis: Int,
    /// The Go client's name for the same.
    #[serde(default)]
    max_delay_in_millis: Int,
}

impl DelayedDeliveryPolicies {
    pub fn of(policies: &Policies) -> Option<Self> {
        policies.delayed_delivery.map(|it| Self {
            active: it.enabled,
            tick_time: it.tick_millis.into(),
            max_delivery_delay_in_millis: it.max_delay_millis.into(),
            max_delay_in_millis: it.max_delay_millis.into(),
        })
    }

    pub fn apply(self, mut policies: Policies) -> Result<Policies> {
        let longest = Some(self.max_delivery_delay_in_millis)
            .filter(|it| it.0 != 0)
            .unwrap_or(self.max_delay_in_millis);
        policies.delayed_delivery = Some(build!(DelayedDelivery {
            enabled: self.active,
            tick_millis: self.tick_time.get("tickTime")?,
            max_delay_millis: longest.get("maxDeliveryDelayInMillis")?,
        }));
        Ok(policies)
    }
}

/// An older route's names for the rules.
const OLD_RULE_NAMES: [(&str, SchemaCompatibility); 8] = [
    ("Full", SchemaCompatibility::Full),
    ("Backward", SchemaCompatibility::Backward),
    ("Forward", SchemaCompatibility::Forward),
    ("FullTransitive", SchemaCompatibility::FullTransitive),
    ("BackwardTransitive", SchemaCompatibility::BackwardTransitive),
    ("ForwardTransitive", SchemaCompatibility::ForwardTransitive),
    ("AlwaysCompatible", SchemaCompatibility::AlwaysCompatible),
    ("AutoUpdateDisabled", SchemaCompatibility::AlwaysIncompatible),
];

pub fn old_rule_name(policies: &Policies) -> Option<String> {
    let found =
        OLD_RULE_NAMES.iter().find(|(_, rule)| Some(*rule as i32) == policies.schema_compatibility);
    found.map(|(name, _)| (*name).to_owned())
}

pub fn apply_old_rule_name(name: String, policies: Policies) -> Result<Policies> {
    let unknown = || {
        Error::invalid(format!(
            "the strategies are {}",
            OLD_RULE_NAMES.map(|(name, _)| name).join(", ")
        ))
    };
    let (_, rule) =
        OLD_RULE_NAMES.into_iter().find(|(known, _)| *known == name).ok_or_else(unknown)?;
    Ok(policies.with_schema_compatibility(rule))
}

/// In seconds. The Java client clears a namespace's by sending `null`.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Interval(pub Option<Int>);
