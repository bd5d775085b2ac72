//! The index in RocksDB.

use std::io;
use std::ops::Range;
use std::path::Path;

use geminga_proto::versioned::check_version;
use geminga_raft::Ballast;
use prost::Message;
use rocksdb::{BlockBasedOptions, Cache, DB, FlushOptions, Options, WriteBatch, WriteOptions};

use super::disk::FileId;
use super::index::{Changes, Index, LedgerRow};
use crate::LedgerId;
use crate::pb::{LedgerState, Place, Run};

const FORMAT: u32 = 1;
const FORMAT_KEY: &[u8] = b"version";
const CHECKPOINT_KEY: &[u8] = b"checkpoint";
const FLOOR_KEY: &[u8] = b"floor";

const WRITE_BUFFER_BYTES: usize = 16 << 20;
/// After a flush has run out of space, RocksDB takes writes again once the disk has room for a
/// write buffer of the size that it was opened with. That must be far less than the ballast.
const OPENING_BUFFER_BYTES: usize = 1 << 20;
/// A ledger with more runs than this is deleted as a range. That is one write, but each range slows
/// searches that pass it, so there must not be one for every small ledger.
const MAX_RUNS_DELETED_SINGLY: usize = 64;

fn ledger_key(ledger: LedgerId) -> Vec<u8> {
    [&b"L"[..], &ledger.to_be_bytes()].concat()
}

fn run_key(ledger: LedgerId, first: u64) -> Vec<u8> {
    [&b"R"[..], &ledger.to_be_bytes(), &first.to_be_bytes()].concat()
}

fn file_key(file: FileId) -> Vec<u8> {
    [&b"F"[..], &file.to_be_bytes()].concat()
}

/// One column family, so that a flush keeps a prefix of the writes, each with its checkpoint.
pub struct RocksIndex {
    db: DB,
    ballast: Ballast,
}

impl RocksIndex {
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut options = Options::default();
        options.create_if_missing(true);
        options.set_write_buffer_size(OPENING_BUFFER_BYTES);
        options.set_keep_log_file_num(4);
        geminga_raft::keep_to_file_share(&mut options);
        // Small, as it mostly fills with blocks of tables that compaction has since replaced.
        let mut tables = BlockBasedOptions::default();
        tables.set_block_cache(&Cache::new_lru_cache(4 << 20));
        options.set_block_based_table_factory(&tables);
        // Each new range has RocksDB sort all those that are in memory again.
        let options = (options.get_options_from_string("memtable_max_range_deletions=1024"))
            .map_err(io::Error::other)?;
        let ballast = Ballast::beside(path);
        let open = || {
            let db = DB::open(&options, path)?;
            db.set_options(&[("write_buffer_size", &WRITE_BUFFER_BYTES.to_string())]).map(|()| db)
        };
        let index =
            Self { db: ballast.until_it_fits(|| open().map_err(io::Error::other))?, ballast };
        match index.get(FORMAT_KEY)? {
            Some(format) => {
                check_version("ledger index", format, FORMAT).map_err(io::Error::other)?
            }
            None => index.put(FORMAT_KEY, &FORMAT)?,
        }
        Ok(index)
    }

    fn get<M: Message + Default>(&self, key: &[u8]) -> io::Result<Option<M>> {
        let stored = self.db.get_pinned(key).map_err(io::Error::other)?;
        Ok(stored.map(|stored| M::decode(&*stored)).transpose()?)
    }

    fn put(&self, key: &[u8], value: &impl Message) -> io::Result<()> {
        self.write_unlogged(|batch| {
            batch.put(key, value.encode_to_vec());
            Ok(())
        })
    }

    /// `fill` is called again if the write has to be.
    fn write_unlogged(&self, fill: impl Fn(&mut WriteBatch) -> io::Result<()>) -> io::Result<()> {
        let mut options = WriteOptions::default();
        options.disable_wal(true);
        self.ballast.until_it_fits(|| {
            let mut batch = WriteBatch::default();
            fill(&mut batch)?;
            self.db.write_opt(batch, &options).map_err(io::Error::other)
        })
    }

    fn rows(&self, keys: Range<Vec<u8>>) -> impl Iterator<Item = io::Result<Row>> {
        let mut options = rocksdb::ReadOptions::default();
        options.set_iterate_range(keys);
        let rows = self.db.iterator_opt(rocksdb::IteratorMode::Start, options);
        rows.map(|row| row.map_err(io::Error::other))
    }

    fn delete_runs(&self, ledger: LedgerId, batch: &mut WriteBatch) -> io::Result<()> {
        let keys = run_key(ledger, 0)..run_key(ledger, u64::MAX);
        let first_runs: Vec<_> =
            self.rows(keys.clone()).take(MAX_RUNS_DELETED_SINGLY + 1).collect::<io::Result<_>>()?;
        match first_runs.len() > MAX_RUNS_DELETED_SINGLY {
            true => batch.delete_range(keys.start, keys.end),
            false => first_runs.iter().for_each(|(key, _)| batch.delete(key)),
        }
        Ok(())
    }
}

