//! Admin calls that the owners of a topic's segments must answer.

use std::time::Duration;

use futures::FutureExt;
use geminga_proto::v1::{self, Empty, TopicStats};
use geminga_proto::{Error, ErrorKind, Result, build};

use super::{Admin, done};
use crate::broker::Need;
use crate::cluster::forwarded;
use crate::model::{SegmentKey, Topic};
use crate::runtime::{
    Inspection, Owner, PATIENCE, SegmentHandle, all, all_done, all_ids, any_done, last_id,
    on_owners, segment_of,
};
use crate::segment::Target;

impl Admin {
    /// The segments that some node has loaded.
    pub(super) fn loaded(&self, topic: &Topic) -> Vec<SegmentKey> {
        topic
            .segments()
            .into_iter()
            .filter(|key| !matches!(self.broker.ownership.owner(key), Ok(None)))
            .collect()
    }

    pub async fn unload_topic(&self, request: v1::TopicRequest) -> Result<Empty> {
        self.require(Need::admin_of(request.topic.parse()?)).await?;
        let keys = self.loaded(&self.topic(&request.topic).await?);
        all_done(on_owners!(
            self.owners(),
            unload_topic(request),
            keys,
            PATIENCE,
            |segment: Inspection| { done(segment.unload()).await }
        ))
    }

    pub async fn delete_topic(&self, request: v1::DeleteTopicRequest) -> Result<Empty> {
        let topic = self.administered_topic(&request.topic).await?;
        self.delete_found_topic(&topic, request.force).await
    }

    /// What [`Self::administered_topic`] gave, and not a later topic of its name.
    pub async fn delete_found_topic(&self, topic: &Topic, force: bool) -> Result<Empty> {
        if !force {
            let has_consumers = |stats: &TopicStats| {
                stats.subscriptions.values().any(|it| !it.consumers.is_empty())
            };
            if self
                .owners()
                .stats_of(self.loaded(topic), &v1::TopicRequest::default())
                .await?
                .iter()
                .any(|it| !it.publishers.is_empty() || has_consumers(it))
            {
                return Err(Error::busy(format!(
                    "{} has producers or consumers; force its deletion",
                    topic.name
                )));
            }
        }
        self.broker.delete_topic(topic).await.map(|()| Empty {})
    }

    /// Of a scalable topic, only a segment that is sealed already; that is how owners are told.
    pub async fn terminate_topic(&self, request: v1::TopicRequest) -> Result<v1::MessageIds> {
        self.require(Need::admin_of(request.topic.parse()?)).await?;
        let topic = self.topic(&request.topic).await?;
        if topic.is_scalable() && topic.segment_infos().iter().any(|it| it.is_active()) {
            return Err(Error::unsupported("a scalable topic cannot be terminated"));
        }
        self.owners().terminate_segments(topic.segments()).await
    }

    pub async fn get_last_message_ids(
        &self,
        request: v1::LastMessageIdsRequest,
    ) -> Result<v1::MessageIds> {
        self.require(Need::Consume(request.topic.parse()?)).await?;
        let keys = self.topic(&request.topic).await?.segments();
        all_ids(on_owners!(
            self.owners(),
            get_last_message_ids(request),
            keys,
            PATIENCE,
            |segment| last_id(&segment, request.compacted.then_some(&*request.subscription)).await
        ))
    }

    pub async fn compact_topic(&self, request: v1::TopicRequest) -> Result<Empty> {
        self.require(Need::admin_of(request.topic.parse()?)).await?;
        let keys = self.topic(&request.topic).await?.segments();
        all_done(on_owners!(self.owners(), compact_topic(request), keys, PATIENCE, |segment| {
            segment.compact().await.map(|()| Empty {})
        }))
    }

    /// Of several partitions, that of the one furthest from success.
    pub async fn get_compaction_status(
        &self,
        request: v1::TopicRequest,
    ) -> Result<v1::CompactionStatus> {
        let keys = self.topic(&request.topic).await?.segments();
        let each = on_owners!(
            self.owners(),
            get_compaction_status(request),
            keys,
            PATIENCE,
            |segment: Inspection| segment.compaction_status().await
        );
        let rank = |it: &v1::CompactionStatus| {
            ["SUCCESS", "NOT_RUN", "ERROR", "RUNNING"].iter().position(|&known| known == it.status)
        };
        Ok(all(each)?.into_iter().max_by_key(rank).unwrap_or_default())
    }

    pub async fn get_topic_stats(&self, request: v1::TopicRequest) -> Result<v1::PartitionedStats> {
        let topic = self.topic(&request.topic).await?;
        let mut each = self.owners().stats_of(topic.segments(), &request).await?;
        if topic.is_single() {
            return Ok(build!(v1::PartitionedStats { total: each.pop() }));
        }
        let names = topic.segments().into_iter().map(|key| key.name().to_string());
        Ok(build!(v1::PartitionedStats {
            total: Some(each.iter().fold(
                build!(TopicStats { last_publish_time_stamp: topic.record.pruned_publish_time }),
                add_stats
            )),
            partitions: names.zip(each).collect(),
        }))
    }

