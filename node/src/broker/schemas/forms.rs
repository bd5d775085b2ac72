//! The types of schema, and the forms that their definitions take.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};
use geminga_proto::{Error, Result, build, v1};
use serde_json::value::RawValue;

use crate::model::records::Schema;

/// By their numbers in Pulsar's protocol.
const TYPE_NAMES: [&str; 23] = [
    "NONE",
    "STRING",
    "JSON",
    "PROTOBUF",
    "AVRO",
    "BOOLEAN",
    "INT8",
    "INT16",
    "INT32",
    "INT64",
    "FLOAT",
    "DOUBLE",
    "DATE",
    "TIME",
    "TIMESTAMP",
    "KEY_VALUE",
    "INSTANT",
    "LOCAL_DATE",
    "LOCAL_TIME",
    "LOCAL_DATE_TIME",
    "PROTOBUF_NATIVE",
    "AUTO_CONSUME",
    "EXTERNAL",
];
/// How a half of a primitive type is written.
const NO_DEFINITION: &str = r#""""#;
const HALVES: [&str; 2] = ["key", "value"];

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// Its type says all.
    Primitive,
    /// JSON, Protobuf and Avro, all of which Pulsar's clients describe with an Avro definition.
    Avro,
    /// Two definitions, each after its length. Properties name their types.
    KeyValue,
    /// JSON that holds descriptors, and names the root message.
    ProtobufNative,
}

pub fn form_of(schema: &Schema) -> Form {
    match type_name(schema) {
        "JSON" | "PROTOBUF" | "AVRO" => Form::Avro,
        "KEY_VALUE" => Form::KeyValue,
        "PROTOBUF_NATIVE" => Form::ProtobufNative,
        _ => Form::Primitive,
    }
}

pub fn type_name(schema: &Schema) -> &'static str {
    usize::try_from(schema.r#type).ok().and_then(|it| TYPE_NAMES.get(it)).unwrap_or(&"NONE")
}

fn type_number(name: &str) -> Result<i32> {
    match name.to_uppercase().as_str() {
        "BYTES" => Some(0),
        "AUTO_CONSUME" => None,
        name => TYPE_NAMES.iter().position(|&it| it == name).map(|it| it as i32),
    }
    .ok_or_else(|| {
        Error::invalid(format!("{name:.40?} is not a type of schema, such as STRING, JSON or AVRO"))
    })
}

/// The key's schema and the value's, each with its name.
pub fn halves(schema: &Schema) -> Result<[(&'static str, Schema); 2]> {
    let mut rest = &schema.definition[..];
    let mut next = |half: &'static str| -> Result<_> {
        // The C++ client gives -1 for none.
        let size = rest.try_get_i32().ok().map(|size| size.max(0) as usize);
        let definition = size.and_then(|size| rest.split_off(..size));
        let definition = definition
            .ok_or_else(|| Error::invalid(format!("its {half}'s definition is cut short")))?;
        let r#type = schema
            .properties
            .get(&format!("{half}.schema.type"))
            .map_or(Ok(0), |it| type_number(it))?;
        Ok((half, Schema { r#type, definition: definition.into(), ..Schema::default() }))
    };
    Ok([next(HALVES[0])?, next(HALVES[1])?])
}

/// From the form that admins write.
pub fn from_text(name: &str, given: v1::Schema) -> Result<Schema> {
    let mut schema = Schema {
        r#type: type_number(&given.r#type)?,
        name: name.to_owned(),
        definition: given.definition.into(),
        properties: given.properties,
        ..Schema::default()
    };
    if form_of(&schema) == Form::KeyValue {
        let unfit = || {
            Error::invalid(r#"a KEY_VALUE definition is JSON of the form {"key": K, "value": V}"#)
        };
        // Kept as written, since clients compare definitions by their bytes.
        let both: BTreeMap<String, Box<RawValue>> =
            serde_json::from_slice(&std::mem::take(&mut schema.definition)).map_err(|_| unfit())?;
        for half in HALVES {
            let text =
                Some(both.get(half).ok_or_else(unfit)?.get()).filter(|&it| it != NO_DEFINITION);
            let text = text.unwrap_or_default();
            schema.definition.put_u32(text.len() as u32);
            schema.definition.put_slice(text.as_bytes());
        }
    }
    Ok(schema)
}

/// To the form that admins read.
pub fn to_text(schema: Schema) -> v1::Schema {
    let definition = match halves(&schema) {
        Ok(halves) if form_of(&schema) == Form::KeyValue => {
            let [key, value] = halves.each_ref().map(|(_, it)| {
                serde_json::from_slice(&it.definition).map_or(NO_DEFINITION, RawValue::get)
            });
            format!(r#"{{"key":{key},"value":{value}}}"#)
        }
        _ => String::from_utf8_lossy(&schema.definition).into_owned(),
    };
    build!(v1::Schema {
        r#type: type_name(&schema).to_owned(),
        definition,
        properties: schema.properties
    })
}
