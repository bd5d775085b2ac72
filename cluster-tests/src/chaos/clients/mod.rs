//! Clients that record what they ask and see.

mod consumer;
mod plain;
mod producer;
mod stock;

use std::path::PathBuf;

pub use consumer::{Consumer, Delivery, Subscription};
use geminga_client::Client;
pub use plain::publish_through;
pub use producer::{Producer, Style};

use super::history::History;
use super::members::Members;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Library {
    Sdk,
    // Pulsar's own clients.
    Python,
    Java,
    Go,
    /// Java's client for scalable topics. It has no queue consumer or reader here.
    Java5,
}

impl Library {
    /// Those of one family share subscriptions.
    pub fn family(self) -> &'static str {
        match self {
            Self::Sdk => "Sdk",
            Self::Java5 => "Java5",
            Self::Python | Self::Java | Self::Go => "Stock",
        }
    }

    /// Of the same family.
    pub fn next(self) -> Self {
        match self {
            Self::Sdk | Self::Java5 => self,
            Self::Python => Self::Java,
            Self::Java => Self::Go,
            Self::Go => Self::Python,
        }
    }
}

/// It serves classic clients once it is migrated. Their ids then name a partition, and not the segment.
pub const CLASSIC_TOPIC: &str = "migrating-partitioned";

/// How clients reach the cluster, and where they record.
#[derive(Clone)]
pub struct Clients {
    pub history: History,
    /// The super-user's, for admin calls and audits.
    pub sdk: Client,
    /// For producers and consumers, which have only a grant.
    pub app: Client,
    pub members: Members,
    /// For the stock clients' logs.
    pub dir: PathBuf,
}
