//! A segment's closed ledgers, and how far they have been offloaded. None of this needs it loaded.

use std::collections::HashMap;

use geminga_proto::Result;
use geminga_proto::v1::TopicStats;
use geminga_proto::versioned::Versioned;
use geminga_raft::Stat;
use geminga_storage::{Candidate, Ledger, LogView, Outlines};
use parking_lot::Mutex;

use super::Runtime;
use super::reading::{Extents, outline};
use crate::model::SegmentKey;
use crate::model::records::OffloadRequest;

const MAX_FAILURES: usize = 10_000;

/// Of the data log.
pub struct ClosedLedgers {
    prefix: String,
    /// Oldest first.
    pub all: Vec<Ledger>,
    /// The id of the one after them.
    open: Option<u64>,
    pub log: LogView,
}

/// When this node last failed to offload each segment.
#[derive(Default)]
pub struct OffloadFailures(Mutex<HashMap<SegmentKey, u64>>);

impl ClosedLedgers {
    pub fn of(runtime: &Runtime, key: &SegmentKey) -> Result<Self> {
        let prefix = key.data_log_prefix();
        let mut all = Ledger::list(&runtime.metadata, &prefix)?;
        let open = all.pop_if(|last| last.length().is_none()).map(|it| it.id);
        let log = LogView::of_closed(runtime.storage.clone(), &prefix, all.clone());
        Ok(Self { prefix, all, open, log })
    }

    pub fn key(&self, ledger: &Ledger) -> String {
        ledger.key(&self.prefix)
    }

    pub fn not_offloaded(&self) -> impl Iterator<Item = &Ledger> {
        self.all.iter().filter(|it| it.offload_time().is_none())
    }

    /// The id of the oldest ledger that is not offloaded, open or not.
    pub fn first_local(&self) -> Option<u64> {
        self.not_offloaded().next().map(|it| it.id).or(self.open)
    }

    pub fn offloaded_bytes(&self) -> u64 {
        self.all
            .iter()
            .filter(|it| it.offload_time().is_some())
            .filter_map(Ledger::outlines)
            .map(|it| it.bytes)
            .sum()
    }

    /// The offset from which they come to at most `bytes`, in whole ledgers.
    pub async fn start_of_newest(&self, bytes: u64) -> Result<u64> {
        let (extents, end) = (Extents::new(&self.log), self.log.end());
        if bytes == 0 || self.not_offloaded().next().is_none() {
            return Ok(end);
        }
        let all = extents.extent_before(end).await?.bytes;
        for start in Vec::from_iter(self.not_offloaded().map(|it| it.first_offset)) {
            if all - extents.extent_before(start).await?.bytes <= bytes {
                return Ok(start);
            }
        }
        Ok(end)
    }

    pub async fn candidate(&self, ledger: &Ledger) -> Result<Candidate> {
        Ok(Candidate {
            key: self.key(ledger),
            ledger: ledger.clone(),
            outlines: outlines(&self.log, ledger).await?,
        })
    }
}

/// Of a closed ledger of that data log.
pub async fn outlines(log: &LogView, ledger: &Ledger) -> Result<Outlines> {
    let last = ledger.first_offset + ledger.length().unwrap_or(0).saturating_sub(1);
    let (first, last) = tokio::try_join!(outline(log, ledger.first_offset), outline(log, last))?;
    let bytes = last.first_byte + last.size - first.first_byte;
    Ok(Outlines { bytes, first: first.to_stored(), last: last.to_stored() })
}

impl OffloadFailures {
    pub fn note(&self, key: &SegmentKey, now: u64) {
        let mut failures = self.0.lock();
        if failures.len() >= MAX_FAILURES {
            failures.clear();
        }
        failures.insert(key.clone(), now);
    }
}

impl Runtime {
    /// The last that an admin has made.
    pub fn offload_request(&self, key: &SegmentKey) -> Result<Option<(OffloadRequest, Stat)>> {
        self.catalog.read(&key.offload_key())
    }

    pub(super) fn add_offload_stats(&self, key: &SegmentKey, stats: &mut TopicStats) -> Result<()> {
        if self.settings.object_store.address.is_none() {
            return Ok(());
        }
        let ledgers = ClosedLedgers::of(self, key)?;
        let offloaded = || ledgers.all.iter().filter_map(|it| Some((it.id, it.offload_time()?)));
        stats.offloaded_storage_size = ledgers.offloaded_bytes();
        stats.last_offload_ledger_id = offloaded().next_back().map_or(0, |(id, _)| id);
        stats.last_offload_success_time_stamp = offloaded().map(|(_, at)| at).max().unwrap_or(0);
        let failed_at = self.offload_failures.0.lock().get(key).copied();
        stats.last_offload_failure_time_stamp = failed_at.unwrap_or(0);
        Ok(())
    }
}
