//! A *link* copies one segment to one peer. Its cursor is a durable subscription, so that retention,
//! quotas and splits treat it as any other, under a name that no client can give.

use std::sync::Arc;

use geminga_proto::v1::Mark;
use geminga_proto::{Error, Namespace, Position};

use super::records::import::State;
use super::records::{Import, Summary};

const PREFIX: &str = "\u{1}";
/// What Pulsar's tools show before the peer's name.
pub const SHOWN_PREFIX: &str = "pulsar.repl.";
pub const IMPORT_PREFIX: &str = "geminga-import-";
/// An import has one stream for each segment, and no peer's is ever this.
pub const IMPORTED: u64 = 0;
/// Of an imported entry's offset. The rest are its ledger's.
const ENTRY_BITS: u32 = 28;

pub fn cursor_of(peer: &str) -> Arc<str> {
    format!("{PREFIX}{peer}").into()
}

/// `None` if it is a user's subscription.
pub fn peer_of(subscription: &str) -> Option<&str> {
    subscription.strip_prefix(PREFIX)
}

pub fn shown(subscription: &str) -> String {
    peer_of(subscription).map_or(subscription.to_owned(), |peer| format!("{SHOWN_PREFIX}{peer}"))
}

/// A position at the source of an import, as one number that keeps their order.
pub fn imported_offset(Position { ledger, entry }: Position) -> Option<u64> {
    let fits = entry < (1 << ENTRY_BITS) - 1 && ledger < 1 << (u64::BITS - ENTRY_BITS);
    fits.then_some(ledger << ENTRY_BITS | entry)
}

/// Orders marks.
pub fn reach(mark: &Mark) -> (u64, u32) {
    (mark.next, mark.through_slot.unwrap_or(u32::MAX))
}

impl Import {
    pub fn is_running(&self) -> bool {
        matches!(self.state(), State::Following | State::Promoting)
    }

    pub fn covers(&self, namespace: &Namespace) -> bool {
        self.namespaces.is_empty()
            || self.namespaces.iter().any(|it| it == namespace.tenant() || it == namespace.as_str())
    }

    /// It will not call its source again.
    pub fn finish(&mut self) {
        self.is_finished = true;
        self.source.iter_mut().for_each(|it| it.authentication_parameters.clear());
    }

    /// Its own, at the source.
    pub fn subscription(&self) -> String {
        format!("{IMPORT_PREFIX}{:016x}", self.id)
    }
}

impl Summary {
    /// Of its subscriptions' backlogs, without its links'.
    pub fn backlog(&self) -> u64 {
        let is_link = |id: u64| self.links.values().any(|it| it.subscription == id);
        let backlogs = self.measures.iter().flat_map(|it| &it.backlogs);
        backlogs.filter(|(id, _)| !is_link(**id)).map(|(_, messages)| messages).sum()
    }
}

pub fn importing() -> Error {
    Error::invalid(
        "the topic is being imported, and takes no other messages until `geminga import promote`",
    )
}
