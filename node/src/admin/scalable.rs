//! Admin calls on scalable topics.

use geminga_proto::v1::{self, ScalableLayout};
use geminga_proto::{Domain, Error, Result, TopicName, unix_millis};
use geminga_raft::FeatureLevel;

use super::Admin;
use crate::broker::Need;
use crate::catalog::with_quorum;
use crate::model::{Topic, records};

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
        self.seal_parents(self.catalog().change_layout(name, change).await?).await
    }

    /// Follows a change of layout, and returns the new one. If a parent cannot be sealed now, its
    /// children's loads see to that.
    pub(super) async fn seal_parents(&self, topic: Topic) -> Result<ScalableLayout> {
        _ = self.owners().seal_segments(&topic, |_| true).await;
        topic.layout().cloned()
    }
}
