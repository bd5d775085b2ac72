//! Admin calls on subscriptions and single messages.

use std::collections::BTreeMap;
use std::time::Duration;

use geminga_proto::entry::Entry;
use geminga_proto::{Error, MessageId, Result, v1};

use super::{Admin, ids, named, stub};
use crate::client::timed_out;
use crate::{Place, Received};

fn place_request(topic: &str, subscription: &str, place: Place) -> v1::PlaceRequest {
    v1::PlaceRequest {
        topic: topic.into(),
        subscription: subscription.into(),
        place: Some(place.into()),
        properties: BTreeMap::new(),
        replicated: false,
    }
}

impl Admin {
    /// Creates a subscription whose first message is the one at `start`.
    pub async fn create_subscription(
        &self,
        topic: &str,
        subscription: &str,
        start: Place,
    ) -> Result<()> {
        call!(self.create_subscription, place_request(topic, subscription, start)).map(drop)
    }

    /// Deletes a subscription. Without `force`, it fails as `Busy` while consumers are attached.
    pub async fn delete_subscription(
        &self,
        topic: &str,
        subscription: &str,
        force: bool,
    ) -> Result<()> {
        let request = v1::DeleteSubscriptionRequest {
            unless_used_after: None,
            topic: topic.into(),
            subscription: subscription.into(),
            force,
        };
        call!(self.delete_subscription, request).map(drop)
    }

    /// Moves a subscription, forgetting its acks.
    pub async fn seek(&self, topic: &str, subscription: &str, place: Place) -> Result<()> {
        call!(self.seek, place_request(topic, subscription, place)).map(drop)
    }

    /// Acks the oldest `count` messages of the backlog or, with `None`, all of it. It is tried on
    /// one node only, since doing it twice would skip twice as much.
    pub async fn skip(&self, topic: &str, subscription: &str, count: Option<u64>) -> Result<()> {
        let look = |channel| async move { stub(channel).get_topic(named(topic)).await };
        let (_, channel) = self.client.persist(|| self.client.0.nodes.ask(None, look)).await?;
        let request = v1::SkipMessagesRequest {
            topic: topic.into(),
            subscription: subscription.into(),
            count,
        };
        let (mut stub, timeout) = (stub(channel), self.client.0.operation_timeout);
        let skipped = tokio::time::timeout(timeout, stub.skip_messages(request)).await;
        Ok(skipped
            .map_err(|_| timed_out("the skip was not confirmed", timeout, None))?
            .map(drop)?)
    }

    /// Returns a message of the backlog without delivering it. `position` 1 is the oldest. `topic`
    /// must be a plain topic or one partition.
    pub async fn peek(&self, topic: &str, subscription: &str, position: u64) -> Result<Received> {
        let request = v1::PeekMessageRequest {
            topic: topic.into(),
            subscription: subscription.into(),
            position,
            from_latest: false,
        };
        unpack(call!(self.peek_message, request)?)
    }

    /// Acks the messages that were stored at least this long ago, in whole seconds.
    pub async fn expire_messages(
        &self,
        topic: &str,
        subscription: &str,
        age: Duration,
    ) -> Result<()> {
        let request = v1::ExpireMessagesRequest {
            topic: topic.into(),
            subscription: subscription.into(),
            seconds: age.as_secs(),
            before: None,
        };
        call!(self.expire_messages, request).map(drop)
    }

    /// Replaces all of a subscription's properties. [`Self::stats`] shows them.
    pub async fn set_subscription_properties(
        &self,
        topic: &str,
        subscription: &str,
        properties: BTreeMap<String, String>,
    ) -> Result<()> {
        let request = v1::SubscriptionPropertiesRequest {
            topic: topic.into(),
            subscription: subscription.into(),
            properties,
        };
        call!(self.set_subscription_properties, request).map(drop)
    }

    /// Returns a stored message, whether it is acked or not.
    pub async fn message(&self, topic: &str, id: MessageId) -> Result<Received> {
        unpack(call!(
            self.get_message,
            v1::MessageRequest { topic: topic.into(), id: Some(id.into()) }
        )?)
    }

    /// Finds the first message published at or after the time, in each partition that has one. The
    /// time is in milliseconds since the Unix epoch.
    pub async fn find_message_ids(&self, topic: &str, publish_time: u64) -> Result<Vec<MessageId>> {
        call!(
            self.find_message_ids,
            v1::FindMessageIdsRequest { topic: topic.into(), publish_time }
        )
        .map(ids)
    }
}

fn unpack(peeked: v1::PeekedMessage) -> Result<Received> {
    let id = MessageId::from(peeked.id.unwrap_or_default());
    let messages = Received::all_in(&Entry::parse(peeked.entry)?, id.segment, id.position, 0)?;
    (messages.into_iter().find(|message| message.id == id))
        .ok_or_else(|| Error::corrupt(format!("{id} is not in its entry")))
}
