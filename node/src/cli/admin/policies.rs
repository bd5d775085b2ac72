//! The policy commands that namespaces and topics share.

use anyhow::Result;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand, ValueEnum};
use geminga_client::Admin;
use geminga_client::admin::policies::inactive_topics::Mode;
use geminga_client::admin::{Policies, Policy, QuotaAction, Scope, policies};

use crate::cli::output::{Format, table};
use crate::model::policies::{ALL, Declaration};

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
        #[arg(required = true, value_parser = policy_by_name())]
        policies: Vec<Policy>,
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
                Ok(admin.clear_policies(scope(&name), &policies).await?)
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

fn policy_by_name() -> impl TypedValueParser<Value = Policy> {
    let offer = |it: &Declaration| {
        PossibleValue::new(it.name).help(format!("As set by {}", it.examples.join(" or ")))
    };
    let find = |name: String| ALL.iter().find(|it| it.name == name).map(|it| it.policy);
    PossibleValuesParser::new(ALL.iter().map(offer)).map(move |name| find(name).unwrap_or_default())
}

fn describe(policies: &Policies) -> String {
    let value = |declared: &Declaration| (declared.describe)(policies).unwrap_or("-".to_owned());
    table(["POLICY", "VALUE"], ALL.iter().map(|it| [it.name.to_owned(), value(it)]))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use clap::{CommandFactory, Parser};

    use super::*;
    use crate::model::policies::check_policies;

    #[derive(Parser)]
    struct Line {
        #[command(subcommand)]
        command: PolicyCommand,
    }

    fn set_by(example: &str) -> Policies {
        match Line::parse_from(format!("geminga set-policies t {example}").split(' ')).command {
            PolicyCommand::SetPolicies { flags, backlog_action, .. } => {
                flags.policies(backlog_action)
            }
            _ => unreachable!(),
        }
    }

    #[test]
    fn each_policy_is_set_by_its_flags_shown_inherited_and_cleared() {
        let none = Policies::default();
        let all = ALL.iter().fold(none, |all, it| all.or(set_by(it.examples[0])));
        for declared in ALL {
            for set in declared.examples.iter().map(|example| set_by(example)) {
                let shown = ALL.iter().filter(|it| (it.describe)(&set).is_some());
                assert_eq!(Vec::from_iter(shown.map(|it| it.name)), [declared.name]);
                assert_eq!(check_policies(Some(set)), Ok(()));
                assert_eq!((none.or(set), set.without(declared.policy)), (set, none));
                assert_eq!((declared.describe)(&set.or(all)), (declared.describe)(&set));
            }
        }
    }

    #[test]
    fn every_flag_belongs_to_a_declared_policy() {
        let command = Line::command();
        let flags = command.find_subcommand("set-policies").unwrap().get_arguments();
        let words = ALL.iter().flat_map(|it| it.examples).flat_map(|it| it.split(' '));
        assert_eq!(
            BTreeSet::from_iter(flags.filter_map(|flag| flag.get_long())),
            words.filter_map(|word| word.strip_prefix("--")).collect()
        );
    }
}
