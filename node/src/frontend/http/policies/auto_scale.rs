//! The auto-scale policy as Pulsar's routes have it.

use std::collections::BTreeMap;

use geminga_proto::v1::Policies;
use geminga_proto::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::model::auto_scale::{FIELDS, from_fields, given_fields};

const SWITCH: &str = FIELDS[0].name;

/// By Pulsar's names, such as `maxSegments` and `splitBytesRateInThreshold`. What is left out comes
/// from the namespace's policy, and then from Pulsar's defaults.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct AutoScalePolicy(BTreeMap<String, Value>);

impl AutoScalePolicy {
    pub fn of(policies: &Policies) -> Option<Self> {
        let field = |(name, value): (&str, u64)| {
            (name.to_owned(), if name == SWITCH { (value != 0).into() } else { value.into() })
        };
        Some(Self(given_fields(policies.auto_scale?).map(field).collect()))
    }

    pub fn apply(self, mut policies: Policies) -> Result<Policies> {
        let mut given = BTreeMap::new();
        for (name, value) in self.0.into_iter().filter(|(_, value)| !value.is_null()) {
            if FIELDS.iter().all(|field| field.name != name) {
                return Err(Error::unsupported(format!(
                    "{name:.100} is not supported in an auto-scale policy"
                )));
            }
            let (number, expected) = match name == SWITCH {
                true => (value.as_bool().map(u64::from), "true or false"),
                false => {
                    let whole = value.as_f64().filter(|it| *it >= 0.0 && it.fract() == 0.0);
                    (
                        value.as_u64().or(whole.map(|it| it as u64)),
                        "a whole number, and not negative",
                    )
                }
            };
            let number =
                number.ok_or_else(|| Error::invalid(format!("{name} must be {expected}")))?;
            given.insert(name, number);
        }
        policies.auto_scale = Some(from_fields(|field| given.get(field.name).copied()));
        Ok(policies)
    }
}
