//! Feeds each subscription's dispatcher from memory, asks for the rest to be read, and answers the
//! consumers' fetches.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use geminga_proto::unacked::Unacked;
use geminga_proto::{Error, Position, Result};

use super::consumers::not_attached;
use super::dispatcher::{Item, MAX_WANTED, Source};
use super::pending_acks::PendingAcks;
use super::{ConsumerRef, Consumers, Cursor, Permits, Subscription, Subscriptions};
use crate::model::records::Links;
use crate::model::{envelope, trimmed_meanwhile};
use crate::segment::context::Context;
use crate::segment::{Answer, Cache, Effect, Ticket, View};

#[derive(Clone)]
pub struct Delivery {
    pub position: Position,
    pub offset: u64,
    /// The entry as its producer sent it.
    pub data: Bytes,
    /// Empty unless part of the batch is acked.
    pub unacked: Unacked,
    /// How many unacked messages the entry has.
    pub cost: u32,
    pub redelivery_count: u32,
    pub broker_time: u64,
    /// How many messages the segment had stored before the entry's last.
    pub last_index: u64,
    /// Of a last chunk, until the front end has sent the earlier ones ahead of it.
    pub links: Option<Links>,
    pub chunk_of: Option<ChunkOf>,
}

/// The message that a chunk belongs to.
#[derive(Clone, Copy, Debug)]
pub struct ChunkOf {
    /// Of the last chunk.
    pub position: Position,
    pub offset: u64,
    /// Whether this is its first chunk.
    pub is_start: bool,
    /// Whether other entries lie between its chunks.
    pub is_interleaved: bool,
}

/// An entry that has been read.
pub struct Stored {
    pub offset: u64,
    /// With its envelope.
    pub bytes: Bytes,
    /// The messages of a batch that compaction kept. Empty if it kept all.
    pub kept: Unacked,
}

/// The node's leave to keep some entries in memory, which ends when this is dropped.
pub type Lease = Box<dyn Any + Send + Sync>;

/// What a subscription needs read.
pub struct Read {
    pub id: ReadId,
    pub view: View<'static>,
    /// The offsets to read, with `id.first`. `None` reads onward from there.
    pub only: Option<Vec<u64>>,
    /// Those of them that an earlier read has, and that need no reading again.
    pub known: BTreeMap<u64, Bytes>,
}

#[derive(Clone, Debug)]
pub struct ReadId {
    pub first: u64,
    subscription: Arc<str>,
    number: u64,
    is_compacted: bool,
    /// Of entries that have waited, rather than of the log's next.
    is_replay: bool,
}

/// A subscription's last read of one kind, in order.
#[derive(Default)]
pub(super) struct ReadAhead {
    entries: Vec<Stored>,
    lease: Option<Lease>,
}

impl ReadAhead {
    fn get(&self, offset: u64) -> Option<&Stored> {
        Some(&self.entries[self.entries.binary_search_by_key(&offset, |it| it.offset).ok()?])
    }
}

struct InMemory<'a> {
    view: &'a View<'a>,
    cache: &'a dyn Cache,
    read: [&'a ReadAhead; 2],
    pending: &'a PendingAcks,
}

impl Source for InMemory<'_> {
    fn view(&self) -> &View<'_> {
        self.view
    }

    fn pending_acks(&self) -> &PendingAcks {
        self.pending
    }

    fn get(&self, offset: u64) -> Result<Option<Item>> {
        let is_copied = self.view.copy_for(offset).is_some();
        let (stored, kept) = match self.read.iter().find_map(|read| read.get(offset)) {
            // The read may have been made for other consumers, or of an earlier copy.
            Some(read) if is_copied => {
                (Some(read.bytes.clone()), self.view.kept_of(offset).cloned())
            }
            Some(read) => (Some(read.bytes.clone()), Some(read.kept.clone())),
            None if is_copied => return Ok(None),
            None => (self.cache.get(offset), None),
        };
        let Some((stored, position)) = stored.zip(self.view.position(offset)) else {
            return Ok(None);
        };
        let (envelope, data) = envelope::unwrap(&stored)?;
        Ok(Some(Item { position, envelope, data, kept: kept.unwrap_or_default() }))
    }
}

impl Subscriptions {
    pub fn fetch(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        ConsumerRef { subscription: name, id }: ConsumerRef,
        permits: Permits,
        knows_end: bool,
    ) {
        let consumers = self.by_name.get_mut(&name).and_then(|it| it.consumers.as_deref_mut());
        let Some(Consumers { attached, dispatcher, to_tell_of_end, .. }) = consumers else {
            return cx.reply(ticket, Err(not_attached()));
        };
        let Some(consumer) = attached.get_mut(&id) else {
            return cx.reply(ticket, Err(not_attached()));
        };
        consumer.sending_chunks_of = None;
        if let Some(earlier) = consumer.fetch.replace(ticket) {
            cx.reply(earlier, Ok(Answer::Entries(Vec::new(), None)));
        }
        dispatcher.allow(id, Some(permits));
        if !knows_end {
            to_tell_of_end.insert(id);
        }
        self.to_dispatch.push(name);
    }

