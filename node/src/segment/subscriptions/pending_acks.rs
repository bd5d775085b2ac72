//! A subscription's acks in open transactions. They are durable, but outside its cursor.

use std::collections::{BTreeMap, BTreeSet};

use geminga_proto::transport::FRAME_TARGET_BYTES;
use geminga_proto::unacked::Unacked;
use geminga_proto::{Result, TransactionId};

use crate::model::records::{self, acks};

/// One request's acks, or all that a transaction holds.
#[derive(Default)]
pub struct Held {
    /// By offset, each with the messages that it leaves unacked.
    pub entries: BTreeMap<u64, Unacked>,
    /// Of a cumulative ack: the entry that it names, and all before which it covers.
    pub all_before: Option<u64>,
    pub resend_tokens: BTreeSet<u64>,
}

#[derive(Default)]
pub struct PendingAcks {
    by_transaction: BTreeMap<TransactionId, Held>,
    /// Who holds what of each entry, and who has a cumulative ack.
    holders: BTreeSet<(u64, TransactionId)>,
    cumulative: BTreeSet<TransactionId>,
}

impl PendingAcks {
    /// Each with its [`Held::weight`].
    pub fn transactions(&self) -> impl Iterator<Item = (TransactionId, usize)> {
        self.by_transaction.iter().map(|(&id, held)| (id, held.weight()))
    }

    /// Its number of entries, and its cumulative ack.
    pub fn size_of(&self, id: TransactionId) -> Option<(usize, Option<u64>)> {
        self.by_transaction.get(&id).map(|held| (held.entries.len(), held.all_before))
    }

    pub fn has_resend_token(&self, id: TransactionId, token: u64) -> bool {
        self.by_transaction.get(&id).is_some_and(|held| held.resend_tokens.contains(&token))
    }

    fn cumulative_acks(&self) -> impl Iterator<Item = (TransactionId, u64)> {
        self.cumulative.iter().filter_map(|&id| Some((id, self.by_transaction[&id].all_before?)))
    }

    /// Each transaction that has acked any of the entry, with what it leaves unacked.
    pub fn holders_of(&self, offset: u64) -> impl Iterator<Item = (TransactionId, Unacked)> {
        let passed = self.cumulative_acks().filter(move |&(_, below)| offset < below);
        let named = self.holders_from(offset).take_while(move |&&(at, _)| at == offset);
        (passed.map(|(id, _)| (id, Unacked::default())))
            .chain(named.map(|&(at, id)| (id, self.by_transaction[&id].entries[&at].clone())))
    }

    fn holders_from(&self, offset: u64) -> impl Iterator<Item = &(u64, TransactionId)> {
        self.holders.range((offset, TransactionId::FIRST)..)
    }

    /// What they all leave unacked, or `None` if none has acked any of it.
    pub fn left_of(&self, offset: u64) -> Option<Unacked> {
        if self.by_transaction.is_empty() {
            return None;
        }
        self.holders_of(offset).map(|(_, left)| left).reduce(|mut all, left| {
            all.intersect(&left);
            all
        })
    }

    /// The transaction whose cumulative ack reaches the entry. Delivery waits there, since to pass it
    /// would put messages out of order if that is aborted.
    pub fn blocker_of(&self, offset: u64) -> Option<TransactionId> {
        self.cumulative_acks().find(|&(_, named)| offset <= named).map(|(id, _)| id)
    }

    /// Another transaction that has a cumulative ack, or any ack before `offset`.
    pub fn rival_below(&self, id: TransactionId, offset: u64) -> Option<TransactionId> {
        let below = self.holders.iter().take_while(|&&(at, _)| at < offset).map(|&(_, it)| it);
        self.cumulative.iter().copied().chain(below).find(|&it| it != id)
    }

    pub fn add(&mut self, id: TransactionId, new: Held) {
        let held = self.by_transaction.entry(id).or_default();
        for (offset, unacked) in new.entries {
            self.holders.insert((offset, id));
            held.entries.entry(offset).and_modify(|it| it.intersect(&unacked)).or_insert(unacked);
        }
        held.all_before = held.all_before.max(new.all_before);
        held.resend_tokens.extend(new.resend_tokens);
        self.cumulative.extend(held.all_before.map(|_| id));
    }

    pub fn take(&mut self, id: TransactionId) -> Option<Held> {
        let held = self.by_transaction.remove(&id)?;
        held.entries.keys().for_each(|&offset| _ = self.holders.remove(&(offset, id)));
        self.cumulative.remove(&id);
        Some(held)
    }

    /// Without their subscription.
    pub fn to_records(&self) -> impl Iterator<Item = records::PendingAcks> {
        self.by_transaction.iter().flat_map(|(&id, held)| held.to_records(id))
    }

    pub fn restore(&mut self, record: records::PendingAcks) -> Result<()> {
        let id = TransactionId::try_from(record.transaction)?;
        let entries = record.entries.into_iter().map(acks::Batch::into_parts);
        let resend_tokens = record.resend_tokens.into_iter().collect();
        match record.is_settled {
            true => drop(self.take(id)),
            false => self.add(
                id,
                Held { entries: entries.collect(), all_before: record.all_before, resend_tokens },
            ),
        }
        Ok(())
    }
}

impl Held {
    /// What it counts as, against the limits: one for each entry, and more for part of a very large batch.
    pub fn weight(&self) -> usize {
        const WORDS_PER_ITEM: usize = 32;
        self.entries.values().map(|left| 1 + left.words().len() / WORDS_PER_ITEM).sum()
    }

    /// The tokens come last, so that none stands for acks of which only part is stored.
    pub fn to_records(&self, id: TransactionId) -> Vec<records::PendingAcks> {
        let (mut records, mut entries) = (Vec::new(), self.entries.iter().peekable());
        while entries.peek().is_some() {
            let (mut part, mut bytes) = (Vec::new(), 0);
            while let Some((&offset, unacked)) = entries.next_if(|_| bytes < FRAME_TARGET_BYTES / 2)
            {
                bytes += size_of::<acks::Batch>() + size_of_val(unacked.words());
                part.push(acks::Batch::new(offset, unacked));
            }
            let (transaction, all_before) = (id.get(), self.all_before);
            records.push(records::PendingAcks {
                transaction,
                entries: part,
                all_before,
                ..Default::default()
            });
        }
        if let Some(last) = records.last_mut() {
            last.resend_tokens = self.resend_tokens.iter().copied().collect();
        }
        records
    }
}
