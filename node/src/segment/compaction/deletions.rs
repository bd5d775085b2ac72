//! Which deletions a copy keeps, and who is shown them.
//!
//! A reader that has read a key must learn that it was deleted, or a table view would keep it for
//! good. The owner cannot know of every such reader, as one may be reconnecting or hold only a
//! checkpoint. So a copy keeps its deletions for a set time, and for as long as a subscription has
//! yet to pass them. A reader that starts from nothing is spared those that are compacted by then.

use std::collections::BTreeMap;

use geminga_raft::FeatureLevel;

use crate::segment::context::Context;
use crate::segment::subscriptions::Subscriptions;

/// Times are rounded up to this part of the retention, which bounds how many are stored.
const STEPS: u64 = 16;

/// The deletions from each offset on are kept until that time. Both rise.
#[derive(Clone, Debug, Default)]
pub struct Wanted(pub BTreeMap<u64, u64>);

impl Wanted {
    /// Forgets what has expired, and starts the time afresh from `offset` on.
    fn renewed(mut self, offset: u64, now: u64, retention_ms: u64) -> Self {
        let until = (now + retention_ms).next_multiple_of(retention_ms.div_ceil(STEPS));
        self.0.retain(|&from, &mut time| from < offset && time > now);
        if self.0.last_key_value().is_none_or(|(_, &time)| time < until) {
            self.0.insert(offset, until);
        }
        self
    }

    fn first(&self) -> u64 {
        self.0.first_key_value().map_or(u64::MAX, |(&from, _)| from)
    }
}

/// What becomes of a message that is its key's latest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Kept,
    KeptForEarlierReaders,
    Dropped,
}

/// One run's plan.
#[derive(Clone, Debug)]
pub struct Deletions {
    /// From here on, even a new reader may meet a key's older value, and so needs its deletion.
    pub shown_from: u64,
    pub wanted: Wanted,
}

impl Deletions {
    pub fn outcome_at(&self, offset: u64) -> Outcome {
        if offset >= self.shown_from {
            Outcome::Kept
        } else if offset >= self.wanted.first() {
            Outcome::KeptForEarlierReaders
        } else {
            Outcome::Dropped
        }
    }
}

pub fn plan(cx: &Context, subscriptions: &Subscriptions) -> Deletions {
    // Where the slowest subscription is that reads compacted, or that may once it has a consumer.
    let slowest = |counts_unattached: bool| {
        let readers = subscriptions
            .iter()
            .map(|(_, subscription)| subscription)
            .filter(|it| it.consumers.as_ref().map_or(counts_unattached, |it| it.read_compacted));
        readers.map(|it| it.needed_from()).min().unwrap_or(u64::MAX)
    };
    // The value that a deletion is for may be in an earlier segment.
    let shown_from = if cx.topic.lineage.predecessors.is_empty() { u64::MAX } else { 0 };
    // An older node could not hide deletions, so only those of attached readers are kept.
    if cx.topic.level < FeatureLevel::V2 {
        return Deletions { shown_from: shown_from.min(slowest(false)), wanted: Wanted::default() };
    }
    let previous = cx.data.compacted.as_ref();
    let (horizon, wanted) =
        previous.map(|it| (it.horizon, it.wanted().clone())).unwrap_or_default();
    let retention_ms = cx.config.tombstone_retention.as_millis() as u64;
    let wanted = wanted.renewed(horizon.min(slowest(true)), cx.now.wall, retention_ms);
    Deletions { shown_from, wanted }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deletions_stay_for_the_retention_after_they_were_last_wanted_and_little_longer() {
        let mut wanted = Wanted::default();
        for run in 0..1000 {
            // A run every 10 ms, each of which meets one offset for the first time.
            wanted = wanted.renewed(run, 10 * run, 1600);
            assert!((run.saturating_sub(170)..=run.saturating_sub(159)).contains(&wanted.first()));
            assert!(wanted.0.len() as u64 <= STEPS + 1);
        }
        let wanted = wanted.renewed(5, 10_000, 1600);
        assert_eq!(wanted.clone().renewed(1000, 11_599, 1600).first(), 5);
        assert_eq!(wanted.renewed(1000, 11_600, 1600).first(), 1000);
    }
}
