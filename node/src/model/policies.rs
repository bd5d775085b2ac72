//! The table of policies. The command line lists and clears what is declared here, and every
//! change is validated by it. Tests hold the gRPC fields, the flags and the REST routes to it.

use geminga_proto::layout::MAX_ACTIVE_SEGMENTS;
use geminga_proto::v1::policies::backlog_quota::Action;
use geminga_proto::v1::policies::inactive_topics::Mode;
use geminga_proto::v1::policies::{
    AutoScale, BacklogQuota, InactiveTopics, Retention, SchemaCompatibility,
};
use geminga_proto::v1::{Policies, Policy};
use geminga_proto::{Error, Result};

pub struct Declaration {
    pub policy: Policy,
    /// On the command line.
    pub name: &'static str,
    /// The ways to set it with `set-policies`. Together they use all of its flags.
    pub examples: &'static [&'static str],
    /// Below a namespace's path in the REST API.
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
        ],
        routes: &[],
        describe: |it| it.auto_scale.map(describe_auto_scale),
        check: |it| it.auto_scale.map_or(Ok(()), check_auto_scale),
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
        routes: &["deduplication"],
        describe: |it| it.deduplication.map(|is_enabled| is_enabled.to_string()),
        check: any_value,
    },
    Declaration {
        policy: Policy::SchemaCompatibility,
        name: "schema-compatibility",
        examples: &["--schema-compatibility BACKWARD"],
        routes: &["schemaCompatibilityStrategy"],
        describe: |it| it.schema_compatibility.map(|_| it.schema_compatibility().name().to_owned()),
        check: |it| it.schema_compatibility.map_or(Ok(()), check_schema_compatibility),
    },
];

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

fn describe_auto_scale(it: AutoScale) -> String {
    format!(
        "{} to {} segments, split above {}/s, merge below {}/s, {} seconds apart",
        it.min_segments, it.max_segments, it.split_above, it.merge_below, it.cooldown_seconds
    )
}

fn check_auto_scale(policy: AutoScale) -> Result<()> {
    let has_bounds = (1..=policy.max_segments).contains(&policy.min_segments)
        && policy.max_segments <= MAX_ACTIVE_SEGMENTS;
    if !has_bounds || policy.merge_below >= policy.split_above || policy.cooldown_seconds == 0 {
        return Err(Error::invalid(format!(
            "auto-scaling needs bounds within 1 to {MAX_ACTIVE_SEGMENTS} segments, a merge rate below the split rate, and a cooldown"
        )));
    }
    Ok(())
}

fn describe_quota(quota: BacklogQuota) -> String {
    format!("{}, then {:?}", quota.limit, quota.action())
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
