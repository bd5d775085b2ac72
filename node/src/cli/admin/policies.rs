//! The policy commands that namespaces and topics share.

use anyhow::Result;
use clap::{Args, Subcommand, ValueEnum};
use geminga_client::Admin;
use geminga_client::admin::policies::inactive_topics::Mode;
use geminga_client::admin::{Policies, Policy, QuotaAction, Scope, policies};

use crate::cli::output::{Format, table};

#[derive(Subcommand)]
pub enum PolicyCommand {
    /// Show the policies set here, without what is inherited
    Policies { name: String },
    /// Set some policies, and leave the others
    SetPolicies {
        name: String,
        #[command(flatten)]
        flags: Flags,
        /// What happens over a backlog limit
        #[arg(long, value_enum, default_value = "hold")]
        backlog_action: Action,
    },
    /// Go back to inheriting some policies
    ClearPolicies {
        name: String,
        #[arg(required = true)]
        policies: Vec<Kind>,
    },
}

#[derive(Args)]
#[group(required = true, multiple = true)]
pub struct Flags {
    /// Keep acked messages this long. The two retention limits are set together; one left out is no limit
    #[arg(long, value_name = "N")]
    retention_seconds: Option<u64>,
    /// Keep this many bytes of acked messages for each partition
    #[arg(long, value_name = "N")]
    retention_bytes: Option<u64>,
    /// Keep acked messages for ever
    #[arg(long, conflicts_with_all = ["retention_seconds", "retention_bytes"])]
    retain_all: bool,
    /// Ack messages of this age on every subscription
    #[arg(long, value_name = "N")]
    ttl_seconds: Option<u64>,
    /// Limit each partition's backlog by size
    #[arg(long, value_name = "N")]
    backlog_bytes: Option<u64>,
    /// Limit each partition's backlog by age
    #[arg(long, value_name = "N")]
    backlog_seconds: Option<u64>,
    /// Drop the resends of Pulsar-protocol producers
    #[arg(long, value_name = "BOOL")]
    deduplication: Option<bool>,
    /// FULL, BACKWARD, FORWARD, ALWAYS_COMPATIBLE or ALWAYS_INCOMPATIBLE
    #[arg(long, value_name = "RULE")]
    schema_compatibility: Option<policies::SchemaCompatibility>,
    /// When to delete a topic that is inactive, and that retention has emptied
    #[arg(long, value_enum, value_name = "WHEN")]
    delete_inactive: Option<Deletion>,
    /// How long a topic must be unused to be inactive [default: the nodes' setting]
    #[arg(long, value_name = "N", requires = "delete_inactive")]
    max_inactive_seconds: Option<u64>,
    /// Split a scalable topic's segment above this many messages a second
    #[arg(long, value_name = "RATE")]
    split_above: Option<u64>,
    /// Merge two neighbours that together get fewer than this [default: never]
    #[arg(long, value_name = "RATE", requires = "split_above")]
    merge_below: Option<u64>,
    /// The fewest active segments [default: 1]
    #[arg(long, value_name = "N", requires = "split_above")]
    min_segments: Option<u32>,
    /// The most [default: 64]
    #[arg(long, value_name = "N", requires = "split_above")]
    max_segments: Option<u32>,
    /// The least time between splits or merges [default: 60]
    #[arg(long, value_name = "N", requires = "split_above")]
    cooldown_seconds: Option<u64>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Action {
    Hold,
    Fail,
    Evict,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Deletion {
    Never,
    NoSubscriptions,
    CaughtUp,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Kind {
    Retention,
    Ttl,
    BacklogBytes,
    BacklogSeconds,
    Deduplication,
    SchemaCompatibility,
    InactiveTopics,
    AutoScale,
}

impl PolicyCommand {
    pub async fn run(
        self,
        admin: &Admin,
        format: Format,
        scope: fn(&str) -> Scope<'_>,
    ) -> Result<()> {
        match self {
            Self::Policies { name } => {
                format.print(&admin.policies(scope(&name)).await?, describe).await
            }
            Self::SetPolicies { name, flags, backlog_action } => {
                Ok(admin.set_policies(scope(&name), flags.policies(backlog_action)).await?)
            }
            Self::ClearPolicies { name, policies } => {
                let policy = |kind| match kind {
                    Kind::Retention => Policy::Retention,
                    Kind::Ttl => Policy::Ttl,
                    Kind::BacklogBytes => Policy::BacklogBytes,
                    Kind::BacklogSeconds => Policy::BacklogSeconds,
                    Kind::Deduplication => Policy::Deduplication,
                    Kind::SchemaCompatibility => Policy::SchemaCompatibility,
                    Kind::InactiveTopics => Policy::InactiveTopics,
                    Kind::AutoScale => Policy::AutoScale,
                };
                Ok(admin
                    .clear_policies(scope(&name), &Vec::from_iter(policies.into_iter().map(policy)))
                    .await?)
            }
        }
    }
}

impl Flags {
    fn policies(&self, action: Action) -> Policies {
        let action = match action {
            Action::Hold => QuotaAction::HoldProducers,
            Action::Fail => QuotaAction::FailProducers,
            Action::Evict => QuotaAction::EvictBacklog,
        };
        let mut policies = geminga_proto::build!(Policies {
            ttl_seconds: self.ttl_seconds,
            deduplication: self.deduplication,
            schema_compatibility: self.schema_compatibility.map(Into::into)
        });
        if self.retain_all || self.retention_seconds.or(self.retention_bytes).is_some() {
            policies = policies.with_retention(self.retention_seconds, self.retention_bytes);
        }
        if let Some(split_above) = self.split_above {
            let bounds = self.min_segments.unwrap_or(1)..=self.max_segments.unwrap_or(64);
            policies = policies.with_auto_scale(
                bounds,
                split_above,
                self.merge_below.unwrap_or(0),
                self.cooldown_seconds.unwrap_or(60),
            );
        }
        if let Some(deletion) = self.delete_inactive {
            let mode = match deletion {
                Deletion::Never => None,
                Deletion::NoSubscriptions => Some(Mode::DeleteWhenNoSubscriptions),
                Deletion::CaughtUp => Some(Mode::DeleteWhenSubscriptionsCaughtUp),
            };
            policies = policies.with_inactive_topics(mode, self.max_inactive_seconds);
        }
        policies =
            self.backlog_bytes.map_or(policies, |limit| policies.with_backlog_bytes(limit, action));
        self.backlog_seconds.map_or(policies, |limit| policies.with_backlog_seconds(limit, action))
    }
}

fn describe(policies: &Policies) -> String {
    let limit =
        |limit: Option<u64>| limit.map_or("unlimited".to_owned(), |limit| limit.to_string());
    let quota =
        |quota: policies::BacklogQuota| format!("{}, then {:?}", quota.limit, quota.action());
    let inactive = |policy: policies::InactiveTopics| {
        let deletion = match policy.mode() {
            _ if !policy.delete => "never deleted",
            Mode::DeleteWhenNoSubscriptions => "deleted with no subscriptions",
            Mode::DeleteWhenSubscriptionsCaughtUp => "deleted when caught up",
        };
        policy
            .max_inactive_seconds
            .map_or(deletion.to_owned(), |it| format!("after {it} seconds, {deletion}"))
    };
    let scaling = |it: policies::AutoScale| {
        format!(
            "{} to {} segments, split above {}/s, merge below {}/s, {} seconds apart",
            it.min_segments, it.max_segments, it.split_above, it.merge_below, it.cooldown_seconds
        )
    };
    let rows = [
        (
            "retention",
            policies
                .retention
                .map(|it| format!("{} seconds, {} bytes", limit(it.seconds), limit(it.bytes))),
        ),
        ("ttl", policies.ttl_seconds.map(|ttl| format!("{ttl} seconds"))),
        ("inactive-topics", policies.inactive_topics.map(inactive)),
        ("auto-scale", policies.auto_scale.map(scaling)),
        ("backlog-bytes", policies.backlog_bytes.map(quota)),
        ("backlog-seconds", policies.backlog_seconds.map(quota)),
        ("deduplication", policies.deduplication.map(|enabled| enabled.to_string())),
        (
            "schema-compatibility",
            policies
                .schema_compatibility
                .map(|_| policies.schema_compatibility().name().to_owned()),
        ),
    ];
    table(
        ["POLICY", "VALUE"],
        rows.map(|(name, value)| [name.to_owned(), value.unwrap_or_else(|| "-".to_owned())]),
    )
}
