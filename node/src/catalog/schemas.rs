//! Stores a topic's schema versions, which its partitions share.

use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result};
use geminga_raft::{Record, Txn};

use super::Catalog;
use crate::model::records::Schema;
use crate::model::{Topic, missing};

impl Catalog {
    /// Oldest first, and not decoded. A version's number is its index.
    pub fn schema_versions(&self, topic: &Topic) -> Vec<Record> {
        self.metadata.list(&topic.schemas_prefix()).into_iter().map(|(_, record)| record).collect()
    }

    /// That version or, with `None`, the latest.
    pub async fn schema(&self, topic: &Topic, version: Option<u64>) -> Result<(u64, Schema)> {
        self.metadata.catch_up().await;
        let versions = self.schema_versions(topic);
        let version = version.unwrap_or(versions.len().saturating_sub(1) as u64);
        let stored = versions.get(version as usize);
        let stored =
            stored.ok_or_else(|| Error::not_found(format!("{} has no such schema", topic.name)))?;
        Ok((version, Schema::from_stored(&stored.value)?))
    }

    /// Does nothing if another schema has taken that number meanwhile.
    pub async fn add_schema(&self, topic: &Topic, version: usize, schema: &Schema) -> Result<()> {
        self.check_room()?;
        let key = topic.schema_key(version as u64);
        let txn = Txn::new()
            .if_created(topic.key(), topic.stat.created)
            .if_absent(&key)
            .put(&key, schema.to_stored());
        match self.metadata.commit(txn).await? {
            Err(conflict) if conflict.key != key => Err(missing(&topic.name)),
            _ => Ok(()),
        }
    }
}
