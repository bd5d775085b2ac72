//! Making schemas.

use crate::v1::Schema;

impl Schema {
    /// Makes a schema. `kind` is Pulsar's name for its type, such as `AVRO`. A primitive type has
    /// an empty definition.
    pub fn new(kind: impl Into<String>, definition: impl Into<String>) -> Self {
        Self { r#type: kind.into(), definition: definition.into(), ..Self::default() }
    }

    /// Adds a property, in place of any with that name.
    pub fn with_property(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.properties.insert(name.into(), value.into());
        self
    }
}
