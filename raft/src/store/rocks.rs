//! The store's RocksDB, which is opened anew when a write has run out of space.
//!
//! RocksDB takes no write after one has failed. Opening it again drops the torn end of its log, and
//! writes all the rest to new tables, so nothing then rests on the files that the failure touched.

use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use parking_lot::{Mutex, RwLock};
use rocksdb::{
    BlockBasedOptions, Cache, ColumnFamily, DB, DBRecoveryMode, IngestExternalFileOptions, Options,
    SstFileWriter, WriteBatch,
};
use tokio::sync::watch;

use super::{LOG, META, STATE};
use crate::store::ballast::{Ballast, is_out_of_space};

/// Left by damage that only a compaction reads, such as in purged entries. Opening would miss it.
const DAMAGE_MARKER: &str = "DAMAGED";
/// A family's new rows, until RocksDB has taken them.
const REPLACEMENT: &str = "REPLACEMENT";

/// Takes a row's key and value.
pub type Put<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> io::Result<()>;

/// Every call blocks.
pub struct Rocks {
    path: PathBuf,
    ballast: Ballast,
    /// `None` once it could not be opened again.
    open: RwLock<Option<Open>>,
    /// A write has run out of space since it was opened.
    is_stuck: watch::Sender<bool>,
    /// Held until a write's failure shows in `is_stuck`.
    writing: Mutex<()>,
}

pub struct Open(DB);

impl Deref for Open {
    type Target = DB;

    fn deref(&self) -> &DB {
        &self.0
    }
}

impl Open {
    fn new(path: &Path, may_preallocate: bool) -> io::Result<Self> {
        let mut options = Options::default();
        options.create_if_missing(true);
        options.create_missing_column_families(true);
        options.set_write_buffer_size(8 << 20);
        options.set_max_total_wal_size(32 << 20);
        options.set_keep_log_file_num(4);
        crate::keep_to_file_share(&mut options);
        // Small, as records are read from memory. It would fill with blocks of replaced tables.
        let mut tables = BlockBasedOptions::default();
        tables.set_block_cache(&Cache::new_lru_cache(1 << 20));
        options.set_block_based_table_factory(&tables);
        // RocksDB may flush after a torn write. It would never open again with only some families
        // flushed past the tear.
        options.set_atomic_flush(true);
        options.set_wal_recovery_mode(DBRecoveryMode::PointInTime);
        // With `track_and_verify_wals`, recovery stops at a log that lost its tail, rather than going
        // on with the next.
        let more = format!("track_and_verify_wals=true;allow_fallocate={may_preallocate}");
        let options = options.get_options_from_string(more).map_err(io::Error::other)?;
        let families = [META, LOG, STATE].map(|name| (name, options.clone()));
        DB::open_cf_with_opts(&options, path, families).map(Self).map_err(io::Error::other)
    }

    pub fn family(&self, name: &str) -> &ColumnFamily {
        self.cf_handle(name).expect("every family is created at opening")
    }
}

