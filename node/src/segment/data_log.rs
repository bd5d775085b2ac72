//! The segment's messages, as far as they are known without reading them.

use std::sync::Arc;

use bytes::Bytes;
use geminga_proto::entry::Entry;
use geminga_proto::{Result, TransactionId};
use geminga_storage::LogIndex;

use super::View;
use super::chunks::Chunks;
use super::compaction::Compacted;
use super::copies::Copies;
use super::pending::{AfterData, Waiting};
use super::transactions::Sends;
use crate::model::records::Envelope;
use crate::model::{Extent, Now, envelope};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Seal {
    Open,
    /// It takes no more entries, but a later owner could.
    Sealing,
    /// The seal is in the metadata.
    Sealed,
}

pub struct DataLog {
    /// The confirmed entries.
    pub index: LogIndex,
    /// With the unconfirmed ones.
    pub appended: Extent,
    pub chunks: Chunks,
    pub sends: Sends,
    pub copies: Copies,
    pub compacted: Option<Arc<Compacted>>,
    pub seal: Seal,
    /// Of the last entry. It never goes back, even if the clock does.
    pub broker_time: u64,
    pub waiting: Waiting<AfterData>,
}

impl DataLog {
    /// Without the compacted copy.
    pub fn view(&self) -> View<'static> {
        View::new(self.index.clone(), self.chunks.early.clone()).with_transactions(&self.sends)
    }

    /// With all that the compacted copy keeps.
    pub fn compacted_view(&self) -> View<'static> {
        self.view().with_compacted(self.compacted.clone())
    }

    pub fn is_sealed(&self) -> bool {
        self.seal == Seal::Sealed
    }

    /// Gives the entry the next offset. Returns that, and the entry in its envelope. `sender` has the fields
    /// that say where it came from.
    pub fn append(&mut self, entry: &Entry, sender: Envelope, now: Now) -> Result<(u64, Bytes)> {
        let stored = entry.without_transaction()?;
        self.broker_time = self.broker_time.max(now.wall);
        let Extent { entries: offset, messages, bytes, incomplete_bytes } = self.appended;
        let links = entry
            .chunk()
            .map(|it| self.chunks.append(offset, it, entry, stored.len(), self.broker_time));
        let envelope = Envelope {
            broker_time: self.broker_time,
            first_index: messages,
            first_byte: bytes,
            incomplete_bytes,
            message_count: if entry.completes_message() { entry.message_count() } else { 0 },
            key_slot: entry.key_slot().map(u32::from),
            least_key_slot: entry.metadata().entry_hash_min,
            deliver_at: entry.deliver_at(),
            links: links.transpose()?.flatten(),
            transaction: entry.transaction().map_or(0, TransactionId::get),
            ..sender
        };
        self.sends.add(offset, &envelope, stored.len());
        self.appended = Extent::after(offset, &envelope, stored.len());
        Ok((offset, envelope::wrap(&envelope, &stored)))
    }

    pub fn next_confirmed(&mut self) -> Option<AfterData> {
        self.waiting.pop_confirmed(self.index.end())
    }
}
