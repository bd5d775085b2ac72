//! Reads the values that several commands take.

use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use geminga_client::{Compression, Place};

pub fn parse_place(text: &str) -> Result<Place, &'static str> {
    let time =
        || humantime::parse_rfc3339_weak(text).ok()?.duration_since(std::time::UNIX_EPOCH).ok();
    match text {
        "earliest" => Ok(Place::Earliest),
        "latest" => Ok(Place::Latest),
        _ => (time().map(|time| Place::PublishTime(time.as_millis() as u64)))
            .ok_or("expected earliest, latest, or a UTC time such as 2030-01-31T12:00:00Z"),
    }
}

pub fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    (text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()))
        .filter(|duration| !duration.is_zero())
        .ok_or("expected a number of seconds above 0")
}

pub fn compression_parser() -> impl TypedValueParser<Value = Compression> {
    PossibleValuesParser::new(Compression::ALL.map(Compression::name)).map(|name| {
        Compression::ALL.into_iter().find(|codec| codec.name() == name).unwrap_or_default()
    })
}
