//! Admin calls on a topic's schemas, which its partitions share. The topic need not exist yet.

use geminga_proto::{Result, v1};

use super::{Admin, Schema, named, stub};

impl Admin {
    /// Lists the versions of a topic's schema, oldest first and without their definitions.
    pub async fn list_schemas(&self, topic: &str) -> Result<Vec<Schema>> {
        call!(self.list_schemas, named(topic)).map(|answer| answer.schemas)
    }

    /// Returns that version of a topic's schema or, with `None`, the latest.
    pub async fn schema(&self, topic: &str, version: Option<u64>) -> Result<Schema> {
        call!(self.get_schema, v1::GetSchemaRequest { topic: topic.into(), version })
    }

    /// Adds a version unless an equal one exists, and returns its number. The topic need not exist
    /// yet. It fails as `IncompatibleSchema` if the topic's policy does not let the schema follow
    /// the others.
    pub async fn upload_schema(&self, topic: &str, schema: Schema) -> Result<u64> {
        let request = v1::SchemaRequest { topic: topic.into(), schema: Some(schema) };
        call!(self.upload_schema, request).map(|answer| answer.version())
    }

    /// Fails as [`Self::upload_schema`] would, but adds nothing. It returns the number of an equal
    /// version, if there is one.
    pub async fn check_schema(&self, topic: &str, schema: Schema) -> Result<Option<u64>> {
        let request = v1::SchemaRequest { topic: topic.into(), schema: Some(schema) };
        call!(self.check_schema, request).map(|answer| answer.version)
    }

    /// Deletes every version. Clients can then no longer look up those that stored messages name.
    pub async fn delete_schemas(&self, topic: &str) -> Result<()> {
        call!(self.delete_schemas, named(topic)).map(drop)
    }
}
