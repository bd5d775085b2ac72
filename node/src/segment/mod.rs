//! A loaded segment. One task owns it and runs every operation in turn, so none needs a lock.
//!
//! This and `broker` are one layer, the core: the broker loads segments, and they use its catalog
//! and its cache. The front ends depend on the core, and never the other way.

mod access;
mod acks;
mod awaited_log;
mod chunk_reader;
mod chunks;
mod closed;
mod closing;
mod compaction;
mod consumer;
mod cursor;
mod delivery;
mod dispatcher;
mod envelope;
mod handle;
mod inspect;
mod last_publish;
mod lineage;
mod load;
mod marks;
mod measure;
mod policy;
mod producer;
mod publish;
mod resuming;
mod route;
mod search;
mod state;
mod subscription;
mod task;
mod traffic;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, OptionFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use geminga_proto::v1::Policies;
use geminga_proto::{Error, Result, unix_millis};
use geminga_raft::{Stat, Txn};
use tokio::sync::oneshot;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};

pub use closed::{ClosedSegment, Inspection};
pub use consumer::{Ack, Consumer, ConsumerOptions, Delivery, Event};
pub use handle::{Attachment, ClientInfo, SegmentHandle, WeakHandle};
pub use inspect::Report;
pub use policy::has_work;
pub use producer::{Producer, ProducerOptions, Published, Receipt, Resume};
pub use route::Routing;
pub use search::Target;
pub use traffic::{LATENCY_BUCKETS, Totals};

use crate::broker::{Broker, SegmentKey};
use crate::records;
use crate::time::ago;
use access::{AttachedProducer, Candidate};
use awaited_log::AwaitedLog;
use chunks::Chunks;
use closing::Closing;
use compaction::Compaction;
use last_publish::LastPublish;
use lineage::Lineage;
use marks::{Extent, Marks};
use measure::LastMeasured;
use state::Snapshots;
use subscription::Subscription;
use task::{Inbox, Request};
use traffic::Traffic;

const TICK: Duration = Duration::from_secs(1);
const JOBS_PER_TURN: usize = 256;

/// Work for the segment's task.
type Job = Box<dyn FnOnce(&mut Segment) + Send>;

pub struct Segment {
    broker: Arc<Broker>,
    key: SegmentKey,
    /// Names this load in the cache.
    number: u64,
    /// The conditions that prove ownership, for every metadata write.
    guard: Txn,
    /// A non-persistent topic's: its logs store nothing, and its entries live in the cache.
    is_volatile: bool,
    record: records::Segment,
    created_at: u64,
    last_publish: LastPublish,
    /// When a client last used it, by the wall clock, and whether one has since it was loaded.
    active_at: u64,
    was_used: bool,
    last_measured: LastMeasured,
    /// As of the last tick or attachment.
    policies: Policies,
    lineage: Lineage,

    data: AwaitedLog,
    /// Of the data log, counting unconfirmed entries.
    appended: Extent,
    end_at_load: u64,
    /// Never goes back, even if the clock does.
    broker_time: u64,
    /// Cursors and the producer table, so that acks cause no Raft traffic.
    state: AwaitedLog,
    snapshots: Snapshots,
    compaction: Compaction,

    marks: Marks,
    chunks: Chunks,
    producers: HashMap<Arc<str>, AttachedProducer>,
    waiting_producers: VecDeque<Candidate>,
    is_terminating: bool,
    over_quota: Option<Error>,

    subscriptions: HashMap<Arc<str>, Subscription>,
    /// Those with consumers, so that a publish costs nothing for the others.
    attended: BTreeSet<Arc<str>>,
    /// A new subscription's generation.
    first_generation: u64,
    /// When the next delayed entry falls due, by the wall clock.
    next_due: Option<u64>,
    traffic: Traffic,

    /// Reads and metadata writes in progress: about one for each subscription and attachment.
    background: FuturesUnordered<BoxFuture<'static, Job>>,
    metadata_writes: usize,
    /// Ends once the latest of them has its place in the order.
    last_write_submitted: Option<oneshot::Receiver<()>>,
    is_enforcing: bool,
    /// Requests wait for the policies' first verdict, as much may have expired while it was closed.
    is_starting: bool,
    ending: Option<Ending>,
}

enum Ending {
    Closing(Closing),
    Failed(Error),
}

