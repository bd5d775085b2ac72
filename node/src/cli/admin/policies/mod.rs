//! The policy commands that namespaces and topics share.

mod auto_scale;
mod limits;
mod offload;
mod rates;

use anyhow::Result;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use geminga_client::Admin;
use geminga_client::admin::policies::inactive_topics::Mode;
use geminga_client::admin::{Policies, Policy, QuotaAction, policies};
use geminga_proto::build;

use super::shared::ScopeOf;
use crate::cli::output::{Format, table};
use crate::cli::values::{parse_bytes, parse_whole_seconds};
use crate::model::policies::{ALL, Declaration};
use auto_scale::AutoScaleFlags;
use limits::LimitFlags;
use offload::OffloadFlags;
use rates::RateFlags;

#[derive(Subcommand)]
pub enum PolicyCommand {
    /// Show the policies set here, without what is inherited
    Policies {
        /// The namespace or the topic
        name: String,
        /// Show those in force instead, with what is inherited
        #[arg(long)]
        applied: bool,
    },
    /// Set some policies, and leave the others
    #[command(group = any_flag())]
    #[command(group = ArgGroup::new("backlog_limit").args(["backlog_bytes", "backlog_seconds"]).multiple(true))]
    // Clap's own usage line would list every flag.
    #[command(override_usage = "geminga <namespaces|topics> set-policies <NAME> <OPTIONS>")]
    #[command(after_help = "SECONDS and BYTES may have units, as in 90m, 7d, 64KiB or 10GB.")]
    SetPolicies {
        /// The namespace or the topic
        name: String,
        #[command(flatten)]
        flags: Box<Flags>,
        /// What happens over the backlog limits that are given with it: hold producers back, fail their sends, or ack the oldest messages
        #[arg(
            long,
            value_enum,
            value_name = "ACTION",
            default_value = "hold",
            requires = "backlog_limit",
            help_heading = "Backlog"
        )]
        backlog_action: Action,
    },
    /// Go back to inheriting some policies
    ClearPolicies {
        /// The namespace or the topic
        name: String,
        #[arg(required = true, value_parser = policy_by_name())]
        policies: Vec<Policy>,
    },
}

