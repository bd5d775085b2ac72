//! Whether a reader's Avro schema can read every value of a writer's.
//!
//! The library has these rules too, but searches lists of fields and symbols for each of the other
//! side's, and prints both types whenever a member of a union is not the one that fits. So it is asked
//! only about types that hold no others.

use std::collections::{HashMap, HashSet};
use std::mem::discriminant;

use apache_avro::Schema;
use apache_avro::schema::{RecordField, RecordSchema};
use apache_avro::schema_compatibility::SchemaCompatibility;
use geminga_proto::Result;

use super::{avro, incompatible};

/// Only two unions of hundreds of records come near this.
const MAX_STEPS: usize = 500_000;

pub fn check(writer: &Schema, reader: &Schema) -> Result<()> {
    let mut walk = Walk { steps: 0 };
    let outcome = walk.compare(writer, reader);
    if walk.steps > MAX_STEPS {
        return Err(incompatible("it would take too long to compare; use smaller unions"));
    }
    outcome.map_err(|Mismatch { cause, mut fields }| {
        fields.reverse();
        match fields.join(".") {
            path if path.is_empty() => incompatible(cause),
            path => incompatible(format!("field {path}: {cause}")),
        }
    })
}

struct Mismatch<'a> {
    cause: &'static str,
    /// The way to it, innermost first.
    fields: Vec<&'a str>,
}

fn require(is_met: bool, cause: &'static str) -> Result<(), Mismatch<'static>> {
    if is_met { Ok(()) } else { Err(Mismatch { cause, fields: Vec::new() }) }
}

struct Walk {
    steps: usize,
}

impl Walk {
    fn advance(&mut self, steps: usize) -> Result<(), Mismatch<'static>> {
        self.steps += steps;
        require(self.steps <= MAX_STEPS, "")
    }

    fn compare<'a>(&mut self, writer: &'a Schema, reader: &'a Schema) -> Result<(), Mismatch<'a>> {
        self.advance(1)?;
        if let Some((written, read)) = writer.name().zip(reader.name()) {
            require(written.name() == read.name(), "the types have different names")?;
        }
        match (writer, reader) {
            (Schema::Union(union), _) => {
                union.variants().iter().try_for_each(|member| self.compare(member, reader))
            }
            (_, Schema::Union(union)) => require(
                union.variants().iter().any(|member| self.compare(writer, member).is_ok()),
                "some values of a union would be unreadable",
            ),
            (Schema::Record(written), Schema::Record(read)) => self.compare_records(written, read),
            (Schema::Array(written), Schema::Array(read)) => {
                self.compare(&written.items, &read.items)
            }
            (Schema::Map(written), Schema::Map(read)) => self.compare(&written.types, &read.types),
            (Schema::Enum(written), Schema::Enum(read)) => {
                self.advance(written.symbols.len() + read.symbols.len())?;
                let known: HashSet<_> = read.symbols.iter().collect();
                require(
                    read.default.is_some() || written.symbols.iter().all(|it| known.contains(it)),
                    "some values of an enum would be unreadable",
                )
            }
            _ => require(
                can_read_simple(writer, reader),
                "the reader's type cannot hold the writer's",
            ),
        }
    }

    fn compare_records<'a>(
        &mut self,
        writer: &'a RecordSchema,
        reader: &'a RecordSchema,
    ) -> Result<(), Mismatch<'a>> {
        self.advance(writer.fields.len())?;
        let written: HashMap<_, _> =
            writer.fields.iter().map(|it| (&it.name, &it.schema)).collect();
        for field @ RecordField { name, aliases, schema, .. } in &reader.fields {
            self.advance(1 + aliases.len())?;
            let outcome = match std::iter::once(name).chain(aliases).find_map(|it| written.get(it))
            {
                Some(written) => self.compare(written, schema),
                None => require(
                    avro::has_default(field),
                    "the writer lacks it, and it has no default of its type",
                ),
            };
            outcome.map_err(|mut mismatch| {
                mismatch.fields.push(name);
                mismatch
            })?;
        }
        Ok(())
    }
}

fn can_read_simple(writer: &Schema, reader: &Schema) -> bool {
    let is_other = |it: &Schema| {
        matches!(
            it,
            Schema::Record(_)
                | Schema::Array(_)
                | Schema::Map(_)
                | Schema::Enum(_)
                | Schema::Ref { .. }
        )
    };
    // What has a name is then a fixed type, which may carry attributes of any size.
    let is_alike = !is_other(writer)
        && !is_other(reader)
        && writer.name().is_some() == reader.name().is_some();
    (is_alike || discriminant(writer) == discriminant(reader))
        && SchemaCompatibility::can_read(writer, reader).is_ok()
}
