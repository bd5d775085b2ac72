//! A ledger's record in the metadata.

use bytes::Bytes;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result};
use geminga_raft::{MemberId, Metadata, NodeId, Record, Roster, Standing, Txn};

use crate::ledger::Quorums;
use crate::objects::backup::unless_cutting;
use crate::pb::ledger_record::{Closed, Member, Offloaded};
use crate::placement::{wanted_copies, wanted_zones, zones_of};
use crate::repair::Note;
use crate::{LedgerId, garbage, objects, pb};

impl Versioned for pb::LedgerRecord {
    const NAME: &'static str = "ledger record";
    const VERSION: u8 = 2;
}

/// What a log's owner wants to know of an offloaded ledger without reading it.
#[derive(Clone, Debug, Default)]
pub struct Outlines {
    pub bytes: u64,
    /// Of its first and last entries.
    pub first: Bytes,
    pub last: Bytes,
}

/// One link of a log.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub id: LedgerId,
    /// The offset in the log of the ledger's entry 0.
    pub first_offset: u64,
    /// Empty once the ledger is only in an object.
    pub ensemble: Vec<MemberId>,
    pub(crate) writer: NodeId,
    pub(crate) is_last_copy_checked: bool,
    pub(super) ack_quorum: usize,
    pub(super) closed: Option<Closed>,
    pub(crate) offloaded: Option<Box<Offloaded>>,
    /// Of its key.
    pub(crate) version: u64,
}

impl Ledger {
    /// The ledgers of the log at `prefix`, oldest first, from the local replica.
    pub fn list(metadata: &Metadata, prefix: &str) -> Result<Vec<Self>> {
        let records = metadata.list(&format!("{prefix}ledgers/"));
        records.iter().map(|(_, record)| Self::decode(record)).collect()
    }

    /// The newest of them, if it can be read.
    pub(crate) fn last(metadata: &Metadata, prefix: &str) -> Option<Self> {
        let (_, record) = metadata.list(&format!("{prefix}ledgers/")).pop()?;
        Self::decode(&record).ok()
    }

    /// By the local replica, unless that ledger has been deleted.
    pub(crate) fn at(metadata: &Metadata, key: &str, id: LedgerId) -> Result<Option<Self>> {
        metadata.get(key).filter(|it| it.stat.created == id).as_ref().map(Self::decode).transpose()
    }

    /// Keys sort by first offset. No two ledgers share one, as an empty ledger is not kept.
    pub fn key(&self, log_prefix: &str) -> String {
        format!("{log_prefix}ledgers/{:016x}", self.first_offset)
    }

    /// Adds to `txn` what must go with the deletion of a ledger's key. It conflicts with a backup's cut.
    pub fn discard_with_key(txn: Txn, key: &str, record: &Record) -> Result<Txn> {
        let ledger = Self::decode(record)?;
        // It may be getting another member, or an object.
        let txn = garbage::discard(
            unless_cutting(txn.if_version(key, ledger.version)),
            ledger.id,
            &ledger.ensemble,
        );
        Ok(ledger.part().iter().fold(txn, |txn, part| objects::release(txn, ledger.id, part)))
    }

    /// Whether a key is a ledger's, given what follows its log's prefix.
    pub fn has_key(key_in_log: &str) -> bool {
        key_in_log.starts_with("ledgers/")
    }

    /// The one ledger of a log that is stored nowhere.
    pub(super) fn volatile(id: LedgerId) -> Self {
        Self { id, ..Self::default() }
    }

    /// The number of entries, once the ledger is closed.
    pub fn length(&self) -> Option<u64> {
        self.closed.map(|closed| closed.length)
    }

    /// An open ledger, as if it had been closed there.
    pub fn cut_at(self, length: u64) -> Self {
        Self { closed: Some(Closed { length, time: geminga_proto::unix_millis() }), ..self }
    }

    pub fn close_time(&self) -> Option<u64> {
        self.closed.map(|closed| closed.time)
    }

    /// Since when it has been in an object, other than for backups alone.
    pub fn offload_time(&self) -> Option<u64> {
        self.offloaded.as_ref().map(|it| it.time).filter(|&time| time > 0)
    }

    /// Once it is in an object.
    pub fn outlines(&self) -> Option<Outlines> {
        let Offloaded { bytes, first, last, .. } = (**self.offloaded.as_ref()?).clone();
        Some(Outlines { bytes, first, last })
    }

