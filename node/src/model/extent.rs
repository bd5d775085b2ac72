//! Running totals of a data log, which every envelope carries.

use super::records::Envelope;

/// How much a data log has held up to some offset, trimmed entries included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub entries: u64,
    pub messages: u64,
    pub bytes: u64,
    /// Of those, the chunks of messages that are open or abandoned.
    pub incomplete_bytes: u64,
}

impl Extent {
    /// Counts a chunked message all at once, at its last chunk.
    pub fn message_bytes(self) -> u64 {
        self.bytes - self.incomplete_bytes
    }

    /// Up to and including the entry at `offset`, which has `size` bytes without its envelope.
    pub fn after(offset: u64, envelope: &Envelope, size: usize) -> Self {
        Self {
            entries: offset + 1,
            messages: envelope.first_index.saturating_add(envelope.message_count.into()),
            bytes: envelope.first_byte.saturating_add(size as u64),
            incomplete_bytes: match (&envelope.links, envelope.message_count) {
                (Some(links), _) => envelope.incomplete_bytes.saturating_sub(links.bytes),
                (None, 0) => envelope.incomplete_bytes.saturating_add(size as u64),
                (None, _) => envelope.incomplete_bytes,
            },
        }
    }
}
