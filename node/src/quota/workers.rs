//! The one pool for work whose size a user decides: decompressing, parsing, compacting and scanning.
//!
//! Its threads are its own, so neither the async runtime nor a disk write ever waits behind that
//! work. A job cannot be stopped once it runs, so each must be bounded before it is given here, and
//! longer work is cut into jobs.
//!
//! Whoever needs several things takes them in this order, and never two of a kind: a turn to scan or
//! to compact, then room, then a thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use bytes::Bytes;
use geminga_client::Runner;
use geminga_proto::{Error, Result, TopicName};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::share::{Loan, Payer, Share};
use super::{Account, Memory};

/// A job that needs no more than this does not wait for room, as so few run at once.
const SMALL_JOB_BYTES: usize = 4 << 20;
const SCANS_AT_ONCE: usize = 8;
const COMPACTIONS_AT_ONCE: usize = 4;
/// Parsers recurse as deeply as their input nests. Only what is used of a stack takes memory.
const STACK_BYTES: usize = 64 << 20;
/// How long a client may take over a result before it counts as that client's alone.
const HAND_OVER_TIME: Duration = Duration::from_secs(3);

type Job = Box<dyn FnOnce() + Send>;

#[derive(Clone)]
pub struct Workers {
    /// Queues a job. No more are queued than there are threads.
    jobs: Arc<dyn Fn(Job) + Send + Sync>,
    threads: Share,
    room: Share,
    scans: Share,
    compactions: Share,
    memory: Memory,
}

/// Memory that is set aside for one job and its result.
pub struct Room(Option<Loan>);

impl Workers {
    /// The threads end once this and its clones are dropped.
    pub fn start(memory: Memory) -> io::Result<Self> {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        // At least two, so that one is left when a tenant has its part.
        let count = (cores / 2).min(memory.work_bytes() / SMALL_JOB_BYTES / 4).max(2);
        let (jobs, queue) = mpsc::channel::<Job>();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..count {
            let queue = queue.clone();
            let serve =
                move || std::iter::from_fn(|| queue.lock().recv().ok()).for_each(|job| job());
            thread::Builder::new().name("worker".into()).stack_size(STACK_BYTES).spawn(serve)?;
        }
        Ok(Self::new(Arc::new(move |job| _ = jobs.send(job)), count, memory))
    }

    /// Runs each job on the spot, so that a simulated node needs no thread.
    #[cfg(test)]
    pub fn without_threads(memory: Memory) -> Self {
        Self::new(Arc::new(|job| job()), 2, memory)
    }

    fn new(jobs: Arc<dyn Fn(Job) + Send + Sync>, threads: usize, memory: Memory) -> Self {
        Self {
            jobs,
            threads: Share::new(threads),
            room: Share::new(memory.work_bytes()),
            scans: Share::new(SCANS_AT_ONCE),
            compactions: Share::new(COMPACTIONS_AT_ONCE),
            memory,
        }
    }

