//! Divides a stream among the segments of a scalable topic, whose layout is this cluster's own. No I/O.
//!
//! The sender may resend anything from its cursor on. What a segment or one of its predecessors has
//! stored of that is dropped here, by their marks.

use geminga_proto::buckets::Buckets;
use geminga_proto::entry::{Entry, Keys};
use geminga_proto::routing::{key_slot, range_slot};
use geminga_proto::transport::FRAME_TARGET_BYTES;
use geminga_proto::v1::replicate_request::Copy;
use geminga_proto::v1::{Mark, SegmentInfo};

use crate::model::links::reach;
use crate::model::records::SlotsMark;

pub struct Divider {
    /// The origin's segment, whose log the stream is.
    pub from: SegmentInfo,
    /// This cluster's active segments that share a slot with it, in the order of their slots.
    pub segments: Vec<SegmentInfo>,
    /// Those segments' marks and their predecessors', as they were when the stream was opened.
    pub marks: Vec<SlotsMark>,
}

impl Divider {
    /// What each of its segments is to store.
    pub fn divide(&self, copies: Vec<(Mark, Entry)>) -> Vec<Vec<Copy>> {
        let mut shares = vec![Vec::new(); self.segments.len()];
        for (mark, entry) in copies {
            let marks = Vec::from_iter(
                self.marks.iter().filter(|it| it.mark.is_some_and(|it| it.next >= mark.next)),
            );
            let route = |keys: Keys| self.route(keys, mark.next, &marks);
            // One that cannot be unpacked goes whole, by its own key, rather than stop the stream for good.
            let mut parts = entry
                .divide(route)
                .unwrap_or_else(|_| {
                    let place =
                        route((entry.key().as_deref(), entry.metadata().ordering_key.as_deref()));
                    Vec::from_iter(place.map(|it| (it, entry.bytes().clone())))
                })
                .into_iter()
                .peekable();
            while let Some(((segment, last_key_slot), entry)) = parts.next() {
                // A segment's mark covers the whole batch only with the last of its parts.
                let has_more = parts.peek().is_some_and(|((next, _), _)| *next == segment);
                let mark = Mark { through_slot: has_more.then_some(last_key_slot.into()), ..mark };
                shares[segment].push(Copy { mark: Some(mark), entry });
            }
        }
        shares
    }

    /// The place of its segment and the last key slot of its bucket, unless the message is stored already.
    fn route(
        &self,
        (key, ordering_key): Keys,
        next: u64,
        marks: &[&SlotsMark],
    ) -> Option<(usize, u16)> {
        let slot = key.map_or(0, range_slot).clamp(self.from.first_slot, self.from.last_slot);
        let key_slot = ordering_key.or(key).map_or(0, key_slot);
        let has_it = |it: &&SlotsMark| {
            (it.first_slot..=it.last_slot).contains(&slot)
                && it.mark.is_some_and(|it| reach(&it) >= (next, key_slot.into()))
        };
        let place =
            self.segments.partition_point(|it| it.last_slot < slot).min(self.segments.len() - 1);
        let buckets = Buckets::of(&self.segments[place]);
        (!marks.iter().any(has_it))
            .then(|| (place, *buckets.slots(buckets.index_of(key_slot)).end()))
    }
}

/// How many of a share's copies go in its first request. Divided batches can take many times the bytes
/// that they came in, since each part has its own metadata and compression. A batch's parts stay together.
pub fn first_request_length(share: &[Copy]) -> usize {
    let mut bytes = 0;
    let last = share.iter().position(|copy| {
        bytes += copy.entry.len();
        bytes >= FRAME_TARGET_BYTES && copy.mark.is_none_or(|it| it.through_slot.is_none())
    });
    last.map_or(share.len(), |last| last + 1)
}

#[cfg(test)]
mod tests {
    use geminga_proto::entry::{Compression, Message, Origin, pack};
    use geminga_proto::v1::ScalableLayout;

    use super::*;

    fn keys_in(copies: &[Copy]) -> Vec<bytes::Bytes> {
        let messages = copies
            .iter()
            .flat_map(|it| Entry::parse(it.entry.clone()).unwrap().messages().unwrap());
        messages.map(|it| it.key.unwrap()).collect()
    }

    #[test]
    fn a_large_share_is_cut_between_batches() {
        let part = |through_slot| Copy {
            mark: Some(Mark { through_slot, ..Mark::default() }),
            entry: vec![0; FRAME_TARGET_BYTES / 2].into(),
        };
        let share = [None, Some(1), None, None].map(part);
        assert_eq!([0, 1, 4].map(|length| first_request_length(&share[..length])), [0, 1, 3]);
    }

    #[test]
    fn a_batch_that_was_half_stored_before_a_split_has_just_its_other_half_stored_after() {
        let messages =
            Vec::from_iter((0..64).map(|key| Message::new("").with_key(key.to_string())));
        let batch = Entry::parse(pack(
            Origin { producer_name: "p", publish_time: 1 },
            Compression::None,
            &messages,
        ))
        .unwrap();
        let copies = || vec![(Mark { next: 7, ..Mark::default() }, batch.clone())];
        let mut layout = ScalableLayout::new(1, 0).unwrap();
        layout.add_buckets();
        let from = layout.segments[0];
        let parts = Divider { from, segments: layout.active(), marks: Vec::new() }
            .divide(copies())
            .remove(0);
        assert_eq!(
            Vec::from_iter(parts.iter().map(|it| it.mark.unwrap().through_slot.is_some())),
            [true, true, true, false]
        );

        layout.split(0, 0).unwrap();
        let marks = vec![SlotsMark {
            stream: 1,
            mark: parts[1].mark,
            first_slot: 0,
            last_slot: from.last_slot,
        }];
        let rest = Divider { from, segments: layout.active(), marks }.divide(copies());
        let mut stored = [keys_in(&parts[..2]), keys_in(&rest[0]), keys_in(&rest[1])].concat();
        stored.sort();
        let mut sent = Vec::from_iter(messages.into_iter().map(|it| it.key.unwrap()));
        sent.sort();
        assert_eq!(stored, sent);
        assert!(keys_in(&rest[1]).iter().all(|key| layout.active()[1].has_slot(range_slot(key))));
    }
}
