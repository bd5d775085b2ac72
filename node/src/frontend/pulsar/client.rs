//! Who is at the other end of a connection, and what its kind of client needs.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use geminga_proto::pulsar::{Code, FOLLOWS_LAYOUT, KeyValue};
use geminga_proto::{Addressed, Error, unix_millis};
use parking_lot::Mutex;

use super::holders::{Holders, Liveness};
use super::outbox::Outbox;
use super::stale_sends::SendsSeen;
use super::translate;
use crate::auth::Caller;
use crate::broker::{Broker, Links};
use crate::quota::Account;
use crate::segment::{ClientInfo, is_go};

/// How Apache's own Rust client starts its version. It is not the `pulsar` crate.
pub const APACHES_RUST: &str = "Pulsar-Rust-v";

/// What a connection's tasks share.
pub struct Client {
    pub broker: Arc<Broker>,
    /// Without its expiry, which ends the whole connection unless the token is renewed.
    pub caller: Caller,
    pub outbox: Outbox,
    pub account: Account,
    pub peer: SocketAddr,
    pub version: String,
    pub protocol: i32,
    pub wants_entry_metadata: bool,
    /// Its library has Pulsar 5's client, whichever the application uses.
    pub may_follow_layouts: bool,
    pub links: Links,
    pub liveness: Liveness,
    pub holders: Arc<Holders>,
    /// Producers that were closed for a refused send, and what their next attachment is told.
    pub refused_producers: Mutex<HashMap<u64, (Code, Error)>>,
    pub sends_seen: SendsSeen,
}

impl Client {
    /// The Rust client offers protocol 12, and before 6.9 ignores a broker's CLOSE_PRODUCER.
    pub fn ignores_closes(&self) -> bool {
        self.protocol <= 12
    }

    /// Python's client is this one too.
    pub fn is_cpp(&self) -> bool {
        self.version.starts_with("Pulsar-CPP")
    }

    pub fn is_java(&self) -> bool {
        self.version.starts_with("Pulsar-Java")
    }

    pub fn is_go(&self) -> bool {
        is_go(&self.version)
    }

    /// From 0.20 on, the Go client keeps a producer whose attachment is refused for a quota.
    /// Older ones may stop reconnecting, and leave every later send to time out.
    pub fn outlasts_quota_refusals(&self) -> bool {
        let version = self.version.strip_prefix("Pulsar-Go-v");
        // A build from its own source tree has no number.
        self.version == "Pulsar-Go-version-unknown"
            || version.is_some_and(|version| version_numbers(version).ge([0, 20]))
    }

    pub fn info(&self, id: u64, name: &Addressed, metadata: &[KeyValue]) -> ClientInfo {
        let is_marked = metadata.iter().any(|it| (&*it.key, &*it.value) == FOLLOWS_LAYOUT);
        ClientInfo::new(
            id,
            Some(self.peer),
            &self.version,
            translate::properties(metadata),
            unix_millis(),
        )
        .with_role(self.caller.role.clone())
        .of_pulsar(is_marked || name.segment.is_some())
    }

    /// Up to 4.2.0, the C++ client drops a chunked message if it still holds part of it from before.
    pub fn keeps_stale_chunks(&self) -> bool {
        let Some(version) = self.version.strip_prefix("Pulsar-CPP-v") else { return false };
        version_numbers(version).le([4, 2, 0])
    }

    /// The C++ and Go clients close the connection on REACHED_END_OF_TOPIC.
    pub fn understands_end_of_topic(&self) -> bool {
        self.ignores_closes() || self.is_java() || self.version.starts_with(APACHES_RUST)
    }
}

fn version_numbers(version: &str) -> impl Iterator<Item = u32> {
    version.split(['.', '-']).take(3).map(|number| number.parse().unwrap_or(0))
}
