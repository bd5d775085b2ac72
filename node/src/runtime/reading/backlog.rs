//! Counting backlogs by the running totals in a log's envelopes. What one measure has read is kept
//! for the next, which then reads only where a cursor has changed.

use std::collections::HashMap;
use std::ops::Range;

use geminga_proto::Result;
use tokio::task::coop::consume_budget;

use super::scattered::Scattered;
use super::{Extents, Reader, outline};
use crate::model::{Extent, envelope};
use crate::segment::{Cursor, View};

/// Facts about entries, by offset. They never go out of date. Each is kept for as long as every
/// measure asks for it, so there are at most a few for each cursor and two for each of its holes.
#[derive(Default)]
pub struct Readings {
    extents: Kept<Extent>,
    /// By the broker's clock, and by the producer's.
    times: Kept<(u64, u64)>,
    /// How many messages come before the entry, and how many it has.
    counts: Kept<(u64, u32)>,
}

#[derive(Default)]
struct Kept<T> {
    used: HashMap<u64, T>,
    /// What the last measure used, and this one has not yet.
    earlier: HashMap<u64, T>,
}

impl<T: Copy> Kept<T> {
    fn get(&mut self, offset: u64) -> Option<T> {
        let earlier = self.earlier.remove(&offset).map(|value| self.keep(offset, value));
        earlier.or_else(|| self.used.get(&offset).copied())
    }

    fn keep(&mut self, offset: u64, value: T) -> T {
        self.used.insert(offset, value);
        value
    }

    fn drop_unused(&mut self) {
        self.earlier = std::mem::take(&mut self.used);
    }
}

/// One measure of a log.
pub struct Counter<'a> {
    extents: Extents<'a>,
    view: View<'a>,
    readings: &'a mut Readings,
}

impl<'a> Counter<'a> {
    pub fn new(extents: Extents<'a>, view: &'a View<'a>, readings: &'a mut Readings) -> Self {
        Self { extents, view: view.clone().past_open_transactions(), readings }
    }

    pub fn of(reader: &'a Reader, readings: &'a mut Readings) -> Self {
        Self::new(Extents::new(&reader.log), &reader.view, readings)
    }

    /// A measure that fails or is given up never gets here, so the next goes on from its readings.
    pub fn finish(self) {
        self.readings.extents.drop_unused();
        self.readings.times.drop_unused();
        self.readings.counts.drop_unused();
    }

    pub async fn extent_before(&mut self, offset: u64) -> Result<Extent> {
        let log = self.extents.log;
        // With nothing stored, the answer is no fact about an entry.
        if log.stored_from() >= log.end() {
            return self.extents.extent_before(offset).await;
        }
        let offset = offset.max(log.stored_from());
        match self.readings.extents.get(offset) {
            Some(extent) => Ok(extent),
            None => {
                Ok(self.readings.extents.keep(offset, self.extents.extent_before(offset).await?))
            }
        }
    }

    /// The entry's broker time and publish time. The extent before it then needs no reading.
    pub async fn times(&mut self, offset: u64) -> Result<(u64, u64)> {
        if let Some(times) = self.readings.times.get(offset) {
            return Ok(times);
        }
        let entry = outline(self.extents.log, offset).await?;
        self.readings.extents.keep(offset, entry.before(offset));
        Ok(self.readings.times.keep(offset, (entry.broker_time, entry.publish_time)))
    }

    /// The bytes of its messages, but for those that transactions hide.
    pub async fn message_bytes_in(&mut self, range: Range<u64>) -> Result<u64> {
        let (before, end) =
            (self.extent_before(range.start).await?, self.extent_before(range.end).await?);
        let hidden = self.view.hidden_bytes_in(before.entries..end.entries);
        Ok(end.message_bytes() - before.message_bytes() - hidden)
    }

    pub fn first_unacked(&self, cursor: &Cursor) -> Option<u64> {
        self.view.next_unacked(cursor, 0)
    }

    /// How many messages before `end` a cursor has not acked.
    pub async fn count_unacked(&mut self, cursor: &Cursor, end: u64) -> Result<u64> {
        let first = self.view.next_or_end(cursor.first_unacked());
        if first >= end {
            return Ok(0);
        }
        let holes_end = cursor.last_touched().map_or(first, |last| (last + 1).clamp(first, end));
        let start = self.extent_before(first).await?.messages;
        let middle = self.extent_before(holes_end).await?.messages;
        let untouched = self.extent_before(end).await?.messages
            - middle
            - self.view.hidden_messages_in(holes_end..end);
        let entries = self.view.count_in(first..holes_end);
        if middle - start == entries {
            // One message to an entry, so nothing needs reading.
            let acked = cursor.acked_entries_from(first) - cursor.acked_entries_from(holes_end);
            return Ok(untouched + entries - acked);
        }
        Ok(untouched + self.count_holes(cursor, first, holes_end).await?)
    }

    /// Of each run of entries that are not wholly acked, only the two ends need reading.
    async fn count_holes(&mut self, cursor: &Cursor, first: u64, end: u64) -> Result<u64> {
        let (mut holes, mut from) = (Vec::new(), first);
        let partly_acked = cursor.partly_acked_from(first).take_while(|&offset| offset < end);
        let partly_acked =
            Vec::from_iter(partly_acked.filter(|&offset| self.view.is_visible(offset)));
        for acked in cursor
            .acked_ranges_from(first)
            .take_while(|it| it.start < end)
            .chain(std::iter::once(end..end))
        {
            let start = self.view.next_or_end(from);
            holes.extend(self.view.last_in(start..acked.start).map(|last| [start, last]));
            from = acked.end;
            consume_budget().await;
        }
        let ends = holes.iter().flatten().copied();
        self.read_counts(ends.chain(partly_acked.iter().copied()).collect()).await?;

        let (counts, mut messages) = (&self.readings.counts.used, 0);
        for [start, last] in holes {
            let (before_last, size) = counts[&last];
            messages += before_last + u64::from(size) - counts[&start].0;
            messages -= self.view.hidden_messages_in(start..last);
            consume_budget().await;
        }
        for offset in partly_acked {
            let (_, size) = counts[&offset];
            messages -= u64::from(size - cursor.unacked_count(offset, size));
            consume_budget().await;
        }
        Ok(messages)
    }

    async fn read_counts(&mut self, offsets: Vec<u64>) -> Result<()> {
        let mut unknown = Vec::new();
        for offset in offsets {
            unknown.extend(self.readings.counts.get(offset).is_none().then_some(offset));
            consume_budget().await;
        }
        unknown.sort();
        unknown.dedup();
        let mut scattered = Scattered::new(self.extents.log, &unknown);
        while let Some((offset, stored)) = scattered.next().await? {
            let (envelope, _) = envelope::unwrap(&stored)?;
            self.readings.counts.keep(offset, (envelope.first_index, envelope.message_count));
        }
        Ok(())
    }
}
