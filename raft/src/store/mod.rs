//! The data directory, and Raft's log and state machine in one RocksDB there.
//!
//! They share its write-ahead log, so writes reach the disk in order: the log is never purged
//! past state that a power loss could take away.

pub mod ballast;
pub mod convert;
pub mod data_dir;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod log;
mod machine;
pub mod open_files;
mod rocks;
pub mod snapshot;
pub mod stall;
mod synced;

use std::io;
use std::path::Path;
use std::sync::Arc;

use geminga_proto::versioned::check_version;
use parking_lot::Mutex;
use prost::Message;
use rocksdb::WriteBatch;

pub use log::LogStore;
pub use machine::StateMachine;
pub use synced::SyncedNote;

use crate::{Readings, StallWatch, blocking};
use rocks::{Open, Rocks};

const FORMAT: u32 = 1;
/// Entries by big-endian index.
const LOG: &str = "log";
/// The state machine's rows.
const STATE: &str = "state";
/// The format, the vote, the purge point and whether a snapshot exists.
const META: &str = "default";

#[derive(Clone)]
struct Db(Arc<Shared>);

struct Shared {
    rocks: Rocks,
    /// `None` once a sync has failed. A later one could report success for pages that the kernel
    /// has already given up on.
    synced: Mutex<Option<SyncedNote>>,
    syncs: StallWatch,
}

/// Opens the store, which only with `may_be_new` may turn out empty. Blocks.
pub fn open(
    path: &Path,
    may_be_new: bool,
    syncs: StallWatch,
    readings: Readings,
) -> io::Result<(LogStore, StateMachine)> {
    let rocks = Rocks::open(path)?;
    let synced = SyncedNote::open(&path.join("SYNCED"))?;
    rocks.with(|open| synced.check(open.latest_sequence_number()))?;
    let db = Db(Arc::new(Shared { rocks, synced: Mutex::new(Some(synced)), syncs }));

    match db.get::<u32>(META, b"format")? {
        Some(format) => {
            check_version("metadata store", format, FORMAT).map_err(io::Error::other)?
        }
        None if may_be_new => db.put_synced(META, b"format", &FORMAT)?,
        None => return Err(io::Error::new(io::ErrorKind::InvalidData, "its content is gone")),
    }
    Ok((LogStore::new(db.clone())?, StateMachine::load(db, readings)?))
}

/// Whether an error from RocksDB or a file means that stored bytes are wrong or missing, rather
/// than that the disk is full, the format newer, or the like.
pub fn is_damage(error: &io::Error) -> bool {
    match error.get_ref().and_then(|cause| cause.downcast_ref::<rocksdb::Error>()) {
        Some(cause) => {
            cause.kind() == rocksdb::ErrorKind::Corruption
                || cause.as_ref().contains("No such file")
        }
        None => matches!(
            error.kind(),
            io::ErrorKind::InvalidData | io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof
        ),
    }
}

impl Db {
    fn rocks(&self) -> &Rocks {
        &self.0.rocks
    }

    fn get<M: Message + Default>(&self, family: &str, key: &[u8]) -> io::Result<Option<M>> {
        self.rocks().with(|open| {
            let stored = open.get_pinned_cf(open.family(family), key).map_err(io::Error::other)?;
            Ok(stored.map(|stored| M::decode(&*stored)).transpose()?)
        })
    }

    fn put_synced(&self, family: &str, key: &[u8], value: &impl Message) -> io::Result<()> {
        self.write_synced(|open, batch| {
            batch.put_cf(open.family(family), key, value.encode_to_vec())
        })
    }

    fn write_synced(&self, fill: impl Fn(&Open, &mut WriteBatch)) -> io::Result<()> {
        self.rocks().write(fill).and_then(|()| self.sync())
    }

    /// Writes off the async runtime, without a sync.
    async fn write(
        &self,
        fill: impl Fn(&Open, &mut WriteBatch) + Send + 'static,
    ) -> io::Result<()> {
        self.run(|db| db.rocks().write(fill)).await
    }

