//! Admin calls that change a whole topic through the owners of its segments.

use futures::FutureExt;
use geminga_proto::v1::{self, Empty, TopicStats};
use geminga_proto::{Error, ErrorKind, Result};

use super::{Admin, done};
use crate::cluster::forwarded;
use crate::model::{SegmentKey, Topic};
use crate::runtime::{
    Inspection, Owner, PATIENCE, SegmentHandle, all, all_done, any_done, on_owners,
};

impl Admin {
    /// Whether some node has loaded the segment.
    fn is_loaded(&self, key: &SegmentKey) -> bool {
        !matches!(self.broker.ownership.owner(key), Ok(None))
    }

    /// The stats of each loaded segment. The others have no clients.
    pub(super) async fn loaded_stats(&self, topic: &Topic) -> Result<Vec<TopicStats>> {
        self.owners().stats_of_chosen(topic, |key| self.is_loaded(key)).await
    }

    pub async fn unload_topic(&self, request: v1::TopicRequest) -> Result<Empty> {
        let topic = self.administered_topic(&request.topic).await?;
        self.owners().across_prunes(topic, |topic| self.unload(topic, request.clone())).await
    }

    async fn unload(&self, topic: Topic, request: v1::TopicRequest) -> Result<Empty> {
        let keys = topic.segments().into_iter().filter(|key| self.is_loaded(key)).collect();
        all_done(on_owners!(
            self.owners(),
            unload_topic(request),
            keys,
            PATIENCE,
            |segment: Inspection| done(segment.unload()).await
        ))
    }

    pub async fn delete_topic(&self, request: v1::DeleteTopicRequest) -> Result<Empty> {
        let topic = self.administered_topic(&request.topic).await?;
        self.delete_found_topic(&topic, request.force).await
    }

    /// Deletes the topic that [`Self::administered_topic`] gave, and not a later topic of its name.
    pub async fn delete_found_topic(&self, topic: &Topic, force: bool) -> Result<Empty> {
        if !force {
            let is_in_use = |stats: &TopicStats| {
                !stats.publishers.is_empty()
                    || stats.subscriptions.values().any(|it| !it.consumers.is_empty())
            };
            let stats = self.loaded_stats(topic).await?;
            if stats.iter().any(is_in_use) {
                return Err(Error::busy(format!(
                    "{} has producers or consumers; force its deletion",
                    topic.name
                )));
            }
        }
        self.broker.delete_topic(topic).await.map(|()| Empty {})
    }

    /// A scalable topic cannot be terminated. Its sealed segments can, which is how their owners are
    /// told of a split or a merge.
    pub async fn terminate_topic(&self, request: v1::TopicRequest) -> Result<v1::MessageIds> {
        let topic = self.administered_topic(&request.topic).await?;
        if topic.is_scalable() && topic.segment_infos().iter().any(|it| it.is_active()) {
            return Err(Error::unsupported("a scalable topic cannot be terminated"));
        }
        self.owners().terminate_segments(topic.segments()).await
    }

    pub async fn compact_topic(&self, request: v1::TopicRequest) -> Result<Empty> {
        let keys = self.administered_topic(&request.topic).await?.segments();
        let each = on_owners!(self.owners(), compact_topic(request), keys, PATIENCE, |segment| {
            segment.compact().await.map(|()| Empty {})
        });
        // A segment may have been pruned meanwhile.
        any_done(each, ErrorKind::NotFound)
    }

    /// Of several partitions, that of the one furthest from success.
    pub async fn get_compaction_status(
        &self,
        request: v1::TopicRequest,
    ) -> Result<v1::CompactionStatus> {
        let topic = self.topic(&request.topic).await?;
        self.owners()
            .across_prunes(topic, |topic| self.compaction_status(topic, request.clone()))
            .await
    }

    async fn compaction_status(
        &self,
        topic: Topic,
        request: v1::TopicRequest,
    ) -> Result<v1::CompactionStatus> {
        let each = on_owners!(
            self.owners(),
            get_compaction_status(request),
            topic.segments(),
            PATIENCE,
            |segment: Inspection| segment.compaction_status().await
        );
        let rank = |it: &v1::CompactionStatus| {
            ["SUCCESS", "NOT_RUN", "ERROR", "RUNNING"].iter().position(|&known| known == it.status)
        };
        Ok(all(each)?.into_iter().max_by_key(rank).unwrap_or_default())
    }
}
