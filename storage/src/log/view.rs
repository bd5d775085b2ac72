//! Reading a log.

use std::ops::{Deref, Range};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use geminga_proto::{Error, ErrorKind, Result};

use super::chain::stored_start;
use super::{Ledger, LogIndex};
use crate::Storage;

const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);

/// A log's index, and the way to its entries. Cheap to clone.
#[derive(Clone)]
pub struct LogView {
    pub(super) storage: Storage,
    prefix: Arc<str>,
    pub(super) index: LogIndex,
}

impl Deref for LogView {
    type Target = LogIndex;

    fn deref(&self) -> &LogIndex {
        &self.index
    }
}

impl LogView {
    /// `index` is of the log at `prefix`.
    pub fn new(storage: Storage, prefix: &str, index: LogIndex) -> Self {
        Self { storage, prefix: prefix.into(), index }
    }

    /// Looks at the log at `prefix` without taking it over. If a ledger is open, the view has every
    /// confirmed entry, and perhaps some that are never confirmed.
    pub async fn peek(storage: Storage, prefix: &str) -> Result<Self> {
        let ledgers = Ledger::list(storage.metadata(), prefix)?;
        let trimmed_to = stored_start(storage.metadata(), prefix)?;
        let end = match ledgers.last().map(|last| (last, last.length())) {
            None => trimmed_to,
            Some((last, Some(length))) => last.first_offset + length,
            Some((open, None)) => {
                let needed = open.recovery_quorums(&storage.metadata().roster()).fence;
                open.first_offset + storage.length(&open.ensemble, open.id, needed).await?
            }
        };
        Ok(Self::new(storage, prefix, LogIndex { ledgers: Arc::new(ledgers), trimmed_to, end }))
    }

    pub async fn read_one(&self, offset: u64) -> Result<Bytes> {
        let entry = self.read(offset..offset + 1).await?.pop();
        entry.ok_or_else(|| Error::internal("a read returned nothing"))
    }

    /// At least one entry from the start of `range`, and about a frame's worth at most. It fails
    /// as `Corrupt` only for damage, and as `Unavailable` if the view is out of date.
    pub async fn read(&self, range: Range<u64>) -> Result<Vec<Bytes>> {
        let ledger = self.ledger_holding(range.start).ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("offset {} is not in the log", range.start))
        })?;
        let end = range.end.min(self.end_of(ledger));
        let entries = range.start - ledger.first_offset..end - ledger.first_offset;
        let sources = self.storage.peers().sources(&ledger.ensemble);
        match self.storage.read(&sources, ledger.id, entries).await {
            Err(error) if !error.is_retryable() && !self.is_current(ledger).await => {
                Err(Error::unavailable(format!("the log has changed meanwhile: {error}")))
            }
            outcome => outcome,
        }
    }

    /// Whether the ledger is known to be neither deleted nor moved since the view was made.
    async fn is_current(&self, ledger: &Ledger) -> bool {
        let metadata = self.storage.metadata();
        let is_same = |now: &Ledger| now.id == ledger.id && now.ensemble == ledger.ensemble;
        tokio::time::timeout(CATCH_UP_TIMEOUT, metadata.catch_up()).await.is_ok()
            && Ledger::list(metadata, &self.prefix).map_or(true, |all| all.iter().any(is_same))
    }

    /// Calls `visit` with every entry in `range` and its offset, in order.
    pub async fn replay(
        &self,
        range: Range<u64>,
        mut visit: impl FnMut(u64, Bytes) -> Result<()>,
    ) -> Result<()> {
        let mut offset = range.start;
        while offset < range.end {
            for entry in self.read(offset..range.end).await? {
                visit(offset, entry)?;
                offset += 1;
            }
        }
        Ok(())
    }
}
