//! Bounds what the Avro library would spend on parsing a definition, before it is called.
//!
//! Its cost does not follow the text's size. It copies a named type for each alias and each
//! enclosing name, and checks a default by expanding the defaults of the fields that it leaves out,
//! which doubles with each level. This walks the definition as the library would, with a budget, and
//! errs on the dear side. Costs are in bytes copied, or work that takes as long.

use std::collections::HashMap;

use geminga_proto::Result;
use serde_json::{Map, Value};

use super::incompatible;

/// About a tenth of a second. The largest definition allowed costs a fifth of this if it is flat.
const BUDGET: usize = 96 << 20;
const VALUE_BYTES: usize = 128;
/// How many types deep a default may reach.
const MAX_DEFAULT_DEPTH: usize = 256;
/// A union tries a value on each member up to twice, and then again on the one that took it.
const TRIES_IN_A_UNION: usize = 3;

/// Fails if it is over the budget.
pub fn of_parsing(definition: &Value) -> Result<usize> {
    let value_bytes = VALUE_BYTES + longest_name(definition);
    let mut walk = Walk { value_bytes, ..Walk::default() };
    let bytes = walk.weigh(definition, 1)?;
    walk.visit_type(definition)?;
    for (default, kind) in std::mem::take(&mut walk.defaults) {
        walk.visit_default(default, kind, 1, 0)?;
    }
    // To explain a bad default, it writes out each type that is reached, within the one before.
    if walk.may_explain {
        walk.spend(walk.levels.saturating_mul(bytes / 64))?;
    }
    Ok(walk.spent)
}

#[derive(Default)]
struct Walk<'a> {
    /// What any one value may cost. A name in it is joined to its namespace.
    value_bytes: usize,
    spent: usize,
    /// Types by their names and aliases. Namespaces are left out, which only finds more.
    named: HashMap<&'a str, Vec<&'a Value>>,
    /// Fields' defaults, and their types.
    defaults: Vec<(&'a Value, &'a Value)>,
    /// How deep types could nest if each record were written out within another.
    levels: usize,
    may_explain: bool,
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

fn without_namespace(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

impl<'a> Walk<'a> {
    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.spent = self.spent.saturating_add(bytes);
        match self.spent {
            0..=BUDGET => Ok(()),
            _ => Err(too_complex()),
        }
    }

    /// Pays for that many copies of `value`, and returns what they cost.
    fn weigh(&mut self, value: &Value, copies: usize) -> Result<usize> {
        let before = self.spent;
        let text_bytes = match value {
            Value::String(text) => text.len(),
            Value::Object(members) => members.keys().map(String::len).sum(),
            _ => 0,
        };
        self.spend(copies.saturating_mul(self.value_bytes + text_bytes))?;
        let members = value.as_object().into_iter().flat_map(Map::values);
        for part in members.chain(value.as_array().into_iter().flatten()) {
            self.weigh(part, copies)?;
        }
        Ok(self.spent - before)
    }

    /// Returns how many arrays and maps deep it goes before it comes to a record or an end.
    fn visit_type(&mut self, kind: &'a Value) -> Result<usize> {
        if let Value::Array(members) = kind {
            return members.iter().try_fold(0, |most, it| Ok(self.visit_type(it)?.max(most)));
        }
        if kind.get("logicalType").is_some() {
            self.weigh(kind, 2)?;
        }
        let word = kind["type"].as_str();
        if let Some("record" | "enum" | "fixed") = word {
            let names = std::iter::once(&kind["name"]).chain(list(kind, "aliases"));
            for name in names.filter_map(Value::as_str) {
                self.weigh(kind, 1)?;
                self.named.entry(without_namespace(name)).or_default().push(kind);
            }
        }
        match word {
            Some("record") => {
                let mut deepest = 0;
                for field in list(kind, "fields") {
                    if let Some(default) = field.get("default") {
                        self.may_explain |= !field["type"].is_array();
                        self.defaults.push((default, &field["type"]));
                    }
                    deepest = self.visit_type(&field["type"])?.max(deepest);
                }
                self.levels += 1 + deepest;
                Ok(0)
            }
            Some("array") => Ok(1 + self.visit_type(&kind["items"])?),
            Some("map") => Ok(1 + self.visit_type(&kind["values"])?),
            Some(_) => Ok(0),
            None => kind.get("type").map_or(Ok(0), |inner| self.visit_type(inner)),
        }
    }

    /// Pays for checking `value` against `kind`, that many times.
    fn visit_default(
        &mut self,
        value: &'a Value,
        kind: &'a Value,
        times: usize,
        depth: usize,
    ) -> Result<()> {
        if depth > MAX_DEFAULT_DEPTH {
            return Err(too_complex());
        }
        let depth = depth + 1;
        self.weigh(value, times)?;
        let word = kind["type"].as_str();
        // Beside a logical type, the library takes even these words for the names of other types.
        if kind.get("logicalType").is_some()
            && matches!(word, Some("record" | "enum" | "array" | "map"))
        {
            self.visit_default(value, &kind["type"], times, depth)?;
        }
        match (kind, word, value) {
            (Value::String(name), ..) => {
                self.spend(times.saturating_mul(name.len()))?;
                let found = self.named.get(without_namespace(name)).cloned().unwrap_or_default();
                found.into_iter().try_for_each(|it| self.visit_default(value, it, times, depth))
            }
            (Value::Array(members), _, Value::Null)
                if members.first().is_some_and(|it| it == "null") =>
            {
                Ok(())
            }
            (Value::Array(members), ..) => {
                // Its error holds a copy of it.
                self.weigh(kind, times)?;
                let times = times.saturating_mul(TRIES_IN_A_UNION);
                members.iter().try_for_each(|it| self.visit_default(value, it, times, depth))
            }
            (_, Some("record"), Value::Object(given)) => {
                list(kind, "fields").iter().try_for_each(|field| {
                    let name = field["name"].as_str().unwrap_or_default();
                    self.spend(times.saturating_mul(self.value_bytes))?;
                    match (given.get(name), field.get("default")) {
                        (Some(value), _) => self.visit_default(value, &field["type"], times, depth),
                        // What it makes of a union's default is checked against the union again.
                        (None, Some(value)) if field["type"].is_array() => self.visit_default(
                            value,
                            &field["type"],
                            times.saturating_mul(2),
                            depth,
                        ),
                        (None, Some(value)) => {
                            self.visit_default(value, &field["type"], times, depth)
                        }
                        (None, None) => Ok(()),
                    }
                })
            }
            (_, Some("array"), Value::Array(items)) => {
                items.iter().try_for_each(|it| self.visit_default(it, &kind["items"], times, depth))
            }
            (_, Some("map"), Value::Object(members)) => members
                .values()
                .try_for_each(|it| self.visit_default(it, &kind["values"], times, depth)),
            (_, Some("enum"), Value::String(_)) if list(kind, "symbols").contains(value) => {
                self.spend(times.saturating_mul(8 * list(kind, "symbols").len()))
            }
            (_, Some("record" | "enum"), _) => self.weigh(kind, times).map(drop),
            (Value::Object(members), ..) => {
                // It counts a decimal's digits.
                let size = value
                    .as_str()
                    .filter(|_| members.contains_key("logicalType"))
                    .map_or(0, str::len);
                self.spend(times.saturating_mul(size * size / 8))?;
                self.visit_default(value, &kind["type"], times, depth)
            }
            _ => Ok(()),
        }
    }
}

fn too_complex() -> geminga_proto::Error {
    incompatible(
        "it would take too long to check; nest fewer defaults, or use fewer aliases or shorter names",
    )
}
