//! Reading a bookie's entries, and reclaiming the space of deleted ones. Any thread may do
//! either while the committer writes.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use geminga_proto::transport::FRAME_TARGET_BYTES;

use super::disk::{Disk, FileId};
use super::format::{Kind, Record};
use super::index::Index;
use super::journal::{Scan, damage, up_to_damage};
use super::request::{Op, Request};
use crate::LedgerId;
use crate::pb::Run;

/// Compaction copies this much per sync, so that publishing never waits long behind it.
const MOVE_GROUP_BYTES: usize = 2 << 20;
pub const LEDGERS_PER_PAGE: usize = 1000;

/// What reading a stretch of a ledger found.
#[derive(Debug, PartialEq, Eq)]
pub enum Checked {
    Intact {
        end: u64,
        bytes: u64,
    },
    /// These entries cannot be read. A [`Op::Move`] from the first of them replaces them.
    Damaged(Range<u64>),
}

#[derive(Clone)]
pub struct Store {
    pub disk: Arc<dyn Disk>,
    pub index: Arc<dyn Index>,
}

impl Store {
    /// About a frame's worth of entries from the start of `range`. Empty if the bookie does not
    /// hold the first; an error if it should, but cannot read it.
    pub fn read(&self, ledger: LedgerId, range: Range<u64>) -> io::Result<Vec<Bytes>> {
        let end = range.end.min(self.index.ledger(ledger)?.length);
        let (mut entries, mut bytes) = (Vec::new(), 0);
        let mut next = range.start;
        while next < end && bytes < FRAME_TARGET_BYTES {
            let record = match self.record_holding(ledger, next) {
                // Another copy may be intact here, and damaged where this one is not.
                Err(_) if !entries.is_empty() => break,
                record => record?,
            };
            let wanted = record.entries.into_iter().skip((next - record.first) as usize);
            for entry in wanted.take((end - next) as usize) {
                bytes += size_of::<Bytes>() + entry.len();
                entries.push(entry);
                next += 1;
            }
        }
        Ok(entries)
    }

    /// Verifies about a frame's worth from the start of `range`, which must be within the length.
    pub fn check(&self, ledger: LedgerId, range: Range<u64>) -> io::Result<Checked> {
        match self.read(ledger, range.clone()) {
            Ok(entries) => Ok(Checked::Intact {
                end: if entries.is_empty() {
                    range.end
                } else {
                    range.start + entries.len() as u64
                },
                bytes: entries.iter().map(|entry| entry.len() as u64).sum(),
            }),
            Err(error) if is_unreadable(&error) => {
                let run = self.index.run_at(ledger, range.start)?;
                let run = run.filter(|run| range.start < run.first + u64::from(run.count));
                let next =
                    self.index.run_after(ledger, range.start)?.map_or(range.end, |it| it.first);
                Ok(Checked::Damaged(run.map_or(range.start, |run| run.first)..next.min(range.end)))
            }
            Err(error) => Err(error),
        }
    }