    pub fn dispatch_all(&mut self) {
        (self.next_due, self.throttled_until) = (None, None);
        self.to_dispatch.clear();
        self.to_dispatch.extend(self.attended.iter().cloned());
    }

    pub fn dispatch_pending(&mut self, cx: &mut Context, cache: &dyn Cache) {
        // Under a limit that they share, another goes first each time that it opens.
        let (shared, _) = cx.dispatch_rates();
        cx.dispatch_throttle.allowance(shared, cx.now.steady);
        let first = cx.dispatch_throttle.openings.checked_rem(self.to_dispatch.len());
        self.to_dispatch.rotate_left(first.unwrap_or(0));
        for name in self.to_dispatch.drain(..) {
            let Some(subscription) = self.by_name.get_mut(&name) else { continue };
            let due = subscription.dispatch(cx, &name, cache);
            subscription.note_oldest_sent(cx.now);
            self.next_due = self.next_due.into_iter().chain(due).min();
            self.throttled_until =
                self.throttled_until.into_iter().chain(subscription.throttled_until(cx)).min();
        }
    }

    /// So that stalled consumers do not keep the room for reading ahead from all others.
    pub fn drop_read_ahead(&mut self) {
        for consumers in self.by_name.values_mut().filter_map(|it| it.consumers.as_mut()) {
            (consumers.ahead, consumers.replayed) = Default::default();
        }
    }

    pub fn on_read(
        &mut self,
        cx: &mut Context,
        id: ReadId,
        entries: Result<Vec<Stored>>,
        lease: Option<Lease>,
    ) {
        let Some(Subscription { consumers: Some(consumers), cursor, .. }) =
            self.numbered(&id.subscription, id.number)
        else {
            return;
        };
        consumers.is_reading = false;
        cx.traffic.entries_read.total += entries.as_ref().map_or(0, Vec::len) as u64;
        match entries {
            // The consumers may have been replaced by others since the read began.
            _ if consumers.read_compacted != id.is_compacted => {}
            Ok(entries) => *consumers.entries_for(&id) = ReadAhead { entries, lease },
            // An entry that has been acked or trimmed since may well have been deleted too.
            Err(_) if !consumers.view(&cx.data).is_unacked(cursor, id.first) => {}
            // A run may have replaced the copy that was being read.
            Err(error) if id.is_compacted => consumers.fail_fetches(cx, &trimmed_meanwhile(error)),
            Err(error) => consumers.fail_fetches(cx, &error),
        }
        self.to_dispatch.push(id.subscription);
    }
}

impl Subscription {
    /// As of its last dispatch.
    fn throttled_until(&self, cx: &Context) -> Option<Duration> {
        self.consumers.as_ref().filter(|it| !it.is_held_back)?;
        let (shared, own) = cx.dispatch_rates();
        self.throttle.shut_until(own).max(cx.dispatch_throttle.shut_until(shared))
    }

