//! Turns whatever happens to a loaded segment into its inputs.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::{FuturesOrdered, FuturesUnordered};
use futures::{FutureExt, StreamExt};
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result};
use geminga_raft::{Stat, Txn};
use geminga_storage::{Log, LogIndex};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::following::Following;
use super::handle::{Message, Waiter};
use super::links::Links;
use super::page_cache::{Audience, PageCacheUse};
use super::reading::{LastMeasured, LastPublish, Measured};
use super::task::Inbox;
use super::wakeups::Registration;
use super::{Client, Reader, Runtime, planted, transactions};
use crate::model::records::Summary;
use crate::model::{Now, SegmentKey};
use crate::quota::Pace;
use crate::segment::{CatchUp, ClientId, Effect, Input, Room, Segment, Ticket, View};

/// Clients may be waiting for the next owner. Measures left untaken are taken by the sweeper.
const MEASURING_TIME: Duration = Duration::from_millis(100);

pub struct Driver {
    pub segment: Segment,
    pub runtime: Arc<Runtime>,
    pub key: Arc<SegmentKey>,
    /// Names its entries in the cache.
    pub number: u64,
    /// As of this turn.
    pub now: Now,
    /// The conditions that prove ownership, for every metadata write.
    pub guard: Txn,
    pub data: Log,
    pub state: Log,
    pub end_at_load: u64,
    pub last_publish: LastPublish,
    pub last_measured: LastMeasured,
    pub wakeups: Registration,
    pub following: Following,
    pub links: Links,
    pub pace: Arc<Pace>,
    pub in_flight: InFlight,
}

/// All that is under way for a segment.
#[derive(Default)]
pub struct InFlight {
    pub waiters: HashMap<Ticket, Waiter>,
    next_ticket: Ticket,
    pub clients: HashMap<ClientId, Client>,
    /// Reads, searches and compaction: about one for each subscription and attachment. An error
    /// fails the segment.
    pub jobs: FuturesUnordered<BoxFuture<'static, Result<Input>>>,
    pub writes: FuturesOrdered<BoxFuture<'static, Result<Stat>>>,
    /// Ends once the latest write has its place in the order.
    pub last_write_submitted: Option<oneshot::Receiver<()>>,
    /// As the segment was last told.
    room: Room,
    page_cache: PageCacheUse,
    pub transactions: transactions::Followed,
    /// Set once only the logs have yet to close.
    pub closed: Option<Closed>,
}

pub struct Closed {
    pub is_idle: bool,
    pub waiter: Waiter,
}

impl Driver {
    /// Serves until the segment is closed or fails.
    pub async fn run(&mut self, inbox: &mut Inbox) -> Result<Closed> {
        self.follow_room()?;
        self.feed(Input::Started)?;
        let closed = std::future::poll_fn(|cx| self.poll_closed(cx, inbox)).await?;
        self.release().await.map(|()| closed)
    }

    fn poll_closed(&mut self, cx: &mut Context<'_>, inbox: &mut Inbox) -> Poll<Result<Closed>> {
        while self.take_turn(cx, inbox)? {
            let are_closed = self.data.is_closed() && self.state.is_closed();
            if let Some(closed) = self.in_flight.closed.take_if(|_| are_closed) {
                return Poll::Ready(Ok(closed));
            }
        }
        // Or each of many segments would keep the room that its largest burst took.
        inbox.taken.shrink_to_fit();
        if self.in_flight.waiters.is_empty() {
            self.in_flight.waiters.shrink_to_fit();
        }
        let clock = self.runtime.clock;
        let instant = clock.instant_of(self.now.steady);
        let logs =
            [&self.data, &self.state].map(|log| Some(clock.steady_of(log.deadline(instant?)?)));
        self.wakeups
            .ring_by(logs.into_iter().chain([self.segment.deadline(self.now)]).flatten().min());
        Poll::Pending
    }

