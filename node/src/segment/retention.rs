//! Enforcing retention, TTL and backlog quotas, by broker time, and the compaction threshold.
//!
//! A check makes one search of the log for each limit that is set, in turn. Before it acks or
//! deletes anything, it has the local replica catch up, as that could be missing a change of policy
//! which keeps data for longer.

use std::sync::Arc;
use std::time::Duration;

use geminga_proto::v1::Policies;
use geminga_proto::v1::policies::backlog_quota::Action;
use geminga_proto::v1::policies::{self, BacklogQuota};
use geminga_proto::{Error, ErrorKind, Result};

use super::compaction::Compaction;
use super::context::Context;
use super::pending::AfterState;
use super::producers::Producers;
use super::subscriptions::Subscriptions;
use super::{CatchUp, Config, Cursor, Effect, HOUSEKEEPING_INTERVAL, Ticket};
use crate::model::Now;
use crate::model::policies::limit;
use crate::model::records::summary::Measures;

const VISITS_PER_TTL: u32 = 10;
/// The longest that requests wait for a first check which may need the object store.
const WAIT_FOR_OBJECTS: Duration = Duration::from_millis(250);

/// For the first entry from `from` on that passes a test. Every later one passes it too.
#[derive(Clone, Copy, Debug)]
pub enum Search {
    StoredAfter {
        from: u64,
        time: u64,
    },
    /// From it to `end`, whole messages have at most `bytes`.
    BacklogWithin {
        from: u64,
        end: u64,
        bytes: u64,
    },
    /// From it to `end`, the entries have at most `bytes`.
    StoredWithin {
        from: u64,
        end: u64,
        bytes: u64,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Found {
    /// The log's end, if no entry passes.
    pub offset: u64,
    pub broker_time: Option<u64>,
}

/// What is about to expire.
#[derive(Debug)]
pub struct Expiring {
    pub below: u64,
    /// Those that are behind it, each with how many messages it loses. The runtime counts them.
    pub subscriptions: Vec<(Arc<str>, Cursor, u64)>,
}

#[derive(Default)]
pub struct Retention {
    /// When, by the steady clock, requests stop waiting for the first check, if they ever do.
    holds_until: Option<Duration>,
    /// The requests that are to be answered after the first check, however long it takes.
    pub settling: Vec<Ticket>,
    check: Option<Check>,
    has_checked: bool,
    /// Something has changed since the check in progress began.
    is_stale: bool,
    /// By the wall clock.
    recheck_at: Option<u64>,
    demands_compaction: bool,
}

/// In the order in which they are applied.
#[derive(Clone, Copy)]
enum Limit {
    Ttl(Duration),
    BacklogAge(BacklogQuota),
    BacklogSize(BacklogQuota),
    RetainedSize(u64),
    Uncompacted { from: u64, bytes: u64 },
}

struct Check {
    policies: Policies,
    /// The last is the one that is being searched for.
    limits: Vec<Limit>,
    /// The first message that a durable subscription has not acked.
    backlog_from: u64,
    /// The log's end at the same moment. Later entries may have been acked as they came.
    backlog_end: u64,
    /// Nothing expires from here on, as an open transaction holds it back.
    visible_end: u64,
    /// Every durable subscription loses the entries below this.
    expire_below: u64,
    /// The entries below this are over the retention's size.
    excess_below: u64,
    /// Why producers are to be refused.
    refusal: Option<Error>,
    /// When an entry that is now within an age limit will no longer be.
    next_expiry: Option<u64>,
    is_compaction_due: bool,
}

/// A deletion that waits for the acks and the producer table that allow it to be durable.
pub struct Trim {
    point: u64,
    excess_below: u64,
}

impl Retention {
    pub fn new(cx: &Context) -> Self {
        let may_need_objects = cx.data.index.has_evicted();
        let holds_until = may_need_objects.then_some(cx.now.steady + WAIT_FOR_OBJECTS);
        Self { holds_until, ..Self::default() }
    }

    pub fn is_first_check(&self) -> bool {
        self.check.is_some() && !self.has_checked
    }

    /// Requests wait for the first check, as much may have expired while the segment was closed.
    pub fn holds_requests(&self, cx: &Context) -> bool {
        self.is_first_check() && self.holds_until.is_none_or(|until| cx.now.steady < until)
    }

    pub fn holds_requests_until(&self, cx: &Context) -> Option<Duration> {
        self.holds_until.filter(|_| self.holds_requests(cx))
    }

    pub fn take_settled(&mut self) -> Vec<Ticket> {
        if self.is_first_check() { Vec::new() } else { std::mem::take(&mut self.settling) }
    }

    pub fn recheck_at(&self) -> Option<u64> {
        self.recheck_at
    }

    /// Whether a check has just found the compaction threshold passed.
    pub fn take_demand_for_compaction(&mut self) -> bool {
        std::mem::take(&mut self.demands_compaction)
    }

    pub fn check(
        &mut self,
        cx: &mut Context,
        producers: &mut Producers,
        subscriptions: &mut Subscriptions,
        compaction: &Compaction,
    ) {
        let policies = cx.topic.policies;
        // This needs no reading, so an entry that cannot be read must not delay it.
        let is_limit = |quota: &BacklogQuota| quota.limit != BacklogQuota::UNLIMITED;
        if !policies.backlog_bytes.iter().chain(&policies.backlog_seconds).any(is_limit) {
            producers.refuse_for_quota(cx, None);
        }
        self.is_stale = self.check.is_some();
        if self.is_stale || cx.is_volatile() {
            return;
        }
        let from = compaction.uncopied_from(cx).unwrap_or(0).max(cx.data.index.stored_from());
        let limits = [
            compaction.threshold(cx).map(|bytes| Limit::Uncompacted { from, bytes }),
            policies.retention.and_then(|it| it.bytes).map(Limit::RetainedSize),
            policies.backlog_bytes.filter(is_limit).map(Limit::BacklogSize),
            policies.backlog_seconds.filter(is_limit).map(Limit::BacklogAge),
            ttl(&policies).map(Limit::Ttl),
        ];
        let acked_below = subscriptions.durable_acked_below().unwrap_or(u64::MAX);
        self.recheck_at = None;
        self.check = Some(Check {
            policies,
            limits: limits.into_iter().flatten().collect(),
            backlog_from: cx.data.view().next_or_end(acked_below),
            backlog_end: cx.data.index.end(),
            visible_end: cx.data.view().end(),
            expire_below: 0,
            excess_below: 0,
            refusal: None,
            next_expiry: None,
            is_compaction_due: false,
        });
        self.go_on(cx, producers, subscriptions, compaction);
    }

    pub fn on_found(
        &mut self,
        cx: &mut Context,
        producers: &mut Producers,
        subscriptions: &mut Subscriptions,
        compaction: &Compaction,
        found: Result<Found>,
    ) {
        match (found, &mut self.check) {
            // The others need not wait for it. It may need an object store that is down.
            (Err(error), Some(check))
                if check.limits.last().is_some_and(|it| !it.is_of_backlog()) =>
            {
                tracing::warn!(%error, "cannot measure the topic for its policies");
                check.limits.pop();
                self.is_stale = true;
                self.go_on(cx, producers, subscriptions, compaction);
            }
            (Err(error), _) => self.give_up(cx, &error),
            (Ok(found), Some(check)) => {
                check.take(found);
                self.go_on(cx, producers, subscriptions, compaction);
            }
            (Ok(_), None) => {}
        }
    }

    fn go_on(
        &mut self,
        cx: &mut Context,
        producers: &mut Producers,
        subscriptions: &mut Subscriptions,
        compaction: &Compaction,
    ) {
        let Some(check) = &self.check else { return };
        if let Some(search) = check.next_search(cx) {
            return cx.emit(Effect::Search(search));
        }
        let point = trim_point(cx, producers, subscriptions, compaction, check.excess_below);
        if check.expire_below > 0 || point > cx.data.index.stored_from() {
            let below = check.expire_below;
            let behind = subscriptions.durable_behind(below);
            let subscriptions =
                behind.map(|(name, it)| (name.clone(), it.cursor.clone(), 0)).collect();
            cx.emit(Effect::CatchUp(CatchUp::Retention(Expiring { below, subscriptions })));
        } else if let Some(check) = self.conclude(cx) {
            producers.refuse_for_quota(cx, check.refusal);
        }
    }

    pub fn on_caught_up(
        &mut self,
        cx: &mut Context,
        producers: &mut Producers,
        subscriptions: &mut Subscriptions,
        compaction: &Compaction,
        expiring: Result<Expiring>,
    ) {
        let expiring = match expiring {
            Ok(expiring) => expiring,
            Err(error) => return self.give_up(cx, &error),
        };
        let Some(Check { expire_below, excess_below, refusal, .. }) = self.conclude(cx) else {
            return;
        };
        // First, so that a link's gap is stored if its cursor is.
        for (name, _, count) in expiring.subscriptions {
            subscriptions.count_expired(cx, &name, count);
        }
        // A transaction may have begun to hold entries back while they were searched.
        subscriptions.expire_below(cx, expire_below.min(cx.data.view().end()));
        producers.refuse_for_quota(cx, refusal);
        let point = trim_point(cx, producers, subscriptions, compaction, excess_below);
        if point > cx.data.index.stored_from() {
            producers.save(cx);
            cx.after_state(AfterState::TrimData(Trim { point, excess_below }));
        }
    }

    /// Ends the check, and returns it unless the policies have changed since it began.
    fn conclude(&mut self, cx: &Context) -> Option<Check> {
        let check = self.check.take().filter(|check| check.policies == cx.topic.policies);
        let kept_for = retention(&cx.topic.policies, &cx.config).seconds.map(Duration::from_secs);
        let ledger_expiry = kept_for.and_then(|age| {
            let expiries = cx.data.index.close_times().map(|time| Now::after(time, age));
            expiries.filter(|&time| time > cx.now.wall).min()
        });
        let soonest = cx.now.wall_in(HOUSEKEEPING_INTERVAL);
        self.has_checked = true;
        self.demands_compaction = check.as_ref().is_some_and(|it| it.is_compaction_due);
        self.recheck_at = match &check {
            Some(check) if !self.is_stale => {
                check.next_expiry.into_iter().chain(ledger_expiry).min().map(|it| it.max(soonest))
            }
            _ => Some(soonest),
        };
        check
    }

    fn give_up(&mut self, cx: &Context, error: &Error) {
        tracing::warn!(%error, "cannot apply the topic's policies");
        self.check = None;
        self.conclude(cx);
    }
}

impl Limit {
    fn is_of_backlog(self) -> bool {
        !matches!(self, Self::RetainedSize(_) | Self::Uncompacted { .. })
    }

    fn expires_entries(self) -> bool {
        match self {
            Self::Ttl(_) => true,
            Self::BacklogAge(quota) | Self::BacklogSize(quota) => {
                quota.action() == Action::EvictBacklog
            }
            Self::RetainedSize(_) | Self::Uncompacted { .. } => false,
        }
    }
}

impl Check {
    /// Where the backlog starts once the expired entries have been acked.
    fn kept_from(&self) -> u64 {
        self.backlog_from.max(self.expire_below)
    }

    fn next_search(&self, cx: &Context) -> Option<Search> {
        let from = self.backlog_from;
        let younger_than = |age| Search::StoredAfter { from, time: cx.now.ago(age) };
        Some(match *self.limits.last()? {
            Limit::Ttl(ttl) => younger_than(ttl),
            Limit::BacklogAge(quota) => younger_than(Duration::from_secs(quota.limit)),
            Limit::BacklogSize(quota) => {
                Search::BacklogWithin { from, end: self.backlog_end, bytes: quota.limit }
            }
            Limit::Uncompacted { from, bytes } => {
                Search::StoredWithin { from, end: self.visible_end, bytes }
            }
            Limit::RetainedSize(bytes) => Search::StoredWithin {
                from: cx.data.index.stored_from(),
                end: self.kept_from(),
                bytes,
            },
        })
    }

    fn take(&mut self, mut found: Found) {
        let Some(limit) = self.limits.pop() else { return };
        if limit.expires_entries() && self.visible_end < self.backlog_end {
            found.offset = found.offset.min(self.visible_end);
        }
        // A search that ends where it began has found nothing too old. That must not move a cursor
        // which is before the log's start, or has been moved back meanwhile.
        let is_exceeded = found.offset > self.kept_from();
        let max_age = match limit {
            Limit::Ttl(ttl) => Some(ttl),
            Limit::BacklogAge(quota) => Some(Duration::from_secs(quota.limit)),
            Limit::BacklogSize(_) | Limit::RetainedSize(_) | Limit::Uncompacted { .. } => None,
        };
        let expiry = found.broker_time.zip(max_age).map(|(time, age)| Now::after(time, age));
        self.next_expiry = self.next_expiry.into_iter().chain(expiry).min();
        match limit {
            Limit::RetainedSize(_) => self.excess_below = found.offset,
            Limit::Uncompacted { from, .. } => self.is_compaction_due = found.offset > from,
            _ if !is_exceeded => {}
            Limit::Ttl(_) => self.expire_below = found.offset,
            Limit::BacklogAge(quota) => self.enforce(quota, "seconds", found.offset),
            Limit::BacklogSize(quota) => self.enforce(quota, "bytes", found.offset),
        }
    }

    fn enforce(&mut self, quota: BacklogQuota, unit: &str, within_from: u64) {
        let kind = match quota.action() {
            Action::EvictBacklog => return self.expire_below = within_from,
            Action::HoldProducers => ErrorKind::BacklogFull,
            Action::FailProducers => ErrorKind::QuotaExceeded,
        };
        let message = format!("the backlog is over its quota of {} {unit}", quota.limit);
        self.refusal = Some(Error::new(kind, message));
    }
}

pub fn trim(
    cx: &mut Context,
    producers: &Producers,
    subscriptions: &Subscriptions,
    compaction: &Compaction,
    Trim { point, excess_below }: Trim,
) {
    // A cursor may have been moved back meanwhile.
    let point = point.min(trim_point(cx, producers, subscriptions, compaction, excess_below));
    let point = cx.data.index.next_trim_point(point);
    if point > cx.data.index.stored_from() {
        // A message that loses a chunk was due to go too, and must not be half seen.
        cx.emit(Effect::TrimData { point, start: cx.data.chunks.clear_of(point) });
    }
}

/// Up to where the data log could be deleted, by what is in memory.
fn trim_point(
    cx: &Context,
    producers: &Producers,
    subscriptions: &Subscriptions,
    compaction: &Compaction,
    excess_below: u64,
) -> u64 {
    let (log, chunks) = (&cx.data.index, &cx.data.chunks);
    let needed_from = (subscriptions.iter().map(|(_, it)| it.needed_from()))
        .chain(compaction.needed_from(cx))
        .chain(cx.data.sends.undecided.first())
        .fold(producers.confirmed().entries, u64::min);
    let seconds = retention(&cx.topic.policies, &cx.config).seconds;
    let closed_by = seconds.map_or(0, |seconds| cx.now.ago(Duration::from_secs(seconds)));
    let by_age = log.trim_point(needed_from, closed_by);
    let by_size = log.trim_point(needed_from.min(excess_below), u64::MAX);
    let first_chunk = chunks.reach_back(by_age.max(by_size));
    log.trim_point(first_chunk.min(chunks.open_from().unwrap_or(u64::MAX)), u64::MAX)
}

fn ttl(policies: &Policies) -> Option<Duration> {
    policies.ttl_seconds.filter(|&ttl| ttl > 0).map(Duration::from_secs)
}

fn retention(policies: &Policies, config: &Config) -> policies::Retention {
    let seconds = Some(config.retention.as_secs());
    policies.retention.unwrap_or_else(|| geminga_proto::build!(policies::Retention { seconds }))
}

/// Whether the policies would ack or delete anything of a segment that was closed at `closed_at`.
pub fn has_work(
    measures: &Measures,
    closed_at: u64,
    policies: &Policies,
    config: &Config,
    now: Now,
) -> bool {
    let evicting = |quota: Option<BacklogQuota>| {
        quota.filter(|it| it.action() == Action::EvictBacklog).map(|it| it.limit)
    };
    let max_ages = [ttl(policies), evicting(policies.backlog_seconds).map(Duration::from_secs)];
    // A backlog expires entry by entry, which is not worth a load each time.
    let has_expired = |age: Duration| {
        closed_at <= now.ago(age / VISITS_PER_TTL)
            && measures.oldest_unacked_time.is_some_and(|time| time <= now.ago(age))
    };
    let policies::Retention { seconds, bytes, .. } = retention(policies, config);
    let awaits_first_compaction =
        limit(policies.compaction_threshold_bytes).is_some() && measures.uncompacted_size.is_none();
    max_ages.into_iter().flatten().any(has_expired)
        || measures.open_since.is_some_and(|time| time <= now.ago(config.chunk_expiry))
        || evicting(policies.backlog_bytes).is_some_and(|limit| measures.backlog_size > limit)
        || measures.spare.filter(|_| !awaits_first_compaction).is_some_and(|spare| {
            seconds.is_some_and(|it| spare.close_time <= now.ago(Duration::from_secs(it)))
                || bytes.is_some_and(|it| spare.acked_bytes > it)
        })
}
