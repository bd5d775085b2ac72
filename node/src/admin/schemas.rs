//! Admin calls on a topic's schemas.

use geminga_proto::transport::MAX_MESSAGE_SIZE_LIMIT;
use geminga_proto::v1::policies::SchemaCompatibility;
use geminga_proto::{Error, ErrorKind, Result, TopicName, v1};

use super::Admin;
use crate::broker::{Author, Need, check_schema_size, schema_forms};
use crate::catalog::{StoredSchema, no_such_schema, with_quorum};
use crate::model::{Topic, records};
use crate::quota::Payer;

/// The memory that converting a definition may take, for each of its bytes.
const GROWTH: usize = 100;

impl Admin {
    pub async fn list_schemas(&self, request: v1::TopicRequest) -> Result<v1::Schemas> {
        let mut schemas = Vec::new();
        for stored in self.stored_schemas(&request.topic.parse()?).await? {
            let r#type = schema_forms::type_name(&stored.decode()?);
            schemas.push(numbered(v1::Schema::new(r#type, ""), &stored));
            tokio::task::consume_budget().await;
        }
        Ok(v1::Schemas { schemas })
    }

    /// The same, with their definitions.
    pub async fn get_all_schemas(&self, topic: &TopicName) -> Result<Vec<v1::Schema>> {
        let mut schemas = Vec::new();
        let mut bytes = 0;
        for stored in self.stored_schemas(topic).await? {
            let schema = self.describe_schema(topic, stored).await?;
            bytes += prost::Message::encoded_len(&schema);
            if bytes > MAX_MESSAGE_SIZE_LIMIT {
                return Err(Error::invalid(format!(
                    "the versions come to over {MAX_MESSAGE_SIZE_LIMIT} bytes; get them one by one"
                )));
            }
            schemas.push(schema);
        }
        Ok(schemas)
    }

    pub async fn get_schema(&self, request: v1::GetSchemaRequest) -> Result<v1::Schema> {
        let name = request.topic.parse()?;
        let topic = self.schema_holder(&name).await?.ok_or_else(|| no_such_schema(&name))?;
        self.describe_schema(&name, self.catalog().schema(&topic, request.version)?).await
    }

    /// A role that may only produce can add what its producers could.
    pub async fn upload_schema(&self, request: v1::SchemaRequest) -> Result<v1::SchemaVersion> {
        let name = request.topic.parse::<TopicName>()?.with_partition(None);
        self.require(Need::Produce(name.clone())).await?;
        let schema = self.valid_schema(&name, request.schema).await?;
        let is_admin = self.require(Need::admin_of(name.clone())).await.is_ok();
        let topic = match self.schema_holder(&name).await? {
            Some(topic) => topic,
            None if is_admin => with_quorum(self.catalog().reserve_for_schemas(&name)).await?,
            None => self.broker.open_topic(&name).await?,
        };
        let author = if is_admin { Author::Admin } else { Author::Client };
        Ok(v1::SchemaVersion {
            version: Some(self.broker.register_schema(&topic, &schema, author).await?),
        })
    }

    pub async fn check_schema(&self, request: v1::SchemaRequest) -> Result<v1::SchemaVersion> {
        let name = request.topic.parse()?;
        let topic = self.schema_holder(&name).await?;
        let schema = self.valid_schema(&name, request.schema).await?;
        let Some(topic) = topic else { return Ok(v1::SchemaVersion::default()) };
        Ok(v1::SchemaVersion { version: self.broker.check_schema(&topic, &schema).await? })
    }

    /// The version of an equal schema.
    pub async fn find_schema(&self, request: v1::SchemaRequest) -> Result<Option<u64>> {
        let name = request.topic.parse()?;
        let topic = self.schema_holder(&name).await?;
        let schema = self.valid_schema(&name, request.schema).await?;
        let Some(topic) = topic else { return Ok(None) };
        self.broker.find_schema(&topic, &schema).await
    }

    pub async fn schema_rule(&self, name: &TopicName) -> Result<SchemaCompatibility> {
        let own = self
            .schema_holder(name)
            .await?
            .and_then(|topic| topic.record.policies)
            .unwrap_or_default();
        let inherited = self
            .catalog()
            .namespace_policies(name.namespace())?
            .or(self.broker.settings.default_policies);
        Ok(own.or(inherited).schema_compatibility())
    }

    pub async fn delete_schemas(&self, request: v1::TopicRequest) -> Result<v1::SchemaVersion> {
        self.require(Need::admin_of(request.topic.parse()?)).await?;
        let version = with_quorum(self.catalog().delete_schemas(&request.topic.parse()?)).await?;
        Ok(v1::SchemaVersion { version })
    }

    async fn schema_holder(&self, name: &TopicName) -> Result<Option<Topic>> {
        self.require(Need::Look(name.clone())).await?;
        self.current_catalog().await?.schema_holder(name)
    }

    async fn stored_schemas(&self, name: &TopicName) -> Result<Vec<StoredSchema>> {
        let topic = self.schema_holder(name).await?;
        Ok(topic.map(|topic| self.catalog().schema_versions(&topic).stored).unwrap_or_default())
    }

    async fn describe_schema(&self, topic: &TopicName, stored: StoredSchema) -> Result<v1::Schema> {
        let schema = stored.decode()?;
        let bytes = GROWTH * schema.definition.len();
        let convert = move || Ok(numbered(schema_forms::to_text(schema), &stored));
        self.broker.workers.run(&Payer::from(topic), bytes, convert).await
    }

    /// A schema that is not valid is an invalid argument. "Incompatible" is kept for a valid one that
    /// does not suit the topic.
    async fn valid_schema(
        &self,
        topic: &TopicName,
        given: Option<v1::Schema>,
    ) -> Result<records::Schema> {
        let given = given.unwrap_or_default();
        let name = topic.local().to_owned();
        let check = async {
            check_schema_size(&given)?;
            let bytes = GROWTH * given.definition.len();
            let convert = move || schema_forms::from_text(&name, given);
            let schema = self.broker.workers.run(&Payer::from(topic), bytes, convert).await?;
            self.broker.check_validity(topic, &schema).await.map(|()| schema)
        };
        check.await.map_err(|error| match error.kind() {
            ErrorKind::IncompatibleSchema => Error::invalid(error.to_string()),
            _ => error,
        })
    }
}

fn numbered(mut schema: v1::Schema, stored: &StoredSchema) -> v1::Schema {
    (schema.version, schema.creation_time) = (stored.version, stored.creation_time());
    schema
}
