//! Where each run of entries is, and each ledger's state.
//!
//! The index only ever describes synced records, and carries the journal position that it covers.
//! So it needs no log of its own: a crash takes it back to its last flush, and the journal is
//! replayed from there.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::path::Path;

use geminga_proto::versioned::check_version;
use prost::Message;
use rocksdb::{BlockBasedOptions, Cache, DB, FlushOptions, Options, WriteBatch, WriteOptions};

use super::disk::FileId;
use super::format::{Kind, Record};
use crate::LedgerId;
use crate::pb::{LedgerState, Place, Run};

pub trait Index: Send + Sync {
    /// The journal position up to which the index is complete.
    fn checkpoint(&self) -> io::Result<Option<Place>>;
    fn ledger(&self, ledger: LedgerId) -> io::Result<LedgerState>;
    /// The ledger's last run that starts at or before `entry`.
    fn run_at(&self, ledger: LedgerId, entry: u64) -> io::Result<Option<Run>>;
    /// The ledger's first run that starts after `entry`.
    fn run_after(&self, ledger: LedgerId, entry: u64) -> io::Result<Option<Run>>;
    /// The ledgers that have entries in a file. It looks at every ledger.
    fn ledgers_in(&self, file: FileId) -> io::Result<Vec<LedgerId>>;
    /// How many of a file's bytes belong to ledgers that are not deleted.
    fn live_bytes(&self, file: FileId) -> io::Result<u64>;
    /// Applies the changes and the new checkpoint together.
    fn write(&self, changes: Changes, checkpoint: Place) -> io::Result<()>;
    /// Makes what has been written durable: before returning if `wait`, otherwise soon.
    fn flush(&self, wait: bool) -> io::Result<()>;
}

/// What some journal records mean for the index.
#[derive(Default)]
pub struct Changes {
    /// A deleted ledger loses its runs, but keeps its state: its fence must outlive it.
    pub ledgers: BTreeMap<LedgerId, LedgerState>,
    pub runs: Vec<(LedgerId, Run)>,
    pub live_bytes: BTreeMap<FileId, u64>,
}

impl Changes {
    /// The ledger's state with these changes applied.
    pub fn ledger(&mut self, index: &dyn Index, ledger: LedgerId) -> io::Result<&mut LedgerState> {
        or_load(self.ledgers.entry(ledger), || index.ledger(ledger))
    }

    /// The one interpretation of a record, for new records and replayed ones alike.
    pub fn apply(
        &mut self,
        index: &dyn Index,
        record: &Record,
        place: Place,
        size: u32,
    ) -> io::Result<()> {
        let state = self.ledger(index, record.ledger)?;
        match record.kind {
            Kind::Entries => {
                let (first, count) = (record.first, record.entries.len() as u32);
                // Compaction writes old entries again, and those do not shorten the ledger.
                state.length = state.length.max(first + u64::from(count));
                *state.bytes_by_file.entry(place.file).or_default() += u64::from(size);
                self.runs.push((record.ledger, Run { first, count, place: Some(place), size }));
                *self.live(index, place.file)? += u64::from(size);
            }
            Kind::Fence => state.fenced = true,
            Kind::Delete => {
                let tombstone = LedgerState { fenced: true, deleted: true, ..Default::default() };
                for (file, bytes) in std::mem::replace(state, tombstone).bytes_by_file {
                    *self.live(index, file)? -= bytes;
                }
            }
            Kind::Mark => unreachable!("marks stay inside the journal"),
        }
        Ok(())
    }

    fn live(&mut self, index: &dyn Index, file: FileId) -> io::Result<&mut u64> {
        or_load(self.live_bytes.entry(file), || index.live_bytes(file))
    }
}

fn or_load<V>(
    entry: Entry<'_, u64, V>,
    load: impl FnOnce() -> io::Result<V>,
) -> io::Result<&mut V> {
    match entry {
        Entry::Occupied(entry) => Ok(entry.into_mut()),
        Entry::Vacant(entry) => Ok(entry.insert(load()?)),
    }
}

const FORMAT: u32 = 1;
const FORMAT_KEY: &[u8] = b"version";
const CHECKPOINT_KEY: &[u8] = b"checkpoint";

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
pub struct RocksIndex(DB);

