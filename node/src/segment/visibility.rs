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
use super::transactions::{Counted, Sends};

/// The segment's recent entries, as far as the node still has them in memory.
pub trait Cache: Sync {
    fn get(&self, offset: u64) -> Option<Bytes>;
    /// The first offset from `offset` on that it holds.
    fn next_held(&self, offset: u64) -> Option<u64>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Visibility {
    Visible,
    /// Another entry may yet take its offset, or an open transaction holds it back.
    NotYet,
    /// It is part of a message that is seen, whole, at its last chunk.
    EarlyChunk,
    /// Trimmed, aborted, compacted away or dropped from memory, as is everything before `until`.
    Gone {
        until: u64,
    },
}

/// The data log at one moment, as one kind of reader sees it. Cheap to clone.
#[derive(Clone)]
pub struct View<'a> {
    pub log: LogIndex,
    /// The first entry of an open transaction, or else the log's end.
    end: u64,
    early: EarlyChunks,
    aborted: Counted,
    undecided: Counted,
    /// It stands in for the log below its horizon.
    pub compacted: Option<Arc<Compacted>>,
    /// A non-persistent topic has only what is here.
    only_in: Option<&'a dyn Cache>,
}

impl<'a> View<'a> {
    pub fn new(log: LogIndex, early: EarlyChunks) -> Self {
        Self {
            end: log.end(),
            log,
            early,
            aborted: Counted::default(),
            undecided: Counted::default(),
            compacted: None,
            only_in: None,
        }
    }

    pub(super) fn with_transactions(self, Sends { aborted, undecided, .. }: &Sends) -> Self {
        let end = undecided.first().map_or(self.end, |first| first.min(self.end));
        Self { end, aborted: aborted.clone(), undecided: undecided.clone(), ..self }
    }

    /// What is sure to be delivered, for counting. No entry may be read out by it.
    pub fn past_open_transactions(self) -> Self {
        Self { end: self.log.end(), ..self }
    }

    /// All that has been receipted, for a producer that looks for its own.
    pub fn as_stored(&self) -> View<'static> {
        View::new(self.log.clone(), self.early.clone())
    }

    /// Nothing is visible from here on.
    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn holds_any_back(&self) -> bool {
        self.end < self.log.end()
    }

    /// The set of aborted or undecided entries that has it.
    fn hiding(&self, offset: u64) -> Option<&Counted> {
        [&self.aborted, &self.undecided].into_iter().find(|it| it.contains(offset))
    }

    /// Whether the entry is aborted, or is held back by an open transaction.
    pub fn is_hidden(&self, offset: u64) -> bool {
        offset >= self.end || self.hiding(offset).is_some()
    }

    /// How many messages in `range` are aborted or undecided.
    pub fn hidden_messages_in(&self, range: Range<u64>) -> u64 {
        self.aborted.messages_in(range.clone()) + self.undecided.messages_in(range)
    }

    /// The bytes of those.
    pub fn hidden_bytes_in(&self, range: Range<u64>) -> u64 {
        self.aborted.bytes_in(range.clone()) + self.undecided.bytes_in(range)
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
        let next_present = if offset >= self.end {
            return Visibility::NotYet;
        } else if let Some(copy) = self.copy_for(offset) {
            copy.next_kept(offset)
        } else if let Some(cache) = self.only_in {
            cache.next_held(offset).unwrap_or(self.log.end())
        } else if self.early.contains(offset) {
            return Visibility::EarlyChunk;
        } else if let Some(hidden) = self.hiding(offset) {
            hidden.run_end(offset)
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
                Visibility::NotYet => return None,
                Visibility::EarlyChunk => offset + 1,
                Visibility::Gone { until } => until,
            };
        }
    }

    /// The same, or else the first entry that may yet become one.
    pub fn next_or_end(&self, offset: u64) -> u64 {
        self.next(offset).unwrap_or(offset.clamp(self.end, self.log.end()))
    }

    /// The last message in `range`, which the log itself must hold.
    pub fn last_in(&self, mut range: Range<u64>) -> Option<u64> {
        loop {
            let offset = range.next_back()?;
            if self.is_visible(offset) {
                return Some(offset);
            }
            range.end = self.hiding(offset).map_or(offset, |hidden| hidden.run_start(offset));
        }
    }

    pub fn last(&self) -> Option<u64> {
        let horizon = self.compacted.as_ref().map_or(0, |copy| copy.horizon);
        let in_log = self.last_in(self.log.start().max(horizon)..self.end);
        in_log.or_else(|| self.compacted.as_ref()?.last_kept())
    }

    /// How many entries in `range`, which the log itself must hold, are visible.
    pub fn count_in(&self, range: Range<u64>) -> u64 {
        let hidden =
            self.aborted.entries_in(range.clone()) + self.undecided.entries_in(range.clone());
        range.end - range.start - hidden - self.early.count_in(range)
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

    /// Nobody acks early chunks or aborted entries, so a cursor passes them by itself.
    pub fn pass_never_sent(&self, cursor: &mut Cursor) {
        loop {
            cursor.ack_below(match cursor.first_unacked() {
                offset if self.is_early_chunk(offset) => offset + 1,
                offset if self.aborted.contains(offset) => self.aborted.run_end(offset),
                _ => return,
            });
        }
    }

    /// Nor can this reader ack anything else that it does not see. Returns whether it moved.
    pub fn pass_unseen(&self, cursor: &mut Cursor) -> bool {
        let before = cursor.first_unacked();
        cursor.ack_below(self.next_unacked(cursor, before).unwrap_or(self.end));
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
