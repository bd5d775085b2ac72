//! Tenants, namespaces, topics, schemas and transactions in the metadata.

mod clusters;
mod deletion;
mod grants;
mod import;
mod migration;
mod properties;
mod reshape;
mod room;
mod scalable;
mod schemas;
mod tenancy;
mod topic_limit;
mod topics;
pub mod transactions;
mod walk;
mod watchers;

use std::time::Duration;

use futures::FutureExt;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, ErrorKind, Result};
use geminga_raft::{Metadata, Stat, Txn};

pub use deletion::delete_topic;
pub use schemas::{StoredSchema, no_such_schema};
pub use tenancy::Witness;
pub use topic_limit::counts_as;
pub use walk::{is_bad_record, or_report};
pub use watchers::{KeyWatch, Watchers};

use crate::quota::Memory;

/// How long a request may wait for the metadata store.
const METADATA_TIMEOUT: Duration = Duration::from_secs(5);

/// Gives work that needs the metadata store's quorum a deadline.
pub async fn with_quorum<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(METADATA_TIMEOUT, work).await.unwrap_or_else(|_| {
        Err(Error::unavailable("the metadata store has no quorum; a majority of nodes must be up"))
    })
}

fn exists(what: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::AlreadyExists, format!("{what} already exists"))
}

/// Stores `record` at `key`, on the condition that the key still has that version.
fn replacing(key: String, version: u64, record: &impl Versioned) -> Txn {
    Txn::new().if_version(&key, version).put(key, record.to_stored())
}

#[derive(Clone)]
pub struct Catalog {
    pub metadata: Metadata,
    pub memory: Memory,
    pub transactions: transactions::Transactions,
    topic_counts: topic_limit::TopicCounts,
}

impl Catalog {
    pub fn new(metadata: Metadata, memory: Memory) -> Self {
        let transactions = transactions::Transactions::new(metadata.clone());
        Self { metadata, memory, transactions, topic_counts: Default::default() }
    }

    /// Makes the reads that follow linearizable.
    pub async fn catch_up(&self) -> Result<()> {
        with_quorum(self.metadata.catch_up().map(Ok)).await
    }

    pub fn read<R: Versioned>(&self, key: &str) -> Result<Option<(R, Stat)>> {
        let read =
            self.metadata.get(key).map(|stored| Ok((R::from_stored(&stored.value)?, stored.stat)));
        read.transpose().map_err(|error: Error| error.context(key))
    }

    /// What follows `prefix` in each key that starts with it.
    pub fn names_under(&self, prefix: &str) -> Vec<String> {
        self.metadata
            .list(prefix)
            .into_iter()
            .map(|(key, _)| key[prefix.len()..].to_owned())
            .collect()
    }

    /// Commits what `plan` makes of the current state, planning again after each conflict.
    async fn change(&self, plan: impl Fn() -> Result<Txn>) -> Result<()> {
        self.metadata.catch_up().await;
        while self.metadata.commit(plan()?).await?.is_err() {}
        Ok(())
    }
}
