//! Whether an ack in a transaction may count. A pipeline handles each message exactly once only
//! because no message can be acked twice in this way.

use geminga_proto::entry::MAX_BATCH_MESSAGES;
use geminga_proto::unacked::Unacked;
use geminga_proto::{Error, Position, TransactionId};

use super::acks::{InTransaction, check_shape, offset_of};
use super::consumers::Consumer;
use super::pending_acks::Held;
use super::{Ack, Consumers, Subscription};
use crate::segment::context::Context;
use crate::segment::{ClientId, View};

pub enum Objection {
    Final(Error),
    /// It rests on a transaction that may have ended, unknown to this replica.
    UnlessEnded(Error),
}

impl From<Error> for Objection {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

pub struct Judge<'a> {
    pub cx: &'a Context,
    pub subscription: &'a Subscription,
    pub consumers: &'a Consumers,
    pub consumer: (ClientId, &'a Consumer),
    pub within: &'a InTransaction,
}

fn acked_already(position: Position) -> Objection {
    Error::conflict(format!("a message of entry {position} is acked already")).into()
}

fn held_by(rival: TransactionId, position: Position) -> Objection {
    let cause =
        format!("an ack of entry {position} overlaps one in transaction {rival}, which is open");
    Objection::UnlessEnded(Error::conflict(cause))
}

impl Judge<'_> {
    /// What the request adds. Nothing of it counts if anything is objected to.
    pub fn judge(&self, ack: &Ack) -> Result<Held, Objection> {
        check_shape(ack, &self.consumers.dispatcher)?;
        let (view, mut held) = (self.consumers.view(&self.cx.data), Held::default());
        if ack.all_before.is_some_and(|named| !ack.entries.iter().map(|it| it.0).eq([named])) {
            return Err(
                Error::invalid("a cumulative ack in a transaction names one message").into()
            );
        }
        for (place, (position, unacked)) in ack.entries.iter().enumerate() {
            let size =
                self.within.batch_sizes.get(place).copied().unwrap_or(0).min(MAX_BATCH_MESSAGES);
            let offset = offset_of(self.cx, *position)?;
            if offset.is_some_and(|it| self.cx.data.chunks.early.contains(it)) {
                continue;
            }
            let offset = self.unless_acked(&view, offset, *position)?;
            let adds = match (offset, ack.all_before) {
                (None, _) => false,
                (Some(offset), None) => {
                    self.judge_one(&held, (offset, *position), unacked, size).map(|()| true)?
                }
                (Some(offset), Some(_)) => {
                    self.judge_cumulative((offset, *position), unacked, size)?
                }
            };
            let Some(offset) = offset.filter(|_| adds) else {
                // A stream consumer of Pulsar 5 acks every segment each time, whether it has moved or not.
                let client = &self.consumer.1.options.client;
                match ack.all_before.is_some() && client.follows_layout {
                    true => continue,
                    false => return Err(acked_already(*position)),
                }
            };
            let left = held.entries.entry(offset).or_insert_with(|| unacked.clone());
            left.intersect(unacked);
            // The consumer never saw the rest of a compacted batch.
            view.kept_of(offset).into_iter().for_each(|kept| left.intersect(kept));
            held.all_before = ack.all_before.map(|_| offset);
        }
        held.resend_tokens.extend(self.within.resend_token);
        Ok(held)
    }

    fn unless_acked(
        &self,
        view: &View,
        offset: Option<u64>,
        position: Position,
    ) -> Result<Option<u64>, Objection> {
        match offset.filter(|&it| !self.subscription.cursor.is_acked(it)) {
            Some(offset) if offset >= view.end() => {
                Err(Objection::UnlessEnded(Error::conflict(format!(
                    "entry {position} has not been delivered: an open transaction holds it back"
                ))))
            }
            unacked => Ok(unacked.filter(|&it| view.is_visible(it))),
        }
    }

    /// The messages that an ack takes of an entry. A client that gives no size has acked at least one.
    fn taken(&self, offset: u64, unacked: &Unacked, size: u32) -> Unacked {
        let Subscription { cursor, pending, .. } = self.subscription;
        let others = pending
            .holders_of(offset)
            .map(|(_, left)| left)
            .chain(cursor.unacked_in(offset).cloned());
        let least =
            || others.map(|it| it.least_batch_size()).fold(unacked.least_batch_size(), u32::max);
        unacked.inverse(if size > 0 { size } else { least() })
    }

    fn judge_one(
        &self,
        earlier: &Held,
        (offset, position): (u64, Position),
        unacked: &Unacked,
        size: u32,
    ) -> Result<(), Objection> {
        let Subscription { cursor, pending, .. } = self.subscription;
        let (id, taken) = (self.within.id, self.taken(offset, unacked, size));
        let overlaps = |left: &Unacked| !taken.is_within(left);
        if cursor.unacked_in(offset).is_some_and(overlaps) {
            return Err(acked_already(position));
        }
        // Go's client repeats all that it has acked of a batch so far.
        let is_repeat = |left: &Unacked| match self.consumer.1.options.client.is_go() {
            true => left.is_within(unacked),
            false => overlaps(left),
        };
        let in_request = earlier.entries.get(&offset).map(|left| (id, left.clone()));
        for (holder, left) in pending.holders_of(offset).chain(in_request) {
            if holder != id && overlaps(&left) {
                return Err(held_by(holder, position));
            } else if holder == id && is_repeat(&left) {
                return Err(Error::conflict(format!(
                    "transaction {id} has acked a message of entry {position} twice"
                ))
                .into());
            }
        }
        // The active consumer may handle it too, and its cumulative ack would not show that.
        let dispatcher = &self.consumers.dispatcher;
        if dispatcher
            .active()
            .is_some_and(|it| it != self.consumer.0 && dispatcher.is_with(offset, it))
        {
            return Err(Error::conflict(format!(
                "entry {position} has been sent to another consumer"
            ))
            .into());
        }
        Ok(())
    }

    /// Returns whether it reaches beyond the cursor, and the transaction's own acks.
    fn judge_cumulative(
        &self,
        (offset, position): (u64, Position),
        unacked: &Unacked,
        size: u32,
    ) -> Result<bool, Objection> {
        let Subscription { cursor, pending, .. } = self.subscription;
        let (id, taken) = (self.within.id, self.taken(offset, unacked, size));
        let (own, others): (Vec<_>, Vec<_>) = pending.holders_of(offset).partition(|it| it.0 == id);
        if own
            .iter()
            .map(|it| &it.1)
            .chain(cursor.unacked_in(offset))
            .any(|left| left.is_within(unacked))
        {
            return Ok(false);
        }
        let overlapping = others.iter().find(|(_, left)| !taken.is_within(left)).map(|it| it.0);
        if let Some(rival) = pending.rival_below(id, offset).or(overlapping) {
            return Err(held_by(rival, position));
        }
        // Pulsar's clients would never attach again for it.
        let (me, consumer) = self.consumer;
        let is_out_of_order = consumer.is_out_of_order && !consumer.options.client.is_legacy;
        match self.consumers.dispatcher.active() != Some(me) || is_out_of_order {
            true => Err(Error::conflict(
                "some of those messages have been sent again, or to another consumer",
            )
            .into()),
            false => Ok(true),
        }
    }
}