    fn record_holding(&self, ledger: LedgerId, entry: u64) -> io::Result<Record> {
        let locate = || {
            let run = self.index.run_at(ledger, entry)?;
            run.filter(|run| entry < run.first + u64::from(run.count)).ok_or_else(|| {
                io::Error::new(
                    io::ErrorKind::InvalidData,
                    format!("entry {ledger}:{entry} is not in the index"),
                )
            })
        };
        match self.read_run(ledger, locate()?) {
            // Compaction moved the run and removed its file since the look-up.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.read_run(ledger, locate()?)
            }
            result => result,
        }
    }

    fn read_run(&self, ledger: LedgerId, run: Run) -> io::Result<Record> {
        let place = run.place.unwrap_or_default();
        let bytes = match self.disk.open(place.file)?.read(place.offset, run.size as usize) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Vec::new(),
            bytes => bytes?,
        };
        let expected = (Kind::Entries, ledger, run.first, run.count as usize);
        Record::decode(bytes.into(), place)
            .filter(|record| {
                (record.kind, record.ledger, record.first, record.entries.len()) == expected
            })
            .ok_or_else(|| damage(&*self.disk, place))
    }

    /// Whether under `percent` of a file is live, and the file is at least `min_bytes` long.
    pub fn is_worth_compacting(
        &self,
        file: FileId,
        percent: u64,
        min_bytes: u64,
    ) -> io::Result<bool> {
        let size = self.disk.open(file)?.size()?;
        Ok(size >= min_bytes && self.index.live_bytes(file)? < size * percent / 100)
    }

    /// The files that are no longer written to.
    pub fn ended_files(&self) -> io::Result<Vec<FileId>> {
        let current = self.index.checkpoint()?.unwrap_or_default().file;
        Ok(self.disk.list()?.into_iter().filter(|&file| file < current).collect())
    }

    /// Passes an ended file's live runs to `commit`, then removes it. If some of them are damaged
    /// it keeps the file, and returns their ledgers.
    pub fn compact(
        &self,
        file: FileId,
        mut commit: impl FnMut(Vec<Request>) -> io::Result<()>,
    ) -> io::Result<Vec<LedgerId>> {
        if self.index.live_bytes(file)? > 0 {
            let (mut moves, mut bytes) = (Vec::new(), 0);
            let mut carry = |Record { ledger, first, entries, .. }| {
                let request = Request { ledger, op: Op::Move { first, entries } };
                bytes += request.weight();
                moves.push(request);
                if bytes < MOVE_GROUP_BYTES {
                    return Ok(());
                }
                bytes = 0;
                commit(std::mem::take(&mut moves))
            };
            let damaged = match self.scan_live_runs(file, &mut carry)? {
                Some(unread_from) => self.look_up_live_runs(file, unread_from, &mut carry)?,
                None => Vec::new(),
            };
            commit(moves)?;
            if !damaged.is_empty() {
                return Ok(damaged);
            }
        }
        // The file's fences and deletions, and the new places, now exist only in the index.
        self.index.flush(true)?;
        self.disk.remove(file).map(|()| Vec::new())
    }

    /// Returns where it had to stop, unless it has seen all that the file ever held.
    fn scan_live_runs(
        &self,
        file: FileId,
        mut visit: impl FnMut(Record) -> io::Result<()>,
    ) -> io::Result<Option<u64>> {
        let mut scan = match Scan::from_start(&*self.disk, file) {
            Err(error) if is_unreadable(&error) => return Ok(Some(0)),
            scan => scan?,
        };
        let mut last_kind = None;
        while let Some((record, place, _)) = up_to_damage(scan.next())? {
            last_kind = Some(record.kind);
            if record.kind == Kind::Entries
                && self
                    .index
                    .run(record.ledger, record.first)?
                    .is_some_and(|run| run.place == Some(place))
            {
                visit(record)?;
            }
        }
        Ok((!scan.is_at_end() || last_kind != Some(Kind::Mark)).then_some(scan.place().offset))
    }

    /// The slow way to a file's live runs, past damage. Returns the ledgers of unreadable ones.
    fn look_up_live_runs(
        &self,
        file: FileId,
        from_offset: u64,
        mut visit: impl FnMut(Record) -> io::Result<()>,
    ) -> io::Result<Vec<LedgerId>> {
        let mut damaged = Vec::new();
        for ledger in self.ledgers_in(file)? {
            let mut below = Some(u64::MAX);
            while let Some(run) =
                below.map(|it| self.index.run_at(ledger, it)).transpose()?.flatten()
            {
                below = run.first.checked_sub(1);
                if run.place.is_some_and(|place| place.file == file && place.offset >= from_offset)
                {
                    match self.read_run(ledger, run) {
                        Err(error) if is_unreadable(&error) => damaged.push(ledger),
                        record => visit(record?)?,
                    }
                }
            }
        }
        damaged.dedup();
        Ok(damaged)
    }

    /// The ledgers that have entries in a file. It looks at every ledger.
    fn ledgers_in(&self, file: FileId) -> io::Result<Vec<LedgerId>> {
        let (mut ledgers, mut next) = (Vec::new(), Some(0));
        while let Some(first) = next.take() {
            for (ledger, state) in self.index.ledgers_from(first, LEDGERS_PER_PAGE)? {
                next = Some(ledger + 1);
                ledgers.extend(state?.bytes_by_file.contains_key(&file).then_some(ledger));
            }
        }
        Ok(ledgers)
    }
}

/// Whether a journal file is damaged or missing there, or the disk cannot read it.
pub fn is_unreadable(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::NotFound)
}
