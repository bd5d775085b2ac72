//! How far a reader has got.

use bytes::Bytes;
use geminga_proto::v1::checkpoint::Next;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result, v1};

/// A reader's place in every segment of a topic. It stays valid across splits, merges and
/// migration, for as long as retention keeps the messages.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint(pub(super) v1::Checkpoint);

impl Checkpoint {
    /// Encodes the checkpoint, for the application to store.
    pub fn to_bytes(&self) -> Bytes {
        self.0.to_stored()
    }

    /// Decodes what [`Self::to_bytes`] gave. It fails as `InvalidArgument` if it cannot.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        v1::Checkpoint::from_stored(bytes)
            .map(Self)
            .map_err(|error| Error::invalid(error.to_string()))
    }

    /// Moves past a message, unless it is past it already. `is_last` says that the message ends its
    /// entry.
    pub(super) fn pass(&mut self, segment: u64, offset: u64, batch_index: u32, is_last: bool) {
        let next = self.0.segments.entry(segment).or_default();
        if (offset, batch_index) >= (next.offset, next.batch_index) {
            *next = if is_last {
                Next { offset: offset + 1, batch_index: 0 }
            } else {
                Next { offset, batch_index: batch_index + 1 }
            };
        }
    }
}
