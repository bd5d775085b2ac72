//! The nodes' processes and the network between them, and a watch for exits that have no reason.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use geminga_client::admin::ClusterStatus;
use geminga_proto::v1::{Empty, TopicRequest};
use rustix::process::Signal;
use tokio::time::{Instant, sleep, timeout};

use crate::chaos::history::{Event, History};
use crate::chaos::members::Members;
use crate::chaos::{GaveUp, POLL_INTERVAL};
use crate::{Cluster, Knob, Network, NodeId, PATIENCE};

/// For a look at a node that may be cut off.
const GLANCE: Duration = Duration::from_secs(2);
/// How long the syncs that a power loss cuts short have been under way.
const LAST_SYNC: Duration = Duration::from_millis(300);

pub struct Nodes {
    pub cluster: Cluster,
    pub members: Members,
    pub(super) network: Network,
    pub(super) history: History,
    /// The members that are meant not to be running.
    down: BTreeSet<NodeId>,
    paused: BTreeSet<NodeId>,
    /// A node may exit once for each damaged file, whenever it finds the damage.
    exits_allowed: BTreeMap<NodeId, u32>,
}

impl Nodes {
    /// None is started until [`Self::heal`].
    pub fn new(cluster: Cluster, history: History) -> Self {
        let members = Members::new(cluster.access.clone());
        cluster.nodes().for_each(|node| members.add(node, cluster.ip(node)));
        let down = cluster.nodes().collect();
        Self {
            cluster,
            members,
            network: Network::default(),
            history,
            down,
            paused: BTreeSet::new(),
            exits_allowed: BTreeMap::new(),
        }
    }

    /// With the time, by which to find it in the nodes' logs.
    pub fn note(&self, what: String) {
        let time = humantime::format_rfc3339_millis(std::time::SystemTime::now());
        self.history.record(Event::Fault(format!("{time} {what}")));
    }

    pub(super) fn is_up(&self, node: NodeId) -> bool {
        !self.down.contains(&node) && !self.paused.contains(&node)
    }

    pub(super) async fn start(&mut self, node: NodeId) {
        self.network.open(node, self.cluster.ip(node)).await;
        self.cluster.spawn(node);
    }

    pub(super) fn pause(&mut self, node: NodeId) {
        if self.is_up(node) {
            self.cluster.pause(node);
            self.paused.insert(node);
        }
    }

    pub(super) async fn kill(&mut self, node: NodeId) {
        if self.down.insert(node) {
            self.paused.remove(&node);
            self.cluster.kill(node);
            self.network.close(node).await;
        }
    }

    pub(super) async fn terminate(&mut self, node: NodeId) -> Result<(), GaveUp> {
        if !self.is_up(node) {
            return Ok(());
        }
        self.cluster.signal(node, Signal::TERM);
        self.down.insert(node);
        self.until_exited(node, "SIGTERM").await
    }

    /// Kills the node if it does not go by itself.
    pub(super) async fn until_exited(&mut self, node: NodeId, cause: &str) -> Result<(), GaveUp> {
        let what = format!("node {node} to exit after {cause}");
        let exit = self.until(&what, async |this| this.cluster.exited(node)).await;
        match exit {
            Ok(status) if status.success() => {}
            Ok(status) => self.record_crash(node, &format!("{status} after {cause}")),
            Err(_) => self.cluster.kill(node),
        }
        self.network.close(node).await;
        exit.map(drop)
    }

    /// Starts a node that is down. It must exit, and give `cause`.
    pub async fn expect_refusal(&mut self, node: NodeId, cause: &str) -> Result<(), GaveUp> {
        self.start(node).await;
        let what = format!("node {node} to refuse to run");
        let status = self.until(&what, async |this| this.cluster.exited(node)).await?;
        if status.success() || !self.last_words(node).contains(cause) {
            self.record_crash(node, &format!("{status} without saying {cause:?}"));
        }
        self.network.close(node).await;
        Ok(())
    }

