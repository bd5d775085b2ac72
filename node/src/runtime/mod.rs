//! Runs the segments that this node owns: it loads each, feeds it its inputs, and carries out its
//! effects. It holds none of a segment's rules.

mod cache;
mod closed;
mod closed_backlogs;
mod compaction;
mod copies;
mod driver;
mod effects;
mod explain;
mod following;
mod handle;
mod history;
mod inspect;
mod links;
mod load;
mod messages;
mod moving;
mod offloading;
mod owners;
mod page_cache;
mod planted;
mod reading;
mod requests;
mod task;
mod totals;
mod transactions;
mod wakeups;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use geminga_proto::transport::{Channel, FRAME_TARGET_BYTES};
use geminga_proto::v1::Policies;
use geminga_proto::v1::cluster_status::Load;
use geminga_proto::{Error, Namespace, Result};
use geminga_raft::{Metadata, Session};
use geminga_storage::Storage;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Semaphore;

pub use closed::{ClosedSegment, Inspection};
pub use closed_backlogs::ClosedBacklog;
pub use copies::Sink;
pub use handle::{Answered, Client, ConsumerStatus, Hold, SegmentHandle};
pub use history::{HISTORY_LENGTH, keep_history};
pub use inspect::Report;
pub use offloading::{ClosedLedgers, outlines};
pub(crate) use owners::on_owners;
pub use owners::{Owner, Owners, PATIENCE, all, all_done, all_ids, any_done, last_id, segment_of};
pub use reading::{Reader, find_receipts};

use crate::auth::Caller;
use crate::catalog::{Catalog, Watchers, with_quorum};
use crate::clock::Clock;
use crate::cluster::{Contact, Forwarding, LiveNode, Ownership, Peers};
use crate::model::records::NodeInfo;
use crate::model::{SegmentKey, Topic};
use crate::quota::{self, Memory, RankedTurns, Workers};
use crate::segment::Config;
use crate::settings::Settings;
use cache::Cache;
use handle::WeakHandle;
use totals::Totals;
use wakeups::Wakeups;

/// Enough for them to share Raft's entries and the bookies' syncs, and few enough that each is quick.
const TAKEOVERS_AT_ONCE: usize = 128;

pub struct Runtime {
    pub settings: Settings,
    /// The part of the settings that segments go by.
    pub config: Arc<Config>,
    /// This node's addresses.
    pub info: NodeInfo,
    pub clock: Clock,
    pub metadata: Metadata,
    pub storage: Storage,
    pub catalog: Catalog,
    pub ownership: Ownership,
    pub session: Session,
    pub contact: Contact,
    pub forwarding: Forwarding,
    pub peers: Peers,
    pub memory: Memory,
    pub workers: Workers,
    pub cache: Cache,
    pub totals: Totals,
    pub history: history::History,
    pub wakeups: Wakeups,
    pub watchers: Watchers,
    pub takeovers: RankedTurns,
    pub offload_failures: offloading::OffloadFailures,
    /// The bytes of each namespace that has a storage quota, as last measured.
    pub stored_by_namespace: RwLock<HashMap<String, u64>>,
    /// For stored entries that have been read before their consumers ask for them.
    read_ahead_bytes: Arc<Semaphore>,
    /// The sends and acks that open transactions hold in the loaded segments.
    transaction_items: AtomicU64,
    loaded: Mutex<HashMap<SegmentKey, WeakHandle>>,
    loaded_peak: AtomicUsize,
    moving: moving::Moving,
    /// It loads no more segments.
    is_stopping: AtomicBool,
    next_number: AtomicU64,
}

impl Runtime {
    pub fn new(
        settings: Settings,
        info: NodeInfo,
        catalog: Catalog,
        ownership: Ownership,
        session: Session,
        forwarding: Forwarding,
        workers: Workers,
    ) -> Self {
        let Catalog { metadata, memory, .. } = catalog.clone();
        let storage = ownership.storage.clone();
        Self {
            config: Arc::new(Config::from(&settings)),
            clock: Clock::start(),
            contact: Contact::new(metadata.clone(), storage.clone()),
            cache: Cache::new(settings.cache_bytes),
            totals: Totals::new(),
            peers: Peers::default(),
            history: Default::default(),
            wakeups: Wakeups::default(),
            watchers: Watchers::default(),
            transaction_items: AtomicU64::new(0),
            takeovers: RankedTurns::new(TAKEOVERS_AT_ONCE),
            read_ahead_bytes: Arc::new(Semaphore::new(memory.read_ahead_bytes())),
            stored_by_namespace: RwLock::default(),
            loaded: Mutex::default(),
            moving: Default::default(),
            offload_failures: Default::default(),
            loaded_peak: AtomicUsize::new(0),
            is_stopping: AtomicBool::new(false),
            next_number: AtomicU64::new(0),
            settings,
            info,
            metadata,
            storage,
            catalog,
            ownership,
            session,
            forwarding,
            memory,
            workers,
        }
    }

    /// Wakes the segments that have cause to, for as long as it is polled.
    pub async fn run(self: Arc<Self>) {
        let Settings { session_timeout, election_timeout, .. } = self.settings;
        tokio::join!(
            self.wakeups.run(&self),
            self.watchers.clone().notify(self.metadata.clone()),
            self.totals.follow_rates(),
            self.peers.follow(&self.catalog),
            self.contact.watch(session_timeout, election_timeout)
        );
    }

