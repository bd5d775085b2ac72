//! The machines of the cluster, and what goes wrong with them.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use geminga_raft::simulation::{Faults, Store};
use geminga_raft::{FeatureLevel, NodeId};
use geminga_storage::{SimulatedDisk, StoreStep, StoreWeather};
use rand::{random_bool, random_range};

use super::host::Host;
use super::network::{CLIENTS, HostId, address_of};
use super::node::{PEER_PORT, Process, Signals};
use super::plan::{DAY, pick, up_to};
use super::world::{MAX_SKEW, World};
use crate::settings::Settings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Kill,
    Terminate,
    Pause,
    PowerLoss,
    /// Of every node at once.
    Blackout,
    /// From the other nodes, though clients still reach it.
    Isolation,
    /// Between it and one other host, both ways or one.
    BrokenLink,
    /// It, or all its cluster, from another cluster, both ways or one. Only seeds with peers have it.
    CutFromPeer,
    ResetConnections,
    SlowNetwork,
    SlowDisk,
    FullDisk,
    FailedSync,
    Election,
    /// It reaches the bookies, but not the Raft leader.
    LeaderOutOfReach,
    LaggingReplica,
    LostReplies,
    SlowObjectStore,
    ObjectStoreDown,
    LostObjectReplies,
    /// Of whichever node next comes to one of [`STORE_STEPS`]. Only seeds with an object store have it.
    KillAtStep,
    SessionExpiry,
    ClockSkew,
    TimeJump,
    /// An admin removes a node, up or down. It happens once, and only where three are left.
    Removal,
}

impl Fault {
    /// The faults that any seed may draw. Its plan adds `CutFromPeer` and `KillAtStep` where they
    /// apply.
    pub const ALL: &[Self] = &[
        Self::Kill,
        Self::Terminate,
        Self::Pause,
        Self::PowerLoss,
        Self::Blackout,
        Self::Isolation,
        Self::BrokenLink,
        Self::ResetConnections,
        Self::SlowNetwork,
        Self::SlowDisk,
        Self::FullDisk,
        Self::FailedSync,
        Self::Election,
        Self::LeaderOutOfReach,
        Self::LaggingReplica,
        Self::LostReplies,
        Self::SlowObjectStore,
        Self::ObjectStoreDown,
        Self::LostObjectReplies,
        Self::SessionExpiry,
        Self::ClockSkew,
        Self::TimeJump,
        Self::Removal,
    ];
}

/// A write to the metadata lies between each of these requests and the next, so a kill just before
/// or after them is one after each step of an offload, a deletion or a backup.
const STORE_STEPS: &[(&str, &str)] = &[
    ("put", "data"),
    ("get", "data"),
    ("head", "data"),
    ("delete", "data"),
    ("put", "claims"),
    ("put", "backups"),
    ("delete", "backups"),
];

struct Active {
    fault: Fault,
    node: NodeId,
    /// The routes that it blocks.
    routes: Vec<(HostId, HostId)>,
    until: Duration,
}

pub struct Machine {
    pub process: Option<(Host, Rc<Signals>)>,
    disk: SimulatedDisk,
    /// How far its wall clock is ahead of the slowest that any may be.
    pub clock_offset: Duration,
}

pub struct Cluster {
    world: World,
    pub store: Store,
    machines: BTreeMap<NodeId, Machine>,
    active: Vec<Active>,
    next_fault_at: Duration,
}

impl Cluster {
    pub fn new(world: World) -> Self {
        let nodes = world.plan.node_ids();
        let peers = nodes.clone().map(|node| (node, address_of(node, PEER_PORT))).collect();
        let store = Store::found(&peers, world.plan.level, rand::random());
        let machine = |disk| Machine { process: None, disk, clock_offset: MAX_SKEW };
        let machines = nodes.zip(world.disks.iter().cloned().map(machine)).collect();
        let next_fault_at = Duration::from_millis(300) + up_to(world.plan.lull);
        let cluster = Self { world, store, machines, active: Vec::new(), next_fault_at };
        cluster.apply_faults();
        cluster
    }

