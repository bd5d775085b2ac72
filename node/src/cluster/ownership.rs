//! Who serves each segment. An ownership record names a session, and lapses with it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result};
use geminga_raft::{Metadata, NodeId, Record, Seat, SessionId, Txn, report_bad_record};
use geminga_storage::Storage;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use crate::model::keys::Key;
use crate::model::records::{self, NodeInfo};
use crate::model::{SegmentKey, stable_hash};

const PROBE_TIMEOUT: Duration = Duration::from_millis(100);
/// Each probe takes a file, and every look-up of a silent node's topics makes one.
static PROBES: Semaphore = Semaphore::const_new(8);

/// A node that holds a session.
#[derive(Clone, Debug)]
pub struct LiveNode {
    pub session: SessionId,
    pub info: NodeInfo,
    /// It is neither leaving the cluster nor shutting down.
    pub takes_topics: bool,
}

/// The outcome of taking a segment.
pub struct Claim {
    /// The conditions that prove ownership.
    pub guard: Txn,
    pub revision: u64,
    /// Whether its last owner, if any, closed it.
    pub was_closed: bool,
}

pub struct Placement {
    pub node: NodeId,
    /// When it was made.
    pub time: u64,
}

pub struct Ownership {
    pub metadata: Metadata,
    pub storage: Storage,
    pub probe: Probe,
}

/// Opens a connection to `HOST:PORT`, only to see whether that is refused.
pub type Probe = Arc<dyn Fn(String) -> BoxFuture<'static, io::Result<()>> + Send + Sync>;

pub fn probe_by_tcp(address: String) -> BoxFuture<'static, io::Result<()>> {
    let connect = async {
        let _turn = PROBES.acquire().await;
        TcpStream::connect(address).await.map(drop)
    };
    connect.boxed()
}

impl From<SessionId> for records::Owner {
    fn from(session: SessionId) -> Self {
        Self { node: session.node, session: session.version }
    }
}

impl From<records::Owner> for SessionId {
    fn from(owner: records::Owner) -> Self {
        Self { node: owner.node, version: owner.session }
    }
}

impl Ownership {
    /// A node whose record cannot be read is left out, as nobody could reach it.
    pub fn live_nodes(&self) -> Vec<LiveNode> {
        let describe = |(session, data): (SessionId, Bytes)| match self.describe(session, &data) {
            Ok(node) => Some(node),
            Err(error) => {
                report_bad_record("ownership", &format!("node {}'s session", session.node), &error);
                None
            }
        };
        self.metadata.live_sessions().into_iter().filter_map(describe).collect()
    }

    fn describe(&self, session: SessionId, data: &[u8]) -> Result<LiveNode> {
        let notice = self.metadata.get(&Key::Stopping(session.node).to_string());
        let takes_topics = notice.is_none_or(|notice| notice.stat.version < session.version)
            && self.metadata.roster().node(session.node).is_some_and(Seat::is_active);
        Ok(LiveNode { session, info: NodeInfo::from_stored(data)?, takes_topics })
    }

    /// Has segments without an owner go to other nodes, for the rest of this node's session.
    pub async fn announce_stop(&self) -> Result<()> {
        let key = Key::Stopping(self.metadata.me().member.node);
        self.metadata.commit(Txn::new().put(key, [])).await.map(drop)
    }

    /// The segment's owner, by the local replica.
    pub fn owner(&self, segment: &SegmentKey) -> Result<Option<LiveNode>> {
        self.named_by(self.metadata.get(&segment.owner_key()).as_ref())
    }

    fn named_by(&self, record: Option<&Record>) -> Result<Option<LiveNode>> {
        let Some(record) = record else { return Ok(None) };
        let session = SessionId::from(records::Owner::from_stored(&record.value)?);
        let Some(data) = self.metadata.session_data(session) else { return Ok(None) };
        self.describe(session, &data).map(Some)
    }

    /// The owner, or else the node that should become it. Nothing is recorded until that node is
    /// asked to serve.
    pub async fn locate(&self, segment: &SegmentKey) -> Result<LiveNode> {
        loop {
            let node = match self.owner(segment)? {
                Some(owner) => owner,
                None => (self.preferred(segment, &self.live_nodes()).cloned())
                    .ok_or_else(|| Error::unavailable("no node holds a session"))?,
            };
            if !self.end_if_down(node.session).await? {
                return Ok(node);
            }
        }
    }

