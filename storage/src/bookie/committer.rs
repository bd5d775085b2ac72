//! The bookie's rules. A group of requests becomes one write and one sync; only then does the
//! index change and anybody get an answer.

use std::collections::BTreeMap;
use std::io;

use bytes::Bytes;

use super::direct;
use super::format::{Kind, Record};
use super::index::{Changes, Index};
use super::journal::{Journal, Salts};
use super::request::{Op, Refusal, Reply, Request};
use super::store::Store;
use crate::LedgerId;
use crate::pb::Place;

/// A record stops taking entries at either size, since reading one entry reads its whole record.
const RUN_BYTES: usize = 128 << 10;
const RUN_ENTRIES: usize = 16;
/// A salvage may go through the whole journal, so it writes the index as it goes.
const SALVAGED_RUNS_PER_WRITE: usize = 50_000;

pub struct Committer {
    store: Store,
    journal: Journal,
    file_bytes: u64,
    buffer: Vec<u8>,
    /// From this offset on, the current file holds nothing that the page cache should keep.
    uncached_from: u64,
}

impl Committer {
    fn new(store: Store, journal: Journal, file_bytes: u64) -> Self {
        Self { uncached_from: journal.end().offset, store, journal, file_bytes, buffer: Vec::new() }
    }

    /// Brings the index up to date with the journal. A file is ended once it has `file_bytes`.
    pub fn recover(store: Store, salts: Salts, file_bytes: u64) -> io::Result<Self> {
        let index = &*store.index;
        let mut changes = Changes::default();
        let journal = Journal::replay(
            store.disk.clone(),
            salts,
            index.checkpoint()?,
            |record, place, size| changes.apply(index, record, place, size),
        )?;
        index.write(&changes, journal.synced_end())?;
        Ok(Self::new(store, journal, file_bytes))
    }

    /// The same, with whatever can still be read of a damaged journal.
    pub fn salvage(store: Store, salts: Salts, file_bytes: u64) -> io::Result<Self> {
        let index = &*store.index;
        let mut changes = Changes::default();
        let visit = |record: &Record, place: Place, size: u32| {
            if changes.runs.len() >= SALVAGED_RUNS_PER_WRITE {
                index.write(&std::mem::take(&mut changes), place)?;
            }
            changes.apply(index, record, place, size)
        };
        let journal = Journal::salvage(store.disk.clone(), salts, index.checkpoint()?, visit)?;
        index.write(&changes, journal.synced_end())?;
        // No later replay may start in front of the damage.
        index.flush(true)?;
        Ok(Self::new(store, journal, file_bytes))
    }

    #[cfg(any(test, fuzzing))]
    pub fn commit(
        &mut self,
        requests: impl IntoIterator<Item = Request>,
    ) -> io::Result<Vec<Reply>> {
        self.commit_both(requests, [], u64::MAX)?.ok_or(io::ErrorKind::StorageFull.into())
    }

    /// Returns a reply for each request, or `None` if the disk had no space and nothing has
    /// changed. After an error nothing may be answered, now or later.
    ///
    /// Entries that can wait are refused beyond `room` bytes.
    ///
    /// The `uncached` requests go last, in one stretch that the page cache need not keep.
    pub fn commit_both(
        &mut self,
        cached: impl IntoIterator<Item = Request>,
        uncached: impl IntoIterator<Item = Request>,
        room: u64,
    ) -> io::Result<Option<Vec<Reply>>> {
        if self.journal.end().offset >= self.file_bytes {
            self.roll()?;
        }
        let start = self.journal.end();
        // A buffer that grows may move, which costs that one group its direct write.
        self.buffer.clear();
        let gap = direct::gap_to_align(&self.buffer, start.offset);
        self.buffer.resize(gap, 0);
        let mut group = Group {
            index: &*self.store.index,
            start,
            room,
            buffer: &mut self.buffer,
            gap,
            changes: Changes::default(),
            open_runs: BTreeMap::new(),
        };
        let mut replies = group.admit_all(cached)?;
        let cached_bytes = group.size();
        replies.extend(group.admit_all(uncached)?);
        let changes = group.changes;
        let records = &self.buffer[gap..];
        if !records.is_empty() {
            if !self.journal.append_synced(records, cached_bytes as usize)? {
                return Ok(None);
            }
            if cached_bytes > 0 {
                self.uncached_from = start.offset + cached_bytes;
            }
            self.journal.uncache(self.uncached_from, start.offset);
            self.store.index.write(&changes, self.journal.synced_end())?;
            metrics::counter!("geminga_bookie_written_bytes_total").increment(records.len() as u64);
        }
        Ok(Some(replies))
    }

    /// See [`super::fences`].
    pub fn raise_floor(&mut self, floor: LedgerId) -> io::Result<()> {
        let index = &self.store.index;
        if floor > index.floor()? { index.set_floor(floor) } else { Ok(()) }
    }

