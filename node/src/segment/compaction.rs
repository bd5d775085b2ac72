//! Compaction: a third log that keeps, below a horizon, only each key's latest message.
//!
//! Entries are copied untouched, with their offsets, so ids and acks mean the same in both logs.
//! Of a batch, a bitmap says which messages are kept. A run appends its copy to the log, commits
//! one record that names it, and trims what came before.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use geminga_proto::entry::Entry;
use geminga_proto::unacked::Unacked;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Position, Result, build, v1};
use geminga_raft::Txn;
use geminga_storage::{Log, LogView};
use roaring::RoaringTreemap;
use tokio_util::task::AbortOnDropHandle;

use super::chunk_reader::read_stored;
use super::chunks::EarlyChunks;
use super::delivery::{Window, read_window};
use super::search::seek_time;
use super::{Segment, SegmentHandle, envelope};
use crate::broker::{Broker, SegmentKey};
use crate::records::{self, CompactedEntry, CompactedIndex, Envelope};

/// The memory that one run may use for keys.
const MAX_KEY_BYTES: usize = 256 << 20;
const KEY_OVERHEAD: usize = 80;
/// A batch that claims to be larger is kept whole, rather than decompressed.
const MAX_BATCH_BYTES: usize = 256 << 20;

#[derive(Default)]
pub struct Compaction {
    pub current: Option<Arc<Compacted>>,
    /// Where the run in progress reads the data log from.
    running_from: Option<u64>,
    last_error: Option<Error>,
}

impl Compaction {
    pub fn new(current: Option<Compacted>) -> Self {
        Self { current: current.map(Arc::new), ..Self::default() }
    }

    pub fn is_running(&self) -> bool {
        self.running_from.is_some()
    }

    /// Once a topic is compacted, what has not been yet must stay for the next run.
    pub fn needed_from(&self) -> Option<u64> {
        self.running_from.or(self.current.as_ref().map(|compacted| compacted.horizon))
    }
}

pub struct Compacted {
    pub horizon: u64,
    log: LogView,
    /// Where the copies start in `log`. They are in the order of `kept`.
    first: u64,
    kept: RoaringTreemap,
    /// Those of `kept` that are chunks before a message's last.
    early: RoaringTreemap,
    /// The batches of which only part is kept.
    partial: BTreeMap<u64, Unacked>,
    /// The first offset and the id of each data ledger that has a kept entry.
    ledgers: BTreeMap<u64, u64>,
    ledger_starts: HashMap<u64, u64>,
}

impl Compacted {
    /// From the local replica. Its log must be closed, or be recovered by opening it.
    pub async fn load(broker: &Broker, key: &SegmentKey, guard: &Txn) -> Result<Option<Self>> {
        // Even without a copy, since a run that was cut short leaves a ledger open.
        let log = open_log(broker, key, guard).await?;
        let Some(stored) = broker.metadata.get(&key.compaction_key()) else { return Ok(None) };
        Self::read_index(log.view().clone(), Versioned::from_stored(&stored.value)?).await.map(Some)
    }

    async fn read_index(log: LogView, record: records::Compaction) -> Result<Self> {
        let index = CompactedIndex::from_stored(&log.read_one(record.index).await?)?;
        let bitmap = |stored: &[u8]| match stored {
            [] => Ok(RoaringTreemap::new()),
            _ => RoaringTreemap::deserialize_from(stored).map_err(|error| {
                Error::corrupt(format!("the compacted index is damaged: {error}"))
            }),
        };
        let (kept, early) = (bitmap(&index.kept)?, bitmap(&index.early_chunks)?);
        Ok(Self {
            horizon: record.horizon,
            first: record.first,
            partial: index
                .partial
                .into_iter()
                .map(|it| (it.offset, Unacked::from_words(it.unacked)))
                .collect(),
            ledger_starts: index.ledgers.iter().map(|(&start, &id)| (id, start)).collect(),
            ledgers: index.ledgers,
            kept,
            early,
            log,
        })
    }

    /// The first kept message from `offset` on, or else the horizon.
    pub fn next_kept(&self, offset: u64) -> u64 {
        let mut later = (self.kept_before(offset)..).map_while(|rank| self.kept.select(rank));
        later.find(|&offset| !self.early.contains(offset)).unwrap_or(self.horizon)
    }

