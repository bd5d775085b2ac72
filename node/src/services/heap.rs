//! Gives freed memory back to the system after many topics have been closed or deleted, and after many
//! writes to the metadata, whose short-lived memory is spread over the arenas of many threads.

use std::sync::Arc;
use std::time::Duration;

use geminga_raft::blocking;

use crate::runtime::Runtime;

const ROUND: Duration = Duration::from_secs(1);
/// Fewer segments free too little to be worth it: a trim holds up allocations while it runs.
const LEAST_FALL: usize = 500;
/// Clients that were attached to those topics let go of their memory within this many rounds.
const SETTLING_ROUNDS: u32 = 20;

/// In revisions: what is worth a trim once a round has few, and what gets one in any case.
const MANY_WRITES: u64 = 20_000;
const FEW_WRITES: u64 = 100;
const MOST_WRITES: u64 = 500_000;

struct Writes {
    /// The revisions at the last trim, and at the last round.
    trimmed_at: u64,
    seen: u64,
}

impl Writes {
    /// Whether it is time to trim.
    fn see(&mut self, revision: u64) -> bool {
        let is_quiet = revision - std::mem::replace(&mut self.seen, revision) < FEW_WRITES;
        let is_due = revision - self.trimmed_at >= if is_quiet { MANY_WRITES } else { MOST_WRITES };
        if is_due {
            self.trimmed_at = revision;
        }
        is_due
    }
}

#[derive(Default)]
struct Watcher {
    /// The most segments that were loaded since the last fall.
    peak: usize,
    rounds_to_wait: Option<u32>,
}

impl Watcher {
    /// Whether it is time to trim, which is some rounds after the count has halved.
    fn see(&mut self, loaded: usize, peak_of_round: usize) -> bool {
        self.peak = self.peak.max(loaded).max(peak_of_round);
        if self.rounds_to_wait.is_none() && self.peak - loaded >= LEAST_FALL.max(self.peak / 2) {
            (self.peak, self.rounds_to_wait) = (loaded, Some(SETTLING_ROUNDS));
        }
        let is_due = self.rounds_to_wait == Some(0);
        self.rounds_to_wait = self.rounds_to_wait.and_then(|rounds| rounds.checked_sub(1));
        is_due
    }
}

pub async fn trim_heap(runtime: Arc<Runtime>) {
    let revision = runtime.metadata.revision();
    let mut writes = Writes { trimmed_at: revision, seen: revision };
    let mut watcher = Watcher::default();
    loop {
        tokio::time::sleep(ROUND).await;
        let has_closed_many = watcher.see(runtime.loaded_count(), runtime.take_loaded_peak());
        if writes.see(runtime.metadata.revision()) || has_closed_many {
            blocking(geminga_syscalls::trim_heap).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each count lasts for a minute.
    fn trims(counts: &[usize]) -> usize {
        let mut watcher = Watcher::default();
        counts.iter().flat_map(|&count| [count; 60]).filter(|&count| watcher.see(count, 0)).count()
    }

    #[test]
    fn only_a_large_fall_is_followed_by_a_trim() {
        assert_eq!(trims(&[30_000, 0, 0]), 1);
        assert_eq!(trims(&[30_000, 10_000, 0]), 2);
        assert_eq!(trims(&[30_000, 20_000, 30_000, 20_000]), 0);
        assert_eq!(trims(&[400, 0, 400, 0]), 0);
    }

    #[test]
    fn many_writes_are_followed_by_one_trim_and_endless_ones_by_few() {
        let mut writes = Writes { trimmed_at: 0, seen: 0 };
        let trims = [10_000, 10_010, 30_000, 30_010, 30_020].map(|revision| writes.see(revision));
        assert_eq!(trims, [false, false, false, true, false]);
        assert_eq!((4..=120).filter(|round| writes.see(round * 10_000)).count(), 2);
    }

    #[test]
    fn segments_that_come_and_go_within_one_round_count_too() {
        let mut watcher = Watcher::default();
        assert!(!watcher.see(0, 1500));
        assert_eq!((0..60).filter(|_| watcher.see(0, 0)).count(), 1);
    }
}
