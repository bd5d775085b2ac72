//! Decides which of a subscription's consumers gets which entry.
//!
//! Entries are taken from the log in order, once. One that cannot be sent at once waits, by its
//! offset alone, in exactly one place:
//!
//! | where                  | because                                                       |
//! |------------------------|---------------------------------------------------------------|
//! | `common`, `fallen_due` | any consumer may have it, but none has room                   |
//! | `keys`                 | its key is nobody's, at another member, or its owner is full  |
//! | `delayed`              | its time has not come                                         |
//! | `returns`              | open transactions have acked it                               |
//!
//! An operation costs what it changes: none goes through all members, or all that waits.

mod buckets;
mod delays;
mod hindrances;
mod keys;
mod member;
mod returns;
mod shares;
mod succession;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use bytes::Bytes;
use geminga_proto::buckets::Buckets;
use geminga_proto::unacked::Unacked;
use geminga_proto::v1::SubscriptionType;
use geminga_proto::{Position, Result};

pub use hindrances::Hindrance;
pub use member::{Member, Permits};

use super::cursor::Cursor;
use super::pending_acks::PendingAcks;
use crate::model::Lane;
use crate::model::records::Envelope;
use crate::segment::{ClientId, Delivery, View};
use delays::Delays;
use keys::Keys;
use member::Members;
use returns::Returns;
use succession::Succession;

/// The log is read no further while this many entries wait.
const MAX_WAITING: usize = 1_000_000;
/// The most entries that are asked for in one read.
pub const MAX_WANTED: usize = 1024;

/// An entry, ready to send.
pub struct Item {
    pub position: Position,
    pub envelope: Envelope,
    pub data: Bytes,
    /// The messages of a batch that compaction kept. Empty if it kept all.
    pub kept: Unacked,
}

/// The log, as far as it is in memory.
pub trait Source {
    fn view(&self) -> &View<'_>;
    fn pending_acks(&self) -> &PendingAcks;
    /// `None` if the entry would have to be read.
    fn get(&self, offset: u64) -> Result<Option<Item>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Anyone,
    /// To the slot's owner, once no other member has any of that slot outstanding.
    Key(u16),
}

/// What becomes of a Shared or Key_Shared consumer that has this many messages unacked.
#[derive(Clone, Copy)]
pub enum UnackedLimit {
    /// It is sent no more. Nor is any, once they have `all` between them.
    Stops { each: u64, all: Option<u64> },
    /// Its oldest count as acked.
    Forgets(u64),
}

pub struct Dispatcher {
    pub kind: SubscriptionType,
    forgets_at: Option<u64>,
    members: Members,
    /// The first offset not yet taken from the log.
    next: u64,
    /// No rewind goes below this, as a member that sends no acks has had those entries.
    rewind_to: u64,
    common: BTreeSet<u64>,
    /// Delayed entries for anyone, whose time has come. They are kept apart until `common` is empty,
    /// so that one which has yet to be read cannot block those that have just been.
    fallen_due: BTreeSet<u64>,
    keys: Keys,
    delayed: Delays,
    returns: Returns,
    /// Members whose next keyed entry has to be read first.
    starved: BTreeSet<ClientId>,
    succession: Succession,
    /// Exclusive and Failover: the one member that is served.
    active: Option<ClientId>,
    /// Entries for the cursor to take as acked, though no ack will come: those forgotten, and
    /// batches of which all that compaction kept is acked.
    pub self_acked: Vec<u64>,
}

impl Dispatcher {
    /// A partition's index spreads Failover consumers over the partitions.
    pub fn new(
        kind: SubscriptionType,
        partition: Option<u32>,
        limit: UnackedLimit,
        start: u64,
    ) -> Self {
        let mut dispatcher = Self {
            kind,
            forgets_at: None,
            members: Members::default(),
            next: start,
            rewind_to: 0,
            common: BTreeSet::new(),
            fallen_due: BTreeSet::new(),
            keys: Keys::default(),
            delayed: Delays::default(),
            returns: Returns::default(),
            starved: BTreeSet::new(),
            succession: Succession::new(partition),
            active: None,
            self_acked: Vec::new(),
        };
        dispatcher.set_limit(limit);
        dispatcher
    }

    pub fn set_limit(&mut self, limit: UnackedLimit) {
        match limit {
            UnackedLimit::Stops { each, all } => self.members.set_limits(each, all),
            UnackedLimit::Forgets(count) => {
                self.members.set_limits(u64::MAX, None);
                self.forgets_at = Some(count);
            }
        }
    }

    /// Nothing is sent once this is spent. One entry may overdraw it.
    pub fn set_allowance(&mut self, allowance: Permits) {
        self.members.set_allowance(allowance);
    }

    /// Whether the members have as much unacked between them as they may.
    pub fn is_full(&self) -> bool {
        self.members.is_full()
    }

