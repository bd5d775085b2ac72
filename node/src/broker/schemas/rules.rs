//! When two schemas are the same, and when one may follow another. All of it is work for the pool.

use aws_lc_rs::digest::{Context, SHA256};
use geminga_proto::Result;
use geminga_proto::v1::policies::SchemaCompatibility as Rule;
use serde_json::Value;

use super::{cost, incompatible, readability};
use crate::model::records::Schema;

/// JSON, Protobuf and Avro, all of which Pulsar's clients describe with an Avro definition.
const AVRO_DEFINED: [i32; 3] = [2, 3, 4];
/// KeyValue and ProtobufNative, whose definitions are only compared.
const OPAQUE: [i32; 2] = [15, 20];
/// JSON that is nothing but small objects grows this many times as it is parsed.
const JSON_GROWTH: usize = 100;
/// The library's errors can quote a whole definition.
const MAX_CAUSE_CHARS: usize = 500;

/// Equal for schemas that differ only in how their JSON is laid out.
pub type Fingerprint = [u8; 32];

/// The memory that reading this much JSON may take.
pub fn json_bytes(text_bytes: usize) -> usize {
    JSON_GROWTH * text_bytes
}

pub fn fingerprint(schema: &Schema) -> Fingerprint {
    let mut digest = Context::new(&SHA256);
    digest.update(&schema.r#type.to_be_bytes());
    if AVRO_DEFINED.contains(&schema.r#type) || OPAQUE.contains(&schema.r#type) {
        match json(schema) {
            Ok(mut json) => {
                json.sort_all_objects();
                digest.update(json.to_string().as_bytes());
            }
            Err(_) => digest.update(&schema.definition),
        }
    }
    digest.finish().as_ref().try_into().expect("SHA-256 has 32 bytes")
}

/// What must hold for a schema to be accepted.
pub enum Check {
    IsValid(Schema),
    CanRead { writer: Schema, reader: Schema },
}

impl Check {
    /// What a topic's rule asks of a new version.
    pub fn all_for(rule: Rule, latest: Option<Schema>, new: &Schema) -> Result<Vec<Self>> {
        let can_read = |writer: &Schema, reader: &Schema| Self::CanRead {
            writer: writer.clone(),
            reader: reader.clone(),
        };
        Ok(match (rule, &latest) {
            (_, None) | (Rule::AlwaysCompatible, _) => vec![Self::IsValid(new.clone())],
            (Rule::Full, Some(latest)) => vec![can_read(latest, new), can_read(new, latest)],
            (Rule::Backward, Some(latest)) => vec![can_read(latest, new)],
            (Rule::Forward, Some(latest)) => vec![can_read(new, latest)],
            (Rule::AlwaysIncompatible, _) => {
                return Err(incompatible("the topic's policy allows no new versions"));
            }
        })
    }

    fn schemas(&self) -> impl Iterator<Item = &Schema> {
        let schemas = match self {
            Self::IsValid(schema) => vec![schema],
            Self::CanRead { writer, reader } => vec![writer, reader],
        };
        schemas.into_iter().filter(|it| AVRO_DEFINED.contains(&it.r#type))
    }

    pub fn text_bytes(&self) -> usize {
        self.schemas().map(|it| it.definition.len()).sum()
    }

    /// The memory that [`Self::run`] may take. Fails if that would be too much, or too slow.
    pub fn cost(&self) -> Result<usize> {
        self.schemas().map(|it| cost::of_parsing(&json(it)?)).sum()
    }

    pub fn run(&self) -> Result<()> {
        match self {
            Self::IsValid(_) => self.schemas().try_for_each(|it| parse(json(it)?).map(drop)),
            Self::CanRead { writer, reader } => can_read(writer, reader),
        }
    }
}

fn json(schema: &Schema) -> Result<Value> {
    serde_json::from_slice(&schema.definition).map_err(incompatible)
}

/// The only way to the library's parser.
fn parse(definition: Value) -> Result<apache_avro::Schema> {
    cost::of_parsing(&definition)?;
    apache_avro::Schema::parse_str(&definition.to_string())
        .map_err(|error| incompatible(format_args!("{:.MAX_CAUSE_CHARS$}", error.to_string())))
}

fn can_read(writer: &Schema, reader: &Schema) -> Result<()> {
    if writer.r#type != reader.r#type {
        return Err(incompatible("the topic's schema is of another type"));
    }
    if !AVRO_DEFINED.contains(&writer.r#type) {
        return (fingerprint(writer) == fingerprint(reader))
            .then_some(())
            .ok_or_else(|| incompatible("a schema of this type cannot be changed"));
    }
    let (writer, reader) = (json(writer)?, json(reader)?);
    // Pulsar lets the outermost record be renamed, as its clients name it after a class.
    let mut renamed = reader.clone();
    for field in ["name", "namespace"] {
        if let Some(record) = renamed.as_object_mut() {
            record.remove(field);
            record.extend(writer.get(field).map(|value| (field.to_owned(), value.clone())));
        }
    }
    let reader = parse(renamed).or_else(|_| parse(reader))?;
    readability::check(&parse(writer)?, &reader)
}
