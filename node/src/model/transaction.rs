//! What the metadata says of a transaction.

use std::sync::Arc;

use geminga_proto::{Error, ErrorKind, Result, TransactionId};

pub use super::records::transaction::Status;
use super::records::{self, Outcomes};

/// An id is a revision, which names its block, and then this many bits of a counter.
const COUNTER_BITS: u32 = 11;
const STATUS_BITS: usize = 2;
const STATUSES_PER_BYTE: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standing {
    pub status: Status,
    /// That opened it.
    pub role: Option<Arc<str>>,
}

impl From<&records::Transaction> for Standing {
    fn from(record: &records::Transaction) -> Self {
        Self { status: record.status(), role: record.role.as_deref().map(Arc::from) }
    }
}

impl Standing {
    pub fn is_open(&self) -> bool {
        self.status == Status::Open
    }

    pub fn require_role(&self, id: TransactionId, role: Option<&str>) -> Result<()> {
        match role.filter(|&role| self.role.as_deref() != Some(role)) {
            None => Ok(()),
            Some(role) => Err(Error::new(
                ErrorKind::PermissionDenied,
                format!("role {role:?} may not use transaction {id}, which another has opened"),
            )),
        }
    }

    pub fn require_open(&self, id: TransactionId) -> Result<()> {
        let (kind, what) = match self.status {
            Status::Open => return Ok(()),
            Status::Committed => (ErrorKind::TransactionCommitted, "has been committed"),
            Status::Aborted => (ErrorKind::TransactionAborted, "has been aborted"),
            Status::TimedOut => (ErrorKind::TransactionAborted, "was aborted at its timeout"),
        };
        Err(Error::new(kind, format!("transaction {id} {what}")))
    }
}

pub fn unknown(id: TransactionId, kind: ErrorKind) -> Error {
    let cause =
        "it was never opened, or ended too long ago (transactions.outcome_retention_seconds)";
    Error::new(kind, format!("transaction {id} is not known: {cause}"))
}

pub fn ids_of_block(block: u64) -> std::ops::Range<u64> {
    block << COUNTER_BITS..(block + 1) << COUNTER_BITS
}

pub fn block_of(id: TransactionId) -> u64 {
    id.get() >> COUNTER_BITS
}

/// Of its status in its block's record: the byte, and the shift within that.
fn place_of(id: TransactionId) -> (usize, usize) {
    let index = (id.get() - ids_of_block(block_of(id)).start) as usize;
    (index / STATUSES_PER_BYTE, index % STATUSES_PER_BYTE * STATUS_BITS)
}

impl Outcomes {
    pub fn standing(&self, id: TransactionId) -> Option<Standing> {
        let (byte, shift) = place_of(id);
        let status = Status::try_from(i32::from(self.statuses.get(byte)? >> shift & 0b11)).ok()?;
        let role = self.role.as_deref().map(Arc::from);
        Some(Standing { status, role }).filter(|it| !it.is_open())
    }

    pub fn add(&mut self, id: TransactionId, status: Status) {
        let (byte, shift) = place_of(id);
        self.statuses.resize(self.statuses.len().max(byte + 1), 0);
        self.statuses[byte] |= (status as u8) << shift;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_keeps_each_outcome_apart_in_half_a_kilobyte() {
        let statuses =
            [None, Some(Status::Committed), Some(Status::Aborted), Some(Status::TimedOut), None];
        let ids = || ids_of_block(77).filter_map(TransactionId::new).zip(statuses.iter().cycle());
        let mut outcomes = Outcomes::default();
        assert_eq!(ids().filter_map(|(id, _)| outcomes.standing(id)).count(), 0);
        for (id, status) in ids() {
            assert_eq!(block_of(id), 77);
            status.iter().for_each(|&status| outcomes.add(id, status));
        }
        assert!(ids().all(|(id, status)| outcomes.standing(id).map(|it| it.status) == *status));
        assert_eq!(outcomes.statuses.len(), 512);
    }
}
