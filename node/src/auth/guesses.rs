//! Holds back a host that gives wrong passwords, and no other.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until};

/// A remembered password is checked in a microsecond, which would let it be guessed as quickly.
const PAUSE_AFTER_MISS: Duration = Duration::from_millis(100);
/// In the node's queue for hashing.
pub const PLACES_PER_HOST: usize = 8;

#[derive(Default)]
pub struct Guesses {
    /// Names are kept only as hashes, since they may be long.
    hasher: RandomState,
    paused_until: Mutex<HashMap<u64, Instant>>,
    places: Mutex<HashMap<IpAddr, Arc<Semaphore>>>,
}

impl Guesses {
    /// Runs `quick_check`, once this host's last miss for this name is long enough ago.
    pub async fn try_one(&self, host: IpAddr, name: &[u8], quick_check: impl Fn() -> bool) -> bool {
        let key = self.hasher.hash_one((host, name));
        loop {
            let end = {
                let mut pauses = self.paused_until.lock();
                let now = Instant::now();
                match pauses.get(&key) {
                    Some(&end) if end > now => end,
                    _ if quick_check() => return true,
                    _ => {
                        if pauses.len() == pauses.capacity() {
                            pauses.retain(|_, end| *end > now);
                        }
                        pauses.insert(key, now + PAUSE_AFTER_MISS);
                        return false;
                    }
                }
            };
            sleep_until(end).await;
        }
    }

    pub async fn place_for(&self, host: IpAddr) -> OwnedSemaphorePermit {
        let places = {
            let mut hosts = self.places.lock();
            if hosts.len() == hosts.capacity() {
                hosts.retain(|_, places| Arc::strong_count(places) > 1);
            }
            hosts.entry(host).or_insert_with(|| Arc::new(Semaphore::new(PLACES_PER_HOST))).clone()
        };
        places.acquire_owned().await.expect("it is never closed")
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn misses_slow_only_their_own_host_and_name() {
        let (guesses, start) = (Guesses::default(), Instant::now());
        let [guesser, other] = [1, 2].map(|it| IpAddr::from([127, 0, 0, it]));
        join_all((0..11).map(|_| guesses.try_one(guesser, b"app", || false))).await;
        assert!(guesses.try_one(other, b"app", || true).await);
        assert!(guesses.try_one(guesser, b"root", || true).await);
        assert_eq!(start.elapsed(), 10 * PAUSE_AFTER_MISS);
        assert!(guesses.try_one(guesser, b"app", || true).await);
        assert_eq!(start.elapsed(), 11 * PAUSE_AFTER_MISS);
    }
}