    /// Says why the node cannot serve, if it cannot.
    pub fn readiness(&self) -> Result<()> {
        let fault = if self.is_stopping.load(Ordering::Relaxed) {
            "the node is shutting down"
        } else if self.metadata.leader().is_none() {
            "the node is not in touch with a Raft leader"
        } else if self.session.current().borrow().is_none() {
            "the node's session has expired"
        } else if !self.storage.has_quorum() {
            "too few bookies are within reach"
        } else {
            return Ok(());
        };
        Err(Error::unavailable(fault))
    }

    pub fn load(&self) -> Load {
        let mut load = self.totals.describe();
        let disk = self.storage.disk_usage();
        (load.disk_free_bytes, load.disk_total_bytes) = (disk.free_bytes, disk.total_bytes);
        load.disk_full = disk.is_full;
        load.loaded_segments = self.loaded_count() as u64;
        load.max_loaded_segments = self.memory.loaded_segments() as u64;
        load
    }

    /// Those in force, with what is inherited from its namespace and this node's settings.
    pub fn policies_of(&self, topic: &Topic) -> Result<Policies> {
        Ok(self.catalog.policies_of(topic)?.or(self.settings.default_policies))
    }

    /// What the namespace stores, if it has a quota.
    pub fn stored_by(&self, namespace: &Namespace) -> u64 {
        self.stored_by_namespace.read().get(namespace.as_str()).copied().unwrap_or(0)
    }

    pub async fn locate(&self, segment: &SegmentKey) -> Result<LiveNode> {
        self.contact.refuse_if_isolated()?;
        with_quorum(self.ownership.locate(segment)).await
    }

    /// The way to the segment's owner for calls on behalf of `caller`, unless that is this node.
    pub async fn remote_owner(
        &self,
        segment: &SegmentKey,
        caller: &Caller,
    ) -> Result<Option<Channel>> {
        self.forwarding.channel_to(self.locate(segment).await?, caller)
    }

    /// The segment's task, started if need be. It takes ownership first; if it cannot, every call
    /// on the handle fails with the reason.
    pub fn segment(self: &Arc<Self>, key: &SegmentKey) -> Result<SegmentHandle> {
        let mut loaded = self.loaded.lock();
        if let Some(segment) = loaded.get(key).and_then(|known| known.upgrade(self)) {
            return Ok(segment);
        }
        self.refuse_if_stopping()?;
        self.moving.refuse(key)?;
        self.contact.refuse_if_isolated()?;
        let limit = self.memory.loaded_segments();
        if loaded.len() >= limit {
            return Err(Error::limit(format!(
                "the node has its limit of {limit} loaded topics and partitions ({})",
                quota::SETTING
            )));
        }
        let segment = SegmentHandle::start(self.clone(), key.clone());
        loaded.insert(key.clone(), segment.downgrade());
        self.loaded_peak.fetch_max(loaded.len(), Ordering::Relaxed);
        Ok(segment)
    }

    fn refuse_if_stopping(&self) -> Result<()> {
        match self.is_stopping.load(Ordering::Relaxed) {
            true => Err(Error::unavailable("the node is shutting down")),
            false => Ok(()),
        }
    }

    /// The segment's task, if it has one here.
    pub fn loaded_segment(self: &Arc<Self>, key: &SegmentKey) -> Option<SegmentHandle> {
        self.loaded.lock().get(key)?.upgrade(self)
    }

    /// The segments loaded as of now. One that is closed before its turn is left out.
    pub fn loaded_segments(self: &Arc<Self>) -> impl Iterator<Item = SegmentHandle> + use<> {
        let known: Vec<_> = self.loaded.lock().values().cloned().collect();
        let runtime = self.clone();
        known.into_iter().filter_map(move |known| known.upgrade(&runtime))
    }

    pub fn loaded_count(&self) -> usize {
        self.loaded.lock().len()
    }

    /// The most segments that a load has brought the count to since the last call.
    pub fn take_loaded_peak(&self) -> usize {
        self.loaded_peak.swap(0, Ordering::Relaxed)
    }

    /// Once this returns, every segment that will ever be loaded here is among those loaded.
    pub fn stop_loading(&self) {
        let _no_load_is_starting = self.loaded.lock();
        self.is_stopping.store(true, Ordering::Relaxed);
    }

    /// Called by a segment's task as it ends. By then another may have taken its place.
    fn forget_segment(&self, key: &SegmentKey, number: u64) {
        let mut loaded = self.loaded.lock();
        if loaded.get(key).is_some_and(|known| known.number == number) {
            loaded.remove(key);
            if loaded.len() < loaded.capacity() / 8 {
                loaded.shrink_to_fit();
            }
        }
    }

    fn is_read_ahead_scarce(&self) -> bool {
        self.read_ahead_bytes.available_permits() < 2 * FRAME_TARGET_BYTES
    }

    /// A number that this process has not used before.
    pub fn unique_number(&self) -> u64 {
        self.next_number.fetch_add(1, Ordering::Relaxed)
    }
}
