//! A stand-in for Raft, for simulated clusters: one log in memory that commits whatever reaches it,
//! and replicas that apply it late. The state machine, the proposer and the sessions are real.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use geminga_proto::transport::Dialer;
use geminga_proto::unix_millis;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::consensus::liveness::Liveness;
use crate::kv::session::{HEARTBEAT_INTERVAL, key as session_key};
use crate::kv::state::{Effects, State};
use crate::kv::{Applied, Queues, Quorum};
use crate::{
    Event, FeatureLevel, MemberId, Metadata, NodeId, Recipient, Record, Roster, Seat, SessionId,
    Standing, Txn, pb,
};

const RETRY_PAUSE: Duration = Duration::from_millis(25);

thread_local! {
    static IS_RUNNING: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread runs a simulation, in which blocking work is done on the spot.
pub fn is_running() -> bool {
    IS_RUNNING.get()
}

/// What is wrong with the store at the moment.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    /// An election is under way, or too few voters are up.
    pub is_leaderless: bool,
    /// These nodes cannot reach the leader.
    pub cut_off: BTreeSet<NodeId>,
    /// These nodes' heartbeats get through, but their replicas apply nothing.
    pub lagging: BTreeSet<NodeId>,
    /// Each message takes up to this long, so the commits of different nodes overtake each other.
    pub max_delay: Duration,
    /// The chance that a proposal commits and its reply is lost.
    pub reply_loss: f64,
}

#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    cluster: String,
    leader: Mutex<Leader>,
    faults: watch::Sender<Faults>,
    /// The log's length.
    committed: watch::Sender<usize>,
}

struct Leader {
    log: Vec<pb::Proposal>,
    state: State,
    liveness: Liveness,
    boots: BTreeMap<NodeId, u64>,
    random: StdRng,
}

impl Store {
    /// A cluster whose members are the nodes with these peer addresses.
    pub fn found(peers: &BTreeMap<NodeId, String>, level: FeatureLevel, seed: u64) -> Self {
        IS_RUNNING.set(true);
        let leader = Leader {
            log: Vec::new(),
            state: State::default(),
            liveness: Liveness::default(),
            boots: BTreeMap::new(),
            random: StdRng::seed_from_u64(seed),
        };
        let store = Self(Arc::new(Shared {
            cluster: format!("simulated-{seed:x}"),
            leader: Mutex::new(leader),
            faults: watch::Sender::default(),
            committed: watch::Sender::default(),
        }));
        let seat = |(&node, address): (&NodeId, &String)| {
            Seat::new(MemberId { node, incarnation: 1 }, address.clone(), Standing::Active)
        };
        let roster = Roster { seats: peers.iter().map(seat).collect(), level, ..Roster::default() };
        store.commit_as_leader(Txn::new().replace_roster(roster));
        store
    }

    pub fn change_faults(&self, change: impl FnOnce(&mut Faults)) {
        self.0.faults.send_modify(change);
    }

    /// What is committed under `prefix`, whether or not any replica has it yet.
    pub fn list(&self, prefix: &str) -> Vec<(Arc<str>, Record)> {
        self.0.leader.lock().state.range(prefix, "").collect()
    }

    /// Unless it has been removed, or given up for lost.
    pub fn is_member(&self, node: NodeId) -> bool {
        self.roster()
            .current()
            .any(|seat| seat.member.node == node && seat.standing != Standing::Lost)
    }

    pub fn raise_level(&self, level: FeatureLevel) {
        let roster = Roster { level, ..self.roster() };
        self.commit_as_leader(Txn::new().replace_roster(roster));
    }

    /// As the leader would if the node's heartbeats were held up.
    pub fn end_session(&self, node: NodeId) {
        self.commit_as_leader(Txn::new().end_session_of(node));
    }

    /// The leader's one task.
    pub async fn expire_silent_sessions(self, timeout: Duration) {
        let limit = timeout.div_duration_f64(HEARTBEAT_INTERVAL).ceil() as u32;
        loop {
            sleep(HEARTBEAT_INTERVAL).await;
            let silent = {
                let Leader { state, liveness, boots, .. } = &mut *self.0.leader.lock();
                if self.0.faults.borrow().is_leaderless {
                    liveness.tick_as_follower();
                }
                let session = |&node: &NodeId| {
                    Some(SessionId { node, version: state.get(&session_key(node))?.stat.version })
                };
                liveness.tick(boots.keys().filter_map(session), limit)
            };
            silent.into_iter().for_each(|session| self.end_session(session.node));
        }
    }

