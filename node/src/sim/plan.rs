//! What one seed is going to do. Most leave some faults and operations out altogether, which finds
//! more than using all at once.

use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use geminga_raft::{FeatureLevel, NodeId};
use geminga_storage::{Address, ObjectConfig, Rollover};
use rand::{random_bool, random_range};

use super::faults::Fault;
use super::workloads::Workload;
use crate::settings::{Balance, InactiveTopics, Limits, Mode, Settings, TransactionLimits};

pub const DAY: Duration = Duration::from_secs(24 * 3600);

/// A node's id is its host's, so each cluster has a run of its own.
const IDS_PER_CLUSTER: NodeId = 10;
const AMPLE_MEMORY: usize = 1 << 30;

/// A prime, so that these seeds do not always take the same workload's turn.
pub const EVERYTHING_PERIOD: u64 = 53;

/// Whether the seed has every capability and every workload at once.
pub fn has_everything(seed: u64) -> bool {
    seed.is_multiple_of(EVERYTHING_PERIOD)
}

pub struct Plan {
    first_node: NodeId,
    pub nodes: NodeId,
    /// How many other clusters there are.
    pub peers: u64,
    pub level: FeatureLevel,
    pub settings: Settings,
    /// How many zones the nodes are dealt into. 0 gives them none.
    pub zones: u64,
    pub workloads: Vec<Workload>,
    pub faults: Vec<Fault>,
    /// How long faults go on.
    pub storm: Duration,
    /// The most time between two of them.
    pub lull: Duration,
    /// The most delay of the network, the store and the disks while nothing is wrong.
    pub usual_delay: Duration,
}

pub fn pick<T: Clone>(choices: &[T]) -> T {
    choices[random_range(0..choices.len())].clone()
}

/// Keeps each of the choices with that chance.
pub fn some_of<T: Clone>(choices: &[T], chance: f64) -> Vec<T> {
    choices.iter().filter(|_| random_bool(chance)).cloned().collect()
}

pub fn up_to(most: Duration) -> Duration {
    most.mul_f64(rand::random())
}

impl Plan {
    pub fn draw(seed: u64) -> Self {
        let mut workloads = some_of(Workload::ALL, 0.14);
        // It takes more clusters, which would slow a quarter of all seeds.
        workloads.retain(|it| !matches!(it, Workload::Replication));
        // In turn, so that a short run of seeds has them all.
        workloads.extend(Workload::of_seed(seed));
        let mut plan = Self {
            first_node: 1,
            peers: 0,
            nodes: pick(&[3, 3, 4, 5]),
            level: if random_bool(0.15) { FeatureLevel::V1 } else { FeatureLevel::NEWEST },
            settings: draw_settings(),
            zones: pick(&[0, 0, 2, 3]),
            workloads,
            faults: some_of(Fault::ALL, pick(&[0.0, 0.2, 0.4, 0.4, 0.8])),
            storm: Duration::from_secs(random_range(5..25)),
            lull: Duration::from_millis(pick(&[1000, 3000, 6000])),
            usual_delay: Duration::from_millis(pick(&[0, 2, 10, 40])),
        };
        if has_everything(seed) {
            plan.workloads = Workload::each_once();
            plan.settings.security.audit.enabled = Some(true);
            // A node's limits on connections and loaded segments follow from its memory.
            plan.settings.limits.memory_bytes = Some(AMPLE_MEMORY);
        }
        if random_bool(0.4) || has_everything(seed) {
            draw_tiering(&mut plan.settings);
            if !plan.faults.is_empty() && random_bool(0.6) {
                plan.faults.extend([Fault::KillAtStep; 3]);
            }
        }
        if plan.workloads.contains(&Workload::Replication) {
            (plan.peers, plan.level) = (pick(&[1, 2]), FeatureLevel::NEWEST);
            if !plan.faults.is_empty() {
                plan.faults.extend([Fault::CutFromPeer; 3]);
            }
        }
        if plan.workloads.contains(&Workload::Quotas) {
            // The first level has none of its policies.
            plan.level = FeatureLevel::NEWEST;
        }
        if plan.faults.is_empty() {
            // A workload that is to be undisturbed waits for this to pass.
            plan.settings.rebalance_delay = Duration::from_secs(1);
            plan.settings.balance.interval = Duration::ZERO;
        }
        plan
    }

