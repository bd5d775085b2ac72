//! A set of entries that also knows how many messages and bytes any stretch of them has, at a few
//! bytes each.

use std::ops::Range;
use std::sync::Arc;

use geminga_proto::Result;
use roaring::RoaringTreemap;

use crate::model::records::AbortedSends;
use crate::segment::offsets::{check_reachable, count_in, from_bytes, impossible, to_bytes};

/// However large they are, this many offsets fit in about a frame.
const OFFSETS_PER_RECORD: u64 = 1 << 17;
const STORED: &str = "a stored list of aborted entries";

/// By offset. Cheap to clone.
#[derive(Clone, Default)]
pub struct Counted(Option<Arc<Bitmaps>>);

#[derive(Clone, Default)]
struct Bitmaps {
    entries: RoaringTreemap,
    /// Less one, which makes it free without batches.
    messages: Numbers,
    bytes: Numbers,
}

/// A number for each entry. The Nth bitmap has those whose number has bit N set.
#[derive(Clone, Default)]
struct Numbers(Vec<RoaringTreemap>);

/// Of one entry. The last chunk of a message has all of that.
#[derive(Clone, Copy)]
pub struct Size {
    pub messages: u32,
    pub bytes: u64,
}

impl Numbers {
    fn sum_in(&self, range: &Range<u64>) -> u64 {
        self.0.iter().enumerate().map(|(bit, it)| count_in(it, range) << bit).sum()
    }

    fn widen(&mut self, width: usize) {
        self.0.resize_with(self.0.len().max(width), Default::default);
    }

    fn insert(&mut self, offset: u64, number: u64) {
        self.widen((u64::BITS - number.leading_zeros()) as usize);
        let set = self.0.iter_mut().enumerate().filter(|(bit, _)| number >> bit & 1 == 1);
        set.for_each(|(_, offsets)| _ = offsets.insert(offset));
    }

    fn merge(&mut self, stored: &[Vec<u8>]) -> Result<()> {
        self.widen(stored.len());
        self.0.iter_mut().zip(stored).try_for_each(|(offsets, part)| merge(offsets, part))
    }
}

fn merge(offsets: &mut RoaringTreemap, stored: &[u8]) -> Result<()> {
    *offsets |= from_bytes(stored, STORED)?;
    check_reachable(RoaringTreemap::max(offsets), STORED)
}

impl Counted {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn first(&self) -> Option<u64> {
        self.0.as_ref()?.entries.min()
    }

    pub fn contains(&self, offset: u64) -> bool {
        self.0.as_ref().is_some_and(|it| it.entries.contains(offset))
    }

    pub fn entries_in(&self, range: Range<u64>) -> u64 {
        self.0.as_ref().map_or(0, |it| count_in(&it.entries, &range))
    }

    pub fn messages_in(&self, range: Range<u64>) -> u64 {
        self.0.as_ref().map_or(0, |it| it.messages.sum_in(&range)) + self.entries_in(range)
    }

    pub fn bytes_in(&self, range: Range<u64>) -> u64 {
        self.0.as_ref().map_or(0, |it| it.bytes.sum_in(&range))
    }

    /// The offset after the run of its entries that `offset` is in.
    pub fn run_end(&self, offset: u64) -> u64 {
        offset + self.longest(|length| Some(offset..offset + length))
    }

    /// The first offset of that run.
    pub fn run_start(&self, offset: u64) -> u64 {
        offset + 1 - self.longest(|length| Some((offset + 1).checked_sub(length)?..offset + 1))
    }

    /// The greatest length, from 1, at which it has all of `stretch`.
    fn longest(&self, stretch: impl Fn(u64) -> Option<Range<u64>>) -> u64 {
        let has_all = |length| stretch(length).is_some_and(|it| self.entries_in(it) == length);
        let mut length = 1;
        while has_all(2 * length) {
            length *= 2;
        }
        let steps = std::iter::successors(Some(length / 2), |step| Some(step / 2));
        let steps = steps.take_while(|&step| step > 0);
        steps.fold(
            length,
            |length, step| if has_all(length + step) { length + step } else { length },
        )
    }

    pub fn insert(&mut self, offset: u64, size: Size) {
        self.change(|Bitmaps { entries, messages, bytes }| {
            entries.insert(offset);
            messages.insert(offset, size.messages.saturating_sub(1).into());
            bytes.insert(offset, size.bytes);
        });
    }

    pub fn remove(&mut self, offset: u64) {
        self.change(|it| it.each().for_each(|offsets| _ = offsets.remove(offset)));
    }

