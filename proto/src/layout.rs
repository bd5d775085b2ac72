//! A scalable topic's segments, and how they change.

use crate::buckets::{Buckets, INITIAL_BUCKETS, MAX_BUCKETS};
use crate::v1::scalable_layout::Origin;
use crate::v1::{Checkpoint, ScalableLayout, SegmentInfo};
use crate::versioned::Versioned;
use crate::{Error, Result};

pub const SLOTS: u32 = 1 << 16;
pub const MAX_ACTIVE_SEGMENTS: u32 = 1024;
/// With the sealed ones that are not yet pruned.
pub const MAX_SEGMENTS: usize = 4096;

impl Versioned for Checkpoint {
    const NAME: &'static str = "checkpoint";
}

impl SegmentInfo {
    /// A partition of a regular topic, which may hold any key.
    #[doc(hidden)]
    pub fn partition(id: u64, creation_time: u64) -> Self {
        Self { id, last_slot: SLOTS - 1, creation_time, ..Self::default() }
    }

    /// Whether the segment still takes messages. If not, it is sealed.
    pub fn is_active(&self) -> bool {
        self.sealed_epoch.is_none()
    }

    /// Whether the keys of that slot belong to the segment.
    pub fn has_slot(&self, slot: u32) -> bool {
        (self.first_slot..=self.last_slot).contains(&slot)
    }

    /// Whether it may hold earlier messages of a key of `later`. That covers every generation, so
    /// an empty parent does not hide a grandparent.
    pub fn precedes(&self, later: &Self) -> bool {
        self.created_epoch < later.created_epoch
            && self.first_slot <= later.last_slot
            && later.first_slot <= self.last_slot
    }

    /// Whether `child` took over some of its keys when it was sealed.
    pub fn is_parent_of(&self, child: &Self) -> bool {
        self.sealed_epoch == Some(child.created_epoch) && self.precedes(child)
    }
}

impl ScalableLayout {
    #[doc(hidden)]
    pub fn new(segments: u32, now: u64) -> Result<Self> {
        if !(1..=MAX_ACTIVE_SEGMENTS).contains(&segments) {
            return Err(Error::invalid(format!(
                "a scalable topic has 1 to {MAX_ACTIVE_SEGMENTS} active segments"
            )));
        }
        let mut layout = Self::default();
        layout.add_evenly(segments, now);
        Ok(layout)
    }

    /// Each partition is a sealed parent of as many new segments.
    #[doc(hidden)]
    pub fn migrated(from: String, partitions: u32, created: u64, now: u64) -> Self {
        let count = partitions.max(1);
        let parent = |id| SegmentInfo {
            sealed_epoch: Some(1),
            seal_time: Some(now),
            ..SegmentInfo::partition(id, created)
        };
        let mut layout = Self {
            epoch: 1,
            next_segment_id: count.into(),
            segments: (0..count.into()).map(parent).collect(),
            migrated_from: Some(Origin { topic: from, partitions }),
            ..Self::default()
        };
        layout.add_evenly(count, now);
        layout
    }

    fn add_evenly(&mut self, count: u32, now: u64) {
        (0..count).for_each(|index| {
            self.add(index * SLOTS / count, (index + 1) * SLOTS / count - 1, 0, now)
        });
    }

    /// For a layout that is not yet in use.
    #[doc(hidden)]
    pub fn add_buckets(&mut self) {
        let each = INITIAL_BUCKETS / self.active().len() as u32;
        self.segments.iter_mut().filter(|it| it.is_active()).for_each(|it| it.buckets = each);
    }

    fn add(&mut self, first_slot: u32, last_slot: u32, buckets: u32, creation_time: u64) {
        let (id, created_epoch) = (self.next_segment_id, self.epoch);
        self.segments.push(SegmentInfo {
            id,
            first_slot,
            last_slot,
            created_epoch,
            creation_time,
            buckets,
            ..SegmentInfo::default()
        });
        self.next_segment_id += 1;
    }

