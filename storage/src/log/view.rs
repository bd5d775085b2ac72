//! Reading a log.

use std::borrow::Cow;
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use geminga_proto::{Error, ErrorKind, Result};
use tokio::time::timeout;

use super::chain::stored_start;
use super::{Ledger, LogIndex, Outlines};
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
                let needed = open.answers_needed(&storage.metadata().roster());
                open.first_offset + storage.length(&open.ensemble, open.id, needed).await?
            }
        };
        Ok(Self::new(storage, prefix, LogIndex { ledgers: Arc::new(ledgers), trimmed_to, end }))
    }

    /// The log at `prefix` up to the end of `ledgers`, which are some of its closed ones, in a row.
    pub fn of_closed(storage: Storage, prefix: &str, ledgers: Vec<Ledger>) -> Self {
        let end = ledgers.last().and_then(|last| last.end_if_closed_by(u64::MAX)).unwrap_or(0);
        Self::new(storage, prefix, LogIndex { ledgers: Arc::new(ledgers), trimmed_to: 0, end })
    }

    pub async fn read_one(&self, offset: u64) -> Result<Bytes> {
        let entry = self.read(offset..offset + 1).await?.pop();
        entry.ok_or_else(|| Error::internal("a read returned nothing"))
    }

    /// At least one entry from the start of `range`, and about a frame's worth at most. It fails
    /// as `Corrupt` only for damage, and as `Unavailable` if the view is out of date.
    pub async fn read(&self, range: Range<u64>) -> Result<Vec<Bytes>> {
        let known = self.ledger_holding(range.start).ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("offset {} is not in the log", range.start))
        })?;
        let end = range.end.min(self.end_of(known));
        let entries = range.start - known.first_offset..end - known.first_offset;
        let mut ledger = self.latest(known);
        let next =
            self.ledger_holding(end).filter(|_| ledger.ensemble.is_empty() && end < range.end);
        let next = next
            .map(|it| self.latest(it))
            .filter(|it| it.ensemble.is_empty())
            .and_then(|it| it.part());
        let metadata = self.storage.metadata();
        loop {
            let sources = self.storage.peers().sources(&ledger.ensemble);
            let error =
                match self.storage.read_anywhere(&sources, &ledger, entries.clone(), next).await {
                    Ok(entries) => return Ok(entries),
                    Err(error) => error,
                };
            let is_known = error.is_retryable()
                || timeout(CATCH_UP_TIMEOUT, metadata.catch_up()).await.is_ok();
            match Ledger::at(metadata, &known.key(&self.prefix), known.id) {
                Ok(Some(now)) if now.ensemble != ledger.ensemble || now.part() != ledger.part() => {
                    ledger = Cow::Owned(now)
                }
                Ok(Some(_)) | Err(_) if is_known => return Err(error),
                _ => {
                    return Err(Error::unavailable(format!(
                        "the log has changed meanwhile: {error}"
                    )));
                }
            }
        }
    }

    /// Ledgers are offloaded without their log's knowledge.
    fn latest<'a>(&self, known: &'a Ledger) -> Cow<'a, Ledger> {
        let may_have_moved = self.storage.objects().is_some() && known.length().is_some();
        let stored =
            || Ledger::at(self.storage.metadata(), &known.key(&self.prefix), known.id).ok()?;
        may_have_moved.then(stored).flatten().map_or(Cow::Borrowed(known), Cow::Owned)
    }

    pub fn is_offloaded(&self, offset: u64) -> bool {
        self.ledger_holding(offset).is_some_and(|it| self.latest(it).offload_time().is_some())
    }

    /// If the ledger that holds `offset` is in an object: its offsets, and what needs no reading.
    pub fn outlines_around(&self, offset: u64) -> Option<(Range<u64>, Outlines)> {
        let ledger = self.latest(self.ledger_holding(offset)?);
        Some((ledger.first_offset..self.end_of(&ledger), ledger.outlines()?))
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
