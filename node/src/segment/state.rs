//! Writing cursors and the producer table to the state log, and keeping that log short.

use geminga_proto::versioned::Versioned;

use super::Segment;
use super::subscription::Subscription;
use crate::records::StateRecord;
use crate::records::state_record::Record;

/// A snapshot is not worth taking before this many bytes of deltas.
const MIN_DELTA_BYTES: usize = 256 << 10;

/// A snapshot is due once the deltas outweigh the last one, which keeps both the replay and the
/// rewriting proportional to the state. Each load starts with one, as it adds a ledger.
#[derive(Default)]
pub struct Snapshots {
    bytes_until_next: usize,
}

impl Segment {
    /// Appends records of a change that is already made in memory.
    pub(super) fn save(&mut self, records: impl IntoIterator<Item = Record>) {
        let bytes = self.append_state(records);
        match self.snapshots.bytes_until_next.checked_sub(bytes).or(self.is_volatile.then_some(0)) {
            Some(left) => self.snapshots.bytes_until_next = left,
            None => self.take_snapshot(),
        }
    }

    pub(super) fn save_marks(&mut self) {
        if self.marks.has_unsaved() {
            let records = self.producer_records(false);
            self.save(records);
        }
    }

    /// The producer table's comes last, as it says from where the data log is to be replayed.
    fn producer_records(&mut self, all: bool) -> Vec<Record> {
        let from = if all { 0 } else { self.marks.saved.entries };
        let chunks =
            self.chunks.save(from..self.marks.covered.entries).into_iter().map(Record::Chunks);
        chunks.chain([Record::Producers(self.marks.save(all))]).collect()
    }

    fn take_snapshot(&mut self) {
        let start = self.state.log.next_offset();
        let mut records = self.producer_records(true);
        records.extend(self.subscriptions.values().flat_map(Subscription::to_records));
        self.snapshots.bytes_until_next = self.append_state(records).max(MIN_DELTA_BYTES);
        self.state.when_confirmed(move |segment| segment.state.log.trim(start));
    }

    fn append_state(&mut self, records: impl IntoIterator<Item = Record>) -> usize {
        let mut bytes = 0;
        for record in records {
            let stored = StateRecord { record: Some(record) }.to_stored();
            bytes += stored.len();
            self.state.log.append(stored);
        }
        bytes
    }
}
