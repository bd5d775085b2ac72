//! Admin calls on scalable topics.

use geminga_proto::v1::{self, ScalableLayout};
use geminga_proto::{Domain, Error, Result, TopicName, unix_millis};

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
        let mut layout = ScalableLayout::new(request.segments, unix_millis())?;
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
                self.require_no_legacy_clients(&topic).await?;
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
    async fn require_no_legacy_clients(&self, topic: &Topic) -> Result<()> {
        let mut clients = Vec::new();
        for stats in
            self.owners().stats_of(self.loaded(topic), &v1::TopicRequest::default()).await?
        {
            let producers = stats.publishers.iter().filter(|it| it.is_legacy);
            clients.extend(
                producers.map(|it| format!("producer {:?} at {}", it.producer_name, it.address)),
            );
            for (name, subscription) in &stats.subscriptions {
                let consumers = subscription.consumers.iter().filter(|it| it.is_legacy);
                clients.extend(consumers.map(|it| {
                    format!("consumer {:?} of {name:?} at {}", it.consumer_name, it.address)
                }));
            }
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
