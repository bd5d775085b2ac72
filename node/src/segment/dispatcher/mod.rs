//! Decides which of a subscription's consumers gets which entry. No I/O.
//!
//! Entries are taken from the log in order, once. One that cannot be sent at once waits, by its
//! offset alone, in exactly one place:
//!
//! | where            | because                                                        |
//! |------------------|----------------------------------------------------------------|
//! | `common`         | any consumer may have it, but none has room                    |
//! | a member's queue | its key is that member's, which has no room                    |
//! | `blocked`        | its key is still outstanding at another member, or is nobody's |
//! | `delayed`        | its time has not come                                          |

mod member;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use geminga_proto::unacked::Unacked;
use geminga_proto::v1::SubscriptionType;
use geminga_proto::{Position, Result};

pub use member::{Allowance, Member, Token};

use super::Delivery;
use super::cursor::Cursor;
use crate::records::Envelope;

/// The log is read no further while this many entries wait.
const MAX_WAITING: usize = 1_000_000;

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
    fn end(&self) -> u64;
    /// The first offset from `offset` on that is a message: not trimmed, compacted away, or an
    /// early chunk.
    fn next_present(&self, offset: u64) -> u64;
    /// `None` if the entry would have to be read.
    fn get(&self, offset: u64) -> Result<Option<Item>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Route {
    Anyone,
    /// To the slot's owner, once no other member has any of that slot outstanding.
    Key(u16),
}

impl Route {
    fn slot(self) -> Option<u16> {
        match self {
            Self::Anyone => None,
            Self::Key(slot) => Some(slot),
        }
    }
}

type Queue = BTreeMap<u64, Route>;

pub struct Dispatcher {
    pub kind: SubscriptionType,
    /// Of a partition, its index, which spreads Failover consumers over the partitions.
    partition: Option<u32>,
    max_unacked: u64,
    members: Vec<Member>,
    /// The first offset not yet taken from the log.
    next: u64,
    common: Queue,
    blocked: HashMap<u16, Queue>,
    blocked_count: usize,
    delayed: BTreeMap<(u64, u64), Route>,
    /// Who has each slot outstanding, and how many entries of it.
    holders: HashMap<u16, (Token, u32)>,
    /// Exclusive and Failover: the one member that is served.
    active: Option<Token>,
    turn: usize,
    /// Batches with nothing left to send: all that compaction kept of them is acked.
    pub spent: Vec<u64>,
}

impl Dispatcher {
    pub fn new(
        kind: SubscriptionType,
        partition: Option<u32>,
        max_unacked: u64,
        start: u64,
    ) -> Self {
        Self {
            kind,
            partition,
            max_unacked,
            members: Vec::new(),
            next: start,
            common: Queue::new(),
            blocked: HashMap::new(),
            blocked_count: 0,
            delayed: BTreeMap::new(),
            holders: HashMap::new(),
            active: None,
            turn: 0,
            spent: Vec::new(),
        }
    }

    pub fn is_shared(&self) -> bool {
        self.kind.is_shared()
    }

    pub fn members(&self) -> &[Member] {
        &self.members
    }

    pub fn member(&mut self, token: Token) -> Option<&mut Member> {
        self.members.iter_mut().find(|member| member.token == token)
    }

    pub fn active(&self) -> Option<Token> {
        self.active
    }

    pub fn next_offset(&self) -> u64 {
        self.next
    }

    pub fn delayed_count(&self) -> usize {
        self.delayed.len()
    }

    /// When the next delayed entry falls due.
    pub fn next_due(&self) -> Option<u64> {
        self.delayed.first_key_value().map(|(&(time, _), _)| time)
    }

    pub fn waiting(&self) -> usize {
        let queued: usize = self.members.iter().map(|member| member.queue.len()).sum();
        self.common.len() + self.blocked_count + self.delayed.len() + queued
    }

    pub fn is_blocked(&self, member: &Member) -> bool {
        member.unacked >= self.max_unacked
    }

    pub fn join(&mut self, member: Member) {
        self.members.push(member);
        self.reassign(Queue::new());
    }

    /// What the member had outstanding goes to the others.
    pub fn leave(&mut self, token: Token) {
        let Some(index) = self.members.iter().position(|member| member.token == token) else {
            return;
        };
        let Member { mut queue, outstanding, .. } = self.members.remove(index);
        self.holders.retain(|_, (holder, _)| *holder != token);
        queue.extend(outstanding.into_iter().map(|(offset, (route, _))| (offset, route)));
        self.reassign(queue);
    }

