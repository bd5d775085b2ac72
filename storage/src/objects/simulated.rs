//! An object store in memory, which can be slow, fail and lose its replies.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use geminga_raft::NodeId;
use object_store::ObjectStore as _;
use object_store::memory::InMemory;
use object_store::path::Path;
use parking_lot::Mutex;

use super::ObjectStore;
use super::client::DATA;

#[derive(Clone, Copy, Debug, Default)]
pub struct StoreWeather {
    /// The most before a request takes effect, and again before its reply.
    pub delay: Duration,
    /// The chance that it fails without effect.
    pub refusals: f64,
    /// The chance that it fails after its effect.
    pub lost_replies: f64,
}

/// A moment in a node's work, by its request to the store.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StoreStep {
    pub operation: &'static str,
    pub folder: &'static str,
    pub has_taken_effect: bool,
}

/// Holds the first node that comes to a step, so that it can be killed just there.
#[derive(Default)]
struct Trap {
    step: Option<StoreStep>,
    caught: Vec<(NodeId, StoreStep)>,
}

#[derive(Clone, Default)]
pub(super) struct Faults {
    node: NodeId,
    trap: Arc<Mutex<Trap>>,
    weather: Arc<Mutex<StoreWeather>>,
    /// The requests and the bytes of each operation.
    pub tally: Arc<Mutex<BTreeMap<&'static str, (u64, u64)>>>,
}

impl Faults {
    pub async fn disturb<T>(
        &self,
        operation: &'static str,
        path: &Path,
        bytes: u64,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> object_store::Result<T> {
        let StoreWeather { delay, refusals, lost_replies } = *self.weather.lock();
        let count = |(requests, total): &mut (u64, u64)| {
            (*requests, *total) = (*requests + 1, *total + bytes)
        };
        count(self.tally.lock().entry(operation).or_default());
        let pass = async |chance: f64, fault: &str| {
            if !delay.is_zero() {
                tokio::time::sleep(delay.mul_f64(rand::random())).await;
            }
            match chance > 0.0 && rand::random_bool(chance) {
                true => Err(object_store::Error::Generic { store: "memory", source: fault.into() }),
                false => Ok(()),
            }
        };
        pass(refusals, "refused").await?;
        self.pass_trap(operation, path, false).await;
        let outcome = request.await;
        self.pass_trap(operation, path, true).await;
        pass(lost_replies, "the reply was lost").await.and(outcome)
    }

    async fn pass_trap(&self, operation: &str, path: &Path, has_taken_effect: bool) {
        let is_this = |step: &mut StoreStep| {
            (step.operation, step.has_taken_effect) == (operation, has_taken_effect)
                && path.parts().any(|part| part.as_ref() == step.folder)
        };
        let Some(step) = self.trap.lock().step.take_if(is_this) else { return };
        self.trap.lock().caught.push((self.node, step));
        std::future::pending().await
    }
}

#[derive(Clone, Default)]
pub struct SimulatedObjectStore {
    pub(super) memory: Arc<InMemory>,
    pub(super) faults: Faults,
}

impl SimulatedObjectStore {
    pub fn open(&self, node: NodeId) -> ObjectStore {
        let mut store = ObjectStore::new(self.memory.clone(), Default::default());
        store.faults = Faults { node, ..self.faults.clone() };
        store
    }

    pub fn set_trap(&self, step: Option<StoreStep>) {
        self.faults.trap.lock().step = step;
    }

    pub fn take_caught(&self) -> Vec<(NodeId, StoreStep)> {
        std::mem::take(&mut self.faults.trap.lock().caught)
    }

    pub fn set_weather(&self, weather: StoreWeather) {
        *self.faults.weather.lock() = weather;
    }

    /// The names of those that hold ledgers.
    pub async fn objects(&self) -> Vec<String> {
        let all: Vec<_> = self.memory.list(None).try_collect().await.expect("memory never fails");
        let names = all.into_iter().map(|it| it.location.to_string());
        names.filter(|name| name.rsplit('/').nth(1) == Some(DATA)).collect()
    }
}
