//! Finding things in a log by reading it. These run outside the segment's task, on a view.

use bytes::Bytes;
use geminga_proto::entry::{Entry, MAX_BATCH_MESSAGES};
use geminga_proto::unacked::Unacked;
use geminga_proto::v1::place::Place;
use geminga_proto::{Error, Position, Result, v1};
use geminga_storage::LogView;

use super::chunks::EarlyChunks;
use super::cursor::Cursor;
use super::dispatcher::MAX_WANTED;
use super::marks::Extent;
use super::subscription::no_such_subscription;
use super::{Segment, SegmentHandle, envelope};
use crate::records::{Envelope, Links};

/// Where a cursor is to start.
#[derive(Clone, Debug)]
pub enum Target {
    Earliest,
    Latest,
    /// This entry or the first after it. Unless the set is empty, only those messages of it.
    Position(Position, Unacked),
    PublishTime(u64),
    Offset(u64),
}

impl TryFrom<Option<v1::Place>> for Target {
    type Error = Error;

    fn try_from(place: Option<v1::Place>) -> Result<Self> {
        Ok(match place.and_then(|place| place.place) {
            None | Some(Place::Latest(_)) => Self::Latest,
            Some(Place::Earliest(_)) => Self::Earliest,
            Some(Place::PublishTime(time)) => Self::PublishTime(time),
            Some(Place::Id(id)) => {
                let mut unacked = Unacked::default();
                if id.batch_index > 0 {
                    if id.batch_index >= id.batch_size || id.batch_size > MAX_BATCH_MESSAGES {
                        return Err(Error::invalid(
                            "the message id's batch index is not within its batch size",
                        ));
                    }
                    unacked = Unacked::all(id.batch_size);
                    unacked.ack(0..id.batch_index);
                }
                Self::Position(Position { ledger: id.ledger, entry: id.entry }, unacked)
            }
        })
    }
}

impl SegmentHandle {
    /// Turns a time into an offset, so that the segment's task need not read.
    pub(super) async fn resolve(&self, target: Target) -> Result<Target> {
        let Target::PublishTime(time) = target else { return Ok(target) };
        let look = |it: &mut Segment| {
            Ok((!it.is_volatile)
                .then(|| (it.data.log.view().clone(), it.compaction.current.clone())))
        };
        let Some((log, compacted)) = self.query(look).await? else { return Ok(Target::Latest) };
        let is_late_enough = |envelope: Envelope, entry| Ok(seek_time(&envelope, entry)? >= time);
        let offset = first_where(&log, log.start(), is_late_enough).await?;
        let kept = match compacted.filter(|_| offset == log.start()) {
            Some(compacted) => compacted.seek_time(time).await?,
            None => None,
        };
        Ok(Target::Offset(offset.min(kept.unwrap_or(offset))))
    }

    /// The log, and a subscription's cursor and generation, as of one moment.
    pub(super) async fn cursor_of(
        &self,
        name: &str,
    ) -> Result<(LogView, EarlyChunks, Cursor, u64)> {
        let name = name.to_owned();
        self.query(move |segment| {
            segment.require_storage()?;
            let subscription =
                segment.subscriptions.get(&*name).ok_or_else(|| no_such_subscription(&name))?;
            Ok((
                segment.data.log.view().clone(),
                segment.chunks.early.clone(),
                subscription.cursor.clone(),
                subscription.generation,
            ))
        })
        .await
    }
}

impl Segment {
    pub(super) fn cursor_at(&self, target: Target) -> Cursor {
        let log = self.data.log.view();
        match target {
            // Before the log's start, where compaction may have kept entries.
            Target::Earliest => Cursor::default(),
            Target::Latest | Target::PublishTime(_) => Cursor::starting_at(log.end()),
            Target::Offset(offset) => Cursor::starting_at(offset),
            Target::Position(position, unacked) => {
                let compacted = self.compaction.current.as_ref();
                let offset = log
                    .seek(position)
                    .min(compacted.and_then(|it| it.seek(position)).unwrap_or(u64::MAX));
                let mut cursor = Cursor::starting_at(offset);
                if !unacked.is_empty()
                    && log.position(offset).or_else(|| compacted?.position(offset))
                        == Some(position)
                {
                    cursor.ack(offset, unacked);
                }
                cursor
            }
        }
    }
}

/// The time by which a seek goes. A chunk carries the time at which its message was begun, which
/// would be out of order among the entries around it.
pub fn seek_time(envelope: &Envelope, entry: Bytes) -> Result<u64> {
    let entry = Entry::parse(entry)?;
    Ok(entry.publish_time().max(entry.chunk().map_or(0, |_| envelope.broker_time)))
}

/// The first offset from `from` on whose entry passes `test`, by bisection; else the log's end.
pub async fn first_where(
    log: &LogView,
    from: u64,
    test: impl Fn(Envelope, Bytes) -> Result<bool>,
) -> Result<u64> {
    let (mut low, mut high) = (from.max(log.stored_from()), log.end());
    // Most often it is the very first, so that is tried first.
    let mut probe = low;
    while low < high {
        let (envelope, entry) = envelope::unwrap(&log.read_one(probe).await?)?;
        (low, high) = if test(envelope, entry)? { (low, probe) } else { (probe + 1, high) };
        probe = low.midpoint(high);
    }
    Ok(low)
}

