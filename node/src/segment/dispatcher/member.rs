//! A consumer as the dispatcher sees it, and how one is chosen.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::{Delivery, Queue, Route};

/// Names one attachment.
pub type Token = u64;

/// What a consumer may still be sent. One entry may overdraw it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allowance {
    pub messages: i64,
    pub bytes: i64,
}

impl Allowance {
    pub fn is_spent(&self) -> bool {
        self.messages <= 0 || self.bytes <= 0
    }

    pub fn spend(&mut self, delivery: &Delivery) {
        self.messages -= i64::from(delivery.cost);
        self.bytes -= delivery.data.len() as i64;
    }
}

#[derive(Default)]
pub struct Member {
    pub token: Token,
    /// Decides its share of the key slots, and stays the same when the consumer reconnects.
    pub seed: u64,
    pub name: String,
    pub priority: i32,
    pub sticky_ranges: Vec<RangeInclusive<u16>>,
    /// Set while the consumer waits for entries.
    pub allowance: Option<Allowance>,
    /// While above 0 it is sent nothing, as what it has handed back must come first.
    pub pauses: u32,
    /// Shared and Key_Shared: the messages sent and not yet acked.
    pub unacked: u64,
    pub(super) outstanding: BTreeMap<u64, (Route, u32)>,
    pub(super) queue: Queue,
    batch: Vec<Delivery>,
}

impl Member {
    pub(super) fn push(&mut self, delivery: Delivery) {
        if let Some(allowance) = &mut self.allowance {
            allowance.spend(&delivery);
            // A chunked message ends its batch, so that others can have what follows meanwhile.
            if delivery.links.is_some() {
                allowance.bytes = 0;
            }
        }
        self.batch.push(delivery);
    }

    pub(super) fn take_batch(&mut self) -> Option<(Token, Vec<Delivery>)> {
        self.allowance.take_if(|_| !self.batch.is_empty())?;
        Some((self.token, std::mem::take(&mut self.batch)))
    }

    /// Takes an entry off those outstanding.
    pub(super) fn settle(&mut self, offset: u64) -> Option<Route> {
        let (route, cost) = self.outstanding.remove(&offset)?;
        self.unacked -= u64::from(cost);
        Some(route)
    }
}

/// Of the members with the best priority: the longest attached or, for a partition, one chosen by
/// name order, so that the partitions are shared out.
pub fn choose_active(members: &[Member], partition: Option<u32>) -> Option<Token> {
    let best = members.iter().map(|member| member.priority).min()?;
    let mut candidates: Vec<_> = members.iter().filter(|member| member.priority == best).collect();
    if partition.is_some() {
        candidates.sort_by_key(|member| (&member.name, member.seed));
    }
    Some(candidates[partition.unwrap_or(0) as usize % candidates.len()].token)
}

/// By sticky range, or else by rendezvous hashing, which moves only the slots that it must when
/// a member joins or leaves.
pub fn choose_owner(members: &[Member], slot: u16) -> Option<usize> {
    if !members.first()?.sticky_ranges.is_empty() {
        return members
            .iter()
            .position(|member| member.sticky_ranges.iter().any(|range| range.contains(&slot)));
    }
    let weight = |member: &Member| {
        let mut input = [0; 10];
        input[..8].copy_from_slice(&member.seed.to_le_bytes());
        input[8..].copy_from_slice(&slot.to_le_bytes());
        geminga_proto::routing::key_slot(&input)
    };
    (0..members.len()).max_by_key(|&index| weight(&members[index]))
}
