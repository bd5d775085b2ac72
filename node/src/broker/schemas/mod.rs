//! Admits producers' and consumers' schemas to a topic, whose partitions share its versions.

mod cost;
mod fingerprints;
mod readability;
mod rules;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use geminga_proto::v1::policies::SchemaCompatibility as Rule;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, ErrorKind, Result};
use geminga_raft::Record;

use super::Broker;
use crate::catalog::with_quorum;
use crate::model::Topic;
use crate::model::records::Schema;
use crate::quota::Payer;
pub use fingerprints::Fingerprints;
use rules::{Check, Fingerprint, json_bytes};

const MAX_SCHEMA_BYTES: usize = 256 << 10;
const MAX_VERSIONS: usize = 1000;

fn incompatible(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::IncompatibleSchema, format!("the schema is not accepted: {cause}"))
}

fn check_size(schema: &Schema) -> Result<()> {
    match prost::Message::encoded_len(schema) {
        0..=MAX_SCHEMA_BYTES => Ok(()),
        _ => Err(incompatible(format!("a schema may have at most {MAX_SCHEMA_BYTES} bytes"))),
    }
}

fn latest_of(versions: &[Record]) -> Result<Option<Schema>> {
    versions.last().map(|stored| Schema::from_stored(&stored.value)).transpose()
}

impl Broker {
    /// For a producer: the version of an equal schema, or else a new one.
    pub async fn register_schema(&self, topic: &Topic, schema: &Schema) -> Result<u64> {
        check_size(schema)?;
        let fingerprint = self.fingerprint(topic, schema.clone()).await?;
        let mut is_current = false;
        loop {
            let versions = self.catalog.schema_versions(topic);
            if let Some(version) = self.find_version(topic, &versions, fingerprint).await? {
                return Ok(version as u64);
            }
            if !std::mem::replace(&mut is_current, true) {
                self.catalog.catch_up().await?;
                continue;
            }
            if versions.len() >= MAX_VERSIONS {
                return Err(incompatible(format!("the topic has {MAX_VERSIONS} versions")));
            }
            for check in Check::all_for(self.schema_rule(topic)?, latest_of(&versions)?, schema)? {
                self.run_check(topic, check).await?;
            }
            with_quorum(self.catalog.add_schema(topic, versions.len(), schema)).await?;
        }
    }

    /// For a consumer: it must be able to read the latest version. If there is none, it sets it.
    pub async fn check_reader_schema(&self, topic: &Topic, schema: &Schema) -> Result<()> {
        if check_size(schema).is_ok() {
            let fingerprint = self.fingerprint(topic, schema.clone()).await?;
            let versions = self.catalog.schema_versions(topic);
            if self.find_version(topic, &versions, fingerprint).await?.is_some() {
                return Ok(());
            }
        }
        self.catalog.catch_up().await?;
        match latest_of(&self.catalog.schema_versions(topic))? {
            Some(_) if self.schema_rule(topic)? == Rule::AlwaysCompatible => Ok(()),
            Some(writer) => {
                check_size(schema)?;
                self.run_check(topic, Check::CanRead { writer, reader: schema.clone() }).await
            }
            None => self.register_schema(topic, schema).await.map(drop),
        }
    }

    fn schema_rule(&self, topic: &Topic) -> Result<Rule> {
        Ok(self.catalog.policies_of(topic)?.schema_compatibility())
    }

    async fn fingerprint(&self, topic: &Topic, schema: Schema) -> Result<Fingerprint> {
        let (payer, bytes) = (Payer::from(&topic.name), json_bytes(schema.definition.len()));
        self.workers.run(&payer, bytes, move || Ok(rules::fingerprint(&schema))).await
    }

    async fn find_version(
        &self,
        topic: &Topic,
        versions: &[Record],
        wanted: Fingerprint,
    ) -> Result<Option<usize>> {
        let known = self.schema_fingerprints.of(topic.stat.created, versions.len());
        let mut known = known.lock().await;
        while let Some(stored) = versions.get(known.len()) {
            known.push(self.fingerprint(topic, Schema::from_stored(&stored.value)?).await?);
        }
        Ok(known.iter().position(|it| *it == wanted))
    }

    async fn run_check(&self, topic: &Topic, check: Check) -> Result<()> {
        let (payer, check) = (Payer::from(&topic.name), Arc::new(check));
        let (reading, priced) = (json_bytes(check.text_bytes()), check.clone());
        let parsing = self.workers.run(&payer, reading, move || priced.cost()).await?;
        self.workers.run(&payer, reading + parsing, move || check.run()).await
    }
}
