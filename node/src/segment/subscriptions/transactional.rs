//! Acks in transactions, from the request to the outcome.

use std::sync::Arc;

use geminga_proto::{Error, TransactionId};
use geminga_raft::FeatureLevel;

use super::acks::{InTransaction, check_shape, offset_of};
use super::conflicts::{Judge, Objection};
use super::consumers::not_attached;
use super::pending_acks::Held;
use super::{Ack, ConsumerRef, Consumers, Cursor, Subscription, Subscriptions};
use crate::model::records::PendingAcks;
use crate::segment::MetadataWrite;
use crate::segment::context::Context;
use crate::segment::pending::AfterWrite;
use crate::segment::transactions::Known;

impl Held {
    fn to_cursor(&self) -> Cursor {
        let mut acks = Cursor::starting_at(self.all_before.unwrap_or(0));
        self.entries.iter().for_each(|(&offset, unacked)| acks.ack(offset, unacked.clone()));
        acks
    }
}

impl Subscriptions {
    /// If it counts, it is to be answered once the state log has confirmed what has been appended.
    pub fn ack_in_transaction(
        &mut self,
        cx: &mut Context,
        known: &mut Known,
        from: &ConsumerRef,
        ack: &Ack,
        within: &InTransaction,
    ) -> Result<(), Objection> {
        let (name, id) = (&from.subscription, within.id);
        let subscription = self.get(name).ok_or_else(not_attached)?;
        let consumers = subscription.consumers.as_deref().ok_or_else(not_attached)?;
        let consumer = consumers.attached.get(&from.id).ok_or_else(not_attached)?;
        known.check(cx, id, consumer.options.client.role.as_deref())?;
        if !subscription.is_durable() {
            return Err(Error::invalid("a reader cannot ack in a transaction").into());
        }
        if within.resend_token.is_some_and(|token| subscription.pending.has_resend_token(id, token))
        {
            return Ok(());
        }
        let held = Judge { cx, subscription, consumers, consumer: (from.id, consumer), within }
            .judge(ack)?;
        if held.entries.is_empty() {
            return Ok(());
        }
        known.charge(cx, id, held.weight() as u64, Some(name))?;
        cx.save(subscription.pending_records(held.to_records(id)));
        self.count_ack(from, &held.to_cursor(), cx.now);
        self.by_name.entry(name.clone()).and_modify(|it| it.hold(id, held));
        self.to_dispatch.push(name.clone());
        Ok(())
    }

    pub fn settle(
        &mut self,
        cx: &mut Context,
        name: &Arc<str>,
        id: TransactionId,
        is_committed: bool,
    ) {
        let Some(subscription) = self.by_name.get_mut(name) else { return };
        let Some(held) = subscription.pending.take(id) else { return };
        let settled = PendingAcks { transaction: id.get(), is_settled: true, ..Default::default() };
        let settled = subscription.pending_records([settled]);
        match is_committed {
            true => self.share_and_apply(cx, name, held.to_cursor()),
            false => self.hand_back(cx, name, &held),
        }
        cx.save(settled);
        if let Some(consumers) = self.by_name.get_mut(name).and_then(|it| it.consumers.as_mut()) {
            consumers.dispatcher.release(held.entries.into_keys(), held.all_before);
        }
        self.to_dispatch.push(name.clone());
    }

    /// The SDK counts on getting back what it has acked in a transaction that fails, at whatever step.
    pub fn hand_back_refused(&mut self, cx: &mut Context, from: &ConsumerRef, ack: &Ack) {
        let consumers = self.get(&from.subscription).and_then(|it| it.consumers.as_deref());
        let Some(Consumers { attached, dispatcher, .. }) = consumers else { return };
        let is_sdk = attached.get(&from.id).is_some_and(|it| !it.options.client.is_legacy);
        // Below that level no transaction exists, and nothing of one may be stored.
        let counts = is_sdk && cx.topic.level >= FeatureLevel::V2;
        if !counts || ack.all_before.is_some() || check_shape(ack, dispatcher).is_err() {
            return;
        }
        let own = ack.entries.iter().filter_map(|(position, unacked)| {
            let offset = offset_of(cx, *position).ok()??;
            dispatcher.is_with(offset, from.id).then(|| (offset, unacked.clone()))
        });
        let held = Held { entries: own.collect(), ..Held::default() };
        self.hand_back(cx, &from.subscription, &held);
        self.to_dispatch.push(from.subscription.clone());
    }

    /// Single acks are sent again, and count as redeliveries. After a cumulative one a client of Pulsar's
    /// must ask for that, and the SDK is made to start over.
    fn hand_back(&mut self, cx: &mut Context, name: &Arc<str>, held: &Held) {
        let Some(subscription) = self.by_name.get_mut(name) else { return };
        let Subscription { cursor, redeliveries, consumers, returned_below, .. } = subscription;
        let mut returned = Vec::new();
        for (&offset, unacked) in held.entries.iter().filter(|(it, _)| !cursor.is_acked(**it)) {
            *returned_below = (offset + 1).max(*returned_below);
            if Some(offset) > held.all_before {
                let count = redeliveries.entry(offset).or_default();
                *count = count.saturating_add(1);
                consumers.iter_mut().for_each(|it| it.dispatcher.give_back(offset, unacked));
                returned.push(offset);
            }
        }
        consumers.iter_mut().for_each(|it| it.note_returned(returned.first().copied()));
        let attached =
            consumers.iter().flat_map(|it| &it.attached).filter(|_| held.all_before.is_some());
        let to_rewind = Vec::from_iter(
            attached.filter(|(_, it)| !it.options.client.is_legacy).map(|(&id, _)| id),
        );
        let mut records = subscription.count_records(&returned);
        records.extend(subscription.ack_records(&Cursor::default()));
        cx.save(records);
        let cause = Error::unavailable("a transaction with a cumulative ack was aborted");
        to_rewind.into_iter().for_each(|id| _ = self.remove_consumer(cx, name, id, Some(&cause)));
    }
}

impl Consumers {
    /// If the active one has been sent what follows, its cumulative ack no longer says what it has handled.
    fn note_returned(&mut self, oldest: Option<u64>) {
        let is_passed = oldest.is_some_and(|it| it < self.dispatcher.next_offset());
        let active = self.dispatcher.active().and_then(|id| self.attached.get_mut(&id));
        active.into_iter().for_each(|it| it.is_out_of_order |= is_passed);
    }
}

impl Subscription {
    fn hold(&mut self, id: TransactionId, held: Held) {
        let offsets = Vec::from_iter(held.entries.keys().copied());
        self.pending.add(id, held);
        for offset in offsets {
            let Some(mut left) = self.pending.left_of(offset) else { continue };
            self.cursor.unacked_in(offset).into_iter().for_each(|it| left.intersect(it));
            if let Some(consumers) = self.consumers.as_mut().filter(|_| left.is_empty()) {
                consumers.dispatcher.on_pending_ack(offset);
            }
        }
    }

    /// For a seek or a deletion, which voids their acks. Its answer waits for this.
    pub(super) fn abort_transactions(&self, cx: &mut Context) {
        let ids = Vec::from_iter(self.pending.transactions().map(|(id, _)| id));
        if !ids.is_empty() {
            cx.write_metadata(
                MetadataWrite::AbortTransactions(ids),
                AfterWrite::TransactionsAborted,
            );
        }
    }
}
