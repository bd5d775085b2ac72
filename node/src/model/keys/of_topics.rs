//! The keys of a topic and of a segment, by name.

use geminga_proto::{Error, Result, TopicName};

use super::{GroupKind, Home, Key, Log, Prefix, SegmentPart, TopicPart};
use crate::model::topic::stored_domain;
use crate::model::{SegmentKey, Topic};

impl<'a> Key<'a> {
    pub fn topic(name: &'a TopicName) -> Self {
        let (namespace, scheme) = (name.namespace().as_str(), stored_domain(name).scheme());
        Self::Topic { namespace, scheme, local: name.local() }
    }

    /// The inverse of [`Self::topic`].
    pub fn topic_name(key: &str) -> Result<TopicName> {
        match Key::parse(key) {
            Some(Key::Topic { namespace, scheme, local }) => {
                format!("{scheme}://{namespace}/{local}").parse()
            }
            _ => Err(Error::corrupt("the key names no topic")),
        }
    }
}

impl Topic {
    pub fn key(&self) -> String {
        Key::topic(&self.name).into()
    }

    /// Where it sorts in a listing of its namespace.
    pub fn page_token(&self) -> String {
        self.key().split_off(Prefix::Topics(self.name.namespace().as_str()).to_string().len())
    }

    pub fn home(&self) -> Home<'_> {
        Home { namespace: self.name.namespace().as_str(), topic_id: self.stat.created }
    }

    fn part(&self, part: TopicPart) -> String {
        Key::OfTopic(self.home(), part).into()
    }

    pub fn schemas_prefix(&self) -> String {
        Prefix::Schemas(self.home()).to_string()
    }

    pub fn schema_key(&self, version: u64) -> String {
        self.part(TopicPart::Schema(version))
    }

    pub fn groups_prefix(&self, kind: GroupKind) -> String {
        self.group_key(kind, "")
    }

    pub fn group_key(&self, kind: GroupKind, name: &str) -> String {
        self.part(match kind {
            GroupKind::Stream => TopicPart::Group(name),
            GroupKind::Checkpoint => TopicPart::CheckpointGroup(name),
        })
    }

    pub fn migration_key(&self) -> String {
        self.part(TopicPart::Migration)
    }

    /// While this exists, segments that the topic does not have yet may have subscriptions.
    pub fn staging_key(&self) -> String {
        self.part(TopicPart::Staging)
    }
}

impl SegmentKey {
    pub fn topic_key(&self) -> String {
        Key::topic(&self.topic).into()
    }

    pub fn home(&self) -> Home<'_> {
        Home { namespace: self.topic.namespace().as_str(), topic_id: self.topic_id }
    }

    /// Of all of the segment's keys.
    pub fn prefix(&self) -> String {
        Prefix::Parts(self.home(), Some(self.id)).to_string()
    }

    fn part(&self, part: SegmentPart) -> String {
        Key::OfSegment(self.home(), self.id, part).into()
    }

    /// While this exists, classic clients are held off.
    pub fn migration_key(&self) -> String {
        Key::OfTopic(self.home(), TopicPart::Migration).into()
    }

    pub fn owner_key(&self) -> String {
        self.part(SegmentPart::Owner)
    }

    pub fn placement_key(&self) -> String {
        self.part(SegmentPart::Placement)
    }

    /// While this exists, the segment may have to learn a transaction's outcome.
    pub fn participant_key(&self) -> String {
        Key::Participant { topic_id: self.topic_id, segment: self.id }.into()
    }

    pub fn record_key(&self) -> String {
        self.part(SegmentPart::Record)
    }

    pub fn summary_key(&self) -> String {
        self.part(SegmentPart::Summary)
    }

    pub fn compaction_key(&self) -> String {
        self.part(SegmentPart::Compaction)
    }

    pub fn offload_key(&self) -> String {
        self.part(SegmentPart::Offload)
    }

    pub fn subscriptions_prefix(&self) -> String {
        self.subscription_key("")
    }

    pub fn subscription_key(&self, name: &str) -> String {
        self.part(SegmentPart::Subscription(name))
    }

    pub fn data_log_prefix(&self) -> String {
        self.part(SegmentPart::Log(Log::Data, ""))
    }

    pub fn state_log_prefix(&self) -> String {
        self.part(SegmentPart::Log(Log::State, ""))
    }

    pub fn compacted_log_prefix(&self) -> String {
        self.part(SegmentPart::Log(Log::Compacted, ""))
    }
}