/// Measures stretches of a log by the running totals in its envelopes.
#[derive(Clone, Copy)]
pub struct Ruler<'a> {
    pub log: &'a LogView,
    /// One extent that needs no reading.
    pub known: Extent,
}

impl<'a> Ruler<'a> {
    pub fn new(log: &'a LogView) -> Self {
        Self { log, known: Extent::default() }
    }

    pub async fn bytes_between(self, from: u64, to: u64) -> Result<u64> {
        let (from, to) = tokio::try_join!(self.extent_before(from), self.extent_before(to))?;
        Ok(to.bytes - from.bytes)
    }

    /// How much the segment had stored before `offset`, or before its oldest entry if that is later.
    pub async fn extent_before(self, offset: u64) -> Result<Extent> {
        let log = self.log;
        let offset = offset.max(log.stored_from());
        if let Some(known) =
            [Extent::default(), self.known].into_iter().find(|it| it.entries == offset)
        {
            return Ok(known);
        }
        if offset < log.end() {
            let (envelope, _) = envelope::unwrap(&log.read_one(offset).await?)?;
            return Ok(Extent::before(offset, &envelope));
        }
        match log.end().checked_sub(1).filter(|&last| last >= log.stored_from()) {
            Some(last) => envelope::unwrap(&log.read_one(last).await?)
                .map(|(it, entry)| Extent::after(last, &it, entry.len())),
            // With nothing stored, every difference of extents is zero.
            None => Ok(Extent::default()),
        }
    }
}

/// Reads entries that may lie far apart, each for about its own size.
pub struct Scattered<'a> {
    log: &'a LogView,
    /// In order.
    offsets: &'a [u64],
    /// The last read, and the offset of its first entry.
    entries: Vec<Bytes>,
    first: u64,
}

impl<'a> Scattered<'a> {
    /// Reading across a gap of this size is cheaper than another read.
    const BRIDGED_BYTES: usize = 4 << 10;

    pub fn new(log: &'a LogView, offsets: &'a [u64]) -> Self {
        Self { log, offsets, entries: Vec::new(), first: 0 }
    }

    pub async fn next(&mut self) -> Result<Option<(u64, Bytes)>> {
        let Some((&offset, later)) = self.offsets.split_first() else { return Ok(None) };
        if offset >= self.first + self.entries.len() as u64 {
            // The last entry that was read is the best guess at the size of those in a gap.
            let gap = self.entries.last().map_or(0, |it| Self::BRIDGED_BYTES / it.len().max(1));
            let pairs = self.offsets.windows(2).take(MAX_WANTED);
            let near = pairs.take_while(|pair| pair[1] - pair[0] <= gap as u64 + 1);
            let last = near.last().map_or(offset, |pair| pair[1]);
            (self.first, self.entries) = (offset, self.log.read(offset..last + 1).await?);
        }
        self.offsets = later;
        let stored = self.entries.get((offset - self.first) as usize).cloned();
        Ok(Some((offset, stored.ok_or_else(|| Error::internal("a read returned nothing"))?)))
    }
}

fn next_unacked(cursor: &Cursor, early: &EarlyChunks, from: u64) -> u64 {
    let mut offset = cursor.next_unacked(from);
    while early.contains(offset) {
        offset = cursor.next_unacked(offset + 1);
    }
    offset
}

pub struct Found {
    pub offset: u64,
    pub entry: Bytes,
    pub links: Option<Links>,
    pub batch_index: u32,
    pub batch_size: u32,
}

/// The message that has `skipped` others before it or, with `from_latest`, after it.
pub async fn nth_stored(log: &LogView, skipped: u64, from_latest: bool) -> Result<Option<Found>> {
    let ruler = Ruler::new(log);
    let (start, end) =
        tokio::try_join!(ruler.extent_before(log.start()), ruler.extent_before(log.end()))?;
    if skipped >= end.messages - start.messages {
        return Ok(None);
    }
    let index = if from_latest { end.messages - 1 - skipped } else { start.messages + skipped };
    let reaches = |it: Envelope, _| Ok(it.first_index + u64::from(it.message_count) > index);
    let offset = first_where(log, log.start(), reaches).await?;
    let (Envelope { first_index, message_count: batch_size, links, .. }, entry) =
        envelope::unwrap(&log.read_one(offset).await?)?;
    Ok(Some(Found { offset, entry, links, batch_index: (index - first_index) as u32, batch_size }))
}

/// The unacked message that has `earlier` unacked ones before it.
pub async fn nth_unacked(
    log: &LogView,
    cursor: &Cursor,
    early: &EarlyChunks,
    mut earlier: u64,
) -> Result<Option<Found>> {
    let mut offset = next_unacked(cursor, early, log.start());
    while offset < log.end() {
        for stored in log.read(offset..log.end()).await? {
            let (Envelope { message_count: batch_size, links, .. }, entry) =
                envelope::unwrap(&stored)?;
            let is_unacked = |&index: &u32| {
                !cursor.is_acked(offset)
                    && cursor.unacked_in(offset).is_none_or(|it| it.contains(index))
            };
            if let Some(batch_index) = (0..batch_size).filter(is_unacked).nth(earlier as usize) {
                return Ok(Some(Found { offset, entry, links, batch_index, batch_size }));
            }
            earlier -= (0..batch_size).filter(is_unacked).count() as u64;
            offset += 1;
        }
        offset = next_unacked(cursor, early, offset);
    }
    Ok(None)
}