    pub fn holds(&self, offset: u64) -> bool {
        self.kept.contains(offset)
    }

    /// A kept entry, with its envelope.
    pub async fn read_one(&self, offset: u64) -> Result<Bytes> {
        let copy = self.log.read_one(self.first + self.kept_before(offset)).await?;
        Ok(CompactedEntry::from_stored(&copy)?.entry.into())
    }

    pub fn last_kept(&self) -> Option<u64> {
        self.kept.max()
    }

    /// Which messages of a batch are kept, if not all are.
    pub fn kept_of(&self, offset: u64) -> Option<&Unacked> {
        self.partial.get(&offset)
    }

    fn kept_before(&self, offset: u64) -> u64 {
        offset.checked_sub(1).map_or(0, |last| self.kept.rank(last))
    }

    pub fn position(&self, offset: u64) -> Option<Position> {
        let (start, &ledger) = self.ledgers.range(..=offset).next_back()?;
        Some(Position { ledger, entry: offset - start })
    }

    /// Only of an entry that is kept.
    pub fn offset(&self, position: Position) -> Option<u64> {
        let offset = self.ledger_starts.get(&position.ledger)?.checked_add(position.entry)?;
        Some(offset)
            .filter(|&offset| self.kept.contains(offset) && self.position(offset) == Some(position))
    }

    /// The first kept entry at or after a position, which need not exist.
    pub fn seek(&self, position: Position) -> Option<u64> {
        let mut later = self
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
        let (mut low, mut high) = (0, self.kept.len());
        while low < high {
            let middle = low.midpoint(high);
            let copy = CompactedEntry::from_stored(&self.log.read_one(self.first + middle).await?)?;
            let (envelope, entry) = envelope::unwrap(&copy.entry.into())?;
            let is_late_enough = seek_time(&envelope, entry)? >= time;
            (low, high) = if is_late_enough { (low, middle) } else { (middle + 1, high) };
        }
        Ok(self.kept.select(low))
    }

    /// Kept entries from `offset` on, which must be one.
    pub async fn read(&self, offset: u64) -> Result<Window> {
        let copies = self
            .log
            .read(self.first + self.kept_before(offset)..self.first + self.kept.len())
            .await?;
        let restore = |stored: &Bytes| {
            let CompactedEntry { offset, entry } = Versioned::from_stored(stored)?;
            Ok((offset, entry.into(), self.kept_of(offset).cloned().unwrap_or_default()))
        };
        copies.iter().map(restore).collect()
    }
}

impl SegmentHandle {
    /// Starts a run, unless one is in progress.
    pub async fn compact(&self) -> Result<()> {
        self.query(|segment| {
            segment
                .require_storage()
                .and(segment.require_room())
                .map(|()| segment.start_compaction())
        })
        .await
    }

    pub async fn compaction_status(&self) -> Result<v1::CompactionStatus> {
        self.look(|segment| {
            let status = match &segment.compaction {
                Compaction { running_from: Some(_), .. } => "RUNNING",
                Compaction { last_error: Some(_), .. } => "ERROR",
                Compaction { current: Some(_), .. } => "SUCCESS",
                _ => "NOT_RUN",
            };
            let last_error =
                segment.compaction.last_error.as_ref().map(Error::to_string).unwrap_or_default();
            build!(v1::CompactionStatus { status: status.to_owned(), last_error })
        })
        .await
    }
}

impl Segment {
    fn start_compaction(&mut self) {
        if self.compaction.is_running() {
            return;
        }
        let run = Run {
            broker: self.broker.clone(),
            key: self.key.clone(),
            guard: self.guard.clone(),
            data: self.data.log.view().clone(),
            early: self.chunks.early.clone(),
            previous: self.compaction.current.clone(),
        };
        (self.compaction.running_from, self.compaction.last_error) = (Some(run.data.start()), None);
        // A task of its own, since it decodes every entry.
        self.in_background(
            AbortOnDropHandle::new(tokio::spawn(run.finish())),
            |segment, outcome| {
                segment.compaction.running_from = None;
                match outcome.unwrap_or_else(|error| Err(Error::internal(error.to_string()))) {
                    Ok(Ok(compacted)) => segment.compaction.current = Some(Arc::new(compacted)),
                    // A reload finds whichever copy is current.
                    Ok(Err(error)) => segment.fail(error),
                    Err(error) => segment.compaction.last_error = Some(error),
                }
                segment.dispatch_all();
            },
        );
    }
}

