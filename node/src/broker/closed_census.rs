//! Each namespace's backlog in closed topics, for the metrics. Counting takes a walk of all topics, so
//! a scrape that cannot wait for it shows the last count.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use geminga_raft::blocking;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::runtime::{ClosedBacklog, Runtime};

const PATIENCE: Duration = Duration::from_secs(2);
/// After a count, for each topic in it. That is about twenty times as long as one takes to count.
const REST_PER_TOPIC: Duration = Duration::from_micros(100);
/// A count of fewer topics is followed by no rest.
const FEW_TOPICS: u32 = 10_000;

pub type ByNamespace = Arc<BTreeMap<String, ClosedBacklog>>;

#[derive(Default)]
pub struct ClosedCensus {
    turn: Arc<tokio::sync::Mutex<()>>,
    last: Arc<Mutex<ByNamespace>>,
}

impl ClosedCensus {
    /// Empty unless this node leads Raft, so that a sum over the nodes counts nothing twice.
    pub async fn take(&self, runtime: &Arc<Runtime>) -> ByNamespace {
        if !runtime.metadata.is_leader() {
            *self.last.lock() = ByNamespace::default();
        } else if let Ok(turn) = self.turn.clone().try_lock_owned() {
            let (runtime, last) = (runtime.clone(), self.last.clone());
            let (counted, is_counted) = oneshot::channel();
            tokio::spawn(async move {
                let (backlogs, topics) = blocking(move || count(&runtime)).await;
                *last.lock() = Arc::new(backlogs);
                let resting = (topics >= FEW_TOPICS).then_some(turn);
                _ = counted.send(());
                if resting.is_some() {
                    sleep(REST_PER_TOPIC * topics).await;
                }
            });
            _ = timeout(PATIENCE, is_counted).await;
        }
        self.last.lock().clone()
    }
}

/// With the number of topics.
fn count(runtime: &Runtime) -> (BTreeMap<String, ClosedBacklog>, u32) {
    let (mut backlogs, mut topics) = (BTreeMap::<_, ClosedBacklog>::new(), 0);
    for namespace in runtime.catalog.all_namespaces("backlogs") {
        let total = backlogs.entry(namespace.to_string()).or_default();
        for topic in runtime.topics_in(Some(namespace)) {
            topics += 1;
            total.add(runtime.closed_backlog(&topic));
        }
    }
    (backlogs, topics)
}