    /// Serves the waiting consumers from memory, and starts a read for what is not there. Returns
    /// when the next delayed entry falls due.
    fn dispatch(&mut self, cx: &mut Context, name: &Arc<str>, cache: &dyn Cache) -> Option<u64> {
        let is_durable = self.is_durable();
        let Self { consumers, cursor, pending, redeliveries, traffic, throttle, number, .. } = self;
        let consumers = consumers.as_deref_mut().filter(|it| !it.is_held_back)?;
        let view = consumers.view(&cx.data).only_in(cx.is_volatile().then_some(cache));
        if view.pass_unseen(cursor) {
            consumers.dispatcher.stop_waiting_below(cursor.first_unacked());
            *redeliveries = redeliveries.split_off(&cursor.first_unacked());
        }
        if !consumers.is_reading {
            consumers.dispatcher.retry_starved();
        }
        let (shared, own) = cx.dispatch_rates();
        let own = throttle.allowance(own, cx.now.steady);
        let shared = cx.dispatch_throttle.allowance(shared, cx.now.steady);
        consumers.dispatcher.set_allowance(own.within(shared));
        let source =
            InMemory { view: &view, cache, read: [&consumers.ahead, &consumers.replayed], pending };
        let has_delays = cx.topic.policies.delayed_delivery.is_none_or(|it| it.enabled);
        let due_by = if has_delays { cx.now.wall } else { u64::MAX };
        let outcome = consumers.dispatcher.dispatch(cursor, &source, due_by);
        let read = outcome.map(|onward| {
            let may_read = !consumers.is_reading && !cx.is_volatile();
            may_read.then(|| consumers.plan_read(cx, (name, *number), onward, cursor, &source))?
        });
        let has_sent_all = view.next_unacked(cursor, consumers.dispatcher.next_offset()).is_none()
            && consumers.dispatcher.waiting() == 0;

        for (id, mut deliveries) in consumers.dispatcher.take_batches() {
            consumers.sent.forget_below(cursor.first_unacked());
            for delivery in &mut deliveries {
                consumers.sent.note(delivery.offset, delivery.cost);
                delivery.redelivery_count =
                    redeliveries.get(&delivery.offset).copied().unwrap_or(0);
                // Copied, or a stalled consumer would pin a whole read while charged for one entry.
                if !consumers.ahead.entries.is_empty() {
                    delivery.data = Bytes::copy_from_slice(&delivery.data);
                }
            }
            cx.traffic.out.count(&deliveries, cx.now);
            traffic.count(&deliveries, cx.now);
            cx.dispatch_throttle.count(&deliveries);
            throttle.count(&deliveries);
            let chunked =
                deliveries.last().filter(|last| last.links.is_some()).map(|last| last.offset);
            let chunks = chunked.map(|_| consumers.view(&cx.data));
            let Some(consumer) = consumers.attached.get_mut(&id) else { continue };
            consumer.sending_chunks_of = chunked;
            consumer.traffic.count(&deliveries, cx.now);
            if let Some(ticket) = consumer.fetch.take() {
                cx.reply(ticket, Ok(Answer::Entries(deliveries, chunks)));
            }
        }
        for offset in consumers.dispatcher.self_acked.drain(..) {
            cursor.ack(offset, Unacked::default());
            redeliveries.remove(&offset);
        }
        for read in [&mut consumers.ahead, &mut consumers.replayed] {
            if has_sent_all || read.lease.is_none() {
                *read = ReadAhead::default();
            }
        }
        let is_finished = if is_durable {
            cursor.first_unacked() >= view.log.end()
        } else {
            has_sent_all && !view.holds_any_back()
        };
        if is_finished && cx.data.is_sealed() {
            consumers.tell_of_end(cx);
        }
        match read {
            Err(error) => consumers.fail_fetches(cx, &error),
            Ok(Some(read)) => {
                consumers.is_reading = true;
                // The read takes the place of these entries, and needs their room.
                *consumers.entries_for(&read.id) = ReadAhead::default();
                cx.emit(Effect::Read(read));
            }
            Ok(None) => {}
        }
        consumers.dispatcher.next_due()
    }
}

impl Consumers {
    fn entries_for(&mut self, read: &ReadId) -> &mut ReadAhead {
        if read.is_replay { &mut self.replayed } else { &mut self.ahead }
    }

    /// Entries that have waited come before `onward`, which is the log's next.
    fn plan_read(
        &self,
        cx: &Context,
        (name, number): (&Arc<str>, u64),
        onward: Option<u64>,
        cursor: &Cursor,
        source: &InMemory,
    ) -> Option<Read> {
        let waited = self.dispatcher.wanted(cursor, source);
        let (first, is_replay) = (waited.first().copied().or(onward)?, !waited.is_empty());
        let known =
            waited.iter().filter_map(|&it| Some((it, self.replayed.get(it)?.bytes.clone())));
        let known = known.collect();
        let only = if is_replay {
            Some(waited)
        } else {
            let next = |offset: &u64| source.view.next_unacked(cursor, offset + 1);
            let unacked = || std::iter::successors(Some(first), next).take(MAX_WANTED).collect();
            (cursor.last_touched() > Some(first)).then(unacked)
        };
        let (subscription, is_compacted) = (name.clone(), self.read_compacted);
        let id = ReadId { first, subscription, number, is_compacted, is_replay };
        Some(Read { id, view: self.view(&cx.data), only, known })
    }

    fn tell_of_end(&mut self, cx: &mut Context) {
        let has_successors = cx.topic.lineage.has_successors;
        for id in std::mem::take(&mut self.to_tell_of_end) {
            if let Some(ticket) = self.attached.get_mut(&id).and_then(|it| it.fetch.take()) {
                cx.reply(ticket, Ok(Answer::End { has_successors }));
                self.dispatcher.allow(id, None);
            }
        }
    }

    /// Ends the attachment of every consumer that is waiting for entries.
    fn fail_fetches(&mut self, cx: &mut Context, error: &Error) {
        for (&id, consumer) in &mut self.attached {
            consumer
                .fetch
                .take()
                .into_iter()
                .for_each(|ticket| cx.reply(ticket, Err(error.clone())));
            self.dispatcher.allow(id, None);
        }
    }
}

impl Delivery {
    /// With the message's early chunks.
    pub fn message_bytes(&self) -> u64 {
        self.data.len() as u64 + self.links.as_ref().map_or(0, |links| links.bytes)
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.offset, self.position)
    }
}

impl fmt::Debug for Stored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.offset.fmt(f)
    }
}

impl fmt::Debug for Read {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} of {:?}, only {:?}", self.id, self.view, self.only)
    }
}
