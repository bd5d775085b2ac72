//! Admin calls on a topic that need only the metadata.

use geminga_proto::v1::{self, Empty};
use geminga_proto::{Error, Result, build};
use geminga_storage::Ledger;

use super::{Admin, done};
use crate::broker::Need;
use crate::model::SegmentKey;

impl Admin {
    pub async fn create_topic(&self, request: v1::PartitionsRequest) -> Result<Empty> {
        self.require(Need::admin_of(request.topic.parse()?)).await?;
        done(self.catalog().create(&request.topic.parse()?, request.partitions, request.properties))
            .await
    }

    pub async fn grow_topic(&self, request: v1::PartitionsRequest) -> Result<Empty> {
        self.require(Need::admin_of(request.topic.parse()?)).await?;
        if !request.properties.is_empty() {
            return Err(Error::invalid("properties are given only to a new topic"));
        }
        self.catalog().grow(&request.topic.parse()?, request.partitions).await.map(|()| Empty {})
    }

    pub async fn get_topic(&self, request: v1::TopicRequest) -> Result<v1::Topic> {
        let topic = self.topic(&request.topic).await?;
        Ok(build!(v1::Topic {
            name: topic.name.to_string(),
            creation_time: topic.stat.ctime,
            partitions: topic.partitions(),
            policies: Some(topic.record.policies.unwrap_or_default()),
            segments: topic
                .segments()
                .iter()
                .map(|key| self.describe_segment(key))
                .collect::<Result<_>>()?,
        }))
    }

    fn describe_segment(&self, key: &SegmentKey) -> Result<v1::topic::Segment> {
        let describe = |ledger: Ledger| {
            let nodes = ledger.ensemble.iter().map(|member| member.node).collect();
            let offloaded = ledger.offload_time().is_some();
            build!(v1::topic::Ledger { id: ledger.id, entries: ledger.length(), nodes, offloaded })
        };
        let ledgers = Ledger::list(&self.broker.metadata, &key.data_log_prefix())?;
        Ok(build!(v1::topic::Segment {
            id: key.id,
            owner: self.broker.ownership.owner(key)?.map(|owner| owner.session.node),
            subscriptions: self.catalog().subscriptions_of(key),
            ledgers: ledgers.into_iter().map(describe).collect(),
        }))
    }
}
