//! Which settings a running node can change, and which differ between two readings.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use geminga_proto::{Error, Result};

use super::Security;

/// The keys that `reload` takes up start with one of these.
const LIVE_KEYS: [&str; 8] = [
    "auth.",
    "cluster.ca_file",
    "log.level",
    "metrics.public",
    "tls.ca_file",
    "tls.cert_file",
    "tls.client_ca_file",
    "tls.key_file",
];

/// The value of each key that some layer has set.
#[derive(Clone, Default)]
pub struct Given(BTreeMap<&'static str, String>);

impl Given {
    pub(super) fn note(&mut self, key: &'static str, value: &str) {
        self.0.insert(key, value.to_owned());
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub fn live_changes(&self, next: &Self) -> Vec<&'static str> {
        self.changes(next).filter(|key| is_live(key)).collect()
    }

    pub fn changes_for_restart(&self, next: &Self) -> Vec<&'static str> {
        self.changes(next).filter(|key| !is_live(key)).collect()
    }

    fn changes(&self, next: &Self) -> impl Iterator<Item = &'static str> {
        let keys = BTreeSet::from_iter(self.0.keys().chain(next.0.keys()).copied());
        keys.into_iter().filter(move |key| self.0.get(key) != next.0.get(key))
    }
}

/// The other fields of the settings show the same values.
impl fmt::Debug for Given {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

fn is_live(key: &str) -> bool {
    LIVE_KEYS.iter().any(|it| key.starts_with(it))
}

impl Security {
    /// What a node that started with these has, once it takes all that it can of `next`.
    pub fn changed_to(&self, next: &Self) -> Result<Self> {
        // These decide which ports are open, and what the other nodes must do.
        let switches = [
            ("authentication", self.authenticates() != next.authenticates()),
            ("TLS", self.has_tls() != next.has_tls()),
            ("cluster.ca_file", self.cluster_ca_file.is_some() != next.cluster_ca_file.is_some()),
        ];
        if let Some((what, _)) = switches.iter().find(|(_, is_switched)| *is_switched) {
            return Err(Error::invalid(format!("turning {what} on or off takes a restart")));
        }
        Ok(Self {
            allow_plaintext: self.allow_plaintext,
            audit: self.audit,
            cluster_secret_file: self.cluster_secret_file.clone(),
            ..next.clone()
        })
    }
}
