//! Which entries of the data log belong to transactions that are open, or were aborted. A committed
//! one's are like any other.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use geminga_proto::{Result, TransactionId};

use super::counted::{Counted, Size};
use crate::model::records::state_record::Record;
use crate::model::records::{AbortedSends, Envelope, PendingSends, SettledSends};
use crate::segment::producers::LastSequence;

const ENTRIES_PER_RECORD: usize = 2000;

/// It reflects every entry appended, confirmed or not, but for early chunks.
#[derive(Default)]
pub struct Sends {
    pending: BTreeMap<TransactionId, Pending>,
    /// The entries of those.
    pub undecided: Counted,
    pub aborted: Counted,
    unsaved: Unsaved,
}

/// What has been settled since the last save.
#[derive(Default)]
struct Unsaved {
    aborted: Counted,
    /// Only those that the state log has as pending.
    transactions: Vec<u64>,
}

#[derive(Default)]
struct Pending {
    /// By offset, with their fingerprints.
    entries: BTreeMap<u64, (Size, Option<u64>)>,
    by_fingerprint: BTreeMap<u64, u64>,
    /// Of Pulsar's producers, by name.
    sequences: BTreeMap<Arc<str>, Sequence>,
    has_records: bool,
}

#[derive(Default)]
struct Sequence {
    accepted: u64,
    confirmed: Option<LastSequence>,
}

impl Sends {
    pub fn transactions(&self) -> impl Iterator<Item = (TransactionId, usize)> {
        self.pending.iter().map(|(&id, it)| (id, it.entries.len()))
    }

    /// From its first entry to just after its last.
    pub fn span_of(&self, id: TransactionId) -> Option<Range<u64>> {
        let entries = &self.pending.get(&id)?.entries;
        Some(*entries.keys().next()?..entries.keys().next_back()? + 1)
    }

    pub fn messages_of(&self, id: TransactionId) -> u64 {
        let entries = self.pending.get(&id).into_iter().flat_map(|it| it.entries.values());
        entries.map(|(size, _)| u64::from(size.messages)).sum()
    }

    /// The one that holds all later entries back.
    pub fn oldest(&self) -> Option<TransactionId> {
        let first = self.undecided.first()?;
        self.pending.iter().find(|(_, it)| it.entries.contains_key(&first)).map(|(&id, _)| id)
    }

    /// The entry has `bytes` without its envelope.
    pub fn add(&mut self, offset: u64, envelope: &Envelope, bytes: usize) {
        let id = TransactionId::new(envelope.transaction);
        if let Some(id) = id.filter(|_| envelope.message_count > 0) {
            let bytes =
                envelope.links.as_ref().map_or(0, |it| it.bytes).saturating_add(bytes as u64);
            self.insert(
                id,
                offset,
                Size { messages: envelope.message_count, bytes },
                envelope.fingerprint,
            );
        }
    }

    fn insert(&mut self, id: TransactionId, offset: u64, size: Size, fingerprint: Option<u64>) {
        let pending = self.pending.entry(id).or_default();
        pending.entries.insert(offset, (size, fingerprint));
        pending.by_fingerprint.extend(fingerprint.map(|it| (it, offset)));
        self.undecided.insert(offset, size);
    }

    /// Where the transaction has an entry with that fingerprint.
    pub fn find(&self, id: TransactionId, fingerprint: u64) -> Option<u64> {
        self.pending.get(&id)?.by_fingerprint.get(&fingerprint).copied()
    }

    /// The highest sequence id that a producer has appended in the transaction.
    pub fn accepted(&self, id: TransactionId, name: &str) -> Option<u64> {
        Some(self.pending.get(&id)?.sequences.get(name)?.accepted)
    }

    /// The highest that is confirmed, in each.
    pub fn confirmed(&self, name: &str) -> impl Iterator<Item = (TransactionId, u64)> {
        self.pending
            .iter()
            .filter_map(move |(&id, it)| Some((id, it.sequences.get(name)?.confirmed?.sequence_id)))
    }

    pub fn accept(&mut self, id: TransactionId, name: &Arc<str>, sequence_id: u64) {
        let sequence =
            self.pending.entry(id).or_default().sequences.entry(name.clone()).or_default();
        sequence.accepted = sequence.accepted.max(sequence_id);
    }

