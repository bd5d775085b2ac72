//! Everything that moves a cursor or counts against an entry: acks, redeliveries, seeks and skips.

use std::sync::Arc;

use geminga_proto::entry::MAX_BATCH_MESSAGES;
use geminga_proto::unacked::Unacked;
use geminga_proto::{Error, Position, Result, TransactionId};

use super::consumers::not_attached;
use super::dispatcher::Dispatcher;
use super::{ConsumerRef, Cursor, Subscription, Subscriptions, Target};
use crate::model::Now;
use crate::segment::context::Context;
use crate::segment::pending::{AfterState, AfterWrite};
use crate::segment::{Answer, MetadataWrite, Ticket};

#[derive(Debug, Default)]
pub struct Ack {
    pub all_before: Option<Position>,
    /// Each entry, with the messages of it that stay unacked.
    pub entries: Vec<(Position, Unacked)>,
    /// The client may have only part of a chunked message that it names.
    pub may_be_partial: bool,
    /// The chunked message that the front end is still sending.
    pub half_sent: Option<Position>,
    pub within: Option<Box<InTransaction>>,
}

/// What else an ack in a transaction has.
#[derive(Debug)]
pub struct InTransaction {
    pub id: TransactionId,
    /// The same whenever this ack is resent.
    pub resend_token: Option<u64>,
    /// One for each of the ack's entries. 0 is not known.
    pub batch_sizes: Vec<u32>,
    /// It has met a conflict, and the local replica has caught up since.
    pub is_retried: bool,
}

impl Ack {
    pub fn new(all_before: Option<Position>, entries: Vec<(Position, Unacked)>) -> Self {
        Self { all_before, entries, ..Self::default() }
    }

    pub fn within(
        self,
        id: TransactionId,
        resend_token: Option<u64>,
        batch_sizes: Vec<u32>,
    ) -> Self {
        let within = InTransaction { id, resend_token, batch_sizes, is_retried: false };
        Self { within: Some(within.into()), ..self }
    }

    pub fn transaction(&self) -> Option<TransactionId> {
        self.within.as_ref().map(|it| it.id)
    }
}

pub(super) fn check_shape(ack: &Ack, dispatcher: &Dispatcher) -> Result<()> {
    if ack.entries.iter().any(|(_, it)| it.words().len() * 64 > MAX_BATCH_MESSAGES as usize) {
        Err(Error::invalid("an ack names more messages than a batch can hold"))
    } else if ack.all_before.is_some() && dispatcher.is_shared() {
        Err(Error::invalid("a cumulative ack needs an Exclusive or Failover subscription"))
    } else {
        Ok(())
    }
}

/// Entries are sent again only once their counts are stored, so that no consumer sees a count that
/// a failover would take back.
pub struct Redelivery {
    ticket: Ticket,
    consumer: ConsumerRef,
    offsets: Vec<u64>,
    is_paused: bool,
}

impl Subscriptions {
    pub fn ack(&mut self, cx: &mut Context, ticket: Ticket, consumer: &ConsumerRef, ack: Ack) {
        match self.to_offsets(cx, consumer, ack) {
            Ok((acks, outcome)) => {
                self.count_ack(consumer, &acks, cx.now);
                self.share_and_apply(cx, &consumer.subscription, acks);
                cx.after_state(AfterState::Reply(ticket, outcome));
            }
            Err(error) => cx.reply(ticket, Err(error)),
        }
    }

    pub(super) fn count_ack(&mut self, consumer: &ConsumerRef, acks: &Cursor, now: Now) {
        let Some(Subscription { consumers: Some(consumers), cursor, traffic, .. }) =
            self.by_name.get_mut(&consumer.subscription)
        else {
            return;
        };
        consumers.sent.forget_below(cursor.first_unacked());
        let messages = consumers.sent.count_new(cursor, acks);
        traffic.count_ack(messages, now);
        if let Some(consumer) = consumers.attached.get_mut(&consumer.id) {
            consumer.traffic.count_ack(messages, now);
        }
    }

