//! Admits producers' and consumers' schemas to a topic, whose partitions share its versions.

mod avro;
mod cost;
mod fingerprints;
pub mod forms;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod readability;
mod rules;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use geminga_proto::v1::policies::SchemaCompatibility as Rule;
use geminga_proto::{Error, ErrorKind, Result, TopicName};
use geminga_raft::FeatureLevel;

use super::Broker;
use crate::catalog::{StoredSchema, with_quorum};
use crate::model::records::Schema;
use crate::model::{SegmentKey, Topic};
use crate::quota::Payer;
pub use fingerprints::Fingerprints;
use rules::{Check, Fingerprint, json_bytes};

const MAX_SCHEMA_BYTES: usize = 256 << 10;
const MAX_VERSIONS: usize = 1000;

/// Who brings a schema. A policy may let only an admin add versions.
#[derive(Clone, Copy, PartialEq)]
pub enum Author {
    Client,
    Admin,
    /// Its messages must be stored all the same, so a version that does not suit the topic is set aside.
    Peer,
    /// The source has judged it.
    Import,
}

fn incompatible(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::IncompatibleSchema, format!("the schema is not accepted: {cause}"))
}

pub fn check_size(schema: &impl prost::Message) -> Result<()> {
    match schema.encoded_len() {
        0..=MAX_SCHEMA_BYTES => Ok(()),
        _ => Err(incompatible(format!("a schema may have at most {MAX_SCHEMA_BYTES} bytes"))),
    }
}

/// Those that `rule` holds against, the latest first.
fn binding(rule: Rule, versions: &[StoredSchema]) -> impl Iterator<Item = &StoredSchema> {
    let latest_first = versions.iter().rev().filter(|it| !it.is_aside());
    latest_first.take(if rule.is_transitive() { usize::MAX } else { 1 })
}

impl Broker {
    /// For a producer or an upload: the version of an equal schema, or else a new one.
    pub async fn register_schema(
        &self,
        topic: &Topic,
        schema: &Schema,
        author: Author,
    ) -> Result<u64> {
        check_size(schema)?;
        let fingerprint = self.fingerprint(topic, schema.clone()).await?;
        // Even a version that is found may have been deleted through another node.
        if self.metadata.leader().is_some() {
            self.catalog.catch_up().await?;
        }
        loop {
            let versions = self.catalog.schema_versions(topic);
            if let Some(version) = self.find_version(topic, &versions.stored, fingerprint).await? {
                return Ok(version);
            }
            if author == Author::Client && !self.policies_of(topic)?.schema_auto_update() {
                return Err(incompatible(
                    "it is none of the topic's versions, and only an admin may add one",
                ));
            }
            let has_room = versions.stored.len() < MAX_VERSIONS;
            let is_aside = match self.check_successor(topic, &versions.stored, schema).await {
                Err(error) if has_room && error.kind() == ErrorKind::IncompatibleSchema => {
                    match author {
                        Author::Peer => true,
                        Author::Import => false,
                        Author::Client | Author::Admin => return Err(error),
                    }
                }
                checked => checked.map(|()| false)?,
            };
            let schema = Schema { is_aside, is_deletion: false, ..schema.clone() };
            with_quorum(self.catalog.add_schema(topic, &versions, &schema)).await?;
        }
    }

    /// As in Pulsar, plain bytes can be a topic's schema. Where they cannot, they have no version.
    pub async fn register_bytes(&self, topic: &Topic) -> Result<Option<u64>> {
        let bytes = Schema::default();
        // A version could not be deleted again below that level.
        let may_add = self.policies_of(topic)?.schema_auto_update()
            && self.metadata.has_level(FeatureLevel::V2);
        self.catalog.catch_up().await?;
        match self.catalog.has_schema(topic) {
            true => self.find_schema(topic, &bytes).await,
            false if may_add => self.register_schema(topic, &bytes, Author::Client).await.map(Some),
            false => Ok(None),
        }
    }

    /// Fails as an upload would. Returns the version of an equal schema, if there is one.
    pub async fn check_schema(&self, topic: &Topic, schema: &Schema) -> Result<Option<u64>> {
        let found = self.find_schema(topic, schema).await?;
        if found.is_none() {
            self.check_successor(topic, &self.catalog.schema_versions(topic).stored, schema)
                .await?;
        }
        Ok(found)
    }

    /// The version of an equal schema, by the local replica.
    pub async fn find_schema(&self, topic: &Topic, schema: &Schema) -> Result<Option<u64>> {
        check_size(schema)?;
        let fingerprint = self.fingerprint(topic, schema.clone()).await?;
        self.find_version(topic, &self.catalog.schema_versions(topic).stored, fingerprint).await
    }

