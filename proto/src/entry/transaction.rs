//! An entry's transaction. Its id travels to the owner in the metadata, and is not stored there: older
//! SDKs refuse to read an entry that has one.

use bytes::{Buf, Bytes};

use super::{CHECKED_FROM, Entry};
use crate::pulsar::MessageMetadata;
use crate::{Error, Result, TransactionId};

pub(super) const LEAST_BITS: u32 = 22;
pub(super) const MOST_BITS: u32 = 23;

impl Entry {
    pub fn transaction(&self) -> Option<TransactionId> {
        self.transaction
    }

    /// Its bytes with that id, for a client that gives it apart from the entry.
    pub fn in_transaction(&self, id: TransactionId) -> Result<Bytes> {
        match self.transaction {
            Some(own) if own == id => Ok(self.bytes.clone()),
            Some(own) => Err(Error::invalid(format!(
                "a send names transaction {id}, and its entry transaction {own}"
            ))),
            None => {
                let mut metadata = self.metadata_without(&[LEAST_BITS, MOST_BITS])?;
                prost::encoding::uint64::encode(LEAST_BITS, &id.get(), &mut metadata);
                Ok(self.with_metadata(&metadata))
            }
        }
    }

    /// Its bytes as consumers get them.
    pub fn without_transaction(&self) -> Result<Bytes> {
        match self.transaction {
            None => Ok(self.bytes.clone()),
            Some(_) => Ok(self.with_metadata(&self.metadata_without(&[LEAST_BITS, MOST_BITS])?)),
        }
    }

    /// A number that an entry shares with its resend. Half of it is the checksum, which covers the
    /// producer and the publish time.
    pub fn fingerprint(&self) -> u64 {
        let checksum = u64::from((&self.bytes[2..CHECKED_FROM]).get_u32());
        self.first_sequence_id() << 32 | checksum
    }
}

impl MessageMetadata {
    pub(super) fn set_transaction(&mut self, id: Option<TransactionId>) {
        self.txn_least_bits = id.map(TransactionId::get);
    }
}