    /// Starts and ends faults, and starts the processes that should be running.
    pub fn advance(&mut self, now: Duration) {
        let before = self.active.len();
        let is_over = now >= self.world.plan.storm;
        for Active { fault, node, .. } in
            self.active.extract_if(.., |it| it.until <= now || is_over)
        {
            tracing::info!("fault: {fault:?} on node {node} ends");
            if matches!(fault, Fault::PowerLoss | Fault::Blackout) {
                self.world.network.reset_connections(node, 1.0);
            }
        }
        let mut has_changed = self.active.len() < before;
        if now >= self.next_fault_at && !is_over && !self.world.plan.faults.is_empty() {
            self.next_fault_at = now + up_to(self.world.plan.lull);
            self.inject(pick(&self.world.plan.faults), now);
            has_changed = true;
        }
        for (node, step) in self.world.object_store.take_caught() {
            tracing::info!("fault: node {node} is killed at {step:?}");
            self.machines.get_mut(&node).unwrap().process = None;
            let until = now + up_to(Duration::from_secs(2));
            self.active.push(Active { fault: Fault::Kill, node, routes: Vec::new(), until });
            has_changed = true;
        }
        if is_over {
            self.world.object_store.set_trap(None);
        }
        if has_changed {
            self.apply_faults();
        }
        for node in self.world.plan.node_ids() {
            self.supervise(node, now);
        }
    }

    /// The machines that are not paused.
    pub fn running(&self) -> impl Iterator<Item = (&NodeId, &Machine)> {
        self.machines.iter().filter(|(node, _)| !self.has(**node, &[Fault::Pause]))
    }

    fn has(&self, node: NodeId, faults: &[Fault]) -> bool {
        self.active.iter().any(|it| it.node == node && faults.contains(&it.fault))
    }

    fn inject(&mut self, fault: Fault, now: Duration) {
        let nodes = self.world.plan.node_ids();
        let node = random_range(nodes.clone());
        let hosts = Vec::from_iter(nodes.clone().chain([CLIENTS]));
        let until = now + up_to(Duration::from_secs(pick(&[1, 4, 8])));
        let both_ways = |others: &mut dyn Iterator<Item = HostId>| {
            Vec::from_iter(others.filter(|&it| it != node).flat_map(|it| [(node, it), (it, node)]))
        };
        tracing::info!("fault: {fault:?} on node {node}");
        let machine = self.machines.get_mut(&node).unwrap();
        let mut routes = Vec::new();
        match fault {
            Fault::Kill => machine.process = None,
            Fault::Terminate => {
                machine.process.iter().for_each(|(_, it)| it.terminate.notify_one())
            }
            Fault::PowerLoss => {
                routes = both_ways(&mut hosts.into_iter());
                machine.lose_power();
            }
            Fault::Blackout => {
                for (&node, machine) in &mut self.machines {
                    machine.lose_power();
                    self.active.push(Active { fault, node, routes: Vec::new(), until });
                }
            }
            Fault::Isolation => routes = both_ways(&mut nodes.into_iter()),
            Fault::CutFromPeer => {
                let (own, peer) = (pick(&[node..=node, nodes]), self.world.plan.ids_of_a_peer());
                let ways = pick(&[0..1, 1..2, 0..2]);
                let pairs =
                    own.flat_map(|it| peer.clone().map(move |other| [(it, other), (other, it)]));
                routes = pairs.flat_map(|pair| pair[ways.clone()].to_vec()).collect();
            }
            Fault::BrokenLink => {
                routes = both_ways(&mut [pick(&hosts)].into_iter());
                routes.retain(|_| random_bool(0.7));
            }
            Fault::ResetConnections => {
                self.world.network.reset_connections(node, pick(&[0.3, 1.0]))
            }
            Fault::KillAtStep => {
                let (operation, folder) = pick(STORE_STEPS);
                let step = StoreStep { operation, folder, has_taken_effect: rand::random() };
                self.world.object_store.set_trap(Some(step));
            }
            Fault::FailedSync => machine.disk.fail_syncs(),
            Fault::SessionExpiry => self.store.end_session(node),
            Fault::ClockSkew => machine.clock_offset = up_to(2 * MAX_SKEW),
            Fault::Removal if self.world.plan.nodes > 3 => self.world.ask_to_remove(node),
            Fault::TimeJump => self.world.jump(up_to(10 * DAY)),
            // The others only last: `apply_faults` and `running` see that they are active.
            _ => {}
        }
        self.active.push(Active { fault, node, routes, until });
        // The last node's upgrade is a restart.
        if fault == Fault::Terminate
            && self.world.plan.level < FeatureLevel::NEWEST
            && random_bool(0.3)
        {
            self.store.raise_level(FeatureLevel::NEWEST);
        }
    }

