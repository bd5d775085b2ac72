//! Reading entries that may lie far apart, each for about its own size.

use bytes::Bytes;
use geminga_proto::{Error, Result};
use geminga_storage::LogView;

use crate::segment::MAX_WANTED;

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
