//! Which of the stream consumers that share a segment has which of its buckets.

use std::collections::BTreeMap;

use geminga_proto::buckets::Buckets;

use super::ClientId;
use super::shares::Moved;

pub struct Sharers {
    pub buckets: Buckets,
    /// By bucket.
    owners: Vec<Option<ClientId>>,
    /// How many each has.
    counts: BTreeMap<ClientId, usize>,
}

impl Sharers {
    pub fn new(buckets: Buckets) -> Self {
        Self { buckets, owners: vec![None; buckets.count()], counts: BTreeMap::new() }
    }

    pub fn owner(&self, slot: u16) -> Option<ClientId> {
        self.owners[self.buckets.index_of(slot)]
    }

    /// It takes what nobody has, and then from those who have most.
    pub fn add(&mut self, id: ClientId) -> Moved {
        self.counts.insert(id, 0);
        let mut moved = Moved::new();
        loop {
            let held =
                |index: &usize| self.owners[*index].map_or(usize::MAX, |it| self.counts[&it]);
            let richest = (0..self.owners.len()).max_by_key(held);
            match richest.filter(|index| held(index) > self.counts[&id] + 1) {
                Some(index) => self.give(index, Some(id), &mut moved),
                None => return moved,
            }
        }
    }

    pub fn remove(&mut self, id: ClientId) -> Moved {
        self.counts.remove(&id);
        let mut moved = Moved::new();
        while let Some(index) = self.owners.iter().position(|&owner| owner == Some(id)) {
            // Among one more than there are buckets, somebody has none.
            let poorest = self.counts.iter().take(self.owners.len() + 1).min_by_key(|it| it.1);
            self.give(index, poorest.map(|(&heir, _)| heir), &mut moved);
        }
        moved
    }

    fn give(&mut self, index: usize, heir: Option<ClientId>, moved: &mut Moved) {
        let before = std::mem::replace(&mut self.owners[index], heir);
        before.and_then(|it| self.counts.get_mut(&it)).into_iter().for_each(|count| *count -= 1);
        heir.and_then(|it| self.counts.get_mut(&it)).into_iter().for_each(|count| *count += 1);
        moved.push(self.buckets.slots(index));
    }
}

#[cfg(test)]
mod tests {
    use geminga_proto::build;
    use geminga_proto::v1::SegmentInfo;

    use super::*;

    #[test]
    fn buckets_are_spread_evenly_and_few_of_them_move() {
        let mut sharers = Sharers::new(Buckets::of(&build!(SegmentInfo { buckets: 4 })));
        let moves = Vec::from_iter((1..=5).map(|id| sharers.add(id).len()));
        assert_eq!(moves, [4, 2, 1, 1, 0]);
        assert_eq!(sharers.remove(1).len(), 1);
        assert!(sharers.counts.values().eq(&[1; 4]));
        [2, 3].into_iter().for_each(|id| _ = sharers.remove(id));
        assert!(sharers.counts.values().eq(&[2; 2]));
        [4, 5].into_iter().for_each(|id| _ = sharers.remove(id));
        assert_eq!(sharers.owner(0), None);
    }
}
