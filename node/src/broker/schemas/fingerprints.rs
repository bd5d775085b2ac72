//! Remembers the fingerprints of topics' schema versions, which never change, so that a client that
//! attaches has only its own schema parsed.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

use super::rules::Fingerprint;

/// Of fingerprints, with a topic counting as a few: 8 MiB.
const CAPACITY: usize = 128 << 10;
const TOPIC_WEIGHT: usize = 8;

/// By version. Whoever holds the lock adds those that are missing.
pub type Known = Arc<tokio::sync::Mutex<BTreeMap<u64, Fingerprint>>>;

#[derive(Default)]
pub struct Fingerprints(Mutex<Cache>);

#[derive(Default)]
struct Cache {
    /// By topic id, with its weight.
    topics: HashMap<u64, (Known, usize)>,
    weight: usize,
}

impl Fingerprints {
    /// Makes room for that many versions, by forgetting other topics at random.
    pub fn of(&self, topic_id: u64, versions: usize) -> Known {
        let Cache { topics, weight } = &mut *self.0.lock();
        let (known, before) = topics.remove(&topic_id).unwrap_or_default();
        let own = before.max(TOPIC_WEIGHT + versions);
        *weight += own - before;
        while *weight > CAPACITY
            && let Some((_, (_, freed))) = topics.extract_if(|_, _| true).next()
        {
            *weight -= freed;
        }
        topics.insert(topic_id, (known.clone(), own));
        known
    }
}
