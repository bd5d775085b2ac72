//! Notes in the metadata, each of which says that one member's copy of a ledger needs attention.

use geminga_proto::Error;
use geminga_proto::versioned::Versioned;
use geminga_raft::{MemberId, Metadata, Record, Txn, report_bad_record};

use crate::{Ledger, LedgerId, pb};

const PREFIX: &str = "/repair/";

impl Versioned for pb::RepairNote {
    const NAME: &'static str = "repair note";
}

#[derive(Clone, Copy, Debug)]
pub struct Note {
    member: MemberId,
    ledger: LedgerId,
    /// Whether what the member holds is suspect, and not only its length.
    verifies: bool,
}

pub fn prefix(member: MemberId) -> String {
    format!("{PREFIX}{member}/")
}

/// The ledger that a note's key names, and whether it is to be verified.
pub fn parse(key: &str) -> Option<(LedgerId, bool)> {
    let mut parts = key.rsplit('/');
    let verifies = parts.next()? == "verify";
    Some((parts.next()?.parse().ok()?, verifies))
}

/// Adds the removal of a note, unless it has been left again since it was read.
pub fn remove(txn: Txn, key: &str, note: &Record) -> Txn {
    txn.if_version(key, note.stat.version).delete(key)
}

/// What a stored note is about.
pub enum Subject {
    Copy {
        ledger: Ledger,
        verifies: bool,
    },
    /// The ledger has been deleted, or has moved on.
    Gone,
    /// The note or its ledger's record is bad, and has been reported. The note must stay, as it
    /// keeps the other copies from being dropped.
    Unknown,
}

impl Subject {
    pub fn of(metadata: &Metadata, member: MemberId, key: &str, note: &Record) -> Self {
        let unknown = |key: &str, error: Error| {
            report_bad_record("repair_notes", key, &error);
            Self::Unknown
        };
        let Some((id, verifies)) = parse(key) else {
            return unknown(key, Error::corrupt("it names no ledger"));
        };
        let ledger_key = match pb::RepairNote::from_stored(&note.value) {
            Ok(stored) if !stored.ledger_key.is_empty() => stored.ledger_key,
            Ok(_) => return unknown(key, Error::corrupt("it lacks its ledger's key")),
            Err(error) => return unknown(key, error),
        };
        match Ledger::at(metadata, &ledger_key, id) {
            Ok(Some(ledger)) if ledger.ensemble.contains(&member) => {
                Self::Copy { ledger, verifies }
            }
            Ok(_) => Self::Gone,
            Err(error) => unknown(&ledger_key, error),
        }
    }
}

impl Note {
    pub fn has_key(key: &str) -> bool {
        key.starts_with(PREFIX)
    }

    pub fn fill(member: MemberId, ledger: LedgerId) -> Self {
        Self { member, ledger, verifies: false }
    }

    pub fn verify(member: MemberId, ledger: LedgerId) -> Self {
        Self { member, ledger, verifies: true }
    }

    /// Whether the member has either kind for the ledger.
    pub fn is_pending(metadata: &Metadata, member: MemberId, ledger: LedgerId) -> bool {
        [Self::fill(member, ledger), Self::verify(member, ledger)]
            .iter()
            .any(|it| metadata.get(&it.key()).is_some())
    }

    pub fn put(self, txn: Txn, ledger_key: &str) -> Txn {
        txn.put(self.key(), pb::RepairNote { ledger_key: ledger_key.to_owned() }.to_stored())
    }

    fn key(self) -> String {
        format!(
            "{}{}/{}",
            prefix(self.member),
            self.ledger,
            if self.verifies { "verify" } else { "fill" }
        )
    }
}
