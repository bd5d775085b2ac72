//! This node's replica of the metadata store, from opening to shutdown.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use geminga_proto::transport::MAX_FRAME_BYTES;
use geminga_proto::{Error, Result};
use openraft::async_runtime::WatchReceiver;
use openraft::{ServerState, SnapshotPolicy};
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};
use tokio::task::JoinSet;
use tonic::service::Routes;

use crate::consensus::network::Network;
use crate::consensus::{Consensus, Raft};
use crate::kv::{Queues, Quorum};
use crate::membership::raiser::Raiser;
use crate::membership::service::RaftService;
use crate::membership::{Shared, bootstrap, expiry, greeting, starts, voters};
use crate::pb::raft_server::RaftServer;
use crate::store::{self, LogStore, StateMachine};
use crate::{
    DataDir, FeatureLevel, Metadata, Readings, ReplicaConfig, StallWatch, blocking, is_damage,
};

pub(crate) const STORE: &str = "metadata";
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Replica {
    shared: Arc<Shared>,
    stores: Mutex<Option<(LogStore, StateMachine)>>,
    tasks: Mutex<JoinSet<()>>,
    syncs: StallWatch,
}

impl Replica {
    /// Loads the replica from `dir`. It takes no part in Raft until [`Self::join`].
    pub async fn open(dir: Arc<DataDir>, config: ReplicaConfig) -> Result<Self> {
        let syncs = StallWatch::default();
        let (opening, watch) = (dir.clone(), syncs.clone());
        let readings = config.readings;
        let (log, machine) = blocking(move || open_store(&opening, &watch, readings)).await?;
        let applied = machine.applied.clone();
        let network = Arc::new(Network::new(
            dir.clone(),
            applied.clone(),
            config.peers.clone(),
            config.dialer.clone(),
        ));
        Ok(Self {
            shared: Arc::new(Shared {
                dir,
                config,
                applied,
                network,
                consensus: OnceLock::new(),
                metadata: OnceLock::new(),
                claimed_by: Mutex::default(),
                ended: SetOnce::default(),
            }),
            stores: Mutex::new(Some((log, machine))),
            tasks: Mutex::default(),
            syncs,
        })
    }

    /// The calls to serve on the peer port.
    pub fn service(&self) -> Routes {
        let service = RaftServer::new(RaftService(self.shared.clone()));
        Routes::new(service.max_decoding_message_size(MAX_FRAME_BYTES))
    }

    /// Founds, joins or rejoins the cluster, and waits until this replica has caught up with it.
    ///
    /// # Panics
    /// If called twice.
    pub async fn join(&self) -> Result<Metadata> {
        let shared = &*self.shared;
        // Before casting any vote, in case this directory is foreign or an older copy.
        let addresses = greeting::addresses_to_greet(shared);
        greeting::check(shared, &greeting::greet(shared, addresses).await)?;
        let consensus = self.start_raft().await?;
        let (me, boot) = (shared.dir.member(), shared.dir.boots());
        let queues = Queues::start(consensus.clone(), me, boot, &mut self.tasks.lock());

        let is_founding =
            shared.dir.next_start().count == 1 && shared.config.peers.contains_key(&me.node);
        let register = async {
            consensus.catch_up().await;
            let me = shared.dir.recipient().expect("a node that follows a leader has a cluster");
            let metadata = Metadata::new(shared.applied.clone(), consensus.clone(), queues, me);
            starts::register_start(&metadata, &shared.dir).await?;
            bootstrap::take_seat(shared, &metadata).await.map(|()| metadata)
        };
        let metadata = tokio::select! {
            metadata = register => metadata?,
            Err(error) = bootstrap::keep_greeting(shared, &consensus) => return Err(error),
            error = self.failure() => return Err(error),
        };
        // openraft counts the interval afresh at each start, so frequent restarts would never purge.
        _ = consensus.raft.trigger().snapshot().await;
        let timeout = shared.config.session_timeout;
        self.tasks.lock().spawn(expiry::expire_silent_sessions(
            consensus.clone(),
            metadata.clone(),
            timeout,
        ));
        self.tasks.lock().spawn(consensus.clone().succeed_dead_leaders());
        self.tasks.lock().spawn(voters::follow_roster(consensus.clone(), metadata.clone()));
        let stay = bootstrap::stay_in_touch(self.shared.clone(), metadata.clone());
        let staying = self.shared.clone();
        self.tasks.lock().spawn(async move { drop(staying.ended.set(stay.await)) });
        let metadata = shared.metadata.get_or_init(|| metadata).clone();

        let raiser = Raiser {
            dir: shared.dir.clone(),
            metadata: metadata.clone(),
            allowed: shared.config.max_level,
        };
        tokio::select! {
            offered = raiser.take_steps() => offered?,
            error = self.failure() => return Err(error),
        }
        let rise = raiser.clone().run();
        let declaring = metadata.clone();
        let zone = shared.config.zone.clone();
        self.tasks.lock().spawn(async move {
            rise.await;
            // Below feature level 2, a seat cannot hold a zone.
            if let Err(error) = declaring.declare_zone(&zone).await {
                tracing::error!(%error, "cannot store this node's zone");
            }
        });
        raiser.await_rise(is_founding).await;
        Ok(metadata)
    }

    /// Returns once this node has left the cluster for good, or fails if it must not go on.
    pub async fn removal(&self) -> Result<()> {
        self.shared.ended.wait().await.clone()
    }

    /// Returns if a sync takes `limit`.
    pub async fn stalled(&self, limit: Duration) {
        self.syncs.stalled(limit).await;
    }

