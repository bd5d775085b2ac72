//! What a name means to a client of Pulsar's protocol, which depends on the kind of client.

use geminga_proto::{Addressed, Domain, Error, Result, SegmentAddress, TopicName};

use super::Broker;
use super::classic::Facade;
use crate::catalog::with_quorum;
use crate::model::{SegmentKey, Topic, migrated, missing};
use crate::runtime::SegmentHandle;

pub enum Opened {
    /// With its whole topic.
    Segment(Box<Topic>, SegmentKey),
    Facade(Box<Facade>),
}

impl Opened {
    pub fn topic(&self) -> &Topic {
        match self {
            Self::Segment(topic, _) => topic,
            Self::Facade(facade) => &facade.topic,
        }
    }
}

/// The segment that had this name before its topic was migrated.
fn former_segment(topic: &Topic, name: &TopicName) -> Option<u64> {
    match (topic.former_partitions()?, name.partition()) {
        (0, None) => Some(0),
        (count, Some(index)) if index < count => Some(index.into()),
        _ => None,
    }
}

impl Broker {
    /// With `may_create`, a regular topic is created if this is its first use.
    pub async fn open_for_pulsar(
        &self,
        Addressed { topic: name, segment }: &Addressed,
        follows_layout: bool,
        may_create: bool,
    ) -> Result<Opened> {
        if let Some(address) = segment {
            return self.open_segment(name, *address).await;
        }
        if let Some(opened) = self.open_if_scalable(name, follows_layout).await? {
            return Ok(opened);
        }
        let found = match may_create {
            true => self.open_topic(name).await,
            false => with_quorum(self.catalog.find(name)).await,
        };
        if let Some(opened) = self.open_if_scalable(name, follows_layout).await? {
            return Ok(opened);
        }
        let topic = found?;
        with_quorum(self.catalog.clear_lapsed_migration(&topic)).await?;
        let key = topic.only_segment()?;
        Ok(Opened::Segment(self.catalog.topic_of(&key)?.into(), key))
    }

    /// A reader skips a segment for good once it is told that there is none, so that needs proof.
    async fn open_segment(&self, name: &TopicName, address: SegmentAddress) -> Result<Opened> {
        let has_it = |topic: &Topic| {
            topic.segment_info(address.id).as_ref().map(SegmentAddress::from) == Some(address)
        };
        let topic = match self.catalog.cached(name)?.filter(has_it) {
            Some(topic) => topic,
            None => Some(with_quorum(self.catalog.current(name)).await?)
                .filter(has_it)
                .ok_or_else(|| missing(format_args!("segment {address} of {name}")))?,
        };
        let key = topic.segment_key(address.id);
        Ok(Opened::Segment(topic.into(), key))
    }

    async fn open_if_scalable(
        &self,
        name: &TopicName,
        follows_layout: bool,
    ) -> Result<Option<Opened>> {
        let Some(topic) = self.scalable_topic(name)? else { return Ok(None) };
        if follows_layout {
            let key = topic.segment(former_segment(&topic, name).ok_or_else(|| migrated(name))?)?;
            return Ok(Some(Opened::Segment(topic.into(), key)));
        }
        let facade = Facade::new(self.require_classic_clients(topic).await?, name.partition())?;
        Ok(Some(Opened::Facade(facade.into())))
    }

    /// The whole topic, by the local replica. Only a layout watch creates one by a `topic://` name.
    fn scalable_topic(&self, name: &TopicName) -> Result<Option<Topic>> {
        match self.catalog.cached(&name.with_partition(None))?.filter(Topic::is_scalable) {
            None if name.domain() == Domain::Scalable => Err(Error::unsupported(
                "topic:// topics need the SDK or gRPC, or a Pulsar 5 client",
            )),
            found => Ok(found),
        }
    }

    /// The refusal is final, and the policy may just have been set through another node.
    async fn require_classic_clients(&self, mut topic: Topic) -> Result<Topic> {
        if !self.policies_of(&topic)?.classic_clients() {
            topic = with_quorum(self.catalog.current(&topic.name)).await?;
        }
        match (topic.is_scalable(), self.policies_of(&topic)?.classic_clients()) {
            (true, true) => Ok(topic),
            (true, false) => Err(migrated(&topic.name)),
            (false, _) => Err(Error::unavailable("the topic has been created anew")),
        }
    }

    /// 0 for a plain topic. With `may_create`, one that does not exist is created if it is to be
    /// partitioned, since its client will name only the partitions from now on.
    ///
    /// This request does not say whether the attachment that follows it will follow the layout.
    pub async fn partition_count(
        &self,
        Addressed { topic: name, segment }: &Addressed,
        may_follow_layout: bool,
        may_create: bool,
    ) -> Result<u32> {
        if segment.is_some() {
            return Ok(0);
        }
        // A client that was told too few would never read the rest.
        if self.metadata.leader().is_some() {
            self.catalog.catch_up().await?;
        }
        match self.scalable_topic(name)? {
            None => self.regular_partition_count(name, may_create).await,
            Some(topic) if may_follow_layout && former_segment(&topic, name).is_some() => Ok(0),
            Some(topic) => match (self.require_classic_clients(topic).await?, name.partition()) {
                (topic, None) => Ok(topic.former_partitions().unwrap_or(0)),
                (topic, partition) => Facade::new(topic, partition).map(|_| 0),
            },
        }
    }

    /// Readers take a sealed segment's last message for final. So before they are told it, the
    /// seal must be stored, and this node still the owner.
    pub async fn complete_seal(&self, segment: &SegmentHandle) -> Result<()> {
        let key = &segment.key;
        self.confirm_ownership(key).await?;
        let topic = self.catalog.topic_of(key)?;
        let is_sealed = topic.segment_info(key.id).is_some_and(|it| !it.is_active());
        if is_sealed && self.catalog.sealed_since(key)?.is_none() {
            segment.terminate().await?;
        }
        if is_sealed {
            segment.until_none_is_held_back().await?;
        }
        Ok(())
    }
}
