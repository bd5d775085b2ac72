//! What a segment has stored of one stream.

use std::ops::Range;

use geminga_proto::Result;
use geminga_proto::v1::Mark;
use roaring::RoaringTreemap;

use crate::model::links::reach;
use crate::model::records;
use crate::segment::ClientId;
use crate::segment::offsets::{count_below, from_bytes, from_runs, runs_in, to_bytes};
use crate::segment::traffic::Inflow;

/// The one sender whose copies are taken.
#[derive(Debug)]
pub struct Holder {
    pub id: ClientId,
    pub address: String,
    pub since: u64,
}

#[derive(Default)]
pub struct Stream {
    /// Empty for an import.
    pub cluster: String,
    /// With the copies that are not confirmed.
    pub appended: Mark,
    pub confirmed: Mark,
    pub dropped: u64,
    pub holder: Option<Holder>,
    pub traffic: Inflow,
    pub is_unsaved: bool,
    /// The messages' offsets here and at their origin. Both rise, so the Nth of each go together.
    local: RoaringTreemap,
    origin: RoaringTreemap,
    /// Those below these two have been forgotten.
    pub local_floor: u64,
    pub origin_floor: u64,
}

/// The offsets in `to` that go with those of `from` in `range`.
fn partners<'a>(
    from: &RoaringTreemap,
    to: &'a RoaringTreemap,
    range: Range<u64>,
) -> impl Iterator<Item = Range<u64>> + use<'a> {
    let ranks = count_below(from, range.start)..count_below(from, range.end);
    let ends = (!ranks.is_empty()).then(|| to.select(ranks.start).zip(to.select(ranks.end - 1)));
    ends.flatten().into_iter().flat_map(|(first, last)| runs_in(to, first..last + 1))
}

impl Stream {
    /// The entry at `offset` has completed a message, or a part of a divided batch.
    pub fn add(&mut self, offset: u64, mark: Mark) {
        self.appended = std::cmp::max_by_key(self.appended, mark, reach);
        if mark.through_slot.is_none() && mark.next > 0 && offset >= self.local_floor {
            self.local.insert(offset);
            self.origin.insert(mark.next - 1);
        }
    }

    pub fn local_offsets(&self) -> &RoaringTreemap {
        &self.local
    }

    pub fn to_origin(&self, local: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        partners(&self.local, &self.origin, local)
    }

    pub fn to_local(&self, origin: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        partners(&self.origin, &self.local, origin)
    }

    /// Every message of the stream below this is either stored below `log_end`, or will never come.
    pub fn origin_end(&self, log_end: u64) -> u64 {
        self.origin.select(count_below(&self.local, log_end)).unwrap_or(self.appended.next)
    }

    /// Where the first message from that offset of the origin's on is, unless none has come.
    pub fn first_local_from(&self, origin: u64) -> Option<u64> {
        self.local.select(count_below(&self.origin, origin))
    }

    /// Where its last message is, about.
    pub fn last_offset(&self) -> u64 {
        self.local.max().unwrap_or(self.local_floor)
    }

    pub fn forget_below(&mut self, local: u64) {
        let Some(last) = count_below(&self.local, local).checked_sub(1) else { return };
        let [local, origin] =
            [&self.local, &self.origin].map(|it| it.select(last).map_or(0, |it| it + 1));
        self.raise_floors(local, origin);
    }

    pub fn forget_older_half(&mut self) {
        self.forget_below(self.local.select(self.local.len() / 2).map_or(0, |it| it + 1));
    }

    fn raise_floors(&mut self, local: u64, origin: u64) {
        self.local_floor = self.local_floor.max(local);
        self.origin_floor = self.origin_floor.max(origin);
        self.local.remove_range(..self.local_floor);
        self.origin.remove_range(..self.origin_floor);
    }

    pub fn bytes(&self) -> usize {
        self.local.serialized_size() + self.origin.serialized_size()
    }

    pub fn compress(&mut self) {
        self.local.optimize();
        self.origin.optimize();
    }

    /// With the offsets of the entries in `range`, which are confirmed.
    pub fn to_record(&self, stream: u64, range: Range<u64>) -> records::Copies {
        records::Copies {
            stream,
            cluster: self.cluster.clone(),
            mark: Some(self.confirmed),
            dropped: self.dropped,
            local: to_bytes(from_runs(runs_in(&self.local, range.clone()))),
            origin: to_bytes(from_runs(self.to_origin(range))),
            local_floor: self.local_floor,
            origin_floor: self.origin_floor,
        }
    }

    pub fn restore(&mut self, record: records::Copies) -> Result<()> {
        const WHAT: &str = "a stored list of copies";
        self.local |= from_bytes(&record.local, WHAT)?;
        self.origin |= from_bytes(&record.origin, WHAT)?;
        self.raise_floors(record.local_floor, record.origin_floor);
        self.appended = record.mark.unwrap_or_default();
        self.confirmed = self.appended;
        self.cluster = record.cluster;
        self.dropped = record.dropped;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stream_of(pairs: &[(u64, u64)]) -> Stream {
        let mut stream = Stream::default();
        for &(local, origin) in pairs {
            stream.add(local, Mark { next: origin + 1, ..Mark::default() });
        }
        stream
    }

    #[test]
    fn offsets_are_translated_both_ways_across_gaps_on_either_side() {
        let stream = stream_of(&[(2, 10), (3, 11), (7, 12), (8, 5 << 40), (9, (5 << 40) + 1)]);
        assert_eq!(Vec::from_iter(stream.to_origin(3..9)), [11..13, 5 << 40..(5 << 40) + 1]);
        assert_eq!(Vec::from_iter(stream.to_local(0..u64::MAX)), [2..4, 7..10]);
        assert_eq!(stream.to_local(13..5 << 40).count(), 0);
        assert_eq!([stream.origin_end(7), stream.origin_end(10)], [12, (5 << 40) + 2]);
    }

    #[test]
    fn records_that_overlap_or_straddle_a_trim_keep_the_pairs() {
        let mut stream = stream_of(&[(0, 4), (2, 5), (4, 9), (6, 10)]);
        let early = stream.to_record(1, 0..5);
        stream.forget_below(3);
        let mut restored = Stream::default();
        for record in [early, stream.to_record(1, 0..7)] {
            restored.restore(record).unwrap();
        }
        assert_eq!(Vec::from_iter(restored.to_local(0..11)), [4..5, 6..7]);
        assert_eq!((restored.local_floor, restored.origin_floor), (3, 6));
    }
}