    pub fn forget_below(&mut self, offset: u64) {
        if self.first().is_some_and(|first| first < offset) {
            self.change(|it| it.each().for_each(|offsets| _ = offsets.remove_range(..offset)));
        }
    }

    fn change<T>(&mut self, change: impl FnOnce(&mut Bitmaps) -> T) -> T {
        let outcome = change(Arc::make_mut(self.0.get_or_insert_default()));
        self.0.take_if(|it| it.entries.is_empty());
        outcome
    }

    pub fn to_records(&self) -> Vec<AbortedSends> {
        let Some(bitmaps) = &self.0 else { return Vec::new() };
        let mut records = Vec::new();
        let mut passed = 0;
        while let Some(first) = bitmaps.entries.select(passed) {
            let mut window = RoaringTreemap::new();
            window.insert_range(first..first + OFFSETS_PER_RECORD);
            passed += self.entries_in(first..first + OFFSETS_PER_RECORD);
            let serialize = |offsets: &RoaringTreemap| to_bytes(offsets & &window);
            records.push(AbortedSends {
                entries: serialize(&bitmaps.entries),
                count_bits: bitmaps.messages.0.iter().map(serialize).collect(),
                size_bits: bitmaps.bytes.0.iter().map(serialize).collect(),
            });
        }
        records
    }

    pub fn merge_record(&mut self, record: AbortedSends) -> Result<()> {
        if record.count_bits.len() > u32::BITS as usize
            || record.size_bits.len() > u64::BITS as usize
        {
            return Err(impossible(STORED));
        }
        self.change(|Bitmaps { entries, messages, bytes }| {
            merge(entries, &record.entries)?;
            messages.merge(&record.count_bits)?;
            bytes.merge(&record.size_bits)
        })
    }
}

impl Bitmaps {
    fn each(&mut self) -> impl Iterator<Item = &mut RoaringTreemap> {
        [&mut self.entries].into_iter().chain(&mut self.messages.0).chain(&mut self.bytes.0)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn it_agrees_with_a_map_also_once_it_has_been_stored(
            added in prop::collection::btree_map(0..60u64, 1..=65_536u32, 0..55),
            removed in prop::collection::vec(0..60u64, 0..5),
            base in prop::sample::select(vec![0, OFFSETS_PER_RECORD - 30, (1 << 32) - 30]),
        ) {
            let mut model = BTreeMap::from_iter(added.into_iter().map(|(at, count)| (base + at, count)));
            model.insert(1 << 40, 1);
            let mut counted = Counted::default();
            let size = |messages| Size { messages, bytes: u64::from(messages) * 100_003 };
            model.iter().for_each(|(&offset, &count)| counted.insert(offset, size(count)));
            for offset in removed {
                counted.remove(base + offset);
                model.remove(&(base + offset));
            }
            let mut restored = Counted::default();
            counted.to_records().into_iter().for_each(|it| restored.merge_record(it).unwrap());
            for (set, offset) in (base..base + 60).flat_map(|it| [(&counted, it), (&restored, it)]) {
                let later: u64 = model.range(offset..).map(|(_, &count)| u64::from(count)).sum();
                prop_assert_eq!(set.messages_in(offset..u64::MAX), later);
                prop_assert_eq!(set.bytes_in(offset..u64::MAX), later * 100_003);
                prop_assert_eq!(set.contains(offset), model.contains_key(&offset));
                if set.contains(offset) {
                    let is_absent = |it: &u64| !model.contains_key(it);
                    prop_assert_eq!(Some(set.run_end(offset)), (offset..).find(is_absent));
                    let start = (0..offset).rev().find(is_absent).map_or(0, |it| it + 1);
                    prop_assert_eq!(set.run_start(offset), start);
                }
            }
        }
    }

    #[test]
    fn a_long_run_takes_little_room() {
        let mut counted = Counted::default();
        (0..500_000).for_each(|offset| counted.insert(offset, Size { messages: 1, bytes: 100 }));
        let bytes: usize = counted.to_records().iter().map(prost::Message::encoded_len).sum();
        assert!(bytes < 1000, "{bytes}");
        counted.forget_below(500_000);
        assert!(counted.is_empty());
    }

    #[test]
    fn a_record_with_impossible_offsets_or_sizes_is_refused() {
        let only = |offset: u64| to_bytes(RoaringTreemap::from_iter([offset]));
        for record in [
            AbortedSends { entries: only(u64::MAX - 1), ..Default::default() },
            AbortedSends { entries: only(1), count_bits: vec![only(1); 33], ..Default::default() },
            AbortedSends { entries: only(1), size_bits: vec![only(1); 65], ..Default::default() },
        ] {
            assert!(Counted::default().merge_record(record).is_err());
        }
    }
}