impl Rocks {
    pub fn open(path: &Path) -> io::Result<Self> {
        if path.join(DAMAGE_MARKER).exists() {
            let message = "it was found damaged while running";
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        // A crash may have left one.
        remove_if_there(&path.join(REPLACEMENT))?;
        let ballast = Ballast::beside(path);
        // Preallocated files could take most of a ballast that has just been spent.
        let is_new = !path.join("CURRENT").exists();
        let open = ballast.until_it_fits(|| Open::new(path, is_new || ballast.path().exists()))?;
        Ok(Self {
            path: path.into(),
            ballast,
            open: RwLock::new(Some(open)),
            is_stuck: watch::Sender::new(false),
            writing: Mutex::default(),
        })
    }

    /// Work that may wait for others must give up on [`Self::wants_reopening`].
    pub fn with<T>(&self, work: impl FnOnce(&Open) -> io::Result<T>) -> io::Result<T> {
        work(self.open.read().as_ref().ok_or_else(closed)?)
    }

    pub async fn wants_reopening(&self) {
        _ = self.is_stuck.subscribe().wait_for(|&is_stuck| is_stuck).await;
    }

    /// `fill` is called again if the write has to be.
    pub fn write(&self, fill: impl Fn(&Open, &mut WriteBatch)) -> io::Result<()> {
        let write = |open: &Open| {
            let mut batch = WriteBatch::default();
            fill(open, &mut batch);
            self.change(|| open.write(batch))
        };
        self.ballast.until_it_fits(|| self.reopen_if_stuck().and_then(|()| self.with(write)))
    }

    /// Replaces all of a family's rows at once and durably, however many they are. `fill` gives them in
    /// order, and is called again if the write has to be.
    pub fn replace(&self, family: &str, fill: impl Fn(Put) -> io::Result<()>) -> io::Result<()> {
        let (path, options) = (self.path.join(REPLACEMENT), Options::default());
        // A copy would need the space twice.
        let mut by_link = IngestExternalFileOptions::default();
        by_link.set_move_files(true);
        let replace = || {
            self.reopen_if_stuck()?;
            // One that is left may be another name for a table in use.
            remove_if_there(&path)?;
            let mut table = SstFileWriter::create(&options);
            table.open(&path).map_err(io::Error::other)?;
            // It spares the rows of its own file.
            table.delete_range([0], [u8::MAX]).map_err(io::Error::other)?;
            fill(&mut |key, value| table.put(key, value).map_err(io::Error::other))?;
            table.finish().map_err(io::Error::other)?;
            self.with(|it| {
                self.change(|| {
                    it.ingest_external_file_cf_opts(it.family(family), &by_link, vec![&path])
                })
            })
        };
        self.ballast.until_it_fits(|| replace().inspect_err(|_| _ = remove_if_there(&path)))
    }

    fn change(&self, change: impl FnOnce() -> Result<(), rocksdb::Error>) -> io::Result<()> {
        let _writing = self.writing.lock();
        change().map_err(|error| self.failure(error)).inspect_err(|error| {
            if is_out_of_space(error) {
                self.is_stuck.send_replace(true);
            }
        })
    }

    /// Makes every write so far durable, and returns the sequence number of the last.
    pub fn sync(&self) -> io::Result<u64> {
        let sync = |open: &Open| {
            let sequence = open.latest_sequence_number();
            let Err(error) = open.flush_wal(true) else { return Ok(Some(sequence)) };
            // RocksDB refuses to sync a log that a write has failed on.
            let _writing = self.writing.lock();
            if *self.is_stuck.borrow() { Ok(None) } else { Err(self.failure(error)) }
        };
        loop {
            match self.with(sync)? {
                Some(sequence) => return Ok(sequence),
                None => self.reopen_if_stuck()?,
            }
        }
    }

    #[cfg(test)]
    pub fn pretend_to_be_stuck(&self) {
        self.is_stuck.send_replace(true);
    }

    fn reopen_if_stuck(&self) -> io::Result<()> {
        if !*self.is_stuck.borrow() {
            return Ok(());
        }
        let mut open = self.open.write();
        // Another thread may have come first.
        if !*self.is_stuck.borrow() {
            return Ok(());
        }
        let written = open.take().ok_or_else(closed)?.latest_sequence_number();
        let reopened = self.ballast.until_it_fits(|| Open::new(&self.path, false))?;
        let recovered = reopened.latest_sequence_number();
        if recovered < written {
            let message = format!("a full disk has left {recovered} of {written} writes readable");
            return Err(io::Error::other(message));
        }
        tracing::warn!("opened the metadata store again, as it had run out of space");
        *open = Some(reopened);
        self.is_stuck.send_replace(false);
        Ok(())
    }

    /// After a compaction has met damage, RocksDB fails every write with it.
    fn failure(&self, error: rocksdb::Error) -> io::Error {
        if error.kind() == rocksdb::ErrorKind::Corruption {
            // If this is lost, the next run meets the damage again.
            _ = std::fs::File::create(self.path.join(DAMAGE_MARKER));
        }
        io::Error::other(error)
    }
}

fn remove_if_there(path: &Path) -> io::Result<()> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

fn closed() -> io::Error {
    io::Error::other("it could not be opened again after the disk had filled")
}
