//! Deleting from both ends of a log that is written in separate attempts, of which one counts.

use std::ops::Range;
use std::sync::Arc;

use geminga_proto::Result;

use super::Log;
use super::index::LEDGERS_PER_TRIM;

impl Log {
    /// Deletes every ledger that has nothing of `wanted`. Offsets past the last one that stays are
    /// used again. The log must be closed, as it is when it has just been opened.
    pub async fn keep_only(&mut self, wanted: Range<u64>) -> Result<()> {
        assert!(self.is_closed(), "a log is cut only while nothing is being written");
        // Newest first, so that what is left never has a gap.
        while self.view.ledgers.last().is_some_and(|last| last.first_offset >= wanted.end) {
            let ledgers = Arc::make_mut(&mut self.view.index.ledgers);
            let staying = ledgers.partition_point(|ledger| ledger.first_offset < wanted.end);
            let deleted =
                ledgers.split_off(staying.max(ledgers.len().saturating_sub(LEDGERS_PER_TRIM)));
            self.view.index.end = deleted[0].first_offset;
            self.chain.trim(self.chain.guard.clone(), &deleted, self.view.trimmed_to).await?;
        }
        while self.view.trim_point(wanted.start, u64::MAX) > self.view.stored_from() {
            self.trim(wanted.start);
            while !self.is_closed() {
                self.progress().await?;
            }
        }
        Ok(())
    }
}
