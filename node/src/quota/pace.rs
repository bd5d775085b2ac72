//! Holds a segment's producers to its publish rate. They wait here in turn, before they take any of
//! the node's memory for unconfirmed entries.
//!
//! The allowance grows all the time, and not once a period, so that a topic at its limit has no
//! bursts for others to wait behind.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use geminga_proto::v1::policies::Rate;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::model::policies::limit;

/// So that several messages pass for each wait.
const SHORTEST_WAIT: Duration = Duration::from_millis(5);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Pace {
    is_limited: AtomicBool,
    /// Of messages, and of bytes.
    buckets: Mutex<[Option<Bucket>; 2]>,
    changed: Notify,
    turn: tokio::sync::Mutex<()>,
    waits: AtomicU64,
}

/// It holds a second's worth at most.
#[derive(Clone, Copy)]
struct Bucket {
    per_second: f64,
    /// An entry that does not fit still passes, and leaves this below 0.
    tokens: f64,
    filled_at: Instant,
}

impl Bucket {
    fn fill(&mut self, now: Instant) {
        let earned = (now - self.filled_at).as_secs_f64() * self.per_second;
        self.tokens = (self.tokens + earned).min(self.per_second);
        self.filled_at = now;
    }

    /// `None` if something may pass.
    fn wait(&self) -> Option<Duration> {
        let seconds = (-self.tokens / self.per_second).min(LONGEST_WAIT.as_secs_f64());
        (self.tokens <= 0.0).then(|| Duration::from_secs_f64(seconds.abs()).max(SHORTEST_WAIT))
    }
}

impl Pace {
    pub fn set_rate(&self, rate: Option<Rate>) {
        let rate = rate.unwrap_or_default();
        let limits = [rate.messages, rate.bytes].map(limit);
        let now = Instant::now();
        for (bucket, most) in self.buckets.lock().iter_mut().zip(limits) {
            bucket.iter_mut().for_each(|old| old.fill(now));
            let tokens = bucket.map_or(f64::MAX, |old| old.tokens);
            *bucket = most.map(|it| Bucket { per_second: it as f64, tokens, filled_at: now });
        }
        self.is_limited.store(limits != [None; 2], Ordering::Relaxed);
        self.changed.notify_waiters();
    }

    pub fn is_limited(&self) -> bool {
        self.is_limited.load(Ordering::Relaxed)
    }

    /// How often a producer has had to wait.
    pub fn waits(&self) -> u64 {
        self.waits.load(Ordering::Relaxed)
    }

    /// Waits until the first entry may pass, and returns how many may. Each is given as its
    /// messages and its bytes.
    pub async fn admit(&self, entries: impl Iterator<Item = [u64; 2]>) -> usize {
        let _turn = self.turn.lock().await;
        loop {
            let changed = self.changed.notified();
            let Some(wait) = self.wait() else { break };
            self.waits.fetch_add(1, Ordering::Relaxed);
            _ = timeout(wait, changed).await;
        }
        let mut count = 0;
        for cost in entries {
            count += 1;
            if !self.spend(cost) {
                break;
            }
        }
        count
    }

    fn wait(&self) -> Option<Duration> {
        let mut buckets = self.buckets.lock();
        let now = Instant::now();
        buckets.iter_mut().flatten().for_each(|it| it.fill(now));
        buckets.iter().flatten().filter_map(Bucket::wait).max()
    }

    /// Returns whether any is left.
    fn spend(&self, cost: [u64; 2]) -> bool {
        let mut buckets = self.buckets.lock();
        for (bucket, cost) in buckets.iter_mut().zip(cost) {
            bucket.iter_mut().for_each(|it| it.tokens -= cost as f64);
        }
        buckets.iter().flatten().all(|it| it.tokens > 0.0)
    }
}

#[cfg(test)]
mod tests {
    use std::iter::{once, repeat};

    use tokio::time::sleep;

    use super::*;

    fn limited_to(messages: Option<u64>, bytes: Option<u64>) -> Pace {
        let pace = Pace::default();
        pace.set_rate(Some(Rate::new(messages, bytes, 1)));
        pace
    }

    #[tokio::test(start_paused = true)]
    async fn producers_share_the_rate_evenly_and_a_quiet_time_saves_up_one_second() {
        let pace = limited_to(Some(1000), Some(1 << 30));
        sleep(Duration::from_secs(100)).await;
        assert_eq!(pace.admit(repeat([1, 100])).await, 1000);
        let end = Instant::now() + Duration::from_secs(10);
        let flood = async || {
            let mut sent = 0;
            while Instant::now() < end {
                let count = pace.admit(repeat([1, 100])).await;
                assert!((1..10).contains(&count), "a burst of {count}");
                sent += count;
            }
            sent
        };
        for sent in <[usize; 2]>::from(tokio::join!(flood(), flood())) {
            assert!((4950..5050).contains(&sent), "{sent}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_large_entry_passes_and_is_paid_for_unless_the_limit_is_lifted() {
        let (pace, start) = (limited_to(None, Some(10 << 10)), Instant::now());
        let large = || repeat([1, 5 << 20]);
        assert_eq!((pace.admit(large()).await, pace.waits()), (1, 0));
        assert_eq!((pace.admit(large()).await, start.elapsed().as_secs()), (1, 511));

        let lift = async {
            sleep(Duration::from_secs(9)).await;
            pace.set_rate(None);
        };
        assert_eq!(tokio::join!(pace.admit(once([1, 1])), lift).0, 1);
        assert_eq!((start.elapsed().as_secs(), pace.is_limited()), (520, false));
    }
}