impl RocksIndex {
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut options = Options::default();
        options.create_if_missing(true);
        options.set_write_buffer_size(16 << 20);
        options.set_keep_log_file_num(4);
        geminga_raft::keep_to_file_share(&mut options);
        // Small, as it mostly fills with blocks of tables that compaction has since replaced.
        let mut tables = BlockBasedOptions::default();
        tables.set_block_cache(&Cache::new_lru_cache(4 << 20));
        options.set_block_based_table_factory(&tables);
        let index = Self(DB::open(&options, path).map_err(io::Error::other)?);
        match index.get(FORMAT_KEY)? {
            Some(format) => {
                check_version("ledger index", format, FORMAT).map_err(io::Error::other)?
            }
            None => {
                let mut batch = WriteBatch::default();
                batch.put(FORMAT_KEY, FORMAT.encode_to_vec());
                index.write_unlogged(batch)?;
            }
        }
        Ok(index)
    }

    fn get<M: Message + Default>(&self, key: &[u8]) -> io::Result<Option<M>> {
        let stored = self.0.get_pinned(key).map_err(io::Error::other)?;
        Ok(stored.map(|stored| M::decode(&*stored)).transpose()?)
    }

    fn write_unlogged(&self, batch: WriteBatch) -> io::Result<()> {
        let mut options = WriteOptions::default();
        options.disable_wal(true);
        self.0.write_opt(batch, &options).map_err(io::Error::other)
    }
}

impl Index for RocksIndex {
    fn checkpoint(&self) -> io::Result<Option<Place>> {
        self.get(CHECKPOINT_KEY)
    }

    fn ledger(&self, ledger: LedgerId) -> io::Result<LedgerState> {
        Ok(self.get(&ledger_key(ledger))?.unwrap_or_default())
    }

    fn run_at(&self, ledger: LedgerId, entry: u64) -> io::Result<Option<Run>> {
        let mut options = rocksdb::ReadOptions::default();
        options.set_iterate_lower_bound(run_key(ledger, 0));
        let mut rows = self.0.raw_iterator_opt(options);
        rows.seek_for_prev(run_key(ledger, entry));
        rows.status().map_err(io::Error::other)?;
        Ok(rows.value().map(Run::decode).transpose()?)
    }

    fn run_after(&self, ledger: LedgerId, entry: u64) -> io::Result<Option<Run>> {
        let mut options = rocksdb::ReadOptions::default();
        options.set_iterate_upper_bound(run_key(ledger, u64::MAX));
        let mut rows = self.0.raw_iterator_opt(options);
        rows.seek(run_key(ledger, entry + 1));
        rows.status().map_err(io::Error::other)?;
        Ok(rows.value().map(Run::decode).transpose()?)
    }

    fn ledgers_in(&self, file: FileId) -> io::Result<Vec<LedgerId>> {
        let mut options = rocksdb::ReadOptions::default();
        options.set_iterate_range(ledger_key(0)..ledger_key(u64::MAX));
        let mut ledgers = Vec::new();
        for row in self.0.iterator_opt(rocksdb::IteratorMode::Start, options) {
            let (key, state) = row.map_err(io::Error::other)?;
            if LedgerState::decode(&*state)?.bytes_by_file.contains_key(&file) {
                ledgers.extend(key.last_chunk().copied().map(u64::from_be_bytes));
            }
        }
        Ok(ledgers)
    }

    fn live_bytes(&self, file: FileId) -> io::Result<u64> {
        Ok(self.get(&file_key(file))?.unwrap_or(0))
    }

    fn write(&self, changes: Changes, checkpoint: Place) -> io::Result<()> {
        let mut batch = WriteBatch::default();
        for (ledger, run) in changes.runs {
            batch.put(run_key(ledger, run.first), run.encode_to_vec());
        }
        for (ledger, state) in changes.ledgers {
            if state.deleted {
                batch.delete_range(run_key(ledger, 0), run_key(ledger, u64::MAX));
            }
            batch.put(ledger_key(ledger), state.encode_to_vec());
        }
        for (file, bytes) in changes.live_bytes {
            match bytes {
                0 => batch.delete(file_key(file)),
                _ => batch.put(file_key(file), bytes.encode_to_vec()),
            }
        }
        batch.put(CHECKPOINT_KEY, checkpoint.encode_to_vec());
        self.write_unlogged(batch)
    }

    fn flush(&self, wait: bool) -> io::Result<()> {
        let mut options = FlushOptions::default();
        options.set_wait(wait);
        self.0.flush_opt(&options).map_err(io::Error::other)
    }
}
