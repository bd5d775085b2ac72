//! One run of compaction. This reads and writes; the pool of workers does the rest, a read at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use geminga_proto::transport::MAX_MESSAGE_SIZE_LIMIT;
use geminga_proto::unacked::Unacked;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result};
use geminga_raft::Txn;
use geminga_storage::{Log, LogView};

use super::Compacted;
use super::copier::{Addition, Copier, copy_of};
use super::copy::CompactedLog;
use super::deletions::Deletions;
use super::sieve::{Sieve, Stored, Survivors};
use crate::broker::{Broker, SegmentKey};
use crate::memory::Payer;
use crate::records;
use crate::segment::chunk_reader::read_stored;
use crate::segment::chunks::EarlyChunks;

/// However much memory there is. Sorting a larger table of keys would keep a worker for seconds.
const MAX_TABLE_BYTES: usize = 256 << 20;
const MAX_BATCH_BYTES: usize = 256 << 20;
/// The room that a job starts with, which most batches fit.
const USUAL_ROOM: usize = 2 << 20;

/// What is compacted: the last run's copy, and then the data log.
pub struct Source {
    pub data: LogView,
    pub early: EarlyChunks,
    pub previous: Option<Arc<Compacted>>,
}

impl Source {
    /// Some entries from `next` on, which it moves past them.
    async fn read(&self, next: &mut u64) -> Result<Option<Vec<Stored>>> {
        let copied = self.previous.as_ref().map(|it| (it, it.next_kept(*next)));
        let entries: Vec<_> = match copied {
            Some((previous, offset)) if offset < previous.horizon => previous.read(offset).await?,
            _ => {
                let from =
                    self.data.start().max(*next).max(copied.map_or(0, |(_, horizon)| horizon));
                let offset = self.early.skip(from..self.data.end());
                if offset >= self.data.end() {
                    return Ok(None);
                }
                let entries = self.data.read(offset..self.data.end()).await?;
                (offset..)
                    .zip(entries)
                    .map(|(at, stored)| (at, stored, Unacked::default()))
                    .collect()
            }
        };
        *next = entries.last().map_or(*next, |(last, ..)| *last) + 1;
        Ok(Some(entries))
    }
}

pub struct Run {
    pub broker: Arc<Broker>,
    pub key: SegmentKey,
    pub guard: Txn,
    pub source: Arc<Source>,
    pub deletions: Deletions,
}

impl Run {
    /// After an outer error the old copy stands. After an inner one, it is not known which does.
    pub async fn finish(self) -> Result<Result<Compacted>> {
        let (_turn, bytes) = self.broker.workers.begin_compaction(&self.payer()).await;
        match self.write_copy(bytes).await {
            Ok(record) => Ok(self.adopt(record).await),
            // Or its ledgers would stay, and one of them open, which repair waits for.
            Err(error) => match self.open_log().await {
                Ok(_) => Err(error),
                Err(error) => Ok(Err(error)),
            },
        }
    }

    async fn adopt(&self, record: records::Compaction) -> Result<Compacted> {
        let txn = self.guard.clone().put(self.key.compaction_key(), record.to_stored());
        let outcome = self.broker.metadata.commit(txn).await?;
        outcome.map_err(|_| Error::unavailable("another owner has taken over"))?;
        let loaded = Compacted::load(&self.broker, &self.key, &self.guard).await?;
        loaded.ok_or_else(|| Error::not_found("the topic was deleted"))
    }

    async fn open_log(&self) -> Result<Log> {
        CompactedLog::open(&self.broker, &self.key, &self.guard).await?.tidied().await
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
        self.broker.workers.run(&self.payer(), room, job).await
    }

    async fn find_survivors(&self, bytes: usize) -> Result<Survivors> {
        let max_batch_bytes = self.broker.memory.work_bytes().min(MAX_BATCH_BYTES);
        let table_bytes = (bytes * 3 / 4).min(MAX_TABLE_BYTES);
        let mut sieve = Sieve::new(table_bytes, max_batch_bytes, self.deletions.clone());
        let mut has_more = true;
        while has_more {
            let mut next = 0;
            while let Some(entries) = self.source.read(&mut next).await? {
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
        let mut copier = Copier::new(self.source.clone(), survivors, self.deletions.wanted.clone());
        let mut log = self.open_log().await?;
        let first = log.next_offset();
        if has_chunks {
            copier = self.make_pass(copier, Copier::find_chunks, &mut log, bytes).await?;
        }
        let copier = self.make_pass(copier, Copier::copy, &mut log, bytes).await?;

        let room = copier.bytes();
        let index =
            self.broker.workers.run(&self.payer(), room, move || Ok(copier.into_index())).await?;
        check_size(index.len(), 0)?;
        let record = records::Compaction {
            horizon: self.source.data.end(),
            first,
            index: log.next_offset(),
        };
        log.append(index);
        log.close();
        while !log.is_closed() {
            log.progress().await?;
        }
        Ok(record)
    }

    /// Shows the copier every entry, and stores whatever it makes of them.
    async fn make_pass(
        &self,
        mut copier: Copier,
        visit: fn(&mut Copier, Stored) -> Result<()>,
        log: &mut Log,
        bytes: usize,
    ) -> Result<Copier> {
        copier.begin_pass();
        let mut next = 0;
        while let Some(entries) = self.source.read(&mut next).await? {
            let job =
                move |copier: &mut Copier| entries.into_iter().try_for_each(|it| visit(copier, it));
            (copier, ()) = self.work_on(copier, 0, job).await?;
            check_size(copier.bytes(), bytes)?;
            for addition in std::mem::take(&mut copier.additions) {
                match addition {
                    Addition::Ready(copy) => log.append(copy),
                    Addition::Chunk(offset) => {
                        let Source { data, previous, .. } = &*self.source;
                        log.append(copy_of(
                            offset,
                            read_stored(data, previous.as_deref(), offset).await?,
                        ));
                        confirm(log).await?;
                    }
                }
            }
            confirm(log).await?;
        }
        Ok(copier)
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
