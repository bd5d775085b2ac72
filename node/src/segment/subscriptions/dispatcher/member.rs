//! A subscription's consumers as the dispatcher sees them, and which of them have room.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use geminga_proto::buckets::Buckets;

use super::{ClientId, Delivery, Route, count_step};
use crate::model::records::Envelope;

/// What a consumer may still be sent. One entry may overdraw them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Permits {
    pub messages: i64,
    pub bytes: i64,
}

impl Permits {
    pub const UNLIMITED: Self = Self { messages: i64::MAX, bytes: i64::MAX };

    pub fn within(self, other: Self) -> Self {
        Self { messages: self.messages.min(other.messages), bytes: self.bytes.min(other.bytes) }
    }

    pub fn are_spent(&self) -> bool {
        self.messages <= 0 || self.bytes <= 0
    }

    pub fn spend(&mut self, delivery: &Delivery) {
        self.messages -= i64::from(delivery.cost);
        self.bytes -= delivery.data.len() as i64;
    }
}

#[derive(Default)]
pub struct Member {
    pub id: ClientId,
    pub name: String,
    /// Tells it from its namesakes. The SDK keeps it when it reconnects.
    pub instance: u64,
    pub priority: i32,
    pub sticky_ranges: Vec<RangeInclusive<u16>>,
    pub buckets: Option<Buckets>,
    /// Its client may never ack. So no key waits for it, and nobody inherits what it was sent.
    pub is_silent: bool,
    /// No key waits for it, by its own choice.
    pub is_unordered: bool,
    /// Shared and Key_Shared: the messages sent and not yet acked.
    pub unacked: u64,
    /// Set while the consumer waits for entries.
    pub(super) permits: Option<Permits>,
    /// While above 0 it is sent nothing, as what it has handed back must come first.
    pub(super) pauses: u32,
    pub(super) is_standby: bool,
    /// Each entry's route, and how many of its messages were unacked.
    pub(super) outstanding: BTreeMap<u64, (Route, u32)>,
    batch: Vec<Delivery>,
}

impl Member {
    pub(super) fn holds_keys(&self) -> bool {
        !self.is_silent && !self.is_unordered
    }

    /// Whether the entry is outside its ranges. Those with no key are spread over the slots, so that
    /// readers who divide the slots between them get each once.
    pub(super) fn skips(&self, envelope: &Envelope) -> bool {
        const ODD_STRIDE: u16 = 40_503;
        let slot = envelope
            .key_slot
            .map_or((envelope.first_index as u16).wrapping_mul(ODD_STRIDE), |it| it as u16);
        !self.sticky_ranges.is_empty() && !self.sticky_ranges.iter().any(|it| it.contains(&slot))
    }

    pub(super) fn has_room(&self, max_unacked: u64) -> bool {
        !self.is_standby
            && self.pauses == 0
            && self.unacked < max_unacked
            && self.permits.is_some_and(|it| !it.are_spent())
    }

    /// How many more messages it has asked for.
    pub(super) fn messages_wanted(&self) -> usize {
        self.permits.map_or(0, |it| it.messages.max(0) as usize)
    }
}

/// Every change to a member goes through here, so that no question takes a look at them all.
#[derive(Default)]
pub struct Members {
    pub max_unacked: u64,
    /// Over all members.
    unacked: u64,
    max_unacked_in_all: Option<u64>,
    /// What the rate limits leave them all.
    allowance: Option<Permits>,
    all: BTreeMap<ClientId, Member>,
    /// By priority.
    with_room: BTreeSet<(i32, ClientId)>,
    /// Those that have gained room since the dispatcher last served them.
    pub to_serve: BTreeSet<ClientId>,
    with_batch: Vec<ClientId>,
    /// Who has each outstanding entry.
    sent_to: BTreeMap<u64, ClientId>,
    turn: ClientId,
}

impl Members {
    pub fn set_limits(&mut self, each: u64, all: Option<u64>) {
        if (self.max_unacked, self.max_unacked_in_all) != (each, all) {
            (self.max_unacked, self.max_unacked_in_all) = (each, all);
            let with_room = self.all.values().filter(|it| it.has_room(each));
            self.with_room = with_room.map(|it| (it.priority, it.id)).collect();
            self.serve_all();
        }
    }

    pub fn is_full(&self) -> bool {
        self.max_unacked_in_all.is_some_and(|most| self.unacked >= most)
    }

    pub fn set_allowance(&mut self, allowance: Permits) {
        if self.allowance.replace(allowance).is_some_and(|it| it.are_spent())
            && !allowance.are_spent()
        {
            self.serve_all();
        }
    }

    pub fn is_throttled(&self) -> bool {
        self.allowance.is_some_and(|it| it.are_spent())
    }

    /// Whether none is sent anything, whatever room it has.
    fn is_stopped(&self) -> bool {
        self.is_full() || self.is_throttled()
    }