    /// Makes every write so far durable.
    fn sync(&self) -> io::Result<()> {
        let mut synced = self.0.synced.lock();
        let mut note = synced.take().ok_or_else(|| io::Error::other("an earlier sync failed"))?;
        note.advance(self.0.syncs.during(|| self.rocks().sync())?)?;
        *synced = Some(note);
        Ok(())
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
    use futures::TryStreamExt;
    use openraft::StorageError;
    use openraft::storage::{RaftSnapshotBuilder, RaftStateMachine};
    use openraft::testing::log::{StoreBuilder, Suite};
    use rocksdb::{DB, Options};
    use tempfile::TempDir;

    use super::*;
    use crate::kv::state::{Effects, State};
    use crate::store::convert::Types;
    use crate::store::snapshot::Content;
    use crate::{MemberId, Txn, pb};

    impl From<u64> for MemberId {
        fn from(node: u64) -> Self {
            Self { node, incarnation: 77 }
        }
    }

    fn open(path: &Path) -> io::Result<(LogStore, StateMachine)> {
        super::open(path, true, StallWatch::default(), |_| crate::Reading::AllAtOnce)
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

    /// Writes a synced record and then a large unsynced one, and flips a bit in the log.
    fn reopen_after_damage(at: fn(usize) -> usize) -> io::Result<()> {
        let dir = tempfile::tempdir().unwrap();
        let (log, machine) = open(dir.path()).unwrap();
        machine.db.put_synced(META, b"synced", &vec![1; 1000]).unwrap();
        machine.db.rocks().write(|_, batch| batch.put(b"unsynced", vec![2; 100_000])).unwrap();
        drop((log, machine));
        let mut files = std::fs::read_dir(dir.path()).unwrap().map(|file| file.unwrap().path());
        let wal = files.find(|path| path.extension().is_some_and(|it| it == "log")).unwrap();
        let mut bytes = std::fs::read(&wal).unwrap();
        let index = at(bytes.len());
        bytes[index] ^= 1;
        std::fs::write(wal, bytes).unwrap();
        open(dir.path()).map(drop)
    }

    #[test]
    fn a_torn_tail_is_dropped_but_damage_to_synced_writes_is_refused() {
        reopen_after_damage(|size| size - 50_000).unwrap();
        let error = reopen_after_damage(|_| 500).unwrap_err();
        assert!(error.to_string().contains("synced data is damaged"), "{error}");
    }

    #[tokio::test]
    async fn a_snapshot_that_nobody_reads_gives_way_to_a_reopening_and_ends_in_an_error() {
        let dir = tempfile::tempdir().unwrap();
        let (_log, mut machine) = open(&dir.path().join("store")).unwrap();
        let row = vec![1; 1 << 20];
        for key in 0..5 {
            machine.db.put_synced(STATE, &[key], &row).unwrap();
        }
        let snapshot = machine.build_snapshot().await.unwrap();
        machine.db.rocks().pretend_to_be_stuck();
        machine.db.put_synced(META, b"later", &true).unwrap();
        let Content::Stored(parts) = snapshot.snapshot else { panic!("it is not the stored one") };
        assert!(parts.try_concat().await.is_err());
        assert!(machine.db.get(STATE, &[4]).unwrap() == Some(row));
    }

    fn state_with(keys: std::ops::Range<u64>) -> Box<State> {
        let mut state = Box::<State>::default();
        for key in keys {
            let (proposer, txn) = (MemberId::from(key % 300), Txn::new().put(key.to_string(), "v"));
            let proposer = Some(proposer.into());
            let proposal =
                pb::Proposal { proposer, boot: 1, sequence: key, time: 1, txns: vec![txn.0] };
            state.apply(proposal, &mut Effects::default());
        }
        state
    }

    #[tokio::test]
    async fn an_installed_snapshot_replaces_every_row_and_later_writes_outlast_a_reopening() {
        let dir = tempfile::tempdir().unwrap();
        for keys in [0..2000, 1000..3000, 5..6] {
            let (log, mut machine) = open(dir.path()).unwrap();
            machine
                .db
                .rocks()
                .write(|it, batch| batch.put_cf(it.family(STATE), "kstale", ""))
                .unwrap();
            let content = Content::Received(state_with(keys.clone()));
            machine.install_snapshot(&Default::default(), content).await.unwrap();
            machine.db.put_synced(META, b"later", &keys.end).unwrap();
            assert!(*machine.applied.state.read() == *state_with(keys.clone()));
            drop((log, machine));

            let (_log, machine) = open(dir.path()).unwrap();
            assert!(*machine.applied.state.read() == *state_with(keys.clone()));
            assert_eq!(machine.db.get(META, b"later").unwrap(), Some(keys.end));
        }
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

    #[test]
    fn damage_that_only_a_compaction_reads_is_remembered() {
        let dir = tempfile::tempdir().unwrap();
        {
            let (_log, StateMachine { db, .. }) = open(dir.path()).unwrap();
            let fill = |open: &Open, batch: &mut WriteBatch| {
                for index in 0..1000u64 {
                    batch.put_cf(
                        open.family(LOG),
                        index.to_be_bytes(),
                        rand::random::<[u8; 200]>(),
                    );
                }
            };
            db.write_synced(fill).unwrap();
            db.rocks().with(|it| it.flush_cf(it.family(LOG)).map_err(io::Error::other)).unwrap();
            let (from, to) = (0u64.to_be_bytes(), 900u64.to_be_bytes());
            db.write_synced(|it, batch| batch.delete_range_cf(it.family(LOG), from, to)).unwrap();
        }
        let files = std::fs::read_dir(dir.path()).unwrap().map(|file| file.unwrap().path());
        let tables = files.filter(|path| path.extension().is_some_and(|it| it == "sst"));
        let table = tables.max_by_key(|path| path.metadata().unwrap().len()).unwrap();
        let mut bytes = std::fs::read(&table).unwrap();
        bytes[50_000] ^= 1;
        std::fs::write(&table, bytes).unwrap();
        {
            let (_log, StateMachine { db, .. }) = open(dir.path()).unwrap();
            let compact = |open: &Open| {
                open.compact_range_cf(open.family(LOG), None::<&[u8]>, None::<&[u8]>);
                Ok(())
            };
            db.rocks().with(compact).unwrap();
            assert!(db.put_synced(META, b"any", &true).is_err());
        }
        assert!(open(dir.path()).is_err_and(|error| is_damage(&error)));
    }
}
