//! Which entries are chunks, and of which messages. A message exists from its last chunk on, and
//! at that offset; to cursors and dispatch, its early chunks are not there.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use geminga_proto::entry::{Chunk, Entry, Tally};
use geminga_proto::{Error, ErrorKind, Result};
use roaring::RoaringTreemap;

use super::offsets::{check_reachable, count_in, from_bytes, impossible};
use crate::model::records::{self, Envelope, Links, chunks};

/// Beyond either, the longest silent message is abandoned.
const MAX_OPEN_MESSAGES: usize = 1000;
const MAX_OPEN_CHUNKS: usize = 200_000;
/// A resent chunk is recognised if its message is among this many last ones, trimmed or not.
const REMEMBERED_MESSAGES: usize = 1000;
const ITEMS_PER_RECORD: usize = 20_000;

/// The offsets of chunks that are not a message's last. Cheap to clone.
#[derive(Clone, Default)]
pub struct EarlyChunks(Arc<RoaringTreemap>);

impl EarlyChunks {
    pub fn contains(&self, offset: u64) -> bool {
        self.0.contains(offset)
    }

    pub fn count_in(&self, range: Range<u64>) -> u64 {
        count_in(&self.0, &range)
    }
}

/// A message that lacks its last chunk, or whose last chunk is not confirmed.
struct Open {
    tally: Tally,
    offsets: Vec<u64>,
    /// The payload size and entry size of each chunk that may be unconfirmed, in order.
    recent: Vec<(u64, u64)>,
    bytes: u64,
    broker_time: u64,
}

impl Open {
    fn new(first: Chunk) -> Self {
        Self {
            tally: Tally::new(first),
            offsets: Vec::new(),
            recent: Vec::new(),
            bytes: 0,
            broker_time: 0,
        }
    }

    fn is_complete(&self) -> bool {
        self.tally.chunks == self.tally.count
    }

    fn push(
        &mut self,
        offset: u64,
        entry: &Entry,
        stored_size: usize,
        broker_time: u64,
    ) -> Result<()> {
        self.tally.add(entry)?;
        self.offsets.push(offset);
        self.recent.push((entry.payload_size() as u64, stored_size as u64));
        self.bytes += stored_size as u64;
        self.broker_time = broker_time;
        Ok(())
    }

    /// As it was when the log ended at `end`.
    fn to_record(&self, message: u64, end: u64) -> Option<chunks::Open> {
        let (confirmed, later) =
            self.offsets.split_at(self.offsets.partition_point(|&offset| offset < end));
        let later = &self.recent[self.recent.len() - later.len()..];
        (!confirmed.is_empty() && confirmed.len() < self.tally.count as usize).then(|| {
            chunks::Open {
                message,
                count: self.tally.count,
                total_size: self.tally.total_size,
                offsets: confirmed.to_vec(),
                size: self.tally.size - later.iter().map(|(size, _)| size).sum::<u64>(),
                bytes: self.bytes - later.iter().map(|(_, bytes)| bytes).sum::<u64>(),
                broker_time: self.broker_time,
            }
        })
    }
}

/// It reflects every entry appended, confirmed or not.
#[derive(Default)]
pub struct Chunks {
    pub early: EarlyChunks,
    /// By the offset of the last chunk.
    whole: BTreeMap<u64, chunks::Whole>,
    /// No message's first and last chunks are further apart, which bounds each search.
    widest: u64,
    open: BTreeMap<u64, Open>,
    has_saved_open: bool,
}

pub fn abandoned() -> Error {
    Error::new(
        ErrorKind::Abandoned,
        "the message's earlier chunks were abandoned (broker.chunk_expiry_seconds)",
    )
}

impl Chunks {
    /// The messages that lack their last chunk.
    pub fn incomplete(&self) -> impl Iterator<Item = u64> {
        self.open.iter().filter(|(_, open)| !open.is_complete()).map(|(&message, _)| message)
    }

    /// Where a chunk is stored, if its message is still open and has it.
    pub fn find_in_open(&self, chunk: Chunk) -> Option<u64> {
        let open = self.open.get(&chunk.message).filter(|open| !open.is_complete())?;
        open.offsets.get(chunk.index as usize).copied()
    }