    pub fn is_shared(&self) -> bool {
        self.kind.is_shared()
    }

    /// If its members are stream consumers that share them.
    pub fn buckets(&self) -> Option<Buckets> {
        self.keys.shares.sharers.as_ref().map(|it| it.buckets)
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.iter()
    }

    pub fn member(&self, id: ClientId) -> Option<&Member> {
        self.members.get(id)
    }

    pub fn active(&self) -> Option<ClientId> {
        self.active
    }

    pub fn next_offset(&self) -> u64 {
        self.next
    }

    pub fn delayed_count(&self) -> usize {
        self.delayed.count()
    }

    /// When the next delayed entry falls due.
    pub fn next_due(&self) -> Option<u64> {
        self.delayed.next_due()
    }

    pub fn waiting(&self) -> usize {
        self.common.len() + self.fallen_due.len() + self.keys.waiting() + self.delayed.count()
    }

    pub fn is_blocked(&self, member: &Member) -> bool {
        member.unacked >= self.members.max_unacked
    }

    /// Whether a member's sticky ranges have any of these slots.
    pub fn is_taken(&self, slots: &RangeInclusive<u16>) -> bool {
        self.keys.shares.sticky_owner(slots).is_some()
    }

    /// `None` says that the consumer no longer waits for entries.
    pub fn allow(&mut self, id: ClientId, permits: Option<Permits>) {
        self.members.change(id, |member| member.permits = permits);
    }

    /// Takes back the member's permits, and sends it nothing until it is resumed as often.
    pub fn pause(&mut self, id: ClientId) {
        self.members.change(id, |it| (it.permits, it.pauses) = (None, it.pauses + 1));
    }

    pub fn resume(&mut self, id: ClientId) {
        self.members.change(id, |member| member.pauses -= 1);
    }

    pub fn join(&mut self, mut member: Member) {
        match self.kind {
            SubscriptionType::Shared => {}
            SubscriptionType::KeyShared => self.keys.join(&member),
            _ => {
                member.is_standby = true;
                self.succession.add(&member);
            }
        }
        self.members.add(member);
        self.elect();
    }

    /// What the member had outstanding goes to the others.
    pub fn leave(&mut self, id: ClientId) {
        if let Some(member) = self.members.get(id).filter(|_| !self.kind.is_shared()) {
            self.succession.remove(member);
            self.elect();
        }
        let Some(member) = self.members.remove(id) else { return };
        self.starved.remove(&id);
        self.keys.leave(&member);
        if member.is_silent {
            return self.self_acked.extend(member.outstanding.into_keys());
        }
        for (&offset, &(route, _)) in &member.outstanding {
            self.enqueue(offset, route);
            if let (Route::Key(slot), true) = (route, member.holds_keys()) {
                self.keys.release(slot);
            }
        }
    }

    fn elect(&mut self) {
        let chosen = self.succession.choose();
        let before = std::mem::replace(&mut self.active, chosen);
        if before == chosen {
            return;
        }
        let mut set_role = |id: Option<ClientId>, is_standby| {
            self.members.change(id?, |member| {
                member.is_standby = is_standby;
                member.is_silent
            })
        };
        set_role(chosen, false);
        let Some(was_silent) = set_role(before, true) else { return };
        if was_silent {
            self.rewind_to = self.next;
        }
        self.rewind();
    }

    /// Exclusive and Failover: starts again from the first unacked entry.
    fn rewind(&mut self) {
        self.next = self.rewind_to;
        self.common.clear();
        self.returns = Returns::default();
    }

    /// Notes that an entry is wholly acked.
    pub fn on_ack(&mut self, offset: u64) {
        if self.settle(offset).is_none() {
            self.delayed.remove(offset);
            self.returns.forget(offset);
        }
    }

    /// Forgets every entry below `end`, which was acked wholesale.
    pub fn on_ack_below(&mut self, end: u64) {
        self.stop_waiting_below(end);
        while let Some(offset) = self.members.oldest_outstanding().filter(|&it| it < end) {
            self.settle(offset);
        }
    }

    /// Forgets the entries below `end` that have yet to be sent.
    pub fn stop_waiting_below(&mut self, end: u64) {
        for queue in [&mut self.common, &mut self.fallen_due] {
            while queue.first().is_some_and(|&offset| offset < end) {
                queue.pop_first();
            }
        }
        self.keys.remove_below(end);
        self.delayed.remove_below(end);
        self.returns.forget_below(end);
    }

    /// Takes an entry off those outstanding, which may let its key move.
    fn settle(&mut self, offset: u64) -> Option<Route> {
        let (route, member) = self.members.settle(offset)?;
        if let (Route::Key(slot), true) = (route, member.holds_keys()) {
            self.keys.release(slot);
        }
        Some(route)
    }

