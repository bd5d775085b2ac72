//! Enforcing retention, TTL and backlog quotas, by broker time.

use std::time::Duration;

use geminga_proto::v1::Policies;
use geminga_proto::v1::policies::backlog_quota::Action;
use geminga_proto::v1::policies::{BacklogQuota, Retention};
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, ErrorKind, Result};
use geminga_storage::LogView;

use super::Segment;
use super::cursor::Cursor;
use super::lineage::Lineage;
use super::marks::Extent;
use super::search::{Ruler, first_where};
use crate::records::Summary;
use crate::records::summary::Measures;
use crate::settings::Settings;
use crate::time::ago;

const VISITS_PER_TTL: u32 = 10;

/// What the policies that need entries read have to say.
#[derive(Default)]
struct Verdict {
    /// Every subscription loses the entries below this.
    expire_below: u64,

    /// The entries below this are over the retention's size.
    excess_below: u64,
    refusal: Option<Error>,
    /// The policies are known to be current, and the last publish time has been recovered.
    may_trim: bool,
}

impl Segment {
    /// Fails once the topic has been deleted.
    pub(super) fn refresh_policies(&mut self) -> Result<()> {
        let topic = self.broker.catalog.topic_of(&self.key)?;
        let policies = self.broker.catalog.policies_of(&topic)?;
        self.policies = policies.or(self.broker.settings.default_policies);
        self.lineage = Lineage::of(&topic, self.key.id);
        self.follow_layout();
        Ok(())
    }

    pub(super) fn enforce_policies(&mut self) {
        let policies = self.policies;
        let needs_reading = policies.ttl_seconds.is_some_and(|ttl| ttl > 0)
            || policies.backlog_bytes.or(policies.backlog_seconds).is_some()
            || policies.retention.is_some_and(|retention| retention.bytes.is_some());
        if !needs_reading {
            self.over_quota = None;
        }
        let can_trim = self.trim_point(0) > self.data.log.view().stored_from();
        if self.is_enforcing || self.is_volatile || !(needs_reading || can_trim) {
            return;
        }

        self.is_enforcing = true;
        let (log, metadata) = (self.data.log.view().clone(), self.broker.metadata.clone());
        let durable = self.subscriptions.values().filter(|subscription| subscription.is_durable());
        let floor = durable.map(|it| it.cursor.floor()).fold(log.end(), u64::min);
        let backlog_from = self.chunks.early.skip(floor.max(log.start())..log.end());

        let first_ledger_end = self.data.log.trim_point_after_one();
        let last_publish = self.last_publish.clone();
        let judge = async move {
            let mut verdict = judge(&log, &policies, backlog_from).await?;
            // The local replica could be missing a change that keeps data for longer.
            if can_trim
                || verdict.expire_below > 0
                || first_ledger_end.is_some_and(|end| verdict.excess_below >= end)
            {
                metadata.catch_up().await;
                last_publish.time(&log).await?;
                verdict.may_trim = true;
            }
            Ok(verdict)
        };
        self.in_background(judge, move |segment, verdict: Result<Verdict>| {
            (segment.is_enforcing, segment.is_starting) = (false, false);
            match segment.refresh_policies().and(verdict) {
                Ok(verdict) if segment.policies == policies => segment.carry_out(verdict),
                Ok(_) => {}
                Err(error) => tracing::warn!(%error, "cannot apply the topic's policies"),
            }
        });
    }

    fn carry_out(&mut self, verdict: Verdict) {
        let expiring = self
            .subscriptions
            .iter()
            .filter(|(_, it)| it.id().is_some() && it.cursor.floor() < verdict.expire_below);
        for name in expiring.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.apply_acks(&name, Cursor::starting_at(verdict.expire_below));
        }
        self.over_quota = verdict.refusal;
        if let Some(refusal) = self.over_quota.clone() {
            self.evict_producers(&refusal);
        }

        let excess = verdict.excess_below;
        let point = self.trim_point(excess);
        if verdict.may_trim && point > self.data.log.view().stored_from() {
            // The acks and the marks that allow this must be durable before the entries go.
            self.save_marks();
            self.state.when_confirmed(move |segment| {
                // The last message may be among them.
                let last_publish =
                    Some(segment.last_publish.to_record(segment.marks.covered.entries));
                let summary =
                    Summary { last_publish, active_at: segment.active_at, measures: None };
                let (key, point) =
                    (segment.key.summary_key(), point.min(segment.trim_point(excess)));
                // A message that loses a chunk was due to go too, and must not be half seen.
                let start_from = |stored_from| segment.chunks.clear_of(stored_from);
                segment
                    .data
                    .log
                    .trim_with(point, start_from, |txn| txn.put(key, summary.to_stored()));
            });
        }
    }

    /// Up to where the data log could be deleted, by what is in memory.
    fn trim_point(&self, excess_below: u64) -> u64 {
        let needed_from =
            (self.subscriptions.values().map(|subscription| subscription.needed_from()))
                .chain(self.compaction.needed_from())
                .fold(self.marks.covered.entries, u64::min);
        let closed_by = retention(&self.policies, &self.broker.settings)
            .seconds
            .map_or(0, |it| ago(Duration::from_secs(it)));
        let log = &self.data.log;
        let kept_from = log
            .trim_point(needed_from, closed_by)
            .max(log.trim_point(needed_from.min(excess_below), u64::MAX));
        log.trim_point(
            self.chunks.reach_back(kept_from).min(self.chunks.open_from().unwrap_or(u64::MAX)),
            u64::MAX,
        )
    }
}

