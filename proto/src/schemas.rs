//! Making schemas.

use crate::v1::Schema;

impl Schema {
    /// `kind` is Pulsar's name for the type, such as `AVRO`. A primitive one has an empty definition.
    pub fn new(kind: impl Into<String>, definition: impl Into<String>) -> Self {
        Self { r#type: kind.into(), definition: definition.into(), ..Self::default() }
    }

    pub fn with_property(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.properties.insert(name.into(), value.into());
        self
    }
}