    fn reassign(&mut self, mut entries: Queue) {
        if !self.is_shared() {
            let chosen = member::choose_active(&self.members, self.partition);
            if std::mem::replace(&mut self.active, chosen)
                .is_some_and(|before| Some(before) != chosen)
            {
                self.rewind();
            }
            return;
        }
        entries.extend(self.blocked.drain().flat_map(|(_, queue)| queue));
        self.blocked_count = 0;
        for member in &mut self.members {
            entries.append(&mut member.queue);
        }
        entries.into_iter().for_each(|(offset, route)| self.enqueue(offset, route));
    }

    /// Exclusive and Failover: starts again from the first unacked entry.
    fn rewind(&mut self) {
        self.next = 0;
        self.common.clear();
    }

    /// Notes that an entry is wholly acked.
    pub fn on_ack(&mut self, offset: u64) {
        if let Some(route) = self.members.iter_mut().find_map(|member| member.settle(offset)) {
            self.release(route);
        }
    }

    /// Forgets every entry below `floor`, which was acked wholesale.
    pub fn on_ack_below(&mut self, floor: u64) {
        if !self.is_shared() {
            return;
        }
        let outstanding = self.members.iter().flat_map(|member| member.outstanding.range(..floor));
        let acked: Vec<_> = outstanding.map(|(&offset, _)| offset).collect();
        acked.into_iter().for_each(|offset| self.on_ack(offset));
        self.common = self.common.split_off(&floor);
        self.delayed.retain(|&(_, offset), _| offset >= floor);
        self.blocked.values_mut().for_each(|queue| *queue = queue.split_off(&floor));
        self.members.iter_mut().for_each(|member| member.queue = member.queue.split_off(&floor));
        self.reassign(Queue::new());
    }

    /// Of `offsets`, or with `None` of all, those that the member may ask to have sent again.
    pub fn redeliverable(&self, token: Token, offsets: Option<Vec<u64>>) -> Vec<u64> {
        let Some(member) = self.members.iter().find(|member| member.token == token) else {
            return Vec::new();
        };
        let mut offsets = offsets.unwrap_or_else(|| member.outstanding.keys().copied().collect());
        offsets.retain(|offset| match self.is_shared() {
            true => member.outstanding.contains_key(offset),
            false => self.active == Some(token) && *offset < self.next,
        });
        offsets.sort_unstable();
        offsets.dedup();
        offsets
    }

    pub fn redeliver(&mut self, token: Token, offsets: Vec<u64>) {
        for offset in self.redeliverable(token, Some(offsets)) {
            let route = self
                .member(token)
                .and_then(|member| member.settle(offset))
                .unwrap_or(Route::Anyone);
            self.enqueue(offset, route);
            self.release(route);
        }
    }

    /// Exclusive and Failover: sends the member everything unacked again.
    pub fn redeliver_all(&mut self, token: Token) {
        if self.active == Some(token) {
            self.rewind();
        }
    }

    fn release(&mut self, route: Route) {
        let Some(slot) = route.slot() else { return };
        let Some((_, count)) = self.holders.get_mut(&slot) else { return };
        *count -= 1;
        if *count == 0 {
            self.holders.remove(&slot);
            let unblocked = self.blocked.remove(&slot).unwrap_or_default();
            self.blocked_count -= unblocked.len();
            unblocked.into_iter().for_each(|(offset, route)| self.enqueue(offset, route));
        }
    }

    fn route_of(&self, envelope: &Envelope) -> Route {
        let slot = envelope.key_slot.filter(|_| self.kind == SubscriptionType::KeyShared);
        slot.map_or(Route::Anyone, |slot| Route::Key(slot as u16))
    }

    /// The member that a keyed entry may go to now.
    fn recipient(&self, route: Route) -> Option<usize> {
        let slot = route.slot()?;
        let owner = member::choose_owner(&self.members, slot);
        let Some(&(holder, _)) = self.holders.get(&slot) else { return owner };
        let holder = self.members.iter().position(|member| member.token == holder);
        holder.filter(|_| holder == owner)
    }

    fn enqueue(&mut self, offset: u64, route: Route) {
        let queue = match (route.slot(), self.recipient(route)) {
            (None, _) => &mut self.common,
            (_, Some(index)) => &mut self.members[index].queue,
            (Some(slot), None) => {
                self.blocked_count += 1;
                self.blocked.entry(slot).or_default()
            }
        };
        queue.insert(offset, route);
    }

    fn has_room(&self, index: usize) -> bool {
        let member = &self.members[index];
        let is_served = self.active.is_none_or(|active| active == member.token);
        is_served
            && member.pauses == 0
            && !self.is_blocked(member)
            && member.allowance.is_some_and(|it| !it.is_spent())
    }