    /// Looks once at each source of inputs. Returns whether any had one.
    fn take_turn(&mut self, cx: &mut Context<'_>, inbox: &mut Inbox) -> Result<bool> {
        let has_rung = self.wakeups.bell.poll_rung(cx);
        let has_messages = self.segment.takes_requests() && inbox.poll_take(cx);
        let job = ready(self.in_flight.jobs.poll_next_unpin(cx)).flatten().transpose()?;
        let mut was_busy = has_rung || has_messages || job.is_some();
        self.now = self.runtime.clock.now();
        // After taking the requests, so that each finds any change to the topic that its sender saw.
        if was_busy && self.in_flight.closed.is_none() {
            self.follow_topic()?;
        }
        if has_rung {
            self.on_bell()?;
        }
        job.map_or(Ok(()), |outcome| self.take_outcome(outcome))?;
        if has_messages {
            self.take_messages(inbox)?;
        }
        while let Some(stat) = ready(self.in_flight.writes.poll_next_unpin(cx)).flatten() {
            was_busy = true;
            self.feed(Input::MetadataWritten(stat?))?;
        }
        if let Some(confirmed) = ready(self.data.poll_progress(cx)).transpose()? {
            was_busy = true;
            if self.segment.has_readers() {
                let first = self.data.view().end() - confirmed.len() as u64;
                self.runtime.cache.insert(self.number, first, confirmed);
            }
            self.feed(Input::DataConfirmed(LogIndex::clone(self.data.view())))?;
        }
        if ready(self.state.poll_progress(cx)).transpose()?.is_some() {
            was_busy = true;
            self.feed(Input::StateConfirmed(self.state.view().end()))?;
        }
        self.count_transaction_items(self.segment.transaction_items());
        Ok(was_busy)
    }

    fn take_outcome(&mut self, outcome: Input) -> Result<()> {
        match outcome {
            Input::CaughtUp(CatchUp::Consumer(_), _) => self.tell_outcomes()?,
            Input::Transaction(..) => self.forget_told_outcomes(),
            _ => {}
        }
        self.feed(outcome)
    }

    fn follow_topic(&mut self) -> Result<()> {
        let Some(topic) = self.following.news(&self.runtime, &self.key)? else { return Ok(()) };
        self.pace.set_rate(topic.policies.publish_rate);
        self.links.set_rate(&topic.policies);
        self.feed(Input::TopicChanged(Box::new(topic)))
    }

    fn on_bell(&mut self) -> Result<()> {
        self.wakeups.set_timer(None);
        if self.wakeups.bell.take_demand_for_read_ahead() {
            self.feed(Input::ReadAheadScarce)?;
        }
        self.feed(Input::Timer)?;
        self.release_drained()
    }

    pub(super) fn release_drained(&mut self) -> Result<()> {
        let drained = self.following.take_drained(&self.runtime, &self.wakeups, &self.segment);
        drained.into_iter().try_for_each(|name| self.feed(Input::PredecessorsDrained(name)))
    }

    fn follow_room(&mut self) -> Result<()> {
        let room = Room {
            disk_refusal: self.runtime.storage.check_room().err(),
            metadata_refusal: self.runtime.catalog.check_room().err(),
            namespace_bytes: self.runtime.stored_by(self.key.topic.namespace()),
            is_short_for_transactions: self.runtime.is_short_for_transactions(),
        };
        if room == self.in_flight.room {
            return Ok(());
        }
        self.in_flight.room = room.clone();
        self.feed(Input::RoomChanged(room))
    }

    fn take_messages(&mut self, inbox: &mut Inbox) -> Result<()> {
        if inbox.taken.iter().any(Message::needs_room) {
            self.follow_room()?;
        }
        while let Some(message) = inbox.taken.pop_front_if(|_| self.segment.takes_requests()) {
            self.take_message(message)?;
        }
        Ok(())
    }

    fn take_message(&mut self, message: Message) -> Result<()> {
        if message.needs_outcomes() {
            self.tell_outcomes()?;
        }
        let InFlight { waiters, next_ticket, clients, .. } = &mut self.in_flight;
        match message {
            Message::Request(mut request, waiter, client) => {
                planted::lose_ack(&mut request);
                *next_ticket += 1;
                let ticket = *next_ticket;
                waiters.insert(ticket, waiter);
                clients.extend(client);
                self.feed(Input::Request(ticket, request))
            }
            Message::ProducerLeft(id, name) => {
                clients.remove(&id);
                self.feed(Input::ProducerLeft(id, name))
            }
            Message::ConsumerLeft(consumer) => {
                clients.remove(&consumer.id);
                self.feed(Input::ConsumerLeft(consumer))
            }
            Message::Look { is_use, look } => {
                self.feed(Input::Looked { is_use }).map(|()| look(self))
            }
        }
    }

