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
use super::journal::{Scan, damage};
use super::request::{Op, Request};
use crate::LedgerId;
use crate::pb::Run;

/// Compaction copies this much per sync, so that publishing never waits long behind it.
const MOVE_GROUP_BYTES: usize = 2 << 20;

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
            let record = self.record_holding(ledger, next)?;
            let wanted = record.entries.into_iter().skip((next - record.first) as usize);
            for entry in wanted.take((end - next) as usize) {
                bytes += size_of::<Bytes>() + entry.len();
                entries.push(entry);
                next += 1;
            }
        }
        Ok(entries)
    }

    fn record_holding(&self, ledger: LedgerId, entry: u64) -> io::Result<Record> {
        let locate = || {
            let run = self.index.run_at(ledger, entry)?;
            run.filter(|run| entry < run.first + u64::from(run.count)).ok_or_else(|| {
                io::Error::other(format!("entry {ledger}:{entry} is not in the index"))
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
        Record::decode(bytes.into())
            .filter(|record| {
                (record.kind, record.ledger, record.first, record.entries.len()) == expected
            })
            .ok_or_else(|| damage(&*self.disk, place))
    }

    /// Whether over half of a file is dead, and the file is at least `min_bytes` long.
    pub fn is_worth_compacting(&self, file: FileId, min_bytes: u64) -> io::Result<bool> {
        let size = self.disk.open(file)?.size()?;
        Ok(size >= min_bytes && self.index.live_bytes(file)? < size / 2)
    }

    /// The files that are no longer written to.
    pub fn ended_files(&self) -> io::Result<Vec<FileId>> {
        let current = self.index.checkpoint()?.unwrap_or_default().file;
        Ok(self.disk.list()?.into_iter().filter(|&file| file < current).collect())
    }

    /// Passes an ended file's live runs to `commit`, then removes it.
    pub fn compact(
        &self,
        file: FileId,
        mut commit: impl FnMut(Vec<Request>) -> io::Result<()>,
    ) -> io::Result<()> {
        if self.index.live_bytes(file)? > 0 {
            let mut scan = Scan::from_start(&*self.disk, file)?;
            let (mut moves, mut bytes) = (Vec::new(), 0);
            while let Some((Record { kind, ledger, first, entries }, place, size)) = scan.next()? {
                if kind == Kind::Entries
                    && self.index.run_at(ledger, first)?.is_some_and(|run| run.place == Some(place))
                {
                    moves.push(Request { ledger, op: Op::Move { first, entries } });
                    bytes += size as usize;
                }
                if bytes >= MOVE_GROUP_BYTES {
                    commit(std::mem::take(&mut moves))?;
                    bytes = 0;
                }
            }
            if !scan.is_at_end() {
                return Err(damage(&*self.disk, scan.place()));
            }
            commit(moves)?;
        }
        // The file's fences and deletions, and the new places, now exist only in the index.
        self.index.flush(true)?;
        self.disk.remove(file)
    }
}
