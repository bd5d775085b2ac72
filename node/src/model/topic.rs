//! A topic and its segments.

use std::hash::{Hash, Hasher};

use geminga_proto::v1::{ScalableLayout, SegmentInfo};
use geminga_proto::versioned::Versioned;
use geminga_proto::{Domain, Error, Result, TopicName};
use geminga_raft::{Record, Stat};

use super::keys::Key;
use super::{Properties, records};

pub const MAX_PARTITIONS: u32 = 1024;

/// A whole topic or, if its name has a partition suffix, that one partition.
#[derive(Clone, Debug)]
pub struct Topic {
    pub name: TopicName,
    pub record: records::Topic,
    pub stat: Stat,
}

/// One log and its cursors: the unit of ownership.
#[derive(Clone, Debug)]
pub struct SegmentKey {
    /// With the partition suffix, unless the topic is plain. A migration changes it.
    pub topic: TopicName,
    pub topic_id: u64,
    pub id: u64,
}

impl PartialEq for SegmentKey {
    fn eq(&self, other: &Self) -> bool {
        (self.topic_id, self.id) == (other.topic_id, other.id)
    }
}

impl Eq for SegmentKey {}

impl Hash for SegmentKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.topic_id, self.id).hash(state);
    }
}

impl Topic {
    /// Under the name that its kind calls for, or `None` if it has no such partition, or is only reserved.
    pub fn new(name: &TopicName, record: records::Topic, mut stat: Stat) -> Result<Option<Self>> {
        // Much is done for each partition, so a damaged count must not be believed.
        let origin = record.layout.as_ref().and_then(|it| it.migrated_from.as_ref());
        let count = record.partitions.max(origin.map_or(0, |it| it.partitions));
        if count > MAX_PARTITIONS {
            return Err(Error::corrupt(format!(
                "the stored record of {name} is damaged: it has {count} partitions"
            )));
        }

        stat.ctime = stat.ctime.max(record.creation_time);
        let has = |index: u32| {
            record
                .layout
                .as_ref()
                .map_or(index < record.partitions, |it| it.segment(index.into()).is_ok())
        };
        let domain = if record.layout.is_some() { Domain::Scalable } else { stored_domain(name) };
        let exists = !record.is_reserved && name.partition().is_none_or(has);
        Ok(exists.then(|| Self { name: name.with_domain(domain), record, stat }))
    }

    pub fn decode(key: &str, stored: &Record) -> Result<Option<Self>> {
        Self::new(&Key::topic_name(key)?, Versioned::from_stored(&stored.value)?, stored.stat)
    }

    pub fn properties(&self) -> &Properties {
        self.record.layout.as_ref().map_or(&self.record.properties, |layout| &layout.properties)
    }

    /// 0 for a plain or a scalable topic, and for one partition.
    pub fn partitions(&self) -> u32 {
        if self.name.partition().is_some() { 0 } else { self.record.partitions }
    }

    pub fn is_scalable(&self) -> bool {
        self.record.layout.is_some()
    }

    /// How many it had when it was migrated: 0 if it was plain, and `None` if it never was regular.
    pub fn former_partitions(&self) -> Option<u32> {
        Some(self.record.layout.as_ref()?.migrated_from.as_ref()?.partitions)
    }

    /// Whether the name stands for just one log.
    pub fn is_single(&self) -> bool {
        self.name.partition().is_some() || (self.record.partitions == 0 && !self.is_scalable())
    }

    /// Those that the name stands for, by id.
    pub fn segment_infos(&self) -> Vec<SegmentInfo> {
        let partition = |id: u32| SegmentInfo::partition(id.into(), self.stat.ctime);
        match (&self.record.layout, self.name.partition()) {
            (Some(layout), Some(id)) => layout.segment(id.into()).into_iter().copied().collect(),
            (Some(layout), None) => layout.segments.clone(),
            (None, Some(id)) => vec![partition(id)],
            (None, None) => (0..self.record.partitions.max(1)).map(partition).collect(),
        }
    }

