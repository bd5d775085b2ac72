//! How full the disk is. Sends stop while some is still free, so that a full node can go on
//! fencing, acking, deleting and compacting.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use geminga_raft::Ballast;
use tokio::sync::watch;

/// So that a disk with nothing free but a spent ballast counts as full.
const MIN_RESERVE_BYTES: u64 = 2 * Ballast::BYTES;
/// Even messages that were accepted before the disk filled may not take this last space.
const LAST_BYTES: u64 = Ballast::BYTES / 4 * 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DiskUsage {
    pub free_bytes: u64,
    pub total_bytes: u64,
    /// It is down to the reserve.
    pub is_full: bool,
}

impl DiskUsage {
    /// How much may go to entries that can wait.
    pub(super) fn room(self) -> u64 {
        let last = LAST_BYTES.min(self.total_bytes / 8);
        if self.is_full { self.free_bytes.saturating_sub(last) } else { u64::MAX }
    }
}

pub struct Space {
    dir: PathBuf,
    reserve: u64,
    pub ballast: Ballast,
    /// Tells only of changes to `is_full`.
    pub usage: watch::Sender<DiskUsage>,
}

impl Space {
    /// Blocks.
    pub fn new(dir: &Path, reserve: u64) -> io::Result<Self> {
        let (reserve, ballast) = (reserve.max(MIN_RESERVE_BYTES), Ballast::of(dir));
        let space = Self { dir: dir.to_owned(), reserve, ballast, usage: watch::Sender::default() };
        space.measure().map(|_| space)
    }

    /// Blocks.
    pub fn measure(&self) -> io::Result<DiskUsage> {
        let (free_bytes, total_bytes) = free_and_total(&self.dir)?;
        let reserve = self.reserve.min(total_bytes / 4);
        self.usage.send_if_modified(|usage| {
            let was_full = usage.is_full;
            // The margin keeps it from flapping.
            let is_full = free_bytes < reserve + if was_full { reserve / 8 } else { 0 };
            *usage = DiskUsage { free_bytes, total_bytes, is_full };
            match (was_full, is_full) {
                (false, true) => tracing::error!(free_bytes, "the disk is full"),
                (true, false) => tracing::info!(free_bytes, "the disk has room again"),
                _ => {}
            }
            is_full != was_full
        });
        Ok(*self.usage.borrow())
    }

    /// Measures, and drops or restores the ballast. Blocks.
    pub fn tend(&self) -> io::Result<()> {
        let DiskUsage { free_bytes, is_full, .. } = self.measure()?;
        let path = self.ballast.path();
        // The disk may have filled while the last one was being made.
        let is_whole = path.metadata().is_ok_and(|file| file.len() == Ballast::BYTES);
        if !is_full && free_bytes > 4 * Ballast::BYTES && !is_whole {
            let file = fs::File::create(path)?;
            #[cfg(target_os = "linux")]
            nix::fcntl::posix_fallocate(&file, 0, Ballast::BYTES as _)?;
            file.set_len(Ballast::BYTES)?;
            return file.sync_all();
        }
        make_room_to_start(&self.dir);
        Ok(())
    }
}

/// Frees the ballast if the data directory's disk is as good as out of space. Blocks.
pub fn make_room_to_start(dir: &Path) {
    if free_and_total(dir).is_ok_and(|(free, _)| free < Ballast::BYTES / 2) {
        Ballast::of(dir).spend();
    }
}

#[allow(clippy::unnecessary_cast, reason = "the widths differ between systems")]
fn free_and_total(dir: &Path) -> io::Result<(u64, u64)> {
    let stats = nix::sys::statvfs::statvfs(dir)?;
    let block = stats.fragment_size() as u64;
    Ok((stats.blocks_available() as u64 * block, stats.blocks() as u64 * block))
}
