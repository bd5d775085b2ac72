//! What workloads know of the simulation, and how they make calls.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use geminga_client::Client;
use geminga_proto::transport::Channel;
use geminga_proto::{Error, ErrorKind, Result, unix_millis};
use geminga_raft::NodeId;
use geminga_storage::{SimulatedDisk, SimulatedObjectStore};
use rand::seq::SliceRandom;
use tokio::time::{sleep, timeout};

use super::network::{CLIENTS, Network, address_of};
use super::node::GRPC_PORT;
use super::plan::{Plan, pick, up_to};

/// How far a node's wall clock may be from the clients'.
pub const MAX_SKEW: Duration = Duration::from_millis(500);
const WALL_AT_START: Duration = Duration::from_secs(1_800_000_000);
/// Every request ends, and the SDK gives none more than 30 seconds at a time.
const LONGEST_CALL: Duration = Duration::from_secs(130);
/// What a fault has held up has had its effect this long after the fault.
const AFTERMATH: Duration = Duration::from_millis(1500);

/// Whether no node can think that `age` has passed since `time`, in Unix milliseconds.
pub fn is_younger(time: u64, age: Duration) -> bool {
    Duration::from_millis(unix_millis() - time) + 2 * MAX_SKEW < age
}

#[derive(Clone)]
pub struct World {
    pub plan: Rc<Plan>,
    pub network: Network,
    /// In the order of the nodes' ids.
    pub disks: Rc<[SimulatedDisk]>,
    pub object_store: SimulatedObjectStore,
    /// The other clusters, in the first one's world. They have only the network in common.
    peers: Rc<[Self]>,
    state: Rc<State>,
}

#[derive(Default)]
struct State {
    now: Cell<Duration>,
    jumped: Cell<Duration>,
    has_faults: Cell<bool>,
    /// When a fault last began or ended.
    disturbed_at: Cell<Option<Duration>>,
    operations: Cell<u64>,
    node_to_remove: Cell<Option<NodeId>>,
    /// What each workload is waiting for, by its topic.
    awaited: RefCell<BTreeMap<String, String>>,
}

impl World {
    pub fn new(plan: Plan) -> Self {
        let network = Network::default();
        let peers = (1..=plan.peers)
            .map(|it| Self::on(&network, plan.draw_peer(it), Rc::new([])))
            .collect();
        Self::on(&network, plan, peers)
    }

    fn on(network: &Network, plan: Plan, peers: Rc<[Self]>) -> Self {
        let disks = (0..plan.nodes).map(|_| SimulatedDisk::default()).collect();
        let (object_store, state) = Default::default();
        Self { plan: Rc::new(plan), network: network.clone(), disks, object_store, peers, state }
    }

