//! Notes in the metadata, each of which says that one member's copy of a ledger needs attention.

use geminga_proto::versioned::Versioned;
use geminga_raft::{MemberId, Metadata, Txn};

use crate::{LedgerId, pb};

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

impl Note {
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
