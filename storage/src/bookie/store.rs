//! Reads a bookie's entries. Any thread may do that while the committer writes.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use geminga_proto::transport::FRAME_TARGET_BYTES;

use super::disk::Disk;
use super::format::{Kind, Record};
use super::index::Index;
use super::journal::damage;
use crate::LedgerId;
use crate::pb::Run;

/// What reading a stretch of a ledger found.
#[derive(Debug, PartialEq, Eq)]
pub enum Checked {
    Intact {
        end: u64,
        bytes: u64,
    },
    /// These entries cannot be read. A [`super::Op::Move`] from the first of them replaces them.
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

    pub(super) fn read_run(&self, ledger: LedgerId, run: Run) -> io::Result<Record> {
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
}

/// Whether a journal file is damaged or missing there, or the disk cannot read it.
pub fn is_unreadable(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::NotFound)
}
