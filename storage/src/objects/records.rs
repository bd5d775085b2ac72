//! What the metadata says of objects.
//!
//! ```text
//! /objects/records/OBJECT           from before its upload until after its deletion
//! /objects/pending/OBJECT           the collector has to look at it
//! /objects/released/OBJECT/LEDGER   one of its ledgers has gone, and its record does not show that yet
//! /objects/claim                    see `claim.rs`
//! ```
//!
//! Many owners trim the ledgers of one pack. Each leaves a note, so that none contends for the record.

use geminga_proto::Result;
use geminga_proto::versioned::Versioned;
use geminga_raft::{Metadata, Stat, Txn};

use super::ObjectId;
use crate::pb::object_record::State;
use crate::pb::{ObjectRecord, Part, Released};
use crate::{Ledger, LedgerId};

const RECORDS: &str = "/objects/records/";
pub const PENDING: &str = "/objects/pending/";
pub const RELEASED: &str = "/objects/released/";

impl Versioned for ObjectRecord {
    const NAME: &'static str = "object record";
}

impl Versioned for Released {
    const NAME: &'static str = "note of a released ledger";
}

pub fn key(object: ObjectId) -> String {
    format!("{RECORDS}{object}")
}

pub fn parse_key(key: &str) -> Option<ObjectId> {
    ObjectId::parse(key.strip_prefix(RECORDS)?)
}

pub fn pending_key(object: ObjectId) -> String {
    format!("{PENDING}{object}")
}

pub fn read(metadata: &Metadata, object: ObjectId) -> Result<Option<(ObjectRecord, Stat)>> {
    let stored = metadata.get(&key(object));
    stored.map(|it| Ok((ObjectRecord::from_stored(&it.value)?, it.stat))).transpose()
}

/// Adds a change of the record from that version, with 0 for none.
pub fn write(txn: Txn, object: ObjectId, version: u64, record: &ObjectRecord) -> Txn {
    let txn = txn.if_version(key(object), version).put(key(object), record.to_stored());
    match record.state() == State::Live && record.first_release_time == 0 {
        true => txn.delete(pending_key(object)),
        false => txn.put(pending_key(object), []),
    }
}

pub fn remove(txn: Txn, object: ObjectId) -> Txn {
    txn.delete(key(object)).delete(pending_key(object))
}

/// Adds the note that must go with any change by which a ledger's record stops naming `part`.
pub fn release(txn: Txn, ledger: LedgerId, part: &Part) -> Txn {
    txn.put(format!("{RELEASED}{}/{ledger}", part.id()), Released { size: part.size }.to_stored())
}

/// The same, and takes the part out of `ledger`, which the caller is to store.
pub fn forget_part(txn: Txn, ledger: &mut Ledger) -> Txn {
    let part = ledger.offloaded.take().and_then(|it| it.part);
    part.iter().fold(txn, |txn, part| release(txn, ledger.id, part))
}

impl ObjectRecord {
    pub(super) fn doomed(self) -> Self {
        Self { state: State::Doomed.into(), ledgers: 0, live_bytes: 0, ..self }
    }
}
