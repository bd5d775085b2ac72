//! A topic's schema versions at the source, and their numbers here.

use std::collections::BTreeMap;

use geminga_proto::pulsar::{self, Command};
use geminga_proto::{Error, ErrorKind, Result, TopicName};

use super::connection::{Connection, refusal, unexpected};
use super::{Source, path_of};
use crate::broker::{Author, Broker};
use crate::cluster::remote::Rest;
use crate::model::SegmentKey;
use crate::model::records::Schema;

/// A producer can claim any number.
const MAX_KNOWN: usize = 10_000;

/// Oldest first.
pub async fn versions(rest: &Rest, topic: &TopicName) -> Result<Vec<u64>> {
    let body =
        rest.find(&format!("{}/schemas", path_of("schemas", &topic.with_partition(None)))).await?;
    let mut versions = Vec::from_iter(
        body["getSchemaResponses"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|it| it["version"].as_u64()),
    );
    versions.sort_unstable();
    Ok(versions)
}

/// `None` for a version that the source no longer has.
#[derive(Default)]
pub struct Schemas(BTreeMap<u64, Option<u64>>);

impl Schemas {
    pub async fn own_version(
        &mut self,
        broker: &Broker,
        source: &Source,
        key: &SegmentKey,
        version: u64,
    ) -> Result<Option<u64>> {
        if !self.0.contains_key(&version) {
            self.copy_all(broker, source, key, Some(version)).await?;
        }
        Ok(self.0.get(&version).copied().flatten())
    }

    /// In their order, so that the latest there is the latest here. The admin API shows some kinds in
    /// another form, so it gives only the numbers.
    pub async fn copy_all(
        &mut self,
        broker: &Broker,
        source: &Source,
        key: &SegmentKey,
        also: Option<u64>,
    ) -> Result<()> {
        if self.0.len() > MAX_KNOWN {
            self.0.clear();
        }
        let mut wanted = versions(&source.rest, key.name()).await?;
        wanted.extend(also.filter(|it| !wanted.contains(it)));
        wanted.retain(|it| !self.0.contains_key(it));
        if wanted.is_empty() {
            return Ok(());
        }
        let mut connection = Connection::to_owner_of(source, key.name()).await?;
        let topic = broker.catalog.topic_of(key)?;
        for version in wanted {
            let own = match fetch(&mut connection, key.name(), version).await {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                fetched => Some(broker.register_schema(&topic, &fetched?, Author::Import).await?),
            };
            self.0.insert(version, own);
        }
        Ok(())
    }
}

async fn fetch(connection: &mut Connection<'_>, topic: &TopicName, version: u64) -> Result<Schema> {
    let request = pulsar::GetSchema {
        request_id: version,
        topic: topic.to_string(),
        schema_version: Some(version.to_be_bytes().into()),
    };
    let schema = match connection.ask(Command::GetSchema(request)).await? {
        Command::GetSchemaResponse(it) if it.error.is_some() => {
            return Err(refusal(it.error, it.message()));
        }
        Command::GetSchemaResponse(it) => {
            it.schema.ok_or_else(|| Error::not_found("it has been deleted"))?
        }
        other => return Err(unexpected(other)),
    };
    let properties = schema.properties.into_iter().map(|it| (it.key, it.value)).collect();
    Ok(Schema {
        r#type: schema.r#type,
        name: schema.name,
        definition: schema.data,
        properties,
        ..Schema::default()
    })
}
