//! The free-form labels of namespaces, topics and subscriptions.

use std::collections::BTreeMap;

use geminga_proto::{Error, Result};

const MAX_BYTES: usize = 16 << 10;

pub type Properties = BTreeMap<String, String>;

/// About what they take in a record.
pub fn size(properties: &Properties) -> usize {
    properties.iter().map(|(name, value)| name.len() + value.len() + 8).sum()
}

pub fn check(properties: &Properties) -> Result<()> {
    match size(properties) {
        0..=MAX_BYTES => Ok(()),
        _ => Err(Error::invalid(format!("properties may have at most {MAX_BYTES} bytes"))),
    }
}
