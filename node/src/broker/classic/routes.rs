//! Which lane a classic producer's message takes, or that it is stored already. No I/O.

use std::cell::Cell;
use std::ops::RangeInclusive;

use bytes::Bytes;
use geminga_proto::buckets::Buckets;
use geminga_proto::entry::{Entry, Keys};
use geminga_proto::routing::{key_slot, range_slot};
use geminga_proto::v1::SegmentInfo;
use geminga_proto::{Error, ErrorKind, Result, TransactionId};

/// The keys of one bucket of one segment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub segment: u64,
    slots: RangeInclusive<u32>,
    pub key_slots: RangeInclusive<u16>,
}

impl Region {
    pub fn all_of(segment: &SegmentInfo) -> impl Iterator<Item = Self> + use<> {
        let (id, slots) = (segment.id, segment.first_slot..=segment.last_slot);
        let region = move |key_slots| Self { segment: id, slots: slots.clone(), key_slots };
        Buckets::of(segment).iter().map(region)
    }

    fn has(&self, (slot, key_slot): (u32, u16)) -> bool {
        self.slots.contains(&slot) && self.key_slots.contains(&key_slot)
    }
}

/// The last sequence id that a lane of a sealed segment has stored.
#[derive(Clone, Debug)]
pub struct Mark {
    pub region: Region,
    pub sequence_id: u64,
    /// Chunked messages that later ones have overtaken, and that never got their end.
    pub incomplete: Vec<u64>,
    /// Then it counts only for that transaction's messages, as that may yet be aborted.
    pub transaction: Option<TransactionId>,
}

impl Mark {
    fn covers(&self, entry: &Entry) -> bool {
        entry.last_sequence_id() <= self.sequence_id
            && self.transaction.is_none_or(|id| entry.transaction() == Some(id))
            && entry.chunk().is_none_or(|chunk| !self.incomplete.contains(&chunk.message))
    }
}

pub struct Routes {
    /// Of the active segments, by slot and then by bucket. A lane's number is its place here.
    pub lanes: Vec<Region>,
    /// Highest first.
    marks: Vec<Mark>,
    /// Otherwise sequence ids need not rise, so a mark says only that a message may be stored.
    deduplicates: bool,
    /// Where messages with no key go. They too stay in order, and a resend finds its lane's mark.
    keyless: (u32, u16),
}

impl Routes {
    /// `producer` is the same whenever that producer attaches.
    pub fn new(
        lanes: Vec<Region>,
        mut marks: Vec<Mark>,
        deduplicates: bool,
        producer: &[u8],
    ) -> Self {
        marks.sort_by_key(|mark| std::cmp::Reverse(mark.sequence_id));
        Self { lanes, marks, deduplicates, keyless: (range_slot(producer), key_slot(producer)) }
    }

    /// The entry's parts by lane, without the messages that the regions in `stored` have.
    pub fn divide(&self, entry: &Entry, stored: &[Region]) -> Result<Vec<(usize, Bytes)>> {
        let high_enough =
            self.marks.iter().take_while(|it| it.sequence_id >= entry.last_sequence_id());
        let marked =
            Vec::from_iter(high_enough.filter(|mark| mark.covers(entry)).map(|mark| &mark.region));
        if self.lanes.len() == 1 && stored.is_empty() && marked.is_empty() && !entry.is_encrypted()
        {
            return Ok(vec![(0, entry.bytes().clone())]);
        }
        let has_marked = Cell::new(false);
        let parts = entry.divide(|keys| {
            let place = self.place_of(keys);
            if stored.iter().any(|region| region.has(place)) {
                return None;
            }
            let is_marked = marked.iter().any(|region| region.has(place));
            has_marked.set(has_marked.get() || is_marked);
            (!is_marked).then(|| self.lane_of(place))
        });
        if has_marked.get() && !self.deduplicates {
            let cause = "a segment that has been sealed may have this message already, so its transaction is aborted";
            return Err(Error::new(ErrorKind::TransactionAborted, cause));
        }
        parts
    }

    fn place_of(&self, (key, ordering_key): Keys) -> (u32, u16) {
        (
            key.map_or(self.keyless.0, range_slot),
            ordering_key.or(key).map_or(self.keyless.1, key_slot),
        )
    }

    fn lane_of(&self, (slot, key_slot): (u32, u16)) -> usize {
        self.lanes.partition_point(|lane| {
            *lane.slots.end() < slot
                || (lane.slots.contains(&slot) && *lane.key_slots.end() < key_slot)
        })
    }
}

#[cfg(test)]
mod tests {
    use geminga_proto::entry::{Compression, Message, Origin, Split, pack};
    use geminga_proto::v1::ScalableLayout;

    use super::*;

