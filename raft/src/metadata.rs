//! The handle through which the rest of the node reads and writes metadata.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use geminga_proto::transport::{Dialer, FRAME_TARGET_BYTES};
use geminga_proto::{Error, Result};
use prost::Message;
use tokio::sync::{mpsc, oneshot};

use crate::consensus::Consensus;
use crate::proposer::Write;
use crate::{Conflict, MemberId, NodeId, Recipient, Record, Stat, Txn, Watch};

/// Reads come from the local replica, and may be behind. Before acting on a key's absence, call
/// [`Self::catch_up`] or make it a condition.
///
/// Calls that need a quorum wait for as long as there is none. Callers set their own deadlines.
#[derive(Clone)]
pub struct Metadata {
    pub(crate) consensus: Arc<Consensus>,
    pub(crate) writes: mpsc::Sender<Write>,
    pub(crate) reads: mpsc::Sender<oneshot::Sender<()>>,
    pub(crate) me: Arc<Recipient>,
}

impl Metadata {
    /// This node and its cluster.
    pub fn me(&self) -> &Recipient {
        &self.me
    }

    /// Whether the member votes in Raft, by the local replica.
    pub fn is_voter(&self, member: MemberId) -> bool {
        let state = self.consensus.applied.state.read();
        (state.progress.membership.iter().flat_map(|membership| &membership.configs))
            .any(|voters| voters.members.contains(&member.into()))
    }

    /// Where the member's peer port was last known to be.
    pub fn peer_address(&self, member: MemberId) -> Option<String> {
        self.consensus.network.address_of(member)
    }

    /// For peer ports.
    pub fn dialer(&self) -> &Dialer {
        &self.consensus.network.dialer
    }

    /// Has a member that is out of reach greeted soon, in case it has moved or been emptied.
    pub fn look_for(&self, member: MemberId) {
        self.consensus.network.seek(member);
    }

    /// The leader, if this node's last session heartbeat reached one that has a quorum.
    pub fn leader(&self) -> Option<NodeId> {
        let in_touch = self.consensus.in_touch.load(Ordering::Relaxed);
        self.consensus.leader().filter(|_| in_touch).map(|leader| leader.node)
    }

    /// About how much memory the local replica takes.
    pub fn bytes(&self) -> usize {
        self.consensus.applied.state.read().bytes
    }

    pub fn get(&self, key: &str) -> Option<Record> {
        self.consensus.applied.state.read().get(key).cloned()
    }

    /// Every key that starts with `prefix`, in order, as of one instant.
    pub fn list(&self, prefix: &str) -> Vec<(Arc<str>, Record)> {
        self.list_page(prefix, "", usize::MAX)
    }

    /// Up to `limit` of the keys that start with `prefix` and sort after `after`.
    pub fn list_page(&self, prefix: &str, after: &str, limit: usize) -> Vec<(Arc<str>, Record)> {
        let state = self.consensus.applied.state.read();
        (state.range(prefix, after).take(limit))
            .map(|(key, record)| (key.clone(), record.clone()))
            .collect()
    }

    pub fn watch(&self, prefix: impl Into<String>) -> Watch {
        self.consensus.applied.watch(prefix.into())
    }

    /// Makes the reads that follow linearizable: they see every write, through any node, that
    /// completed before this call.
    pub async fn catch_up(&self) {
        let (reply, caught_up) = oneshot::channel();
        _ = self.reads.send(reply).await;
        if caught_up.await.is_err() {
            // The replica has stopped, and so never catches up.
            std::future::pending().await
        }
    }

    /// Applies a transaction exactly once, and returns the [`Stat`] that it gave to new keys.
    /// Local reads then see it, or the write that it conflicted with.
    ///
    /// If the future is dropped the transaction may still commit, but not after any that this
    /// node submits later.
    pub async fn commit(&self, txn: Txn) -> Result<Result<Stat, Conflict>> {
        self.submit(txn).await?.await
    }

    /// The first half of [`Self::commit`]. Once it returns, the transaction is ahead of any that
    /// this node submits later. The future that it returns gives the outcome.
    pub async fn submit(
        &self,
        txn: Txn,
    ) -> Result<impl Future<Output = Result<Result<Stat, Conflict>>> + use<>> {
        let size = txn.0.encoded_len();
        if size > FRAME_TARGET_BYTES {
            return Err(Error::invalid(format!(
                "a metadata transaction of {size} bytes is over the limit of {FRAME_TARGET_BYTES}"
            )));
        }
        let stopped = || Error::unavailable("the metadata store has stopped");
        let (reply, outcome) = oneshot::channel();
        self.writes.send(Write { txn: txn.0, reply }).await.map_err(|_| stopped())?;
        Ok(async move { outcome.await.map_err(|_| stopped())? })
    }
}
