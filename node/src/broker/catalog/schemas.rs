//! A topic's schema versions, which its partitions share, and the rules for adding one.

use apache_avro::schema_compatibility::{Compatibility, SchemaCompatibility};
use geminga_proto::v1::policies::SchemaCompatibility as Rule;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, ErrorKind, Result};
use geminga_raft::Txn;

use super::{Catalog, Topic};
use crate::records::Schema;

const MAX_SCHEMA_BYTES: usize = 256 << 10;
const MAX_VERSIONS: usize = 1000;
/// JSON, Protobuf and Avro, all of which Pulsar's clients describe with an Avro definition.
const AVRO_DEFINED: [i32; 3] = [2, 3, 4];
/// KeyValue and ProtobufNative, whose definitions are only compared.
const OPAQUE: [i32; 2] = [15, 20];

impl Catalog {
    /// Oldest first. A version's number is its index.
    fn schemas(&self, topic: &Topic) -> Result<Vec<Schema>> {
        let stored = self.0.list(&topic.schemas_prefix());
        stored.iter().map(|(_, record)| Schema::from_stored(&record.value)).collect()
    }

    fn rule(&self, topic: &Topic) -> Result<Rule> {
        Ok(self.policies_of(topic)?.schema_compatibility())
    }

    /// That version or, with `None`, the latest.
    pub async fn schema(&self, topic: &Topic, version: Option<u64>) -> Result<(u64, Schema)> {
        self.0.catch_up().await;
        let mut versions = (0..).zip(self.schemas(topic)?);
        let found = if version.is_some() {
            versions.find(|(it, _)| Some(*it) == version)
        } else {
            versions.last()
        };
        found.ok_or_else(|| Error::not_found(format!("{} has no such schema", topic.name)))
    }

    /// For a producer: the version of an equal schema, or else a new one.
    pub async fn register_schema(&self, topic: &Topic, schema: &Schema) -> Result<u64> {
        if prost::Message::encoded_len(schema) > MAX_SCHEMA_BYTES {
            return Err(incompatible(format!(
                "a schema may have at most {MAX_SCHEMA_BYTES} bytes"
            )));
        }
        let mut is_current = false;
        loop {
            let versions = self.schemas(topic)?;
            if let Some(version) = versions.iter().position(|stored| is_same(stored, schema)) {
                return Ok(version as u64);
            }
            if !std::mem::replace(&mut is_current, true) {
                self.0.catch_up().await;
                continue;
            }
            match versions.last() {
                _ if versions.len() >= MAX_VERSIONS => {
                    return Err(incompatible(format!("the topic has {MAX_VERSIONS} versions")));
                }
                Some(latest) => check_successor(self.rule(topic)?, latest, schema)?,
                None => can_read(schema, schema)?,
            }
            self.check_room()?;
            let key = topic.schema_key(versions.len() as u64);
            let txn = Txn::new()
                .if_created(topic.key(), topic.stat.created)
                .if_absent(&key)
                .put(&key, schema.to_stored());
            if self.0.commit(txn).await?.is_err_and(|conflict| conflict.key != key) {
                return Err(super::missing(&topic.name));
            }
        }
    }

    /// For a consumer: it must be able to read the latest version. If there is none, it sets it.
    pub async fn check_reader_schema(&self, topic: &Topic, schema: &Schema) -> Result<()> {
        if self.schemas(topic)?.iter().any(|stored| is_same(stored, schema)) {
            return Ok(());
        }
        self.0.catch_up().await;
        match self.schemas(topic)?.last() {
            Some(_) if self.rule(topic)? == Rule::AlwaysCompatible => Ok(()),
            Some(latest) => can_read(latest, schema),
            None => self.register_schema(topic, schema).await.map(drop),
        }
    }
}

fn incompatible(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::IncompatibleSchema, format!("the schema is not accepted: {cause}"))
}

fn is_same(a: &Schema, b: &Schema) -> bool {
    let json =
        |schema: &Schema| serde_json::from_slice::<serde_json::Value>(&schema.definition).ok();
    let is_primitive = !AVRO_DEFINED.contains(&a.r#type) && !OPAQUE.contains(&a.r#type);
    a.r#type == b.r#type
        && (is_primitive
            || a.definition == b.definition
            || json(a).is_some_and(|it| Some(it) == json(b)))
}

fn check_successor(rule: Rule, latest: &Schema, new: &Schema) -> Result<()> {
    match rule {
        Rule::Full => can_read(latest, new).and_then(|()| can_read(new, latest)),
        Rule::Backward => can_read(latest, new),
        Rule::Forward => can_read(new, latest),
        Rule::AlwaysCompatible => can_read(new, new),
        Rule::AlwaysIncompatible => Err(incompatible("the topic's policy allows no new versions")),
    }
}

fn can_read(writer: &Schema, reader: &Schema) -> Result<()> {
    if writer.r#type != reader.r#type {
        return Err(incompatible("the topic's schema is of another type"));
    }
    if !AVRO_DEFINED.contains(&writer.r#type) {
        return is_same(writer, reader)
            .then_some(())
            .ok_or_else(|| incompatible("a schema of this type cannot be changed"));
    }
    let json = |schema: &Schema| {
        serde_json::from_slice::<serde_json::Value>(&schema.definition).map_err(incompatible)
    };
    let (writer, reader) = (json(writer)?, json(reader)?);
    // Pulsar lets the outermost record be renamed, as its clients name it after a class.
    let mut renamed = reader.clone();
    for field in ["name", "namespace"] {
        if let Some(record) = renamed.as_object_mut() {
            record.remove(field);
            record.extend(writer.get(field).map(|value| (field.to_owned(), value.clone())));
        }
    }
    let parse = |json: serde_json::Value| {
        apache_avro::Schema::parse_str(&json.to_string()).map_err(incompatible)
    };
    let reader = parse(renamed).or_else(|_| parse(reader))?;
    match SchemaCompatibility::can_read(&parse(writer)?, &reader).map_err(incompatible)? {
        Compatibility::Full => Ok(()),
        Compatibility::Partial => {
            Err(incompatible("some values of a union or an enum would be unreadable"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(fields: &str) -> Schema {
        let definition = format!(r#"{{"type": "record", "name": "R", "fields": [{fields}]}}"#);
        Schema { r#type: 4, definition: definition.into(), ..Default::default() }
    }

    #[test]
    fn a_field_may_be_added_only_with_a_default_and_may_not_change_type() {
        let old = record(r#"{"name": "a", "type": ["null", "int"]}"#);
        for (fields, is_readable) in [
            (
                r#"{"name": "a", "type": ["null", "int"]}, {"name": "b", "type": "int", "default": 0}"#,
                true,
            ),
            (r#"{"name": "a", "type": ["null", "int"]}, {"name": "b", "type": "int"}"#, false),
            (r#"{"name": "a", "type": ["null", "string"]}"#, false),
            ("not json", false),
        ] {
            assert_eq!(can_read(&old, &record(fields)).is_ok(), is_readable, "{fields}");
        }
        assert!(can_read(&old, &Schema { r#type: 2, ..old.clone() }).is_err());
        let required = record(r#"{"name": "a", "type": "int"}"#);
        let allowed = [Rule::Full, Rule::Backward, Rule::Forward]
            .map(|rule| check_successor(rule, &old, &required).is_ok());
        assert_eq!(allowed, [false, false, true]);
        assert!(is_same(&old, &record(r#"{"type":["null","int"],"name":"a"}"#)));
    }
}