    pub async fn get_internal_stats(&self, request: v1::TopicRequest) -> Result<v1::InternalStats> {
        let keys = vec![self.topic(&request.topic).await?.only_segment()?];
        on_owners!(
            self.owners(),
            get_internal_stats(request),
            keys,
            PATIENCE,
            |segment: Inspection| segment.internal_stats().await
        )
        .remove(0)
    }

    pub async fn create_subscription(&self, request: v1::PlaceRequest) -> Result<Empty> {
        self.require(Need::Consume(request.topic.parse()?)).await?;
        let topic = self.topic(&request.topic).await?;
        self.owners().create_subscription(topic, request).await
    }

    pub async fn delete_subscription(
        &self,
        request: v1::DeleteSubscriptionRequest,
    ) -> Result<Empty> {
        self.require(Need::Consume(request.topic.parse()?)).await?;
        let keys = self.topic(&request.topic).await?.segments();
        let each =
            on_owners!(self.owners(), delete_subscription(request), keys, PATIENCE, |segment| {
                segment
                    .delete_subscription(&request.subscription, request.force)
                    .await
                    .map(|()| Empty {})
            });
        any_done(each, ErrorKind::NotFound)
    }

    pub async fn seek(&self, request: v1::PlaceRequest) -> Result<Empty> {
        self.require(Need::Consume(request.topic.parse()?)).await?;
        let topic = self.topic(&request.topic).await?;
        let keys = match segment_of(&request) {
            Some(_) if topic.is_scalable() && !topic.is_single() => {
                return Err(Error::unsupported(
                    "a scalable topic is sought by time, or to an end, and not by id",
                ));
            }
            Some(id) => vec![topic.segment(id)?],
            None => topic.segments(),
        };
        // Oldest first, so that no segment is moved while one that it follows still counts as drained.
        let mut each = Vec::new();
        for keys in keys.chunks(if topic.is_scalable() { 1 } else { keys.len() }) {
            let request = request.clone();
            each.extend(on_owners!(
                self.owners(),
                seek(request),
                keys.to_vec(),
                PATIENCE,
                |segment| {
                    segment
                        .seek(&request.subscription, Target::try_from(request.place)?)
                        .await
                        .map(|()| Empty {})
                }
            ));
        }
        any_done(each, ErrorKind::NotFound)
    }

    pub async fn skip_messages(&self, request: v1::SkipMessagesRequest) -> Result<Empty> {
        self.require(Need::Consume(request.topic.parse()?)).await?;
        let topic = self.topic(&request.topic).await?;
        // A count is not tried twice, since the first try may have taken effect.
        let (keys, patience) = match request.count {
            Some(_) => (vec![topic.only_segment()?], Duration::ZERO),
            None => (topic.segments(), PATIENCE),
        };
        let each = on_owners!(self.owners(), skip_messages(request), keys, patience, |segment| {
            segment.skip(&request.subscription, request.count).await.map(|()| Empty {})
        });
        any_done(each, ErrorKind::NotFound)
    }

    pub async fn peek_message(&self, request: v1::PeekMessageRequest) -> Result<v1::PeekedMessage> {
        self.require(Need::Consume(request.topic.parse()?)).await?;
        let keys = vec![self.topic(&request.topic).await?.only_segment()?];
        let mut each =
            on_owners!(self.owners(), peek_message(request), keys, PATIENCE, |segment| {
                let (id, entry) = segment
                    .peek(&request.subscription, request.position, request.from_latest)
                    .await?;
                Ok(v1::PeekedMessage { id: Some(id.into()), entry })
            });
        each.remove(0)
    }
}

fn add_stats(mut total: TopicStats, part: &TopicStats) -> TopicStats {
    macro_rules! add {
        ($sum:ident += $part:ident: $($field:ident)*) => { $($sum.$field += $part.$field;)* };
    }

    add!(total += part: msg_rate_in msg_rate_out msg_throughput_in msg_throughput_out storage_size backlog_size);
    add!(total += part: msg_in_counter msg_out_counter bytes_in_counter bytes_out_counter);
    total.average_msg_size = total.bytes_in_counter as f64 / total.msg_in_counter.max(1) as f64;
    total.topic_creation_time_stamp = part.topic_creation_time_stamp;
    total.last_publish_time_stamp = total.last_publish_time_stamp.max(part.last_publish_time_stamp);
    total.deduplication_status.clone_from(&part.deduplication_status);
    total.publishers.extend_from_slice(&part.publishers);
    for (name, part) in &part.subscriptions {
        let sum = total.subscriptions.entry(name.clone()).or_default();
        add!(sum += part: msg_backlog msg_delayed unacked_messages);
        add!(sum += part: msg_rate_out msg_throughput_out msg_rate_redeliver msg_out_counter bytes_out_counter);
        sum.is_durable = part.is_durable;
        sum.r#type = sum.r#type.clone().max(part.r#type.clone());
        sum.consumers.extend_from_slice(&part.consumers);
    }
    total
}
