//! One run of compaction. This reads and writes; the pool of workers does the rest, a read at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use geminga_proto::transport::MAX_MESSAGE_SIZE_LIMIT;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result};
use geminga_raft::Txn;
use geminga_storage::{Log, LogIndex};

use super::driver::taken_over;
use super::{Reader, Runtime};
use crate::model::{SegmentKey, records};
use crate::quota::Payer;
use crate::segment::Stored;
use crate::segment::compaction::{
    Addition, Compacted, Copier, Deletions, Index, Latest, Sieve, Survivors, copy_of,
};

/// However much memory there is. Sorting a larger table of keys would keep a worker for seconds.
const MAX_TABLE_BYTES: usize = 256 << 20;
const MAX_BATCH_BYTES: usize = 256 << 20;
/// The room that a job starts with, which most batches fit.
const USUAL_ROOM: usize = 2 << 20;

/// How many times its stored size an index may take while it is decoded.
const INDEX_GROWTH: usize = 8;

/// The compacted log, taken over, and the record that names its current copy.
struct CompactedLog {
    log: Log,
    record: Option<records::Compaction>,
}

impl CompactedLog {
    async fn open(runtime: &Runtime, key: &SegmentKey, guard: &Txn) -> Result<Self> {
        let (storage, rollover) = (runtime.storage.clone(), runtime.settings.rollover);
        let log = Log::open(storage, key.compacted_log_prefix(), guard.clone(), rollover).await?;
        Ok(Self {
            log,
            record: runtime.catalog.read(&key.compaction_key())?.map(|(record, _)| record),
        })
    }

    /// Deletes all but the current copy: the one before it, and whatever failed runs have written.
    async fn tidied(self) -> Result<Log> {
        let Self { mut log, record } = self;
        log.keep_only(record.map_or(0..0, |it| it.first..it.index + 1)).await.map(|()| log)
    }
}

/// By the local replica. It tidies the log even without a copy, as a run may have been cut short.
pub async fn load_copy(
    runtime: &Runtime,
    key: &SegmentKey,
    guard: &Txn,
) -> Result<Option<Arc<Compacted>>> {
    let opened = CompactedLog::open(runtime, key, guard).await?;
    let Some(record) = opened.record else { return opened.tidied().await.map(|_| None) };
    let stored = opened.log.view().read_one(record.index).await?;
    let (payer, bytes) = (Payer::from(&key.topic), INDEX_GROWTH * stored.len());
    let index = runtime.workers.run(&payer, bytes, move || Index::decode(&stored)).await?;
    // Last, since readers use the copy before until this returns.
    let log = LogIndex::clone(opened.tidied().await?.view());
    Ok(Some(Arc::new(Compacted::new(record, log, index))))
}

pub struct Run {
    pub runtime: Arc<Runtime>,
    pub key: Arc<SegmentKey>,
    pub guard: Txn,
    /// The last run's copy, and then the data log.
    pub source: Reader,
    pub deletions: Deletions,
}

impl Run {
    /// After an inner error the old copy stands. After an outer one it is not known which does, and
    /// only a reload can tell.
    pub async fn finish(self) -> Result<Result<Arc<Compacted>>> {
        let (_turn, bytes) = self.runtime.workers.begin_compaction(&self.payer()).await;
        match self.write_copy(bytes).await {
            Ok(record) => self.adopt(record).await.map(Ok),
            // Or its ledgers would stay, and one of them open, which repair waits for.
            Err(error) => self.open_log().await.map(|_| Err(error)),
        }
    }

    async fn adopt(&self, record: records::Compaction) -> Result<Arc<Compacted>> {
        let txn = self.guard.clone().put(self.key.compaction_key(), record.to_stored());
        self.runtime.metadata.commit(txn).await?.map_err(|_| taken_over())?;
        let loaded = load_copy(&self.runtime, &self.key, &self.guard).await?;
        loaded.ok_or_else(|| Error::not_found("the topic was deleted"))
    }

    /// Some entries from `next` on, which it moves past them.
    async fn read(&self, next: &mut u64) -> Result<Option<Vec<Stored>>> {
        let view = &self.source.view;
        let Some(offset) = view.next(*next) else { return Ok(None) };
        let mut entries = self.source.read_from(offset).await?;
        *next = entries.last().map_or(offset, |last| last.offset) + 1;
        entries.retain(|it| !view.is_hidden(it.offset));
        Ok(Some(entries))
    }

    async fn open_log(&self) -> Result<Log> {
        CompactedLog::open(&self.runtime, &self.key, &self.guard).await?.tidied().await
    }

