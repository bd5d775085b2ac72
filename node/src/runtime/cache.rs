//! Recently stored entries of all segments, under one byte budget.

use std::collections::BTreeMap;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::segment;

/// What an entry costs beyond its own bytes, with its share of the maps.
const ENTRY_OVERHEAD: usize = 160;

/// A loaded segment's number, and the offset of a run's first entry.
type Key = (u64, u64);

pub struct Cache {
    budget: usize,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    runs: BTreeMap<Key, Run>,
    /// The oldest run is evicted first: consumers at the tail have had it by then.
    by_age: BTreeMap<u64, Key>,
    next_age: u64,
    bytes: usize,
}

struct Run {
    entries: Vec<Bytes>,
    age: u64,
    bytes: usize,
}

impl Cache {
    pub fn new(budget: usize) -> Self {
        Self { budget, inner: Mutex::default() }
    }

    pub fn insert(&self, segment: u64, first: u64, entries: Vec<Bytes>) {
        if entries.is_empty() {
            return;
        }
        let bytes = entries.iter().map(|entry| ENTRY_OVERHEAD + entry.len()).sum();
        let key = (segment, first);
        let inner = &mut *self.inner.lock();
        inner.remove(key);
        inner.runs.insert(key, Run { entries, age: inner.next_age, bytes });
        inner.by_age.insert(inner.next_age, key);
        inner.next_age += 1;
        inner.bytes += bytes;
        while inner.bytes > self.budget
            && let Some((_, &oldest)) = inner.by_age.first_key_value()
        {
            inner.remove(oldest);
        }
    }

    pub fn get(&self, segment: u64, offset: u64) -> Option<Bytes> {
        let inner = self.inner.lock();
        let (&(_, first), run) = inner.runs.range((segment, 0)..=(segment, offset)).next_back()?;
        run.entries.get((offset - first) as usize).cloned()
    }

    /// The first offset from `offset` on that the cache holds.
    pub fn next_held(&self, segment: u64, offset: u64) -> Option<u64> {
        if self.get(segment, offset).is_some() {
            return Some(offset);
        }
        self.inner
            .lock()
            .runs
            .range((segment, offset)..=(segment, u64::MAX))
            .next()
            .map(|(key, _)| key.1)
    }

    pub fn forget(&self, segment: u64) {
        let inner = &mut *self.inner.lock();
        while let Some((&key, _)) = inner.runs.range((segment, 0)..=(segment, u64::MAX)).next() {
            inner.remove(key);
        }
    }

    /// As one segment sees it.
    pub fn of(&self, segment: u64) -> impl segment::Cache {
        OfSegment(self, segment)
    }

    pub fn bytes(&self) -> usize {
        self.inner.lock().bytes
    }
}

struct OfSegment<'a>(&'a Cache, u64);

impl segment::Cache for OfSegment<'_> {
    fn get(&self, offset: u64) -> Option<Bytes> {
        self.0.get(self.1, offset)
    }

    fn next_held(&self, offset: u64) -> Option<u64> {
        self.0.next_held(self.1, offset)
    }
}

impl Inner {
    fn remove(&mut self, key: Key) {
        if let Some(run) = self.runs.remove(&key) {
            self.by_age.remove(&run.age);
            self.bytes -= run.bytes;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(names: &'static str) -> Vec<Bytes> {
        names.split(' ').map(Bytes::from).collect()
    }

    #[test]
    fn the_oldest_run_of_any_segment_goes_first() {
        let cache = Cache::new(5 * (ENTRY_OVERHEAD + 1));
        cache.insert(1, 10, run("a b c"));
        cache.insert(2, 10, run("x y"));
        assert_eq!((cache.get(1, 11), cache.get(2, 10)), (Some("b".into()), Some("x".into())));
        assert_eq!((cache.get(1, 13), cache.get(2, 9)), (None, None));

        cache.insert(1, 13, run("d"));
        assert_eq!((cache.get(1, 10), cache.next_held(1, 10)), (None, Some(13)));
        assert_eq!((cache.next_held(2, 11), cache.next_held(2, 12)), (Some(11), None));
        cache.forget(2);
        assert_eq!(cache.bytes(), ENTRY_OVERHEAD + 1);
    }
}