type Row = (Box<[u8]>, Box<[u8]>);

impl Index for RocksIndex {
    fn checkpoint(&self) -> io::Result<Option<Place>> {
        self.get(CHECKPOINT_KEY)
    }

    fn ledger(&self, ledger: LedgerId) -> io::Result<LedgerState> {
        Ok(self.get(&ledger_key(ledger))?.unwrap_or_default())
    }

    fn ledgers_from(&self, first: LedgerId, limit: usize) -> io::Result<Vec<LedgerRow>> {
        let decode = |(key, state): Row| {
            let ledger = u64::from_be_bytes(key.last_chunk().copied().unwrap_or_default());
            (ledger, LedgerState::decode(&*state).map_err(io::Error::from))
        };
        let rows = self.rows(ledger_key(first)..ledger_key(u64::MAX));
        rows.take(limit).map(|row| row.map(decode)).collect()
    }

    fn run(&self, ledger: LedgerId, first: u64) -> io::Result<Option<Run>> {
        self.get(&run_key(ledger, first))
    }

    fn run_at(&self, ledger: LedgerId, entry: u64) -> io::Result<Option<Run>> {
        let mut options = rocksdb::ReadOptions::default();
        options.set_iterate_lower_bound(run_key(ledger, 0));
        let mut rows = self.db.raw_iterator_opt(options);
        rows.seek_for_prev(run_key(ledger, entry));
        rows.status().map_err(io::Error::other)?;
        Ok(rows.value().map(Run::decode).transpose()?)
    }

    fn run_after(&self, ledger: LedgerId, entry: u64) -> io::Result<Option<Run>> {
        let mut options = rocksdb::ReadOptions::default();
        options.set_iterate_upper_bound(run_key(ledger, u64::MAX));
        let mut rows = self.db.raw_iterator_opt(options);
        rows.seek(run_key(ledger, entry + 1));
        rows.status().map_err(io::Error::other)?;
        Ok(rows.value().map(Run::decode).transpose()?)
    }

    fn live_bytes(&self, file: FileId) -> io::Result<u64> {
        Ok(self.get(&file_key(file))?.unwrap_or(0))
    }

    fn write(&self, changes: &Changes, checkpoint: Place) -> io::Result<()> {
        let is_deleted = |ledger| changes.ledgers.get(ledger).is_some_and(|state| state.deleted);
        self.write_unlogged(|batch| {
            for (ledger, run) in changes.runs.iter().filter(|(ledger, _)| !is_deleted(ledger)) {
                batch.put(run_key(*ledger, run.first), run.encode_to_vec());
            }
            for (ledger, state) in changes.known_ledgers() {
                if state.deleted {
                    self.delete_runs(ledger, batch)?;
                }
                batch.put(ledger_key(ledger), state.encode_to_vec());
            }
            for (&file, bytes) in &changes.live_bytes {
                match bytes {
                    0 => batch.delete(file_key(file)),
                    _ => batch.put(file_key(file), bytes.encode_to_vec()),
                }
            }
            batch.put(CHECKPOINT_KEY, checkpoint.encode_to_vec());
            Ok(())
        })
    }

    fn flush(&self, wait: bool) -> io::Result<()> {
        let mut options = FlushOptions::default();
        options.set_wait(wait);
        // Each attempt writes a new table.
        self.ballast.until_it_fits(|| self.db.flush_opt(&options).map_err(io::Error::other))
    }

    fn floor(&self) -> io::Result<LedgerId> {
        Ok(self.get(FLOOR_KEY)?.unwrap_or(0))
    }

    fn set_floor(&self, floor: LedgerId) -> io::Result<()> {
        self.put(FLOOR_KEY, &floor)
    }

    fn age_fences(&self, recent: &[LedgerId], old: &[LedgerId]) -> io::Result<()> {
        let aged = LedgerState::tombstone(true).encode_to_vec();
        self.write_unlogged(|batch| {
            recent.iter().for_each(|&ledger| batch.put(ledger_key(ledger), &aged));
            old.iter().for_each(|&ledger| batch.delete(ledger_key(ledger)));
            Ok(())
        })
    }
}