    const ORIGIN: Origin = Origin { producer_name: "p", publish_time: 1 };

    fn lanes_of(layout: &ScalableLayout) -> Vec<Region> {
        layout.active().iter().flat_map(Region::all_of).collect()
    }

    fn batch(ids: RangeInclusive<u64>) -> Entry {
        let message = |id: u64| Message::new("").with_key(format!("k{id}")).with_sequence_id(id);
        Entry::parse(pack(ORIGIN, Compression::None, &Vec::from_iter(ids.map(message)))).unwrap()
    }

    fn places(parts: Vec<(usize, Bytes)>) -> Vec<(usize, (u32, u16))> {
        let messages = |(lane, part): (usize, Bytes)| {
            let keys = Entry::parse(part).unwrap().messages().unwrap().into_iter();
            keys.filter_map(|it| it.key).map(move |key| (lane, (range_slot(&key), key_slot(&key))))
        };
        parts.into_iter().flat_map(messages).collect()
    }

    #[test]
    fn each_message_takes_the_lane_of_its_segment_and_bucket() {
        let mut layout = ScalableLayout::new(2, 0).unwrap();
        layout.rebucket(0, 3, 0).unwrap();
        let routes = Routes::new(lanes_of(&layout), Vec::new(), true, b"p");
        let parts = routes.divide(&batch(1..=200), &[]).unwrap();
        assert_eq!(parts.len(), 4);
        let places = places(parts);
        assert_eq!(places.len(), 200);
        assert!(places.into_iter().all(|(lane, place)| routes.lanes[lane].has(place)));
    }

    #[test]
    fn after_a_merge_a_resend_lacks_just_what_either_parent_has_stored() {
        let mut layout = ScalableLayout::new(2, 0).unwrap();
        let [low, high] = <[Region; 2]>::try_from(lanes_of(&layout)).unwrap();
        layout.merge(0, 1, 0).unwrap();
        let mark = Mark {
            region: low.clone(),
            sequence_id: 100,
            incomplete: Vec::new(),
            transaction: None,
        };
        let routes = Routes::new(lanes_of(&layout), vec![mark], true, b"p");
        let left = |ids, stored: &[Region]| places(routes.divide(&batch(ids), stored).unwrap());

        let (all, resent) = (left(51..=101, &[]), left(51..=100, &[]));
        assert_eq!(all.len(), 51);
        assert!(resent.into_iter().eq(all[..50].iter().copied().filter(|it| high.has(it.1))));
        assert_eq!(left(51..=100, std::slice::from_ref(&high)), []);
        assert!(left(51..=101, &[high]).into_iter().eq(all.into_iter().filter(|it| low.has(it.1))));
    }

    #[test]
    fn an_open_transactions_mark_drops_or_without_deduplication_fails_only_its_own_resends() {
        let lanes = lanes_of(&ScalableLayout::new(1, 0).unwrap());
        let [own, other] = [1, 2].map(|id| TransactionId::new(id).unwrap());
        let mark = Mark {
            region: lanes[0].clone(),
            sequence_id: 9,
            incomplete: Vec::new(),
            transaction: Some(own),
        };
        let parts = |deduplicates, id, last, stored: &[Region]| {
            let routes = Routes::new(lanes.clone(), vec![mark.clone()], deduplicates, b"p");
            let entry = Entry::parse(batch(5..=last).in_transaction(id).unwrap()).unwrap();
            routes.divide(&entry, stored).map(|it| it.len()).map_err(|it| it.kind())
        };
        assert_eq!(parts(true, own, 9, &[]), Ok(0));
        assert_eq!(parts(false, own, 9, &[]), Err(ErrorKind::TransactionAborted));
        for deduplicates in [false, true] {
            assert_eq!(parts(deduplicates, own, 9, &lanes), Ok(0));
            assert_eq!(parts(deduplicates, own, 10, &[]), Ok(1));
            assert_eq!(parts(deduplicates, other, 9, &[]), Ok(1));
        }
    }

    #[test]
    fn a_chunked_message_that_a_later_one_overtook_is_not_taken_for_stored() {
        let lanes = lanes_of(&ScalableLayout::new(1, 0).unwrap());
        let mut split = Split::new(&Message::new(vec![1; 90]), Compression::None, 40).unwrap();
        split.stamp(ORIGIN, 5);
        let chunk = Entry::parse(split.chunk(0)).unwrap();
        for (incomplete, parts) in [(vec![], 0), (vec![chunk.chunk().unwrap().message], 1)] {
            let mark =
                Mark { region: lanes[0].clone(), sequence_id: 6, incomplete, transaction: None };
            let routes = Routes::new(lanes.clone(), vec![mark], true, b"p");
            assert_eq!(routes.divide(&chunk, &[]).unwrap().len(), parts);
        }
    }
}
