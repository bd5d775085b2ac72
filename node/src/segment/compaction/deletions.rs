//! Which deletions a copy keeps, and who is shown them.
//!
//! A reader that has read a key must learn that it was deleted, or a table view would keep it for
//! good. The owner cannot know of every such reader, as one may be reconnecting or hold only a
//! checkpoint. So a copy keeps its deletions for a set time, and for as long as a subscription has
//! yet to pass them. A reader that starts from nothing is spared those that are compacted by then.

use std::collections::BTreeMap;
use std::sync::Arc;

use geminga_proto::unix_millis;
use geminga_raft::FeatureLevel;

use super::{Compacted, Compaction};
use crate::segment::subscription::{Session, Subscription};
use crate::segment::{ConsumerOptions, Segment, Target};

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
pub enum Fate {
    Kept,
    KeptForEarlierReaders,
    Dropped,
}

/// One run's plan.
#[derive(Clone)]
pub struct Deletions {
    /// From here on, even a new reader may meet a key's older value, and so needs its deletion.
    pub shown_from: u64,
    pub wanted: Wanted,
}

impl Deletions {
    pub fn fate_at(&self, offset: u64) -> Fate {
        if offset >= self.shown_from {
            Fate::Kept
        } else if offset >= self.wanted.first() {
            Fate::KeptForEarlierReaders
        } else {
            Fate::Dropped
        }
    }
}

impl Segment {
    pub(super) fn plan_deletions(&self) -> Deletions {
        let slowest = |if_detached: bool| {
            let may_need = |it: &&Subscription| {
                it.session.as_ref().map_or(if_detached, |it| it.read_compacted)
            };
            self.subscriptions
                .values()
                .filter(may_need)
                .map(Subscription::needed_from)
                .min()
                .unwrap_or(u64::MAX)
        };
        // The value that a deletion is for may be in an earlier segment.
        let shown_from = if self.lineage.has_predecessors() { 0 } else { u64::MAX };
        // An older node could not hide deletions, so only those of attached readers are kept.
        if !self.broker.metadata.has_level(FeatureLevel::V2) {
            return Deletions {
                shown_from: shown_from.min(slowest(false)),
                wanted: Wanted::default(),
            };
        }
        let previous = self.compaction.current.as_ref();
        let (horizon, wanted) =
            previous.map(|it| (it.horizon, it.wanted().clone())).unwrap_or_default();
        let retention_ms = self.broker.settings.tombstone_retention.as_millis() as u64;
        Deletions {
            shown_from,
            wanted: wanted.renewed(horizon.min(slowest(true)), unix_millis(), retention_ms),
        }
    }
}

impl Segment {
    /// Below which offset the session that `first` is about to open needs no deletions.
    pub(in crate::segment) fn deletions_needless_below(&self, first: &ConsumerOptions) -> u64 {
        let has_begun = |it: &Subscription| {
            first.resume.is_some()
                // An earlier load may have sent it what it never acked. Numbers only rise.
                || it.number < self.number
                || it.traffic.messages.total > 0
                || it.generation > 0
                || it.cursor.floor() > 0
                || it.cursor.last_touched().is_some()
                // That is how Pulsar's readers reconnect.
                || !(it.is_durable() || matches!(first.start, Target::Earliest))
        };
        // A reader comes to a successor as a new one, though its parent may be gone by then.
        let is_new = !self.lineage.is_successor
            && !self.subscriptions.get(&first.subscription).is_some_and(has_begun);
        self.compaction.current.as_ref().filter(|_| is_new).map_or(0, |it| it.horizon)
    }
}

impl Compaction {
    /// The copy that a session reads, if it reads one.
    pub fn seen_by(&self, session: &Session) -> Option<Arc<Compacted>> {
        let current = self.current.as_ref().filter(|_| session.read_compacted)?;
        Some(current.hiding_deletions_below(session.hides_deletions_below))
    }

    /// The copy without the deletions that a subscription will never be sent. One that has no
    /// consumer is taken to start now.
    pub fn awaited_by(&self, subscription: Option<&Subscription>) -> Option<Arc<Compacted>> {
        let current = self.current.as_ref()?;
        let passed = subscription
            .and_then(|it| Some(it.session.as_ref()?.hides_deletions_below.max(it.cursor.floor())));
        Some(current.hiding_deletions_below(passed.unwrap_or(current.horizon)))
    }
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
