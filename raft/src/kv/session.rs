//! Sessions: a node's claim to be alive, which other records and conditions can name.
//!
//! A session is one key, and the key's version is its id. So ending it is one log entry however
//! much rests on it, and a node that restarts replaces its old session at once.

use std::time::Duration;

use bytes::Bytes;
use geminga_proto::Result;
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval};
use tokio_util::task::AbortOnDropHandle;

use crate::{Metadata, NodeId, Txn};

const PREFIX: &str = "/sessions/";
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SessionId {
    pub node: NodeId,
    pub version: u64,
}

pub fn key(node: NodeId) -> String {
    format!("{PREFIX}{node}")
}

impl Txn {
    /// Requires the session to be live.
    pub fn if_session(self, session: SessionId) -> Self {
        self.if_version(key(session.node), session.version)
    }

    /// Ends whichever session the node has.
    pub(crate) fn end_session_of(self, node: NodeId) -> Self {
        self.delete(key(node))
    }
}

impl Metadata {
    /// What the session's node published with it, if the session is live.
    pub fn session_data(&self, session: SessionId) -> Option<Bytes> {
        let record = self.get(&key(session.node))?;
        (record.stat.version == session.version).then_some(record.value)
    }

    pub fn session_of(&self, node: NodeId) -> Option<SessionId> {
        self.get(&key(node)).map(|record| SessionId { node, version: record.stat.version })
    }

    pub fn live_sessions(&self) -> Vec<(SessionId, Bytes)> {
        (self.list(PREFIX).into_iter())
            .filter_map(|(key, record)| {
                let node = key[PREFIX.len()..].parse().ok()?;
                Some((SessionId { node, version: record.stat.version }, record.value))
            })
            .collect()
    }

    /// Ends a session, unless it has ended already. If its node is alive after all, it opens
    /// another. Returns whether this call ended it.
    pub async fn end_session(&self, session: SessionId) -> Result<bool> {
        Ok(self.commit(Txn::new().if_session(session).delete(key(session.node))).await?.is_ok())
    }

    async fn open_session(&self, data: &Bytes) -> Result<SessionId> {
        let node = self.me().member.node;
        let outcome = self.commit(Txn::new().put(key(node), data.to_vec())).await?;
        let stat = outcome.expect("the transaction has no conditions");
        Ok(SessionId { node, version: stat.version })
    }
}

/// Keeps this node's session alive, and opens another if it expires.
pub struct Session {
    metadata: Metadata,
    current: watch::Receiver<Option<SessionId>>,
    keeper: AbortOnDropHandle<()>,
}

impl Session {
    /// `data` is published with the session, for other nodes to read.
    pub async fn open(metadata: Metadata, data: Bytes) -> Result<Self> {
        let first = metadata.open_session(&data).await?;
        metadata.quorum.send_heartbeat(first).await;
        let (sender, current) = watch::channel(Some(first));
        let keeper = tokio::spawn(keep(metadata.clone(), data, first, sender));
        Ok(Self { metadata, current, keeper: AbortOnDropHandle::new(keeper) })
    }

    /// The session, or `None` between an expiry and the next.
    pub fn current(&self) -> watch::Receiver<Option<SessionId>> {
        self.current.clone()
    }

    /// Ends the session for good, so that others need not wait for it to expire.
    pub async fn close(&self) -> Result<()> {
        self.keeper.abort();
        let node = self.metadata.me().member.node;
        self.metadata.commit(Txn::new().delete(key(node))).await.map(drop)
    }
}

async fn keep(
    metadata: Metadata,
    data: Bytes,
    mut session: SessionId,
    current: watch::Sender<Option<SessionId>>,
) {
    let mut changes = metadata.watch(key(session.node));
    loop {
        let heartbeats = async {
            let mut ticks = interval(HEARTBEAT_INTERVAL);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                ticks.tick().await;
                metadata.quorum.send_heartbeat(session).await;
            }
        };
        let expiry = async {
            while metadata.session_data(session).is_some() {
                changes.next().await;
            }
        };
        tokio::select! {
            () = heartbeats => {}
            () = expiry => {}
        }

        tracing::warn!("this node's session expired; opening another");
        current.send_replace(None);
        session = match metadata.open_session(&data).await {
            Ok(session) => session,
            Err(error) => return tracing::error!(%error, "cannot open a session"),
        };
        current.send_replace(Some(session));
    }
}
