//! One segment's rules, as a state machine: [`Segment::step`] takes the time and an [`Input`], and
//! gives [`Effect`]s. Nothing here does I/O, reads a clock or touches a channel; `runtime` does.
//!
//! Each part owns its state. What they all need, such as the two logs, is in a [`Context`]. This
//! file hands each input to its part, and holds no rules of its own.

mod backlog;
mod chunks;
mod client;
pub mod compaction;
mod context;
mod copies;
mod data_log;
mod effect;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod input;
mod internal_stats;
mod lifecycle;
mod links;
mod offsets;
mod pending;
mod producers;
mod restore;
mod retention;
mod state_log;
mod stats;
mod subscriptions;
#[cfg(test)]
mod tests;
mod throttle;
mod traffic;
mod transactions;
mod visibility;

use std::time::Duration;

use geminga_proto::Result;
use geminga_storage::LogIndex;

pub use backlog::Positions;
pub use client::{Attachment, ClientId, ClientInfo, is_go};
pub use context::{Config, Lineage, Room, TopicState};
pub use copies::{CopyRequest, Holder, Store};
pub use effect::{Answer, Effect, MetadataWrite};
pub use input::{CatchUp, Input, Request, Ticket};
pub use lifecycle::Idleness;
pub use producers::{
    Attached, ProducerOptions, Publish, Published, Receipt, ReceiptSearch, Resume, Routing,
};
pub use restore::{Load, Restored};
pub use retention::{Expiring, Found, Search, has_work};
pub use stats::{Flow, stats_of_policies};
pub use subscriptions::{
    Ack, Change, ChunkOf, ConsumerOptions, ConsumerRef, Cursor, Delivery, LagCause, Lease,
    LinkNews, LinkProgress, LinkRequest, MAX_WANTED, Permits, Read, ReadId, SourceCursor, Stored,
    Target, Update, UpdateOutcome, no_such_subscription, require_auto_creation, require_replicable,
};
pub use traffic::{Activity, LATENCY_BUCKETS, SIZE_BUCKETS, Write};
pub use visibility::{Cache, View};

use crate::model::{Extent, Now};
use compaction::Compaction;
use context::Context;
use lifecycle::Lifecycle;
use pending::{AfterData, AfterState, AfterWrite};
use producers::Producers;
use retention::Retention;
use subscriptions::{Objection, Subscriptions};
use transactions::Transactions;

/// The least time between two rounds of housekeeping, and the most after a change.
const HOUSEKEEPING_INTERVAL: Duration = Duration::from_secs(1);

pub struct Segment {
    cx: Context,
    producers: Producers,
    subscriptions: Subscriptions,
    retention: Retention,
    compaction: Compaction,
    transactions: Transactions,
    lifecycle: Lifecycle,
    housekeeping: Housekeeping,
}

/// When expiry and the policies are next looked at. With neither time set, only an input can give
/// them anything to do.
#[derive(Default)]
struct Housekeeping {
    /// By the steady clock.
    at: Option<Duration>,
    /// By the wall clock.
    expiry_at: Option<u64>,
}

impl Segment {
    /// Returns the effects of `input`, which are to be carried out in order.
    pub fn step(&mut self, now: Now, input: Input, cache: &dyn Cache) -> Vec<Effect> {
        self.pass_time(now);
        if input.may_change_what_expires() {
            self.housekeeping.schedule(now.steady + HOUSEKEEPING_INTERVAL);
        }
        if let Some(input) = self.transactions.admit(&mut self.cx, input) {
            self.take(input);
        }
        for ticket in self.retention.take_settled() {
            self.cx.after_state(AfterState::Reply(ticket, Ok(())));
        }
        if self.retention.take_demand_for_compaction() && !self.lifecycle.is_closing() {
            self.compaction.start_by_itself(&mut self.cx, &self.subscriptions);
        }
        loop {
            if let Some(then) = self.cx.data.next_confirmed() {
                self.after_data(then);
            } else if let Some(then) = self.cx.state.next_confirmed() {
                self.after_state(then);
            } else {
                break;
            }
        }
        self.subscriptions.dispatch_pending(&mut self.cx, cache);
        if self.cx.state.is_snapshot_due() {
            let mut records = self.producers.take_records(&mut self.cx, true);
            records.extend(self.subscriptions.to_records());
            self.cx.save_snapshot(records);
        }
        std::mem::take(&mut self.cx.effects)
    }

