//! What every writer in the data directory does when the disk has no space at all.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, thread};

const NAME: &str = "BALLAST";
const PAUSE: Duration = Duration::from_millis(200);
/// Fifteen seconds in all.
const MAX_PAUSES: u32 = 75;

/// A file that holds space, which the node gives itself if something else fills the disk.
#[derive(Clone, Debug)]
pub struct Ballast(PathBuf);

impl Ballast {
    pub const BYTES: u64 = 16 << 20;

    pub fn of(data_dir: &Path) -> Self {
        Self(data_dir.join(NAME))
    }

    /// That of the data directory which holds `store`.
    pub fn beside(store: &Path) -> Self {
        Self(store.with_file_name(NAME))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Blocks.
    pub fn spend(&self) {
        // Whatever is filling the disk should meet its end first, or it would take this too.
        thread::sleep(PAUSE);
        if fs::remove_file(&self.0).is_ok() {
            tracing::error!("the disk is out of space; running on the ballast");
        }
    }

    /// Repeats `write` while it fails for lack of space, having spent the ballast. Blocks.
    ///
    /// It must redo all of its work. A sync alone must never be repeated: the second could succeed
    /// although the kernel has dropped the pages.
    pub fn until_it_fits<T>(&self, mut write: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        let mut pauses = 0;
        loop {
            match write() {
                Err(error) if is_out_of_space(&error) && pauses == MAX_PAUSES => {
                    return Err(io::Error::other(format!("{error}, and the ballast is spent")));
                }
                Err(error) if is_out_of_space(&error) => self.spend(),
                outcome => return outcome,
            }
            pauses += 1;
        }
    }
}

/// Whether an error from RocksDB or a file means that the disk is full.
pub(crate) fn is_out_of_space(error: &io::Error) -> bool {
    match error.get_ref().and_then(|cause| cause.downcast_ref::<rocksdb::Error>()) {
        Some(cause) => cause.as_ref().contains("No space left on device"),
        None => error.kind() == io::ErrorKind::StorageFull,
    }
}
