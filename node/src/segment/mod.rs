//! A loaded segment. One task owns it and runs every operation in turn, so none needs a lock.

mod awaited_log;
mod consumer;
mod cursor;
mod envelope;
mod handle;
mod load;
mod marks;
mod producer;
mod publish;
mod retention;
mod state;
mod subscription;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use geminga_proto::{Error, Result, unix_millis};
use geminga_raft::Txn;
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

pub use consumer::{Ack, Consumer, ConsumerOptions, Delivery};
pub use handle::{Attachment, Release, SegmentHandle};
pub use producer::{Producer, ProducerOptions, Receipt, Resume};

use crate::broker::{Broker, SegmentKey};
use awaited_log::AwaitedLog;
use handle::Reply;
use marks::Marks;
use publish::AttachedProducer;
use state::Snapshots;
use subscription::Subscription;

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
    data: AwaitedLog,
    /// Cursors and the producer table, so that acks cause no Raft traffic.
    state: AwaitedLog,
    snapshots: Snapshots,
    /// Counts unconfirmed entries' messages too.
    next_message_index: u64,
    /// Never goes back, even if the clock does.
    broker_time: u64,
    marks: Marks,
    /// The bytes of confirmed entries that a reload would replay to rebuild `marks`.
    bytes_to_replay: usize,
    producers: HashMap<Arc<str>, AttachedProducer>,
    subscriptions: HashMap<Arc<str>, Subscription>,
    /// Reads and metadata writes in progress: at most one for each subscription, and a trim.
    background: FuturesUnordered<BoxFuture<'static, Job>>,
    is_trimming: bool,
    /// When this node was last seen to reach a Raft leader or a quorum of bookies.
    last_in_touch: Instant,
    ending: Option<Ending>,
}

enum Ending {
    Closing { release: Release, reply: Reply<()>, since: Instant },
    Failed(Error),
}

impl Segment {
    /// Serves until the segment is closed or fails.
    async fn run(mut self, inbox: &mut mpsc::UnboundedReceiver<Job>) -> Result<Reply<()>> {
        let mut ticks = interval_at(Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut jobs = Vec::new();
        loop {
            tokio::select! {
                _ = inbox.recv_many(&mut jobs, JOBS_PER_TURN), if self.ending.is_none() => {}
                Some(job) = self.background.next() => jobs.push(job),
                confirmed = self.data.log.progress() => self.on_entries_confirmed(confirmed?),
                confirmed = self.state.log.progress() => drop(confirmed?),
                _ = ticks.tick() => self.on_tick(),
            }
            for job in jobs.drain(..) {
                // A dropped job's caller learns why from the handle.
                if self.ending.is_none() {
                    job(&mut self);
                }
            }
            while let Some(job) = self.data.next_ready().or_else(|| self.state.next_ready()) {
                job(&mut self);
            }

            let is_closed = self.data.log.is_closed() && self.state.log.is_closed();
            match self.ending.take_if(|ending| is_closed || matches!(ending, Ending::Failed(_))) {
                Some(Ending::Failed(error)) => return Err(error),
                Some(Ending::Closing { release: Release::WithSession, reply, .. }) => {
                    return Ok(reply);
                }
                Some(Ending::Closing { release: Release::Now, reply, .. }) => {
                    let release = self.guard.clone().delete(self.key.owner_key());
                    return self.broker.metadata.commit(release).await.map(|_| reply);
                }
                None => {}
            }
        }
    }

    /// Takes no more requests, finishes those under way, and closes both logs.
    fn close(&mut self, release: Release, reply: Reply<()>) {
        self.ending = Some(Ending::Closing { release, reply, since: Instant::now() });
        self.data.log.close();
        self.data.when_confirmed(|segment| {
            segment.save_marks();
            segment.state.log.close();
        });
    }

    /// Drops the segment. Its next load recovers whatever was stored.
    fn fail(&mut self, error: Error) {
        self.ending = Some(Ending::Failed(error));
    }

    fn on_tick(&mut self) {
        let closing_since = match self.ending {
            Some(Ending::Closing { since, .. }) => Some(since),
            _ => None,
        };
        let limit = self.broker.settings.write_timeout;
        let waits = [self.data.waiting_since(), self.state.waiting_since(), closing_since];
        if waits.into_iter().flatten().any(|since| since.elapsed() >= limit) {
            let message = format!("no quorum of nodes confirmed a write within {limit:?}");
            return self.fail(Error::unavailable(message));
        }
        // Cut off, it would never learn of its successor, and its consumers would wait for ever.
        if self.broker.metadata.leader().is_some() || self.broker.storage.has_quorum() {
            self.last_in_touch = Instant::now();
        } else if self.last_in_touch.elapsed() > self.broker.settings.session_timeout {
            return self.fail(Error::unavailable("the owner is cut off from the other nodes"));
        }
        if self.ending.is_none() {
            let idle_before = ago(self.broker.settings.producer_expiry);
            self.marks.expire(idle_before, |name| self.producers.contains_key(name));
            self.apply_retention();
        }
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

/// The wall clock's reading that long ago.
fn ago(duration: Duration) -> u64 {
    unix_millis().saturating_sub(duration.as_millis().try_into().unwrap_or(u64::MAX))
}
