//! Chooses the journal files that are worth compacting, and sets the pace of that work.

use std::cell::Cell;
use std::io;
use std::time::{Duration, Instant};

use geminga_proto::Result;
use geminga_raft::report_bad_record;
use tokio::sync::oneshot::{self, error::TryRecvError};

use super::disk::FileId;
use super::reclaim::Rest;
use super::{Bookie, Caching, Job, Request, stopped};

/// The current file is ended early, to be compacted, once it is this long and mostly dead.
const EARLY_ROLL_BYTES: u64 = 4 << 20;
/// A file is compacted once less of it than this is live. A full disk is worth more copying.
const LIVE_PERCENT: u64 = 50;
const LIVE_PERCENT_WHEN_FULL: u64 = 90;

/// Compaction works for about this long at a time, and then rests for `RESTS_PER_WORK` times as
/// long. At full speed it would take the processor and the disk from publishers for seconds.
const WORK_SPAN: Duration = Duration::from_micros(200);
const RESTS_PER_WORK: u32 = 7;
const LONGEST_REST: Duration = Duration::from_millis(50);
/// Deletions wait for a round. So it hurries after this long, or once so many files have been begun.
const LEISURE: Duration = Duration::from_secs(30);
const FILES_AT_LEISURE: u64 = 3;

impl Bookie {
    /// Rewrites and removes the files that are mostly dead. One that fails holds up no other.
    pub(crate) async fn compact(&self) -> Result<()> {
        self.look(Self::compact_blocking).await
    }

    fn compact_blocking(&self) -> io::Result<()> {
        let percent = if self.disk_usage().is_full { LIVE_PERCENT_WHEN_FULL } else { LIVE_PERCENT };
        let mut failure = None;
        let mut skip = |file, error: io::Error| {
            report_bad_record("garbage", &self.store.disk.name(file), &error);
            failure.get_or_insert(error);
        };
        let current = self.store.index.checkpoint()?.unwrap_or_default().file;
        match self.store.is_worth_compacting(current, percent, EARLY_ROLL_BYTES) {
            Ok(true) => {
                let (sender, rolled) = oneshot::channel();
                _ = self.jobs.send(Job::Roll(sender));
                self.wait_for(rolled)?;
            }
            Ok(false) => {}
            Err(error) => skip(current, error),
        }
        let mut files = Vec::new();
        for file in self.store.ended_files()? {
            match self.store.is_worth_compacting(file, percent, 0) {
                Ok(true) => files.push((self.store.index.live_bytes(file)?, file)),
                Ok(false) => {}
                Err(error) => skip(file, error),
            }
        }
        // The emptiest first, as each makes room for the next one's copy.
        files.sort_unstable();
        let rest = self.rests(current);
        for (live_bytes, file) in files {
            match self.compact_file(file, live_bytes, &rest) {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::StorageFull => break,
                Err(error) => skip(file, error),
            }
        }
        failure.map_or(Ok(()), Err)
    }

    /// For a round that begins while the journal is at `first_file`.
    fn rests(&self, first_file: FileId) -> impl Fn() -> bool {
        let began = Instant::now();
        let (rested_at, is_hurried) = (Cell::new(began), Cell::new(self.disk_usage().is_full));
        move || {
            let worked = rested_at.get().elapsed();
            if !is_hurried.get() && worked >= WORK_SPAN {
                self.shared.volume.rest((worked * RESTS_PER_WORK).min(LONGEST_REST));
                let end = self.store.index.checkpoint().ok().flatten();
                is_hurried.set(
                    self.disk_usage().is_full
                        || began.elapsed() >= LEISURE
                        || end.is_none_or(|end| end.file >= first_file + FILES_AT_LEISURE),
                );
                rested_at.set(Instant::now());
            }
            is_hurried.get()
        }
    }

    /// Blocks until the bookie's thread has answered.
    fn wait_for<T>(&self, mut reply: oneshot::Receiver<T>) -> io::Result<T> {
        self.shared.volume.before_waiting();
        match reply.try_recv() {
            Err(TryRecvError::Empty) => reply.blocking_recv().map_err(stopped),
            outcome => outcome.map_err(stopped),
        }
    }

    /// Gives up if the disk is, or becomes, too full for what is left to copy.
    fn compact_file(&self, file: FileId, live_bytes: u64, rest: Rest) -> io::Result<()> {
        let require_room = |bytes| match bytes <= self.shared.volume.measure()?.free_bytes / 2 {
            true => Ok(()),
            false => Err(io::Error::from(io::ErrorKind::StorageFull)),
        };
        require_room(live_bytes)?;
        let mut left = live_bytes;
        let commit = |moves: Vec<Request>| {
            let bytes = moves.iter().map(Request::entry_bytes).sum();
            require_room(left.max(bytes))?;
            left = left.saturating_sub(bytes);
            let replies: Vec<_> =
                moves.into_iter().map(|run| self.submit(Caching::Wanted, run, None)).collect();
            // A refusal means that the ledger has been deleted since, and needs no copy.
            replies.into_iter().try_for_each(|reply| self.wait_for(reply).map(drop))
        };
        self.store.compact(file, rest, commit)?.into_iter().for_each(|ledger| self.suspect(ledger));
        Ok(())
    }
}
