//! Wakes a loaded segment only when it has cause: its deadline has come, a record that it goes by
//! has changed, or something has on the node as a whole. So an idle one costs nothing.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Context;
use std::time::Duration;

use bytes::Bytes;
use futures::task::AtomicWaker;
use geminga_raft::{Event, Metadata};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit};
use tokio::time::{sleep, timeout_at};

use super::Runtime;
use crate::clock::Clock;
use crate::segment::Lease;

/// How often the node looks at what sends no notice of its changes.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// The two clocks may drift this far apart before deadlines are worked out anew.
const MAX_DRIFT_MILLIS: u64 = 100;

/// Tells one segment's task to look at everything again. Rings do not pile up.
#[derive(Default)]
pub struct Bell {
    has_rung: AtomicBool,
    waker: AtomicWaker,
    /// Each lease of room for reading ahead has a clone.
    leases: Arc<()>,
    must_drop_read_ahead: AtomicBool,
}

impl Bell {
    fn ring(&self) {
        self.has_rung.store(true, Ordering::Release);
        self.waker.wake();
    }

    pub fn poll_rung(&self, cx: &mut Context<'_>) -> bool {
        self.waker.register(cx.waker());
        self.has_rung.swap(false, Ordering::Acquire)
    }

    /// For as long as the lease lasts, the bell rings if the room for reading ahead is scarce.
    pub fn lease(&self, room: OwnedSemaphorePermit) -> Lease {
        Box::new((room, self.leases.clone()))
    }

    fn ring_for_read_ahead(&self) {
        if Arc::strong_count(&self.leases) > 1 {
            self.must_drop_read_ahead.store(true, Ordering::Relaxed);
            self.ring();
        }
    }

    /// Whether it has rung for that since this was last asked.
    pub fn take_demand_for_read_ahead(&self) -> bool {
        self.must_drop_read_ahead.swap(false, Ordering::Relaxed)
    }
}

/// A key's creation and value, which a mere touch leaves as they are.
pub type Content = Option<(u64, Bytes)>;

pub fn content_of(metadata: &Metadata, key: &str) -> Content {
    metadata.get(key).map(|record| (record.stat.created, record.value))
}

/// Segments go by their numbers.
#[derive(Default)]
pub struct Wakeups {
    bells: Mutex<BTreeMap<u64, Arc<Bell>>>,
    /// The node's one timer queue, by the steady clock.
    timers: Mutex<BTreeMap<(Duration, u64), Arc<Bell>>>,
    first_timer_changed: Notify,
    keys: Mutex<HashMap<Arc<str>, Followed>>,
}

struct Followed {
    content: Content,
    bells: BTreeMap<u64, Arc<Bell>>,
}

/// One segment's place in [`Wakeups`], until this is dropped.
pub struct Registration {
    runtime: Arc<Runtime>,
    number: u64,
    pub bell: Arc<Bell>,
    timer: Option<Duration>,
}

/// Rings a segment's bell when the key's content changes, until this is dropped.
pub struct KeyInterest {
    runtime: Arc<Runtime>,
    number: u64,
    pub key: Arc<str>,
}

impl Registration {
    pub fn new(runtime: Arc<Runtime>) -> Self {
        let (number, bell) = (runtime.unique_number(), Arc::<Bell>::default());
        runtime.wakeups.bells.lock().insert(number, bell.clone());
        Self { runtime, number, bell, timer: None }
    }

    /// Rings by `deadline`. A timer that is set for earlier stays, since a busy segment's deadline
    /// moves on with every write.
    pub fn ring_by(&mut self, deadline: Option<Duration>) {
        if deadline.is_some_and(|deadline| self.timer.is_none_or(|set| deadline < set)) {
            self.set_timer(deadline);
        }
    }

    pub fn set_timer(&mut self, deadline: Option<Duration>) {
        let Wakeups { timers, first_timer_changed, .. } = &self.runtime.wakeups;
        let mut timers = timers.lock();
        if let Some(earlier) = std::mem::replace(&mut self.timer, deadline) {
            timers.remove(&(earlier, self.number));
        }
        if let Some(deadline) = deadline {
            if timers.first_key_value().is_none_or(|(&(first, _), _)| deadline < first) {
                first_timer_changed.notify_one();
            }
            timers.insert((deadline, self.number), self.bell.clone());
        }
    }

