//! The producers that unary `Publish` calls share, so that they batch together and attach once.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use geminga_client::{Client, Producer};
use geminga_proto::{Result, TopicName};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::Instant;

/// Beyond this many topics, a call gets a producer of its own.
const MAX_TOPICS: usize = 10_000;
const IDLE_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub role: Option<Arc<str>>,
    pub topic: TopicName,
    /// A producer belongs to one incarnation of its topic, and must not serve a later namesake.
    pub topic_id: u64,
}

type Slots = Mutex<HashMap<Key, (Arc<OnceCell<Arc<Producer>>>, Instant)>>;

pub struct ProducerPool {
    slots: Arc<Slots>,
}

impl ProducerPool {
    /// A pooled producer keeps its topic active, so it is not kept for longer than `inactive_after`.
    pub fn new(inactive_after: Duration) -> Self {
        let slots = Arc::default();
        tokio::spawn(drop_idle(Arc::downgrade(&slots), IDLE_TIME.min(inactive_after)));
        Self { slots }
    }

    /// Has later calls attach afresh, as a producer that has failed may never send again.
    pub fn discard(&self, key: &Key, producer: &Arc<Producer>) {
        let mut slots = self.slots.lock();
        if slots
            .get(key)
            .and_then(|(slot, _)| slot.get())
            .is_some_and(|it| Arc::ptr_eq(it, producer))
        {
            slots.remove(key);
        }
    }

    pub async fn get(&self, key: &Key, client: impl FnOnce() -> Client) -> Result<Arc<Producer>> {
        let slot = {
            let mut slots = self.slots.lock();
            let slot = slots.remove(key).map(|(slot, _)| slot).unwrap_or_default();
            if slots.len() < MAX_TOPICS {
                slots.insert(key.clone(), (slot.clone(), Instant::now()));
            }
            slot
        };
        slot.get_or_try_init(|| async {
            client().producer(&key.topic.to_string()).create().await.map(Arc::new)
        })
        .await
        .cloned()
    }
}

async fn drop_idle(slots: Weak<Slots>, idle_time: Duration) {
    loop {
        tokio::time::sleep(idle_time / 2).await;
        let Some(slots) = slots.upgrade() else { return };
        slots.lock().retain(|_, (_, last_used)| last_used.elapsed() < idle_time);
    }
}