impl Segment {
    /// Serves until the segment is closed or fails.
    async fn run(&mut self, inbox: &mut Inbox) -> Result<Closing> {
        let mut ticks = interval_at(Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.tidy_chunks();
        self.follow_layout();
        self.note_all_drained();
        self.enforce_policies();
        self.is_starting = self.is_enforcing;
        loop {
            let due_in =
                self.next_due.map(|due| Duration::from_millis(due.saturating_sub(unix_millis())));
            tokio::select! {
                Some(first) = inbox.next(), if self.ending.is_none() && !self.is_starting => self.take_requests(first, inbox),
                Some(job) = self.background.next() => if self.ending.is_none() { job(self) },
                confirmed = self.data.log.progress() => self.on_entries_confirmed(confirmed?),
                confirmed = self.state.log.progress() => drop(confirmed?),
                _ = ticks.tick() => self.on_tick(),
                () = async { sleep(due_in.unwrap_or_default().min(TICK)).await }, if due_in.is_some() => self.dispatch_all(),
            }
            while let Some(job) = self.data.next_ready().or_else(|| self.state.next_ready()) {
                job(self);
            }

            let is_closed = self.data.log.is_closed() && self.state.log.is_closed();
            match self.ending.take_if(|ending| is_closed || matches!(ending, Ending::Failed(_))) {
                Some(Ending::Failed(error)) => return Err(error),
                Some(Ending::Closing(closing)) => return self.release().await.map(|()| closing),
                None => {}
            }
        }
    }

    /// Those that come after a close stay in the inbox.
    fn take_requests(&mut self, first: Request, inbox: &mut Inbox) {
        let (now, mut next) = (unix_millis(), Some(first));
        for taken in 1.. {
            let Some(Request { job, is_use }) = next else { break };
            if is_use {
                (self.active_at, self.was_used) = (now, true);
            }
            job(self);
            next = (self.ending.is_none() && taken < JOBS_PER_TURN)
                .then(|| inbox.try_next())
                .flatten();
        }
    }

    /// Drops the segment. Its next load recovers whatever was stored.
    fn fail(&mut self, error: Error) {
        self.ending = Some(Ending::Failed(error));
    }

    fn on_tick(&mut self) {
        let closing_since = match self.ending {
            Some(Ending::Closing(Closing { since, .. })) => Some(since),
            _ => None,
        };
        let limit = self.broker.settings.write_timeout;
        let waits = [self.data.waiting_since(), self.state.waiting_since(), closing_since];
        if waits.into_iter().flatten().any(|since| since.elapsed() >= limit) {
            let message = format!("no quorum of nodes confirmed a write within {limit:?}");
            return self.fail(Error::unavailable(message));
        }
        if self.ending.is_none() {
            self.expire_marks();
            self.subscriptions.retain(|_, subscription| !subscription.is_abandoned());
            self.traffic.tick();
            self.tidy_chunks();
            self.subscriptions.values_mut().for_each(|subscription| subscription.traffic.tick());
            self.give_up_windows_if_scarce();
            if self.is_in_use() {
                self.active_at = unix_millis();
            }
            match self.refresh_policies() {
                Ok(()) => {
                    self.note_all_drained();
                    self.enforce_policies();
                }
                Err(error) => self.fail(error),
            }
        }
    }

    fn tidy_chunks(&mut self) {
        let log = self.data.log.view();
        self.chunks.expire(ago(self.broker.settings.chunk_expiry), log.stored_from());
        for subscription in self.subscriptions.values_mut() {
            self.chunks.early.advance(&mut subscription.cursor, log.end());
        }
    }

    fn require_storage(&self) -> Result<()> {
        if self.is_volatile { Err(stores_nothing()) } else { Ok(()) }
    }

    fn require_room(&self) -> Result<()> {
        if self.is_volatile { Ok(()) } else { self.broker.storage.check_room() }
    }

    /// Commits a transaction that starts with the guard, after those issued before it. If that
    /// fails, so does the segment.
    fn write_metadata(&mut self, txn: Txn, then: impl FnOnce(&mut Self, Stat) + Send + 'static) {
        let metadata = self.broker.metadata.clone();
        self.metadata_writes += 1;
        let (submitted, next) = oneshot::channel();
        let previous = self.last_write_submitted.replace(next);
        let commit = async move {
            OptionFuture::from(previous).await;
            let outcome = metadata.submit(txn).await?;
            drop(submitted);
            outcome.await
        };
        self.in_background(commit, |segment, outcome| {
            segment.metadata_writes -= 1;
            match outcome {
                Ok(Ok(stat)) => then(segment, stat),
                Ok(Err(_)) => segment.fail(Error::unavailable("another owner has taken over")),
                Err(error) => segment.fail(error),
            }
        });
    }

    /// Runs `work` without holding up the segment, then hands its outcome to `then`.
    fn in_background<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = T> + Send + 'static,
        then: impl FnOnce(&mut Self, T) + Send + 'static,
    ) {
        let job = work.map(|outcome| Box::new(|segment: &mut Self| then(segment, outcome)) as Job);
        self.background.push(job.boxed());
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        self.broker.cache.forget(self.number);
    }
}

fn stores_nothing() -> Error {
    Error::invalid("a non-persistent topic stores no messages")
}
