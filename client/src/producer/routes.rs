//! Which segment a message goes to. No I/O.

use geminga_proto::entry::Message;
use geminga_proto::routing::{java_partition, key_partition, range_slot};
use geminga_proto::v1::layout::Routing;
use geminga_proto::v1::{self, SegmentInfo};

/// How a key chooses its partition of a regular topic. Scalable topics always use murmur3.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyHash {
    #[default]
    Murmur3,
    /// The default of Pulsar's Java client, so that an application leaving it keeps its keys in place.
    JavaString,
}

pub struct Routes {
    /// Partitions by number, or ranges by slot.
    pub active: Vec<SegmentInfo>,
    is_ranged: bool,
    key_hash: KeyHash,
    former_partitions: usize,
}

/// A resend must reach the segment that knows its id, so an id stands in for a missing key.
fn slot(message: &Message) -> Option<u32> {
    message
        .key
        .as_deref()
        .map(range_slot)
        .or(message.sequence_id.map(|id| range_slot(&id.to_le_bytes())))
}

impl Routes {
    pub fn new(layout: &v1::Layout, key_hash: KeyHash) -> Self {
        let mut active: Vec<_> =
            layout.segments.iter().copied().filter(SegmentInfo::is_active).collect();
        active.sort_by_key(|segment| segment.first_slot);
        Self {
            active,
            is_ranged: layout.routing() == Routing::Range,
            key_hash,
            former_partitions: layout.former_partitions as usize,
        }
    }

    /// An index into `active`, unless the message may go anywhere.
    pub fn index_of(&self, message: &Message) -> Option<usize> {
        match self.active.len() {
            0 | 1 => Some(0),
            _ if self.is_ranged => {
                slot(message).map(|slot| self.active.partition_point(|it| it.last_slot < slot))
            }
            count => self.partition_of(message, count),
        }
    }

    fn partition_of(&self, message: &Message, count: usize) -> Option<usize> {
        match (&message.key, self.key_hash) {
            (Some(key), KeyHash::Murmur3) => Some(key_partition(key, count)),
            (Some(key), KeyHash::JavaString) => Some(java_partition(key, count)),
            (None, _) => message.sequence_id.map(|id| id as usize % count),
        }
    }

    /// Whether the message would have gone to `sealed` while that was active.
    pub fn went_to(&self, sealed: &SegmentInfo, message: &Message) -> bool {
        match sealed.id < self.former_partitions as u64 {
            true => self.partition_of(message, self.former_partitions) == Some(sealed.id as usize),
            false => slot(message).is_some_and(|slot| sealed.has_slot(slot)),
        }
    }
}