    /// Ends the session if its node refuses connections, and says whether it does. There is no need
    /// to wait for the session to run out: fencing makes a wrong guess harmless.
    pub async fn end_if_down(&self, session: SessionId) -> Result<bool> {
        let is_down = self.refuses_connections(session.node).await;
        if is_down && self.metadata.end_session(session).await? {
            tracing::info!(node = session.node, "ended the session of a node that is down");
        }
        Ok(is_down)
    }

    /// Where the segment has been moved for its traffic. One that cannot be read counts as none.
    pub fn placement(&self, segment: &SegmentKey) -> Option<Placement> {
        let record = self.metadata.get(&segment.placement_key())?;
        let records::Placement { node } = Versioned::from_stored(&record.value).ok()?;
        Some(Placement { node, time: record.stat.mtime })
    }

    /// Adds to `txn` that `node` is preferred for the segment from now on.
    pub fn place(&self, txn: Txn, segment: &SegmentKey, node: NodeId) -> Txn {
        // Or the key could outlast a topic that is deleted, or a segment that is pruned.
        let owner = self.metadata.get(&segment.owner_key()).map_or(u64::MAX, |it| it.stat.version);
        (txn.if_created(segment.topic_key(), segment.topic_id))
            .if_version(segment.owner_key(), owner)
            .put(segment.placement_key(), records::Placement { node }.to_stored())
    }

    /// By its placement, or else by rendezvous hashing, so that nodes agree without talking and
    /// segments spread evenly.
    pub fn preferred<'a>(
        &self,
        segment: &SegmentKey,
        nodes: &'a [LiveNode],
    ) -> Option<&'a LiveNode> {
        let placed_on = self.placement(segment).map(|it| it.node);
        let rank = |candidate: &&LiveNode| {
            let node = candidate.session.node;
            let score = stable_hash::owner_score(&segment.topic, segment.id, node);
            (
                self.storage.is_connected(node),
                candidate.takes_topics,
                placed_on == Some(node),
                score,
            )
        };
        nodes.iter().max_by_key(rank)
    }

    pub fn prefers_this_node(&self, segment: &SegmentKey, nodes: &[LiveNode]) -> bool {
        let me = self.metadata.me().member.node;
        self.preferred(segment, nodes).is_some_and(|it| it.session.node == me)
    }

    async fn refuses_connections(&self, node: NodeId) -> bool {
        if self.storage.is_connected(node) {
            return false;
        }
        let seat = self.metadata.roster().node(node).map(|seat| seat.member);
        let Some(address) = seat.and_then(|member| self.metadata.peer_address(member)) else {
            return false;
        };
        let probe = tokio::time::timeout(PROBE_TIMEOUT, (self.probe)(address)).await;
        matches!(probe, Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused)
    }

    /// Takes the segment for `session`.
    ///
    /// The record is written even if it names this session already. That shuts out the writes of
    /// an earlier load, and brings the local replica up to date.
    pub async fn claim(&self, segment: &SegmentKey, session: SessionId) -> Result<Claim> {
        let key = segment.owner_key();
        let record = self.metadata.get(&key);
        let previous = self.named_by(record.as_ref())?;
        if let Some(owner) = previous.as_ref().filter(|owner| owner.session != session) {
            return Err(Error::unavailable(format!("node {} owns it", owner.session.node)));
        }
        let owner = records::Owner::from(session);
        let guard =
            Txn::new().if_session(session).if_created(segment.topic_key(), segment.topic_id);
        let txn = guard.clone().if_unchanged(&key, record.as_ref());
        let stat = (self.metadata.commit(txn.put(&key, owner.to_stored())).await?)
            .map_err(|_| Error::unavailable("its ownership has just changed"))?;
        if record.is_some() && previous.is_none() {
            metrics::counter!("geminga_takeovers_total").increment(1);
        }
        Ok(Claim {
            guard: guard.if_version(key, stat.version),
            revision: stat.version,
            was_closed: record.is_none(),
        })
    }
}