    /// Runs a job that takes up to `bytes` of memory. If the future is dropped, a job that has not
    /// begun never does.
    pub async fn run<T: Send + 'static>(
        &self,
        payer: &Payer,
        bytes: usize,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_keeping_room(payer, bytes, job).await.map(|(result, _)| result)
    }

    /// For a job whose result is large.
    pub async fn run_keeping_room<T: Send + 'static>(
        &self,
        payer: &Payer,
        bytes: usize,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<(T, Room)> {
        let room = self.reserve(payer, bytes).await;
        let turn = self.threads.borrow(payer, 1).await;
        let (reply, outcome) = oneshot::channel();
        // The job holds both, since it runs on even if its caller leaves.
        let job = move || {
            let result = catch_unwind(AssertUnwindSafe(job));
            metrics::counter!("geminga_work_jobs_total").increment(1);
            _ = result.map(|result| reply.send(result.map(|value| (value, room))));
            drop(turn);
        };
        (self.jobs)(Box::new(job));
        outcome.await.unwrap_or_else(|_| Err(Error::internal("a job failed; see the node's log")))
    }

    /// For the SDK, when it consumes on a client's behalf.
    pub fn runner_for(&self, topic: &TopicName) -> Runner {
        let (workers, payer) = (self.clone(), Payer::from(topic));
        Arc::new(move |bytes, job| {
            let (workers, payer) = (workers.clone(), payer.clone());
            let job = move || {
                job();
                Ok(())
            };
            Box::pin(async move { _ = workers.run(&payer, bytes, job).await })
        })
    }

    /// Room that is needed for a moment. More than there is gets all of it, and so runs alone.
    pub async fn reserve(&self, payer: &Payer, bytes: usize) -> Room {
        Room(if bytes > SMALL_JOB_BYTES {
            Some(self.room.borrow(payer, bytes).await)
        } else {
            None
        })
    }

    /// A turn to look through a log or many topics, a piece at a time, for however long it takes.
    pub async fn begin_scan(&self, payer: &Payer) -> Loan {
        self.scans.borrow(payer, 1).await
    }

    /// A turn to compact, and the bytes that it may hold throughout.
    pub async fn begin_compaction(&self, payer: &Payer) -> (Loan, usize) {
        let bytes = self.memory.compaction_bytes() / COMPACTIONS_AT_ONCE;
        (self.compactions.borrow(payer, 1).await, bytes)
    }

    pub fn record_metrics(&self) {
        metrics::gauge!("geminga_work_bytes").set(self.room.lent() as f64);
        metrics::gauge!("geminga_compactions_running").set(self.compactions.lent() as f64);
    }
}

impl Room {
    /// For a result that keeps `held` bytes in memory until a client has taken it. It stays in this
    /// room for a moment, so that results are made no faster than they are taken. Then it is charged
    /// to the client's connection, which is closed if many are as slow.
    pub fn hand_over(self, bytes: Bytes, held: usize, account: &Account) -> Bytes {
        let (_on_drop, mut dropped) = oneshot::channel();
        let account = account.clone();
        tokio::spawn(async move {
            if let Some(mut loan) = self.0 {
                loan.shrink_to(held);
                if tokio::time::timeout(HAND_OVER_TIME, &mut dropped).await.is_ok() {
                    return;
                }
            }
            let _charge = account.charge(held);
            _ = dropped.await;
        });
        Bytes::from_owner(HandedOver { bytes, _on_drop })
    }
}

struct HandedOver {
    bytes: Bytes,
    _on_drop: oneshot::Sender<()>,
}

impl AsRef<[u8]> for HandedOver {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn payer(topic: &str) -> Payer {
        Payer::from(&topic.parse::<TopicName>().unwrap())
    }

    #[tokio::test]
    async fn a_tenant_whose_jobs_never_end_holds_up_no_other() {
        let workers = Workers::start(Memory::new(Some(1 << 30))).unwrap();
        let gate = Arc::new(std::sync::OnceLock::new());
        let stuck = (0..20).map(|number| {
            let (workers, gate) = (workers.clone(), gate.clone());
            let job = move || Ok(*gate.wait());
            async move { workers.run(&payer(&format!("a/n/{number}")), 20 << 20, job).await }
        });
        let mut stuck = futures::future::try_join_all(stuck);
        assert!((&mut stuck).now_or_never().is_none());
        assert_eq!(workers.room.lent(), 80 << 20);
        assert_eq!(workers.run(&payer("b/n/t"), 20 << 20, || Ok(7)).await, Ok(7));
        gate.set(1).unwrap();
        assert_eq!(stuck.await, Ok(vec![1; 20]));
    }

    #[tokio::test]
    async fn a_job_that_panics_fails_alone_and_keeps_nothing() {
        let (workers, payer) = (Workers::start(Memory::new(Some(1 << 30))).unwrap(), payer("t"));
        for _ in 0..20 {
            let outcome: Result<()> = workers.run(&payer, usize::MAX, || panic!("a bug")).await;
            assert_eq!(outcome.unwrap_err().kind(), geminga_proto::ErrorKind::Internal);
        }
        assert_eq!(workers.run(&payer, usize::MAX, || Ok(7)).await, Ok(7));
    }
}
