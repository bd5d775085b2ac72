//! Making and combining policies.

use crate::v1::policies::backlog_quota::Action;
use crate::v1::policies::inactive_topics::Mode;
use crate::v1::policies::{
    AutoScale, BacklogQuota, InactiveTopics, Retention, SchemaCompatibility,
};
use crate::v1::{Policies, Policy};

impl Policies {
    /// These, with any that are unset taken from `fallback`.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            retention: self.retention.or(fallback.retention),
            ttl_seconds: self.ttl_seconds.or(fallback.ttl_seconds),
            backlog_bytes: self.backlog_bytes.or(fallback.backlog_bytes),
            backlog_seconds: self.backlog_seconds.or(fallback.backlog_seconds),
            deduplication: self.deduplication.or(fallback.deduplication),
            schema_compatibility: self.schema_compatibility.or(fallback.schema_compatibility),
            inactive_topics: self.inactive_topics.or(fallback.inactive_topics),
            auto_scale: self.auto_scale.or(fallback.auto_scale),
        }
    }

    pub fn without(mut self, policy: Policy) -> Self {
        match policy {
            Policy::Retention => self.retention = None,
            Policy::Ttl => self.ttl_seconds = None,
            Policy::BacklogBytes => self.backlog_bytes = None,
            Policy::BacklogSeconds => self.backlog_seconds = None,
            Policy::Deduplication => self.deduplication = None,
            Policy::SchemaCompatibility => self.schema_compatibility = None,
            Policy::InactiveTopics => self.inactive_topics = None,
            Policy::AutoScale => self.auto_scale = None,
            Policy::Unspecified => {}
        }
        self
    }

    /// `None` is no limit.
    pub fn with_retention(self, seconds: Option<u64>, bytes: Option<u64>) -> Self {
        Self { retention: Some(Retention { seconds, bytes }), ..self }
    }

    pub fn with_ttl(self, seconds: u64) -> Self {
        Self { ttl_seconds: Some(seconds), ..self }
    }

    pub fn with_backlog_bytes(self, limit: u64, action: Action) -> Self {
        Self { backlog_bytes: Some(BacklogQuota { limit, action: action.into() }), ..self }
    }

    pub fn with_backlog_seconds(self, limit: u64, action: Action) -> Self {
        Self { backlog_seconds: Some(BacklogQuota { limit, action: action.into() }), ..self }
    }

    pub fn with_schema_compatibility(self, rule: SchemaCompatibility) -> Self {
        Self { schema_compatibility: Some(rule.into()), ..self }
    }

    /// `delete` says when an inactive topic is deleted, if ever. With no `seconds`, the node's
    /// setting says what counts as inactive.
    pub fn with_inactive_topics(self, delete: Option<Mode>, seconds: Option<u64>) -> Self {
        let policy = InactiveTopics {
            delete: delete.is_some(),
            mode: delete.unwrap_or_default().into(),
            max_inactive_seconds: seconds,
        };
        Self { inactive_topics: Some(policy), ..self }
    }

    /// The rates are messages a second.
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
            }),
            ..self
        }
    }

    pub fn with_deduplication(self, enabled: bool) -> Self {
        Self { deduplication: Some(enabled), ..self }
    }
}

impl SchemaCompatibility {
    const PREFIX: &str = "SCHEMA_COMPATIBILITY_";

    /// Pulsar's name for it, such as `FULL`.
    pub fn name(self) -> &'static str {
        &self.as_str_name()[Self::PREFIX.len()..]
    }
}

impl std::str::FromStr for SchemaCompatibility {
    type Err = crate::Error;

    fn from_str(name: &str) -> crate::Result<Self> {
        let expected = "schema compatibility must be FULL, BACKWARD, FORWARD, ALWAYS_COMPATIBLE or ALWAYS_INCOMPATIBLE";
        Self::from_str_name(&format!("{}{}", Self::PREFIX, name.to_uppercase()))
            .ok_or_else(|| crate::Error::invalid(expected))
    }
}

impl crate::v1::Grant {
    pub const PRODUCE: Self = Self { produce: true, consume: false };
    pub const CONSUME: Self = Self { produce: false, consume: true };
    pub const BOTH: Self = Self { produce: true, consume: true };
}
