//! Admin calls that find single messages.

use futures::FutureExt;
use geminga_proto::{MessageId, Result, v1};
use geminga_raft::FeatureLevel;

use super::Admin;
use crate::broker::Need;
use crate::cluster::forwarded;
use crate::model::Topic;
use crate::runtime::{Owner, PATIENCE, SegmentHandle, all_ids, last_id, on_owners};

impl Admin {
    pub async fn get_last_message_ids(
        &self,
        request: v1::LastMessageIdsRequest,
    ) -> Result<v1::MessageIds> {
        self.require(Need::Consume(request.topic.parse()?)).await?;
        let topic = self.topic(&request.topic).await?;
        self.owners().across_prunes(topic, |topic| self.last_ids(topic, request.clone())).await
    }

    async fn last_ids(
        &self,
        topic: Topic,
        request: v1::LastMessageIdsRequest,
    ) -> Result<v1::MessageIds> {
        all_ids(on_owners!(
            self.owners(),
            get_last_message_ids(request),
            topic.segments(),
            PATIENCE,
            |segment| last_id(&segment, request.compacted.then_some(&*request.subscription)).await
        ))
    }

    pub async fn peek_message(&self, request: v1::PeekMessageRequest) -> Result<v1::PeekedMessage> {
        let topic = self.topic_of_subscription(&request.topic, &request.subscription).await?;
        let keys = vec![topic.only_segment()?];
        let mut each =
            on_owners!(self.owners(), peek_message(request), keys, PATIENCE, |segment| {
                let (id, entry) = segment
                    .peek(&request.subscription, request.position, request.from_latest)
                    .await?;
                Ok(v1::PeekedMessage { id: Some(id.into()), entry })
            });
        each.remove(0)
    }

    pub async fn get_message(&self, request: v1::MessageRequest) -> Result<v1::PeekedMessage> {
        self.require(Need::Consume(request.topic.parse()?)).await?;
        self.broker.metadata.require_level(FeatureLevel::V2, "reading a message by its id")?;
        let id = MessageId::from(request.id.unwrap_or_default());
        let keys = vec![self.topic(&request.topic).await?.segment(id.segment)?];
        let mut each = on_owners!(self.owners(), get_message(request), keys, PATIENCE, |segment| {
            let (id, entry) = segment.message(id.position, id.batch_index).await?;
            Ok(v1::PeekedMessage { id: Some(id.into()), entry })
        });
        each.remove(0)
    }

    pub async fn find_message_ids(
        &self,
        request: v1::FindMessageIdsRequest,
    ) -> Result<v1::MessageIds> {
        self.require(Need::Consume(request.topic.parse()?)).await?;
        self.broker.metadata.require_level(FeatureLevel::V2, "finding a message by its time")?;
        let topic = self.topic(&request.topic).await?;
        self.owners().across_prunes(topic, |topic| self.first_ids(topic, request.clone())).await
    }

    async fn first_ids(
        &self,
        topic: Topic,
        request: v1::FindMessageIdsRequest,
    ) -> Result<v1::MessageIds> {
        let keys = topic.segments();
        all_ids(on_owners!(self.owners(), find_message_ids(request), keys, PATIENCE, |segment| {
            let first = segment.first_message_since(request.publish_time).await?;
            Ok(v1::MessageIds { ids: first.into_iter().map(Into::into).collect() })
        }))
    }
}
