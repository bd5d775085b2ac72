//! Geminga's wire formats: the gRPC services, topic names, errors and the entry codec. No I/O.

pub mod entry;
mod error;
mod ids;
mod names;
pub mod transport;
pub mod unacked;
pub mod versioned;

pub use error::{Error, ErrorKind, Result};
pub use ids::{MessageId, Position};
pub use names::{Domain, Namespace, TopicName, check_label};

/// The generated `geminga.v1` package.
pub mod v1 {
    tonic::include_proto!("geminga.v1");

    /// The package's encoded file descriptors, for gRPC reflection.
    pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
}

mod pulsar {
    tonic::include_proto!("pulsar");
}

/// The wall clock, in milliseconds since the Unix epoch.
pub fn unix_millis() -> u64 {
    let since_epoch = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_millis() as u64
}
