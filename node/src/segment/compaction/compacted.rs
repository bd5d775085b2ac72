//! The compacted copy's index: which messages it keeps, and where they are.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use geminga_proto::unacked::Unacked;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Position, Result};
use geminga_storage::LogIndex;
use roaring::RoaringTreemap;

use super::deletions::Wanted;
use crate::model::records::{self, CompactedIndex};
use crate::segment::Cursor;
use crate::segment::offsets::{count_below, from_bytes};

pub struct Compacted {
    /// The copy stands for the data log below this offset.
    pub horizon: u64,
    /// Deletions before this offset are passed over, as the reader never saw what they delete.
    hidden_below: u64,
    /// The compacted log.
    pub log: LogIndex,
    /// Where the copies start in `log`. They are in the order of `kept`.
    first: u64,
    index: Arc<Index>,
}

pub struct Index {
    kept: RoaringTreemap,
    /// With and without the deletions that are kept only for readers that have begun.
    all: Messages,
    live: Option<Messages>,
    /// The first offset and the id of each data ledger that has a kept entry.
    ledgers: BTreeMap<u64, u64>,
    ledger_starts: HashMap<u64, u64>,
    wanted: Wanted,
}

struct Messages {
    /// Their entries, so not the chunks before a message's last.
    offsets: RoaringTreemap,
    /// The batches of which they are only part.
    partial: BTreeMap<u64, Unacked>,
}

impl Messages {
    fn new(offsets: RoaringTreemap, partial: Vec<records::acks::Batch>) -> Self {
        let partial = partial.into_iter().map(records::acks::Batch::into_parts);
        Self { offsets, partial: partial.collect() }
    }

    fn first_from(&self, offset: u64) -> Option<u64> {
        self.offsets.select(count_below(&self.offsets, offset))
    }
}

impl Index {
    pub fn decode(stored: &[u8]) -> Result<Self> {
        let index = CompactedIndex::from_stored(stored)?;
        let bitmap = |stored: &[u8]| from_bytes(stored, "the compacted index");
        let (kept, deleted) = (bitmap(&index.kept)?, bitmap(&index.only_deletions)?);
        let all = Messages::new(&kept - bitmap(&index.early_chunks)?, index.partial);
        let has_deletions = !deleted.is_empty() || !index.without_deletions.is_empty();
        Ok(Self {
            live: has_deletions
                .then(|| Messages::new(&all.offsets - deleted, index.without_deletions)),
            ledger_starts: index.ledgers.iter().map(|(&start, &id)| (id, start)).collect(),
            ledgers: index.ledgers,
            wanted: Wanted(index.deletions_wanted),
            kept,
            all,
        })
    }
}

impl Compacted {
    pub fn new(record: records::Compaction, log: LogIndex, index: Index) -> Self {
        let records::Compaction { horizon, first, .. } = record;
        Self { horizon, hidden_below: 0, log, first, index: Arc::new(index) }
    }

    /// Where in the compacted log the copies of the entries from `offset` on are.
    pub fn copies_from(&self, offset: u64) -> Range<u64> {
        self.first + count_below(&self.index.kept, offset)..self.first + self.index.kept.len()
    }

    /// The offset of the entry whose copy is at `place` in the compacted log.
    pub fn original_of(&self, place: u64) -> Option<u64> {
        self.index.kept.select(place - self.first)
    }

    /// The same copy, without the deletions before `offset` that only earlier readers need.
    pub fn hiding_deletions_below(self: &Arc<Self>, offset: u64) -> Arc<Self> {
        if self.index.live.is_none() || offset == self.hidden_below {
            return self.clone();
        }
        let (log, index) = (self.log.clone(), self.index.clone());
        Arc::new(Self { hidden_below: offset.min(self.horizon), log, index, ..**self })
    }

    /// The deletions that it hides, as acks.
    pub fn hidden(&self) -> Cursor {
        let (mut acks, Index { all, live, .. }) = (Cursor::default(), &*self.index);
        let Some(live) = live else { return acks };
        let whole = (&all.offsets - &live.offsets).into_iter().map(|it| (it, Unacked::default()));
        let in_batches = live.partial.iter().map(|(&offset, left)| (offset, left.clone()));
        let hidden = whole.chain(in_batches).filter(|&(offset, _)| offset < self.hidden_below);
        hidden.for_each(|(offset, unacked)| acks.ack(offset, unacked));
        acks
    }

    pub(super) fn wanted(&self) -> &Wanted {
        &self.index.wanted
    }

    fn live(&self) -> &Messages {
        self.index.live.as_ref().unwrap_or(&self.index.all)
    }

    /// The first kept message from `offset` on, or else the horizon.
    pub fn next_kept(&self, offset: u64) -> u64 {
        let live = (offset < self.hidden_below).then(|| self.live().first_from(offset)).flatten();
        live.filter(|&it| it < self.hidden_below)
            .or_else(|| self.index.all.first_from(offset.max(self.hidden_below)))
            .unwrap_or(self.horizon)
    }

    pub fn holds(&self, offset: u64) -> bool {
        self.index.kept.contains(offset)
    }

    pub fn last_kept(&self) -> Option<u64> {
        let last = self.index.all.offsets.max().filter(|&it| it >= self.hidden_below);
        last.or_else(|| self.live().offsets.max())
    }

    /// Which messages of a batch are kept, if not all are.
    pub fn kept_of(&self, offset: u64) -> Option<&Unacked> {
        let live = self.live().partial.get(&offset).filter(|_| offset < self.hidden_below);
        live.or_else(|| self.index.all.partial.get(&offset))
    }

    pub fn position(&self, offset: u64) -> Option<Position> {
        let (start, &ledger) = self.index.ledgers.range(..=offset).next_back()?;
        Some(Position { ledger, entry: offset - start })
    }

    /// Only of an entry that is kept.
    pub fn offset(&self, position: Position) -> Option<u64> {
        let offset = self.index.ledger_starts.get(&position.ledger)?.checked_add(position.entry)?;
        Some(offset).filter(|&offset| {
            self.index.kept.contains(offset) && self.position(offset) == Some(position)
        })
    }

    /// The first kept entry at or after a position, which need not exist.
    pub fn seek(&self, position: Position) -> Option<u64> {
        let mut later = self
            .index
            .ledgers
            .iter()
            .skip_while(|&(_, &id)| id < position.ledger)
            .map(|(&start, &id)| (start, id));
        let (start, id) = later.next()?;
        let within =
            if id == position.ledger { start.saturating_add(position.entry) } else { start };
        let offset = later.next().map_or(within, |(next_start, _)| within.min(next_start));
        Some(self.next_kept(offset)).filter(|&offset| offset < self.horizon)
    }
}

impl fmt::Debug for Compacted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} entries kept below {}", self.index.kept.len(), self.horizon)
    }
}