    /// Steps the segment, and carries out its effects.
    pub(super) fn feed(&mut self, input: Input) -> Result<()> {
        tracing::trace!("<- {input:?}");
        // An outcome is kept only for the current owner. A former one would take a commit for an abort.
        if matches!(input, Input::Transaction(_, Ok(None)))
            && !self.runtime.metadata.satisfies(&self.guard)
        {
            return Err(taken_over());
        }
        let effects = self.segment.step(self.now, input, &self.runtime.cache.of(self.number));
        self.links.follow(&self.runtime, &self.segment);
        let (mut has_trimmed, mut is_held_back) = (false, false);
        for effect in effects {
            tracing::trace!("-> {effect:?}");
            has_trimmed |= matches!(effect, Effect::TrimData { .. });
            is_held_back |= matches!(effect, Effect::AwaitPredecessors(_));
            self.carry_out(effect)?;
        }
        // These two have outcomes at once, which the segment must have before any other input.
        if has_trimmed {
            self.feed(Input::DataConfirmed(LogIndex::clone(self.data.view())))?;
        }
        if is_held_back { self.release_drained() } else { Ok(()) }
    }

    pub(super) fn append_data(&mut self, entries: impl IntoIterator<Item = Bytes>) {
        for entry in entries {
            self.in_flight.page_cache.count(entry.len());
            self.data.append(entry);
        }
        let audience = || match self.segment.has_readers() {
            false => Audience::Absent,
            true if self.segment.is_served_by(&self.runtime.cache.of(self.number)) => {
                Audience::KeepsUp
            }
            true => Audience::Behind,
        };
        if let Some(caching) = self.in_flight.page_cache.review(audience) {
            self.data.set_caching(caching);
        }
    }

    pub fn reader(&self, view: View<'static>) -> Reader {
        Reader::new(&self.runtime.storage, &self.key, view)
    }

    pub fn last_publish(&self) -> LastPublish {
        self.last_publish.clone().superseded_by(self.segment.last_publish_time())
    }

    /// Measures the segment as it is now, and recovers its last publish time.
    pub fn measure(&self) -> BoxFuture<'static, Result<Arc<Measured>>> {
        if self.segment.require_storage().is_err() {
            return std::future::ready(Ok(Arc::default())).boxed();
        }
        let (reader, last_publish) = (self.reader(self.segment.view()), self.last_publish());
        let (positions, known) = (self.segment.positions(), self.segment.confirmed());
        let last_measured = self.last_measured.clone();
        async move { last_measured.renew(reader, known, positions, last_publish).await }.boxed()
    }

    /// The summary, with the measures if they are given. `replay_from` must be durable by the time that it is.
    pub(super) fn summary(
        &self,
        replay_from: u64,
    ) -> impl FnOnce(Option<&Measured>) -> Summary + use<> {
        let (last_publish, end) = (self.last_publish(), self.segment.confirmed().entries);
        let (active_at, log) = (self.segment.active_at(), self.segment.view().log);
        let (idle_since, links) = (self.segment.idle_since(), self.segment.link_summaries());
        move |measured| Summary {
            idle_since,
            links,
            last_publish: Some(last_publish.to_record(end)),
            active_at,
            replay_from,
            measures: measured.map(|measured| measured.to_record(&log)),
        }
    }

    /// Once the logs are closed: saves the summary and gives up ownership, in one transaction.
    fn release(&self) -> BoxFuture<'static, Result<()>> {
        let measuring = (!self.segment.has_undecided_work()).then(|| self.measure());
        let summary = self.summary(self.segment.replay_from());
        let mut txn = self.guard.clone().delete(self.key.owner_key());
        if self.segment.is_done_with_outcomes() {
            txn = txn.delete(self.key.participant_key());
        }
        let (key, metadata) = (self.key.summary_key(), self.runtime.metadata.clone());
        async move {
            let measured = async { timeout(MEASURING_TIME, measuring?).await.ok()?.ok() }.await;
            let summary = summary(measured.as_deref());
            metadata.commit(txn.put(key, summary.to_stored())).await.map(drop)
        }
        .boxed()
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.runtime.cache.forget(self.number);
        self.count_transaction_items(0);
    }
}

fn ready<T>(poll: Poll<T>) -> Option<T> {
    match poll {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}

pub fn taken_over() -> Error {
    Error::unavailable("another owner has taken over")
}