    pub fn confirm(&mut self, id: TransactionId, name: Arc<str>, last: LastSequence) {
        self.accept(id, &name, last.sequence_id);
        self.pending.entry(id).or_default().sequences.entry(name).or_default().confirmed =
            Some(last);
    }

    /// All of its entries must be confirmed, or their offsets could yet be others'. Returns the
    /// sequence ids that now count.
    pub fn settle(
        &mut self,
        id: TransactionId,
        is_committed: bool,
    ) -> Vec<(Arc<str>, LastSequence)> {
        let Pending { entries, sequences, has_records, .. } =
            self.pending.remove(&id).unwrap_or_default();
        for (offset, (size, _)) in entries {
            self.undecided.remove(offset);
            if !is_committed {
                self.aborted.insert(offset, size);
                self.unsaved.aborted.insert(offset, size);
            }
        }
        self.unsaved.transactions.extend(has_records.then_some(id.get()));
        let counted = sequences.into_iter().filter(|_| is_committed);
        counted.filter_map(|(name, it)| Some((name, it.confirmed?))).collect()
    }

    pub fn has_unsaved(&self) -> bool {
        !self.unsaved.aborted.is_empty() || !self.unsaved.transactions.is_empty()
    }

    /// The records to come before the producer table's, and the one to come after. They are of
    /// `range`, which is confirmed, and of `all` aborted entries or only the new ones.
    pub fn save(&mut self, range: Range<u64>, all: bool) -> (Vec<Record>, Option<Record>) {
        let Unsaved { aborted: newly_aborted, transactions } = std::mem::take(&mut self.unsaved);
        let aborted = if all { &self.aborted } else { &newly_aborted };
        let mut records =
            Vec::from_iter(aborted.to_records().into_iter().map(Record::AbortedSends));
        for (id, pending) in &mut self.pending {
            let entries = Vec::from_iter(pending.entries.range(range.clone()));
            pending.has_records |= !entries.is_empty();
            for part in entries.chunks(ENTRIES_PER_RECORD) {
                let span = *part[0].0..=*part[part.len() - 1].0;
                let rows = pending.sequences.iter().filter_map(|(name, it)| {
                    Some(it.confirmed.filter(|last| span.contains(&last.offset))?.to_record(name))
                });
                records.push(Record::PendingSends(PendingSends {
                    transaction: id.get(),
                    offsets: part.iter().map(|(offset, _)| **offset).collect(),
                    message_counts: part.iter().map(|(_, (size, _))| size.messages).collect(),
                    sizes: part.iter().map(|(_, (size, _))| size.bytes).collect(),
                    fingerprints: part.iter().map(|(_, (_, it))| it.unwrap_or(0)).collect(),
                    last_sequences: rows.collect(),
                }));
            }
        }
        let has_settled = !transactions.is_empty();
        (records, has_settled.then_some(Record::SettledSends(SettledSends { transactions })))
    }

    pub fn restore_pending(&mut self, record: PendingSends) -> Result<()> {
        let id = TransactionId::try_from(record.transaction)?;
        let sizes = record.message_counts.into_iter().zip(record.sizes);
        for ((offset, (messages, bytes)), fingerprint) in
            record.offsets.into_iter().zip(sizes).zip(record.fingerprints)
        {
            self.insert(
                id,
                offset,
                Size { messages, bytes },
                Some(fingerprint).filter(|&it| it != 0),
            );
        }
        for (name, last) in record.last_sequences.into_iter().map(LastSequence::from_record) {
            self.confirm(id, name, last);
        }
        self.pending.entry(id).or_default().has_records = true;
        Ok(())
    }

    pub fn restore_aborted(&mut self, record: AbortedSends) -> Result<()> {
        self.aborted.merge_record(record)
    }

    pub fn restore_settled(&mut self, record: SettledSends) {
        let ids = record.transactions.into_iter().filter_map(TransactionId::new);
        for pending in ids.filter_map(|id| self.pending.remove(&id)) {
            pending.entries.into_keys().for_each(|offset| self.undecided.remove(offset));
        }
    }
}
