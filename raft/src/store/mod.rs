//! Raft's log and state machine in one RocksDB.
//!
//! They share its write-ahead log, so writes reach the disk in order: the log is never purged
//! past state that a power loss could take away.

mod log;
mod machine;

use std::io;
use std::path::Path;
use std::sync::Arc;

use geminga_proto::versioned::check_version;
use prost::Message;
use rocksdb::{ColumnFamily, DB, DBRecoveryMode, Options, WriteBatch, WriteOptions};

pub use log::LogStore;
pub use machine::{Applied, Rows, StateMachine};

use crate::blocking;

const FORMAT: u32 = 1;
/// Entries by big-endian index.
const LOG: &str = "log";
/// The state machine's rows.
const STATE: &str = "state";
/// The format, the vote, the purge point and whether a snapshot exists.
const META: &str = "default";

#[derive(Clone)]
struct Db(Arc<DB>);

/// Opens or creates the store. Blocks.
pub fn open(path: &Path) -> io::Result<(LogStore, StateMachine)> {
    let mut options = Options::default();
    options.create_if_missing(true);
    options.create_missing_column_families(true);
    options.set_write_buffer_size(8 << 20);
    options.set_max_total_wal_size(32 << 20);
    options.set_keep_log_file_num(4);
    // The default would silently drop everything after a damaged record, votes included.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    let families = [META, LOG, STATE].map(|name| (name, options.clone()));
    let db =
        Db(Arc::new(DB::open_cf_with_opts(&options, path, families).map_err(io::Error::other)?));

    match db.get::<u32>(META, b"format")? {
        Some(format) => {
            check_version("metadata store", format, FORMAT).map_err(io::Error::other)?
        }
        None => db.put_synced(META, b"format", &FORMAT)?,
    }
    Ok((LogStore::new(db.clone())?, StateMachine::load(db)?))
}

impl Db {
    fn family(&self, name: &str) -> &ColumnFamily {
        self.0.cf_handle(name).expect("every family is created at opening")
    }

    fn get<M: Message + Default>(&self, family: &str, key: &[u8]) -> io::Result<Option<M>> {
        let stored = self.0.get_pinned_cf(self.family(family), key).map_err(io::Error::other)?;
        Ok(stored.map(|stored| M::decode(&*stored)).transpose()?)
    }

    fn put_synced(&self, family: &str, key: &[u8], value: &impl Message) -> io::Result<()> {
        let mut batch = WriteBatch::default();
        batch.put_cf(self.family(family), key, value.encode_to_vec());
        self.write(batch, true)
    }

    fn write(&self, batch: WriteBatch, sync: bool) -> io::Result<()> {
        let mut options = WriteOptions::default();
        options.set_sync(sync);
        self.0.write_opt(batch, &options).map_err(io::Error::other)
    }

    /// Runs `work` off the async runtime.
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Db) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let db = self.clone();
        blocking(move || work(&db)).await
    }
}

#[cfg(test)]
mod tests {
    use openraft::StorageError;
    use openraft::testing::log::{StoreBuilder, Suite};
    use tempfile::TempDir;

    use super::*;
    use crate::MemberId;
    use crate::convert::Types;

    impl From<u64> for MemberId {
        fn from(node: u64) -> Self {
            Self { node, incarnation: 77 }
        }
    }

    struct InTempDir;

    impl StoreBuilder<Types, LogStore, StateMachine, TempDir> for InTempDir {
        async fn build(&self) -> Result<(TempDir, LogStore, StateMachine), StorageError<Types>> {
            let dir = tempfile::tempdir().unwrap();
            let (log, machine) = open(dir.path()).unwrap();
            Ok((dir, log, machine))
        }
    }

    #[tokio::test]
    async fn passes_openrafts_storage_suite() {
        assert_eq!(Suite::test_all(InTempDir).await, Ok(()));
    }

    #[test]
    fn a_newer_format_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let mut options = Options::default();
        options.create_if_missing(true);
        DB::open(&options, dir.path()).unwrap().put(b"format", 2u32.encode_to_vec()).unwrap();
        let error = open(dir.path()).err().unwrap();
        assert!(error.to_string().contains("format version 2"), "{error}");
    }
}
