//! How a segment ends: sealed for good, closed on request or as idle, or failed by a stalled write.

use std::collections::BTreeMap;
use std::time::Duration;

use geminga_proto::{Error, ErrorKind};

use super::context::Context;
use super::data_log::Seal;
use super::pending::{AfterData, AfterWrite};
use super::producers::Producers;
use super::subscriptions::Subscriptions;
use super::transactions::Transactions;
use super::{Answer, Effect, MetadataWrite, Segment, Ticket};
use crate::model::{Now, policies, records};
use crate::settings::{Inactivity, Mode};

/// Replaying this much costs the next load less than another ledger in the state log would.
const SHORT_TAIL_ENTRIES: u64 = 8;
const SHORT_TAIL_BYTES: u64 = 64 << 10;
/// Any further subscription counts as used for as long as its segment is.
const MAX_SAVED_IDLE_TIMES: usize = 1000;

/// What, beyond having no client, lets a segment be closed.
#[derive(Clone, Copy, Debug)]
pub enum Idleness {
    /// The `inactive_topics` settings or its policy call it inactive.
    Inactive,
    /// No client has used it since it was loaded.
    Unused,
}

pub struct Lifecycle {
    /// When a client last used it, by the wall clock.
    active_at: u64,
    was_used: bool,
    closing: Option<Closing>,
}

#[derive(Clone, Copy)]
struct Closing {
    ticket: Ticket,
    is_idle: bool,
    since: Duration,
}

impl Lifecycle {
    pub fn new(active_at: u64) -> Self {
        Self { active_at, was_used: false, closing: None }
    }

    pub fn note_activity(&mut self, now: Now) {
        self.active_at = now.wall;
    }

    pub fn note_use(&mut self, now: Now) {
        (self.active_at, self.was_used) = (now.wall, true);
    }

    pub fn is_closing(&self) -> bool {
        self.closing.is_some()
    }

    /// When the oldest write, or the close, will have taken too long.
    pub fn write_deadline(&self, cx: &Context) -> Option<Duration> {
        let since = cx.waiting_since().into_iter().chain(self.closing.map(|it| it.since)).min()?;
        Some(since.saturating_add(cx.config.write_timeout))
    }

    pub fn check_write_timeout(&self, cx: &mut Context) {
        if self.write_deadline(cx).is_some_and(|deadline| deadline <= cx.now.steady) {
            let limit = cx.config.write_timeout;
            let message = format!("no quorum of nodes confirmed a write within {limit:?}");
            cx.emit(Effect::Fail(Error::unavailable(message)));
        }
    }

    /// Takes no more requests, and finishes those under way.
    pub fn close(&mut self, cx: &mut Context, ticket: Ticket, is_idle: bool) {
        self.closing = Some(Closing { ticket, is_idle, since: cx.now.steady });
        cx.emit(Effect::CloseData);
        cx.after_data(AfterData::FinishClosing);
    }

    pub fn finish_closing(
        &self,
        cx: &mut Context,
        producers: &mut Producers,
        transactions: &Transactions,
    ) {
        let Some(Closing { ticket, is_idle, .. }) = self.closing else { return };
        match transactions.is_participant() {
            // A replay would need outcomes that may be forgotten by then.
            true => producers.save(cx),
            false => producers.save_if_behind_by(cx, SHORT_TAIL_ENTRIES + 1, SHORT_TAIL_BYTES + 1),
        }
        cx.emit(Effect::Release { ticket, is_idle });
    }
}

pub fn terminated() -> Error {
    Error::new(ErrorKind::Terminated, "the topic is terminated")
}

pub fn being_sealed() -> Error {
    Error::unavailable("the segment is being sealed")
}

pub fn seal_if_succeeded(cx: &mut Context, producers: &mut Producers) {
    if cx.topic.lineage.has_successors && cx.data.seal == Seal::Open {
        seal(cx, producers, None);
    }
}