    /// The segment with that id. It fails as `NotFound` if there is none.
    pub fn segment(&self, id: u64) -> Result<&SegmentInfo> {
        let index = self.segments.binary_search_by_key(&id, |segment| segment.id);
        index
            .map(|index| &self.segments[index])
            .map_err(|_| Error::not_found(format!("the topic has no segment {id}")))
    }

    /// The active segments, in the order of their slots.
    pub fn active(&self) -> Vec<SegmentInfo> {
        let mut active: Vec<_> =
            self.segments.iter().copied().filter(SegmentInfo::is_active).collect();
        active.sort_by_key(|segment| segment.first_slot);
        active
    }

    fn active_segment(&self, id: u64) -> Result<SegmentInfo> {
        Some(*self.segment(id)?)
            .filter(SegmentInfo::is_active)
            .ok_or_else(|| Error::invalid(format!("segment {id} is sealed")))
    }

    #[doc(hidden)]
    pub fn split(&mut self, id: u64, now: u64) -> Result<()> {
        let SegmentInfo { first_slot, last_slot, buckets, .. } = self.active_segment(id)?;
        if first_slot == last_slot {
            return Err(Error::invalid(format!("segment {id} has only one slot")));
        } else if self.active().len() >= MAX_ACTIVE_SEGMENTS as usize {
            return Err(Error::invalid(format!(
                "the topic has {MAX_ACTIVE_SEGMENTS} active segments already"
            )));
        }
        self.seal(&[id], now)?;
        let middle = first_slot.midpoint(last_slot);
        self.add(first_slot, middle, buckets / 2, now);
        self.add(middle + 1, last_slot, buckets / 2, now);
        Ok(())
    }

    #[doc(hidden)]
    pub fn merge(&mut self, first: u64, second: u64, now: u64) -> Result<()> {
        let mut pair = [self.active_segment(first)?, self.active_segment(second)?];
        pair.sort_by_key(|segment| segment.first_slot);
        if pair[0].last_slot + 1 != pair[1].first_slot {
            return Err(Error::invalid(format!(
                "segments {first} and {second} are not neighbours"
            )));
        }
        self.seal(&[first, second], now)?;
        // As many consumers have work as before. A count is stored only once some segment has one.
        let buckets = match pair.iter().any(|it| it.buckets > 0) {
            true => pair.iter().map(|it| Buckets::of(it).count() as u32).sum(),
            false => 0,
        };
        self.add(pair[0].first_slot, pair[1].last_slot, buckets.min(MAX_BUCKETS), now);
        Ok(())
    }

    /// A segment's buckets never change, so it is followed by one with the same slots.
    #[doc(hidden)]
    pub fn rebucket(&mut self, id: u64, buckets: u32, now: u64) -> Result<()> {
        let segment = self.active_segment(id)?;
        if !(1..=MAX_BUCKETS).contains(&buckets) {
            return Err(Error::invalid(format!("a segment has 1 to {MAX_BUCKETS} buckets")));
        } else if Buckets::of(&segment).count() == buckets as usize {
            return Err(Error::invalid(format!("segment {id} has {buckets} buckets already")));
        }
        self.seal(&[id], now)?;
        self.add(segment.first_slot, segment.last_slot, buckets, now);
        Ok(())
    }

    fn seal(&mut self, ids: &[u64], now: u64) -> Result<()> {
        if self.segments.len() + 2 > MAX_SEGMENTS {
            return Err(Error::invalid(format!(
                "a topic may have {MAX_SEGMENTS} segments; wait for sealed ones to be pruned"
            )));
        }
        self.epoch += 1;
        for segment in self.segments.iter_mut().filter(|segment| ids.contains(&segment.id)) {
            (segment.sealed_epoch, segment.seal_time) = (Some(self.epoch), Some(now));
        }
        Ok(())
    }

    #[doc(hidden)]
    pub fn prune(&mut self, id: u64) {
        self.segments.retain(|segment| segment.id != id || segment.is_active());
        self.epoch += 1;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, VecDeque};

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::routing::{java_partition, range_slot};

