//! What producers and consumers have in common.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use geminga_proto::entry::METADATA_ALLOWANCE;
use geminga_proto::{Error, Result};

const MAX_VERSION_CHARS: usize = 100;
const MAX_PROPERTIES: usize = 1000;

/// Names one attachment of a producer or a consumer. The node never uses one twice.
pub type ClientId = u64;

/// Tells a client that reconnects from a rival.
#[derive(Clone, Copy, Debug)]
pub struct Attachment {
    pub instance: u64,
    pub attempt: u64,
}

impl Attachment {
    pub(super) fn replaces(self, holder: Self) -> bool {
        self.instance == holder.instance && self.attempt > holder.attempt
    }
}

/// Who is attached, for stats.
#[derive(Clone, Debug, Default)]
pub struct ClientInfo {
    pub id: u64,
    pub address: String,
    pub version: String,
    pub connected_at: u64,
    pub metadata: BTreeMap<String, String>,
    /// It uses Pulsar's protocol.
    pub is_legacy: bool,
    /// It does, but is Pulsar 5's, or has a node that follows the layout for it.
    pub follows_layout: bool,
    pub role: Option<Arc<str>>,
}

impl ClientInfo {
    pub fn new(
        id: u64,
        address: Option<SocketAddr>,
        version: &str,
        metadata: BTreeMap<String, String>,
        connected_at: u64,
    ) -> Self {
        Self {
            id,
            address: address.map(|address| address.to_string()).unwrap_or_default(),
            version: version.chars().take(MAX_VERSION_CHARS).collect(),
            connected_at,
            metadata,
            is_legacy: false,
            follows_layout: false,
            role: None,
        }
    }

    pub fn check(&self) -> Result<()> {
        let size: usize = self.metadata.iter().map(|(name, value)| name.len() + value.len()).sum();
        if self.metadata.len() > MAX_PROPERTIES || size > METADATA_ALLOWANCE {
            return Err(Error::invalid(format!(
                "a producer or consumer may have at most {MAX_PROPERTIES} properties, of {METADATA_ALLOWANCE} bytes in all"
            )));
        }
        Ok(())
    }

    pub fn with_role(self, role: Option<Arc<str>>) -> Self {
        Self { role, ..self }
    }

    pub fn of_pulsar(self, follows_layout: bool) -> Self {
        Self { is_legacy: true, follows_layout, ..self }
    }

    pub fn is_go(&self) -> bool {
        self.is_legacy && is_go(&self.version)
    }

    /// It takes the segment for a whole topic or a partition, which a migration ends.
    pub fn is_classic(&self) -> bool {
        self.is_legacy && !self.follows_layout
    }
}

/// Whether it is the version of Pulsar's Go client. Older releases write it with a space.
pub fn is_go(version: &str) -> bool {
    version.starts_with("Pulsar-Go") || version.starts_with("Pulsar Go")
}
