//! Opens the bookie's files. In a cluster it salvages damaged ones, as repair can make up the rest.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use geminga_proto::{Error, ErrorKind, Result};
use geminga_raft::{DataDir, is_damage};

use super::buffered_index::BufferedIndex;
use super::committer::Committer;
use super::disk::Directory;
use super::rocks_index::RocksIndex;
use super::store::Store;

const JOURNAL: &str = "journal";
const INDEX: &str = "index";
/// In the data directory: the cluster has yet to be told of a salvage. In the index: it must be
/// rebuilt.
const MARKER: &str = "DAMAGED";
/// The committer waits while this many are written to the index.
const BUFFERED_RUNS: usize = 2048;

pub fn salvage_marker(dir: &DataDir) -> PathBuf {
    dir.path().join(MARKER)
}

/// Blocks.
pub fn open(dir: &DataDir, file_bytes: u64) -> Result<(Store, Committer)> {
    if !salvage_marker(dir).exists() {
        match open_intact(dir, file_bytes) {
            Err(error) if error.kind() == ErrorKind::Corrupt && dir.has_peers() => {
                tracing::error!(%error, "salvaging the bookie; the other nodes will make up what it lost");
                mark(dir.path()).map_err(storage_error)?;
            }
            opened => return opened,
        }
    }
    let (journal, index) = (dir.path().join(JOURNAL), dir.path().join(INDEX));
    let salvage = || {
        fs::create_dir_all(&journal)?;
        fs::create_dir_all(&index)?;
        File::open(dir.path())?.sync_all()?;
        let store = open_store(&journal, &index)?;
        Ok((store.clone(), Committer::salvage(store, Box::new(rand::random), file_bytes)?))
    };
    let salvaged = salvage().or_else(|error| {
        if !is_damage(&error) {
            return Err(error);
        }
        tracing::error!(%error, "rebuilding the index from the journal");
        fs::remove_dir_all(&index).and_then(|()| salvage())
    });
    salvaged.map_err(storage_error)
}

fn open_intact(dir: &DataDir, file_bytes: u64) -> Result<(Store, Committer)> {
    let store = open_store(&dir.store(JOURNAL)?, &dir.store(INDEX)?).map_err(storage_error)?;
    let committer = Committer::recover(store.clone(), Box::new(rand::random), file_bytes);
    Ok((store, committer.map_err(storage_error)?))
}

fn open_store(journal: &Path, index: &Path) -> io::Result<Store> {
    if index.join(MARKER).exists() {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "the index is damaged"));
    }
    Ok(Store {
        disk: Arc::new(Directory::open(journal)?),
        index: Arc::new(BufferedIndex::new(RocksIndex::open(index)?, BUFFERED_RUNS)),
    })
}

/// If `error` shows that the index is damaged and the next start can rebuild it, has it do so.
/// Blocks.
pub fn condemn_index(dir: &DataDir, error: &io::Error) -> bool {
    let is_from_index = error.get_ref().is_some_and(|cause| cause.is::<rocksdb::Error>());
    is_from_index && is_damage(error) && dir.has_peers() && mark(&dir.path().join(INDEX)).is_ok()
}

fn mark(dir: &Path) -> io::Result<()> {
    File::create(dir.join(MARKER))?.sync_all()?;
    File::open(dir)?.sync_all()
}

pub fn storage_error(error: io::Error) -> Error {
    match is_damage(&error) {
        true => Error::corrupt(error.to_string()),
        false => Error::internal(error.to_string()),
    }
}
