//! The compacted copy, as a reader sees it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use geminga_proto::unacked::Unacked;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Position, Result};
use geminga_raft::Txn;
use geminga_storage::{Log, LogView};
use roaring::RoaringTreemap;

use super::deletions::Wanted;
use crate::broker::{Broker, SegmentKey};
use crate::memory::Payer;
use crate::records::{self, CompactedEntry, CompactedIndex};
use crate::segment::delivery::Window;
use crate::segment::envelope;
use crate::segment::search::seek_time;

/// How many times its stored size an index may take while it is decoded.
const INDEX_GROWTH: usize = 8;

pub struct Compacted {
    pub horizon: u64,
    /// Deletions before this offset are passed over, as the reader never saw what they delete.
    hidden_below: u64,
    log: LogView,
    /// Where the copies start in `log`. They are in the order of `kept`.
    first: u64,
    index: Arc<Index>,
}

struct Index {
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
        let partial = partial.into_iter().map(|it| (it.offset, Unacked::from_words(it.unacked)));
        Self { offsets, partial: partial.collect() }
    }

    fn first_from(&self, offset: u64) -> Option<u64> {
        self.offsets.select(count_before(&self.offsets, offset))
    }
}

fn count_before(offsets: &RoaringTreemap, offset: u64) -> u64 {
    offset.checked_sub(1).map_or(0, |last| offsets.rank(last))
}

impl Index {
    fn decode(stored: &[u8]) -> Result<Self> {
        let index = CompactedIndex::from_stored(stored)?;
        let bitmap = |stored: &[u8]| match stored {
            [] => Ok(RoaringTreemap::new()),
            _ => RoaringTreemap::deserialize_from(stored).map_err(|error| {
                Error::corrupt(format!("the compacted index is damaged: {error}"))
            }),
        };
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

/// The compacted log, taken over, and the record that names its current copy.
pub struct CompactedLog(Log, Option<records::Compaction>);

impl CompactedLog {
    pub async fn open(broker: &Broker, key: &SegmentKey, guard: &Txn) -> Result<Self> {
        let (storage, rollover) = (broker.storage.clone(), broker.settings.rollover);
        let log = Log::open(storage, key.compacted_log_prefix(), guard.clone(), rollover).await?;
        Ok(Self(log, broker.catalog.read(&key.compaction_key())?.map(|(record, _)| record)))
    }

    /// Deletes all but the current copy: the one before it, and whatever failed runs have written.
    pub async fn tidied(self) -> Result<Log> {
        let Self(mut log, record) = self;
        log.keep_only(record.map_or(0..0, |it| it.first..it.index + 1)).await.map(|()| log)
    }
}

impl Compacted {
    /// From the local replica. It tidies the log even without a copy, as a run may have been cut short.
    pub async fn load(broker: &Broker, key: &SegmentKey, guard: &Txn) -> Result<Option<Self>> {
        let opened = CompactedLog::open(broker, key, guard).await?;
        let Some(records::Compaction { horizon, first, index }) = opened.1 else {
            return opened.tidied().await.map(|_| None);
        };
        let stored = opened.0.view().read_one(index).await?;
        let (payer, bytes) = (Payer::from(&key.topic), INDEX_GROWTH * stored.len());
        let index = broker.workers.run(&payer, bytes, move || Index::decode(&stored)).await?;
        // Last, since readers use the copy before until this returns.
        let log = opened.tidied().await?.view().clone();
        Ok(Some(Self { horizon, hidden_below: 0, log, first, index: Arc::new(index) }))
    }

    /// The same copy, without the deletions before `offset` that only earlier readers need.
    pub fn hiding_deletions_below(self: &Arc<Self>, offset: u64) -> Arc<Self> {
        if self.index.live.is_none() || offset == self.hidden_below {
            return self.clone();
        }
        let (log, index) = (self.log.clone(), self.index.clone());
        Arc::new(Self { hidden_below: offset.min(self.horizon), log, index, ..**self })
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

    /// A kept entry, with its envelope.
    pub async fn read_one(&self, offset: u64) -> Result<Bytes> {
        let copy = self.log.read_one(self.first + self.kept_before(offset)).await?;
        Ok(CompactedEntry::from_stored(&copy)?.entry.into())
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

    fn kept_before(&self, offset: u64) -> u64 {
        count_before(&self.index.kept, offset)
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

    /// The first kept entry published at or after `time`, by bisection.
    pub async fn seek_time(&self, time: u64) -> Result<Option<u64>> {
        let (mut low, mut high) = (0, self.index.kept.len());
        while low < high {
            let middle = low.midpoint(high);
            let copy = CompactedEntry::from_stored(&self.log.read_one(self.first + middle).await?)?;
            let (envelope, entry) = envelope::unwrap(&copy.entry.into())?;
            let is_late_enough = seek_time(&envelope, entry)? >= time;
            (low, high) = if is_late_enough { (low, middle) } else { (middle + 1, high) };
        }
        Ok(self.index.kept.select(low))
    }

    /// Kept entries from `offset` on, which must be one.
    pub async fn read(&self, offset: u64) -> Result<Window> {
        let copies = self
            .log
            .read(self.first + self.kept_before(offset)..self.first + self.index.kept.len())
            .await?;
        let restore = |stored: &Bytes| {
            let CompactedEntry { offset, entry } = Versioned::from_stored(stored)?;
            Ok((offset, entry.into(), self.kept_of(offset).cloned().unwrap_or_default()))
        };
        copies.iter().map(restore).collect()
    }
}
