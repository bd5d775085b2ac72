//! Admin calls on a topic's subscriptions.

use std::time::Duration;

use futures::FutureExt;
use geminga_proto::v1::{self, Empty};
use geminga_proto::{Error, ErrorKind, MessageId, Result};
use geminga_raft::FeatureLevel;

use super::Admin;
use crate::broker::Need;
use crate::cluster::forwarded;
use crate::model::{Properties, Topic, links, properties, records};
use crate::runtime::{Owner, PATIENCE, SegmentHandle, any_done, on_owners, segment_of};
use crate::segment::{Target, no_such_subscription};

impl Admin {
    /// For a caller who may use that subscription of it.
    pub async fn topic_of_subscription(&self, topic: &str, subscription: &str) -> Result<Topic> {
        self.require(Need::Subscribe(topic.parse()?, subscription.to_owned())).await?;
        if links::peer_of(subscription).is_some() {
            return Err(no_such_subscription(subscription));
        }
        self.topic(topic).await
    }

    pub async fn create_subscription(&self, request: v1::PlaceRequest) -> Result<Empty> {
        let topic = self.topic_of_subscription(&request.topic, &request.subscription).await?;
        self.catalog().check_properties(&request.properties, "subscription")?;
        if request.replicated {
            self.broker.require_replicable(&topic.name, true)?;
        }
        self.owners().create_subscription(topic, request).await
    }

    pub async fn delete_subscription(
        &self,
        request: v1::DeleteSubscriptionRequest,
    ) -> Result<Empty> {
        let topic = self.topic_of_subscription(&request.topic, &request.subscription).await?;
        if request.unless_used_after.is_some() {
            self.broker.metadata.require_level(FeatureLevel::V2, "unless_used_after")?;
        }
        self.owners().delete_subscription(topic.segments(), request).await
    }

    pub async fn seek(&self, request: v1::PlaceRequest) -> Result<Empty> {
        let topic = self.topic_of_subscription(&request.topic, &request.subscription).await?;
        if !request.properties.is_empty() || request.replicated {
            return Err(Error::invalid(
                "`properties` and `replicated` are given only to a new subscription",
            ));
        }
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
            // A later segment must not be replayed without the one that has failed.
            if each.last().is_some_and(|it: &Result<_>| {
                it.as_ref().is_err_and(|it| it.kind() != ErrorKind::NotFound)
            }) {
                break;
            }
        }
        any_done(each, ErrorKind::NotFound)
    }

    pub async fn skip_messages(&self, request: v1::SkipMessagesRequest) -> Result<Empty> {
        let topic = self.topic_of_subscription(&request.topic, &request.subscription).await?;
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

    pub async fn expire_messages(&self, request: v1::ExpireMessagesRequest) -> Result<Empty> {
        let topic = self.topic_of_subscription(&request.topic, &request.subscription).await?;
        self.broker.metadata.require_level(FeatureLevel::V2, "expiring messages")?;
        let keys = match request.before {
            Some(id) => vec![topic.segment(id.segment)?],
            None => topic.segments(),
        };
        let first_kept = request.before.map(|id| MessageId::from(id).position);
        let age = Duration::from_secs(request.seconds);
        let each = on_owners!(self.owners(), expire_messages(request), keys, PATIENCE, |segment| {
            segment.expire(&request.subscription, first_kept, age).await.map(|()| Empty {})
        });
        any_done(each, ErrorKind::NotFound)
    }

    /// Of a durable subscription, without loading its topic.
    pub async fn subscription_properties(&self, topic: &str, name: &str) -> Result<Properties> {
        for segment in self.topic_of_subscription(topic, name).await?.segments().iter().rev() {
            if let Some((record, _)) =
                self.catalog().read::<records::Subscription>(&segment.subscription_key(name))?
            {
                return Ok(record.properties);
            }
        }
        Err(no_such_subscription(name))
    }

    pub async fn set_subscription_properties(
        &self,
        request: v1::SubscriptionPropertiesRequest,
    ) -> Result<Empty> {
        let keys =
            self.topic_of_subscription(&request.topic, &request.subscription).await?.segments();
        properties::check(&request.properties)?;
        self.broker.metadata.require_level(FeatureLevel::V2, "a subscription with properties")?;
        let each = on_owners!(
            self.owners(),
            set_subscription_properties(request),
            keys,
            PATIENCE,
            |segment| {
                segment
                    .set_subscription_properties(&request.subscription, request.properties.clone())
                    .await
                    .map(|()| Empty {})
            }
        );
        any_done(each, ErrorKind::NotFound)
    }
}
