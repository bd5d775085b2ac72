//! Holds the index's latest changes in memory, and writes those of many groups at once.
//!
//! A ledger's state is then stored once for many of its runs, the rows go in sorted, and the
//! committer reads no row for a ledger that is in use. A crash loses the buffer together with its
//! checkpoint, so the journal's replay makes it up like any other write that was not flushed.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::ops::RangeInclusive;

use parking_lot::{Mutex, MutexGuard, RwLock};

use super::disk::FileId;
use super::index::{Changes, Index, LedgerRow};
use crate::LedgerId;
use crate::pb::{LedgerState, Place, Run};

/// The states that are kept once written, as a multiple of the buffer's size.
const KEPT_STATES_FACTOR: usize = 8;

pub struct BufferedIndex<I> {
    pub(super) stored: I,
    /// The most runs, and the most ledgers, that wait to be written.
    capacity: usize,
    buffer: RwLock<Buffer>,
    /// Held to change the buffer. A write can wait long for space, and reads go on meanwhile.
    writing: Mutex<()>,
}

#[derive(Default)]
struct Buffer {
    /// Its runs are filled in from `runs` when it is written.
    unwritten: Changes,
    runs: BTreeMap<(LedgerId, u64), Run>,
    /// `None` while the stored index is up to date.
    checkpoint: Option<Place>,
    /// As stored. Only writes add to it, so a slow reader cannot put back a stale one.
    written: HashMap<LedgerId, LedgerState>,
}

impl<I: Index> BufferedIndex<I> {
    pub fn new(stored: I, capacity: usize) -> Self {
        Self { stored, capacity, buffer: RwLock::default(), writing: Mutex::default() }
    }

    /// As a crash does.
    #[cfg(any(test, fuzzing, feature = "simulation"))]
    pub fn lose_buffer(&self) {
        *self.buffer.write() = Buffer::default();
    }

    /// Nothing is buffered for as long as the guard is held. After an error, all still is.
    fn emptied(&self) -> io::Result<MutexGuard<'_, ()>> {
        let writing = self.writing.lock();
        let checkpoint = {
            let Buffer { unwritten, runs, checkpoint, .. } = &mut *self.buffer.write();
            unwritten.runs = runs.iter().map(|(&(ledger, _), &run)| (ledger, run)).collect();
            *checkpoint
        };
        let Some(checkpoint) = checkpoint else { return Ok(writing) };
        self.stored.write(&self.buffer.read().unwritten, checkpoint)?;

        let buffer = &mut *self.buffer.write();
        let Buffer { unwritten, mut written, .. } = std::mem::take(buffer);
        if written.len() >= KEPT_STATES_FACTOR * self.capacity {
            written.clear();
        }
        written.extend(unwritten.ledgers);
        buffer.written = written;
        Ok(writing)
    }

    /// The first and the last buffered run that start in `starts`, or `None` if the ledger's stored
    /// runs are void too. Ask this before the stored index, to which they may be moving.
    fn buffered(&self, ledger: LedgerId, starts: RangeInclusive<u64>) -> Option<[Option<Run>; 2]> {
        let Buffer { unwritten, runs, .. } = &*self.buffer.read();
        let runs = runs.range((ledger, *starts.start())..=(ledger, *starts.end()));
        let ends = [runs.clone().next(), runs.clone().next_back()].map(|it| Some(*it?.1));
        unwritten.ledgers.get(&ledger).is_none_or(|state| !state.deleted).then_some(ends)
    }
}

impl<I: Index> Index for BufferedIndex<I> {
    fn checkpoint(&self) -> io::Result<Option<Place>> {
        let buffered = self.buffer.read().checkpoint;
        buffered.map_or_else(|| self.stored.checkpoint(), |place| Ok(Some(place)))
    }

    fn ledger(&self, ledger: LedgerId) -> io::Result<LedgerState> {
        let known = {
            let Buffer { unwritten, written, .. } = &*self.buffer.read();
            unwritten.ledgers.get(&ledger).or_else(|| written.get(&ledger)).cloned()
        };
        known.map_or_else(|| self.stored.ledger(ledger), Ok)
    }

    fn ledgers_from(&self, first: LedgerId, limit: usize) -> io::Result<Vec<LedgerRow>> {
        drop(self.emptied()?);
        self.stored.ledgers_from(first, limit)
    }

    fn run(&self, ledger: LedgerId, first: u64) -> io::Result<Option<Run>> {
        match self.buffered(ledger, first..=first) {
            Some([None, _]) => self.stored.run(ledger, first),
            buffered => Ok(buffered.and_then(|[run, _]| run)),
        }
    }

    fn run_at(&self, ledger: LedgerId, entry: u64) -> io::Result<Option<Run>> {
        let Some([_, buffered]) = self.buffered(ledger, 0..=entry) else { return Ok(None) };
        let is_later = |stored: &Run| buffered.is_none_or(|it| it.first < stored.first);
        Ok(self.stored.run_at(ledger, entry)?.filter(is_later).or(buffered))
    }

    fn run_after(&self, ledger: LedgerId, entry: u64) -> io::Result<Option<Run>> {
        let Some([buffered, _]) = self.buffered(ledger, entry + 1..=u64::MAX) else {
            return Ok(None);
        };
        let is_earlier = |stored: &Run| buffered.is_none_or(|it| stored.first < it.first);
        Ok(self.stored.run_after(ledger, entry)?.filter(is_earlier).or(buffered))
    }

    fn live_bytes(&self, file: FileId) -> io::Result<u64> {
        let buffered = self.buffer.read().unwritten.live_bytes.get(&file).copied();
        buffered.map_or_else(|| self.stored.live_bytes(file), Ok)
    }

    fn write(&self, changes: &Changes, checkpoint: Place) -> io::Result<()> {
        let size = {
            let _writing = self.writing.lock();
            let buffer = &mut *self.buffer.write();
            let Changes { ledgers, live_bytes, .. } = &mut buffer.unwritten;
            ledgers.extend(changes.known_ledgers().map(|(ledger, state)| (ledger, state.clone())));
            live_bytes.extend(&changes.live_bytes);
            buffer
                .runs
                .extend(changes.runs.iter().map(|&(ledger, run)| ((ledger, run.first), run)));
            buffer.checkpoint = Some(checkpoint);
            buffer.runs.len().max(ledgers.len())
        };
        if size >= self.capacity { self.emptied().map(drop) } else { Ok(()) }
    }

    fn flush(&self, wait: bool) -> io::Result<()> {
        drop(self.emptied()?);
        self.stored.flush(wait)
    }

    fn floor(&self) -> io::Result<LedgerId> {
        self.stored.floor()
    }

    fn set_floor(&self, floor: LedgerId) -> io::Result<()> {
        let _in_order = self.emptied()?;
        self.stored.set_floor(floor)
    }

    fn age_fences(&self, recent: &[LedgerId], old: &[LedgerId]) -> io::Result<()> {
        let _in_order = self.emptied()?;
        for ledger in recent.iter().chain(old) {
            self.buffer.write().written.remove(ledger);
        }
        self.stored.age_fences(recent, old)
    }
}
