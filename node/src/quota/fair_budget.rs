//! Bytes that topics wait for, shared so that a topic which is stuck cannot hold up the others.
//!
//! There are three pools. Half of the bytes are for busy topics, of which one gets two thirds at most.
//! A sixth is for each topic's first few small messages, and a third for each one's first large message.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A topic's quota for small messages is the budget divided by this.
const SMALL_PARTS: usize = 192;

#[derive(Clone)]
pub struct FairBudget(Arc<Common>);

struct Common {
    total: usize,
    pools: Pools,
    /// By topic id.
    topics: Mutex<HashMap<u64, Weak<Quota>>>,
}

/// In bytes, except that a topic's `first_large` is one message.
struct Pools {
    first_small: Arc<Semaphore>,
    first_large: Arc<Semaphore>,
    bulk: Arc<Semaphore>,
}

/// One topic's way into the budget.
#[derive(Clone)]
pub struct TopicShare(Arc<Quota>);

struct Quota {
    common: Arc<Common>,
    topic_id: u64,
    own: Pools,
}

/// Gives its bytes back when dropped.
pub struct Taken {
    _permits: [Option<OwnedSemaphorePermit>; 2],
    _share: TopicShare,
}

impl Pools {
    fn new(permits: [usize; 3]) -> Self {
        let [first_small, first_large, bulk] = permits.map(|it| Arc::new(Semaphore::new(it)));
        Self { first_small, first_large, bulk }
    }
}

/// The topic's own first, so that it waits for the common pool with no more than its quota.
async fn take_both(
    (own, own_permits): (&Arc<Semaphore>, usize),
    (common, bytes): (&Arc<Semaphore>, usize),
) -> [Option<OwnedSemaphorePermit>; 2] {
    let own = own.clone().acquire_many_owned(own_permits as u32).await.ok();
    [own, common.clone().acquire_many_owned(bytes as u32).await.ok()]
}

impl FairBudget {
    pub fn new(total: usize) -> Self {
        let (small, large) = (total / 6, total / 3);
        let pools = Pools::new([small, large, total - small - large]);
        Self(Arc::new(Common { total, pools, topics: Mutex::default() }))
    }

    pub fn used(&self) -> usize {
        let Pools { first_small, first_large, bulk } = &self.0.pools;
        let free = [first_small, first_large, bulk].map(|pool| pool.available_permits());
        self.0.total - free.iter().sum::<usize>()
    }

    pub fn share_of(&self, topic_id: u64) -> TopicShare {
        let mut topics = self.0.topics.lock();
        TopicShare(topics.get(&topic_id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let own = Pools::new([self.0.total / SMALL_PARTS, 1, self.0.total / 3]);
            let new = Arc::new(Quota { common: self.0.clone(), topic_id, own });
            topics.insert(topic_id, Arc::downgrade(&new));
            new
        }))
    }
}

impl TopicShare {
    /// Waits for room. A huge message counts as a sixth of the budget.
    pub async fn take(&self, bytes: usize) -> Taken {
        let Quota { common, own, .. } = &*self.0;
        let bytes = bytes.min(common.total / 6);
        let pools = &common.pools;
        let first = match bytes <= common.total / SMALL_PARTS {
            true => take_both((&own.first_small, bytes), (&pools.first_small, bytes)),
            false => take_both((&own.first_large, 1), (&pools.first_large, bytes)),
        };
        let _permits = tokio::select! {
            biased;
            permits = first => permits,
            permits = take_both((&own.bulk, bytes), (&pools.bulk, bytes)) => permits,
        };
        Taken { _permits, _share: self.clone() }
    }
}

impl Drop for Quota {
    fn drop(&mut self) {
        let mut topics = self.common.topics.lock();
        // The topic may have been given a new one meanwhile.
        if topics.get(&self.topic_id).is_some_and(|known| known.strong_count() == 0) {
            topics.remove(&self.topic_id);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const TOTAL: usize = 1920;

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
        assert_eq!(take_all(&budget, 1, 2 * TOTAL).len(), 2);
    }

    #[test]
    fn large_messages_of_any_number_of_stuck_topics_leave_room_for_small_ones() {
        let budget = FairBudget::new(TOTAL);
        let _stuck: Vec<_> = (0..20).map(|topic| take_all(&budget, topic, 200)).collect();
        let shares: Vec<_> = (0..20).map(|topic| budget.share_of(topic)).collect();
        let mut waiting: Vec<_> = shares.iter().map(|share| share.take(200).boxed()).collect();
        assert!(waiting.iter_mut().all(|it| it.now_or_never().is_none()));
        assert_eq!(take_all(&budget, 20, 5).len(), 2);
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
