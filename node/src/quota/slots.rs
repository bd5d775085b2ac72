//! Counts a node's producers, or its consumers. The last tenth of the limit is kept from any topic
//! or connection that already has that many, so that none can shut the others out.

use std::collections::HashMap;
use std::sync::Arc;

use geminga_proto::{Error, Result};
use parking_lot::Mutex;

pub struct Slots {
    /// In the plural, as in the setting's name.
    what: &'static str,
    limit: usize,
    counts: Arc<Mutex<Counts>>,
}

#[derive(Default)]
struct Counts {
    all: usize,
    by_holder: HashMap<Holder, usize>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Holder {
    Topic(u64),
    Connection(String),
}

/// Free again when dropped.
pub struct Slot {
    counts: Arc<Mutex<Counts>>,
    holders: [Holder; 2],
}

impl Slots {
    pub fn new(what: &'static str, limit: usize) -> Self {
        Self { what, limit, counts: Arc::default() }
    }

    /// `address` is the far end of the client's connection.
    pub fn take(&self, topic_id: u64, address: &str) -> Result<Slot> {
        let Self { what, limit, .. } = self;
        let kept = limit / 10;
        let holders = [Holder::Topic(topic_id), Holder::Connection(address.to_owned())];
        let mut counts = self.counts.lock();
        let has_many = |holder| counts.by_holder.get(holder).is_some_and(|&held| held >= kept);
        if counts.all >= *limit {
            return Err(Error::limit(format!(
                "the node has its limit of {limit} {what} (limits.max_{what})"
            )));
        } else if counts.all >= limit - kept && holders.iter().any(has_many) {
            return Err(Error::limit(format!(
                "the node keeps the last {kept} of its {limit} {what} for topics and connections \
                 that have fewer than that (limits.max_{what})"
            )));
        }
        counts.all += 1;
        holders.iter().for_each(|it| *counts.by_holder.entry(it.clone()).or_default() += 1);
        Ok(Slot { counts: self.counts.clone(), holders })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut counts = self.counts.lock();
        counts.all -= 1;
        for holder in &self.holders {
            match counts.by_holder.get_mut(holder) {
                Some(held) if *held > 1 => *held -= 1,
                _ => _ = counts.by_holder.remove(holder),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_one_topic_nor_one_connection_gets_the_last_slots() {
        let slots = Slots::new("producers", 100);
        for (topics, connections, left) in [(1, 1000, 10), (1000, 1, 10), (1000, 1000, 0)] {
            let take = |n: u64| slots.take(n % topics, &(n % connections).to_string()).ok();
            let taken: Vec<_> = (0..).map_while(take).collect();
            assert_eq!(taken.len(), 100 - left);
            assert_eq!(slots.take(5000, "another").is_ok(), left > 0);
        }
        assert!(slots.counts.lock().by_holder.is_empty());
    }
}