    /// Starts a new file, and a flush of the index, which keeps replay to about one file.
    pub fn roll(&mut self) -> io::Result<()> {
        self.journal.roll()?;
        self.uncached_from = 0;
        self.store.index.write(&Changes::default(), self.journal.synced_end())?;
        self.store.index.flush(false)
    }
}

/// A bug that tests plant, to show that their checker catches it. Release builds lack it.
fn ignores_fences() -> bool {
    cfg!(debug_assertions) && std::env::var_os("PLANT_NO_FENCE").is_some()
}

struct Group<'a> {
    index: &'a dyn Index,
    start: Place,
    /// What is left for entries that can wait.
    room: u64,
    /// The records start `gap` bytes into it, which aligns them for a direct write.
    buffer: &'a mut Vec<u8>,
    gap: usize,
    changes: Changes,
    /// Each ledger's entries that are not yet in a record, and their size. Gathering them lets
    /// one index key cover many requests.
    open_runs: BTreeMap<LedgerId, (Record, usize)>,
}

impl Group<'_> {
    fn admit(&mut self, request: Request) -> io::Result<Reply> {
        let bytes = request.weight() as u64;
        let Request { ledger, op } = request;
        let state = self.changes.ledger(self.index, ledger)?;
        let (length, fenced, deleted) = (state.length, state.fenced, state.deleted);
        match op {
            // Even for entries that it holds: a length would count towards the writer's quorum.
            Op::Add { .. } if fenced && !ignores_fences() => return Ok(Err(Refusal::Fenced)),
            Op::Delete if deleted => {}
            _ if deleted => return Ok(Err(Refusal::Deleted)),
            Op::Add { first, .. } if first != length => return Ok(Err(Refusal::OutOfOrder)),
            Op::Restore { first, .. } if first > length => return Ok(Err(Refusal::OutOfOrder)),
            // It may have been deleted here, and its fence forgotten.
            Op::Add { .. } if length == 0 && ledger < self.index.floor()? => {
                return Ok(Err(Refusal::Unreachable));
            }
            Op::Move { .. } if length == 0 => return Ok(Err(Refusal::Deleted)),
            Op::Add { can_wait: true, .. } if bytes > self.room => {
                return Ok(Err(Refusal::Unreachable));
            }
            Op::Add { entries, .. } => {
                self.room = self.room.saturating_sub(bytes);
                self.extend(ledger, entries)?;
            }
            Op::Fence => self.fence(ledger, fenced)?,
            Op::Restore { first, entries } => {
                self.fence(ledger, fenced)?;
                self.extend(ledger, entries.into_iter().skip((length - first) as usize))?;
            }
            Op::Delete => {
                self.end_run(ledger)?;
                self.push(&Record::bare(Kind::Delete, ledger))?;
            }
            Op::Move { first, entries } => {
                self.push(&Record { kind: Kind::Entries, ledger, first, entries })?;
            }
        }
        Ok(Ok(self.changes.ledger(self.index, ledger)?.length))
    }

    fn fence(&mut self, ledger: LedgerId, already: bool) -> io::Result<()> {
        if already {
            return Ok(());
        }
        self.end_run(ledger)?;
        self.push(&Record::bare(Kind::Fence, ledger))
    }

    fn extend(
        &mut self,
        ledger: LedgerId,
        entries: impl IntoIterator<Item = Bytes>,
    ) -> io::Result<()> {
        for entry in entries {
            let state = self.changes.ledger(self.index, ledger)?;
            let (run, bytes) = self.open_runs.entry(ledger).or_insert_with(|| {
                (Record { first: state.length, ..Record::bare(Kind::Entries, ledger) }, 0)
            });
            state.length += 1;
            *bytes += entry.len();
            run.entries.push(entry);
            if *bytes >= RUN_BYTES || run.entries.len() >= RUN_ENTRIES {
                self.end_run(ledger)?;
            }
        }
        Ok(())
    }

    fn end_run(&mut self, ledger: LedgerId) -> io::Result<()> {
        self.open_runs.remove(&ledger).map_or(Ok(()), |(run, _)| self.push(&run))
    }

    fn push(&mut self, record: &Record) -> io::Result<()> {
        let before = self.size();
        let place = Place { offset: self.start.offset + before, ..self.start };
        record.encode(place, self.buffer);
        self.changes.apply(self.index, record, place, (self.size() - before) as u32)
    }

    fn size(&self) -> u64 {
        (self.buffer.len() - self.gap) as u64
    }

    fn admit_all(&mut self, requests: impl IntoIterator<Item = Request>) -> io::Result<Vec<Reply>> {
        let replies = requests.into_iter().map(|it| self.admit(it)).collect::<io::Result<_>>()?;
        while let Some((_, (run, _))) = self.open_runs.pop_first() {
            self.push(&run)?;
        }
        Ok(replies)
    }
}
