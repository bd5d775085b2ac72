//! The admin client.

use std::time::Duration;

use geminga_proto::v1::admin_client::AdminClient;
use geminga_proto::{Result, v1};
use serde::Serialize;
use tonic::transport::Channel;
use tonic::{Response, Status};

use crate::Client;

/// Inspects and changes topics and the cluster, through any node.
#[derive(Clone)]
pub struct Admin {
    client: Client,
}

/// One node's view of the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ClusterStatus {
    pub cluster_id: String,
    pub answered_by: u64,
    /// The Raft leader, if the answering node is in touch with one that has a quorum.
    pub leader: Option<u64>,
    pub nodes: Vec<NodeStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct NodeStatus {
    pub id: u64,
    /// Whether the node holds a session, and so may own topics.
    pub live: bool,
    pub peer_address: String,
    /// Known while the node is live.
    pub grpc_address: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TopicInfo {
    pub name: String,
    /// Milliseconds since the Unix epoch.
    pub creation_time: u64,
    /// `None` if the topic follows the `retention.seconds` setting.
    pub retention_seconds: Option<u64>,
    pub segments: Vec<SegmentInfo>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SegmentInfo {
    pub id: u64,
    /// `None` if no node has the segment loaded.
    pub owner: Option<u64>,
    pub subscriptions: Vec<String>,
    /// Oldest first.
    pub ledgers: Vec<LedgerInfo>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LedgerInfo {
    pub id: u64,
    /// `None` while the ledger is open.
    pub entries: Option<u64>,
    /// The nodes that were asked to store it.
    pub nodes: Vec<u64>,
}

impl Admin {
    pub(crate) fn new(client: Client) -> Self {
        Self { client }
    }

    pub async fn cluster_status(&self) -> Result<ClusterStatus> {
        let request = v1::GetClusterStatusRequest {};
        let status = self
            .call(request, |mut admin, it| async move { admin.get_cluster_status(it).await })
            .await?;
        let nodes = status.nodes.into_iter().map(|node| NodeStatus {
            id: node.id,
            live: node.live,
            peer_address: node.peer_address,
            grpc_address: node.live.then_some(node.grpc_address),
        });
        Ok(ClusterStatus {
            cluster_id: status.cluster_id,
            answered_by: status.answered_by,
            leader: status.leader,
            nodes: nodes.collect(),
        })
    }

    /// Fails as `AlreadyExists` if the topic does, which after a failover may be by this very call.
    pub async fn create_topic(&self, topic: &str) -> Result<()> {
        let request = v1::CreateTopicRequest { topic: topic.to_owned() };
        self.call(request, |mut admin, it| async move { admin.create_topic(it).await })
            .await
            .map(drop)
    }

    /// Does not load the topic.
    pub async fn topic(&self, topic: &str) -> Result<TopicInfo> {
        let request = v1::GetTopicRequest { topic: topic.to_owned() };
        let topic =
            self.call(request, |mut admin, it| async move { admin.get_topic(it).await }).await?;
        let segments = topic.segments.into_iter().map(|segment| SegmentInfo {
            id: segment.id,
            owner: segment.owner,
            subscriptions: segment.subscriptions,
            ledgers: (segment.ledgers.into_iter())
                .map(|v1::topic::Ledger { id, entries, nodes }| LedgerInfo { id, entries, nodes })
                .collect(),
        });
        Ok(TopicInfo {
            name: topic.name,
            creation_time: topic.creation_time,
            retention_seconds: topic.retention_seconds,
            segments: segments.collect(),
        })
    }

    /// The full names of the topics in `tenant/namespace`, sorted.
    pub async fn list_topics(&self, namespace: &str) -> Result<Vec<String>> {
        let (mut topics, mut page_token) = (Vec::new(), String::new());
        loop {
            let request = v1::ListTopicsRequest { namespace: namespace.to_owned(), page_token };
            let page = self
                .call(request, |mut admin, it| async move { admin.list_topics(it).await })
                .await?;
            topics.extend(page.topics);
            page_token = page.next_page_token;
            if page_token.is_empty() {
                return Ok(topics);
            }
        }
    }

    /// Closes the topic on its owner. Its clients reconnect by themselves.
    pub async fn unload_topic(&self, topic: &str) -> Result<()> {
        let request = v1::UnloadTopicRequest { topic: topic.to_owned() };
        self.call(request, |mut admin, it| async move { admin.unload_topic(it).await })
            .await
            .map(drop)
    }

    /// How long to keep messages that every subscription has acked, rounded up to whole seconds.
    /// `None` restores the default.
    pub async fn set_retention(&self, topic: &str, retention: Option<Duration>) -> Result<()> {
        let seconds =
            retention.map(|time| time.as_secs().saturating_add((time.subsec_nanos() > 0).into()));
        let request = v1::SetRetentionRequest { topic: topic.to_owned(), seconds };
        self.call(request, |mut admin, it| async move { admin.set_retention(it).await })
            .await
            .map(drop)
    }

    async fn call<Req: Clone, T, F>(
        &self,
        request: Req,
        method: impl Fn(AdminClient<Channel>, Req) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let call = |channel| method(AdminClient::new(channel), request.clone());
        self.client.persist(|| self.client.0.nodes.ask(None, &call)).await
    }
}
