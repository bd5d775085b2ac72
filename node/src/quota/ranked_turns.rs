//! A few turns, each of which goes to the highest rank that waits, and among equals to the first.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

pub struct RankedTurns(Arc<Mutex<Queue>>);

struct Queue {
    free: usize,
    arrivals: u64,
    /// One that has given up stays until its turn comes.
    waiting: BTreeMap<(u64, Reverse<u64>), oneshot::Sender<Turn>>,
}

/// Passed on when dropped.
pub struct Turn(Option<Arc<Mutex<Queue>>>);

impl RankedTurns {
    pub fn new(turns: usize) -> Self {
        Self(Arc::new(Mutex::new(Queue { free: turns, arrivals: 0, waiting: BTreeMap::new() })))
    }

    pub async fn take(&self, rank: u64) -> Turn {
        let (grant, granted) = oneshot::channel();
        {
            let mut queue = self.0.lock();
            if queue.free > 0 {
                queue.free -= 1;
                return Turn(Some(self.0.clone()));
            }
            queue.arrivals += 1;
            let place = (rank, Reverse(queue.arrivals));
            queue.waiting.insert(place, grant);
        }
        granted.await.expect("a place in the queue is only ever given a turn")
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let Some(shared) = self.0.take() else { return };
        loop {
            let mut queue = shared.lock();
            let Some((_, next)) = queue.waiting.pop_last() else {
                queue.free += 1;
                return;
            };
            drop(queue);
            match next.send(Self(Some(shared.clone()))) {
                Ok(()) => return,
                Err(mut unwanted) => unwanted.0 = None,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::future::select_all;

    use super::*;

    #[test]
    fn turns_go_by_rank_and_none_is_lost_to_one_that_gives_up() {
        let turns = &RankedTurns::new(1);
        let held = turns.take(0).now_or_never().unwrap();
        let wait = |(name, rank)| turns.take(rank).map(move |turn| (name, turn)).boxed();
        let ranks = [("a", 1), ("b", 5), ("c", 1), ("d", 3), ("granted", 8), ("gone", 9)];
        let mut waiting = Vec::from(ranks.map(wait));
        assert!(waiting.iter_mut().all(|it| it.now_or_never().is_none()));
        waiting.pop();
        drop(held);
        waiting.pop();

        for expected in ["b", "d", "a", "c"] {
            let ((name, _turn), _, rest) = select_all(waiting).now_or_never().unwrap();
            assert_eq!(name, expected);
            waiting = rest;
        }
        let only = turns.take(0).now_or_never();
        assert!(only.is_some() && turns.take(0).now_or_never().is_none());
    }
}
