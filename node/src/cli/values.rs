//! Reads the values that several commands take.

use std::time::{Duration, UNIX_EPOCH};

use chrono::DateTime;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use geminga_client::{Compression, Place};
use geminga_proto::{MessageId, Position};

use crate::clock::ago;
pub use crate::settings::{parse_bytes, parse_whole_seconds};

pub fn parse_place(text: &str) -> Result<Place, &'static str> {
    match text {
        "earliest" => Ok(Place::Earliest),
        "latest" => Ok(Place::Latest),
        _ => parse_time(text).map(Place::PublishTime).or_else(|| parse_id(text).map(Place::Id)).ok_or(
            "expected earliest, latest, an age such as 1h, a time such as 2030-01-31T12:00:00+01:00, \
             or a message id such as 0:12:345:0",
        ),
    }
}

pub fn parse_moment(text: &str) -> Result<u64, &'static str> {
    parse_time(text)
        .ok_or("expected an age such as 1h, or a time such as 2030-01-31T12:00:00+01:00")
}

/// A time with no offset is UTC.
fn parse_time(text: &str) -> Option<u64> {
    if let Ok(time) = DateTime::parse_from_rfc3339(text) {
        time.timestamp_millis().try_into().ok()
    } else if let Ok(time) = humantime::parse_rfc3339_weak(text) {
        time.duration_since(UNIX_EPOCH).ok()?.as_millis().try_into().ok()
    } else if text == "0" {
        // As an age it would be now, and a seek would skip the backlog. REST's 0 is the very start.
        None
    } else {
        crate::settings::parse_duration(text).ok().map(ago)
    }
}

/// Reads an id in the form that the commands print.
fn parse_id(text: &str) -> Option<MessageId> {
    let parts: Vec<u64> = text.split(':').map(|it| it.parse().ok()).collect::<Option<_>>()?;
    let [segment, ledger, entry, index] = parts.try_into().ok()?;
    Some(MessageId::new(segment, Position { ledger, entry }, index.try_into().ok()?, 0))
}

/// A number of seconds, which may have a fraction, or a duration with units.
pub fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => crate::settings::parse_duration(text).ok(),
    };
    duration
        .filter(|it| !it.is_zero())
        .ok_or("expected a number of seconds above 0, or a duration such as 500ms or 5m")
}

pub fn parse_property(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("expected KEY=VALUE")
}

pub fn compression_parser() -> impl TypedValueParser<Value = Compression> {
    PossibleValuesParser::new(Compression::ALL.map(Compression::name)).map(|name| {
        Compression::ALL.into_iter().find(|codec| codec.name() == name).unwrap_or_default()
    })
}

#[cfg(test)]
mod tests {
    use geminga_proto::unix_millis;

    use super::*;

    #[test]
    fn a_place_is_a_time_in_any_zone_an_age_or_an_id() {
        for time in ["1970-01-02T00:00:00Z", "1970-01-02 00:00:00", "1970-01-02T05:30:00+05:30"] {
            assert_eq!(parse_place(time), Ok(Place::PublishTime(86_400_000)), "{time}");
        }
        let before = unix_millis();
        let Ok(Place::PublishTime(time)) = parse_place("1h 30m") else { panic!() };
        assert!((before..=unix_millis()).contains(&(time + 5_400_000)));
        let id = MessageId::new(2, Position { ledger: 12, entry: 345 }, 6, 0);
        assert_eq!(parse_place(&id.to_string()), Ok(Place::Id(id)));
        assert!(parse_place("0").is_err() && parse_place("0s").is_ok());
        for bad in ["", "12", "12:345", "1:2:3:4:5", "1:2:3:-1", "1969-12-31T23:00:00Z", "soon"] {
            assert!(parse_place(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn seconds_may_have_units() {
        for (text, millis) in [("2", 2000), ("0.25", 250), ("500ms", 500), ("1m 30s", 90_000)] {
            assert_eq!(parse_seconds(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for bad in ["", "0", "0s", "-1", "inf", "soon"] {
            assert!(parse_seconds(bad).is_err(), "{bad}");
        }
    }
}
