//! The broker core: which segments this node serves. Front ends translate, and call this.

mod admin;
mod cache;
mod catalog;
mod contact;
mod fair_budget;
mod group;
mod handover;
mod lifecycle;
mod namespace_lists;
mod ownership;
mod permissions;
mod removal;
mod schemas;
mod slots;
mod watchers;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use futures::FutureExt;
use geminga_proto::transport::{Channel, Dialer};
use geminga_proto::{Domain, Error, ErrorKind, Result, TopicName, v1};
use geminga_raft::{Metadata, NodeId, Session};
use geminga_storage::Storage;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

pub use admin::{Admin, FORWARDED_HEADER};
pub use cache::Cache;
pub use catalog::{Catalog, SegmentKey, Topic, is_ledger_key};
pub use contact::{Contact, watch_contact};
pub use fair_budget::{FairBudget, Taken, TopicShare};
pub use group::Membership;
pub use handover::rebalance;
pub use lifecycle::{close_idle_segments, sweep_closed_segments, trim_heap_after_closes};
pub use ownership::{Claim, LiveNode, Ownership};
pub use permissions::Need;
pub use slots::{Slot, Slots};
pub use watchers::Watchers;

use crate::auth::{Authenticator, Caller};
use crate::memory::{self, Memory, Workers};
use crate::records::NodeInfo;
use crate::segment::{SegmentHandle, Totals, WeakHandle};
use crate::settings::Settings;

/// The bytes of entries that may await their quorum, over all segments. Producers wait beyond it.
pub const UNCONFIRMED_BYTES: usize = 48 << 20;
/// How long a request may wait for the metadata store.
const METADATA_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Broker {
    pub settings: Settings,
    pub auth: Arc<Authenticator>,
    /// For other nodes' client ports.
    pub dialer: Dialer,
    pub producer_slots: Slots,
    pub consumer_slots: Slots,
    /// This node's addresses.
    pub info: NodeInfo,
    pub metadata: Metadata,
    pub storage: Storage,
    pub catalog: Catalog,
    pub ownership: Ownership,
    pub session: Session,
    pub cache: Cache,
    pub totals: Totals,
    pub watchers: Watchers,
    pub contact: Contact,
    pub unconfirmed_bytes: FairBudget,
    /// For stored entries that have been read before their consumers ask for them.
    pub read_ahead_bytes: Arc<Semaphore>,
    pub memory: Memory,
    pub workers: Workers,
    schema_fingerprints: schemas::Fingerprints,
    loaded: Mutex<HashMap<SegmentKey, WeakHandle>>,
    /// It loads no more segments.
    is_stopping: AtomicBool,
    next_number: AtomicU64,
    /// To other nodes' gRPC ports, for forwarding.
    channels: Mutex<HashMap<NodeId, (String, tonic::transport::Channel)>>,
}