    /// The same, if its message was completed below `end`. Chunks in the middle give the last's.
    pub fn find_in_whole(&self, chunk: Chunk, end: u64) -> Option<u64> {
        // Missing a first chunk only stores its message twice. Missing a later one fails the send.
        let depth = if chunk.index == 0 { REMEMBERED_MESSAGES } else { usize::MAX };
        let mut recent = self.whole.range(..end).rev().take(depth);
        let (_, whole) = recent.find(|(_, whole)| whole.message == chunk.message)?;
        Some(if chunk.index == 0 { whole.first } else { whole.last })
    }

    /// Takes a new chunk, and returns its envelope's links if it is the last. If it is refused,
    /// its message is abandoned.
    pub fn append(
        &mut self,
        offset: u64,
        chunk: Chunk,
        entry: &Entry,
        stored_size: usize,
        broker_time: u64,
    ) -> Result<Option<Links>> {
        self.make_room(usize::from(chunk.index == 0));
        if chunk.index == 0 {
            self.open.insert(chunk.message, Open::new(chunk));
        }
        let open = self
            .open
            .get_mut(&chunk.message)
            .filter(|open| !open.is_complete())
            .ok_or_else(abandoned)?;
        let bytes = open.bytes;
        if let Err(error) = open.push(offset, entry, stored_size, broker_time) {
            self.open.remove(&chunk.message);
            return Err(error);
        }
        let links = chunk.is_last().then(|| {
            let earlier = &open.offsets[..open.offsets.len() - 1];
            Links { distances: earlier.iter().map(|earlier| offset - earlier).collect(), bytes }
        });
        self.note(offset, chunk, links.as_ref());
        Ok(links)
    }

    /// Takes a stored chunk, at a load. The records restored may cover it already.
    pub fn replay(&mut self, offset: u64, chunk: Chunk, entry: &Entry, envelope: &Envelope) {
        if chunk.index == 0 {
            self.open.insert(chunk.message, Open::new(chunk));
        }
        if chunk.is_last() {
            self.open.remove(&chunk.message);
        } else if let Some(open) = self.open.get_mut(&chunk.message) {
            _ = open.push(offset, entry, entry.bytes().len(), envelope.broker_time);
        }
        if envelope.message_count == 0 || envelope.links.is_some() {
            self.note(offset, chunk, envelope.links.as_ref());
        }
    }

    fn note(&mut self, offset: u64, chunk: Chunk, links: Option<&Links>) {
        match links.and_then(|links| links.distances.first()) {
            Some(width) => self.add_whole(chunks::Whole {
                message: chunk.message,
                first: offset.saturating_sub(*width),
                last: offset,
                count: chunk.count,
            }),
            None => _ = Arc::make_mut(&mut self.early.0).insert(offset),
        }
    }

    fn add_whole(&mut self, whole: chunks::Whole) {
        self.widest = self.widest.max(whole.last - whole.first);
        self.whole.insert(whole.last, whole);
    }

    fn make_room(&mut self, new_messages: usize) {
        while self.open.len() + new_messages > MAX_OPEN_MESSAGES
            || self.open.values().map(|open| open.offsets.len()).sum::<usize>() >= MAX_OPEN_CHUNKS
        {
            let incomplete = self.open.iter().filter(|(_, open)| !open.is_complete());
            let Some((&silent, _)) = incomplete.min_by_key(|(_, open)| open.offsets.last()) else {
                return;
            };
            self.open.remove(&silent);
        }
    }

    /// The log is confirmed up to `end`.
    pub fn confirm(&mut self, end: u64) {
        self.open.retain(|_, open| {
            let unconfirmed =
                open.offsets.iter().rev().take_while(|&&offset| offset >= end).count();
            // A restored message that names entries which the log lacks is abandoned.
            let Some(confirmed) = open.recent.len().checked_sub(unconfirmed) else { return false };
            open.recent.drain(..confirmed);
            !open.is_complete() || unconfirmed > 0
        });
    }

    /// Abandons the messages that have had no chunk since `time`, and forgets what is trimmed.
    pub fn expire(&mut self, time: u64, stored_from: u64) {
        // An abandonment that was never saved may have let a ledger go.
        self.open.retain(|_, open| {
            open.is_complete()
                || (open.broker_time > time && open.offsets.first() >= Some(&stored_from))
        });
        if self.early.0.min().is_some_and(|first| first < stored_from) {
            Arc::make_mut(&mut self.early.0).remove_range(..stored_from);
        }
        while self.whole.len() > REMEMBERED_MESSAGES
            && self.whole.first_key_value().is_some_and(|(&last, _)| last < stored_from)
        {
            self.whole.pop_first();
        }
    }

