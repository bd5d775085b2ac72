//! Reading a log, and translating between its offsets and ledger positions.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use geminga_proto::{Error, ErrorKind, Position, Result};

use super::Ledger;
use super::chain::stored_start;
use crate::{LedgerId, Storage};

const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);

/// A log's confirmed entries at one moment. Cheap to clone. Entries are numbered by offset: from
/// 0, without gaps, across ledgers and owners.
#[derive(Clone)]
pub struct LogView {
    pub(super) storage: Storage,
    pub(super) prefix: Arc<str>,
    pub(super) ledgers: Arc<Vec<Ledger>>,
    /// The entries below this count as trimmed, even where their ledger is kept.
    pub(super) trimmed_to: u64,
    pub(super) end: u64,
}

impl LogView {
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
        Ok(Self { storage, prefix: prefix.into(), ledgers: Arc::new(ledgers), trimmed_to, end })
    }

    /// When the ledger that holds `offset` was closed, if it has been.
    pub fn close_time(&self, offset: u64) -> Option<u64> {
        self.ledger_holding(offset)?.close_time()
    }

    /// The oldest entry that has not been trimmed.
    pub fn start(&self) -> u64 {
        self.stored_from().max(self.trimmed_to)
    }

    /// The oldest entry that can be read, which may be before the start.
    pub fn stored_from(&self) -> u64 {
        self.ledgers.first().map_or(self.end, |ledger| ledger.first_offset)
    }

    /// The offset after the last confirmed entry.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// `None` if the entry is trimmed or not confirmed.
    pub fn position(&self, offset: u64) -> Option<Position> {
        let ledger = self.ledger_holding(offset)?;
        Some(Position { ledger: ledger.id, entry: offset - ledger.first_offset })
    }

    /// `None` if the position is older than every ledger that is kept; an error if it is any
    /// other that the log does not hold.
    pub fn offset(&self, position: Position) -> Result<Option<u64>> {
        let found = self.ledgers.binary_search_by_key(&position.ledger, |ledger| ledger.id);
        match found.map(|index| &self.ledgers[index]) {
            Ok(ledger) if position.entry < self.end_of(ledger) - ledger.first_offset => {
                Ok(Some(ledger.first_offset + position.entry))
            }
            Err(0) if self.start() > 0 => Ok(None),
            _ => Err(Error::invalid(format!("there is no entry {position} in this topic"))),
        }
    }

    /// The first entry at or after a position, which need not exist; else the end.
    pub fn seek(&self, position: Position) -> u64 {
        match self.ledgers.get(self.ledgers.partition_point(|ledger| ledger.id < position.ledger)) {
            Some(ledger) if ledger.id > position.ledger => ledger.first_offset,
            Some(ledger) => {
                self.end_of(ledger).min(ledger.first_offset.saturating_add(position.entry))
            }
            None => self.end,
        }
    }

    /// Each ledger's id and offsets, oldest first.
    pub fn ledgers(&self) -> impl Iterator<Item = (LedgerId, Range<u64>)> {
        self.ledgers.iter().map(|ledger| (ledger.id, ledger.first_offset..self.end_of(ledger)))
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

    fn ledger_holding(&self, offset: u64) -> Option<&Ledger> {
        let after = self.ledgers.partition_point(|ledger| ledger.first_offset <= offset);
        self.ledgers[..after].last().filter(|_| offset < self.end)
    }

    /// Bookies may hold entries past this, but those do not exist.
    fn end_of(&self, ledger: &Ledger) -> u64 {
        ledger.length().map_or(self.end, |length| ledger.first_offset + length)
    }
}
