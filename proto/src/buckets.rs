//! A segment's key slots in even ranges. No entry has keys of two, so each can have a stream
//! consumer of its own.

use std::ops::RangeInclusive;

use crate::layout::SLOTS;
use crate::v1::SegmentInfo;

pub const MAX_BUCKETS: u32 = 64;
/// A new topic's segments have this many between them, and at least one each.
pub const INITIAL_BUCKETS: u32 = 4;

/// How many buckets a segment has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buckets(u32);

impl Buckets {
    pub fn of(segment: &SegmentInfo) -> Self {
        Self(segment.buckets.clamp(1, MAX_BUCKETS))
    }

    pub fn count(self) -> usize {
        self.0 as usize
    }

    pub fn index_of(self, slot: u16) -> usize {
        (((u32::from(slot) + 1) * self.0 - 1) / SLOTS) as usize
    }

    pub fn slots(self, index: usize) -> RangeInclusive<u16> {
        let [first, end] = [index, index + 1].map(|it| it as u32 * SLOTS / self.0);
        first as u16..=(end - 1) as u16
    }

    pub fn iter(self) -> impl Iterator<Item = RangeInclusive<u16>> {
        (0..self.count()).map(move |index| self.slots(index))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_tile_the_slots_and_each_slot_finds_its_own() {
        for buckets in (1..=MAX_BUCKETS).map(Buckets) {
            let mut next = 0;
            for (index, slots) in buckets.iter().enumerate() {
                assert_eq!(u32::from(*slots.start()), next);
                assert_eq!(
                    [slots.start(), slots.end()].map(|&it| buckets.index_of(it)),
                    [index; 2]
                );
                next = u32::from(*slots.end()) + 1;
            }
            assert_eq!(next, SLOTS);
        }
    }
}
