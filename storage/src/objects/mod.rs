//! Closed ledgers in an object store.
//!
//! An object holds one ledger, or a *pack* of small ones, and never changes. Its record in the
//! metadata is committed before its first byte is sent, and only a committed record that says so
//! lets it be deleted. No step needs the ledgers' logs to be open.

mod address;
pub mod backup;
mod cache;
mod claim;
mod client;
mod collector;
mod eviction;
mod format;
#[cfg(any(fuzzing, test))]
pub mod fuzz;
mod reading;
mod records;
#[cfg(any(feature = "simulation", test))]
pub mod simulated;
#[cfg(test)]
mod tests;
mod upload;
mod writer;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use geminga_proto::{Error, Result};

pub use address::{Access, Address};
pub use client::ObjectStore;
pub(crate) use collector::collect;
pub(crate) use records::release;
pub use upload::{Candidate, Pack};

use crate::Storage;
use cache::Cache;
use client::Client;

/// Random, so that a copy of the metadata cannot give out the name of another's object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ObjectId(pub u64);

impl ObjectId {
    fn parse(text: &str) -> Option<Self> {
        u64::from_str_radix(text, 16).ok().map(Self).filter(|id| id.to_string() == text)
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ObjectConfig {
    /// Between rounds of offloading, and of deleting.
    pub interval: Duration,
    /// How long a deleted ledger may stay in a pack, and an object without a record in the store.
    pub purge_after: Duration,
    /// The least that a read fetches.
    pub block_bytes: usize,
    /// Of an upload, and the most that one GET fetches. A ledger of this size is not packed.
    pub part_bytes: usize,
}

impl Default for ObjectConfig {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(10),
            purge_after: Duration::from_secs(24 * 3600),
            block_bytes: 256 << 10,
            part_bytes: 8 << 20,
        }
    }
}

/// This node's way to the cluster's objects.
pub struct Objects {
    client: Arc<Client>,
    cache: Cache,
    config: ObjectConfig,
}

impl Objects {
    pub fn new(
        store: ObjectStore,
        cluster: &str,
        config: ObjectConfig,
        cache_bytes: usize,
    ) -> Self {
        let client = Arc::new(Client::new(store, cluster));
        Self { cache: Cache::new(client.clone(), cache_bytes as u64), client, config }
    }

    /// From now on it finds the objects that a restore has left in another cluster's folder.
    pub(crate) fn follow(&self, metadata: &geminga_raft::Metadata) {
        _ = self.client.metadata.set(metadata.clone());
    }
}

/// For tidying up after work that was dropped. If the node is stopping, its session's end does as well.
fn in_background(work: impl Future<Output = ()> + Send + 'static) {
    _ = tokio::runtime::Handle::try_current().map(|runtime| runtime.spawn(work));
}

impl Storage {
    /// Fails unless this node has an object store.
    pub fn require_object_store(&self) -> Result<()> {
        self.required_objects().map(drop)
    }

    pub(crate) fn required_objects(&self) -> Result<&Objects> {
        self.objects().ok_or_else(|| {
            let node = self.metadata().me().member.node;
            Error::unsupported(format!("node {node} has no object store (object_store.url)"))
        })
    }
}
