//! The consumers of a stream subscription. Their assignments are one metadata record, which any
//! node that hosts one of them brings up to date by compare-and-swap, so no controller has to be
//! elected or fail over. That a segment has one consumer at a time is up to its owner.

use std::sync::Arc;
use std::time::Duration;

use geminga_proto::{Error, ErrorKind, Result, check_label, unix_millis, v1};
use geminga_raft::{FeatureLevel, Txn};

use super::Broker;
use crate::catalog::with_quorum;
use crate::model::keys::group_passes_for_a_ledger;
use crate::model::records::group::Member;
use crate::model::records::{Group, Owner};
use crate::model::{SegmentKey, Topic};
use crate::runtime::Owners;
use crate::segment::require_auto_creation;
use crate::services::groups::{self, MAX_MEMBERS};

const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Membership {
    broker: Arc<Broker>,
    topic: Topic,
    subscription: String,
    name: String,
    instance: u64,
}

/// Marks the member absent when dropped.
pub struct Presence(Membership);

impl Membership {
    pub fn new(
        broker: Arc<Broker>,
        topic: Topic,
        member: &v1::watch_layout_request::Member,
    ) -> Result<Self> {
        let options = member.subscription.clone().unwrap_or_default();
        let name = if options.consumer_name.is_empty() {
            format!("{:016x}", member.instance)
        } else {
            options.consumer_name
        };
        check_label("subscription name", &options.name)?;
        check_label("consumer name", &name)?;
        if options.temporary
            || topic.name.partition().is_some()
            || topic.name.domain() == geminga_proto::Domain::NonPersistent
        {
            return Err(Error::invalid(
                "a stream subscription is durable, and of a whole persistent or scalable topic",
            ));
        }
        Ok(Self { broker, topic, subscription: options.name, name, instance: member.instance })
    }

    pub fn key(&self) -> String {
        self.topic.group_key(&self.subscription)
    }

    /// Creates the subscription first, on every segment, as consumers attach only to their own.
    pub async fn join(self, start: Option<v1::Place>) -> Result<Presence> {
        let metadata = &self.broker.metadata;
        // It would stop repair on an older node. A group that is there already does no more harm.
        if group_passes_for_a_ledger(&self.subscription) && metadata.get(&self.key()).is_none() {
            let what = format!("a stream subscription named {:?}", self.subscription);
            metadata.require_level(FeatureLevel::V2, &what)?;
        }
        let has_it =
            |key: &SegmentKey| metadata.get(&key.subscription_key(&self.subscription)).is_some();
        if !self.topic.segments().iter().all(has_it) {
            // An admin may just have created it, through another node.
            self.broker.catalog.catch_up().await?;
            if !self.topic.segments().iter().any(has_it) {
                require_auto_creation(&self.broker.policies_of(&self.topic)?, &self.subscription)?;
            }
            let request = v1::PlaceRequest {
                topic: self.topic.name.to_string(),
                subscription: self.subscription.clone(),
                place: start,
                properties: Default::default(),
            };
            let topic = with_quorum(self.broker.catalog.current(&self.topic.name)).await?;
            match Owners::new(self.broker.runtime.clone()).create_subscription(topic, request).await
            {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        self.broker.catalog.catch_up().await?;
        let presence = Presence(self);
        let this = &presence.0;
        let join = |group: &mut Group| match group.members.get(&this.name) {
            Some(other)
                if other.instance != this.instance && groups::is_present(&this.broker, other) =>
            {
                Err(Error::busy(format!(
                    "another consumer of {:?} is named {:?}",
                    this.subscription, this.name
                )))
            }
            None if group.members.len() >= MAX_MEMBERS => {
                Err(Error::busy(format!("the subscription has {MAX_MEMBERS} consumers")))
            }
            _ => this.present().map(|member| _ = group.members.insert(this.name.clone(), member)),
        };
        this.update(join).await?;
        Ok(presence)
    }

    pub async fn leave(&self) -> Result<()> {
        self.broker.catalog.catch_up().await?;
        let leave = |group: &mut Group| {
            group.members.retain(|name, it| *name != self.name || it.instance != self.instance);
            Ok(())
        };
        self.update(leave).await.map(drop)
    }

    fn present(&self) -> Result<Member> {
        let session = self
            .broker
            .session
            .current()
            .borrow()
            .ok_or_else(|| Error::unavailable("the node's session has expired"))?;
        Ok(Member {
            instance: self.instance,
            host: Some(Owner { node: session.node, session: session.version }),
            absent_since: None,
        })
    }

    async fn update(&self, change: impl Fn(&mut Group) -> Result<()>) -> Result<(Topic, Group)> {
        groups::update(&self.broker, &self.topic, &self.subscription, change).await
    }
}

impl Presence {
    /// The topic, and the ids of this member's segments.
    pub async fn assignment(&self) -> Result<(Topic, Vec<u64>)> {
        let this = &self.0;
        let stay = |group: &mut Group| match group
            .members
            .get_mut(&this.name)
            .filter(|it| it.instance == this.instance)
        {
            // An earlier session of the same consumer has just ended.
            Some(member) if member.absent_since.is_some() => {
                this.present().map(|present| *member = present)
            }
            Some(_) => Ok(()),
            None => Err(Error::unavailable("the consumer is no longer a member")),
        };
        let (topic, group) = this.update(stay).await?;
        Ok((
            topic,
            group
                .assignments
                .into_iter()
                .filter(|(_, name)| *name == this.name)
                .map(|(id, _)| id)
                .collect(),
        ))
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        let this = self.0.clone();
        tokio::spawn(async move {
            let depart = |group: &mut Group| {
                let member =
                    group.members.get_mut(&this.name).filter(|it| it.instance == this.instance);
                member
                    .into_iter()
                    .for_each(|member| _ = member.absent_since.get_or_insert(unix_millis()));
                Ok(())
            };
            let mark_absent = async || {
                // A join that was given up on may still commit, though not after this write.
                drop(with_quorum(this.broker.metadata.commit(Txn::new())).await?);
                this.update(depart).await
            };
            while mark_absent().await.is_err_and(|error| error.is_retryable()) {
                // A store that has stopped refuses at once, and the node could then never exit.
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        });
    }
}