    /// When, by the steady clock, the segment needs an [`Input::Timer`] if it gets nothing else.
    pub fn deadline(&self, now: Now) -> Option<Duration> {
        let timeout = self.lifecycle.write_deadline(&self.cx);
        if self.lifecycle.is_closing() {
            return timeout;
        }
        let expiry = self.housekeeping.expiry_at;
        let by_wall = [expiry, self.retention.recheck_at(), self.subscriptions.next_due()];
        let by_wall = by_wall.into_iter().flatten().min().map(|time| now.steady_at(time));
        let hold = self.retention.holds_requests_until(&self.cx);
        [timeout, self.housekeeping.at, self.subscriptions.throttled_until(), by_wall, hold]
            .into_iter()
            .flatten()
            .min()
    }

    /// Until it does, requests wait in the runtime's queue.
    pub fn takes_requests(&self) -> bool {
        !self.lifecycle.is_closing()
            && !self.retention.holds_requests(&self.cx)
            && !self.transactions.is_restoring()
    }

    /// Whether a consumer or a link is about to read what is stored next.
    pub fn has_readers(&self) -> bool {
        self.subscriptions.has_consumers() || self.subscriptions.has_working_link()
    }

    /// Whether it has subscriptions, and they need only what `cache` holds.
    pub fn is_served_by(&self, cache: &impl Cache) -> bool {
        self.subscriptions.all_follow_from(cache.next_held(0).unwrap_or(self.confirmed().entries))
    }

    /// Whether a consumer's schema could be at odds with what is sent or expected here.
    pub fn is_used_without_schema(&self) -> bool {
        let log = &self.cx.data.index;
        self.producers.has_any()
            || self.subscriptions.has_consumer_of_bytes()
            || (!self.cx.is_volatile()
                && (log.start() < log.end() || self.cx.data.compacted.is_some()))
    }

    pub fn is_held_back(&self, subscription: &str) -> bool {
        self.subscriptions.is_held_back(subscription)
    }

