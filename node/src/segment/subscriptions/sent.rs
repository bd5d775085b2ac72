//! How many messages each entry had when it was sent, so that acks can be counted in messages.

use std::collections::BTreeMap;

use super::Cursor;

/// Beyond this the oldest are forgotten, and their acks go uncounted.
const MAX_RUNS: usize = 10_000;

/// Runs of entries of one size: by first offset, the end and the size.
#[derive(Default)]
pub struct Sent(BTreeMap<u64, (u64, u32)>);

impl Sent {
    pub fn note(&mut self, offset: u64, size: u32) {
        match self.0.range_mut(..=offset).next_back() {
            Some((_, (end, _))) if offset < *end => {}
            Some((_, (end, same))) if offset == *end && size == *same => *end += 1,
            _ => _ = self.0.insert(offset, (offset + 1, size)),
        }
        if self.0.len() > MAX_RUNS {
            self.0.pop_first();
        }
    }

    pub fn forget_below(&mut self, offset: u64) {
        while self.0.first_key_value().is_some_and(|(_, &(end, _))| end <= offset) {
            self.0.pop_first();
        }
    }

    /// How many of the messages that were sent `acks` would add to `cursor`.
    pub fn count_new(&self, cursor: &Cursor, acks: &Cursor) -> u64 {
        let (from, below) = (cursor.first_unacked(), acks.first_unacked());
        let passed = self.0.range(..below).flat_map(|(&first, &(end, size))| {
            (first.max(from)..end.min(below)).map(move |offset| cursor.unacked_count(offset, size))
        });
        let named = acks.offsets().filter_map(|offset| {
            let (_, &(_, size)) =
                self.0.range(..=offset).next_back().filter(|(_, (end, _))| offset < *end)?;
            let left = acks.unacked_in(offset).cloned().map_or(0, |mut left| {
                cursor.unacked_in(offset).into_iter().for_each(|earlier| left.intersect(earlier));
                left.count()
            });
            Some(cursor.unacked_count(offset, size).saturating_sub(left))
        });
        passed.chain(named).map(u64::from).sum()
    }
}

#[cfg(test)]
mod tests {
    use geminga_proto::unacked::Unacked;

    use super::*;

    #[test]
    fn each_message_that_was_sent_counts_once_however_it_is_acked() {
        let (mut sent, mut cursor) = (Sent::default(), Cursor::default());
        // Entry 3 is never sent, and entry 1 twice.
        for (offset, size) in [(0, 1), (1, 1), (4, 10), (2, 5), (1, 1), (5, 10)] {
            sent.note(offset, size);
        }
        let part_of = |offset, indexes| {
            let (mut acks, mut left) = (Cursor::default(), Unacked::all(10));
            left.ack(indexes);
            acks.ack(offset, left);
            acks
        };
        let acks = [
            part_of(4, 0..3),
            part_of(4, 2..4),
            part_of(5, 0..10),
            part_of(5, 0..10),
            Cursor::starting_at(9),
        ];
        let counts = acks.map(|acks| {
            let count = sent.count_new(&cursor, &acks);
            cursor.merge(acks);
            count
        });
        assert_eq!(counts, [3, 1, 10, 0, 1 + 1 + 5 + 6]);
    }
}