#[derive(Args)]
pub struct Flags {
    /// Keep acked messages this long. The two retention limits are set together; one left out is no limit
    #[arg(long, value_name = "SECONDS", value_parser = parse_whole_seconds::<u64>)]
    retention_seconds: Option<u64>,
    /// Keep this many bytes of acked messages for each partition
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes::<u64>)]
    retention_bytes: Option<u64>,
    /// Keep acked messages for ever
    #[arg(long, conflicts_with_all = ["retention_seconds", "retention_bytes"])]
    retain_all: bool,
    /// Ack messages of this age on every subscription
    #[arg(long, value_name = "SECONDS", value_parser = parse_whole_seconds::<u64>)]
    ttl_seconds: Option<u64>,
    /// Limit each partition's backlog by size
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes::<u64>, help_heading = "Backlog")]
    backlog_bytes: Option<u64>,
    /// Limit each partition's backlog by age
    #[arg(long, value_name = "SECONDS", value_parser = parse_whole_seconds::<u64>, help_heading = "Backlog")]
    backlog_seconds: Option<u64>,
    /// Drop the resends of Pulsar-protocol producers
    #[arg(long, value_name = "BOOL")]
    deduplication: Option<bool>,
    /// FULL, BACKWARD or FORWARD, each perhaps with _TRANSITIVE; ALWAYS_COMPATIBLE or ALWAYS_INCOMPATIBLE
    #[arg(long, value_name = "RULE")]
    schema_compatibility: Option<policies::SchemaCompatibility>,
    /// Once a topic has a schema, refuse producers that declare none
    #[arg(long, value_name = "BOOL")]
    schema_required: Option<bool>,
    /// Let clients add schema versions, and not only admins
    #[arg(long, value_name = "BOOL")]
    schema_auto_update: Option<bool>,
    /// Let a client's first use create a topic; only for a namespace
    #[arg(long, value_name = "BOOL")]
    auto_create_topics: Option<bool>,
    /// How many partitions such a topic gets [default: none]
    #[arg(long, value_name = "N", requires = "auto_create_topics")]
    auto_create_partitions: Option<u32>,
    /// Let a consumer create its subscription
    #[arg(long, value_name = "BOOL")]
    auto_create_subscriptions: Option<bool>,
    /// Delete a subscription, with its backlog, once it has had no consumer for this long
    #[arg(long, value_name = "SECONDS", value_parser = parse_whole_seconds::<u64>)]
    subscription_expiry_seconds: Option<u64>,
    /// Refuse producers that do not encrypt their payloads
    #[arg(long, value_name = "BOOL")]
    encryption_required: Option<bool>,
    /// The copies that are needed; refused if the cluster keeps fewer
    #[arg(long, value_name = "N", requires = "ack_quorum")]
    write_quorum: Option<u32>,
    /// How many of them must be synced before a receipt
    #[arg(long, value_name = "N", requires = "write_quorum")]
    ack_quorum: Option<u32>,
    /// Refuse larger messages and batches, unless they are chunked
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes::<u64>)]
    max_message_size: Option<u64>,
    /// Send a Shared or Key_Shared consumer no more while it has this many messages unacked
    #[arg(long, value_name = "N")]
    max_unacked_per_consumer: Option<u64>,
    /// The same, over all of a subscription's consumers on each partition
    #[arg(long, value_name = "N")]
    max_unacked_per_subscription: Option<u64>,
    /// With false, delayed messages are delivered at once
    #[arg(long, value_name = "BOOL")]
    delayed_delivery: Option<bool>,
    /// Refuse messages with a longer delay
    #[arg(long, value_name = "SECONDS", requires = "delayed_delivery", value_parser = parse_whole_seconds::<u64>)]
    max_delay_seconds: Option<u64>,
    /// Save the producers' sequence ids at least this often
    #[arg(long, value_name = "SECONDS", value_parser = parse_whole_seconds::<u64>)]
    deduplication_snapshot_seconds: Option<u64>,
    /// When to delete a topic that is inactive, and that retention has emptied
    #[arg(long, value_enum, value_name = "WHEN")]
    delete_inactive: Option<Deletion>,
    /// How long a topic must be unused to be inactive [default: the nodes' setting]
    #[arg(long, value_name = "SECONDS", requires = "delete_inactive", value_parser = parse_whole_seconds::<u64>)]
    max_inactive_seconds: Option<u64>,
    /// Let clients from before Pulsar 5 use a scalable topic
    #[arg(long, value_name = "BOOL")]
    classic_clients: Option<bool>,
    #[command(flatten, next_help_heading = "Rates")]
    rates: RateFlags,
    #[command(flatten, next_help_heading = "Limits")]
    limits: LimitFlags,
    #[command(flatten, next_help_heading = "Offloading")]
    offload: OffloadFlags,
    #[command(flatten, next_help_heading = "Auto-scaling")]
    auto_scale: AutoScaleFlags,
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
    pub async fn run(self, admin: &Admin, format: Format, scope: ScopeOf) -> Result<()> {
        match self {
            Self::Policies { name, applied: false } => {
                format.print(&admin.policies(scope(&name)).await?, describe).await
            }
            Self::Policies { name, .. } => {
                format.print(&admin.applied_policies(scope(&name)).await?, describe).await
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
        let mut policies = build!(Policies {
            ttl_seconds: self.ttl_seconds,
            deduplication: self.deduplication,
            schema_compatibility: self.schema_compatibility.map(Into::into),
            schema_required: self.schema_required,
            schema_auto_update: self.schema_auto_update,
            auto_create_topics: self.auto_create_topics.map(|allow| {
                build!(policies::AutoCreateTopics {
                    allow,
                    partitions: self.auto_create_partitions.unwrap_or(0)
                })
            }),
            auto_create_subscriptions: self.auto_create_subscriptions,
            subscription_expiry_seconds: self.subscription_expiry_seconds,
            encryption_required: self.encryption_required,
            persistence: self.write_quorum.zip(self.ack_quorum).map(
                |(write_quorum, ack_quorum)| {
                    build!(policies::Persistence {
                        ensemble: write_quorum,
                        write_quorum,
                        ack_quorum
                    })
                }
            ),
            max_message_size: self.max_message_size,
            max_unacked_per_consumer: self.max_unacked_per_consumer,
            max_unacked_per_subscription: self.max_unacked_per_subscription,
            deduplication_snapshot_seconds: self.deduplication_snapshot_seconds,
            classic_clients: self.classic_clients,
            auto_scale: self.auto_scale.policy(),
        });
        policies = policies
            .or(self.rates.policies())
            .or(self.limits.policies())
            .or(self.offload.policies());
        if let Some(is_enabled) = self.delayed_delivery {
            policies = policies.with_delayed_delivery(
                is_enabled,
                self.max_delay_seconds.unwrap_or(0).saturating_mul(1000),
            );
        }
        if self.retain_all || self.retention_seconds.or(self.retention_bytes).is_some() {
            policies = policies.with_retention(self.retention_seconds, self.retention_bytes);
        }
        if let Some(deletion) = self.delete_inactive {
            let mode = match deletion {
                Deletion::Never => None,
                Deletion::NoSubscriptions => Some(Mode::DeleteWhenNoSubscriptions),
                Deletion::CaughtUp => Some(Mode::DeleteWhenSubscriptionsCaughtUp),
            };
            policies = policies.with_inactive_topics(mode, self.max_inactive_seconds);
        }
        if let Some(limit) = self.backlog_bytes {
            policies = policies.with_backlog_bytes(limit, action);
        }
        if let Some(limit) = self.backlog_seconds {
            policies = policies.with_backlog_seconds(limit, action);
        }
        policies
    }
}

/// Requires at least one flag. Clap would make this group itself, were others not flattened into [`Flags`].
fn any_flag() -> ArgGroup {
    let flags = Flags::augment_args(clap::Command::new(""));
    let ids = flags.get_arguments().map(|flag| flag.get_id().clone());
    ArgGroup::new("any").args(ids).required(true).multiple(true)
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
    fn a_backlog_action_needs_a_limit() {
        let line = "geminga set-policies t --ttl-seconds 5 --backlog-action evict";
        let error = Line::try_parse_from(line.split(' ')).err().unwrap().to_string();
        assert!(error.contains("--backlog-bytes"), "{error}");
    }

    #[test]
    fn every_flag_in_seconds_or_bytes_takes_units() {
        let command = Line::command();
        for flag in command.find_subcommand("set-policies").unwrap().get_arguments() {
            let Some(long) = flag.get_long() else { continue };
            let (plain, with_unit) = match long.rsplit('-').next() {
                Some("seconds") => ("3600", "1h"),
                Some("bytes" | "size") => ("2048", "2KiB"),
                _ => continue,
            };
            // An example has the flags that this one needs beside it.
            let name = format!("--{long}");
            let mut examples = ALL.iter().flat_map(|it| it.examples);
            let example = examples.find(|it| it.split(' ').any(|word| word == name)).unwrap();
            let set_to = |value: &'static str| {
                let mut words = Vec::from_iter(example.split(' '));
                let at = words.iter().position(|word| *word == name).unwrap();
                words[at + 1] = value;
                set_by(&words.join(" "))
            };
            assert_eq!(set_to(with_unit), set_to(plain), "{name}");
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
