//! Bytes that topics wait for, shared so that a topic which is stuck cannot hold up the others.
//!
//! A topic gets at most half of them, and busy topics together three quarters. The rest is for
//! each topic's first few messages in flight.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A topic's small allowance is the budget divided by this. A larger message takes all of that.
const SMALL_PARTS: usize = 128;

#[derive(Clone)]
pub struct FairBudget(Arc<Common>);

struct Common {
    total: usize,
    all: Arc<Semaphore>,
    /// For what topics hold beyond their small allowances.
    bulk: Arc<Semaphore>,
    /// By topic id.
    topics: Mutex<HashMap<u64, Weak<Allowances>>>,
}

/// One topic's way into the budget.
#[derive(Clone)]
pub struct TopicShare(Arc<Allowances>);

struct Allowances {
    common: Arc<Common>,
    topic_id: u64,
    small: Arc<Semaphore>,
    large: Arc<Semaphore>,
}

/// Gives its bytes back when dropped.
pub struct Taken {
    _permits: [Option<OwnedSemaphorePermit>; 3],
    _share: TopicShare,
}

fn semaphore(permits: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(permits))
}

async fn take(from: &Arc<Semaphore>, permits: usize) -> Option<OwnedSemaphorePermit> {
    from.clone().acquire_many_owned(permits as u32).await.ok()
}

impl FairBudget {
    pub fn new(total: usize) -> Self {
        let (all, bulk) = (semaphore(total), semaphore(total / 4 * 3));
        Self(Arc::new(Common { total, all, bulk, topics: Mutex::default() }))
    }

    pub fn used(&self) -> usize {
        self.0.total - self.0.all.available_permits()
    }

    pub fn share_of(&self, topic_id: u64) -> TopicShare {
        let mut topics = self.0.topics.lock();
        TopicShare(topics.get(&topic_id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (small, large) =
                (semaphore(self.0.total / SMALL_PARTS), semaphore(self.0.total / 2));
            let new = Arc::new(Allowances { common: self.0.clone(), topic_id, small, large });
            topics.insert(topic_id, Arc::downgrade(&new));
            new
        }))
    }
}

impl TopicShare {
    /// Waits for room. A huge message counts as a quarter of the budget.
    pub async fn take(&self, bytes: usize) -> Taken {
        let Allowances { common, small, large, .. } = &*self.0;
        let bytes = bytes.min(common.total / 4);
        let (own, bulk) = tokio::select! {
            biased;
            own = take(small, bytes.min(common.total / SMALL_PARTS)) => (own, None),
            both = async { (take(large, bytes).await, take(&common.bulk, bytes).await) } => both,
        };
        Taken { _permits: [own, bulk, take(&common.all, bytes).await], _share: self.clone() }
    }
}

impl Drop for Allowances {
    fn drop(&mut self) {
        let mut topics = self.common.topics.lock();
        // The topic may have been given new ones meanwhile.
        if topics.get(&self.topic_id).is_some_and(|known| known.strong_count() == 0) {
            topics.remove(&self.topic_id);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const TOTAL: usize = 1280;

    fn take_all(budget: &FairBudget, topic_id: u64, bytes: usize) -> Vec<Taken> {
        std::iter::from_fn(|| budget.share_of(topic_id).take(bytes).now_or_never()).collect()
    }

    #[test]
    fn stuck_topics_leave_room_for_others() {
        let budget = FairBudget::new(TOTAL);
        let stuck: Vec<_> = (0..5).map(|topic| take_all(&budget, topic, 10)).collect();
        assert_eq!(Vec::from_iter(stuck.iter().map(Vec::len)), [65, 33, 1, 1, 1]);
        assert_eq!(take_all(&budget, 5, 200).len(), 1);
        drop(stuck);
        assert_eq!((budget.used(), budget.0.topics.lock().len()), (0, 0));
    }

    #[test]
    fn huge_messages_of_one_topic_leave_room_too() {
        let budget = FairBudget::new(TOTAL);
        let _stuck = take_all(&budget, 0, 2 * TOTAL);
        assert_eq!(take_all(&budget, 1, 2 * TOTAL).len(), 1);
    }

    #[test]
    fn a_topic_that_waits_behind_stuck_ones_goes_on_at_its_own_receipt() {
        let budget = FairBudget::new(TOTAL);
        let _stuck = [0, 1].map(|topic| take_all(&budget, topic, 10));
        let (first, share) = (take_all(&budget, 2, 10), budget.share_of(2));
        let mut second = share.take(10).boxed();
        assert!((&mut second).now_or_never().is_none());
        drop(first);
        assert!(second.now_or_never().is_some());
    }
}
