//! The log that holds cursors and the producer table, so that acks cause no Raft traffic.
//!
//! Changes are appended as deltas. A snapshot is due once they outweigh the last one, which keeps
//! both the replay and the rewriting proportional to the state.

use bytes::Bytes;
use geminga_proto::versioned::Versioned;

use super::pending::{AfterState, Waiting};
use crate::model::records::StateRecord;
use crate::model::records::state_record::Record;

/// A snapshot is not worth taking before this many bytes of deltas.
const MIN_DELTA_BYTES: usize = 256 << 10;

pub struct StateLog {
    /// The offset that the next record will have.
    pub appended: u64,
    confirmed: u64,
    /// `None` once a snapshot is due.
    bytes_until_snapshot: Option<usize>,
    pub waiting: Waiting<AfterState>,
}

impl StateLog {
    /// Each load adds a ledger, so its first delta brings a snapshot that lets the others go.
    pub fn ending_at(end: u64) -> Self {
        let waiting = Waiting::default();
        Self { appended: end, confirmed: end, bytes_until_snapshot: Some(0), waiting }
    }

    pub fn is_snapshot_due(&self) -> bool {
        self.bytes_until_snapshot.is_none()
    }

    pub fn append_deltas(&mut self, records: Vec<Record>) -> Vec<Bytes> {
        let (entries, bytes) = self.append(records);
        self.bytes_until_snapshot = self.bytes_until_snapshot.and_then(|it| it.checked_sub(bytes));
        entries
    }

    pub fn append_snapshot(&mut self, records: Vec<Record>) -> Vec<Bytes> {
        let (entries, bytes) = self.append(records);
        self.bytes_until_snapshot = Some(bytes.max(MIN_DELTA_BYTES));
        entries
    }

    fn append(&mut self, records: Vec<Record>) -> (Vec<Bytes>, usize) {
        let stored = records.into_iter().map(|it| StateRecord { record: Some(it) }.to_stored());
        let entries = Vec::from_iter(stored);
        self.appended += entries.len() as u64;
        let bytes = entries.iter().map(Bytes::len).sum();
        (entries, bytes)
    }

    pub fn confirm(&mut self, end: u64) {
        self.confirmed = end;
    }

    pub fn next_confirmed(&mut self) -> Option<AfterState> {
        self.waiting.pop_confirmed(self.confirmed)
    }
}