    /// Follow first, then read. A segment follows a key once at a time.
    pub fn follow(&self, key: String) -> KeyInterest {
        let mut keys = self.runtime.wakeups.keys.lock();
        // The segments of a namespace share one copy of its key.
        let key = keys.get_key_value(&*key).map_or_else(|| key.into(), |(known, _)| known.clone());
        let content = || content_of(&self.runtime.metadata, &key);
        let followed = (keys.entry(key.clone()))
            .or_insert_with(|| Followed { content: content(), bells: BTreeMap::new() });
        // Or a change that is undone before its notice comes would leave this segment misinformed.
        followed.ring_if_changed(content());
        followed.bells.insert(self.number, self.bell.clone());
        KeyInterest { runtime: self.runtime.clone(), number: self.number, key }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.set_timer(None);
        self.runtime.wakeups.bells.lock().remove(&self.number);
    }
}

impl KeyInterest {
    /// What the key holds. Whoever follows it is told if that is news, so that no segment is left
    /// with a content that the others never saw.
    pub fn read(&self) -> Content {
        let mut keys = self.runtime.wakeups.keys.lock();
        let content = content_of(&self.runtime.metadata, &self.key);
        keys.get_mut(&self.key).into_iter().for_each(|it| it.ring_if_changed(content.clone()));
        content
    }
}

impl Drop for KeyInterest {
    fn drop(&mut self) {
        let mut keys = self.runtime.wakeups.keys.lock();
        if let Some(followed) = keys.get_mut(&self.key) {
            followed.bells.remove(&self.number);
            if followed.bells.is_empty() {
                keys.remove(&self.key);
            }
        }
        if keys.len() < keys.capacity() / 8 {
            keys.shrink_to_fit();
        }
    }
}

impl Followed {
    fn ring_if_changed(&mut self, content: Content) {
        if self.content != content {
            self.content = content;
            self.bells.values().for_each(|bell| bell.ring());
        }
    }
}

impl Wakeups {
    pub(super) async fn run(&self, runtime: &Runtime) {
        tokio::join!(
            self.ring_timers(runtime.clock),
            self.follow_keys(&runtime.metadata),
            self.watch_node(runtime)
        );
    }

    async fn ring_timers(&self, clock: Clock) {
        loop {
            let next = {
                let (mut timers, now) = (self.timers.lock(), clock.now().steady);
                while let Some(due) = timers.first_entry().filter(|first| first.key().0 <= now) {
                    due.remove().ring();
                }
                timers.first_key_value().and_then(|(&(at, _), _)| clock.instant_of(at))
            };
            match next {
                Some(at) => _ = timeout_at(at, self.first_timer_changed.notified()).await,
                None => self.first_timer_changed.notified().await,
            }
        }
    }

    async fn follow_keys(&self, metadata: &Metadata) {
        let mut events = metadata.watch("");
        // For whoever began following before that.
        let mut event = Event::Missed;
        loop {
            let changed = match event {
                Event::Changed(key) => vec![key],
                Event::Missed => self.keys.lock().keys().cloned().collect(),
            };
            for key in changed {
                if let Some(followed) = self.keys.lock().get_mut(&key) {
                    followed.ring_if_changed(content_of(metadata, &key));
                }
                tokio::task::consume_budget().await;
            }
            event = events.next().await;
        }
    }

    async fn watch_node(&self, runtime: &Runtime) {
        let offset = || {
            let now = runtime.clock.now();
            now.ago(now.steady)
        };
        let mut seen = (runtime.storage.health(), offset());
        loop {
            sleep(WATCH_INTERVAL).await;
            let now = (runtime.storage.health(), offset());
            if now.0 != seen.0 || now.1.abs_diff(seen.1) > MAX_DRIFT_MILLIS {
                seen = now;
                self.bells.lock().values().for_each(|bell| bell.ring());
            }
            if runtime.is_read_ahead_scarce() {
                self.bells.lock().values().for_each(|bell| bell.ring_for_read_ahead());
            }
        }
    }
}
