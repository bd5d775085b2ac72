//! The Raft log and vote.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;

use openraft::storage::{IOFlushed, LogState, RaftLogReader, RaftLogStorage};
use parking_lot::Mutex;
use prost::Message;
use rocksdb::{Direction, IteratorMode, WriteBatch};
use tokio::sync::mpsc;

use super::{Db, LOG, META, Open, Shared};
use crate::pb;
use crate::store::convert::{Entry, LogId, Types, Vote};

pub(super) const VOTE: &[u8] = b"vote";
pub(super) const PURGED: &[u8] = b"purged";
/// Replication reads stop growing at this size.
const REPLICATION_BATCH_BYTES: usize = 2 << 20;
const MAX_UNSYNCED_APPENDS: usize = 1024;

pub struct LogStore {
    reader: LogReader,
    /// Appends that are written, and wait for one sync to cover them all.
    unsynced: mpsc::Sender<IOFlushed<Types>>,
    /// After `unsynced`, whose closing is what ends the thread.
    _syncer: JoinOnDrop,
}

/// So that the thread never closes the database after its owner believes that done.
struct JoinOnDrop(Option<JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        self.0.take().map(JoinHandle::join);
    }
}

#[derive(Clone)]
pub struct LogReader {
    db: Db,
    /// Replication reads the vote around every batch, so it is kept in memory.
    vote: Arc<Mutex<Option<Vote>>>,
}

impl LogStore {
    pub(super) fn new(db: Db) -> io::Result<Self> {
        // Reading every row checks its checksum now, before this node votes on the strength of it.
        for family in [META, LOG] {
            db.rocks().with(|open| {
                let mut rows = open.iterator_cf(open.family(family), IteratorMode::Start);
                rows.try_for_each(|row| row.map(drop)).map_err(io::Error::other)
            })?;
        }
        let vote = db.get::<pb::Ballot>(META, VOTE)?.map(Vote::from);
        let (unsynced, waiting) = mpsc::channel(MAX_UNSYNCED_APPENDS);
        let weak = Arc::downgrade(&db.0);
        let syncer = std::thread::Builder::new()
            .name("raft-sync".into())
            .spawn(|| sync_log(weak, waiting))?;
        Ok(Self {
            reader: LogReader { db, vote: Arc::new(Mutex::new(vote)) },
            unsynced,
            _syncer: JoinOnDrop(Some(syncer)),
        })
    }
}

fn sync_log(db: Weak<Shared>, mut waiting: mpsc::Receiver<IOFlushed<Types>>) {
    let mut group = Vec::new();
    while waiting.blocking_recv_many(&mut group, MAX_UNSYNCED_APPENDS) > 0 {
        let Some(db) = db.upgrade() else { return };
        let result = Db(db).sync().map_err(|error| error.to_string());
        for append in group.drain(..) {
            append.io_completed(result.clone().map_err(io::Error::other));
        }
    }
}

impl LogReader {
    /// Reads `start..end`, stopping after the entry that brings the total to `max_bytes`.
    async fn read(&self, start: u64, end: u64, max_bytes: usize) -> io::Result<Vec<Entry>> {
        let read = move |open: &Open| {
            let first = start.to_be_bytes();
            let mut entries = Vec::new();
            let mut bytes = 0;
            let rows =
                open.iterator_cf(open.family(LOG), IteratorMode::From(&first, Direction::Forward));
            for row in rows {
                let (index, stored) = row.map_err(io::Error::other)?;
                if *index >= end.to_be_bytes()[..] || bytes >= max_bytes {
                    break;
                }
                bytes += stored.len();
                entries.push(pb::Entry::decode(&*stored)?.into_raft()?);
            }
            Ok(entries)
        };
        self.db.run(move |db| db.rocks().with(read)).await
    }
}

impl RaftLogReader<Types> for LogReader {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let start = match range.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(&index) => index + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&index) => index.saturating_add(1),
            Bound::Excluded(&index) => index,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start, end, usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start, end, REPLICATION_BATCH_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(*self.vote.lock())
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = LogReader;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let read = |db: &Db| {
            let purged = db.get::<pb::LogId>(META, PURGED)?;
            let last_row = db.rocks().with(|open| {
                let mut rows = open.iterator_cf(open.family(LOG), IteratorMode::End);
                rows.next().transpose().map_err(io::Error::other)
            })?;
            let last = match last_row {
                Some((_, stored)) => pb::Entry::decode(&*stored)?.id,
                None => purged,
            };
            Ok(LogState {
                last_purged_log_id: purged.map(LogId::from),
                last_log_id: last.map(LogId::from),
            })
        };
        self.reader.db.run(read).await
    }

    async fn get_log_reader(&mut self) -> LogReader {
        self.reader.clone()
    }

    async fn save_vote(&mut self, &vote: &Vote) -> io::Result<()> {
        self.reader.db.run(move |db| db.put_synced(META, VOTE, &pb::Ballot::from(vote))).await?;
        *self.reader.vote.lock() = Some(vote);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let rows: Vec<_> = (entries.into_iter())
            .map(|entry| (entry.log_id.index.to_be_bytes(), pb::Entry::from(entry).encode_to_vec()))
            .collect();
        let fill = move |open: &Open, batch: &mut WriteBatch| {
            rows.iter().for_each(|(index, stored)| batch.put_cf(open.family(LOG), index, stored));
        };
        self.reader.db.write(fill).await?;
        (self.unsynced.send(flushed).await)
            .map_err(|_| io::Error::other("the Raft log's thread has ended"))
    }

    async fn truncate_after(&mut self, kept: Option<LogId>) -> io::Result<()> {
        let first_removed = kept.map_or(0, |id| id.index + 1);
        let fill = move |open: &Open, batch: &mut WriteBatch| {
            let log = open.family(LOG);
            batch.delete_range_cf(log, first_removed.to_be_bytes(), u64::MAX.to_be_bytes());
        };
        self.reader.db.run(move |db| db.write_synced(fill)).await
    }

    async fn purge(&mut self, upto: LogId) -> io::Result<()> {
        let fill = move |open: &Open, batch: &mut WriteBatch| {
            batch.put_cf(open.family(META), PURGED, pb::LogId::from(upto).encode_to_vec());
            let first_kept = (upto.index + 1).to_be_bytes();
            batch.delete_range_cf(open.family(LOG), 0u64.to_be_bytes(), first_kept);
        };
        self.reader.db.write(fill).await
    }
}