    /// Entries that have been trimmed were acked already, and are left out. The inner error says
    /// that one ack did not count.
    fn to_offsets(
        &self,
        cx: &Context,
        consumer: &ConsumerRef,
        ack: Ack,
    ) -> Result<(Cursor, Result<()>)> {
        // A seek detaches every consumer, so this also keeps earlier acks from undoing it.
        let Some(Subscription { cursor, consumers: Some(consumers), .. }) =
            self.get(&consumer.subscription).filter(|it| it.has_consumer(consumer))
        else {
            return Err(not_attached());
        };
        let dispatcher = &consumers.dispatcher;
        check_shape(&ack, dispatcher)?;
        let (early, seen) = (&cx.data.chunks.early, consumers.view(&cx.data));
        let below = ack.all_before.map_or(Ok(None), |position| offset_of(cx, position))?;
        let (mut acks, mut outcome) = (Cursor::starting_at(below.unwrap_or(0)), Ok(()));
        for (position, mut unacked) in ack.entries {
            let Some(offset) = offset_of(cx, position)?.filter(|&it| !early.contains(it)) else {
                continue;
            };
            // The early chunks of such a message travel under its id, and a client that gives up
            // on them acks them.
            let has_one_id = || !dispatcher.is_shared() && cx.data.chunks.is_interleaved(offset);
            let is_unsent = offset >= dispatcher.next_offset()
                || ack.half_sent == Some(position)
                || dispatcher.active() != Some(consumer.id);
            if ack.may_be_partial && is_unsent && has_one_id() && !cursor.is_acked(offset) {
                outcome =
                    Err(Error::invalid("the consumer has not been sent all of that message yet"));
                continue;
            }
            // The consumer never saw the rest of a compacted batch.
            if let Some(kept) = seen.kept_of(offset) {
                unacked.intersect(kept);
            }
            acks.ack(offset, unacked);
        }
        Ok((acks, outcome))
    }

    pub(super) fn apply_acks(&mut self, cx: &mut Context, name: &Arc<str>, acks: Cursor) {
        let Some(subscription) = self.by_name.get_mut(name) else { return };
        cx.save(subscription.ack_records(&acks));
        let Subscription { cursor, redeliveries, consumers, last_advanced_at, .. } = subscription;
        let (below, named) = (acks.first_unacked(), Vec::from_iter(acks.offsets()));
        let before = cursor.first_unacked();
        cursor.merge(acks);
        cx.data.view().pass_never_sent(cursor);
        if cursor.first_unacked() > before {
            *last_advanced_at = cx.now.wall;
        }

        let mut dispatcher = consumers.as_mut().map(|it| &mut it.dispatcher);
        for offset in named.into_iter().filter(|&offset| cursor.is_acked(offset)) {
            redeliveries.remove(&offset);
            dispatcher.iter_mut().for_each(|dispatcher| dispatcher.on_ack(offset));
        }
        if below > before {
            *redeliveries = redeliveries.split_off(&below);
            dispatcher.into_iter().for_each(|dispatcher| dispatcher.on_ack_below(below));
        }
        self.note_drained(cx, name);
        self.to_dispatch.push(name.clone());
    }

    pub fn durable_behind(&self, offset: u64) -> impl Iterator<Item = (&Arc<str>, &Subscription)> {
        self.iter().filter(move |(_, it)| it.id().is_some() && it.cursor.first_unacked() < offset)
    }

    pub fn count_expired(&mut self, cx: &mut Context, name: &str, messages: u64) {
        self.count_dropped(cx, name, messages);
        if let Some(subscription) = self.by_name.get_mut(name).filter(|_| messages > 0) {
            subscription.expired.total += messages;
            subscription.last_expired_at = cx.now.wall;
        }
    }

    /// Acks the entries below `offset` on every durable subscription.
    pub fn expire_below(&mut self, cx: &mut Context, offset: u64) {
        for name in Vec::from_iter(self.durable_behind(offset).map(|(name, _)| name.clone())) {
            self.apply_acks(cx, &name, Cursor::starting_at(offset));
        }
    }

