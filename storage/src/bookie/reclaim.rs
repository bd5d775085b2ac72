//! Reclaims the space of deleted entries: it finds a journal file's live runs, has them written
//! again, and removes the file. Any thread may do that while the committer writes.

use std::io;

use super::disk::FileId;
use super::format::{Kind, Record};
use super::index::LEDGERS_PER_PAGE;
use super::journal::{Scan, up_to_damage};
use super::request::{Op, Request};
use super::store::{Store, is_unreadable};
use crate::LedgerId;
use crate::pb::Run;

/// Compaction copies this much per sync, so that publishing never waits long behind it.
const MOVE_GROUP_BYTES: usize = 64 << 10;
const HURRIED_MOVE_GROUP_BYTES: usize = 2 << 20;
/// Of a file with less than this live, only that is read. Reading it all would hold up syncs.
const SPARSE_PERCENT: u64 = 50;
/// A search of the index that takes more steps costs more than reading the file.
const MOST_SEARCH_STEPS: u64 = 100_000;

/// Called between the steps of a compaction, which it may hold back. Returns whether to hurry.
pub type Rest<'a> = &'a dyn Fn() -> bool;

impl Store {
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
        rest: Rest,
        mut commit: impl FnMut(Vec<Request>) -> io::Result<()>,
    ) -> io::Result<Vec<LedgerId>> {
        if self.index.live_bytes(file)? > 0 {
            let (mut moves, mut bytes) = (Vec::new(), 0);
            let mut carry = |Record { ledger, first, entries, .. }| {
                let request = Request { ledger, op: Op::Move { first, entries } };
                bytes += request.weight();
                moves.push(request);
                if bytes < if rest() { HURRIED_MOVE_GROUP_BYTES } else { MOVE_GROUP_BYTES } {
                    return Ok(());
                }
                bytes = 0;
                commit(std::mem::take(&mut moves))
            };
            let mut damaged = Vec::new();
            let unread_from = match self.runs_if_sparse(file, rest)? {
                Some(runs) => {
                    for (ledger, run) in runs {
                        self.carry_run(ledger, run, &mut carry, &mut damaged)?;
                    }
                    None
                }
                None => self.scan_live_runs(file, rest, &mut carry)?,
            };
            if let Some(offset) = unread_from {
                self.search_live_runs(file, u64::MAX, rest, |ledger, run| {
                    match run.place.is_some_and(|it| it.offset >= offset) {
                        true => self.carry_run(ledger, run, &mut carry, &mut damaged),
                        false => Ok(()),
                    }
                })?;
            }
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
        rest: Rest,
        mut visit: impl FnMut(Record) -> io::Result<()>,
    ) -> io::Result<Option<u64>> {
        let mut scan = match Scan::from_start(&*self.disk, file) {
            Err(error) if is_unreadable(&error) => return Ok(Some(0)),
            scan => scan?,
        };
        let mut last_kind = None;
        while let Some((record, place, _)) = up_to_damage(scan.next())? {
            rest();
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

    /// A file's live runs in its order, if they are few and the index soon finds them all.
    fn runs_if_sparse(&self, file: FileId, rest: Rest) -> io::Result<Option<Vec<(LedgerId, Run)>>> {
        let mut runs = Vec::new();
        let mut search = || {
            Ok(self.is_worth_compacting(file, SPARSE_PERCENT, 0)?
                && self.search_live_runs(file, MOST_SEARCH_STEPS, rest, |ledger, run| {
                    runs.push((ledger, run));
                    Ok(())
                })?)
        };
        // A bad row may be of a ledger that has nothing in this file.
        let is_whole = search().or_else(|it| is_unreadable(&it).then_some(false).ok_or(it))?;
        runs.sort_by_key(|(_, run)| run.place.map(|it| it.offset));
        Ok(is_whole.then_some(runs))
    }

    /// Finds a file's live runs by the index, looking at every ledger. Returns false if it has
    /// given up, after that many ledgers and runs.
    fn search_live_runs(
        &self,
        file: FileId,
        most_steps: u64,
        rest: Rest,
        mut visit: impl FnMut(LedgerId, Run) -> io::Result<()>,
    ) -> io::Result<bool> {
        let (mut steps, mut next) = (0, Some(0));
        while let Some(first) = next.take() {
            for (ledger, state) in self.index.ledgers_from(first, LEDGERS_PER_PAGE)? {
                rest();
                (steps, next) = (steps + 1, Some(ledger + 1));
                // This still counts runs that have moved on, so it is never too low.
                let mut unfound = state?.bytes_by_file.get(&file).copied().unwrap_or(0);
                let mut below = Some(u64::MAX);
                while let Some(entry) = below.filter(|_| unfound > 0 && steps <= most_steps)
                    && let Some(run) = self.index.run_at(ledger, entry)?
                {
                    rest();
                    (steps, below) = (steps + 1, run.first.checked_sub(1));
                    if run.place.is_some_and(|place| place.file == file) {
                        unfound = unfound.saturating_sub(run.size.into());
                        visit(ledger, run)?;
                    }
                }
                if steps > most_steps {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Notes the run's ledger in `damaged` if it cannot be read.
    fn carry_run(
        &self,
        ledger: LedgerId,
        run: Run,
        carry: impl FnOnce(Record) -> io::Result<()>,
        damaged: &mut Vec<LedgerId>,
    ) -> io::Result<()> {
        match self.read_run(ledger, run) {
            Err(error) if is_unreadable(&error) => {
                damaged.extend((!damaged.contains(&ledger)).then_some(ledger));
                Ok(())
            }
            record => carry(record?),
        }
    }
}
