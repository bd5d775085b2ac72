//! Why entries that could be sent are not.

use std::time::Duration;

use geminga_proto::TransactionId;

use super::{ClientId, Dispatcher, Member, Route};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hindrance {
    NoConsumer,
    /// No member's sticky ranges have this entry's slot.
    UnownedKey {
        offset: u64,
        slot: u16,
    },
    ParentSegment,
    /// One member's or, with `None`, the subscription's.
    UnackedLimit(Option<ClientId>),
    RateLimit,
    NoPermits(ClientId),
    /// A slot cannot move until `holder` has acked all that it has of it, of which this is the oldest.
    DrainingKey {
        offset: u64,
        holder: ClientId,
    },
    StuckMessage {
        offset: u64,
        holder: Option<ClientId>,
        since: Duration,
    },
    /// It has sent a message before this one or, with `has_acked`, it has acked this one.
    OpenTransaction {
        id: TransactionId,
        offset: u64,
        has_acked: bool,
    },
    Delay {
        next_due: u64,
    },
}

impl Dispatcher {
    /// `has_unread` says whether the log has more for it. Of the keys that wait, only the oldest is
    /// looked at.
    pub fn hindrances(&self, has_unread: bool) -> Vec<Hindrance> {
        let (members, keyed) = (&self.members, self.keys.oldest_waiting());
        let has_any_for_anyone =
            has_unread || !self.common.is_empty() || !self.fallen_due.is_empty();
        let mut found = Vec::new();
        if !has_any_for_anyone && keyed.is_none() {
            return found;
        }
        let lacks_room = |member: &&Member| !member.has_room(members.max_unacked);
        let mut stopped = Vec::new();
        if has_any_for_anyone && members.iter().all(|it| lacks_room(&it)) {
            stopped.extend(members.iter().filter(|it| !it.is_standby));
        }
        let mut of_key = None;
        if let Some((offset, slot, holder)) = keyed {
            match self.keys.shares.owner(slot) {
                None => found.push(Hindrance::UnownedKey { offset, slot }),
                Some(owner) => {
                    stopped.extend(members.get(owner).filter(lacks_room));
                    of_key =
                        holder.filter(|&it| it != owner).and_then(|it| self.draining(it, slot));
                }
            }
        }
        let at_limit = stopped.iter().find(|it| self.is_blocked(it)).map(|it| it.id);
        if members.is_full() || at_limit.is_some() {
            found.push(Hindrance::UnackedLimit(at_limit));
        }
        found.extend(members.is_throttled().then_some(Hindrance::RateLimit));
        let without_permits = stopped.iter().find(|it| !self.is_blocked(it));
        found.extend(without_permits.map(|it| Hindrance::NoPermits(it.id)));
        found.extend(of_key);
        found
    }

    fn draining(&self, holder: ClientId, slot: u16) -> Option<Hindrance> {
        let mut outstanding = self.members.get(holder)?.outstanding.iter();
        let (&offset, _) = outstanding.find(|(_, (route, _))| *route == Route::Key(slot))?;
        Some(Hindrance::DrainingKey { offset, holder })
    }

    /// The oldest entry that a member has and has not acked.
    pub fn oldest_held(&self, first_unacked: u64) -> Option<u64> {
        match self.is_shared() {
            true => self.members.oldest_outstanding(),
            false => (first_unacked < self.next).then_some(first_unacked),
        }
    }

    pub fn holder_of(&self, offset: u64) -> Option<ClientId> {
        self.members.holder_of(offset).or(self.active.filter(|_| offset < self.next))
    }
}