    async fn start_raft(&self) -> Result<Arc<Consensus>> {
        let Shared { dir, config, applied, network, .. } = &*self.shared;
        let election_timeout = config.election_timeout.as_millis() as u64;
        let raft_config = openraft::Config {
            // A follower waits out the leader's lease, which is the maximum, and then one timeout.
            election_timeout_min: election_timeout,
            election_timeout_max: election_timeout * 5 / 3,
            // So four are missed before any election. More would be most of an idle node's work.
            heartbeat_interval: election_timeout * 2 / 3,
            enable_pre_vote: Some(true),
            // A restarted leader must win again before it serves reads: its state may be behind.
            enable_leader_restore: Some(false),
            backoff: "25ms 50ms 100ms 100ms 100ms".to_owned(),
            install_snapshot_timeout: 300_000,
            snapshot_policy: SnapshotPolicy::LogsSinceLast(config.snapshot_interval),
            max_in_snapshot_log_to_keep: config.snapshot_interval,
            ..openraft::Config::default()
        };
        let raft_config = Arc::new(raft_config.validate().map_err(stopped)?);
        let (log, machine) = self.stores.lock().take().expect("a replica joins once");
        let raft = Raft::new(dir.member(), raft_config, network.clone(), log, machine).await;
        let consensus = Arc::new(Consensus {
            raft: raft.map_err(stopped)?,
            dir: dir.clone(),
            applied: applied.clone(),
            network: network.clone(),
            liveness: Mutex::default(),
            in_touch: false.into(),
            leader_is_suspect: Notify::new(),
            may_stand: true.into(),
            yielded_term: 0.into(),
        });
        Ok(self.shared.consensus.get_or_init(|| consensus).clone())
    }

    /// Returns if the replica stops, as it does when a write or sync fails. Call it after
    /// [`Self::join`] has begun.
    pub async fn failure(&self) -> Error {
        let Some(consensus) = self.shared.consensus.get() else {
            return stopped("it has not joined a cluster");
        };
        // This channel closes when Raft stops, and unlike the full metrics does not change at every tick.
        let mut roles = consensus.raft.server_metrics();
        while roles.changed().await.is_ok() {}
        match &consensus.raft.metrics().borrow_watched().running_state {
            Err(fatal) => stopped(fatal),
            Ok(()) => stopped("its task ended"),
        }
    }

    /// Updates the `geminga_raft_*` gauges, and the feature level's.
    pub fn record_metrics(&self) {
        let Some(consensus) = self.shared.consensus.get() else { return };
        let raft = consensus.raft.metrics().borrow_watched().clone();
        for (name, value) in [
            ("geminga_raft_term", raft.current_term),
            ("geminga_raft_is_leader", (raft.state == ServerState::Leader).into()),
            ("geminga_raft_applied_index", raft.last_applied.map_or(0, |id| id.index)),
            ("geminga_raft_purged_index", raft.purged.map_or(0, |id| id.index)),
            ("geminga_feature_level", self.shared.applied.roster().level.number().into()),
            ("geminga_supported_feature_level", FeatureLevel::NEWEST.number().into()),
        ] {
            metrics::gauge!(name).set(value as f64);
        }
    }

    /// Stops standing for election, and hands any leadership to the most up-to-date voter.
    pub async fn step_down(&self) {
        let Some(consensus) = self.shared.consensus.get() else { return };
        let (raft, me) = (&consensus.raft, self.shared.dir.member());
        raft.runtime_config().elect(false);
        consensus.may_stand.store(false, Ordering::Relaxed);
        let successor = {
            let metrics = raft.metrics();
            let metrics = metrics.borrow_watched();
            let last_heard = |voter| metrics.heartbeat.as_ref()?.get(&voter).copied()?;
            (metrics.replication.iter().flatten())
                .filter(|&(&voter, _)| {
                    voter != me && metrics.membership_config.voter_ids().any(|it| it == voter)
                })
                .max_by_key(|&(&voter, &matched)| (matched, last_heard(voter)))
                .map(|(&voter, _)| voter)
        };
        let Some(successor) = successor.filter(|_| consensus.leads_a_quorum()) else { return };
        _ = raft.trigger().transfer_leader(successor).await;
        let wait = raft.wait(Some(HANDOVER_TIMEOUT));
        match wait.metrics(|now| now.current_leader.is_some_and(|id| id != me), "handover").await {
            Ok(_) => tracing::info!(node = successor.node, "handed over Raft leadership"),
            Err(_) => tracing::warn!("no node took over Raft leadership in time"),
        }
    }

    pub async fn shut_down(&self) {
        let mut tasks = std::mem::take(&mut *self.tasks.lock());
        tasks.shutdown().await;
        if let Some(consensus) = self.shared.consensus.get() {
            _ = consensus.raft.shutdown().await;
        }
    }
}

/// Blocks.
fn open_store(
    dir: &DataDir,
    syncs: &StallWatch,
    readings: Readings,
) -> Result<(LogStore, StateMachine)> {
    dir.renew_stale_store(STORE, |path| {
        store::open(path, true, syncs.clone(), readings).map(drop)
    })?;
    let path = dir.store(STORE)?;
    match store::open(&path, dir.recipient().is_none(), syncs.clone(), readings) {
        // It takes two others to make a quorum that can admit this node again.
        Err(error) if is_damage(&error) && dir.known_peers().len() >= 2 => {
            tracing::error!(%error, "the metadata store is damaged; rejoining as a new member");
            dir.reincarnate().and_then(|()| open_store(dir, syncs, readings))
        }
        opened => opened.map_err(|error| Error::corrupt(format!("{}: {error}", path.display()))),
    }
}

fn stopped(cause: impl std::fmt::Display) -> Error {
    Error::internal(format!("the metadata store has stopped: {cause}"))
}
