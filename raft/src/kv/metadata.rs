//! The handle through which the rest of the node reads and writes metadata.

use std::sync::Arc;

use geminga_proto::transport::{Dialer, FRAME_TARGET_BYTES};
use geminga_proto::{Error, Result};
use prost::Message;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::proposer::{self, Write};
use super::{Applied, Quorum, reader};
use crate::{Conflict, MemberId, NodeId, Recipient, Record, Size, Stat, Txn, Watch};

/// Reads come from the local replica, and may be behind. Before acting on a key's absence, call
/// [`Self::catch_up`] or make it a condition.
///
/// Calls that need a quorum wait for as long as there is none. Callers set their own deadlines.
#[derive(Clone)]
pub struct Metadata {
    pub(crate) applied: Arc<Applied>,
    pub(crate) quorum: Arc<dyn Quorum>,
    queues: Queues,
    me: Arc<Recipient>,
}

/// Lead to the two tasks that gather this node's writes and linearizable reads.
#[derive(Clone)]
pub struct Queues {
    writes: mpsc::Sender<Write>,
    reads: mpsc::Sender<oneshot::Sender<()>>,
}

impl Queues {
    /// `boot` counts the member's starts, and so tells its proposals from an earlier process's.
    pub fn start(
        quorum: Arc<dyn Quorum>,
        me: MemberId,
        boot: u64,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        let (writes, queue) = mpsc::channel(proposer::QUEUE_LENGTH);
        tasks.spawn(proposer::run(quorum.clone(), me, boot, queue));
        let (reads, queue) = mpsc::channel(reader::QUEUE_LENGTH);
        tasks.spawn(reader::run(quorum, queue));
        Self { writes, reads }
    }
}

impl Metadata {
    pub(crate) fn new(
        applied: Arc<Applied>,
        quorum: Arc<dyn Quorum>,
        queues: Queues,
        me: Recipient,
    ) -> Self {
        Self { applied, quorum, queues, me: Arc::new(me) }
    }

    /// This node and its cluster.
    pub fn me(&self) -> &Recipient {
        &self.me
    }

    /// Whether the member votes in Raft, by the local replica.
    pub fn is_voter(&self, member: MemberId) -> bool {
        let state = self.applied.state.read();
        state.progress.membership.as_ref().is_some_and(|it| it.has_voter(member))
    }

    /// As [`Self::is_voter`], but a change of the voters counts only once it is complete. Until
    /// then, the cluster still cannot do without a majority of the earlier ones.
    pub fn is_settled_voter(&self, member: MemberId) -> bool {
        let state = self.applied.state.read();
        state.progress.membership.as_ref().is_some_and(|it| it.has_settled_voter(member))
    }

    /// Where the member's peer port was last known to be.
    pub fn peer_address(&self, member: MemberId) -> Option<String> {
        self.quorum.peer_address(member)
    }

    /// For peer ports.
    pub fn dialer(&self) -> &Dialer {
        self.quorum.dialer()
    }

    /// Has a member that is out of reach greeted soon, in case it has moved or been emptied.
    pub fn look_for(&self, member: MemberId) {
        self.quorum.look_for(member);
    }

    /// The leader, if this node's last session heartbeat reached one that has a quorum.
    pub fn leader(&self) -> Option<NodeId> {
        self.quorum.leader_in_touch()
    }

    /// Whether that is this node.
    pub fn is_leader(&self) -> bool {
        self.leader() == Some(self.me.member.node)
    }

    /// The last revision that the local replica has applied. No key changes while this stays.
    pub fn revision(&self) -> u64 {
        self.applied.state.read().progress.revision
    }

    /// About how much memory the local replica's records take.
    pub fn size(&self) -> Size {
        self.applied.state.read().size()
    }

    pub fn get(&self, key: &str) -> Option<Record> {
        self.applied.state.read().get(key)
    }

    /// Whether the conditions of `txn` hold in the local replica.
    pub fn satisfies(&self, txn: &Txn) -> bool {
        self.applied.state.read().failed_condition(&txn.0).is_none()
    }

    /// Every key that starts with `prefix`, in order, as of one instant.
    pub fn list(&self, prefix: &str) -> Vec<(Arc<str>, Record)> {
        self.list_page(prefix, "", usize::MAX)
    }

    /// Up to `limit` of the keys that start with `prefix` and sort after `after`.
    pub fn list_page(&self, prefix: &str, after: &str, limit: usize) -> Vec<(Arc<str>, Record)> {
        self.applied.state.read().range(prefix, after).take(limit).collect()
    }

    /// Every key that starts with `prefix`, up to `limit` at a time. Each page is read only when it
    /// is asked for, so the pages are not of one instant.
    pub fn pages<'a>(
        &'a self,
        prefix: &'a str,
        limit: usize,
    ) -> impl Iterator<Item = Vec<(Arc<str>, Record)>> {
        let mut after = Arc::<str>::from("");
        std::iter::from_fn(move || {
            let page = self.list_page(prefix, &after, limit);
            after = page.last()?.0.clone();
            Some(page)
        })
    }

    pub fn watch(&self, prefix: impl Into<String>) -> Watch {
        self.applied.watch(prefix.into())
    }

    /// Makes the reads that follow linearizable: they see every write, through any node, that
    /// completed before this call.
    pub async fn catch_up(&self) {
        let (reply, caught_up) = oneshot::channel();
        _ = self.queues.reads.send(reply).await;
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
        self.queues.writes.send(Write { txn: txn.0, reply }).await.map_err(|_| stopped())?;
        Ok(async move { outcome.await.map_err(|_| stopped())? })
    }
}
