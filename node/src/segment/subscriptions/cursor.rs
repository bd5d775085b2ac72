//! Which of a segment's entries a subscription has acked.

use std::collections::BTreeMap;
use std::ops::Range;

use geminga_proto::Result;
use geminga_proto::transport::FRAME_TARGET_BYTES;
use geminga_proto::unacked::Unacked;
use roaring::RoaringTreemap;

use super::replication::AckSet;
use crate::model::records::{Acks, acks};
use crate::segment::offsets::{check_reachable, count_below, from_bytes, impossible, runs_from};

/// Even if each is far from the next, this many offsets fit in about a frame. A load refuses a record
/// with more, so the number can never be changed.
const OFFSETS_PER_RECORD: usize = 100_000;

/// A set of acks. One ack request is a small cursor, merged into the subscription's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cursor {
    /// Every entry below is acked, and this one is not wholly. The one before it is what Pulsar
    /// calls the mark-delete position.
    first_unacked: u64,
    entries: RoaringTreemap,
    /// Batches of which only part is acked.
    batches: BTreeMap<u64, Unacked>,
}

impl Cursor {
    pub fn starting_at(first_unacked: u64) -> Self {
        Self { first_unacked, ..Self::default() }
    }

    pub fn first_unacked(&self) -> u64 {
        self.first_unacked
    }

    pub fn is_acked(&self, offset: u64) -> bool {
        offset < self.first_unacked || self.entries.contains(offset)
    }

    /// What is left of a batch that is partly acked.
    pub fn unacked_in(&self, offset: u64) -> Option<&Unacked> {
        self.batches.get(&offset)
    }

    pub fn next_unacked(&self, from: u64) -> u64 {
        let mut offset = from.max(self.first_unacked);
        while self.entries.contains(offset)
            && let Some(acked) = self.acked_ranges_from(offset).next()
        {
            offset = acked.end;
        }
        offset
    }

    /// How many of an entry's `size` messages are unacked.
    pub fn unacked_count(&self, offset: u64, size: u32) -> u32 {
        if self.is_acked(offset) {
            0
        } else {
            self.unacked_in(offset).map_or(size, |it| it.count().min(size))
        }
    }

    /// The entries past the first unacked one of which anything is acked.
    pub fn offsets(&self) -> impl Iterator<Item = u64> {
        self.entries.iter().chain(self.batches.keys().copied())
    }

    pub fn last_touched(&self) -> Option<u64> {
        self.entries.max().max(self.batches.keys().next_back().copied())
    }

    /// How many entries from `offset` on are acked, given that it is not before the first unacked one.
    pub fn acked_entries_from(&self, offset: u64) -> u64 {
        self.entries.len() - count_below(&self.entries, offset)
    }

