//! Which consumer of an Exclusive or Failover subscription is the active one.

use std::collections::{BTreeMap, HashMap};

use super::{ClientId, Member};

/// A name and an instance or, if the topic has no partitions, no name and the order of arrival.
type Rank = (String, u64);

#[derive(Default)]
pub struct Succession {
    partition: Option<u32>,
    by_priority: BTreeMap<i32, BTreeMap<Rank, ClientId>>,
    ranks: HashMap<ClientId, Rank>,
    arrivals: u64,
}

impl Succession {
    pub fn new(partition: Option<u32>) -> Self {
        Self { partition, ..Self::default() }
    }

    pub fn add(&mut self, member: &Member) {
        self.arrivals += 1;
        let rank = match self.partition {
            Some(_) => (member.name.clone(), member.instance),
            None => (String::new(), self.arrivals),
        };
        self.by_priority.entry(member.priority).or_default().insert(rank.clone(), member.id);
        self.ranks.insert(member.id, rank);
    }

    pub fn remove(&mut self, member: &Member) {
        let peers = self.by_priority.entry(member.priority).or_default();
        if let Some(rank) = self.ranks.remove(&member.id) {
            peers.remove(&rank);
        }
        if peers.is_empty() {
            self.by_priority.remove(&member.priority);
        }
    }

    /// Of the members with the best priority: the longest attached or, for a partition, one chosen
    /// by name order, so that the partitions are shared out.
    pub fn choose(&self) -> Option<ClientId> {
        let best = self.by_priority.values().next()?;
        best.values().nth(self.partition.unwrap_or(0) as usize % best.len()).copied()
    }
}
