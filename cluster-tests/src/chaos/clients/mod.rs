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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    Sdk,
    // Pulsar's own clients.
    Python,
    Java,
    Go,
}

impl Library {
    pub fn family(self) -> &'static str {
        if self == Self::Sdk { "Sdk" } else { "Stock" }
    }

    /// Of the same family.
    pub fn next(self) -> Self {
        match self {
            Self::Sdk => Self::Sdk,
            Self::Python => Self::Java,
            Self::Java => Self::Go,
            Self::Go => Self::Python,
        }
    }
}

/// How clients reach the cluster, and where they record.
#[derive(Clone)]
pub struct Clients {
    pub history: History,
    pub sdk: Client,
    pub members: Members,
    /// For the stock clients' logs.
    pub dir: PathBuf,
}
