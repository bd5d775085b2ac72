//! Finds each key's latest message in a fixed amount of memory, however many keys there are.
//!
//! Keys are told apart by 128 bits of a hash with a secret seed, so nobody can make two collide. A
//! pass over the messages settles one range of hashes, which narrows whenever the table fills up.

use std::cmp::Reverse;
use std::hash::{BuildHasher, RandomState};
use std::ops::RangeInclusive;

use super::deletions::Outcome;

#[derive(Clone, Copy)]
pub struct Version {
    digest: [u64; 2],
    /// The message's number, which rises through a pass, and then two bits for its outcome.
    tagged: u64,
}

impl Version {
    pub fn number(self) -> u64 {
        self.tagged >> 2
    }

    pub fn has_outcome(self, outcome: Outcome) -> bool {
        self.tagged & 3 == outcome as u64
    }
}

pub struct Latest {
    hashers: [RandomState; 2],
    /// Of a digest's first half.
    range: RangeInclusive<u64>,
    /// Never outgrows the capacity that it starts with.
    versions: Vec<Version>,
}

impl Latest {
    pub fn new(bytes: usize, hashers: [RandomState; 2]) -> Self {
        let versions = Vec::with_capacity(bytes / size_of::<Version>());
        Self { hashers, range: 0..=u64::MAX, versions }
    }

    /// `None` if the key is left to another pass.
    pub fn version(&self, key: &[u8], number: u64, outcome: Outcome) -> Option<Version> {
        let first = Some(self.hashers[0].hash_one(key)).filter(|it| self.range.contains(it))?;
        let digest = [first, self.hashers[1].hash_one(key)];
        Some(Version { digest, tagged: number << 2 | outcome as u64 })
    }

    pub fn note(&mut self, version: Version) {
        if self.versions.len() == self.versions.capacity() {
            self.drop_superseded();
            if let Some(last) = self.versions.get(self.versions.capacity() * 3 / 4) {
                self.range = *self.range.start()..=last.digest[0];
                self.versions.retain(|it| self.range.contains(&it.digest[0]));
            }
        }
        if self.range.contains(&version.digest[0]) {
            self.versions.push(version);
        }
    }

    fn drop_superseded(&mut self) {
        self.versions.sort_unstable_by_key(|it| (it.digest, Reverse(it.tagged)));
        self.versions.dedup_by_key(|it| it.digest);
    }

    /// Visits the latest version of this pass's keys, in order. Returns whether keys are left.
    pub fn finish_pass(&mut self, visit: impl FnMut(Version)) -> bool {
        self.drop_superseded();
        self.versions.sort_unstable_by_key(|it| it.tagged);
        self.versions.drain(..).for_each(visit);
        let next = self.range.end().checked_add(1);
        self.range = next.unwrap_or(0)..=u64::MAX;
        next.is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_small_table_finds_what_a_map_of_all_keys_would() {
        let mut random = StdRng::seed_from_u64(1);
        for (key_count, most_passes) in [(1, 1), (70, 1), (101, 2), (3000, 41)] {
            let keys: Vec<u32> = (0..5000).map(|_| random.random_range(0..key_count)).collect();
            let outcome = |number| {
                [Outcome::Kept, Outcome::KeptForEarlierReaders, Outcome::Dropped]
                    [number as usize % 3]
            };
            let mut latest = Latest::new(100 * size_of::<Version>(), Default::default());
            let (mut found, mut passes, mut has_more) = (Vec::new(), 0, true);
            while has_more {
                for (key, number) in keys.iter().zip(0..) {
                    let version = latest.version(&key.to_be_bytes(), number, outcome(number));
                    version.into_iter().for_each(|it| latest.note(it));
                }
                has_more = latest.finish_pass(|it| {
                    found.push((it.number(), it.has_outcome(outcome(it.number()))))
                });
                passes += 1;
            }
            let expected: HashMap<_, _> = keys.iter().zip(0..).collect();
            let mut expected = Vec::from_iter(expected.into_values().map(|it| (it, true)));
            expected.sort_unstable();
            found.sort_unstable();
            assert_eq!((found, latest.versions.capacity()), (expected, 100));
            assert!(passes <= most_passes, "{passes} passes for {key_count} keys");
        }
    }
}