    fn apply_faults(&self) {
        let World { network, plan, .. } = &self.world;
        let nodes_with = |faults: &[Fault]| {
            BTreeSet::from_iter(
                self.machines.keys().copied().filter(|&node| self.has(node, faults)),
            )
        };
        let delay = |fault| match nodes_with(&[fault]).is_empty() {
            true => plan.usual_delay,
            false => Duration::from_millis(600),
        };
        let blocked = self.active.iter().flat_map(|it| it.routes.clone()).collect();
        network.set_faults(*plan.node_ids().start(), delay(Fault::SlowNetwork), blocked);
        for (&node, Machine { disk, .. }) in &self.machines {
            let is_slow = self.has(node, &[Fault::SlowDisk]);
            disk.set_sync_time(if is_slow {
                Duration::from_millis(700)
            } else {
                up_to(plan.usual_delay / 4)
            });
            // Disks of one size that hold the same ledgers fill together.
            disk.set_full(
                nodes_with(&[Fault::FullDisk]).iter().any(|full| node.abs_diff(*full) <= 1),
            );
        }
        let chance = |fault, chance| if nodes_with(&[fault]).is_empty() { 0.0 } else { chance };
        self.world.object_store.set_weather(StoreWeather {
            delay: delay(Fault::SlowObjectStore),
            refusals: chance(Fault::ObjectStoreDown, 1.0),
            lost_replies: chance(Fault::LostObjectReplies, 0.3),
        });
        let away = [Fault::Kill, Fault::Pause, Fault::PowerLoss, Fault::Blackout, Fault::Isolation];
        let has_quorum = 2 * nodes_with(&away).len() < self.machines.len();
        let faults = Faults {
            is_leaderless: !has_quorum || !nodes_with(&[Fault::Election]).is_empty(),
            cut_off: &nodes_with(&away) | &nodes_with(&[Fault::LeaderOutOfReach]),
            lagging: nodes_with(&[Fault::LaggingReplica]),
            max_delay: delay(Fault::LostReplies),
            reply_loss: chance(Fault::LostReplies, 0.4),
        };
        self.store.change_faults(|now| *now = faults);
        self.world.note_faults(!self.active.is_empty());
    }

    fn supervise(&mut self, node: NodeId, now: Duration) {
        let stays_down =
            self.has(node, &[Fault::Kill, Fault::Terminate, Fault::PowerLoss, Fault::Blackout]);
        let machine = self.machines.get_mut(&node).unwrap();
        if machine.process.take_if(|(_, signals)| signals.has_exited.get()).is_some() {
            machine.disk.lose_power(rand::random());
            self.world.note_faults(!self.active.is_empty());
        }
        if self.world.node_to_remove() == Some(node) && !self.store.is_member(node) {
            if machine.process.take().is_some() {
                tracing::info!("fault: node {node} has been removed");
                self.world.note_faults(!self.active.is_empty());
            }
        } else if machine.process.is_none() && !stays_down {
            let signals = Rc::<Signals>::default();
            let zone = node.checked_rem(self.world.plan.zones).map(|it| it.to_string());
            let process = Process {
                node,
                settings: Settings {
                    zone: zone.unwrap_or_default(),
                    ..self.world.plan.settings.clone()
                },
                network: self.world.network.clone(),
                store: self.store.clone(),
                disk: machine.disk.clone(),
                object_store: self
                    .world
                    .plan
                    .has_tiering()
                    .then(|| self.world.object_store.open(node)),
                signals: signals.clone(),
            };
            machine.process = Some((Host::start(now, process.run()), signals));
        }
    }
}

impl Machine {
    fn lose_power(&mut self) {
        self.process = None;
        self.disk.lose_power(rand::random());
    }
}
