//! Finding the topic or the segment that a client names.

use geminga_proto::{Domain, Error, ErrorKind, Result, TopicName, v1};

use super::Broker;
use crate::catalog::with_quorum;
use crate::cluster::LiveNode;
use crate::model::{SegmentKey, Topic, migrated};

impl Broker {
    /// For clients of Pulsar's protocol, which cannot follow a layout.
    pub fn refuse_if_scalable(&self, name: &TopicName) -> Result<()> {
        match self.catalog.cached(&name.with_partition(None))? {
            Some(topic) if topic.is_scalable() => Err(migrated(&topic.name)),
            _ if name.domain() == Domain::Scalable => {
                Err(Error::unsupported("topic:// topics need the SDK or gRPC"))
            }
            _ => Ok(()),
        }
    }

    /// The topic for such a client, created with `may_create` if this is its first use.
    pub async fn open_legacy_topic(&self, name: &TopicName, may_create: bool) -> Result<Topic> {
        self.refuse_if_scalable(name)?;
        let found = if may_create {
            self.open_topic(name).await
        } else {
            with_quorum(self.catalog.find(name)).await
        };
        self.refuse_if_scalable(name)?;
        let topic = found?;
        with_quorum(self.catalog.clear_lapsed_migration(&topic)).await.map(|()| topic)
    }

    /// The topic, created if this is its first use.
    pub async fn open_topic(&self, name: &TopicName) -> Result<Topic> {
        with_quorum(self.catalog.find_or_create(name)).await
    }

    pub async fn find_segment(&self, name: &v1::SegmentName) -> Result<SegmentKey> {
        let topic = name.topic.parse()?;
        match self.catalog.find_with_id(&topic, name.topic_id).await?.segment(name.segment) {
            // The topic may have grown, and this replica not know it yet.
            Err(_) => with_quorum(self.catalog.current(&topic)).await?.segment(name.segment),
            found => found,
        }
    }

    /// The topic, or `None` if it does not exist but its first use would create it.
    async fn find_or_creatable(&self, name: &TopicName) -> Result<Option<Topic>> {
        match with_quorum(self.catalog.find(name)).await {
            Err(error) if error.kind() == ErrorKind::NotFound && name.partition().is_none() => {
                self.catalog.namespace_policies(name.namespace()).map(|_| None)
            }
            found => found.map(Some),
        }
    }

    /// 0 for a plain topic and, with `may_create`, for one that does not exist yet.
    pub async fn partition_count(&self, name: &TopicName, may_create: bool) -> Result<u32> {
        // A client that was told too few would never read the rest.
        if self.metadata.leader().is_some() {
            self.catalog.catch_up().await?;
        }
        self.refuse_if_scalable(name)?;
        match self.find_or_creatable(name).await? {
            None if !may_create => Err(Error::not_found(format!("{name} does not exist"))),
            topic => Ok(topic.map_or(0, |topic| topic.partitions())),
        }
    }

    /// The node that serves a plain topic or a partition, or will once it is created.
    pub async fn look_up(&self, name: &TopicName) -> Result<LiveNode> {
        let topic_id = match self.find_or_creatable(name).await {
            // A client that failed here would keep trying. Its attachment is refused for good instead.
            Err(_) if self.refuse_if_scalable(name).is_err() => 0,
            found => found?.map_or(0, |topic| topic.stat.created),
        };
        self.locate(&SegmentKey::new(name.clone(), topic_id)).await
    }
}
