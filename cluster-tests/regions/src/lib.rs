//! Producers and consumers of one replicated topic, in two or three clusters.
//!
//! In each cluster one subscription acks everything at once, and so shows what is stored there. A
//! second is replicated: each message is acked in one cluster or in none, and in the end every cluster
//! must deliver exactly the latter.

mod consuming;
mod model;
mod producing;
mod setting_up;

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures::future::{try_join, try_join_all};
use geminga_client::admin::ClusterData;
use geminga_client::{Client, Error, ErrorKind};
use tokio::time::{sleep, timeout};

pub use model::{Fault, Verdict, Violation};
use model::{Model, Place, require};
pub use setting_up::introduce;

/// The values of `PLANT_COPYING_BUG`, each with what it causes.
pub const PLANTED_BUGS: [(&str, Fault); 3] =
    [("loss", Fault::Loss), ("repeat", Fault::Repeat), ("false_ack", Fault::FalseAck)];

const AUDIT: &str = "audit";
const REPLICATED: &str = "replicated";
const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub struct Region {
    pub name: String,
    pub client: Client,
    /// How its peers reach it.
    pub address: ClusterData,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Plain,
    Partitioned,
    /// Each cluster splits and merges by itself. No subscription is replicated.
    Scalable,
}

pub struct Plan {
    pub namespace: String,
    pub topic: String,
    pub shape: Shape,
    /// The nodes'. Some messages are larger.
    pub max_message_size: usize,
    /// The most time between a producer's bursts.
    pub pace: Duration,
    /// For all to be copied and acked, once the producers have stopped.
    pub patience: Duration,
}

#[derive(Debug)]
pub struct Tally {
    pub sent: usize,
    pub copies: usize,
}

struct Workload<'a> {
    regions: &'a [Region],
    plan: &'a Plan,
    is_storming: &'a dyn Fn() -> bool,
    /// The part of the messages that is acked. Unless that is all, the first hole keeps the log from being trimmed.
    acked_part: f64,
    model: RefCell<Model>,
    is_copied: Cell<bool>,
    /// By the last consumer of the replicated subscription in each cluster.
    ack_verdicts: RefCell<Vec<Verdict>>,
}

/// The regions have been [`introduce`]d. It publishes at least while `is_storming`.
pub async fn run(
    regions: &[Region],
    plan: &Plan,
    is_storming: &dyn Fn() -> bool,
) -> Verdict<Tally> {
    let unread = Err(Violation(Fault::Failure, "a subscription cannot be read to its end".into()));
    let workload = Workload {
        regions,
        plan,
        is_storming,
        acked_part: if rand::random_bool(0.3) { 1.0 } else { 0.8 },
        model: RefCell::new(Model::new(regions.len())),
        is_copied: Cell::new(false),
        ack_verdicts: RefCell::new(vec![unread; regions.len()]),
    };
    workload.set_up().await?;
    let consumers = workload.places().map(|it| try_join(workload.audit(it), workload.ack(it)));
    tokio::select! {
        biased;
        failed = try_join_all(consumers) => failed.map(drop)?,
        ended = workload.publish_and_settle() => ended?,
    }
    workload.stop_replicating().await?;
    let model = workload.model.borrow();
    Ok(Tally { sent: model.sent.len(), copies: model.copies() })
}

/// An error is to be expected under faults, unless it blames the cluster itself.
fn excuse(what: &str, error: &Error) -> Verdict {
    tracing::info!("{what} failed as {:?}: {error}", error.kind());
    let is_excused = !matches!(error.kind(), ErrorKind::Internal | ErrorKind::Corrupt);
    require(is_excused, Fault::Failure, || format!("{what}: {error}"))
}

async fn pause(most: Duration) {
    sleep(most.mul_f64(rand::random())).await;
}

impl Workload<'_> {
    fn places(&self) -> std::ops::Range<Place> {
        0..self.regions.len()
    }

    async fn publish_and_settle(&self) -> Verdict {
        let is_one_way = rand::random_bool(0.2);
        let origins = self.places().take(if is_one_way { 1 } else { usize::MAX });
        let producers = try_join_all(origins.map(|it| self.produce(it)));
        try_join(producers, try_join_all(self.places().map(|it| self.administer(it)))).await?;
        let mut verdict = Ok(());
        let settle = async {
            loop {
                verdict = self.is_settled().await;
                if verdict.is_ok() {
                    return;
                }
                sleep(POLL_INTERVAL).await;
            }
        };
        _ = timeout(self.plan.patience, settle).await;
        verdict
    }

    async fn is_settled(&self) -> Verdict {
        self.model.borrow().is_copied()?;
        self.is_copied.set(true);
        if self.plan.shape != Shape::Scalable {
            self.ack_verdicts.borrow().iter().try_for_each(Clone::clone)?;
        }
        for Region { name, client, .. } in self.regions {
            let stats = client.admin().stats(&self.plan.topic).await;
            let stats = stats.map_err(|error| Violation(Fault::Failure, error.to_string()))?;
            let is_quiet = stats.subscriptions[AUDIT].msg_backlog == 0
                && stats.replicators.values().all(|it| it.replication_backlog == 0);
            require(is_quiet, Fault::Failure, || format!("{name} has a backlog: {stats:?}"))?;
        }
        // The consumers have read on meanwhile.
        self.model.borrow().is_copied()
    }
}
