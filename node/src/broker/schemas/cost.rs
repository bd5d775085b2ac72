//! Bounds what the Avro library would spend on parsing a definition, before it is called.
//!
//! Its cost does not follow the text's size, as it copies a named type for each alias and each
//! enclosing name. This walks the definition as the library would, with a budget, and errs on the
//! dear side. Costs are in bytes copied, or work that takes as long. Defaults must be hidden first.

use geminga_proto::Result;
use serde_json::{Map, Value};

use super::incompatible;

/// About a tenth of a second. The largest definition allowed costs a fifth of this if it is flat.
const BUDGET: usize = 96 << 20;
const VALUE_BYTES: usize = 128;

/// Fails if it is over the budget.
pub fn of_parsing(definition: &Value) -> Result<usize> {
    let mut walk = Walk { value_bytes: VALUE_BYTES + longest_name(definition), spent: 0 };
    walk.weigh(definition, 1)?;
    walk.visit_type(definition)?;
    Ok(walk.spent)
}

struct Walk {
    /// What any one value may cost. A name in it is joined to its namespace.
    value_bytes: usize,
    spent: usize,
}

fn longest_name(value: &Value) -> usize {
    let of_member = |(key, value): (&String, &Value)| match value {
        Value::String(name) if key == "name" || key == "namespace" => name.len(),
        _ => longest_name(value),
    };
    match value {
        Value::Array(items) => items.iter().map(longest_name).max().unwrap_or(0),
        Value::Object(members) => members.iter().map(of_member).max().unwrap_or(0),
        _ => 0,
    }
}

fn list<'a>(object: &'a Value, key: &str) -> &'a [Value] {
    object[key].as_array().map_or(&[], Vec::as_slice)
}

impl Walk {
    /// Pays for that many copies of `value`.
    fn weigh(&mut self, value: &Value, copies: usize) -> Result<()> {
        let text_bytes = match value {
            Value::String(text) => text.len(),
            Value::Object(members) => members.keys().map(String::len).sum(),
            _ => 0,
        };
        self.spent =
            self.spent.saturating_add(copies.saturating_mul(self.value_bytes + text_bytes));
        if self.spent > BUDGET {
            return Err(incompatible(
                "it would take too long to check; use fewer aliases or shorter names",
            ));
        }
        let members = value.as_object().into_iter().flat_map(Map::values);
        members
            .chain(value.as_array().into_iter().flatten())
            .try_for_each(|part| self.weigh(part, copies))
    }

    fn visit_type(&mut self, kind: &Value) -> Result<()> {
        if let Value::Array(members) = kind {
            return members.iter().try_for_each(|it| self.visit_type(it));
        }
        if kind.get("logicalType").is_some() {
            self.weigh(kind, 2)?;
        }
        let word = kind["type"].as_str();
        if let Some("record" | "enum" | "fixed") = word {
            self.weigh(kind, 1 + list(kind, "aliases").len())?;
        }
        match word {
            Some("record") => {
                list(kind, "fields").iter().try_for_each(|it| self.visit_type(&it["type"]))
            }
            Some("array") => self.visit_type(&kind["items"]),
            Some("map") => self.visit_type(&kind["values"]),
            Some(_) => Ok(()),
            None => kind.get("type").map_or(Ok(()), |inner| self.visit_type(inner)),
        }
    }
}