    /// Of `offsets`, or with `None` of all, those that the member may ask to have sent again.
    pub fn redeliverable(&self, id: ClientId, offsets: Option<Vec<u64>>) -> Vec<u64> {
        let Some(member) = self.members.get(id) else { return Vec::new() };
        let mut offsets = offsets.unwrap_or_else(|| member.outstanding.keys().copied().collect());
        offsets.retain(|offset| match self.is_shared() {
            true => member.outstanding.contains_key(offset),
            false => self.active == Some(id) && *offset < self.next,
        });
        offsets.sort_unstable();
        offsets.dedup();
        offsets
    }

    pub fn redeliver(&mut self, id: ClientId, offsets: Vec<u64>) {
        for offset in self.redeliverable(id, Some(offsets)) {
            let route = self.settle(offset).unwrap_or(Route::Anyone);
            self.enqueue(offset, route);
        }
    }

    /// Exclusive and Failover: sends the member everything unacked again.
    pub fn redeliver_all(&mut self, id: ClientId) {
        if self.active == Some(id) {
            self.rewind();
        }
    }

    fn route_of(&self, envelope: &Envelope) -> Route {
        let slot = envelope.key_slot.filter(|_| self.kind == SubscriptionType::KeyShared);
        let Some(buckets) = self.buckets() else {
            return slot.map_or(Route::Anyone, |slot| Route::Key(slot as u16));
        };
        // A batch may have any keys of its bucket, so a bucket moves as one key does.
        let of_lane = envelope.lane.map(|lane| Lane(lane).first_key_slot());
        let slot = of_lane.or(envelope.least_key_slot.or(slot).map(|it| it as u16));
        slot.map_or(Route::Anyone, |it| Route::Key(*buckets.slots(buckets.index_of(it)).start()))
    }

    fn enqueue(&mut self, offset: u64, route: Route) {
        match route {
            Route::Anyone => _ = self.common.insert(offset),
            Route::Key(slot) => self.keys.insert(offset, slot),
        }
    }

    /// Has the next dispatch look again for the entries that were not in memory.
    pub fn retry_starved(&mut self) {
        self.members.to_serve.extend(std::mem::take(&mut self.starved));
    }

    /// The entries, in order, that have waited and could be sent if they were read.
    pub fn wanted(&self, cursor: &Cursor, source: &impl Source) -> Vec<u64> {
        let mut wanted = Vec::new();
        let mut common = self.common.iter();
        for member in self.members.with_room() {
            let count = member.messages_wanted().min(MAX_WANTED - wanted.len()).min(common.len());
            if count == 0 {
                break;
            }
            wanted.extend(common.by_ref().take(count));
        }
        // Oldest first, so that each has its turn.
        let starved = self.starved.iter().filter(|&&id| self.members.has_room(id));
        let starved = starved.filter_map(|&it| Some((self.keys.next_for(it)?, it)));
        for (_, id) in BTreeSet::from_iter(starved) {
            let permits = self.members.get(id).map_or(0, Member::messages_wanted);
            let count = permits.min(MAX_WANTED - wanted.len());
            wanted.extend(self.keys.upcoming_for(id, count));
        }
        let view = source.view();
        wanted.retain(|&offset| view.is_unacked(cursor, offset));
        wanted.sort_unstable();
        wanted
    }

    /// Adds to the members' batches all that it can. Returns the log's next entry, if reading that
    /// would let it send more. See also [`Self::wanted`].
    pub fn dispatch(
        &mut self,
        cursor: &Cursor,
        source: &impl Source,
        now: u64,
    ) -> Result<Option<u64>> {
        while let Some((offset, route)) = self.delayed.take_due(now) {
            match route {
                Route::Anyone => _ = self.fallen_due.insert(offset),
                Route::Key(slot) => self.keys.insert(offset, slot),
            }
        }
        loop {
            while let Some(id) =
                self.members.to_serve.pop_first().or_else(|| self.keys.to_serve.pop_first())
            {
                self.send_keyed(id, cursor, source)?;
            }
            let onward = match self.send_common(cursor, source)? {
                true => self.take_from_log(cursor, source, now)?,
                false => None,
            };
            // A send that makes a member forget an entry can free its key for another.
            if self.keys.to_serve.is_empty() {
                return Ok(onward);
            }
        }
    }

    fn send_keyed(&mut self, id: ClientId, cursor: &Cursor, source: &impl Source) -> Result<()> {
        while self.members.has_room(id)
            && let Some((offset, slot)) = self.keys.next_for(id)
        {
            if !self.send_waiting(id, offset, Route::Key(slot), cursor, source)? {
                self.starved.insert(id);
                break;
            }
            self.keys.remove(offset, slot);
        }
        Ok(())
    }