impl Broker {
    pub fn new(
        settings: Settings,
        auth: Arc<Authenticator>,
        dialer: Dialer,
        info: NodeInfo,

        catalog: Catalog,
        storage: Storage,
        session: Session,
    ) -> std::io::Result<Self> {
        let Catalog(metadata, memory) = catalog.clone();
        Ok(Self {
            catalog,
            memory,
            workers: Workers::start(memory)?,
            schema_fingerprints: Default::default(),
            read_ahead_bytes: Arc::new(Semaphore::new(memory.read_ahead_bytes())),
            ownership: Ownership { metadata: metadata.clone(), storage: storage.clone() },
            cache: Cache::new(settings.cache_bytes),
            totals: Totals::new(),
            unconfirmed_bytes: FairBudget::new(UNCONFIRMED_BYTES),
            loaded: Mutex::default(),
            is_stopping: AtomicBool::new(false),
            next_number: AtomicU64::new(0),
            watchers: Watchers::default(),
            contact: Contact::default(),
            channels: Mutex::default(),
            producer_slots: Slots::new("producers", settings.limits.producers),
            consumer_slots: Slots::new("consumers", settings.limits.consumers),
            auth,
            dialer,
            info,
            settings,
            metadata,
            storage,
            session,
        })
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

    /// Makes the reads that follow linearizable.
    pub async fn catch_up(&self) -> Result<()> {
        with_quorum(self.metadata.catch_up().map(Ok)).await
    }

    /// For clients of Pulsar's protocol, which cannot follow a layout.
    pub fn refuse_if_scalable(&self, name: &TopicName) -> Result<()> {
        match self.catalog.cached(&name.with_partition(None))? {
            Some(topic) if topic.is_scalable() => Err(migrated(&topic.name)),
            _ if name.domain() == Domain::Scalable => {
                Err(Error::unsupported("topic:// topics need the SDK or gRPC"))
            }
            _ => Ok(()),
        }
    }

    /// The topic for such a client, created with `may_create` if this is its first use.
    pub async fn open_legacy_topic(&self, name: &TopicName, may_create: bool) -> Result<Topic> {
        self.refuse_if_scalable(name)?;
        let found = if may_create {
            self.open_topic(name).await
        } else {
            with_quorum(self.catalog.find(name)).await
        };
        self.refuse_if_scalable(name)?;
        let topic = found?;
        with_quorum(self.catalog.clear_lapsed_migration(&topic)).await.map(|()| topic)
    }

    /// The topic, created if this is its first use.
    pub async fn open_topic(&self, name: &TopicName) -> Result<Topic> {
        with_quorum(self.catalog.find_or_create(name)).await
    }

    /// The topic, unless `topic_id` is set and says that it is another of the same name.
    pub async fn find_topic(&self, name: &TopicName, topic_id: u64) -> Result<Topic> {
        let is_wanted = |topic: &Topic| topic_id == 0 || topic.stat.created == topic_id;
        if let Some(topic) = self.catalog.cached(name)?.filter(is_wanted) {
            return Ok(topic);
        }
        let topic = with_quorum(self.catalog.current(name)).await?;
        Some(topic).filter(is_wanted).ok_or_else(|| Error::not_found(format!("{name} was deleted")))
    }

    pub async fn find_segment(&self, name: &v1::SegmentName) -> Result<SegmentKey> {
        let topic = name.topic.parse()?;
        match self.find_topic(&topic, name.topic_id).await?.segment(name.segment) {
            // The topic may have grown, and this replica not know it yet.
            Err(_) => with_quorum(self.catalog.current(&topic)).await?.segment(name.segment),
            found => found,
        }
    }

    /// The topic, or `None` if it does not exist but its first use would create it.
    async fn find_or_creatable(&self, name: &TopicName) -> Result<Option<Topic>> {
        match with_quorum(self.catalog.find(name)).await {
            Err(error) if error.kind() == ErrorKind::NotFound && name.partition().is_none() => {
                self.catalog.namespace_policies(name.namespace()).map(|_| None)
            }
            found => found.map(Some),
        }
    }

    /// 0 for a plain topic and, with `may_create`, for one that does not exist yet.
    pub async fn partition_count(&self, name: &TopicName, may_create: bool) -> Result<u32> {
        // A client that was told too few would never read the rest.
        if self.metadata.leader().is_some() {
            self.catch_up().await?;
        }
        self.refuse_if_scalable(name)?;
        match self.find_or_creatable(name).await? {
            None if !may_create => Err(Error::not_found(format!("{name} does not exist"))),
            topic => Ok(topic.map_or(0, |topic| topic.partitions())),
        }
    }

    /// The node that serves a plain topic or a partition, or will once it is created.
    pub async fn look_up(&self, name: &TopicName) -> Result<LiveNode> {
        let topic_id = match self.find_or_creatable(name).await {
            // A client that failed here would keep trying. Its attachment is refused for good instead.
            Err(_) if self.refuse_if_scalable(name).is_err() => 0,
            found => found?.map_or(0, |topic| topic.stat.created),
        };
        self.locate(&SegmentKey::new(name.clone(), topic_id)).await
    }

    /// The way to the segment's owner for calls on behalf of `caller`, unless that is this node.
    pub async fn remote_owner(
        &self,
        segment: &SegmentKey,
        caller: &Caller,
    ) -> Result<Option<Channel>> {
        self.channel_to(self.locate(segment).await?, caller)
    }

    /// `None` for this node.
    fn channel_to(
        &self,
        LiveNode { session, info, .. }: LiveNode,
        caller: &Caller,
    ) -> Result<Option<Channel>> {
        if session.node == self.metadata.me().member.node {
            return Ok(None);
        }
        let mut channels = self.channels.lock();
        if channels.get(&session.node).is_none_or(|(address, _)| *address != info.grpc_address) {
            let channel = self.dialer.channel(&info.grpc_address)?;
            channels.insert(session.node, (info.grpc_address, channel));
        }
        Ok(channels
            .get(&session.node)
            .map(|(_, channel)| self.auth.bearer_for(caller).on(channel.clone())))
    }

    pub async fn locate(&self, segment: &SegmentKey) -> Result<LiveNode> {
        self.refuse_if_isolated()?;
        with_quorum(self.ownership.locate(segment)).await
    }

    /// The segment's task, started if need be. It takes ownership first; if it cannot, every call
    /// on the handle fails with the reason.
    pub fn segment(self: &Arc<Self>, key: &SegmentKey) -> Result<SegmentHandle> {
        let mut loaded = self.loaded.lock();

        if let Some(segment) = loaded.get(key).and_then(|known| known.upgrade(self)) {
            return Ok(segment);
        }
        if self.is_stopping.load(Ordering::Relaxed) {
            return Err(Error::unavailable("the node is shutting down"));
        }
        self.refuse_if_isolated()?;
        let limit = self.memory.loaded_segments();
        if loaded.len() >= limit {
            return Err(Error::busy(format!(
                "the node has its limit of {limit} loaded topics and partitions ({})",
                memory::SETTING
            )));
        }
        let segment = SegmentHandle::start(self.clone(), key.clone());
        loaded.insert(key.clone(), segment.downgrade());
        Ok(segment)
    }

    /// The segment's task, if it has one here.
    fn loaded_segment(self: &Arc<Self>, key: &SegmentKey) -> Option<SegmentHandle> {
        self.loaded.lock().get(key)?.upgrade(self)
    }

    /// The segments loaded as of now. One that is closed before its turn is left out.
    pub fn loaded_segments(self: &Arc<Self>) -> impl Iterator<Item = SegmentHandle> + use<> {
        let known: Vec<_> = self.loaded.lock().values().cloned().collect();
        let broker = self.clone();
        known.into_iter().filter_map(move |known| known.upgrade(&broker))
    }

    /// Called by a segment's task as it ends. By then another may have taken its place.
    pub fn forget_segment(&self, key: &SegmentKey, is_callers: impl Fn(&WeakHandle) -> bool) {
        let mut loaded = self.loaded.lock();
        if loaded.get(key).is_some_and(is_callers) {
            loaded.remove(key);
            if loaded.len() < loaded.capacity() / 8 {
                loaded.shrink_to_fit();
            }
        }
    }

    /// A number that this process has not used before.
    pub fn unique_number(&self) -> u64 {
        self.next_number.fetch_add(1, Ordering::Relaxed)
    }

    pub async fn record_metrics(&self) {
        self.totals.record_metrics();
        self.workers.record_metrics();
        if let Ok(count) = self.storage.under_replicated_on_record().await {
            let count = count + self.storage.under_replicated_here();
            metrics::gauge!("geminga_under_replicated_ledgers").set(count as f64);
        }
        let disk = self.storage.disk_usage();
        metrics::gauge!("geminga_disk_free_bytes").set(disk.free_bytes as f64);
        metrics::gauge!("geminga_disk_total_bytes").set(disk.total_bytes as f64);
        metrics::gauge!("geminga_disk_full").set(u8::from(disk.is_full));
        metrics::gauge!("geminga_ready").set(u8::from(self.readiness().is_ok()));
        let loaded = self.loaded.lock().len();
        let unconfirmed = self.unconfirmed_bytes.used();
        metrics::gauge!("geminga_loaded_topics").set(loaded as f64);
        metrics::gauge!("geminga_cache_bytes").set(self.cache.bytes() as f64);
        metrics::gauge!("geminga_unconfirmed_bytes").set(unconfirmed as f64);
    }
}

pub fn migrated(name: &TopicName) -> Error {
    let name = name.with_partition(None).with_domain(Domain::Scalable);
    Error::new(
        ErrorKind::TopicMigrated,
        format!("TopicMigrated: it is the scalable topic {name}, which needs the SDK or gRPC"),
    )
}

/// Gives work that needs the metadata store's quorum a deadline.
pub async fn with_quorum<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(METADATA_TIMEOUT, work).await.unwrap_or_else(|_| {
        Err(Error::unavailable("the metadata store has no quorum; a majority of nodes must be up"))
    })
}