    /// The runs of acked entries past the first unacked one.
    pub fn acked_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.acked_ranges_from(0)
    }

    /// The same, from `from` on.
    pub fn acked_ranges_from(&self, from: u64) -> impl Iterator<Item = Range<u64>> {
        runs_from(&self.entries, from)
    }

    /// The batches from `from` on of which only part is acked.
    pub fn partly_acked_from(&self, from: u64) -> impl Iterator<Item = u64> {
        self.batches.range(from..).map(|(&offset, _)| offset)
    }

    /// Acks all of an entry but `unacked`.
    pub fn ack(&mut self, offset: u64, mut unacked: Unacked) {
        if self.is_acked(offset) {
            return;
        }
        if let Some(earlier) = self.batches.remove(&offset) {
            unacked.intersect(&earlier);
        }
        if !unacked.is_empty() {
            self.batches.insert(offset, unacked);
        } else if offset == self.first_unacked {
            self.ack_below(offset + 1);
        } else {
            self.entries.insert(offset);
        }
    }

    pub fn ack_below(&mut self, offset: u64) {
        if offset <= self.first_unacked {
            return;
        }
        self.first_unacked = self.next_unacked(offset);
        if self.entries.min().is_some_and(|first| first < self.first_unacked) {
            self.entries.remove_range(..self.first_unacked);
        }
        while self.batches.first_key_value().is_some_and(|(&first, _)| first < self.first_unacked) {
            self.batches.pop_first();
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.ack_below(other.first_unacked);
        for offset in other.entries {
            self.ack(offset, Unacked::default());
        }
        for (offset, unacked) in other.batches {
            self.ack(offset, unacked);
        }
    }

    pub(super) fn add(&mut self, acks: AckSet) {
        self.entries |= acks.entries;
        self.entries.remove_range(..self.first_unacked);
        self.batches.retain(|&offset, _| !self.entries.contains(offset));
        self.ack_below(self.next_unacked(0));
        acks.batches.into_iter().for_each(|(offset, unacked)| self.ack(offset, unacked));
    }

    /// What it has acked from `from` on, and `other` has not.
    pub(super) fn beyond(&self, other: &Self, from: u64) -> AckSet {
        let (from, mut entries) = (from.max(other.first_unacked), self.entries.clone());
        entries.remove_range(..from);
        if from < self.first_unacked {
            entries.insert_range(from..self.first_unacked);
        }
        entries -= &other.entries;
        let is_new = |offset: u64, unacked: &Unacked| {
            !other.is_acked(offset)
                && other.unacked_in(offset).is_none_or(|it| !it.is_within(unacked))
        };
        let batches = self.batches.range(from..).filter(|(offset, it)| is_new(**offset, it));
        AckSet { entries, batches: batches.map(|(&offset, it)| (offset, it.clone())).collect() }
    }

    /// Records of bounded size that together hold every ack, however many holes there are.
    pub fn to_records(&self, subscription: u64, generation: u64) -> Vec<Acks> {
        let mut offsets = self.entries.iter().peekable();
        let mut batches = self.batches.iter().peekable();
        let mut records = Vec::new();
        while records.is_empty() || offsets.peek().is_some() || batches.peek().is_some() {
            let mut record = Acks {
                subscription,
                generation,
                first_unacked: self.first_unacked,
                ..Acks::default()
            };
            if offsets.peek().is_some() {
                let part: RoaringTreemap = offsets.by_ref().take(OFFSETS_PER_RECORD).collect();
                part.serialize_into(&mut record.entries).expect("a Vec grows as needed");
            }
            let mut bytes = 0;
            while let Some((&offset, unacked)) = batches.next_if(|_| bytes < FRAME_TARGET_BYTES) {
                bytes += size_of::<acks::Batch>() + size_of_val(unacked.words());
                record.batches.push(acks::Batch::new(offset, unacked));
            }
            records.push(record);
        }
        records
    }

    pub fn merge_record(&mut self, record: Acks) -> Result<()> {
        const WHAT: &str = "a stored cursor";
        let entries = from_bytes(&record.entries, WHAT)?;
        // They are merged one by one, and a few bytes of runs can stand for billions.
        if entries.len() > OFFSETS_PER_RECORD as u64 {
            return Err(impossible(WHAT));
        }
        let batches = record.batches.into_iter().map(acks::Batch::into_parts).collect();
        let stored = Self { first_unacked: record.first_unacked, entries, batches };
        check_reachable(stored.last_touched(), WHAT)?;
        self.merge(stored);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::segment::offsets::{from_runs, to_bytes};

    const BATCH: u32 = 3;

    fn restored(records: impl IntoIterator<Item = Acks>) -> Cursor {
        let mut cursor = Cursor::default();
        records.into_iter().for_each(|record| cursor.merge_record(record).unwrap());
        cursor
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn a_cursor_is_the_set_of_acked_messages_and_its_records_rebuild_it(
            acks in prop::collection::vec((0..12u64, 0..BATCH, prop::bool::weighted(0.03)), 0..80),
        ) {
            let (mut cursor, mut model, mut deltas) = (Cursor::default(), BTreeSet::new(), vec![]);
            for (offset, index, cumulative) in acks {
                let mut delta = Cursor::starting_at(if cumulative { offset } else { 0 });
                model.extend((0..delta.first_unacked).flat_map(|below| (0..BATCH).map(move |i| (below, i))));
                let mut unacked = Unacked::all(BATCH);
                unacked.ack(index..index + 1);
                delta.ack(offset, unacked);
                model.insert((offset, index));
                deltas.extend(delta.to_records(1, 0));
                cursor.merge(delta);
            }
            for (offset, index) in (0..13).flat_map(|offset| (0..BATCH).map(move |i| (offset, i))) {
                let in_batch = cursor.unacked_in(offset).is_some_and(|left| !left.contains(index));
                prop_assert_eq!(cursor.is_acked(offset) || in_batch, model.contains(&(offset, index)));
            }
            prop_assert!(!cursor.is_acked(cursor.first_unacked));
            for from in 0..13 {
                let next = (from..).find(|&offset| !cursor.is_acked(offset));
                prop_assert_eq!(Some(cursor.next_unacked(from)), next);
            }
            prop_assert_eq!(&restored(deltas), &cursor);
            prop_assert_eq!(&restored(cursor.to_records(1, 0)), &cursor);
        }
    }

    #[test]
    fn runs_of_acks_are_passed_wherever_they_lie() {
        for run in [5..70_000, 65_536..131_072, (1 << 32) - 9..(1 << 32) + 9] {
            let mut cursor = Cursor::default();
            run.clone().for_each(|offset| cursor.ack(offset, Unacked::default()));
            for from in [run.start, run.start + 1, run.end - 1, run.end] {
                assert_eq!(cursor.next_unacked(from), run.end);
                assert!(cursor.acked_ranges_from(from).flatten().eq(from..run.end));
            }
        }
    }

    #[test]
    fn any_number_of_holes_is_stored_in_records_of_bounded_size() {
        let mut cursor = Cursor::default();
        for offset in 1..500_000 {
            cursor.ack(offset, if offset % 2 == 0 { Unacked::default() } else { Unacked::all(2) });
        }
        let records = cursor.to_records(1, 0);
        assert!(records.iter().all(|record| prost::Message::encoded_len(record) < 2 << 20));
        assert!(records.len() > 1 && restored(records) == cursor);
    }

    /// The offsets from 1 on, encoded as runs.
    fn record_of_a_run(length: u64) -> Acks {
        let entries = to_bytes(from_runs(std::iter::once(1..length + 1)));
        assert!(entries.len() < 100);
        Acks { entries, ..Acks::default() }
    }

    #[test]
    fn a_run_as_long_as_a_record_may_be_is_merged() {
        let length = OFFSETS_PER_RECORD as u64;
        let cursor = restored([record_of_a_run(length)]);
        assert_eq!((cursor.first_unacked(), cursor.next_unacked(1)), (0, length + 1));
        assert_eq!(cursor.acked_entries_from(0), length);
    }

    #[test]
    fn a_record_that_no_cursor_can_have_written_is_refused() {
        let batches = vec![acks::Batch { offset: u64::MAX, unacked: Vec::new() }];
        for record in [
            record_of_a_run(OFFSETS_PER_RECORD as u64 + 1),
            Acks { first_unacked: u64::MAX, batches, ..Acks::default() },
        ] {
            assert!(Cursor::default().merge_record(record).is_err());
        }
    }
}