    fn next_common(&mut self) -> Option<u64> {
        if self.common.is_empty() {
            std::mem::swap(&mut self.common, &mut self.fallen_due);
        }
        self.common.first().copied()
    }

    /// Returns false if an entry has to be read first.
    fn send_common(&mut self, cursor: &Cursor, source: &impl Source) -> Result<bool> {
        while let Some(offset) = self.next_common()
            && let Some(id) = self.members.next_in_turn()
        {
            if !self.send_waiting(id, offset, Route::Anyone, cursor, source)? {
                return Ok(false);
            }
            self.common.pop_first();
        }
        Ok(true)
    }

    /// Returns false if the entry has to be read first.
    fn send_waiting(
        &mut self,
        id: ClientId,
        offset: u64,
        route: Route,
        cursor: &Cursor,
        source: &impl Source,
    ) -> Result<bool> {
        if !source.view().is_unacked(cursor, offset) {
            return Ok(true);
        }
        Ok(source
            .get(offset)?
            .map(|item| self.send(id, offset, route, item, cursor, source))
            .is_some())
    }

    fn take_from_log(
        &mut self,
        cursor: &Cursor,
        source: &impl Source,
        now: u64,
    ) -> Result<Option<u64>> {
        let view = source.view();
        while self.waiting() < MAX_WAITING
            && let Some(in_turn) = self.members.next_in_turn()
        {
            let next = view.next_unacked(cursor, self.next);
            let Some(offset) = next.filter(|&it| source.pending_acks().blocker_of(it).is_none())
            else {
                break;
            };
            let Some(item) = source.get(offset)? else { return Ok(Some(offset)) };
            self.next = offset + 1;
            if !self.is_shared()
                && self.members.get(in_turn).is_some_and(|it| it.skips(&item.envelope))
            {
                continue;
            }
            let route = self.route_of(&item.envelope);
            let is_free =
                |&it: &ClientId| self.members.has_room(it) && self.keys.next_for(it).is_none();
            let recipient = match route {
                Route::Anyone => Some(in_turn),
                Route::Key(slot) => self.keys.recipient(slot).filter(is_free),
            };
            // A stream stays in order, however many consumers it has.
            let may_delay = self.is_shared() && self.buckets().is_none();
            match (item.envelope.deliver_at.filter(|&due| due > now && may_delay), recipient) {
                (Some(due), _) => self.delayed.insert(offset, due, route),
                (None, None) => self.enqueue(offset, route),
                (None, Some(id)) => self.send(id, offset, route, item, cursor, source),
            }
        }
        Ok(None)
    }

    fn send(
        &mut self,
        id: ClientId,
        offset: u64,
        route: Route,
        item: Item,
        cursor: &Cursor,
        source: &impl Source,
    ) {
        let Item { position, envelope, data, kept } = item;
        let mut unacked = match cursor.unacked_in(offset).cloned() {
            None => kept,
            Some(unacked) if kept.is_empty() => unacked,
            Some(mut unacked) => {
                unacked.intersect(&kept);
                if unacked.is_empty() {
                    return self.self_acked.push(offset);
                }
                unacked
            }
        };
        if let Some(mut left) = source.pending_acks().left_of(offset) {
            if !unacked.is_empty() {
                left.intersect(&unacked);
            }
            if left.is_empty() {
                self.returns.forget(offset);
                self.returns.withheld.insert(offset, route);
                return;
            }
            unacked = left;
        }
        let unacked = self.returns.without_held(id, offset, envelope.message_count, unacked);
        let cost = if unacked.is_empty() { envelope.message_count } else { unacked.count() };
        if let Route::Key(slot) = route
            && self.members.get(id).is_some_and(Member::holds_keys)
        {
            self.keys.hold(slot, id);
        }
        let delivery = Delivery {
            position,
            offset,
            data,
            unacked,
            cost,
            redelivery_count: 0,
            broker_time: envelope.broker_time,
            last_index: (envelope.first_index + u64::from(envelope.message_count))
                .saturating_sub(1),
            links: envelope.links,
            chunk_of: None,
        };
        self.members.push(id, delivery, self.kind.is_shared().then_some(route));
        while let Some(limit) = self.forgets_at
            && let Some(member) = self.members.get(id).filter(|it| it.unacked > limit)
            && let Some((&oldest, _)) = member.outstanding.first_key_value()
        {
            self.settle(oldest);
            self.self_acked.push(oldest);
        }
    }

    /// The batches that [`Self::dispatch`] has made. Each uses up its member's permits.
    pub fn take_batches(&mut self) -> Vec<(ClientId, Vec<Delivery>)> {
        self.members.take_batches()
    }
}

/// Tests count these, to see how an operation's cost grows.
fn count_step() {
    #[cfg(test)]
    tests::STEPS.set(tests::STEPS.get() + 1);
}