async fn open_log(broker: &Broker, key: &SegmentKey, guard: &Txn) -> Result<Log> {
    Log::open(
        broker.storage.clone(),
        key.compacted_log_prefix(),
        guard.clone(),
        broker.settings.rollover,
    )
    .await
}

struct Run {
    broker: Arc<Broker>,
    key: SegmentKey,
    guard: Txn,
    data: LogView,
    early: EarlyChunks,
    previous: Option<Arc<Compacted>>,
}

/// A key's latest message: its entry's offset and its index there, or `None` if it is a tombstone.
type Latest = HashMap<Vec<u8>, Option<(u64, u32)>>;

impl Run {
    /// Compacts, and leaves no ledger open: nothing would close it, and repair waits for that.
    async fn finish(self) -> Result<Result<Compacted>> {
        let (broker, key, guard) = (self.broker.clone(), self.key.clone(), self.guard.clone());
        let outcome = self.compact().await;
        if outcome.is_err()
            && let Err(error) = open_log(&broker, &key, &guard).await
        {
            return Ok(Err(error));
        }
        outcome
    }

    /// The inner error comes after the old copy may have been replaced.
    async fn compact(self) -> Result<Result<Compacted>> {
        let (latest, early) = self.find_latest().await?;
        let mut uncopied = early.iter().peekable();
        let mut log = open_log(&self.broker, &self.key, &self.guard).await?;
        let first = log.next_offset();
        let (mut kept, mut index) = (RoaringTreemap::new(), CompactedIndex::default());
        let mut next = 0;
        while let Some(window) = self.read(&mut next).await? {
            for (offset, stored, present) in window {
                let Some(survivors) = survivors(&latest, offset, &stored, &present)? else {
                    continue;
                };
                if !survivors.is_empty() {
                    index
                        .partial
                        .push(records::acks::Batch { offset, unacked: survivors.words().to_vec() });
                }
                let mut copy = |log: &mut Log, offset: u64, stored: Bytes| {
                    let position = self
                        .data
                        .position(offset)
                        .or_else(|| self.previous.as_ref()?.position(offset));
                    index.ledgers.extend(position.map(|it| (offset - it.entry, it.ledger)));
                    kept.insert(offset);
                    log.append(CompactedEntry { offset, entry: stored.into() }.to_stored());
                };
                while let Some(chunk) = uncopied.next_if(|&chunk| chunk < offset) {
                    copy(
                        &mut log,
                        chunk,
                        read_stored(&self.data, self.previous.as_deref(), chunk).await?,
                    );
                    confirm(&mut log).await?;
                }
                copy(&mut log, offset, stored);
            }
            confirm(&mut log).await?;
        }

        kept.serialize_into(&mut index.kept).expect("a Vec grows as needed");
        early.serialize_into(&mut index.early_chunks).expect("a Vec grows as needed");
        let index = index.to_stored();
        if index.len() > geminga_proto::transport::MAX_MESSAGE_SIZE_LIMIT {
            return Err(too_many_keys());
        }
        let record =
            records::Compaction { horizon: self.data.end(), first, index: log.next_offset() };
        log.append(index);
        log.close();
        settle(&mut log).await?;
        Ok(async move {
            let txn = self.guard.clone().put(self.key.compaction_key(), record.to_stored());
            self.broker
                .metadata
                .commit(txn)
                .await?
                .map_err(|_| Error::unavailable("another owner has taken over"))?;
            log.trim(first);
            settle(&mut log).await?;
            Compacted::read_index(log.view().clone(), record).await
        }
        .await)
    }

    /// The next entries of the last run's copy, and then of the data log.
    async fn read(&self, next: &mut u64) -> Result<Option<Window>> {
        let offset = match &self.previous {
            Some(previous) if *next < previous.horizon => previous.next_kept(*next),
            _ => *next,
        };
        let is_copied = self.previous.as_ref().is_some_and(|previous| offset < previous.horizon);
        let offset = if is_copied {
            offset
        } else {
            self.early.skip(offset.max(self.data.start())..self.data.end())
        };
        if offset >= self.data.end() {
            return Ok(None);
        }
        let window = read_window(self.data.clone(), self.previous.clone(), offset).await?;
        *next = window.last().map_or(offset, |(last, ..)| *last) + 1;
        Ok(Some(window))
    }

