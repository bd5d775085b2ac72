//! The admin core, for every front end.

use std::sync::Arc;

use geminga_proto::{Error, ErrorKind, Namespace, Result, TopicName, v1};
use geminga_storage::Ledger;

use super::{Broker, LiveNode, SegmentKey, with_quorum};
use crate::segment::Release;

const TOPICS_PER_PAGE: usize = 5000;

/// The request must be forwarded to this node, which owns the topic.
pub struct Elsewhere(pub LiveNode);

impl Broker {
    pub fn cluster_status(&self) -> Result<v1::ClusterStatus> {
        let live_nodes = self.ownership.live_nodes()?;
        let nodes = self.metadata.members().into_iter().map(|(member, joined_at)| {
            let live = live_nodes.iter().find(|live| live.session.node == member.node);
            v1::cluster_status::Node {
                id: member.node,
                peer_address: self.ownership.peers.get(&member.node).cloned().unwrap_or(joined_at),
                live: live.is_some(),
                grpc_address: live.map(|live| live.info.grpc_address.clone()).unwrap_or_default(),
            }
        });
        Ok(v1::ClusterStatus {
            cluster_id: self.metadata.me().cluster.clone(),
            answered_by: self.metadata.me().member.node,
            leader: self.metadata.leader(),
            nodes: nodes.collect(),
        })
    }

    pub async fn create_topic(&self, name: &TopicName) -> Result<()> {
        match with_quorum(self.catalog.create(name)).await? {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::AlreadyExists, format!("{name} already exists"))),
        }
    }

    pub async fn describe_topic(&self, name: &TopicName) -> Result<v1::Topic> {
        let topic = with_quorum(self.catalog.current(name)).await?;
        Ok(v1::Topic {
            name: name.to_string(),
            creation_time: topic.stat.ctime,
            retention_seconds: topic.record.retention_seconds,
            segments: topic
                .segments()
                .map(|key| self.describe_segment(&key))
                .collect::<Result<_>>()?,
        })
    }

    fn describe_segment(&self, key: &SegmentKey) -> Result<v1::topic::Segment> {
        let prefix = key.subscriptions_prefix();
        let subscriptions = self.metadata.list(&prefix).into_iter();
        let ledgers = Ledger::list(&self.metadata, &key.data_log_prefix())?.into_iter();
        Ok(v1::topic::Segment {
            id: key.id,
            owner: self.ownership.owner(key)?.map(|owner| owner.session.node),
            subscriptions: subscriptions.map(|(key, _)| key[prefix.len()..].to_owned()).collect(),
            ledgers: ledgers
                .map(|ledger| v1::topic::Ledger {
                    id: ledger.id,
                    entries: ledger.length(),
                    nodes: ledger.ensemble.iter().map(|member| member.node).collect(),
                })
                .collect(),
        })
    }

    pub async fn list_topics(
        &self,
        namespace: &Namespace,
        page_token: &str,
    ) -> Result<v1::ListTopicsResponse> {
        let names = with_quorum(self.catalog.list(namespace, page_token, TOPICS_PER_PAGE)).await?;
        Ok(v1::ListTopicsResponse {
            next_page_token: names.get(TOPICS_PER_PAGE - 1).cloned().unwrap_or_default(),
            topics: names.iter().map(|name| format!("persistent://{namespace}/{name}")).collect(),
        })
    }

    pub async fn unload_topic(self: &Arc<Self>, name: &TopicName) -> Result<Option<Elsewhere>> {
        let key = with_quorum(self.catalog.current(name)).await?.segment(0)?;
        match self.ownership.owner(&key)? {
            None => Ok(None),
            Some(owner) if owner.session.node != self.metadata.me().member.node => {
                Ok(Some(Elsewhere(owner)))
            }
            Some(_) => with_quorum(self.segment(&key)?.close(Release::Now)).await.map(|()| None),
        }
    }

    pub async fn set_retention(&self, name: &TopicName, seconds: Option<u64>) -> Result<()> {
        with_quorum(self.catalog.update(name, |topic| topic.retention_seconds = seconds)).await
    }
}
