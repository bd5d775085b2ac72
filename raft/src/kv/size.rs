//! What the records cost in memory: as they are kept, and once their readers have unpacked them.

use super::records::Records;

/// What an unpacked record takes beside its key and value.
const OVERHEAD: usize = 200;
/// Up to this size, a record that is read in pages counts only as it is packed. A larger one could
/// compress to nothing, and still fill the disk and every snapshot.
const USUAL_RECORD_BYTES: usize = 512;
/// So many siblings, each with a name and value of up to that size, are little beside their reader.
const USUAL_SIBLINGS: usize = 4;
const USUAL_SIBLING_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    /// What the replica holds.
    pub packed: usize,
    /// All records, unpacked.
    pub unpacked: usize,
    /// The part of that which readers may hold at once, beyond what is usual for each.
    pub in_bulk: usize,
}

/// How the records of one kind are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// A page at a time, or one by one.
    InPages,
    AllAtOnce,
    /// With all whose keys start with the same bytes, of which there are this many.
    WithSiblings(usize),
}

/// Says how the record at a key is read, which only the store's user knows.
pub type Readings = fn(&str) -> Reading;

#[derive(Debug)]
pub struct Tally {
    pub readings: Readings,
    unpacked: usize,
    in_bulk: usize,
    /// While records are restored: what the last siblings' keys share, and how many there have been.
    siblings: (String, usize),
}

impl Default for Tally {
    fn default() -> Self {
        Self::new(|_| Reading::AllAtOnce)
    }
}

impl PartialEq for Tally {
    fn eq(&self, other: &Self) -> bool {
        (self.unpacked, self.in_bulk) == (other.unpacked, other.in_bulk)
    }
}

impl Tally {
    pub fn new(readings: Readings) -> Self {
        Self { readings, unpacked: 0, in_bulk: 0, siblings: Default::default() }
    }

    pub fn size(&self, records: &Records) -> Size {
        Size { packed: records.held_bytes(), unpacked: self.unpacked, in_bulk: self.in_bulk }
    }

    /// Before `records` is changed. The sizes are of the key's old and new value.
    pub fn replace(
        &mut self,
        records: &Records,
        key: &str,
        old: Option<usize>,
        new: Option<usize>,
    ) {
        let reading = (self.readings)(key);
        let is_extra = match reading {
            Reading::WithSiblings(shared) if old.is_some() != new.is_some() => {
                let mut others = records.all_from(&key[..shared]).filter(|(it, _)| **it != *key);
                others.nth(USUAL_SIBLINGS - 1).is_some_and(|(it, _)| it.starts_with(&key[..shared]))
            }
            _ => false,
        };
        let weigh = |value: Option<usize>| {
            value.map_or(Weight::default(), |it| weight(key, it, reading, is_extra))
        };
        let (old, new) = (weigh(old), weigh(new));
        self.unpacked = self.unpacked + new.unpacked - old.unpacked;
        self.in_bulk = self.in_bulk + new.in_bulk - old.in_bulk;
    }

    /// For records that come in order.
    pub fn restore(&mut self, key: &str, value: usize) {
        let reading = (self.readings)(key);
        let (prefix, count) = &mut self.siblings;
        if let Reading::WithSiblings(shared) = reading {
            if *prefix != key[..shared] {
                key[..shared].clone_into(prefix);
                *count = 0;
            }
            *count += 1;
        }
        let Weight { unpacked, in_bulk } = weight(key, value, reading, *count > USUAL_SIBLINGS);
        self.unpacked += unpacked;
        self.in_bulk += in_bulk;
    }
}

/// What one record adds to the fields of [`Size`] with these names.
#[derive(Default)]
struct Weight {
    unpacked: usize,
    in_bulk: usize,
}

/// Being an extra sibling weighs the same for each, so it does not matter which of them came last.
fn weight(key: &str, value: usize, reading: Reading, is_extra: bool) -> Weight {
    let bytes = key.len() + value;
    let in_bulk = match reading {
        Reading::InPages => bytes.saturating_sub(USUAL_RECORD_BYTES),
        Reading::AllAtOnce => OVERHEAD + bytes,
        Reading::WithSiblings(shared) => {
            let own = (bytes - shared).saturating_sub(USUAL_SIBLING_BYTES);
            own + if is_extra { OVERHEAD + shared } else { 0 }
        }
    };
    Weight { unpacked: OVERHEAD + bytes, in_bulk }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::{Record, Stat};

    /// `a/1` and `a/2` are siblings.
    fn readings(key: &str) -> Reading {
        match key.as_bytes()[0] {
            b'a' | b'b' => Reading::WithSiblings(2),
            b'c' => Reading::AllAtOnce,
            _ => Reading::InPages,
        }
    }

    fn tally_of(changes: impl IntoIterator<Item = (String, Option<usize>)>) -> Tally {
        let (mut records, mut tally) = (Records::default(), Tally::new(readings));
        for (key, size) in changes {
            tally.replace(&records, &key, records.get(&key).map(|it| it.value.len()), size);
            let stat = Stat { version: 1, created: 1, ctime: 0, mtime: 0 };
            records
                .set(&key, size.map(|size| Record { value: vec![0; size].into(), stat }).as_ref());
        }
        tally
    }

    #[test]
    fn only_what_is_unusually_large_or_numerous_counts_in_bulk() {
        let in_bulk = |kind: char, count: usize, size: usize| {
            tally_of((0..count).map(|number| (format!("{kind}/{number}"), Some(size)))).in_bulk
        };
        assert_eq!([in_bulk('p', 9, 509), in_bulk('p', 9, 510)], [0, 9]);
        assert_eq!([in_bulk('a', 4, 63), in_bulk('a', 4, 64), in_bulk('a', 6, 63)], [0, 4, 404]);
        assert_eq!(in_bulk('c', 2, 10), 426);
    }

    #[test]
    fn changes_in_any_order_weigh_what_a_restore_does() {
        let mut rng = StdRng::seed_from_u64(1);
        for count in 0..120 {
            let changes = Vec::from_iter((0..count).map(|_| {
                let kind = ["a", "b", "c", "p"][rng.random_range(0..4)];
                let key = format!("{kind}/{}", "x".repeat(rng.random_range(0..8)));
                (key, rng.random_bool(0.7).then(|| rng.random_range(0..700)))
            }));
            let mut restored = Tally::new(readings);
            for (key, size) in BTreeMap::from_iter(changes.clone()) {
                size.inspect(|&size| restored.restore(&key, size));
            }
            assert_eq!(tally_of(changes), restored);
        }
    }
}
