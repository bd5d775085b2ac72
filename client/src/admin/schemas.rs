//! Admin calls on a topic's schemas, which its partitions share. The topic need not exist yet.

use geminga_proto::{Result, v1};

use super::{Admin, Schema, named, stub};

impl Admin {
    /// Oldest first, and without their definitions.
    pub async fn list_schemas(&self, topic: &str) -> Result<Vec<Schema>> {
        call!(self.list_schemas, named(topic)).map(|answer| answer.schemas)
    }

    /// That version or, with `None`, the latest.
    pub async fn schema(&self, topic: &str, version: Option<u64>) -> Result<Schema> {
        call!(self.get_schema, v1::GetSchemaRequest { topic: topic.into(), version })
    }

    /// Returns the number of an equal version, or else of a new one. Fails as `IncompatibleSchema`
    /// if the topic's policy does not let it follow the others.
    pub async fn upload_schema(&self, topic: &str, schema: Schema) -> Result<u64> {
        let request = v1::SchemaRequest { topic: topic.into(), schema: Some(schema) };
        call!(self.upload_schema, request).map(|answer| answer.version())
    }

    /// Fails as an upload would, and adds nothing. Returns the equal version, if there is one.
    pub async fn check_schema(&self, topic: &str, schema: Schema) -> Result<Option<u64>> {
        let request = v1::SchemaRequest { topic: topic.into(), schema: Some(schema) };
        call!(self.check_schema, request).map(|answer| answer.version)
    }

    /// Deletes every version. Clients can then no longer look up those that stored messages name.
    pub async fn delete_schemas(&self, topic: &str) -> Result<()> {
        call!(self.delete_schemas, named(topic)).map(drop)
    }
}