    fn payer(&self) -> Payer {
        Payer::from(&self.key.topic)
    }

    /// Lends `state` to the pool for one job.
    async fn work_on<S: Send + 'static, T: Send + 'static>(
        &self,
        mut state: S,
        room: usize,
        job: impl FnOnce(&mut S) -> Result<T> + Send + 'static,
    ) -> Result<(S, T)> {
        let job = move || job(&mut state).map(|result| (state, result));
        self.runtime.workers.run(&self.payer(), room, job).await
    }

    async fn find_survivors(&self, bytes: usize) -> Result<Survivors> {
        let max_batch_bytes = self.runtime.memory.work_bytes().min(MAX_BATCH_BYTES);
        let table_bytes = (bytes * 3 / 4).min(MAX_TABLE_BYTES);
        let mut sieve = Sieve::new(
            Latest::new(table_bytes, Default::default()),
            max_batch_bytes,
            self.deletions.clone(),
        );
        let mut has_more = true;
        while has_more {
            let mut next = 0;
            while let Some(entries) = self.read(&mut next).await? {
                let (mut entries, mut needed) = (VecDeque::from(entries), 0);
                while !entries.is_empty() {
                    let room = USUAL_ROOM.max(needed);
                    ((sieve, entries), needed) = self
                        .work_on((sieve, entries), room, move |(sieve, entries)| {
                            sieve.take_from(entries, room)
                        })
                        .await?;
                }
                check_size(sieve.survivors.bytes(), bytes)?;
            }
            (sieve, has_more) = self.work_on(sieve, 0, |sieve| Ok(sieve.finish_pass())).await?;
        }
        Ok(sieve.survivors)
    }

    /// Leaves the log closed, and returns the record that would make the new copy current.
    async fn write_copy(&self, bytes: usize) -> Result<records::Compaction> {
        let survivors = self.find_survivors(bytes).await?;
        let has_chunks = survivors.has_chunks;
        let mut copier =
            Copier::new(self.source.view.clone(), survivors, self.deletions.wanted.clone());
        let mut log = self.open_log().await?;
        let first = log.next_offset();
        if has_chunks {
            (copier, _) = self.make_pass(copier, Copier::find_chunks, &mut log, bytes).await?;
        }
        let (copier, copied) = self.make_pass(copier, Copier::copy, &mut log, bytes).await?;

        let room = copier.bytes();
        let index =
            self.runtime.workers.run(&self.payer(), room, move || Ok(copier.into_index())).await?;
        check_size(index.len(), 0)?;
        let record = records::Compaction {
            horizon: self.source.view.end(),
            first,
            index: log.next_offset(),
            bytes: copied,
        };
        log.append(index);
        log.close();
        while !log.is_closed() {
            log.progress().await?;
        }
        Ok(record)
    }

    /// Shows the copier every entry, and stores whatever it makes of them. Returns its size too.
    async fn make_pass(
        &self,
        mut copier: Copier,
        visit: fn(&mut Copier, Stored) -> Result<()>,
        log: &mut Log,
        bytes: usize,
    ) -> Result<(Copier, u64)> {
        copier.begin_pass();
        let (mut next, mut stored) = (0, 0);
        while let Some(entries) = self.read(&mut next).await? {
            let job =
                move |copier: &mut Copier| entries.into_iter().try_for_each(|it| visit(copier, it));
            (copier, ()) = self.work_on(copier, 0, job).await?;
            check_size(copier.bytes(), bytes)?;
            for addition in std::mem::take(&mut copier.additions) {
                let (copy, is_chunk) = match addition {
                    Addition::Ready(copy) => (copy, false),
                    Addition::Chunk(offset) => {
                        (copy_of(offset, self.source.read_one(offset).await?), true)
                    }
                };
                stored += copy.len() as u64;
                log.append(copy);
                if is_chunk {
                    confirm(log).await?;
                }
            }
            confirm(log).await?;
        }
        Ok((copier, stored))
    }
}

async fn confirm(log: &mut Log) -> Result<()> {
    while log.view().end() < log.next_offset() {
        log.progress().await?;
    }
    Ok(())
}

/// For the notes on what is kept, which become the index: one entry, held while the topic is loaded.
fn check_size(size: usize, allowed: usize) -> Result<()> {
    let limit = allowed.max(MAX_MESSAGE_SIZE_LIMIT);
    if size > limit {
        return Err(Error::invalid(format!(
            "the topic keeps too many messages to index in {limit} bytes; use more partitions"
        )));
    }
    Ok(())
}
