//! How full the disk is. Sends stop while some is still free, so that a full node can go on
//! fencing, acking, deleting and compacting.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use tokio::sync::watch;

/// A file that holds space, which the node gives itself if something else fills the disk.
const BALLAST: &str = "BALLAST";
const BALLAST_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DiskUsage {
    pub free_bytes: u64,
    pub total_bytes: u64,
    /// It is down to the reserve.
    pub is_full: bool,
}

pub struct Space {
    dir: PathBuf,
    reserve: u64,
    /// Tells only of changes to `is_full`.
    pub usage: watch::Sender<DiskUsage>,
}

impl Space {
    /// Blocks.
    pub fn new(dir: &Path, reserve: u64) -> io::Result<Self> {
        let space = Self { dir: dir.to_owned(), reserve, usage: watch::Sender::default() };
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
        let path = self.dir.join(BALLAST);
        if !is_full && free_bytes > 4 * BALLAST_BYTES && !path.exists() {
            let file = fs::File::create(path)?;
            #[cfg(target_os = "linux")]
            nix::fcntl::posix_fallocate(&file, 0, BALLAST_BYTES as _)?;
            return file.sync_all();
        }
        make_room_to_start(&self.dir);
        Ok(())
    }
}

/// Frees the ballast if the data directory's disk is as good as out of space. Blocks.
pub fn make_room_to_start(dir: &Path) {
    if free_and_total(dir).is_ok_and(|(free, _)| free < BALLAST_BYTES / 2) {
        _ = fs::remove_file(dir.join(BALLAST));
    }
}

#[allow(clippy::unnecessary_cast, reason = "the widths differ between systems")]
fn free_and_total(dir: &Path) -> io::Result<(u64, u64)> {
    let stats = nix::sys::statvfs::statvfs(dir)?;
    let block = stats.fragment_size() as u64;
    Ok((stats.blocks_available() as u64 * block, stats.blocks() as u64 * block))
}
