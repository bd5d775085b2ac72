//! The sequence ids that a producer has passed over since it attached, and may yet send.
//!
//! Go's client numbers an unbatched message before it queues it, and lets a delayed one pass an open
//! batch. So a lower id is no proof of a duplicate there.

use std::collections::VecDeque;
use std::ops::Range;

/// A message falls behind by about as many as its application has threads.
const MAX_GAPS: usize = 256;

/// In rising order, and none is empty.
#[derive(Default)]
pub struct Skipped(VecDeque<Range<u64>>);

impl Skipped {
    pub fn contains(&self, id: u64) -> bool {
        self.place_of(id).is_some()
    }

    /// `ids` lie above all that it has.
    pub fn add(&mut self, ids: Range<u64>) {
        self.replace(self.0.len()..self.0.len(), [ids]);
    }

    /// Of the gap that has `first`.
    pub fn remove(&mut self, first: u64, last: u64) {
        if let Some(place) = self.place_of(first) {
            let gap = self.0[place].clone();
            self.replace(place..place + 1, [gap.start..first, last.saturating_add(1)..gap.end]);
        }
    }

    fn place_of(&self, id: u64) -> Option<usize> {
        let place = self.0.partition_point(|gap| gap.end <= id);
        self.0.get(place).is_some_and(|gap| gap.contains(&id)).then_some(place)
    }

    fn replace<const N: usize>(&mut self, places: Range<usize>, gaps: [Range<u64>; N]) {
        self.0.drain(places.clone());
        for gap in gaps.into_iter().rev().filter(|gap| !gap.is_empty()) {
            self.0.insert(places.start, gap);
        }
        if self.0.len() > MAX_GAPS {
            self.0.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_each_id_until_that_is_sent_and_forgets_the_oldest_gaps() {
        let mut skipped = Skipped::default();
        [0..5, 6..6, 7..9].into_iter().for_each(|ids| skipped.add(ids));
        [(1, 2), (5, 5), (8, 20)].into_iter().for_each(|(first, last)| skipped.remove(first, last));
        assert_eq!(Vec::from_iter((0..30).filter(|&id| skipped.contains(id))), [0, 3, 4, 7]);

        (10..10 + MAX_GAPS as u64 - 1).for_each(|id| skipped.add(2 * id..2 * id + 1));
        assert_eq!([0, 4, 7, 20].map(|id| skipped.contains(id)), [false, false, true, true]);
    }
}
