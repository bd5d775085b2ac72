//! Which entries of the data log are messages that a reader can see.
//!
//! [`View::visibility`] alone decides that. Dispatch, backlogs, the last message id, peeking,
//! retention, compaction and the drain check all go through it. *When* a visible entry is sent is
//! another matter: the dispatcher keeps delays, and `draining` the order between segments.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use geminga_proto::Position;
use geminga_proto::unacked::Unacked;
use geminga_storage::LogIndex;

use super::Cursor;
use super::chunks::EarlyChunks;
use super::compaction::Compacted;

/// The segment's recent entries, as far as the node still has them in memory.
pub trait Cache: Sync {
    fn get(&self, offset: u64) -> Option<Bytes>;
    /// The first offset from `offset` on that it holds.
    fn next_held(&self, offset: u64) -> Option<u64>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Visibility {
    Visible,
    /// Another entry may yet take its offset.
    Unconfirmed,
    /// It is part of a message that is seen, whole, at its last chunk.
    EarlyChunk,
    /// Trimmed, compacted away or dropped from memory, as is everything before `until`.
    Gone {
        until: u64,
    },
}

/// The data log at one moment, as one kind of reader sees it. Cheap to clone.
#[derive(Clone)]
pub struct View<'a> {
    pub log: LogIndex,
    early: EarlyChunks,
    /// It stands in for the log below its horizon.
    pub compacted: Option<Arc<Compacted>>,
    /// A non-persistent topic has only what is here.
    only_in: Option<&'a dyn Cache>,
}

impl<'a> View<'a> {
    pub fn new(log: LogIndex, early: EarlyChunks) -> Self {
        Self { log, early, compacted: None, only_in: None }
    }

    /// For a log whose chunks are not known. Its early chunks pass for messages.
    pub fn of_bare(log: LogIndex) -> Self {
        Self::new(log, EarlyChunks::default())
    }

    pub fn with_compacted(self, compacted: Option<Arc<Compacted>>) -> Self {
        Self { compacted, ..self }
    }

    pub fn only_in(self, cache: Option<&'a dyn Cache>) -> Self {
        Self { only_in: cache, ..self }
    }

    fn visibility(&self, offset: u64) -> Visibility {
        let next_present = if offset >= self.log.end() {
            return Visibility::Unconfirmed;
        } else if let Some(copy) = self.copy_for(offset) {
            copy.next_kept(offset)
        } else if let Some(cache) = self.only_in {
            cache.next_held(offset).unwrap_or(self.log.end())
        } else if self.early.contains(offset) {
            return Visibility::EarlyChunk;
        } else {
            self.log.start()
        };
        if next_present > offset {
            Visibility::Gone { until: next_present }
        } else {
            Visibility::Visible
        }
    }

    pub fn is_visible(&self, offset: u64) -> bool {
        self.visibility(offset) == Visibility::Visible
    }

    pub fn is_early_chunk(&self, offset: u64) -> bool {
        self.visibility(offset) == Visibility::EarlyChunk
    }

    /// The first message from `offset` on.
    pub fn next(&self, mut offset: u64) -> Option<u64> {
        loop {
            offset = match self.visibility(offset) {
                Visibility::Visible => return Some(offset),
                Visibility::Unconfirmed => return None,
                Visibility::EarlyChunk => offset + 1,
                Visibility::Gone { until } => until,
            };
        }
    }

    /// The same, or else the log's end.
    pub fn next_or_end(&self, offset: u64) -> u64 {
        self.next(offset).unwrap_or(self.log.end())
    }

    /// The last message in `range`, which the log itself must hold.
    pub fn last_in(&self, mut range: Range<u64>) -> Option<u64> {
        range.rfind(|&offset| self.is_visible(offset))
    }

    pub fn last(&self) -> Option<u64> {
        let horizon = self.compacted.as_ref().map_or(0, |copy| copy.horizon);
        let in_log = self.last_in(self.log.start().max(horizon)..self.log.end());
        in_log.or_else(|| self.compacted.as_ref()?.last_kept())
    }

    /// How many entries in `range`, which the log itself must hold, are visible.
    pub fn count_in(&self, range: Range<u64>) -> u64 {
        range.end - range.start - self.early.count_in(range)
    }

    pub fn is_unacked(&self, cursor: &Cursor, offset: u64) -> bool {
        !cursor.is_acked(offset) && self.is_visible(offset)
    }

    /// The first message from `offset` on that the cursor has not wholly acked.
    pub fn next_unacked(&self, cursor: &Cursor, mut offset: u64) -> Option<u64> {
        loop {
            offset = self.next(cursor.next_unacked(offset))?;
            if !cursor.is_acked(offset) {
                return Some(offset);
            }
        }
    }

    /// Nobody acks early chunks, so a cursor passes them by itself.
    pub fn pass_early_chunks(&self, cursor: &mut Cursor) {
        while self.is_early_chunk(cursor.first_unacked()) {
            cursor.ack_below(cursor.first_unacked() + 1);
        }
    }

    /// Nor can this reader ack anything else that it does not see. Returns whether it moved.
    pub fn pass_unseen(&self, cursor: &mut Cursor) -> bool {
        let before = cursor.first_unacked();
        cursor.ack_below(self.next_unacked(cursor, before).unwrap_or(self.log.end()));
        cursor.first_unacked() > before
    }

    /// The compacted copy, if it stands for this offset.
    pub fn copy_for(&self, offset: u64) -> Option<&Arc<Compacted>> {
        self.compacted.as_ref().filter(|copy| offset < copy.horizon)
    }

    /// The visible messages of a batch, if compaction kept only some.
    pub fn kept_of(&self, offset: u64) -> Option<&Unacked> {
        self.copy_for(offset)?.kept_of(offset)
    }

    /// A compacted entry keeps the position that it had, even once its ledger is deleted.
    pub fn position(&self, offset: u64) -> Option<Position> {
        self.log.position(offset).or_else(|| self.compacted.as_ref()?.position(offset))
    }
}

impl fmt::Debug for View<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.log)?;
        self.compacted.as_ref().map_or(Ok(()), |copy| write!(f, ", {copy:?}"))
    }
}
