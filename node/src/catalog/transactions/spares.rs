//! Transactions that a node opens ahead for a busy client, many in one write, so that most of its
//! begins need none. To everything else a spare is an open transaction that has done nothing.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use geminga_proto::TransactionId;
use tokio::time::Instant;

use super::Role;

/// One that has not been taken by then is aborted.
pub const SPARE_LIFE: Duration = Duration::from_millis(200);
/// As many are opened as were asked for in this time. It is shorter than a spare's life, so that few
/// are left over.
const DEMAND_WINDOW: Duration = Duration::from_millis(100);
/// The simulator's clients are slow, and must meet spares too.
const LEAST_DEMAND: usize = if cfg!(test) { 2 } else { 8 };
const MAX_AT_ONCE: usize = 64;
/// Further ones get no spares.
const MAX_KINDS: usize = 1000;

/// Begins of the same kind can share spares.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub role: Role,
    pub timeout_ms: u64,
}

#[derive(Default)]
struct Stock {
    latest_begins: VecDeque<Instant>,
    /// Each with the time before its record was written.
    spares: VecDeque<(TransactionId, Instant)>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Supply {
    Spare(TransactionId),
    /// There is none, and so many should be opened.
    Wanted(usize),
}

#[derive(Default)]
pub struct Spares(BTreeMap<Kind, Stock>);

impl Spares {
    /// For one begin. A spare is not yet open while its write is on its way.
    pub fn take(
        &mut self,
        kind: &Kind,
        now: Instant,
        is_open: impl Fn(TransactionId) -> bool,
    ) -> Supply {
        if self.0.len() >= MAX_KINDS && !self.0.contains_key(kind) {
            return Supply::Wanted(0);
        }
        let Stock { latest_begins, spares } = self.0.entry(kind.clone()).or_default();
        latest_begins.retain(|&at| now < at + DEMAND_WINDOW);
        if latest_begins.len() == MAX_AT_ONCE {
            latest_begins.pop_front();
        }
        latest_begins.push_back(now);
        let usable = spares.iter().position(|&(id, at)| now < at + SPARE_LIFE && is_open(id));
        match usable.and_then(|place| spares.remove(place)) {
            Some((id, _)) => Supply::Spare(id),
            None if latest_begins.len() < LEAST_DEMAND || !spares.is_empty() => Supply::Wanted(0),
            None => Supply::Wanted(latest_begins.len()),
        }
    }

    /// Before they are written. Returns false if others have come first.
    pub fn add(&mut self, kind: &Kind, ids: &[TransactionId], now: Instant) -> bool {
        let stock = self.0.get_mut(kind).filter(|it| it.spares.is_empty());
        stock.map(|it| it.spares.extend(ids.iter().map(|&id| (id, now)))).is_some()
    }

    pub fn remove_stale(&mut self, now: Instant) -> Vec<TransactionId> {
        let mut stale = Vec::new();
        self.0.retain(|_, Stock { latest_begins, spares }| {
            let count = spares.iter().take_while(|(_, at)| *at + SPARE_LIFE <= now).count();
            stale.extend(spares.drain(..count).map(|(id, _)| id));
            !spares.is_empty() || latest_begins.back().is_some_and(|&at| now < at + DEMAND_WINDOW)
        });
        stale
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIND: Kind = Kind { role: None, timeout_ms: 5000 };

    fn stocked(now: Instant) -> (Spares, Vec<TransactionId>) {
        let mut spares = Spares::default();
        for _ in 1..LEAST_DEMAND {
            assert_eq!(spares.take(&KIND, now, |_| true), Supply::Wanted(0));
        }
        assert_eq!(spares.take(&KIND, now, |_| true), Supply::Wanted(LEAST_DEMAND));
        let ids = Vec::from_iter((1..=3).filter_map(TransactionId::new));
        assert!(spares.add(&KIND, &ids, now));
        assert!(!spares.add(&KIND, &ids, now));
        (spares, ids)
    }

    #[test]
    fn a_spare_goes_once_to_its_own_kind_and_only_while_it_is_open() {
        let now = Instant::now();
        let (mut spares, ids) = stocked(now);
        for (role, timeout_ms) in [(Some("role".into()), 5000), (None, 6000)] {
            let other = Kind { role, timeout_ms };
            assert_eq!(spares.take(&other, now, |_| true), Supply::Wanted(0));
        }
        assert_eq!(spares.take(&KIND, now, |_| false), Supply::Wanted(0));
        assert_eq!(spares.take(&KIND, now, |id| id != ids[0]), Supply::Spare(ids[1]));
        assert_eq!(spares.take(&KIND, now, |id| id != ids[0]), Supply::Spare(ids[2]));
        assert_eq!(spares.take(&KIND, now, |id| id != ids[0]), Supply::Wanted(0));
    }

    #[test]
    fn those_that_nobody_takes_in_time_are_given_up_and_leave_nothing() {
        let now = Instant::now();
        let (mut spares, ids) = stocked(now);
        assert_eq!(spares.remove_stale(now + SPARE_LIFE / 2), []);
        assert_eq!(spares.take(&KIND, now + SPARE_LIFE, |_| true), Supply::Wanted(0));
        assert_eq!(spares.remove_stale(now + SPARE_LIFE + DEMAND_WINDOW), ids);
        assert!(spares.0.is_empty());
    }
}
