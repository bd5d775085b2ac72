//! Which ledgers a log has, and the translation between its offsets and ledger positions. No I/O.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use geminga_proto::{Error, Position, Result};

use super::Ledger;
use crate::LedgerId;

/// Keeps a trim within one metadata transaction.
pub(super) const LEDGERS_PER_TRIM: usize = 256;

/// A log's confirmed entries at one moment. Cheap to clone. Entries are numbered by offset: from
/// 0, without gaps, across ledgers and owners.
#[derive(Clone)]
pub struct LogIndex {
    pub(super) ledgers: Arc<Vec<Ledger>>,
    /// The entries below this count as trimmed, even where their ledger is kept.
    pub(super) trimmed_to: u64,
    pub(super) end: u64,
}

impl LogIndex {
    /// Of a log with `end` entries in one open ledger, which is stored nowhere.
    pub fn volatile(ledger: LedgerId, end: u64) -> Self {
        Self { ledgers: Arc::new(vec![Ledger::volatile(ledger)]), trimmed_to: 0, end }
    }

    /// When the ledger that holds `offset` was closed, if it has been.
    pub fn close_time(&self, offset: u64) -> Option<u64> {
        self.ledger_holding(offset)?.close_time()
    }

    /// Whether some ledger was only in an object when the log was opened.
    pub fn has_evicted(&self) -> bool {
        self.ledgers.iter().any(|it| it.part().is_some() && it.ensemble.is_empty())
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

    /// When each closed ledger was closed, oldest ledger first.
    pub fn close_times(&self) -> impl Iterator<Item = u64> {
        self.ledgers.iter().filter_map(Ledger::close_time)
    }

    /// Where the log would start without the ledgers that end by `offset` and were closed by `time`.
    pub fn trim_point(&self, offset: u64, time: u64) -> u64 {
        (self.ledgers.iter())
            .map_while(|ledger| ledger.end_if_closed_by(time).filter(|&end| end <= offset))
            .last()
            .unwrap_or(self.stored_from())
    }

    /// How far one trim gets on the way to `offset`.
    pub fn next_trim_point(&self, offset: u64) -> u64 {
        let limit = self.ledgers.get(LEDGERS_PER_TRIM).map_or(offset, |it| it.first_offset);
        self.trim_point(offset.min(limit), u64::MAX)
    }

    pub(super) fn ledger_holding(&self, offset: u64) -> Option<&Ledger> {
        let after = self.ledgers.partition_point(|ledger| ledger.first_offset <= offset);
        self.ledgers[..after].last().filter(|_| offset < self.end)
    }

    /// Bookies may hold entries past this, but those do not exist.
    pub(super) fn end_of(&self, ledger: &Ledger) -> u64 {
        ledger.length().map_or(self.end, |length| ledger.first_offset + length)
    }
}

impl fmt::Debug for LogIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}..{} in {} ledgers", self.start(), self.end, self.ledgers.len())
    }
}
