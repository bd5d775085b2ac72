//! What must hold of the node's parsers whatever they are given. `make fuzz` and the tests below call it.
//!
//! A target has several kindred parsers, and an input's first byte picks one. Those that are private to
//! a module are checked in that module's own `fuzz`.

mod model;
mod settings;

use std::io::Write;
use std::path::PathBuf;
use std::sync::LazyLock;

use crate::frontend::{http, import, listen};
use crate::{auth, broker, segment};

/// A check, and valid inputs for it.
type Parser = (fn(&[u8]), fn() -> Vec<Vec<u8>>);

static GATE: LazyLock<auth::fuzz::Gate> = LazyLock::new(|| {
    let [secret, users] = [auth::fuzz::SECRET, auth::fuzz::USERS].map(TempFile::new);
    auth::fuzz::Gate::load(&secret.0, &users.0)
});

const CREDENTIALS: &[Parser] = &[
    (|input| GATE.header(input), || GATE.header_seeds()),
    (|input| GATE.claims(input), auth::fuzz::claims_seeds),
    (auth::fuzz::users, auth::fuzz::users_seeds),
    (auth::fuzz::key_set, auth::fuzz::key_set_seeds),
    (listen::fuzz::certificate, listen::fuzz::seeds),
];

const SCHEMAS: &[Parser] = &[(broker::fuzz::schemas::versions, broker::fuzz::schemas::seeds)];

const REQUESTS: &[Parser] = &[
    (http::fuzz::websocket::frame, http::fuzz::websocket::frame_seeds),
    (http::fuzz::websocket::url, http::fuzz::websocket::url_seeds),
    (http::fuzz::policies::body, http::fuzz::policies::seeds),
    (http::fuzz::cluster, http::fuzz::cluster_seeds),
    (http::fuzz::address, http::fuzz::address_seeds),
    (broker::fuzz::pattern, broker::fuzz::pattern_seeds),
    (import::fuzz::stats, import::fuzz::seeds),
];

const SETTINGS: &[Parser] = &[
    (settings::file, settings::file_seeds),
    (settings::pairs, settings::pairs_seeds),
    (settings::broker_conf, settings::broker_conf_seeds),
];

const RECORDS: &[Parser] = &[
    (segment::fuzz::logs, segment::fuzz::logs_seeds),
    (segment::fuzz::bitmaps, segment::fuzz::bitmaps_seeds),
    (segment::fuzz::update, segment::fuzz::update_seeds),
    (model::key, model::key_seeds),
    (model::record, model::record_seeds),
];

/// Whatever is read of a caller before it is known.
pub fn credentials(input: &[u8]) {
    check(CREDENTIALS, input);
}

pub fn schemas(input: &[u8]) {
    check(SCHEMAS, input);
}

/// WebSocket's and REST's, patterns, and Pulsar's answers to an import.
pub fn requests(input: &[u8]) {
    check(REQUESTS, input);
}

pub fn settings(input: &[u8]) {
    check(SETTINGS, input);
}

/// What the node stores, and what a peer sends to be stored.
pub fn records(input: &[u8]) {
    check(RECORDS, input);
}

fn check(parsers: &[Parser], input: &[u8]) {
    if let Some((&choice, rest)) = input.split_first() {
        (parsers[usize::from(choice) % parsers.len()].0)(rest);
    }
}

/// Valid inputs to start from, for each target.
pub mod seeds {
    use super::{CREDENTIALS, Parser, RECORDS, REQUESTS, SCHEMAS, SETTINGS};

    pub fn credentials() -> Vec<Vec<u8>> {
        of(CREDENTIALS)
    }

    pub fn schemas() -> Vec<Vec<u8>> {
        of(SCHEMAS)
    }

    pub fn requests() -> Vec<Vec<u8>> {
        of(REQUESTS)
    }

    pub fn settings() -> Vec<Vec<u8>> {
        of(SETTINGS)
    }

    pub fn records() -> Vec<Vec<u8>> {
        of(RECORDS)
    }

    fn of(parsers: &[Parser]) -> Vec<Vec<u8>> {
        let mut all = Vec::new();
        for (choice, (_, seeds)) in parsers.iter().enumerate() {
            all.extend(seeds().into_iter().map(|seed| [vec![choice as u8], seed].concat()));
        }
        all
    }
}

/// For what is only ever read from a file. The fuzzer's build has no `tempfile`.
struct TempFile(PathBuf);

impl TempFile {
    fn new(content: &[u8]) -> Self {
        let name = format!("geminga-fuzz-{}-{:016x}", std::process::id(), rand::random::<u64>());
        let path = std::env::temp_dir().join(name);
        std::fs::File::create_new(&path).unwrap().write_all(content).unwrap();
        Self(path)
    }
}

impl Drop for TempFile {
    fn drop(&mut self) {
        _ = std::fs::remove_file(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::RngSeed;

    use super::{credentials, records, requests, schemas, seeds, settings};

    /// A valid input with a few bytes changed, added or removed.
    fn near(seeds: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
        // Most of these parsers take only text, and do most with its numbers.
        let byte = prop_oneof![any::<u8>(), b' '..=b'~', b'0'..=b'9'];
        let edit = (any::<Index>(), 0..3usize, prop::collection::vec(byte, 0..3));
        (select(seeds), prop::collection::vec(edit, 0..4)).prop_map(|(mut bytes, edits)| {
            for (place, removed, added) in edits {
                let start = place.index(bytes.len() + 1);
                bytes.splice(start..bytes.len().min(start + removed), added);
            }
            bytes
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn damaged_credentials(bytes in near(seeds::credentials())) {
            credentials(&bytes);
        }

        #[test]
        fn damaged_schemas(bytes in near(seeds::schemas())) {
            schemas(&bytes);
        }

        #[test]
        fn damaged_requests(bytes in near(seeds::requests())) {
            requests(&bytes);
        }

        #[test]
        fn damaged_settings(bytes in near(seeds::settings())) {
            settings(&bytes);
        }

        #[test]
        fn damaged_records(bytes in near(seeds::records())) {
            records(&bytes);
        }
    }
}