    /// Round-robin among the members with room and the best priority.
    fn next_in_turn(&self) -> Option<usize> {
        let count = self.members.len();
        (0..count)
            .map(|step| (self.turn + step) % count)
            .filter(|&index| self.has_room(index))
            .min_by_key(|&index| self.members[index].priority)
    }

    /// Adds to the members' batches all that it can. Returns an offset to read if that would let
    /// it send more.
    pub fn dispatch(
        &mut self,
        cursor: &Cursor,
        source: &impl Source,
        now: u64,
    ) -> Result<Option<u64>> {
        while let Some(due) = self.delayed.first_entry().filter(|entry| entry.key().0 <= now) {
            let ((_, offset), route) = due.remove_entry();
            self.enqueue(offset, route);
        }
        let mut missing = None;
        for index in 0..self.members.len() {
            while let Some((&offset, &route)) =
                self.members[index].queue.first_key_value().filter(|_| self.has_room(index))
            {
                if !self.send_waiting(index, offset, route, cursor, source)? {
                    missing = missing.or(Some(offset));
                    break;
                }
                self.members[index].queue.pop_first();
            }
        }
        while let (Some((&offset, &route)), Some(index)) =
            (self.common.first_key_value(), self.next_in_turn())
        {
            if !self.send_waiting(index, offset, route, cursor, source)? {
                return Ok(missing.or(Some(offset)));
            }
            self.common.pop_first();
        }
        Ok(missing.or(self.take_from_log(cursor, source, now)?))
    }

    /// Returns false if the entry has to be read first.
    fn send_waiting(
        &mut self,
        index: usize,
        offset: u64,
        route: Route,
        cursor: &Cursor,
        source: &impl Source,
    ) -> Result<bool> {
        if cursor.is_acked(offset) || source.next_present(offset) != offset {
            return Ok(true);
        }
        Ok(source.get(offset)?.map(|item| self.send(index, offset, route, item, cursor)).is_some())
    }

    fn take_from_log(
        &mut self,
        cursor: &Cursor,
        source: &impl Source,
        now: u64,
    ) -> Result<Option<u64>> {
        let mut waiting = self.waiting();
        while let Some(in_turn) = self.next_in_turn().filter(|_| waiting < MAX_WAITING) {
            let offset = source.next_present(cursor.next_unacked(self.next));
            if offset >= source.end() {
                break;
            } else if cursor.is_acked(offset) {
                self.next = offset;
                continue;
            }
            let Some(item) = source.get(offset)? else { return Ok(Some(offset)) };
            self.next = offset + 1;
            let route = self.route_of(&item.envelope);
            let is_free =
                |&index: &usize| self.has_room(index) && self.members[index].queue.is_empty();
            let recipient = if route == Route::Anyone {
                Some(in_turn)
            } else {
                self.recipient(route).filter(is_free)
            };
            match (item.envelope.deliver_at.filter(|&due| due > now && self.is_shared()), recipient)
            {
                (Some(due), _) => _ = self.delayed.insert((due, offset), route),
                (None, None) => self.enqueue(offset, route),
                (None, Some(index)) => {
                    self.send(index, offset, route, item, cursor);
                    continue;
                }
            }
            waiting += 1;
        }
        Ok(None)
    }

    fn send(&mut self, index: usize, offset: u64, route: Route, item: Item, cursor: &Cursor) {
        let Item { position, envelope, data, kept } = item;
        let unacked = match cursor.unacked_in(offset).cloned() {
            None => kept,
            Some(unacked) if kept.is_empty() => unacked,
            Some(mut unacked) => {
                unacked.intersect(&kept);
                if unacked.is_empty() {
                    return self.spent.push(offset);
                }
                unacked
            }
        };
        let cost = if unacked.is_empty() { envelope.message_count } else { unacked.count() };
        let is_shared = self.is_shared();
        let member = &mut self.members[index];
        if is_shared {
            member.outstanding.insert(offset, (route, cost));
            member.unacked += u64::from(cost);
        }
        if let Some(slot) = route.slot() {
            self.holders.entry(slot).or_insert((member.token, 0)).1 += 1;
        }
        member.push(Delivery {
            position,
            offset,
            data,
            unacked,
            cost,
            redelivery_count: 0,
            links: envelope.links,
            chunk_of: None,
        });
        self.turn = index + 1;
    }

    /// The batches that [`Self::dispatch`] has made. Each uses up its member's allowance.
    pub fn take_batches(&mut self) -> impl Iterator<Item = (Token, Vec<Delivery>)> {
        self.members.iter_mut().filter_map(Member::take_batch)
    }
}