    /// Also returns the early chunks of the messages to keep.
    async fn find_latest(&self) -> Result<(Latest, RoaringTreemap)> {
        let mut chunked = Vec::new();
        let (mut latest, mut bytes, mut next) = (Latest::new(), 0, 0);
        while let Some(window) = self.read(&mut next).await? {
            for (offset, stored, present) in window {
                if let (Envelope { links: Some(links), .. }, entry) = envelope::unwrap(&stored)? {
                    let key = Entry::parse(entry)?.key();
                    bytes += KEY_OVERHEAD
                        + size_of_val(&*links.distances)
                        + key.as_ref().map_or(0, Bytes::len);
                    chunked.push((offset, key, links.distances));
                }
                for (index, key, is_tombstone) in keys_in(&stored, &present)?.unwrap_or_default() {
                    let Some(key) = key else { continue };
                    let is_new = latest
                        .insert(key.to_vec(), (!is_tombstone).then_some((offset, index)))
                        .is_none();
                    bytes += if is_new { KEY_OVERHEAD + key.len() } else { 0 };
                }
            }
            if bytes > MAX_KEY_BYTES {
                return Err(too_many_keys());
            }
        }
        chunked.retain(|(offset, key, _)| {
            key.as_ref().is_none_or(|key| latest.get(&**key) == Some(&Some((*offset, 0))))
        });
        let early = chunked.iter().flat_map(|(offset, _, distances)| {
            distances.iter().map(move |distance| offset - distance)
        });
        Ok((latest, early.collect()))
    }
}

async fn confirm(log: &mut Log) -> Result<()> {
    while log.view().end() < log.next_offset() {
        log.progress().await?;
    }
    Ok(())
}

async fn settle(log: &mut Log) -> Result<()> {
    while !log.is_closed() {
        log.progress().await?;
    }
    Ok(())
}

fn too_many_keys() -> Error {
    Error::invalid("the topic has too many keys to compact; use more partitions")
}

/// A message's index in its entry, its key, and whether it is a tombstone.
type Keyed = (u32, Option<Bytes>, bool);

/// `None` for an entry whose messages cannot be told apart, such as an encrypted batch.
fn keys_in(stored: &Bytes, present: &Unacked) -> Result<Option<Vec<Keyed>>> {
    let entry = Entry::parse(envelope::unwrap(stored)?.1)?;
    if !entry.is_batch() {
        let is_tombstone = entry.chunk().is_none() && entry.plain_size() == 0;
        return Ok(Some(Vec::from_iter(
            entry.completes_message().then(|| (0, entry.key(), is_tombstone)),
        )));
    }
    let Some(Ok(messages)) = (entry.plain_size() <= MAX_BATCH_BYTES).then(|| entry.messages())
    else {
        return Ok(None);
    };
    let keys =
        (0..).zip(messages).filter(|(index, _)| present.is_empty() || present.contains(*index));
    Ok(Some(
        keys.map(|(index, message)| (index, message.key, message.payload.is_empty())).collect(),
    ))
}

/// Which of an entry's messages to keep: `None` for none, and an empty set for all. Those with no
/// key are always kept.
fn survivors(
    latest: &Latest,
    offset: u64,
    stored: &Bytes,
    present: &Unacked,
) -> Result<Option<Unacked>> {
    let Some(keys) = keys_in(stored, present)? else { return Ok(Some(Unacked::default())) };
    let size = envelope::unwrap(stored)?.0.message_count;
    let mut kept = if present.is_empty() { Unacked::all(size) } else { present.clone() };
    for (index, key, _) in keys {
        if key.is_some_and(|key| latest.get(&*key) != Some(&Some((offset, index)))) {
            kept.ack(index..index + 1);
        }
    }
    Ok(match kept.count() {
        0 => None,
        count if count == size => Some(Unacked::default()),
        _ => Some(kept),
    })
}