/// Refuses all further entries. The seal is stored once those already accepted are confirmed.
pub fn seal(cx: &mut Context, producers: &mut Producers, ticket: Option<Ticket>) {
    if cx.data.seal == Seal::Open {
        cx.data.seal = Seal::Sealing;
    }
    // A producer of a scalable topic attaches again, to learn which of its sends were stored.
    let cause = if cx.topic.lineage.has_successors { being_sealed() } else { terminated() };
    producers.evict_all(cx, &cause);
    cx.emit(Effect::CloseData);
    cx.after_data(AfterData::StoreSeal(ticket));
}

pub fn store_seal(cx: &mut Context, producers: &Producers, ticket: Option<Ticket>) {
    let record = records::Segment {
        is_sealed: true,
        topic_epoch: producers.topic_epoch,
        marks: cx.data.copies.marks(),
    };
    cx.write_metadata(MetadataWrite::Segment(record), AfterWrite::Sealed(ticket));
}

pub fn on_sealed(cx: &mut Context, subscriptions: &mut Subscriptions, ticket: Option<Ticket>) {
    cx.data.seal = Seal::Sealed;
    subscriptions.note_all_drained(cx);
    subscriptions.dispatch_all();
    ticket.into_iter().for_each(|ticket| cx.reply(ticket, Ok(Answer::Done)));
}

impl Segment {
    /// When a client last used it, by the wall clock.
    pub fn active_at(&self) -> u64 {
        self.lifecycle.active_at
    }

    /// When each subscription last had a consumer, by its id, if that is worth keeping.
    pub fn idle_since(&self) -> BTreeMap<u64, u64> {
        let can_expire =
            policies::limit(self.cx.topic.policies.subscription_expiry_seconds).is_some();
        let each =
            self.subscriptions.iter().take(if can_expire { MAX_SAVED_IDLE_TIMES } else { 0 });
        each.filter_map(|(_, it)| Some((it.id()?, it.idle_since().unwrap_or(self.cx.now.wall))))
            .collect()
    }

    /// With work undecided, what is in memory may not be what ends up stored.
    pub fn has_undecided_work(&self) -> bool {
        self.cx.is_writing_metadata() || self.compaction.is_running()
    }

    pub fn was_used(&self) -> bool {
        self.lifecycle.was_used
    }

    pub fn is_idle(&self, idleness: Idleness) -> bool {
        let (rules, policies) = (&self.cx.config.inactive_topics, &self.cx.topic.policies);
        !self.is_in_use()
            && match idleness {
                Idleness::Unused => !self.lifecycle.was_used,
                Idleness::Inactive => [rules.closing(policies), rules.deleting(policies)]
                    .into_iter()
                    .flatten()
                    .any(|rule| self.is_inactive(rule)),
            }
    }

    pub(super) fn is_in_use(&self) -> bool {
        self.producers.has_any()
            || self.compaction.is_running()
            || self.subscriptions.is_in_use()
            || self.is_copying()
            || self.transactions.has_unsettled(&self.cx)
    }

    fn is_inactive(&self, Inactivity { mode, duration }: Inactivity) -> bool {
        let mut subscriptions = self.subscriptions.of_users();
        self.lifecycle.active_at <= self.cx.now.ago(duration)
            && match mode {
                Mode::NoSubscriptions => subscriptions.next().is_none(),
                Mode::CaughtUp => subscriptions.all(|it| it.is_caught_up(&self.cx.data)),
                Mode::NoClients => true,
            }
    }

    pub(super) fn close_if_idle(&mut self, ticket: Ticket, idleness: Idleness) {
        let has_work = self.lifecycle.is_closing()
            || self.cx.is_writing_metadata()
            || self.cx.waiting_since().is_some();
        match !has_work && self.is_idle(idleness) {
            true => self.lifecycle.close(&mut self.cx, ticket, true),
            false => self.cx.reply(ticket, Ok(Answer::Whether(false))),
        }
    }
}
