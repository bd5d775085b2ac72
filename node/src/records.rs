//! The broker's stored records; see `records.proto`.

use geminga_proto::versioned::Versioned;

tonic::include_proto!("geminga.records");

impl Versioned for NodeInfo {
    const NAME: &'static str = "node record";
}

impl Versioned for Topic {
    const NAME: &'static str = "topic record";
}

impl Versioned for Owner {
    const NAME: &'static str = "ownership record";
}

impl Versioned for Subscription {
    const NAME: &'static str = "subscription record";
}

impl Versioned for Envelope {
    const NAME: &'static str = "entry envelope";
}

impl Versioned for StateRecord {
    const NAME: &'static str = "cursor or producer record";
}
