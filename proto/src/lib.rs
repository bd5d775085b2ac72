//! Geminga's wire formats: the gRPC services, topic names, errors, the entry codec and Pulsar's
//! frames. Also how clients and nodes alike set up a connection.
//!
//! Programs should use `geminga-client`: only what that exports is kept compatible.

mod bounded;
pub mod buckets;
pub mod entry;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod grants;
mod ids;
pub mod issuer;
pub mod layout;
mod names;
mod policies;
pub mod pulsar;
pub mod routing;
mod schemas;
mod segment_names;
pub mod tls;
pub mod transport;
pub mod unacked;
pub mod versioned;

pub use error::{Error, ErrorKind, Result};
pub use ids::{MessageId, Position, TransactionId};
pub use names::{Domain, Namespace, TopicName, check_cluster, check_label, check_tenant};
pub use segment_names::{Addressed, SegmentAddress};

/// The generated `geminga.v1` package.
#[allow(clippy::large_enum_variant, reason = "a stream has one large request, its first")]
pub mod v1 {
    tonic::include_proto!("geminga.v1");
    include!(concat!(env!("OUT_DIR"), "/servers/geminga.v1.rs"));

    /// The package's encoded file descriptors, for gRPC reflection.
    pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
}

/// Makes a value of a type that may gain fields, from its default and the fields given.
#[macro_export]
macro_rules! build {
    ($($path:ident)::+ { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        let mut built = $($path)::+::default();
        $(built.$field = $crate::build!(@value $field $($value)?);)*
        built
    }};
    (@value $field:ident) => { $field };
    (@value $field:ident $value:expr) => { $value };
}

/// The wall clock, in milliseconds since the Unix epoch.
pub fn unix_millis() -> u64 {
    let since_epoch = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_millis() as u64
}