    pub(super) async fn lose_power(&mut self) {
        // Syncs are so quick that otherwise there would seldom be anything to lose.
        self.cluster.running().for_each(|node| self.cluster.knobs(node).set(Knob::HangSyncs, 1));
        self.hold(LAST_SYNC).await;
        let bytes = self.cluster.lose_power();
        self.note(format!("{bytes} unsynced bytes are lost"));
        self.paused.clear();
        for node in self.members.ids() {
            self.down.insert(node);
            self.network.close(node).await;
        }
    }

    pub(super) fn allow_an_exit(&mut self, node: NodeId) {
        *self.exits_allowed.entry(node).or_default() += 1;
    }

    pub(super) async fn wipe(&mut self, node: NodeId) {
        self.kill(node).await;
        self.exits_allowed.remove(&node);
        self.cluster.wipe(node);
    }

    pub(crate) async fn wipe_all(&mut self) {
        for node in self.members.ids() {
            self.wipe(node).await;
        }
    }

    /// Lifts every fault, and waits until every node is ready.
    pub async fn heal(&mut self) -> Result<(), GaveUp> {
        self.network.heal();
        self.set_weather(crate::Weather::Fine);
        for node in self.members.ids() {
            self.cluster.knobs(node).reset();
            self.network.open(node, self.cluster.ip(node)).await;
            if self.paused.remove(&node) {
                self.cluster.resume(node);
            } else if self.down.remove(&node) {
                self.start(node).await;
            }
        }
        self.history.record(Event::Healed);
        self.until_ready().await
    }

    pub(super) async fn until_ready(&mut self) -> Result<(), GaveUp> {
        for node in self.members.ids() {
            self.until(&format!("node {node} to be ready"), async |this| {
                let (status, _) =
                    timeout(GLANCE, this.cluster.http_get(node, "/ready")).await.ok()??;
                (status == 200).then_some(())
            })
            .await?;
        }
        Ok(())
    }

    pub async fn status(&self, witness: NodeId) -> Option<ClusterStatus> {
        let mut admin = self.members.admins().remove(&witness)?;
        Some(timeout(GLANCE, admin.get_cluster_status(Empty {})).await.ok()?.ok()?.into_inner())
    }

    /// Of the topic's newest segment that has one.
    pub(super) async fn owner(&self, witness: NodeId, topic: &str) -> Option<NodeId> {
        let mut admin = self.members.admins().remove(&witness)?;
        let get = admin.get_topic(TopicRequest { topic: topic.to_owned() });
        let topic = timeout(GLANCE, get).await.ok()?.ok()?.into_inner();
        topic.segments.iter().rev().find_map(|segment| segment.owner)
    }

    pub(crate) async fn until<T>(
        &mut self,
        what: &str,
        mut probe: impl AsyncFnMut(&mut Self) -> Option<T>,
    ) -> Result<T, GaveUp> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            if let Some(found) = probe(self).await {
                return Ok(found);
            }
            self.hold(POLL_INTERVAL).await;
        }
        Err(GaveUp::on(what))
    }

    pub async fn hold(&mut self, time: Duration) {
        self.supervising(sleep(time)).await;
    }

    /// Sees to nodes that exit while `work` runs.
    pub async fn supervising<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            let outcome = timeout(POLL_INTERVAL, &mut work).await;
            self.supervise().await;
            if let Ok(outcome) = outcome {
                return outcome;
            }
        }
    }

    pub(super) async fn supervise(&mut self) {
        for node in self.members.ids() {
            let exit = (!self.down.contains(&node)).then(|| self.cluster.exited(node));
            let Some(status) = exit.flatten() else { continue };
            self.paused.remove(&node);
            match self.exits_allowed.get_mut(&node) {
                Some(allowed @ 1..) if status.code() == Some(1) => {
                    *allowed -= 1;
                    self.start(node).await;
                }
                _ => {
                    self.record_crash(node, &status.to_string());
                    self.down.insert(node);
                    self.network.close(node).await;
                }
            }
        }
    }

    fn record_crash(&self, node: NodeId, how: &str) {
        let last_words = self.last_words(node);
        self.history.record(Event::Crashed(format!("node {node}, {how}: {last_words}")));
    }

    fn last_words(&self, node: NodeId) -> String {
        self.cluster.log(node).lines().last().unwrap_or_default().to_owned()
    }
}
