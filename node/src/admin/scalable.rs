//! Admin calls on scalable topics.

use geminga_proto::buckets::INITIAL_BUCKETS;
use geminga_proto::v1::{self, ScalableLayout};
use geminga_proto::{Domain, Error, Result, TopicName, unix_millis};
use geminga_raft::FeatureLevel;

use super::Admin;
use crate::broker::Need;
use crate::catalog::with_quorum;
use crate::model::{Topic, records};

const CLIENTS_NAMED: usize = 20;

impl Admin {
    pub async fn create_scalable_topic(
        &self,
        request: v1::CreateScalableTopicRequest,
    ) -> Result<ScalableLayout> {
        self.require(Need::admin_of(request.topic.parse()?)).await?;
        let name: TopicName = request.topic.parse()?;
        if name.domain() == Domain::NonPersistent {
            return Err(Error::invalid("a scalable topic cannot be non-persistent"));
        }
        let mut layout =
            self.catalog().with_buckets(ScalableLayout::new(request.segments, unix_millis())?);
        layout.properties = request.properties;
        let record = records::Topic { layout: Some(layout.clone()), ..Default::default() };
        with_quorum(self.catalog().create_as(&name, record)).await.map(|()| layout)
    }

    pub async fn get_scalable_layout(&self, request: v1::TopicRequest) -> Result<ScalableLayout> {
        self.topic(&request.topic).await?.layout().cloned()
    }

    pub async fn split_segment(&self, request: v1::SplitSegmentRequest) -> Result<ScalableLayout> {
        self.require(Need::admin_of(request.topic.parse()?)).await?;
        self.reshape(&request.topic.parse()?, |layout| layout.split(request.segment, unix_millis()))
            .await
    }

    pub async fn merge_segments(
        &self,
        request: v1::MergeSegmentsRequest,
    ) -> Result<ScalableLayout> {
        self.require(Need::admin_of(request.topic.parse()?)).await?;
        self.reshape(&request.topic.parse()?, |layout| {
            layout.merge(request.first, request.second, unix_millis())
        })
        .await
    }

    pub async fn rebucket_segment(
        &self,
        request: v1::RebucketSegmentRequest,
    ) -> Result<ScalableLayout> {
        self.require(Need::admin_of(request.topic.parse()?)).await?;
        self.broker.metadata.require_level(FeatureLevel::V2, "a segment with buckets")?;
        self.reshape(&request.topic.parse()?, |layout| {
            layout.rebucket(request.segment, request.buckets, unix_millis())
        })
        .await
    }

    async fn reshape(
        &self,
        name: &TopicName,
        change: impl Fn(&mut ScalableLayout) -> Result<()>,
    ) -> Result<ScalableLayout> {
        self.finish(self.catalog().change_layout(name, change).await?).await
    }

    pub async fn migrate_to_scalable(&self, request: v1::MigrateRequest) -> Result<ScalableLayout> {
        self.require(Need::admin_of(request.topic.parse()?)).await?;
        if !self.broker.settings.migration_enabled {
            return Err(Error::unsupported(
                "migration is turned off (scalable_topics.migration_enabled)",
            ));
        }
        let (topic, intent) =
            with_quorum(self.catalog().declare_migration(&request.topic.parse()?)).await?;
        let migrate = async {
            if !request.force {
                self.require_none_to_cut_off(&topic).await?;
            }
            self.catalog().migrate(&topic.name, intent).await
        };
        match migrate.await {
            Ok(topic) => self.finish(topic).await,
            // If this fails too, the intent lapses.
            Err(error) => {
                with_quorum(self.catalog().withdraw_migration(&topic, intent)).await.and(Err(error))
            }
        }
    }

    /// An owner catches up before it answers, so from then on it sees the intent and admits no more.
    async fn require_none_to_cut_off(&self, topic: &Topic) -> Result<()> {
        let (mut clients, has_facade) =
            (Vec::new(), self.broker.policies_of(topic)?.classic_clients());
        let mut forwarded = 0;
        for stats in
            self.owners().stats_of(self.loaded(topic), &v1::TopicRequest::default()).await?
        {
            for it in stats.publishers.iter().filter(|it| it.is_legacy && !it.follows_layout) {
                // Nothing shows whether one that encrypts also makes batches.
                let kind = match (has_facade && it.access_mode == "Shared", it.encrypts) {
                    (true, false) => {
                        forwarded += 1;
                        continue;
                    }
                    (true, true) => "encrypting producer",
                    (false, _) => "producer",
                };
                clients.push(format!("{kind} {:?} at {}", it.producer_name, it.address));
            }
            for (name, subscription) in &stats.subscriptions {
                let is_shared = matches!(subscription.r#type.as_str(), "Shared" | "Key_Shared");
                let carries_on = has_facade && is_shared && subscription.is_durable;
                let consumers = subscription
                    .consumers
                    .iter()
                    .filter(|it| it.is_legacy && !it.follows_layout && !carries_on);
                clients.extend(consumers.map(|it| {
                    format!("consumer {:?} of {name:?} at {}", it.consumer_name, it.address)
                }));
            }
        }
        let lanes = forwarded * topic.record.partitions.max(INITIAL_BUCKETS) as usize;
        let room = self.broker.lanes_per_topic();
        if lanes > room {
            return Err(Error::busy(format!(
                "the classic producers of {} would need {lanes} attachments, and limits.memory_bytes and limits.max_producers leave it {room}",
                topic.name
            )));
        }
        clients.sort();
        clients.dedup();
        match clients.len() {
            0 => Ok(()),
            count => Err(Error::busy(format!(
                "{} has clients of Pulsar's protocol, {count} in all, which forcing would disconnect: {}",
                topic.name,
                clients[..count.min(CLIENTS_NAMED)].join(", ")
            ))),
        }
    }

    /// The change is made. If a parent cannot be sealed now, its children's loads see to that.
    async fn finish(&self, topic: Topic) -> Result<ScalableLayout> {
        _ = self.owners().seal_segments(&topic, |_| true).await;
        topic.layout().cloned()
    }
}
