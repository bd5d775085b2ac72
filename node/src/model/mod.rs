//! Names, metadata keys, stored records and policies. No I/O.

pub mod auto_scale;
pub mod envelope;
mod extent;
pub mod keys;
mod lane;
pub mod links;
mod outline;
pub mod policies;
pub mod properties;
pub mod records;
pub mod stable_hash;
pub mod text;
pub mod time;
mod topic;
pub mod transaction;

use std::fmt::Display;

use geminga_proto::{Domain, Error, ErrorKind, Result, TopicName};

pub use extent::Extent;
pub use lane::Lane;
pub use properties::Properties;
pub use time::Now;
pub use topic::{MAX_PARTITIONS, SegmentKey, Topic, check_partitions};

pub fn missing(what: impl Display) -> Error {
    Error::not_found(format!("{what} does not exist"))
}

/// For a creation whose caller needs the thing to exist, whoever made it.
pub fn ignore_existing<T>(created: Result<T>) -> Result<()> {
    match created {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

pub fn stores_nothing() -> Error {
    Error::invalid("a non-persistent topic stores no messages")
}

/// For a classic client: one of Pulsar's protocol that cannot follow a layout.
pub fn migrated(name: &TopicName) -> Error {
    let name = name.with_partition(None).with_domain(Domain::Scalable);
    Error::new(
        ErrorKind::TopicMigrated,
        format!(
            "TopicMigrated: it is the scalable topic {name}, which needs the SDK or gRPC, a Pulsar 5 client, or the classic-clients policy"
        ),
    )
}

/// An offset may be trimmed before it is read. Asking again starts from what the log has then.
pub fn trimmed_meanwhile(error: Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => Error::unavailable(error.to_string()),
        _ => error,
    }
}
