//! A log's records in the metadata: one key per ledger, and one for how far it is trimmed.

use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result, unix_millis};
use geminga_raft::{MemberId, Metadata, Record, Stat, Txn};

use crate::ledger::Quorums;
use crate::pb::ledger_record::{Closed, Member};
use crate::storage::ack_quorum;
use crate::{LedgerId, garbage, pb};

impl Versioned for pb::LedgerRecord {
    const NAME: &'static str = "ledger record";
}

impl Versioned for pb::LogStart {
    const NAME: &'static str = "log start";
}

/// One link of a log.
#[derive(Clone, Debug)]
pub struct Ledger {
    pub id: LedgerId,
    /// The offset in the log of the ledger's entry 0.
    pub first_offset: u64,
    pub ensemble: Vec<MemberId>,
    ack_quorum: usize,
    closed: Option<Closed>,
    /// Of its key.
    version: u64,
}

impl Ledger {
    /// The ledgers of the log at `prefix`, oldest first, from the local replica.
    pub fn list(metadata: &Metadata, prefix: &str) -> Result<Vec<Self>> {
        let records = metadata.list(&format!("{prefix}ledgers/"));
        records.iter().map(|(_, record)| Self::decode(record)).collect()
    }

    /// Adds to `txn` what must go with the deletion of one of a log's keys, given by what follows
    /// the log's prefix. The log must have no owner any more.
    pub fn discard_with_key(txn: Txn, key: &str, record: &Record) -> Result<Txn> {
        if !key.starts_with("ledgers/") {
            return Ok(txn);
        }
        let ledger = Self::decode(record)?;
        Ok(garbage::discard(txn, ledger.id, &ledger.ensemble))
    }

    /// The one ledger of a log that is stored nowhere.
    pub(super) fn volatile(id: LedgerId) -> Self {
        Self { id, first_offset: 0, ensemble: Vec::new(), ack_quorum: 0, closed: None, version: 0 }
    }

    /// The number of entries, once the ledger is closed.
    pub fn length(&self) -> Option<u64> {
        self.closed.map(|closed| closed.length)
    }

    pub(super) fn close_time(&self) -> Option<u64> {
        self.closed.map(|closed| closed.time)
    }

    /// The offset after its last entry, if it was closed at or before `time`.
    pub(super) fn end_if_closed_by(&self, time: u64) -> Option<u64> {
        let closed = self.closed.filter(|closed| closed.time <= time)?;
        Some(self.first_offset + closed.length)
    }

    pub(super) fn quorums(&self) -> Quorums {
        Quorums::new(self.ensemble.len(), self.ack_quorum)
    }

    fn decode(record: &Record) -> Result<Self> {
        let stored = pb::LedgerRecord::from_stored(&record.value)?;
        Ok(Self {
            id: record.stat.created,
            first_offset: stored.first_offset,
            ensemble: (stored.ensemble.iter())
                .map(|&Member { node, incarnation }| MemberId { node, incarnation })
                .collect(),
            ack_quorum: stored.ack_quorum as usize,
            closed: stored.closed,
            version: record.stat.version,
        })
    }

    fn encode(&self) -> Vec<u8> {
        let stored = pb::LedgerRecord {
            first_offset: self.first_offset,
            ensemble: (self.ensemble.iter())
                .map(|&MemberId { node, incarnation }| Member { node, incarnation })
                .collect(),
            ack_quorum: self.ack_quorum as u32,
            closed: self.closed,
        };
        stored.to_stored().into()
    }
}

/// Writes to one log's records, each on the owner's conditions.
#[derive(Clone)]
pub(super) struct Chain {
    pub metadata: Metadata,
    pub prefix: String,
    pub guard: Txn,
}

impl Chain {
    /// Keys sort by first offset. No two ledgers share one, as an empty ledger is not kept.
    fn key(&self, ledger: &Ledger) -> String {
        format!("{}ledgers/{:016x}", self.prefix, ledger.first_offset)
    }

    /// In one transaction, closes a ledger at a length, and opens one at an offset on an ensemble.
    /// Returns what now stands in their place.
    pub async fn roll(
        &self,
        close: Option<(Ledger, u64)>,
        open: Option<(u64, Vec<MemberId>)>,
    ) -> Result<Vec<Ledger>> {
        let mut txn = self.guard.clone();
        let mut written = Vec::new();
        if let Some((mut ledger, length)) = close {
            txn = txn.if_version(self.key(&ledger), ledger.version);
            ledger.closed = Some(Closed { length, time: unix_millis() });
            match length {
                0 => txn = self.remove(txn, &ledger),
                _ => written.push(ledger),
            }
        }
        written.extend(open.map(|(first_offset, ensemble)| {
            let ack_quorum = ack_quorum(ensemble.len());
            Ledger { id: 0, first_offset, ensemble, ack_quorum, closed: None, version: 0 }
        }));
        let txn =
            written.iter().fold(txn, |txn, ledger| txn.put(self.key(ledger), ledger.encode()));
        let stat = self.commit(txn).await?;
        for ledger in &mut written {
            ledger.version = stat.version;
            if ledger.closed.is_none() {
                ledger.id = stat.created;
            }
        }
        Ok(written)
    }

    /// Deletes the oldest ledgers, after which the log starts at `start`. `txn` holds the guard.
    pub async fn trim(&self, txn: Txn, ledgers: &[Ledger], start: u64) -> Result<()> {
        let txn = txn.put(start_key(&self.prefix), pb::LogStart { offset: start }.to_stored());
        self.commit(ledgers.iter().fold(txn, |txn, ledger| self.remove(txn, ledger)))
            .await
            .map(drop)
    }

    fn remove(&self, txn: Txn, ledger: &Ledger) -> Txn {
        garbage::discard(txn.delete(self.key(ledger)), ledger.id, &ledger.ensemble)
    }

    async fn commit(&self, txn: Txn) -> Result<Stat> {
        self.metadata.commit(txn).await?.map_err(|_| taken_over())
    }
}

fn start_key(prefix: &str) -> String {
    format!("{prefix}start")
}

/// How far the log at `prefix` has been trimmed.
pub(super) fn stored_start(metadata: &Metadata, prefix: &str) -> Result<u64> {
    let record = metadata.get(&start_key(prefix));
    record.map_or(Ok(0), |record| Ok(pb::LogStart::from_stored(&record.value)?.offset))
}

pub(super) fn taken_over() -> Error {
    Error::unavailable("another owner has taken over")
}
