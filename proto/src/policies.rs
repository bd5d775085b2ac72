//! Making and combining policies.

use crate::v1::policies::backlog_quota::Action;
use crate::v1::policies::inactive_topics::Mode;
use crate::v1::policies::{
    AutoScale, BacklogQuota, InactiveTopics, Retention, SchemaCompatibility,
};
use crate::v1::{Policies, Policy};

/// Ties each field to its value of [`Policy`]. It does not compile if either is left out.
macro_rules! fields {
    ($($field:ident: $policy:ident,)*) => {
        impl Policies {
            /// These, with any that are unset taken from `fallback`.
            pub fn or(self, fallback: Self) -> Self {
                Self { $($field: self.$field.or(fallback.$field),)* }
            }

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
}

impl Policies {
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