    /// Whether it is only in an object, and is to stay so. After a restore, bookies fetch the others.
    pub fn is_evicted(&self) -> bool {
        self.offload_time().is_some() && self.ensemble.is_empty()
    }

    /// Whether some bookie is known to have all of it. After a restore none has, at first.
    pub(crate) fn has_a_whole_copy(&self, metadata: &Metadata) -> bool {
        self.ensemble.iter().any(|&member| !Note::is_pending(metadata, member, self.id))
    }

    pub(crate) fn part(&self) -> Option<pb::Part> {
        self.offloaded.as_ref()?.part
    }

    /// The offset after its last entry, if it was closed at or before `time`.
    pub(super) fn end_if_closed_by(&self, time: u64) -> Option<u64> {
        let closed = self.closed.filter(|closed| closed.time <= time)?;
        Some(self.first_offset + closed.length)
    }

    pub(super) fn quorums(&self) -> Quorums {
        Quorums::new(self.ensemble.len(), self.ack_quorum)
    }

    /// Nobody waits for a member whose disk is lost, nor copies to one that doubts the ledger. With
    /// three copies, this changes nothing until two of them are affected.
    pub(super) fn recovery_quorums(&self, roster: &Roster) -> Quorums {
        let seats = self.ensemble.iter().filter_map(|&member| roster.seat(member));
        let remaining: Vec<_> = seats.filter(|seat| seat.standing != Standing::Lost).collect();
        let sure = remaining.iter().filter(|seat| seat.doubts_up_to < self.id).count();
        let Quorums { copies, ack, fence } = self.quorums();
        Quorums { copies, ack: ack.min(sure.max(1)), fence: fence.min(remaining.len().max(1)) }
    }

    /// The greatest length among this many members covers every confirmed entry.
    pub(crate) fn answers_needed(&self, roster: &Roster) -> usize {
        self.recovery_quorums(roster).fence
    }

    /// Whether it has as many members as it should, and all of them are there to stay.
    pub(crate) fn is_well_placed(&self, roster: &Roster) -> bool {
        self.ensemble.len() >= wanted_copies(roster)
            && self.ensemble.iter().all(|&it| roster.is_active(it))
    }

    pub(crate) fn lacks_a_zone(&self, roster: &Roster) -> bool {
        zones_of(roster, self.ensemble.iter().copied()) < wanted_zones(roster)
    }

    pub fn decode(record: &Record) -> Result<Self> {
        let stored = pb::LedgerRecord::from_stored(&record.value)?;
        // Almost any bytes decode, and this would pass for a ledger that names nobody.
        let is_in_an_object = stored.offloaded.as_ref().and_then(|it| it.part).is_some();
        if stored.ensemble.is_empty() && !(is_in_an_object && stored.closed.is_some()) {
            return Err(Error::corrupt("a stored ledger record has no members"));
        }
        Ok(Self {
            id: record.stat.created,
            first_offset: stored.first_offset,
            ensemble: (stored.ensemble.iter())
                .map(|&Member { node, incarnation }| MemberId { node, incarnation })
                .collect(),
            ack_quorum: stored.ack_quorum as usize,
            closed: stored.closed,
            offloaded: stored.offloaded.map(Box::new),
            writer: stored.writer,
            is_last_copy_checked: stored.is_last_copy_checked,
            version: record.stat.version,
        })
    }

    /// Adds the storing of this record, on the condition that its key has not changed since it was read.
    pub(crate) fn put_if_unchanged(&self, txn: Txn, key: &str) -> Txn {
        txn.if_version(key, self.version).put(key, self.encode())
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let stored = pb::LedgerRecord {
            first_offset: self.first_offset,
            ensemble: (self.ensemble.iter())
                .map(|&MemberId { node, incarnation }| Member { node, incarnation })
                .collect(),
            ack_quorum: self.ack_quorum as u32,
            closed: self.closed,
            writer: self.writer,
            is_last_copy_checked: self.is_last_copy_checked,
            offloaded: self.offloaded.as_deref().cloned(),
        };
        // An older release would drop the object's name.
        stored.to_stored_as(if self.offloaded.is_some() { 2 } else { 1 }).into()
    }
}
