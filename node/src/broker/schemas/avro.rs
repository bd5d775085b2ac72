//! Parses Avro definitions as leniently as Pulsar does.

use std::sync::Once;

use apache_avro::error::Details;
use apache_avro::schema::RecordField;
use apache_avro::{AvroResult, Schema, validator};
use geminga_proto::Result;
use serde_json::Value;

use super::{cost, incompatible};

/// The attribute that stands in for a field's default, and holds an empty value of the same kind.
const DEFAULT_KIND: &str = "geminga.default";
/// The library's errors can quote a whole definition.
const MAX_CAUSE_CHARS: usize = 500;
const NAME_RULE: &str = "letters, digits, _ and $, and no digit first";

/// The only way to the library's parser.
pub fn parse(mut definition: Value) -> Result<Schema> {
    static NAMES: Once = Once::new();
    NAMES.call_once(|| {
        _ = validator::set_schema_name_validator(Box::new(JavaNames));
        _ = validator::set_schema_namespace_validator(Box::new(JavaNames));
        _ = validator::set_record_field_name_validator(Box::new(JavaNames));
        _ = validator::set_enum_symbol_name_validator(Box::new(JavaNames));
    });
    hide_defaults(&mut definition);
    cost::of_parsing(&definition)?;
    Schema::parse_str(&definition.to_string())
        .map_err(|error| incompatible(format_args!("{:.MAX_CAUSE_CHARS$}", error.to_string())))
}

/// The library refuses a default of the wrong type, which Pulsar takes. It also checks one by
/// expanding the defaults within it, at a cost that doubles with each level.
pub fn hide_defaults(kind: &mut Value) {
    match kind {
        Value::Array(members) => members.iter_mut().for_each(hide_defaults),
        Value::Object(members) => {
            let fields = members.get_mut("fields").and_then(Value::as_array_mut);
            for field in fields.into_iter().flatten().filter_map(Value::as_object_mut) {
                field.remove(DEFAULT_KIND);
                let emptied = field.remove("default").map(|default| match default {
                    Value::String(_) => Value::String(String::new()),
                    Value::Array(_) => Value::Array(Vec::new()),
                    Value::Object(_) => Value::Object(Default::default()),
                    scalar => scalar,
                });
                field.extend(emptied.map(|it| (DEFAULT_KIND.to_owned(), it)));
            }
            members.values_mut().for_each(hide_defaults);
        }
        _ => {}
    }
}

/// One of the wrong kind counts as none, since no reader could use it.
pub fn has_default(field: &RecordField) -> bool {
    field.custom_attributes.get(DEFAULT_KIND).is_some_and(|default| fits(default, &field.schema))
}

fn fits(default: &Value, kind: &Schema) -> bool {
    use Schema::*;
    match kind {
        Union(union) => union.variants().iter().any(|member| fits(default, member)),
        Null => default.is_null(),
        Boolean => default.is_boolean(),
        Array(_) => default.is_array(),
        Record(_) | Map(_) => default.is_object(),
        Ref { .. } => default.is_object() || default.is_string(),
        Bytes | String | Enum(_) | Fixed(_) | Decimal(_) | BigDecimal | Uuid(_) | Duration(_) => {
            default.is_string()
        }
        // "NaN" and the infinities are strings.
        Float | Double => default.is_number() || default.is_string(),
        _ => default.is_number(),
    }
}

/// Takes out what does not change a definition's meaning.
pub fn normalise(kind: &mut Value) {
    match kind {
        Value::Array(members) => members.iter_mut().for_each(normalise),
        Value::Object(members) => {
            members.remove("doc");
            members
                .iter_mut()
                .filter(|(key, _)| *key != "default")
                .for_each(|(_, it)| normalise(it));
            if members.len() == 1
                && let Some(only) = members.remove("type")
            {
                *kind = only;
            }
        }
        _ => {}
    }
}

/// Pulsar's clients name types after classes, and Java's nested ones have a `$`.
struct JavaNames;

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_numeric())
        && text.chars().all(|it| it.is_alphanumeric() || "_$".contains(it))
}

fn is_namespace(text: &str) -> bool {
    text.is_empty() || text.split('.').all(is_name)
}

impl validator::SchemaNameValidator for JavaNames {
    /// Returns where the name begins, after its namespace.
    fn validate(&self, full_name: &str) -> AvroResult<usize> {
        let (namespace, name) = full_name.rsplit_once('.').unwrap_or(("", full_name));
        match is_namespace(namespace) && is_name(name) {
            true => Ok(full_name.len() - name.len()),
            false => Err(Details::InvalidSchemaName(full_name.to_owned(), NAME_RULE).into()),
        }
    }
}

impl validator::SchemaNamespaceValidator for JavaNames {
    fn validate(&self, namespace: &str) -> AvroResult<()> {
        is_namespace(namespace)
            .then_some(())
            .ok_or_else(|| Details::InvalidNamespace(namespace.to_owned(), NAME_RULE).into())
    }
}

impl validator::RecordFieldNameValidator for JavaNames {
    fn validate(&self, name: &str) -> AvroResult<()> {
        is_name(name).then_some(()).ok_or_else(|| Details::FieldName(name.to_owned()).into())
    }
}

impl validator::EnumSymbolNameValidator for JavaNames {
    fn validate(&self, symbol: &str) -> AvroResult<()> {
        is_name(symbol)
            .then_some(())
            .ok_or_else(|| Details::EnumSymbolName(symbol.to_owned()).into())
    }
}