    pub fn segment_info(&self, id: u64) -> Option<SegmentInfo> {
        match &self.record.layout {
            Some(layout) => layout.segment(id).ok().copied(),
            None => (id < self.record.partitions.max(1).into())
                .then(|| SegmentInfo::partition(id, self.stat.ctime)),
        }
    }

    pub fn segments(&self) -> Vec<SegmentKey> {
        self.segment_infos().iter().map(|segment| self.segment_key(segment.id)).collect()
    }

    pub fn segment(&self, id: u64) -> Result<SegmentKey> {
        let key = self
            .segment_infos()
            .iter()
            .any(|segment| segment.id == id)
            .then(|| self.segment_key(id));
        key.ok_or_else(|| Error::not_found(format!("{} has no partition {id}", self.name)))
    }

    pub fn only_segment(&self) -> Result<SegmentKey> {
        match (self.is_single(), self.is_scalable()) {
            (true, _) => Ok(SegmentKey::new(self.name.clone(), self.stat.created)),
            (_, false) => Err(Error::invalid(format!(
                "{} is partitioned; name one of its partitions",
                self.name
            ))),
            (_, true) => Err(Error::invalid(format!(
                "{0} is scalable; name one of its segments, as {0}-partition-ID",
                self.name
            ))),
        }
    }

    pub fn segment_key(&self, id: u64) -> SegmentKey {
        let name = if self.is_single() {
            self.name.clone()
        } else {
            self.name.with_partition(Some(id as u32))
        };
        SegmentKey::new(name, self.stat.created)
    }

    /// The highest id of its segments. Later ones get the ids that follow.
    pub fn newest_segment(&self) -> u64 {
        self.segment_infos().last().map_or(0, |segment| segment.id)
    }

    pub fn layout(&self) -> Result<&ScalableLayout> {
        self.require_whole()?;
        self.record.layout.as_ref().ok_or_else(|| {
            Error::not_found(format!("{} is a regular topic, not a scalable one", self.name))
        })
    }

    pub fn require_whole(&self) -> Result<()> {
        match self.name.partition() {
            None => Ok(()),
            Some(_) => {
                Err(Error::invalid(format!("{} is a partition; name the whole topic", self.name)))
            }
        }
    }
}

impl SegmentKey {
    pub fn new(topic: TopicName, topic_id: u64) -> Self {
        Self { id: topic.partition().unwrap_or(0).into(), topic, topic_id }
    }

    pub fn name(&self) -> &TopicName {
        &self.topic
    }

    pub fn partition(&self) -> Option<u32> {
        self.topic.partition()
    }
}

pub(super) fn stored_domain(name: &TopicName) -> Domain {
    if name.domain() == Domain::Scalable { Domain::Persistent } else { name.domain() }
}

pub fn check_partitions(count: u32) -> Result<()> {
    match count {
        0..=MAX_PARTITIONS => Ok(()),
        _ => Err(Error::invalid(format!("a topic may have at most {MAX_PARTITIONS} partitions"))),
    }
}

#[cfg(test)]
mod tests {
    use geminga_proto::ErrorKind;

    use super::*;

    #[test]
    fn a_record_with_more_partitions_than_allowed_is_damaged() {
        let name = "persistent://a/b/t".parse().unwrap();
        let stat = Stat { version: 1, created: 7, ctime: 1, mtime: 2 };
        let partitioned = |partitions| records::Topic { partitions, ..Default::default() };
        let migrated = |partitions| records::Topic {
            layout: Some(ScalableLayout::migrated("t".into(), partitions, 1, 2)),
            ..Default::default()
        };
        for record in [partitioned, migrated] {
            assert!(Topic::new(&name, record(MAX_PARTITIONS), stat).unwrap().is_some());
            let error = Topic::new(&name, record(MAX_PARTITIONS + 1), stat).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Corrupt);
            assert!(error.to_string().contains("1025 partitions"), "{error}");
        }
    }
}