    /// As a subscription that does not read compacted sees the data log.
    pub fn view(&self) -> View<'static> {
        self.cx.data.view()
    }

    /// As much of the data log as has been receipted.
    pub fn confirmed(&self) -> Extent {
        self.producers.confirmed()
    }

    pub fn replay_from(&self) -> u64 {
        self.producers.replay_from()
    }

    /// Of a message stored since the load.
    pub fn last_publish_time(&self) -> Option<u64> {
        self.producers.last_publish_time
    }

    pub fn require_storage(&self) -> Result<()> {
        self.cx.require_storage()
    }

    /// Nothing has changed since the last step, so what holds now has held all along.
    fn pass_time(&mut self, now: Now) {
        let seconds = now.steady.as_secs().saturating_sub(self.cx.now.steady.as_secs());
        self.cx.now = now;
        if let seconds @ 1.. = u32::try_from(seconds).unwrap_or(u32::MAX) {
            self.cx.traffic.tick(seconds);
            self.cx.data.copies.tick_meters(seconds);
            self.producers.tick_meters(seconds);
            self.subscriptions.tick_meters(seconds);
            if self.is_in_use() {
                self.lifecycle.note_activity(now);
            }
        }
    }

    fn take(&mut self, input: Input) {
        let Self {
            cx,
            producers,
            subscriptions,
            retention,
            compaction,
            transactions,
            lifecycle,
            ..
        } = self;
        match input {
            Input::DataConfirmed(index) => self.on_data_confirmed(index),
            Input::StateConfirmed(end) => cx.state.confirm(end),
            Input::Timer => self.on_timer(),
            // It only finishes the writes that are under way.
            _ if lifecycle.is_closing() => {}
            Input::Started => {
                transactions.start(cx);
                subscriptions.follow_peers(cx);
                subscriptions.follow_flags(cx);
                self.follow_layout();
                self.keep_house();
            }
            Input::Request(ticket, request) => self.on_request(ticket, request),
            Input::Looked { is_use: false } => {}
            Input::Looked { is_use: true } => lifecycle.note_use(cx.now),
            Input::ProducerLeft(id, name) => {
                if producers.detach(cx, id, &name) {
                    lifecycle.note_activity(cx.now);
                }
            }
            Input::ConsumerLeft(consumer) => {
                if subscriptions.detach(cx, &consumer) {
                    lifecycle.note_activity(cx.now);
                }
            }
            Input::TopicChanged(topic) => {
                cx.topic = *topic;
                subscriptions.follow_policies(cx);
                subscriptions.follow_peers(cx);
                self.follow_layout();
            }
            Input::RoomChanged(room) => cx.room = room,
            Input::ReadAheadScarce => subscriptions.drop_read_ahead(),
            Input::PredecessorsDrained(name) => subscriptions.release(&name),
            Input::EntriesRead(read, entries, lease) => {
                subscriptions.on_read(cx, read, entries, lease)
            }
            Input::MetadataWritten(stat) => match cx.next_written() {
                None | Some(AfterWrite::Nothing | AfterWrite::TransactionsAborted) => {}
                Some(AfterWrite::Reply(ticket)) => cx.reply(ticket, Ok(Answer::Done)),
                Some(AfterWrite::EpochStored(producer)) => {
                    cx.after_data(AfterData::StartProducer(producer))
                }
                Some(AfterWrite::SubscriptionCreated { name, number }) => {
                    subscriptions.on_created(cx, &name, number, stat)
                }
                Some(AfterWrite::Sealed(ticket)) => lifecycle::on_sealed(cx, subscriptions, ticket),
                Some(AfterWrite::Flag(write)) => subscriptions.on_flag_written(cx, write),
                Some(AfterWrite::SourceFollowed(ticket, lacks)) => {
                    cx.after_state(AfterState::Answer(ticket, Box::new(Answer::Whether(lacks))))
                }
                Some(AfterWrite::Participating) => transactions.on_participating(cx, stat.version),
            },
            Input::Transaction(id, news) => {
                transactions.on_news(cx, producers, subscriptions, id, news);
                self.take_waiting(self.transactions.waiting_clients());
                self.transactions.forget_if_unreadable(id);
            }
            // Without a quorum, the conflict stands.
            Input::CaughtUp(CatchUp::Consumer(client), _) => {
                transactions.on_caught_up(client);
                self.take_waiting([client]);
            }
            Input::CaughtUp(CatchUp::Producer(producer), outcome) => {
                producers.on_caught_up(cx, producer, outcome)
            }
            Input::CaughtUp(CatchUp::Retention(expiring), outcome) => {
                let expiring = outcome.map(|()| expiring);
                retention.on_caught_up(cx, producers, subscriptions, compaction, expiring)
            }
            Input::Found(found) => {
                retention.on_found(cx, producers, subscriptions, compaction, found)
            }
            Input::Compacted(outcome) => {
                compaction.finish(cx, outcome);
                subscriptions.dispatch_all();
            }
        }
    }

    fn take_waiting(&mut self, clients: impl IntoIterator<Item = ClientId>) {
        for client in clients {
            while let Some(input) = self.transactions.next_ready(&mut self.cx, client) {
                self.take(input);
            }
        }
    }

    fn on_ack(&mut self, ticket: Ticket, consumer: ConsumerRef, mut ack: Ack) {
        let Self { cx, subscriptions, transactions, .. } = self;
        let Some(mut within) = ack.within.take() else {
            return subscriptions.ack(cx, ticket, &consumer, ack);
        };
        match subscriptions.ack_in_transaction(
            cx,
            &mut transactions.known,
            &consumer,
            &ack,
            &within,
        ) {
            Ok(()) => cx.after_state(AfterState::Reply(ticket, Ok(()))),
            Err(Objection::UnlessEnded(_)) if !within.is_retried => {
                within.is_retried = true;
                let (client, ack) = (consumer.id, Ack { within: Some(within), ..ack });
                transactions.retry_once_caught_up(
                    cx,
                    client,
                    Input::Request(ticket, Request::Ack(consumer, ack)),
                );
            }
            Err(Objection::Final(error) | Objection::UnlessEnded(error)) => {
                subscriptions.hand_back_refused(cx, &consumer, &ack);
                cx.after_state(AfterState::Reply(ticket, Err(error)));
            }
        }
    }

    fn on_request(&mut self, ticket: Ticket, request: Request) {
        let Self {
            cx,
            producers,
            subscriptions,
            retention,
            compaction,
            transactions,
            lifecycle,
            ..
        } = self;
        if request.is_use() {
            lifecycle.note_use(cx.now);
        }
        match request {
            Request::AttachProducer(id, options) => producers.attach(cx, ticket, id, options),
            Request::Publish(publish) => {
                producers.publish(cx, &mut transactions.known, ticket, publish)
            }
            Request::AttachConsumer(id, options) => subscriptions.attach(cx, ticket, id, options),
            Request::Fetch { consumer, permits, knows_end } => {
                subscriptions.fetch(cx, ticket, consumer, permits, knows_end)
            }
            Request::Ack(consumer, ack) => self.on_ack(ticket, consumer, ack),
            Request::Redeliver(consumer, entries) => {
                subscriptions.redeliver(cx, ticket, consumer, entries)
            }
            Request::CreateSubscription(name, start, properties) => {
                subscriptions.create(cx, ticket, name, start, properties)
            }
            Request::ChangeSubscription(name, change) => {
                subscriptions.change(cx, ticket, &name, *change)
            }
            Request::Copy(request) => copies::take(cx, producers, subscriptions, ticket, *request),
            Request::Link(peer, request) => {
                subscriptions.on_link_request(cx, ticket, &peer, *request)
            }
            Request::FollowSource { cursors, is_final } => {
                subscriptions.follow_source(cx, ticket, &cursors, is_final)
            }
            Request::Compact => {
                let outcome = compaction.start(cx, subscriptions);
                cx.reply(ticket, outcome.map(|()| Answer::Done));
            }
            Request::Terminate => match cx.require_storage() {
                Ok(()) => lifecycle::seal(cx, producers, Some(ticket)),
                Err(error) => cx.reply(ticket, Err(error)),
            },
            Request::SaveProducers => {
                producers.save(cx);
                cx.after_state(AfterState::Answer(
                    ticket,
                    Box::new(Answer::Offset(producers.replay_from())),
                ));
            }
            Request::Settle if retention.is_first_check() => retention.settling.push(ticket),
            Request::Settle => cx.after_state(AfterState::Reply(ticket, Ok(()))),
            Request::EndLedger => {
                cx.emit(Effect::EndLedger);
                cx.reply(ticket, Ok(Answer::Done));
            }
            Request::Unload => lifecycle.close(cx, ticket, false),
            Request::CloseIfIdle(idleness) => {
                cx.after_state(AfterState::CloseIfIdle(ticket, idleness))
            }
        }
    }

    fn on_data_confirmed(&mut self, index: LogIndex) {
        self.cx.data.index = index;
        self.subscriptions.apply_arrived_acks(&mut self.cx);
        self.subscriptions.dispatch_all();
    }

    fn after_data(&mut self, then: AfterData) {
        let Self { cx, producers, subscriptions, transactions, lifecycle, .. } = self;
        match then {
            AfterData::Receipts(pending) => producers.send_receipts(cx, *pending),
            AfterData::Copied(copied) => copies::on_copied(cx, producers, *copied),
            AfterData::Answer(ticket, answer) => cx.reply(ticket, Ok(*answer)),
            AfterData::StartProducer(producer) => producers.on_earlier_sends_decided(cx, producer),
            AfterData::StoreSeal(ticket) => lifecycle::store_seal(cx, producers, ticket),
            AfterData::SettleSends { id, is_committed } => {
                transactions::settle_sends(cx, producers, subscriptions, id, is_committed)
            }
            AfterData::FinishClosing => lifecycle.finish_closing(cx, producers, transactions),
        }
    }

    fn after_state(&mut self, then: AfterState) {
        let Self { cx, producers, subscriptions, compaction, .. } = self;
        match then {
            AfterState::Reply(ticket, outcome) => cx.reply(ticket, outcome.map(|()| Answer::Done)),
            AfterState::Answer(ticket, answer) => cx.reply(ticket, Ok(*answer)),
            AfterState::TrimState(offset) => cx.emit(Effect::TrimState(offset)),
            AfterState::TrimData(trim) => {
                retention::trim(cx, producers, subscriptions, compaction, trim)
            }
            AfterState::NamesForgotten(names, producer) => {
                producers.on_names_forgotten(cx, names, producer)
            }
            AfterState::Redeliver(redelivery) => subscriptions.on_counts_stored(cx, redelivery),
            AfterState::StoreDrained { name, number, is_drained } => {
                subscriptions.store_drained(cx, name, number, is_drained)
            }
            AfterState::StreamRenamed(epoch) => subscriptions.on_stream_renamed(cx, epoch),
            AfterState::SeekStored(ticket) => subscriptions::on_seek_stored(cx, ticket),
            AfterState::CloseIfIdle(ticket, idleness) => self.close_if_idle(ticket, idleness),
            // Its close does the same.
            AfterState::Reviewed(_) if self.lifecycle.is_closing() => {}
            AfterState::Reviewed(review) => self.transactions.on_reviewed(cx, review),
        }
    }

    fn on_timer(&mut self) {
        let now = self.cx.now;
        self.lifecycle.check_write_timeout(&mut self.cx);
        if self.lifecycle.is_closing() {
            return;
        }
        let has_come = |time: Option<u64>| time.is_some_and(|time| time <= now.wall);
        if has_come(self.subscriptions.next_due())
            || self.subscriptions.throttled_until().is_some_and(|end| end <= now.steady)
        {
            self.subscriptions.dispatch_all();
        }
        if self.housekeeping.at.is_some_and(|at| at <= now.steady)
            || has_come(self.housekeeping.expiry_at)
            || has_come(self.retention.recheck_at())
        {
            // Not at a load, when the producers that were attached have yet to come back.
            self.producers.expire_names(&mut self.cx);
            self.keep_house();
        }
    }

    fn follow_layout(&mut self) {
        lifecycle::seal_if_succeeded(&mut self.cx, &mut self.producers);
        self.subscriptions.evict_classic_if_migrated(&mut self.cx);
    }

    /// Each part drops what has expired, and says when something next will.
    fn keep_house(&mut self) {
        let Self {
            cx,
            producers,
            subscriptions,
            retention,
            compaction,
            transactions,
            housekeeping,
            ..
        } = self;
        // Only replicated subscriptions and imports need offsets, and a scalable topic has neither.
        let needed_from = if cx.topic.lineage.is_scalable {
            producers.confirmed().entries
        } else {
            cx.data.index.start()
        };
        cx.data.copies.keep_house(needed_from);
        let expiries = [producers.next_name_expiry(cx), cx.expire_chunks()];
        let soonest = cx.now.wall_in(HOUSEKEEPING_INTERVAL);
        let due = [
            subscriptions.keep_house(cx),
            producers.save_if_due(cx),
            compaction.resting_until(cx),
            transactions.keep_house(cx, producers),
        ];
        *housekeeping = Housekeeping {
            at: due.into_iter().flatten().min(),
            expiry_at: expiries.into_iter().flatten().min().map(|time| time.max(soonest)),
        };
        retention.check(cx, producers, subscriptions, compaction);
    }
}

impl Housekeeping {
    fn schedule(&mut self, at: Duration) {
        self.at = Some(self.at.map_or(at, |scheduled| scheduled.min(at)));
    }
}