    pub(super) fn skip(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        name: &Arc<str>,
        generation: u64,
        acks: Cursor,
    ) -> Result<()> {
        if self.get(name).is_none_or(|subscription| subscription.generation != generation) {
            return Err(Error::busy(format!("subscription {name:?} was moved meanwhile")));
        }
        self.share_and_apply(cx, name, acks);
        cx.after_state(AfterState::Reply(ticket, Ok(())));
        Ok(())
    }

    pub fn redeliver(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        consumer: ConsumerRef,
        entries: Option<Vec<Position>>,
    ) {
        let offsets = entries.map(|entries| {
            let known = entries.into_iter().filter_map(|position| offset_of(cx, position).ok()?);
            cx.data.chunks.messages_named(known.collect())
        });
        let found =
            self.by_name.get_mut(&consumer.subscription).filter(|it| it.has_consumer(&consumer));
        let Some(subscription) = found else { return cx.reply(ticket, Err(not_attached())) };
        let Some(consumers) = &mut subscription.consumers else { return };
        let is_paused = offsets.is_none();
        consumers.dispatcher.note_dropped(consumer.id, offsets.as_deref());
        if is_paused {
            consumers.dispatcher.redeliver_all(consumer.id);
            consumers.dispatcher.pause(consumer.id);
        }
        let mut offsets = consumers.dispatcher.redeliverable(consumer.id, offsets);
        offsets.retain(|&offset| !subscription.cursor.is_acked(offset));
        for &offset in &offsets {
            let count = subscription.redeliveries.entry(offset).or_default();
            *count = count.saturating_add(1);
        }
        cx.save(subscription.count_records(&offsets));
        cx.after_state(AfterState::Redeliver(Redelivery { ticket, consumer, offsets, is_paused }));
    }

    pub fn on_counts_stored(&mut self, cx: &mut Context, redelivery: Redelivery) {
        let Redelivery { ticket, consumer: ConsumerRef { subscription, id }, offsets, is_paused } =
            redelivery;
        if let Some(consumers) =
            self.by_name.get_mut(&subscription).and_then(|it| it.consumers.as_mut())
        {
            consumers.dispatcher.redeliver(id, offsets);
            if is_paused {
                consumers.dispatcher.resume(id);
            }
        }
        self.to_dispatch.push(subscription);
        cx.reply(ticket, Ok(Answer::Done));
    }

    pub(super) fn seek(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        name: &Arc<str>,
        target: Target,
    ) -> Result<()> {
        self.existing(name)?;
        self.move_cursor(cx, name, target.cursor_in(&cx.data));
        self.share_seek(cx, name);
        cx.after_state(AfterState::SeekStored(ticket));
        Ok(())
    }

    /// Forgets its acks, and disconnects its consumers.
    pub(super) fn move_cursor(&mut self, cx: &mut Context, name: &Arc<str>, cursor: Cursor) {
        let Some(subscription) = self.by_name.get_mut(name) else { return };
        subscription.abort_transactions(cx);
        subscription.enter_generation(subscription.generation + 1);
        subscription.cursor = cursor;
        cx.save(subscription.to_records());
        self.evict_all(cx, name, &Error::unavailable("the subscription was moved"));
        self.note_drained(cx, name);
    }
}

/// It is answered only after the writes that abort transactions, or say that a sealed segment is no
/// longer drained.
pub fn on_seek_stored(cx: &mut Context, ticket: Ticket) {
    match cx.topic.lineage.has_successors || cx.is_aborting_transactions() {
        true => cx.write_metadata(MetadataWrite::Barrier, AfterWrite::Reply(ticket)),
        false => cx.reply(ticket, Ok(Answer::Done)),
    }
}

impl Subscription {
    fn has_consumer(&self, consumer: &ConsumerRef) -> bool {
        self.consumers.as_ref().is_some_and(|it| it.attached.contains_key(&consumer.id))
    }
}

/// `None` if the entry is gone.
pub(super) fn offset_of(cx: &Context, position: Position) -> Result<Option<u64>> {
    match cx.data.compacted.as_ref().and_then(|copy| copy.offset(position)) {
        Some(offset) => Ok(Some(offset)),
        None if cx.is_volatile() => Ok(cx.data.index.offset(position).ok().flatten()),
        None => cx.data.index.offset(position),
    }
}
