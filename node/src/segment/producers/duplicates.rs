//! Whether an entry repeats one that its producer has stored.

use geminga_proto::entry::Entry;
use geminga_proto::{Error, Result, TransactionId};

use super::Producer;
use crate::segment::data_log::DataLog;

/// Java's producer may have a chunked message under way on each of its threads.
const MAX_REPEATING: usize = 256;

pub enum DupStatus {
    New,
    /// It is receipted, and not stored again. The original's offset may be known.
    Duplicate(Option<u64>),
}

impl Producer {
    /// The transaction at whose commit the entry's sequence id is to count. The SDK's ids always rise.
    pub(super) fn deferring_to(&self, entry: &Entry) -> Option<TransactionId> {
        entry.transaction().filter(|_| self.options.client.is_legacy)
    }

    /// The highest sequence id that counts against the entry.
    pub(super) fn mark_for(&self, entry: &Entry, data: &DataLog) -> Option<u64> {
        let own =
            self.deferring_to(entry).and_then(|id| data.sends.accepted(id, &self.options.name));
        self.accepted.max(own)
    }

    pub(super) fn note_skipped(&mut self, entry: &Entry, deduplicates: bool) {
        let first = entry.first_sequence_id();
        self.skipped.remove(first, entry.last_sequence_id());
        // Its batches keep their order, and do not say which ids they have.
        if deduplicates && !entry.is_batch() && self.options.client.is_go() {
            self.skipped.add(self.highest.map_or(0, |it| it.saturating_add(1))..first);
        }
    }

    pub(super) fn dup_status(
        &mut self,
        entry: &Entry,
        deduplicates: bool,
        data: &DataLog,
    ) -> Result<DupStatus> {
        let (first, mark, chunks) =
            (entry.first_sequence_id(), self.mark_for(entry, data), &data.chunks);
        let is_duplicate = deduplicates && Some(first) <= mark && !self.skipped.contains(first);
        let Some(chunk) = entry.chunk() else {
            // Whatever the policy, or both copies would be committed.
            let original =
                self.deferring_to(entry).and_then(|id| data.sends.find(id, entry.fingerprint()));
            if let Some(offset) = original.filter(|&it| it < self.attached_at) {
                return Ok(DupStatus::Duplicate(Some(offset)));
            }
            let has_new = Some(entry.last_sequence_id()) > mark;
            // Dropping such a batch would take its new messages with it. Pulsar's clients could
            // only send it again, so theirs is stored whole.
            if is_duplicate && has_new && !self.options.client.is_legacy {
                return Err(Error::invalid("a batch repeats some sequence ids but not all"));
            }
            return Ok(if is_duplicate && !has_new {
                DupStatus::Duplicate(None)
            } else {
                DupStatus::New
            });
        };
        let completed = || self.resending_below.and_then(|end| chunks.find_in_whole(chunk, end));
        if let Some(offset) = chunks.find_in_open(chunk).or_else(completed) {
            return Ok(DupStatus::Duplicate(Some(offset)));
        }
        // Only a first chunk is judged by its id. A later one's message may have been abandoned.
        if is_duplicate && chunk.index == 0 {
            self.repeating.truncate(MAX_REPEATING - 1);
            self.repeating.push_front(chunk.message);
        }
        if self.repeating.contains(&chunk.message) {
            return Ok(DupStatus::Duplicate(None));
        }
        self.resending_below = None;
        Ok(DupStatus::New)
    }
}
