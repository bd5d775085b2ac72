//! Stores a topic's schema versions, which its partitions share.
//!
//! Schemas may be uploaded before their topic exists. Its key then holds a *reserved* record, which
//! is no topic to anyone else, and which the topic replaces without changing the key's id.

use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result, TopicName};
use geminga_raft::{FeatureLevel, Record, Txn};

use super::{Catalog, delete_topic};
use crate::model::keys::{Key, TopicPart};
use crate::model::records::{self, Schema};
use crate::model::{Topic, ignore_existing, missing};

#[derive(Clone)]
pub struct StoredSchema {
    pub version: u64,
    record: Record,
}

#[derive(Default)]
pub struct SchemaVersions {
    /// Oldest first.
    pub stored: Vec<StoredSchema>,
    /// The number that the next one gets.
    pub next: u64,
    topic_version: u64,
}

impl StoredSchema {
    pub fn decode(&self) -> Result<Schema> {
        Schema::from_stored(&self.record.value)
    }

    pub fn is_aside(&self) -> bool {
        self.decode().is_ok_and(|it| it.is_aside)
    }

    pub fn bytes(&self) -> &bytes::Bytes {
        &self.record.value
    }

    pub fn creation_time(&self) -> u64 {
        self.record.stat.ctime
    }
}

/// The marker that takes the place of deleted versions, so that their numbers are not used again.
fn deletion() -> bytes::Bytes {
    Schema { is_deletion: true, ..Schema::default() }.to_stored()
}

impl Catalog {
    pub fn schema_versions(&self, topic: &Topic) -> SchemaVersions {
        let topic_version = self.metadata.get(&topic.key()).map_or(0, |it| it.stat.version);
        let mut versions = SchemaVersions { topic_version, ..Default::default() };
        let deletion = deletion();
        for (key, record) in self.metadata.list(&topic.schemas_prefix()) {
            if let Some(Key::OfTopic(_, TopicPart::Schema(version))) = Key::parse(&key) {
                versions.next = version + 1;
                if record.value != deletion {
                    versions.stored.push(StoredSchema { version, record });
                }
            }
        }
        versions
    }

    pub fn has_schema(&self, topic: &Topic) -> bool {
        // Only the oldest can be a deletion.
        let oldest = self.metadata.list_page(&topic.schemas_prefix(), "", 2);
        oldest.iter().any(|(_, record)| record.value != deletion())
    }

    /// That version or, with `None`, the latest that is not aside, by the local replica.
    pub fn schema(&self, topic: &Topic, version: Option<u64>) -> Result<StoredSchema> {
        let mut stored = self.schema_versions(topic).stored.into_iter();
        let found = stored
            .rfind(|it| version.map_or_else(|| !it.is_aside(), |version| version == it.version));
        found.ok_or_else(|| no_such_schema(&topic.name))
    }

    /// The whole topic that has the name's schemas, which may be only reserved.
    pub fn schema_holder(&self, name: &TopicName) -> Result<Option<Topic>> {
        let name = name.with_partition(None);
        self.namespace_stat(name.namespace())?;
        if let Some(topic) = self.cached(&name)? {
            return Ok(Some(topic));
        }
        let reserved = self.read(&Key::topic(&name).to_string())?;
        Ok(reserved.map(|(record, stat)| Topic { name, record, stat }))
    }

    /// The same, reserved now if there is none.
    pub async fn reserve_for_schemas(&self, name: &TopicName) -> Result<Topic> {
        if self.schema_holder(name)?.is_none() {
            self.metadata
                .require_level(FeatureLevel::V2, "a schema for a topic that does not exist")?;
            let record = records::Topic { is_reserved: true, ..Default::default() };
            ignore_existing(self.create_as(&name.with_partition(None), record).await)?;
        }
        self.schema_holder(name)?.ok_or_else(|| missing(name))
    }

    /// Does nothing unless `versions` are still all that the topic has.
    pub async fn add_schema(
        &self,
        topic: &Topic,
        versions: &SchemaVersions,
        schema: &Schema,
    ) -> Result<()> {
        self.check_room()?;
        let txn =
            extending(topic, versions).put(topic.schema_key(versions.next), schema.to_stored());
        _ = self.metadata.commit(txn).await?;
        let is_there =
            self.metadata.get(&topic.key()).is_some_and(|it| it.stat.created == topic.stat.created);
        is_there.then_some(()).ok_or_else(|| missing(&topic.name))
    }

    /// Returns the number that the deletion has taken, if there was anything to delete.
    pub async fn delete_schemas(&self, name: &TopicName) -> Result<Option<u64>> {
        self.metadata.catch_up().await;
        loop {
            let Some(topic) = self.schema_holder(name)? else { return Ok(None) };
            let versions = self.schema_versions(&topic);
            let txn = if topic.record.is_reserved {
                let unchanged = Txn::new().if_version(topic.key(), topic.stat.version);
                delete_topic(unchanged, &topic.key(), topic.home())
            } else if versions.stored.is_empty() {
                return Ok(None);
            } else {
                // An older node takes a version's place in the list for its number.
                self.metadata.require_level(FeatureLevel::V2, "deleting schemas")?;
                let keys = self.metadata.list(&topic.schemas_prefix());
                let txn = keys
                    .iter()
                    .fold(extending(&topic, &versions), |txn, (key, _)| txn.delete(&**key));
                txn.put(topic.schema_key(versions.next), deletion()).touch(topic.key())
            };
            if self.metadata.commit(txn).await?.is_ok() {
                return Ok(Some(versions.next));
            }
        }
    }
}

/// The conditions for writing the next number. That it is free proves little, since a deletion
/// frees all but its own; so a deletion also raises the topic's version.
fn extending(topic: &Topic, versions: &SchemaVersions) -> Txn {
    Txn::new()
        .if_created(topic.key(), topic.stat.created)
        .if_version(topic.key(), versions.topic_version)
        .if_absent(topic.schema_key(versions.next))
}

pub fn no_such_schema(name: &TopicName) -> Error {
    Error::not_found(format!("{name} has no such schema"))
}