fn retention(policies: &Policies, settings: &Settings) -> Retention {
    let default =
        || geminga_proto::build!(Retention { seconds: Some(settings.retention.as_secs()) });
    policies.retention.unwrap_or_else(default)
}

/// Whether the policies would ack or delete anything of a segment that was closed at `closed_at`.
pub fn has_work(
    measures: &Measures,
    closed_at: u64,
    policies: &Policies,
    settings: &Settings,
) -> bool {
    let evicting = |quota: Option<BacklogQuota>| {
        quota.filter(|it| it.action() == Action::EvictBacklog).map(|it| it.limit)
    };
    let mut ages = policies
        .ttl_seconds
        .filter(|&ttl| ttl > 0)
        .into_iter()
        .chain(evicting(policies.backlog_seconds));
    // A backlog expires entry by entry, which is not worth a load each time.
    let has_expired = |age: Duration| {
        closed_at <= ago(age / VISITS_PER_TTL)
            && measures.oldest_unacked_time.is_some_and(|time| time <= ago(age))
    };
    let Retention { seconds, bytes, .. } = retention(policies, settings);
    ages.any(|seconds| has_expired(Duration::from_secs(seconds)))
        || measures.open_since.is_some_and(|time| time <= ago(settings.chunk_expiry))
        || evicting(policies.backlog_bytes).is_some_and(|limit| measures.backlog_size > limit)
        || measures.spare.is_some_and(|spare| {
            seconds.is_some_and(|it| spare.close_time <= ago(Duration::from_secs(it)))
                || bytes.is_some_and(|it| spare.acked_bytes > it)
        })
}

async fn judge(log: &LogView, policies: &Policies, backlog_from: u64) -> Result<Verdict> {
    let first_younger_than = async |seconds| {
        let time = ago(Duration::from_secs(seconds));
        first_where(log, backlog_from, |envelope, _| Ok(envelope.broker_time > time)).await
    };
    let first_within = async |bytes: u64, from, upto, size: fn(Extent) -> u64| {
        let end = size(Ruler::new(log).extent_before(upto).await?);
        first_where(log, from, |envelope, _| {
            Ok(end.saturating_sub(size(Extent::before(0, &envelope))) <= bytes)
        })
        .await
    };
    let mut verdict = Verdict::default();
    if let Some(ttl) = policies.ttl_seconds.filter(|&ttl| ttl > 0) {
        verdict.expire_below = first_younger_than(ttl).await?;
    }
    if let Some(quota) = policies.backlog_seconds {
        let within_from = first_younger_than(quota.limit).await?;
        if within_from > backlog_from.max(verdict.expire_below)
            && verdict.is_evicting(quota, "seconds")
        {
            verdict.expire_below = within_from;
        }
    }
    if let Some(quota) = policies.backlog_bytes {
        let within_from =
            first_within(quota.limit, backlog_from, log.end(), Extent::message_bytes).await?;
        if within_from > backlog_from.max(verdict.expire_below)
            && verdict.is_evicting(quota, "bytes")
        {
            verdict.expire_below = within_from;
        }
    }
    if let Some(bytes) = policies.retention.and_then(|retention| retention.bytes) {
        verdict.excess_below =
            first_within(bytes, log.stored_from(), backlog_from.max(verdict.expire_below), |it| {
                it.bytes
            })
            .await?;
    }
    // Where nothing is too old, a search ends where it began. That must not hold back a cursor
    // that is before the log's start, or has been moved back meanwhile.
    if verdict.expire_below <= backlog_from {
        verdict.expire_below = 0;
    }
    Ok(verdict)
}

impl Verdict {
    /// For a quota that is exceeded. Unless it evicts, it refuses producers.
    fn is_evicting(&mut self, quota: BacklogQuota, unit: &str) -> bool {
        let kind = match quota.action() {
            Action::EvictBacklog => return true,
            Action::HoldProducers => ErrorKind::BacklogFull,
            Action::FailProducers => ErrorKind::QuotaExceeded,
        };
        self.refusal = Some(Error::new(
            kind,
            format!("the backlog is over its quota of {} {unit}", quota.limit),
        ));
        false
    }
}