    pub fn with_peers(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.peers.iter())
    }

    pub fn grpc_addresses(&self) -> Vec<String> {
        self.plan.node_ids().map(|node| address_of(node, GRPC_PORT)).collect()
    }

    pub fn now(&self) -> Duration {
        self.state.now.get()
    }

    pub fn set_now(&self, now: Duration) {
        self.state.now.set(now);
    }

    pub fn wall_at(&self, now: Duration) -> Duration {
        WALL_AT_START + self.state.jumped.get() + now
    }

    /// Moves every wall clock. Timeouts go by the steady clocks, and do not notice.
    pub fn jump(&self, by: Duration) {
        tracing::info!("fault: the wall clock jumps by {by:?}");
        self.state.jumped.set(self.state.jumped.get() + by);
    }

    pub fn note_faults(&self, has_faults: bool) {
        if self.state.has_faults.replace(has_faults) || has_faults || !self.now().is_zero() {
            self.state.disturbed_at.set(Some(self.now()));
        }
    }

    /// Only the first request counts.
    pub fn ask_to_remove(&self, node: NodeId) {
        self.state.node_to_remove.set(self.node_to_remove().or(Some(node)));
    }

    pub fn node_to_remove(&self) -> Option<NodeId> {
        self.state.node_to_remove.get()
    }

    pub fn is_storming(&self) -> bool {
        self.now() < self.plan.storm
    }

    /// Whether nothing has gone wrong since `time`, nor shortly before.
    pub fn is_calm_since(&self, time: Duration) -> bool {
        !self.state.has_faults.get()
            && self.state.disturbed_at.get().is_none_or(|at| at + AFTERMATH <= time)
    }

    /// Numbers each operation, so that the numbers order them.
    pub fn next_operation(&self) -> u64 {
        self.state.operations.set(self.operations() + 1);
        self.operations()
    }

    pub fn operations(&self) -> u64 {
        self.state.operations.get()
    }

    /// With connections of its own.
    pub fn client(&self) -> Client {
        let mut nodes = self.grpc_addresses();
        nodes.shuffle(&mut rand::rng());
        let timeout = pick(&[5, 30]);
        // With the first, even a few producers take turns and share their streams.
        let (turns, own_streams) = pick(&[(1, 0), (50, 16)]);
        let builder = Client::builder(&nodes.join(","))
            .operation_timeout(Duration::from_secs(timeout))
            .turns(turns)
            .own_streams(own_streams);
        builder.connect_lazily(self.network.dialer(CLIENTS)).unwrap()
    }

    pub fn any_node(&self, port: u16) -> String {
        let staying = self.plan.node_ids().filter(|&node| Some(node) != self.node_to_remove());
        address_of(pick(&Vec::from_iter(staying)), port)
    }

    /// To one node, for plain gRPC.
    pub fn channel(&self) -> Channel {
        self.network.dialer(CLIENTS).dial(&self.any_node(GRPC_PORT)).unwrap()
    }

    pub async fn pause(&self, most_millis: u64) {
        sleep(up_to(Duration::from_millis(most_millis))).await;
    }

    /// Makes a request, which must end, and not in an error that blames the cluster itself.
    pub async fn call<T>(
        &self,
        topic: &str,
        what: &str,
        call: impl IntoFuture<Output = Result<T>>,
    ) -> Result<T> {
        self.next_operation();
        tracing::info!("{topic}: {what}");
        let outcome = timeout(LONGEST_CALL, call)
            .await
            .unwrap_or_else(|_| panic!("{topic}: {what} never ended"));
        match &outcome {
            Ok(_) => tracing::info!("{topic}: {what} is done"),
            Err(error) => self.note_error(topic, what, error),
        }
        outcome
    }

    pub fn note_error(&self, topic: &str, what: &str, error: &Error) {
        let told = format!("{what} failed as {:?}: {error}", error.kind());
        tracing::info!("{topic}: {told}");
        assert!(
            !matches!(error.kind(), ErrorKind::Internal | ErrorKind::Corrupt),
            "{topic}: {told}"
        );
        self.state.awaited.borrow_mut().insert(topic.to_owned(), told);
    }

    /// For a call that must not take effect twice. A fault can hold up one attempt until after the
    /// next has been answered, so this waits for calm, and fails if that does not last.
    pub async fn call_once<T>(
        &self,
        topic: &str,
        what: &str,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        while !self.is_calm_since(self.now()) {
            sleep(Duration::from_millis(100)).await;
        }
        let since = self.now();
        let outcome = self.call(topic, what, call).await;
        if self.is_calm_since(since) {
            outcome
        } else {
            Err(Error::unavailable("a fault came in between"))
        }
    }

    /// Repeats a call until it succeeds.
    pub async fn insist<T>(
        &self,
        topic: &str,
        what: &str,
        mut call: impl AsyncFnMut() -> Result<T>,
    ) -> T {
        loop {
            match self.call(topic, what, call()).await {
                Ok(value) => return value,
                Err(_) => self.pause(400).await,
            }
        }
    }

    /// The same, for a creation, of which an earlier attempt may have been the one to succeed.
    pub async fn create<T>(
        &self,
        topic: &str,
        what: &str,
        mut call: impl AsyncFnMut() -> Result<T>,
    ) {
        let create = async || crate::model::ignore_existing(call().await);
        self.insist(topic, what, create).await;
    }

    /// The same, for a deletion.
    pub async fn delete(&self, topic: &str, what: &str, mut call: impl AsyncFnMut() -> Result<()>) {
        let delete = async || match call().await {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        };
        self.insist(topic, what, delete).await;
    }

    /// Waits until `objection` has none.
    pub async fn eventually(
        &self,
        topic: &str,
        mut objection: impl AsyncFnMut() -> Option<String>,
    ) {
        let mut pause = Duration::from_millis(100);
        while let Some(objection) = objection().await {
            self.state.awaited.borrow_mut().insert(topic.to_owned(), objection);
            sleep(pause).await;
            pause = (pause * 3 / 2).min(Duration::from_secs(3));
        }
    }

    /// Reports the work on `topic` if that is not done in time.
    pub async fn watch_over<T>(&self, topic: &str, work: impl Future<Output = T>) -> T {
        self.state.awaited.borrow_mut().insert(topic.to_owned(), "nothing has failed".to_owned());
        let outcome = work.await;
        self.state.awaited.borrow_mut().remove(topic);
        outcome
    }

    pub fn fail_for_lack_of_progress(&self) {
        let awaited = self.state.awaited.borrow();
        let stuck = Vec::from_iter(
            awaited.iter().map(|(topic, last)| format!("{topic}: it is stuck: {last}")),
        );
        panic!("{}", stuck.join("\n"));
    }
}