    fn serve_all(&mut self) {
        self.to_serve.extend(self.with_room.iter().map(|&(_, id)| id));
    }

    fn lower_unacked(&mut self, messages: u64) {
        let was_full = self.is_full();
        self.unacked -= messages;
        if was_full && !self.is_full() {
            self.serve_all();
        }
    }

    pub fn get(&self, id: ClientId) -> Option<&Member> {
        self.all.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Member> {
        self.all.values()
    }

    pub fn add(&mut self, member: Member) {
        self.all.insert(member.id, member);
    }

    pub fn remove(&mut self, id: ClientId) -> Option<Member> {
        let member = self.all.remove(&id)?;
        self.with_room.remove(&(member.priority, id));
        self.to_serve.remove(&id);
        member.outstanding.keys().for_each(|offset| _ = self.sent_to.remove(offset));
        self.lower_unacked(member.unacked);
        Some(member)
    }

    pub fn change<T>(&mut self, id: ClientId, change: impl FnOnce(&mut Member) -> T) -> Option<T> {
        count_step();
        let member = self.all.get_mut(&id)?;
        let had_room = member.has_room(self.max_unacked);
        let outcome = change(member);
        match (had_room, member.has_room(self.max_unacked)) {
            (false, true) => {
                self.with_room.insert((member.priority, id));
                self.to_serve.insert(id);
            }
            (true, false) => _ = self.with_room.remove(&(member.priority, id)),
            _ => {}
        }
        Some(outcome)
    }

    pub fn has_room(&self, id: ClientId) -> bool {
        count_step();
        !self.is_stopped() && self.get(id).is_some_and(|member| member.has_room(self.max_unacked))
    }

    pub fn with_room(&self) -> impl Iterator<Item = &Member> {
        self.with_room.iter().take_while(|_| !self.is_stopped()).map(|(_, id)| &self.all[id])
    }

    /// Round-robin among the members with room and the best priority.
    pub fn next_in_turn(&self) -> Option<ClientId> {
        let &(best, first) = self.with_room.first().filter(|_| !self.is_stopped())?;
        let later = self.with_room.range((best, self.turn)..=(best, ClientId::MAX)).next();
        Some(later.map_or(first, |&(_, id)| id))
    }

    /// Adds to a member's batch. With a route, the entry is outstanding until it is settled.
    pub fn push(&mut self, id: ClientId, delivery: Delivery, route: Option<Route>) {
        if let Some(allowance) = &mut self.allowance {
            allowance.messages -= i64::from(delivery.cost);
            allowance.bytes -= delivery.message_bytes() as i64;
        }
        if route.is_some() {
            self.sent_to.insert(delivery.offset, id);
            self.unacked += u64::from(delivery.cost);
        }
        let begins_batch = self.change(id, |member| {
            if let Some(route) = route {
                member.outstanding.insert(delivery.offset, (route, delivery.cost));
                member.unacked += u64::from(delivery.cost);
            }
            if let Some(permits) = &mut member.permits {
                permits.spend(&delivery);
                // A chunked message ends its batch, so that others can have what follows meanwhile.
                if delivery.links.is_some() {
                    permits.bytes = 0;
                }
            }
            member.batch.push(delivery);
            member.batch.len() == 1
        });
        self.with_batch.extend((begins_batch == Some(true)).then_some(id));
        self.turn = id.wrapping_add(1);
    }

    /// Each batch uses up its member's permits.
    pub fn take_batches(&mut self) -> Vec<(ClientId, Vec<Delivery>)> {
        let take = |member: &mut Member| {
            member.permits = None;
            (member.id, std::mem::take(&mut member.batch))
        };
        let ids = std::mem::take(&mut self.with_batch);
        ids.into_iter().filter_map(|id| self.change(id, take)).collect()
    }

    pub fn oldest_outstanding(&self) -> Option<u64> {
        self.sent_to.keys().next().copied()
    }

    pub fn holder_of(&self, offset: u64) -> Option<ClientId> {
        self.sent_to.get(&offset).copied()
    }

    /// The entry stays outstanding, but none of its messages counts as unacked.
    pub fn discount(&mut self, offset: u64) {
        let discount = |member: &mut Member| {
            let cost = u64::from(std::mem::take(&mut member.outstanding.get_mut(&offset)?.1));
            member.unacked -= cost;
            Some(cost)
        };
        let cost = self.holder_of(offset).and_then(|id| self.change(id, discount)?);
        self.lower_unacked(cost.unwrap_or(0));
    }

    /// Takes an entry off those outstanding. Returns its route, and who had it.
    pub fn settle(&mut self, offset: u64) -> Option<(Route, &Member)> {
        let id = self.sent_to.remove(&offset)?;
        let (route, cost) = self.change(id, |member| {
            let (route, cost) = member.outstanding.remove(&offset)?;
            member.unacked -= u64::from(cost);
            Some((route, cost))
        })??;
        self.lower_unacked(cost.into());
        Some((route, self.get(id)?))
    }
}
