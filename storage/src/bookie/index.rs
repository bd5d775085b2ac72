//! Where each run of entries is, and each ledger's state.
//!
//! The index only ever describes synced records, and carries the journal position that it covers.
//! So it needs no log of its own: a crash takes it back to its last flush, and the journal is
//! replayed from there.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;

use super::disk::FileId;
use super::format::{Kind, Record};
use crate::LedgerId;
use crate::pb::{LedgerState, Place, Run};

/// How many to ask of [`Index::ledgers_from`] at a time.
pub const LEDGERS_PER_PAGE: usize = 1000;

pub trait Index: Send + Sync {
    /// The journal position up to which the index is complete.
    fn checkpoint(&self) -> io::Result<Option<Place>>;
    fn ledger(&self, ledger: LedgerId) -> io::Result<LedgerState>;
    /// Up to `limit` ledgers from `first` on, each with its state if that can be read.
    fn ledgers_from(&self, first: LedgerId, limit: usize) -> io::Result<Vec<LedgerRow>>;
    /// The run that starts at `first`. Unlike a search, it never walks over deleted ones.
    fn run(&self, ledger: LedgerId, first: u64) -> io::Result<Option<Run>>;
    /// The ledger's last run that starts at or before `entry`.
    fn run_at(&self, ledger: LedgerId, entry: u64) -> io::Result<Option<Run>>;
    /// The ledger's first run that starts after `entry`.
    fn run_after(&self, ledger: LedgerId, entry: u64) -> io::Result<Option<Run>>;
    /// How many of a file's bytes belong to ledgers that are not deleted.
    fn live_bytes(&self, file: FileId) -> io::Result<u64>;
    /// Applies the changes and the new checkpoint together.
    fn write(&self, changes: &Changes, checkpoint: Place) -> io::Result<()>;
    /// Makes what has been written durable: before returning if `wait`, otherwise soon.
    fn flush(&self, wait: bool) -> io::Result<()>;
    /// Ledgers below this that it does not know count as fenced; see [`super::fences`].
    fn floor(&self) -> io::Result<LedgerId>;
    fn set_floor(&self, floor: LedgerId) -> io::Result<()>;
    /// Of deleted ledgers, marks the `recent` as old and forgets the `old`.
    fn age_fences(&self, recent: &[LedgerId], old: &[LedgerId]) -> io::Result<()>;
}

pub type LedgerRow = (LedgerId, io::Result<LedgerState>);

impl LedgerState {
    pub fn tombstone(is_old: bool) -> Self {
        Self { fenced: true, deleted: true, is_old, ..Self::default() }
    }
}

/// What some journal records mean for the index.
#[derive(Default)]
pub struct Changes {
    /// A deleted ledger loses its runs, but keeps its state: its fence must outlive it.
    pub ledgers: BTreeMap<LedgerId, LedgerState>,
    pub runs: Vec<(LedgerId, Run)>,
    pub live_bytes: BTreeMap<FileId, u64>,
}

impl Changes {
    /// The ledger's state with these changes applied.
    pub fn ledger(&mut self, index: &dyn Index, ledger: LedgerId) -> io::Result<&mut LedgerState> {
        or_load(self.ledgers.entry(ledger), || index.ledger(ledger))
    }

    /// Leaves out those that were only asked about, which nothing would ever remove.
    pub fn known_ledgers(&self) -> impl Iterator<Item = (LedgerId, &LedgerState)> {
        let ledgers = self.ledgers.iter().map(|(&ledger, state)| (ledger, state));
        ledgers.filter(|(_, state)| state.length > 0 || state.fenced)
    }

    /// The one interpretation of a record, for new records and replayed ones alike.
    pub fn apply(
        &mut self,
        index: &dyn Index,
        record: &Record,
        place: Place,
        size: u32,
    ) -> io::Result<()> {
        let state = self.ledger(index, record.ledger)?;
        match record.kind {
            Kind::Entries => {
                let (first, count) = (record.first, record.entries.len() as u32);
                // Compaction writes old entries again, and those do not shorten the ledger.
                state.length = state.length.max(first + u64::from(count));
                *state.bytes_by_file.entry(place.file).or_default() += u64::from(size);
                self.runs.push((record.ledger, Run { first, count, place: Some(place), size }));
                *self.live(index, place.file)? += u64::from(size);
            }
            Kind::Fence => state.fenced = true,
            Kind::Delete => {
                let tombstone = LedgerState::tombstone(false);
                for (file, bytes) in std::mem::replace(state, tombstone).bytes_by_file {
                    *self.live(index, file)? -= bytes;
                }
            }
            Kind::Mark => unreachable!("marks stay inside the journal"),
        }
        Ok(())
    }

    fn live(&mut self, index: &dyn Index, file: FileId) -> io::Result<&mut u64> {
        or_load(self.live_bytes.entry(file), || index.live_bytes(file))
    }
}

fn or_load<V>(
    entry: Entry<'_, u64, V>,
    load: impl FnOnce() -> io::Result<V>,
) -> io::Result<&mut V> {
    match entry {
        Entry::Occupied(entry) => Ok(entry.into_mut()),
        Entry::Vacant(entry) => Ok(entry.insert(load()?)),
    }
}