    /// Starts a node's replica on the current runtime, and waits until it has caught up.
    pub async fn join(&self, node: NodeId, dialer: Dialer, tasks: &mut JoinSet<()>) -> Metadata {
        let boot = *self.0.leader.lock().boots.entry(node).and_modify(|it| *it += 1).or_insert(1);
        let applied = Arc::new(Applied::new(State::default()).expect("it has no roster to decode"));
        let (store, in_touch) = (self.clone(), AtomicBool::new(false));
        let follower =
            Arc::new(Follower { store, node, applied: applied.clone(), dialer, in_touch });
        tasks.spawn(follower.clone().replicate());
        let member = MemberId { node, incarnation: 1 };
        let queues = Queues::start(follower.clone(), member, boot, tasks);
        follower.catch_up().await;
        Metadata::new(
            applied,
            follower,
            queues,
            Recipient { cluster: self.0.cluster.clone(), member },
        )
    }

    fn roster(&self) -> Roster {
        Roster::decode(self.0.leader.lock().state.get(crate::kv::roster::KEY).as_ref())
            .expect("it is ours")
    }

    fn commit_as_leader(&self, txn: Txn) {
        let sequence = *self.0.committed.borrow() as u64 + 1;
        self.commit(pb::Proposal { sequence, txns: vec![txn.0], ..pb::Proposal::default() });
    }

    /// Returns the outcome, and the log's length.
    fn commit(&self, mut proposal: pb::Proposal) -> (pb::ProposalOutcome, usize) {
        proposal.time = unix_millis();
        let Leader { log, state, .. } = &mut *self.0.leader.lock();
        log.push(proposal.clone());
        self.0.committed.send_replace(log.len());
        (state.apply(proposal, &mut Effects::default()), log.len())
    }
}

struct Follower {
    store: Store,
    node: NodeId,
    applied: Arc<Applied>,
    dialer: Dialer,
    in_touch: AtomicBool,
}

impl Follower {
    fn reaches_leader(&self, faults: &Faults) -> bool {
        !faults.is_leaderless && !faults.cut_off.contains(&self.node)
    }

    async fn wait_until(&self, holds: impl Fn(&Faults) -> bool) {
        _ = self.store.0.faults.subscribe().wait_for(|faults| holds(faults)).await;
    }

    /// One message to or from the leader, repeated until it gets through.
    async fn travel(&self) {
        let most = self.store.0.faults.borrow().max_delay;
        let delay = most.mul_f64(self.store.0.leader.lock().random.random::<f64>().powi(3));
        sleep(delay).await;
        self.wait_until(|faults| self.reaches_leader(faults)).await;
    }

    async fn replicate(self: Arc<Self>) {
        let (mut committed, mut length) = (self.store.0.committed.subscribe(), 0);
        while let Ok(end) = committed.wait_for(|&end| end > length).await.map(|end| *end) {
            self.travel().await;
            self.wait_until(|faults| !faults.lagging.contains(&self.node)).await;
            let mut effects = Effects::default();
            {
                let (leader, mut state) = (self.store.0.leader.lock(), self.applied.state.write());
                for proposal in &leader.log[length..end] {
                    state.apply(proposal.clone(), &mut effects);
                }
                state.progress.applied =
                    Some(pb::LogId { index: end as u64, ..Default::default() });
            }
            length = end;
            let events = effects.keys.into_iter().map(Event::Changed);
            self.applied.announce(events).expect("the roster is ours");
        }
    }
}

#[tonic::async_trait]
impl Quorum for Follower {
    async fn propose(&self, proposal: &pb::Proposal) -> pb::ProposalOutcome {
        loop {
            self.travel().await;
            let (outcome, length) = self.store.commit(proposal.clone());
            let loss = self.store.0.faults.borrow().reply_loss;
            if !self.store.0.leader.lock().random.random_bool(loss) {
                self.applied.reached(length as u64).await;
                return outcome;
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn catch_up(&self) {
        self.travel().await;
        let length = *self.store.0.committed.borrow();
        self.applied.reached(length as u64).await;
    }

    async fn send_heartbeat(&self, session: SessionId) {
        let is_heard = self.reaches_leader(&self.store.0.faults.borrow());
        if is_heard {
            self.store.0.leader.lock().liveness.heard(session);
        }
        self.in_touch.store(is_heard, Ordering::Relaxed);
    }

    /// The lowest-numbered active node that is in touch does the leader's chores.
    fn leader_in_touch(&self) -> Option<NodeId> {
        let faults = self.store.0.faults.borrow();
        let roster = self.applied.roster();
        let nodes = roster.active().map(|member| member.node);
        let leader = nodes.filter(|node| !faults.cut_off.contains(node)).min();
        leader.filter(|_| self.in_touch.load(Ordering::Relaxed))
    }

    fn peer_address(&self, member: MemberId) -> Option<String> {
        self.applied.roster().seat(member).map(|seat| seat.address.clone())
    }

    fn dialer(&self) -> &Dialer {
        &self.dialer
    }

    /// No simulated node changes its address.
    fn look_for(&self, _: MemberId) {}
}