    #[test]
    fn hashes_match_pulsars() {
        assert_eq!([&b"a"[..], b"key-1"].map(range_slot), [0x3c25, 0x98b1]);
        // "hello".hashCode() is 99162322, and "polygenelubricants".hashCode() is Integer.MIN_VALUE.
        assert_eq!(
            [&b"hello"[..], b"polygenelubricants"].map(|key| java_partition(key, 1000)),
            [322, 0]
        );
    }

    #[test]
    fn splits_and_merges_keep_the_buckets_of_a_topic() {
        let counts = |it: &ScalableLayout| {
            Vec::from_iter(it.active().iter().map(|it| Buckets::of(it).count()))
        };
        let mut layout = ScalableLayout::new(1, 0).unwrap();
        layout.add_buckets();
        assert_eq!(counts(&layout), [4]);
        layout.split(0, 0).and_then(|()| layout.split(1, 0)).unwrap();
        assert_eq!(counts(&layout), [1, 1, 2]);
        layout.merge(4, 2, 0).and_then(|()| layout.rebucket(3, 8, 0)).unwrap();
        assert_eq!(counts(&layout), [8, 3]);
        for refused in [0, 3, MAX_BUCKETS + 1] {
            assert!(layout.rebucket(5, refused, 0).is_err());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        /// Readers take from any segment whose predecessors are drained, and drained roots are pruned.
        #[test]
        fn active_segments_tile_the_slots_and_each_key_is_read_in_order(
            partitions in 0..5u32,
            steps in prop::collection::vec((0..10u8, any::<usize>()), 0..300),
        ) {
            let mut layout = ScalableLayout::migrated(String::new(), partitions, 0, 0);
            let mut logs: HashMap<u64, VecDeque<(usize, usize)>> = HashMap::new();
            let (mut sent, mut read) = ([1; 16], [0; 16]);
            (0..16).for_each(|key| logs.entry(key as u64 % u64::from(partitions.max(1))).or_default().push_back((key, 0)));
            for (action, choice) in steps.into_iter().chain((0..2000).map(|choice| (9, choice))) {
                let active = layout.active();
                let chosen = choice % active.len();
                let is_drained = |it: &SegmentInfo| logs.get(&it.id).is_none_or(VecDeque::is_empty);
                let is_released = |it: &&SegmentInfo| layout.segments.iter().filter(|earlier| earlier.precedes(it)).all(is_drained);
                match action {
                    0 => _ = layout.split(active[chosen].id, 0),
                    1 => prop_assert_eq!(layout.merge(active[chosen].id, active[(chosen + 1) % active.len()].id, 0).is_ok(), chosen + 1 < active.len() || active.len() == 2),
                    2 => {
                        let root = layout.segments.iter().filter(is_released).find(|it| !it.is_active() && is_drained(it));
                        root.map(|it| it.id).into_iter().for_each(|id| layout.prune(id));
                    }
                    3..7 => {
                        let key = choice % 16;
                        let segment = active.iter().find(|it| it.has_slot(range_slot(&[key as u8]))).unwrap();
                        logs.entry(segment.id).or_default().push_back((key, sent[key]));
                        sent[key] += 1;
                    }
                    _ => {
                        let readable: Vec<_> = layout.segments.iter().filter(|it| !is_drained(it)).filter(is_released).map(|it| it.id).collect();
                        let Some(id) = readable.get(choice % readable.len().max(1)) else { continue };
                        let (key, number) = logs.get_mut(id).unwrap().pop_front().unwrap();
                        prop_assert_eq!(number, read[key]);
                        read[key] += 1;
                    }
                }
                let next_slot = layout.active().iter().try_fold(0, |next, it| (it.first_slot == next).then_some(it.last_slot + 1));
                prop_assert_eq!(next_slot, Some(SLOTS));
            }
            prop_assert_eq!(read, sent);
        }
    }
}
