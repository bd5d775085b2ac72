//! What front ends call to publish and consume. They only translate, and hold no rules.

mod addressing;
mod audit_log;
mod chunked_delivery;
mod classic;
mod closed_census;
mod consumer;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod intake;
mod membership;
mod namespace_lists;
mod on_behalf;
mod permissions;
mod producer;
mod schemas;
mod subscribing;
mod topic_lists;
mod topics;
mod transactions;
mod under_replication;

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_client::Client;
use geminga_proto::v1::import_status::Partition;
use geminga_proto::{Error, Result};
use parking_lot::Mutex;

pub use addressing::Opened;
pub use classic::{Facade, Forwarder, Gatherer, Links};
pub use consumer::{Consumer, Event};
pub use intake::Intake;
pub use membership::{Membership, Presence};
pub use on_behalf::{ITEM_BYTES, Unreceipted};
pub use permissions::Need;
pub use producer::{Accepted, Producer};
pub use schemas::{Author, check_size as check_schema_size, forms as schema_forms};
pub use topic_lists::{Pattern, TopicList};
pub use transactions::is_coordinator_topic;

use crate::auth::Authenticator;
use crate::cluster::Forwarding;
use crate::quota::{FairBudget, Slots, TopicShare};
use crate::runtime::Runtime;
use crate::services;

/// The bytes of entries that may await their quorum, over all segments. Producers wait beyond it.
const UNCONFIRMED_BYTES: usize = 48 << 20;
/// The same for classic producers' entries, which the node keeps until their owners have answered.
const FORWARDED_BYTES: usize = 24 << 20;
/// The same for plain messages, which the node's own client carries to their owners.
const UNRECEIPTED_BYTES: usize = 48 << 20;
/// What an entry costs beyond its own bytes while it awaits its quorum.
pub const ENTRY_OVERHEAD: usize = 384;
/// How long a producer or consumer waits for a load and for its own attachment.
const ATTACH_TIMEOUT: Duration = Duration::from_secs(15);

/// The runtime, with what only clients need on top.
pub struct Broker {
    pub runtime: Arc<Runtime>,
    pub auth: Arc<Authenticator>,
    pub closed_census: closed_census::ClosedCensus,
    /// What this node's followers of an import report, by the partition's name. An import has a bounded
    /// number of them.
    pub imports: Mutex<BTreeMap<String, Partition>>,
    /// For copies, which may wait long for their owners.
    for_copies: Forwarding,
    producer_slots: Slots,
    consumer_slots: Slots,
    unconfirmed_bytes: FairBudget,
    forwarded_bytes: FairBudget,
    unreceipted_bytes: FairBudget,
    client: Client,
    creations: subscribing::Creations,
    schema_fingerprints: schemas::Fingerprints,
    under_replication: under_replication::UnderReplication,
}

impl Deref for Broker {
    type Target = Arc<Runtime>;

    fn deref(&self) -> &Arc<Runtime> {
        &self.runtime
    }
}

impl Broker {
    /// `client` is the node's own. It must have no memory limit, which one held topic would reach for all.
    pub fn new(runtime: Arc<Runtime>, auth: Arc<Authenticator>, client: Client) -> Self {
        let limits = runtime.settings.limits;
        Self {
            for_copies: runtime.forwarding.apart(),
            imports: Default::default(),
            runtime,
            auth,
            producer_slots: Slots::new("producers", limits.producers),
            consumer_slots: Slots::new("consumers", limits.consumers),
            unconfirmed_bytes: FairBudget::new(UNCONFIRMED_BYTES),
            forwarded_bytes: FairBudget::new(FORWARDED_BYTES),
            unreceipted_bytes: FairBudget::new(UNRECEIPTED_BYTES),
            client,
            closed_census: Default::default(),
            creations: Default::default(),
            schema_fingerprints: Default::default(),
            under_replication: Default::default(),
        }
    }

    /// Each is to run for as long as the node does.
    pub fn background_tasks(
        self: &Arc<Self>,
    ) -> impl Iterator<Item = BoxFuture<'static, ()>> + use<> {
        services::all(&self.runtime)
            .into_iter()
            .chain([self.runtime.clone().run().boxed(), audit_log::keep(self.clone()).boxed()])
    }

    /// A topic's part of the room for entries that await their quorum.
    pub fn unconfirmed_share(&self, topic_id: u64) -> TopicShare {
        self.unconfirmed_bytes.share_of(topic_id)
    }

    pub async fn record_metrics(&self) {
        self.totals.record_metrics();
        self.workers.record_metrics();
        self.auth.audit.record_metrics();
        self.under_replication.record(&self.storage).await;
        let disk = self.storage.disk_usage();
        metrics::gauge!("geminga_disk_free_bytes").set(disk.free_bytes as f64);
        metrics::gauge!("geminga_disk_total_bytes").set(disk.total_bytes as f64);
        metrics::gauge!("geminga_disk_full").set(u8::from(disk.is_full));
        metrics::gauge!("geminga_ready").set(u8::from(self.readiness().is_ok()));
        metrics::gauge!("geminga_loaded_topics").set(self.loaded_count() as f64);
        metrics::gauge!("geminga_metadata_bytes").set(self.metadata.size().packed as f64);
        metrics::gauge!("geminga_metadata_fullness").set(self.catalog.fullness());
        metrics::gauge!("geminga_cache_bytes").set(self.cache.bytes() as f64);
        metrics::gauge!("geminga_unconfirmed_bytes").set(self.unconfirmed_bytes.used() as f64);
        metrics::gauge!("geminga_classic_forwarded_bytes").set(self.forwarded_bytes.used() as f64);
    }
}

async fn attached_in_time<T>(attach: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(ATTACH_TIMEOUT, attach).await.unwrap_or_else(|_| {
        Err(Error::unavailable("the topic did not load in time; a majority of nodes must be up"))
    })
}
