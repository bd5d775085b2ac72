//! Measuring stretches of a log by the running totals in its envelopes.

use geminga_proto::v1::{InternalStats, internal_stats};
use geminga_proto::{Result, build};
use geminga_storage::LogView;

use super::outline;
use crate::model::{Extent, trimmed_meanwhile};

#[derive(Clone, Copy)]
pub struct Extents<'a> {
    pub log: &'a LogView,
    /// One extent that needs no reading.
    pub known: Extent,
}

impl<'a> Extents<'a> {
    pub fn new(log: &'a LogView) -> Self {
        Self { log, known: Extent::default() }
    }

    pub async fn add_ledgers_to(self, mut stats: InternalStats) -> Result<InternalStats> {
        for (ledger_id, offsets) in Vec::from_iter(self.log.ledgers()) {
            let size =
                self.bytes_between(offsets.start, offsets.end).await.map_err(trimmed_meanwhile)?;
            let entries = offsets.end - offsets.start;
            stats.total_size += size;
            (stats.current_ledger_entries, stats.current_ledger_size) = (entries, size);
            let offloaded = self.log.is_offloaded(offsets.start);
            stats.ledgers.push(build!(internal_stats::Ledger {
                ledger_id,
                entries,
                size,
                offloaded
            }));
        }
        Ok(stats)
    }

    async fn bytes_between(self, from: u64, to: u64) -> Result<u64> {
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
            return Ok(outline(log, offset).await?.before(offset));
        }
        match log.end().checked_sub(1).filter(|&last| last >= log.stored_from()) {
            Some(last) => Ok(outline(log, last).await?.after(last)),
            // With nothing stored, every difference of extents is zero.
            None => Ok(Extent::default()),
        }
    }
}