    /// When the open message that has been silent for longest got its latest chunk.
    pub fn open_since(&self) -> Option<u64> {
        self.open.values().map(|open| open.broker_time).min()
    }

    /// The first chunk of any open message.
    pub fn open_from(&self) -> Option<u64> {
        self.open.values().filter_map(|open| open.offsets.first().copied()).min()
    }

    /// The whole messages that begin before `offset` and end at or after it.
    fn across(&self, offset: u64) -> impl Iterator<Item = &chunks::Whole> {
        self.whole
            .range(offset..offset.saturating_add(self.widest))
            .map(|(_, whole)| whole)
            .filter(move |whole| whole.first < offset)
    }

    /// The first entry that the messages from `offset` on need.
    pub fn reach_back(&self, offset: u64) -> u64 {
        self.across(offset).map(|whole| whole.first).fold(offset, u64::min)
    }

    /// The first offset from which on no message needs an entry before `offset`.
    pub fn clear_of(&self, offset: u64) -> u64 {
        self.across(offset).map(|whole| whole.last + 1).fold(offset, u64::max)
    }

    /// Whether the entry ends a message that has other entries between its chunks.
    pub fn is_interleaved(&self, offset: u64) -> bool {
        self.whole.get(&offset).is_some_and(|whole| whole.last - whole.first >= whole.count.into())
    }

    /// Of entries that a client names, the messages. An early chunk that is named without its last
    /// stands for every message that it may belong to.
    pub fn messages_named(&self, offsets: Vec<u64>) -> Vec<u64> {
        let (early, named): (BTreeSet<_>, BTreeSet<_>) =
            offsets.into_iter().partition(|&offset| self.early.contains(offset));
        let mut messages = named.clone();
        for offset in early {
            let candidates = || self.across(offset + 1).map(|whole| whole.last);
            if !candidates().any(|last| named.contains(&last)) {
                messages.extend(candidates());
            }
        }
        messages.into_iter().collect()
    }

    /// Records of the entries in `range`, which are confirmed, and of what is open at its end.
    pub fn save(&mut self, range: Range<u64>) -> Vec<records::Chunks> {
        let mut records = Vec::new();
        let rank = self.early.count_in(0..range.start);
        let early = (rank..rank + self.early.count_in(range.clone()))
            .filter_map(|rank| self.early.0.select(rank));
        for part in Vec::from_iter(early).chunks(ITEMS_PER_RECORD) {
            let mut early = Vec::new();
            RoaringTreemap::from_iter(part)
                .serialize_into(&mut early)
                .expect("a Vec grows as needed");
            records.push(records::Chunks { early, ..Default::default() });
        }
        let whole = Vec::from_iter(self.whole.range(range.clone()).map(|(_, whole)| *whole));
        records.extend(
            whole
                .chunks(ITEMS_PER_RECORD)
                .map(|whole| records::Chunks { whole: whole.to_vec(), ..Default::default() }),
        );
        let messages = Vec::from_iter(
            self.open.iter().filter_map(|(&message, open)| open.to_record(message, range.end)),
        );
        if std::mem::replace(&mut self.has_saved_open, !messages.is_empty()) || !messages.is_empty()
        {
            records.push(records::Chunks {
                open: Some(chunks::OpenSet { messages }),
                ..Default::default()
            });
        }
        records
    }

    pub fn restore(&mut self, record: records::Chunks) -> Result<()> {
        const WHAT: &str = "a stored list of chunks";
        if record.whole.iter().any(|whole| whole.first > whole.last) {
            return Err(impossible(WHAT));
        }
        let open = record.open.iter().flat_map(|set| &set.messages);
        check_reachable(open.map(|it| it.size.max(it.bytes)).max(), WHAT)?;
        if !record.early.is_empty() {
            *Arc::make_mut(&mut self.early.0) |= from_bytes(&record.early, WHAT)?;
        }
        record.whole.into_iter().for_each(|whole| self.add_whole(whole));
        if let Some(chunks::OpenSet { messages }) = record.open {
            self.has_saved_open = !messages.is_empty();
            let restore =
                |chunks::Open { message, count, total_size, offsets, size, bytes, broker_time }| {
                    let tally = Tally { count, total_size, chunks: offsets.len() as u32, size };
                    (message, Open { tally, offsets, recent: Vec::new(), bytes, broker_time })
                };
            self.open = messages.into_iter().map(restore).collect();
        }
        Ok(())
    }
}
