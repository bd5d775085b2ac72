//! What stats and policies need to know of an entry. An offloaded ledger's record has that of its
//! first and last, so that most of their work needs nothing from the object store.

use bytes::Bytes;
use geminga_proto::Result;
use geminga_proto::entry::Entry;

use super::records::Outline;
use super::{Extent, envelope};

impl Outline {
    pub fn of(stored: &Bytes) -> Result<Self> {
        let (envelope, entry) = envelope::unwrap(stored)?;
        let (size, entry) = (entry.len(), Entry::parse(entry)?);
        Ok(Self {
            broker_time: envelope.broker_time,
            first_index: envelope.first_index,
            message_count: envelope.message_count,
            first_byte: envelope.first_byte,
            size: size as u64,
            incomplete_before: envelope.incomplete_bytes,
            incomplete_after: Extent::after(0, &envelope, size).incomplete_bytes,
            publish_time: entry.publish_time(),
            is_batch: entry.is_batch(),
            is_chunk: entry.chunk().is_some(),
            completes_message: entry.completes_message(),
        })
    }

    /// Up to the entry, which is at `offset`.
    pub fn before(&self, offset: u64) -> Extent {
        Extent {
            entries: offset,
            messages: self.first_index,
            bytes: self.first_byte,
            incomplete_bytes: self.incomplete_before,
        }
    }

    /// Up to and including it.
    pub fn after(&self, offset: u64) -> Extent {
        Extent {
            entries: offset + 1,
            messages: self.first_index.saturating_add(self.message_count.into()),
            bytes: self.first_byte.saturating_add(self.size),
            incomplete_bytes: self.incomplete_after,
        }
    }
}