    /// The plan of the other cluster with that number, from 1.
    pub fn draw_peer(&self, number: u64) -> Self {
        // These strike what all clusters share, or need an admin.
        let left_out = [Fault::SlowNetwork, Fault::TimeJump, Fault::KillAtStep, Fault::Removal];
        Self {
            first_node: number * IDS_PER_CLUSTER + 1,
            nodes: 3,
            zones: 0,
            settings: Settings { cluster_name: format!("peer{number}"), ..draw_settings() },
            workloads: Vec::new(),
            faults: self.faults.iter().copied().filter(|it| !left_out.contains(it)).collect(),
            ..*self
        }
    }

    pub fn node_ids(&self) -> RangeInclusive<NodeId> {
        self.first_node..=self.first_node + self.nodes - 1
    }

    /// The ids that the nodes of one of the other clusters may have.
    pub fn ids_of_a_peer(&self) -> Range<NodeId> {
        let own = self.first_node / IDS_PER_CLUSTER;
        let other = pick(&Vec::from_iter((0..=self.peers).filter(|&it| it != own)));
        other * IDS_PER_CLUSTER + 1..(other + 1) * IDS_PER_CLUSTER
    }

    pub fn has_tiering(&self) -> bool {
        self.settings.object_store.address.is_some()
    }
}

/// Turns offloading on for every topic, so that each workload checks its promises on offloaded
/// ledgers too.
fn draw_tiering(settings: &mut Settings) {
    settings.object_store.address = Some(Address::Folder("/simulated".into()));
    settings.object_store.config = ObjectConfig {
        interval: Duration::from_millis(pick(&[300, 1000])),
        purge_after: Duration::from_secs(pick(&[2, 10])),
        block_bytes: pick(&[1, 500, 256 << 10]),
        part_bytes: pick(&[1000, 8 << 20]),
    };
    settings.default_policies = (settings.default_policies)
        .with_offload_threshold_bytes(pick(&[Some(0), Some(0), Some(500), None]))
        .with_offload_threshold_seconds(pick(&[Some(1), None]))
        .with_offload_deletion_lag(Duration::from_secs(pick(&[0, 0, 2])));
}

fn draw_settings() -> Settings {
    let seconds = |choices: &[u64]| Duration::from_secs(pick(choices));
    let inactive_topics = match random_bool(0.5) {
        true => InactiveTopics { close_enabled: true, mode: Mode::NoClients, ..Default::default() },
        false => InactiveTopics::default(),
    };
    let mut security = Settings::default().security;
    security.audit.enabled = Some(random_bool(0.3));
    security.audit.retention_seconds = (10_000 * DAY).as_secs();
    Settings {
        // With the first, the room for reading ahead is always scarce.
        limits: Limits {
            memory_bytes: Some(pick(&[64 << 20, AMPLE_MEMORY])),
            ..Settings::default().limits
        },
        session_timeout: seconds(&[1, 3]),
        relay: random_bool(0.1),
        max_unacked: pick(&[8, 50_000]),
        max_message_size: 1024,
        // Runs skip days, and a sample wakes every segment.
        history_interval: Duration::ZERO,
        cache_bytes: pick(&[0, 4 << 10, 1 << 20]),
        write_timeout: seconds(&[2, 30]),
        producer_expiry: seconds(&[1, 3, 6 * 3600]),
        tombstone_retention: 10_000 * DAY,
        rollover: Rollover {
            max_entries: pick(&[3, 10, 50, 1_000_000]),
            max_bytes: pick(&[4 << 10, 1 << 30]),
            max_age: seconds(&[1, 5, 4 * 3600]),
        },
        inactive_topics: InactiveTopics { frequency: seconds(&[1, 2]), ..inactive_topics },
        rebalance_delay: seconds(&[1, 10]),
        balance: Balance { interval: seconds(&[0, 1]), least_gap: 0 },
        security,
        consumer_grace: seconds(&[1, 5]),
        transactions: TransactionLimits {
            outcome_retention: seconds(&[1, 3, 6 * 3600]),
            ..Default::default()
        },
        ..Settings::default()
    }
}