    /// Whether it could be any topic's first version.
    pub async fn check_validity(&self, topic: &TopicName, schema: &Schema) -> Result<()> {
        check_size(schema)?;
        self.run_check(topic, Check::IsValid(schema.clone())).await
    }

    async fn check_successor(
        &self,
        topic: &Topic,
        versions: &[StoredSchema],
        schema: &Schema,
    ) -> Result<()> {
        if versions.len() >= MAX_VERSIONS {
            return Err(incompatible(format!("the topic has {MAX_VERSIONS} versions")));
        }
        self.check_validity(&topic.name, schema).await?;
        let rule = self.schema_rule(topic)?;
        self.check_against(topic, rule, versions, schema).await
    }

    /// For a consumer, which must be able to read what is sent. A topic with no schema takes the
    /// consumer's, but only if it is not in use without one.
    pub async fn check_reader_schema(
        &self,
        topic: &Topic,
        is_used: impl Future<Output = Result<bool>>,
        schema: &Schema,
    ) -> Result<()> {
        let latest = self.catalog.schema(topic, None).ok().map(|it| it.version);
        if check_size(schema).is_ok()
            && latest.is_some()
            && self.find_schema(topic, schema).await? == latest
        {
            return Ok(());
        }
        // Asked first, since a client that brings a schema has stored it by the time that it attaches.
        let is_used = latest.is_none() && is_used.await?;
        self.catalog.catch_up().await?;
        let (versions, rule) =
            (self.catalog.schema_versions(topic).stored, self.schema_rule(topic)?);
        if versions.is_empty() && !is_used {
            return self.register_schema(topic, schema, Author::Client).await.map(drop);
        }
        let rule = match rule {
            Rule::AlwaysCompatible => return Ok(()),
            _ if versions.is_empty() => {
                return Err(incompatible("the topic is in use without a schema"));
            }
            Rule::BackwardTransitive | Rule::FullTransitive => rule,
            _ => Rule::Backward,
        };
        check_size(schema)?;
        self.check_against(topic, rule, &versions, schema).await
    }

    pub(super) fn check_schemaless_producer(&self, key: &SegmentKey) -> Result<()> {
        let topic = self.catalog.topic_of(key)?;
        match self.policies_of(&topic)?.schema_required() && self.catalog.has_schema(&topic) {
            true => Err(Error::new(
                ErrorKind::IncompatibleSchema,
                "the topic has a schema, and its policy refuses producers that declare none",
            )),
            false => Ok(()),
        }
    }

    fn schema_rule(&self, topic: &Topic) -> Result<Rule> {
        Ok(self.policies_of(topic)?.schema_compatibility())
    }

    async fn check_against(
        &self,
        topic: &Topic,
        rule: Rule,
        versions: &[StoredSchema],
        schema: &Schema,
    ) -> Result<()> {
        for earlier in Vec::from_iter(binding(rule, versions)) {
            let explain = |error: Error| match error.kind() {
                ErrorKind::IncompatibleSchema => Error::new(
                    error.kind(),
                    format!("{error} ({}, against version {})", rule.name(), earlier.version),
                ),
                _ => error,
            };
            for check in Check::all_for(rule, &earlier.decode()?, schema)? {
                self.run_check(&topic.name, check).await.map_err(explain)?;
            }
        }
        Ok(())
    }

    async fn fingerprint(&self, topic: &Topic, schema: Schema) -> Result<Fingerprint> {
        let (payer, bytes) = (Payer::from(&topic.name), json_bytes(schema.definition.len()));
        self.workers.run(&payer, bytes, move || Ok(rules::fingerprint(&schema))).await
    }

    async fn find_version(
        &self,
        topic: &Topic,
        versions: &[StoredSchema],
        wanted: Fingerprint,
    ) -> Result<Option<u64>> {
        let known = self.schema_fingerprints.of(topic.stat.created, versions.len());
        let mut known = known.lock().await;
        // The others have been deleted.
        *known = known.split_off(&versions.first().map_or(0, |oldest| oldest.version));
        for stored in versions {
            let fingerprint = match known.get(&stored.version) {
                Some(&fingerprint) => fingerprint,
                None => self.fingerprint(topic, stored.decode()?).await?,
            };
            known.insert(stored.version, fingerprint);
            if fingerprint == wanted {
                return Ok(Some(stored.version));
            }
        }
        Ok(None)
    }

    async fn run_check(&self, topic: &TopicName, check: Check) -> Result<()> {
        let (payer, check) = (Payer::from(topic), Arc::new(check));
        let (reading, priced) = (json_bytes(check.text_bytes()), check.clone());
        let parsing = self.workers.run(&payer, reading, move || priced.cost()).await?;
        self.workers.run(&payer, reading + parsing, move || check.run()).await
    }
}
