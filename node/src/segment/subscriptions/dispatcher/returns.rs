//! Entries that transactions have acked: they are withheld while those are open, and come back if one
//! is aborted.

use std::collections::BTreeMap;

use geminga_proto::unacked::Unacked;

use super::{ClientId, Dispatcher, Route};

#[derive(Default)]
pub struct Returns {
    /// Their turn came while all that is unacked of them was acked in open transactions.
    pub withheld: BTreeMap<u64, Route>,
    /// Of batches that wait to be sent again: who had each, and the messages that it still has.
    partly_held: BTreeMap<u64, (ClientId, Unacked)>,
}

impl Returns {
    pub fn forget(&mut self, offset: u64) {
        self.withheld.remove(&offset);
        self.partly_held.remove(&offset);
    }

    pub fn forget_below(&mut self, end: u64) {
        while self.withheld.first_key_value().is_some_and(|(&offset, _)| offset < end) {
            self.withheld.pop_first();
        }
        while self.partly_held.first_key_value().is_some_and(|(&offset, _)| offset < end) {
            self.partly_held.pop_first();
        }
    }

    /// Leaves out what the member still has. `unacked` is empty if all `size` messages are.
    pub fn without_held(
        &mut self,
        id: ClientId,
        offset: u64,
        size: u32,
        unacked: Unacked,
    ) -> Unacked {
        let Some((_, held)) =
            self.partly_held.remove(&offset).filter(|it| it.0 == id && !it.1.is_empty())
        else {
            return unacked;
        };
        let mut returned = held.inverse(size);
        if !unacked.is_empty() {
            returned.intersect(&unacked);
        }
        // Something must be sent, or the entry would be with nobody.
        if returned.is_empty() { unacked } else { returned }
    }
}

impl Dispatcher {
    /// Whether the member has any of the entry.
    pub fn is_with(&self, offset: u64, id: ClientId) -> bool {
        let part = self.returns.partly_held.get(&offset);
        self.holder_of(offset) == Some(id) || part.is_some_and(|(holder, _)| *holder == id)
    }

    /// Open transactions have acked all that was left of the entry. It no longer counts towards the limits
    /// on unacked messages, or those would be limits on a transaction.
    pub fn on_pending_ack(&mut self, offset: u64) {
        self.members.discount(offset);
    }

    /// An aborted transaction had acked all of the entry but `unacked`.
    pub fn give_back(&mut self, offset: u64, unacked: &Unacked) {
        if let Some((_, held)) = self.returns.partly_held.get_mut(&offset) {
            return held.intersect(unacked);
        }
        let is_waiting =
            self.common.contains(&offset) || self.returns.withheld.contains_key(&offset);
        let Some(holder) = self.holder_of(offset).filter(|_| !is_waiting) else { return };
        let route = self.settle(offset).unwrap_or(Route::Anyone);
        self.enqueue(offset, route);
        if !unacked.is_empty() {
            self.returns.partly_held.insert(offset, (holder, unacked.clone()));
        }
    }

    /// A transaction that had acked these entries, and those before `all_before`, has ended.
    pub fn release(&mut self, offsets: impl Iterator<Item = u64>, all_before: Option<u64>) {
        let passed = Vec::from_iter(
            self.returns.withheld.range(..all_before.unwrap_or(0)).map(|(&it, _)| it),
        );
        for offset in offsets.chain(passed) {
            if let Some(route) = self.returns.withheld.remove(&offset) {
                self.enqueue(offset, route);
            }
        }
    }

    /// The member has let go of these entries or, with `None`, of all.
    pub fn note_dropped(&mut self, id: ClientId, offsets: Option<&[u64]>) {
        match offsets {
            Some(offsets) => offsets.iter().for_each(|it| _ = self.returns.partly_held.remove(it)),
            None => self.returns.partly_held.retain(|_, (holder, _)| *holder != id),
        }
    }
}
