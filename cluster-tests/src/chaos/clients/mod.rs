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
    /// Pulsar's Python client.
    Stock,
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
