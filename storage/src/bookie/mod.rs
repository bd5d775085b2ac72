//! This node's ledger storage: payloads written once to journal files, and an index in RocksDB.

pub(crate) mod committer;
pub(crate) mod disk;
mod format;
pub(crate) mod index;
mod journal;
mod request;
pub(crate) mod store;
#[cfg(test)]
mod tests;

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use geminga_proto::{Error, ErrorKind, Result};
use geminga_raft::{DataDir, blocking};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};

pub(crate) use request::{Op, Refusal, Reply, Request};

use crate::LedgerId;
use committer::Committer;
use disk::Directory;
use index::RocksIndex;
use store::Store;

const FILE_BYTES: u64 = 128 << 20;
/// A group stops growing here, which bounds the write buffer and the wait for one sync.
const GROUP_BYTES: usize = 8 << 20;
/// The current file is ended early, to be compacted, once it is this long and mostly dead.
const EARLY_ROLL_BYTES: u64 = 4 << 20;
const CONCURRENT_READS: usize = 16;

enum Job {
    /// The permit is the request's share of its sender's budget, which is what bounds the queue.
    Write(Request, oneshot::Sender<Reply>, Option<OwnedSemaphorePermit>),
    Roll(oneshot::Sender<()>),
}

/// A handle to the bookie. Its thread ends when the last handle is dropped.
#[derive(Clone)]
pub struct Bookie {
    store: Store,
    jobs: mpsc::UnboundedSender<Job>,
    reads: Arc<Semaphore>,
    failure: watch::Receiver<Option<Error>>,
}

impl Bookie {
    /// Opens the bookie in `dir`, replaying its journal.
    pub async fn open(dir: Arc<DataDir>) -> Result<Self> {
        blocking(move || {
            let (journal, index) = (dir.store("journal")?, dir.store("index")?);
            let start = || {
                let index = Arc::new(RocksIndex::open(&index)?);
                Self::start(Store { disk: Arc::new(Directory(journal)), index })
            };
            start().map_err(|error| storage_error(error).context("cannot open the bookie"))
        })
        .await
    }

    fn start(store: Store) -> io::Result<Self> {
        let committer = Committer::recover(store.clone(), Box::new(rand::random), FILE_BYTES)?;
        let (jobs, queue) = mpsc::unbounded_channel();
        let (report, failure) = watch::channel(None);
        std::thread::Builder::new().name("bookie".into()).spawn(move || {
            // No retry: a later sync could succeed although the kernel has dropped these pages.
            if let Err(error) = commit_jobs(committer, queue) {
                report.send_replace(Some(storage_error(error).context("the bookie has stopped")));
            }
        })?;
        Ok(Self { store, jobs, reads: Arc::new(Semaphore::new(CONCURRENT_READS)), failure })
    }

    /// Returns if a write or sync fails. The bookie then answers nothing, and the node must stop.
    pub async fn failure(&self) -> Error {
        let mut failure = self.failure.clone();
        let reported = failure.wait_for(Option::is_some).await.ok().and_then(|error| error.clone());
        reported.unwrap_or_else(|| Error::internal("the bookie's thread has ended"))
    }

    /// Queues a request at once. Requests are carried out in the order queued.
    pub(crate) fn submit(
        &self,
        request: Request,
        permit: Option<OwnedSemaphorePermit>,
    ) -> oneshot::Receiver<Reply> {
        let (sender, reply) = oneshot::channel();
        _ = self.jobs.send(Job::Write(request, sender, permit));
        reply
    }

    /// At least one entry from the start of `range`, and about a frame's worth at most.
    pub(crate) async fn read(&self, ledger: LedgerId, range: Range<u64>) -> Result<Vec<Bytes>> {
        let _turn = self.reads.acquire().await;
        metrics::counter!("geminga_bookie_reads_total").increment(1);
        let (store, first) = (self.store.clone(), range.start);
        match blocking(move || store.read(ledger, range)).await {
            Ok(entries) if entries.is_empty() => {
                Err(Error::new(ErrorKind::NotFound, format!("it has no entry {ledger}:{first}")))
            }
            Ok(entries) => Ok(entries),
            Err(error) => {
                tracing::error!(ledger, entry = first, %error, "cannot read an entry");
                metrics::counter!("geminga_bookie_read_errors_total").increment(1);
                Err(storage_error(error))
            }
        }
    }

    pub(crate) async fn length(&self, ledger: LedgerId) -> Result<u64> {
        let _turn = self.reads.acquire().await;
        let index = self.store.index.clone();
        blocking(move || index.ledger(ledger))
            .await
            .map(|state| state.length)
            .map_err(storage_error)
    }

    /// Rewrites and removes the files that are mostly dead.
    pub(crate) async fn compact(&self) -> Result<()> {
        let bookie = self.clone();
        blocking(move || bookie.compact_blocking()).await.map_err(storage_error)
    }

    fn compact_blocking(&self) -> io::Result<()> {
        let stopped = |_| io::Error::other("the bookie has stopped");
        let current = self.store.index.checkpoint()?.unwrap_or_default().file;
        if self.store.is_worth_compacting(current, EARLY_ROLL_BYTES)? {
            let (sender, rolled) = oneshot::channel();
            _ = self.jobs.send(Job::Roll(sender));
            rolled.blocking_recv().map_err(stopped)?;
        }
        let commit = |moves: Vec<Request>| {
            let replies: Vec<_> = moves.into_iter().map(|run| self.submit(run, None)).collect();
            // A refusal means that the ledger has been deleted since, and needs no copy.
            replies
                .into_iter()
                .try_for_each(|reply| reply.blocking_recv().map(drop).map_err(stopped))
        };
        // One damaged file must not keep the others' space from returning.
        let mut outcome = Ok(());
        for file in self.store.ended_files()? {
            if self.store.is_worth_compacting(file, 0)? {
                outcome = outcome.and(self.store.compact(file, commit));
            }
        }
        outcome
    }
}

/// Group commit without a timer: whatever queued during one sync shares the next.
fn commit_jobs(
    mut committer: Committer,
    mut queue: mpsc::UnboundedReceiver<Job>,
) -> io::Result<()> {
    while let Some(first) = queue.blocking_recv() {
        let (mut requests, mut waiters, mut bytes) = (Vec::new(), Vec::new(), 0);
        let mut next = Some(first);
        while let Some(job) = next {
            match job {
                Job::Write(request, reply, permit) => {
                    bytes += request.weight();
                    requests.push(request);
                    waiters.push((reply, permit));
                }
                Job::Roll(done) => _ = done.send(committer.roll()?),
            }
            next = (bytes < GROUP_BYTES).then(|| queue.try_recv().ok()).flatten();
        }
        let started = Instant::now();
        let replies = committer.commit(requests)?;
        metrics::histogram!("geminga_bookie_commit_seconds").record(started.elapsed());
        for ((waiter, _permit), reply) in waiters.into_iter().zip(replies) {
            _ = waiter.send(reply);
        }
    }
    Ok(())
}

fn storage_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::InvalidData => Error::corrupt(error.to_string()),
        _ => Error::internal(error.to_string()),
    }
}
