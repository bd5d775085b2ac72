//! When two schemas are the same, and when one may follow another. All of it is work for the pool.

use aws_lc_rs::digest::{Context, SHA256};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use geminga_proto::v1::policies::SchemaCompatibility as Rule;
use geminga_proto::{Error, Result};
use prost::Message;
use serde_json::Value;

use super::forms::{Form, form_of, halves, type_name};
use super::{avro, cost, incompatible, readability};
use crate::model::records::Schema;

/// JSON that is nothing but small objects grows this many times as it is parsed.
const JSON_GROWTH: usize = 100;

/// Equal for schemas that differ only in how they are written.
pub type Fingerprint = [u8; 32];

/// The memory that reading this much JSON may take.
pub fn json_bytes(text_bytes: usize) -> usize {
    JSON_GROWTH * text_bytes
}

pub fn fingerprint(schema: &Schema) -> Fingerprint {
    let mut digest = Context::new(&SHA256);
    for (_, part) in parts(schema).unwrap_or_else(|_| vec![("", schema.clone())]) {
        let text = match (form_of(&part), json(&part)) {
            (Form::Primitive, _) => Vec::new(),
            (_, Ok(mut json)) => {
                avro::normalise(&mut json);
                json.get_mut("fileDescriptorSet").and_then(sort_descriptors);
                json.sort_all_objects();
                json.to_string().into()
            }
            (_, Err(_)) => part.definition,
        };
        digest.update(&part.r#type.to_be_bytes());
        digest.update(&text.len().to_be_bytes());
        digest.update(&text);
    }
    digest.finish().as_ref().try_into().expect("SHA-256 has 32 bytes")
}

/// The Go client lists a message's files in another order each time.
fn sort_descriptors(encoded: &mut Value) -> Option<()> {
    #[derive(prost::Message)]
    struct DescriptorSet {
        #[prost(bytes = "vec", repeated, tag = "1")]
        files: Vec<Vec<u8>>,
    }
    let mut set = DescriptorSet::decode(&*STANDARD.decode(encoded.as_str()?).ok()?).ok()?;
    set.files.sort();
    *encoded = STANDARD.encode(set.encode_to_vec()).into();
    Some(())
}

/// What must hold for a schema to be accepted.
pub enum Check {
    IsValid(Schema),
    CanRead { writer: Schema, reader: Schema },
}

impl Check {
    /// What a topic's rule asks of a new version, beside one earlier version.
    pub fn all_for(rule: Rule, earlier: &Schema, new: &Schema) -> Result<Vec<Self>> {
        let can_read = |writer: &Schema, reader: &Schema| Self::CanRead {
            writer: writer.clone(),
            reader: reader.clone(),
        };
        Ok(match rule {
            Rule::AlwaysCompatible => Vec::new(),
            Rule::Full | Rule::FullTransitive => {
                vec![can_read(earlier, new), can_read(new, earlier)]
            }
            Rule::Backward | Rule::BackwardTransitive => vec![can_read(earlier, new)],
            Rule::Forward | Rule::ForwardTransitive => vec![can_read(new, earlier)],
            Rule::AlwaysIncompatible => {
                return Err(incompatible("the topic's policy allows no new versions"));
            }
        })
    }

    fn schemas(&self) -> Vec<&Schema> {
        match self {
            Self::IsValid(schema) => vec![schema],
            Self::CanRead { writer, reader } => vec![writer, reader],
        }
    }

    pub fn text_bytes(&self) -> usize {
        self.schemas().iter().map(|it| it.definition.len()).sum()
    }

    /// The memory that [`Self::run`] may take. Fails if that would be too much, or too slow.
    pub fn cost(&self) -> Result<usize> {
        let parts = self.schemas().into_iter().flat_map(|it| parts(it).unwrap_or_default());
        let cost = |(_, part): (_, Schema)| {
            let mut definition = json(&part)?;
            avro::hide_defaults(&mut definition);
            cost::of_parsing(&definition)
        };
        parts.filter(|(_, it)| form_of(it) == Form::Avro).map(cost).sum()
    }

    pub fn run(&self) -> Result<()> {
        match self {
            Self::IsValid(schema) => parts(schema)?
                .iter()
                .try_for_each(|(name, it)| check_validity(it).map_err(in_part(name))),
            Self::CanRead { writer, reader } => {
                require_one_type(writer, reader)?;
                let mut pairs = parts(writer)?.into_iter().zip(parts(reader)?);
                pairs.try_for_each(|((name, writer), (_, reader))| {
                    can_read(&writer, &reader).map_err(in_part(name))
                })
            }
        }
    }
}

/// The two halves of a KeyValue schema, with their names. Any other is one nameless part.
fn parts(schema: &Schema) -> Result<Vec<(&'static str, Schema)>> {
    match form_of(schema) {
        Form::KeyValue => halves(schema).map(Vec::from).map_err(incompatible),
        _ => Ok(vec![("", schema.clone())]),
    }
}

fn in_part(name: &str) -> impl Fn(Error) -> Error {
    move |error| if name.is_empty() { error } else { error.context(format_args!("in the {name}")) }
}

fn json(schema: &Schema) -> Result<Value> {
    serde_json::from_slice(&schema.definition)
        .map_err(|error| incompatible(format_args!("its definition is not valid JSON: {error}")))
}

fn root_message(schema: &Schema) -> Result<String> {
    let name = json(schema)?["rootMessageTypeName"].as_str().map(str::to_owned);
    name.ok_or_else(|| incompatible("it has no rootMessageTypeName"))
}

fn check_validity(schema: &Schema) -> Result<()> {
    match form_of(schema) {
        Form::Avro => avro::parse(json(schema)?).map(drop),
        Form::ProtobufNative => root_message(schema).map(drop),
        Form::Primitive | Form::KeyValue => Ok(()),
    }
}

fn require_one_type(writer: &Schema, reader: &Schema) -> Result<()> {
    match writer.r#type == reader.r#type {
        true => Ok(()),
        false => Err(incompatible(format!(
            "{} cannot read another type, {}",
            type_name(reader),
            type_name(writer)
        ))),
    }
}

fn can_read(writer: &Schema, reader: &Schema) -> Result<()> {
    require_one_type(writer, reader)?;
    match form_of(writer) {
        Form::Primitive => Ok(()),
        Form::Avro => can_read_avro(json(writer)?, json(reader)?),
        Form::ProtobufNative => match [root_message(writer)?, root_message(reader)?] {
            [written, read] if written == read => Ok(()),
            [written, read] => {
                Err(incompatible(format!("the root message {read:.200} is not {written:.200}")))
            }
        },
        Form::KeyValue if writer.definition == reader.definition => Ok(()),
        Form::KeyValue => Err(incompatible("a KeyValue schema within another cannot be changed")),
    }
}

fn can_read_avro(writer: Value, reader: Value) -> Result<()> {
    // Pulsar lets the outermost record be renamed, as its clients name it after a class.
    let mut renamed = reader.clone();
    for field in ["name", "namespace"] {
        if let Some(record) = renamed.as_object_mut() {
            record.remove(field);
            record.extend(writer.get(field).map(|value| (field.to_owned(), value.clone())));
        }
    }
    let reader = avro::parse(renamed).or_else(|_| avro::parse(reader))?;
    readability::check(&avro::parse(writer)?, &reader)
}
