//! Which segment a message goes to. No I/O.

use bytes::Bytes;
use geminga_proto::entry::Message;
use geminga_proto::routing::{java_partition, key_partition, range_slot};
use geminga_proto::v1::layout::Routing;
use geminga_proto::v1::{self, SegmentInfo, produce_request};

/// How a key chooses its partition of a regular topic. Scalable topics always use murmur3.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyHash {
    /// The murmur3 hash, which is the default.
    #[default]
    Murmur3,
    /// The default of Pulsar's Java client, so that an application leaving it keeps its keys in place.
    JavaString,
}

#[derive(Clone)]
pub struct Routes {
    /// Partitions by number, or ranges by slot.
    pub active: Vec<SegmentInfo>,
    is_ranged: bool,
    key_hash: KeyHash,
    /// Stands in for a missing key.
    usual_key: Option<Bytes>,
    /// How many partitions the topic has or, if it is scalable, had before it was migrated.
    partitions: usize,
    /// Oldest first: the sequence ids below the first number went by that many partitions. Their
    /// resends must too, since only the partition that they went to can tell if it has them.
    before_growths: Vec<(u64, usize)>,
}

impl Routes {
    pub fn active_of(layout: &v1::Layout) -> Vec<SegmentInfo> {
        let mut active: Vec<_> =
            layout.segments.iter().copied().filter(SegmentInfo::is_active).collect();
        active.sort_by_key(|segment| segment.first_slot);
        active
    }

    pub fn new(layout: &v1::Layout, key_hash: KeyHash, usual_key: Option<Bytes>) -> Self {
        let active = Self::active_of(layout);
        let is_ranged = layout.routing() == Routing::Range;
        let partitions = if is_ranged { layout.former_partitions as usize } else { active.len() };
        Self { active, is_ranged, key_hash, usual_key, partitions, before_growths: Vec::new() }
    }

    /// The routes of a later layout, when the application has used the ids below `used_below`.
    pub fn followed_by(&self, layout: &v1::Layout, used_below: u64) -> Self {
        let mut next = Self {
            before_growths: self.before_growths.clone(),
            ..Self::new(layout, self.key_hash, self.usual_key.clone())
        };
        if next.partitions != self.partitions {
            next.before_growths.push((used_below, self.partitions));
        }
        next
    }

    pub fn describe(&self) -> produce_request::Routing {
        let key_hash = match self.key_hash {
            KeyHash::Murmur3 => produce_request::routing::KeyHash::Murmur3,
            KeyHash::JavaString => produce_request::routing::KeyHash::JavaString,
        };
        produce_request::Routing { partitions: self.partitions as u32, key_hash: key_hash.into() }
    }

    /// An index into `active`, unless the message may go anywhere.
    pub fn index_of(&self, message: &Message) -> Option<usize> {
        match self.active.len() {
            0 | 1 => Some(0),
            _ if self.is_ranged => {
                self.slot(message).map(|slot| self.active.partition_point(|it| it.last_slot < slot))
            }
            _ => self.partition_of(message),
        }
    }

    fn key<'a>(&'a self, message: &'a Message) -> Option<&'a [u8]> {
        message.key.as_deref().or(self.usual_key.as_deref())
    }

    /// A resend must reach the segment that knows its id, so an id stands in for a missing key.
    fn slot(&self, message: &Message) -> Option<u32> {
        self.key(message)
            .map(range_slot)
            .or(message.sequence_id.map(|id| range_slot(&id.to_le_bytes())))
    }

    fn partition_of(&self, message: &Message) -> Option<usize> {
        let is_earlier = |below: u64| message.sequence_id.is_some_and(|id| id < below);
        let earlier = self.before_growths.iter().find(|(below, _)| is_earlier(*below));
        let count = earlier.map_or(self.partitions, |&(_, partitions)| partitions);
        match (self.key(message), self.key_hash) {
            (Some(key), KeyHash::Murmur3) => Some(key_partition(key, count)),
            (Some(key), KeyHash::JavaString) => Some(java_partition(key, count)),
            (None, _) => message.sequence_id.map(|id| id as usize % count),
        }
    }

    /// Whether the message would have gone to `sealed` while that was active.
    pub fn went_to(&self, sealed: &SegmentInfo, message: &Message) -> bool {
        match sealed.id < self.partitions as u64 {
            true => self.partition_of(message) == Some(sealed.id as usize),
            false => self.slot(message).is_some_and(|slot| sealed.has_slot(slot)),
        }
    }
}
