//! Numbers in request bodies. Pulsar takes a quoted number wherever it takes a number.

use geminga_proto::{Error, Result};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Number, Value};
use utoipa::ToSchema;

#[derive(Clone, Copy, Default, Serialize, ToSchema)]
pub struct Int(pub i64);

#[derive(Clone, Copy, Default, Serialize, ToSchema)]
pub struct Float(pub f64);

impl Int {
    /// As a count, which `what` names in the error.
    pub fn get<T: TryFrom<i64>>(self, what: &str) -> Result<T> {
        let fault = if self.0 < 0 { "may not be negative" } else { "is too large" };
        self.0.try_into().map_err(|_| Error::invalid(format!("{what} {fault}")))
    }
}

impl From<u64> for Int {
    fn from(number: u64) -> Self {
        Self(number.try_into().unwrap_or(i64::MAX))
    }
}

fn number<'de, D: Deserializer<'de>>(input: D) -> Result<Number, D::Error> {
    match Value::deserialize(input)? {
        Value::Number(number) => Some(number),
        Value::String(text) => text.trim().parse().ok(),
        _ => None,
    }
    .ok_or_else(|| D::Error::custom("expected a number"))
}

impl<'de> Deserialize<'de> for Int {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let number = number(input)?;
        let whole = number.as_f64().filter(|it| it.fract() == 0.0).map(|it| it as i64);
        number
            .as_i64()
            .or(whole)
            .map(Self)
            .ok_or_else(|| D::Error::custom("expected a whole number"))
    }
}

impl<'de> Deserialize<'de> for Float {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        number(input)?.as_f64().map(Self).ok_or_else(|| D::Error::custom("expected a number"))
    }
}
