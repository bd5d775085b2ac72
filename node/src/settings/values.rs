//! Reads the forms that settings' values have.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use geminga_proto::issuer::is_issuer_url;
use geminga_proto::transport::split_address;
use geminga_raft::NodeId;

use super::Mode;

const MAX_VOTERS: usize = 5;
pub const MAX_COUNT: u64 = 1_000_000_000_000;
pub const MAX_FEW: u64 = 100_000_000;

/// A value's error says what form was expected.
pub type Parsed<T> = Result<T, String>;

pub fn number(value: &str, range: RangeInclusive<u64>) -> Parsed<u64> {
    (value.parse().ok().filter(|number| range.contains(number)))
        .ok_or_else(|| format!("a whole number from {} to {}", range.start(), range.end()))
}

pub fn count(value: &str, least: u64) -> Parsed<u64> {
    number(value, least..=MAX_COUNT)
}

pub fn few(value: &str) -> Parsed<usize> {
    number(value, 1..=MAX_FEW).map(|it| it as usize)
}

pub fn threshold(value: &str) -> Parsed<i64> {
    let parsed = value.parse().ok().filter(|&it| it >= -1);
    parsed.ok_or_else(|| "a whole number, or -1 for never".into())
}

/// It may go into a header.
pub fn word(value: &str) -> Parsed<String> {
    let is_word = !value.is_empty() && value.chars().all(|it| it.is_ascii_graphic());
    is_word.then(|| value.to_owned()).ok_or_else(|| "a name without spaces".into())
}

pub fn list(value: &str) -> impl Iterator<Item = &str> {
    value.split(',').map(str::trim).filter(|item| !item.is_empty())
}

pub fn issuers(value: &str) -> Parsed<Vec<String>> {
    let urls: Option<_> = list(value).map(|it| is_issuer_url(it).then(|| it.to_owned())).collect();
    urls.ok_or_else(|| "URLs such as https://id.example.com, separated by commas".into())
}

pub fn roles(value: &str) -> Parsed<Vec<String>> {
    let check = |role: &str| geminga_proto::check_label("role", role).map(|()| role.to_owned());
    list(value)
        .map(check)
        .collect::<Result<_, _>>()
        .map_err(|_| "names of roles, separated by commas".into())
}

pub fn origins(value: &str) -> Parsed<Vec<String>> {
    let origins = value.split(',').map(|it| it.trim().trim_end_matches('/'));
    let check = |origin: &str| {
        let host = origin.strip_prefix("https://").or(origin.strip_prefix("http://"))?;
        split_address(host).or(split_address(&format!("{host}:1"))).ok()?;
        // Browsers leave it out.
        let usual_port = if origin.starts_with("https") { ":443" } else { ":80" };
        Some(origin.strip_suffix(usual_port).unwrap_or(origin).to_owned())
    };
    let origins: Option<_> = origins.filter(|it| !it.is_empty()).map(check).collect();
    origins.ok_or_else(|| "origins such as https://console.example.com, separated by commas".into())
}

pub fn seconds(value: &str, least: u64) -> Parsed<Duration> {
    count(value, least).map(Duration::from_secs)
}

pub fn boolean(value: &str) -> Parsed<bool> {
    one_of(value, &["true", "false"]).map(|it| it == "true")
}

pub fn mode(value: &str) -> Parsed<Mode> {
    let name = one_of(value, &Mode::ALL.map(Mode::name))?;
    Ok(Mode::ALL.into_iter().find(|mode| mode.name() == name).expect("it is one of the names"))
}

pub fn port(value: &str) -> Parsed<u16> {
    number(value, 1..=u16::MAX.into()).map(|port| port as u16)
}

pub fn node_id(value: &str) -> Parsed<NodeId> {
    number(value, 1..=u16::MAX.into())
}

pub fn path(value: &str) -> Parsed<PathBuf> {
    if value.is_empty() { Err("a path".into()) } else { Ok(value.into()) }
}

pub fn one_of(value: &str, choices: &[&'static str]) -> Parsed<&'static str> {
    (choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(value)))
        .ok_or_else(|| format!("one of {}", choices.join(", ")))
}

/// The host as it appears in an address, so with brackets around IPv6.
pub fn host(value: &str) -> Parsed<String> {
    let host = match value.parse() {
        Ok(IpAddr::V6(ip)) => format!("[{ip}]"),
        _ => value.to_owned(),
    };
    match split_address(&format!("{host}:1")) {
        Ok(_) => Ok(host),
        Err(_) => Err("a host name or IP address, without a port".into()),
    }
}

pub fn peers(value: &str) -> Parsed<BTreeMap<NodeId, String>> {
    let mut peers = BTreeMap::new();
    for entry in value.split(',').map(str::trim) {
        let (id, address) = (entry.split_once('='))
            .and_then(|(id, address)| Some((node_id(id.trim()).ok()?, address.trim().to_owned())))
            .filter(|(_, address)| split_address(address).is_ok())
            .ok_or_else(|| format!("ID=HOST:PORT for each node, with ids from 1, not {entry:?}"))?;
        if peers.values().any(|listed| *listed == address) {
            return Err(format!("each address once, but {address} appears twice"));
        }
        if peers.insert(id, address).is_some() {
            return Err(format!("each node once, but node {id} appears twice"));
        }
    }
    if peers.len() > MAX_VOTERS { Err(format!("at most {MAX_VOTERS} nodes")) } else { Ok(peers) }
}
