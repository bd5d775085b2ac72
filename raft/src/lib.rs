//! The metadata store: a versioned key-value store that every node replicates through Raft.
//!
//! Open a [`DataDir`] and a [`Replica`] on it, serve [`Replica::service`] on the peer port, then
//! [`Replica::join`] the cluster to get a [`Metadata`] handle.
//!
//! It also owns who is in the cluster ([`Roster`], [`Session`]) and its [`FeatureLevel`], and the
//! guards that every user of the data directory shares: [`StallWatch`], [`SyncedNote`], [`Ballast`]
//! and [`blocking`].

mod admission;
mod bad_records;
mod ballast;
mod bootstrap;
mod consensus;
mod convert;
mod data_dir;
mod greeting;
mod level;
mod liveness;
mod member;
mod metadata;
mod network;
mod open_files;
mod proposer;
mod reader;
mod replica;
mod roster;
mod service;
mod session;
mod stall;
mod starts;
mod state;
mod store;
mod txn;
mod voters;
mod watch;

pub use bad_records::report_bad_record;
pub use ballast::Ballast;
pub use bootstrap::reserve_id;
pub use data_dir::DataDir;
pub use level::{FeatureLevel, Offer};
pub use member::{MemberId, NodeId, Recipient};
pub use metadata::Metadata;
pub use open_files::{files_per_store, keep_to_file_share, raise_open_files};
pub use replica::{Replica, ReplicaConfig};
pub use roster::{Roster, Seat, Standing};
pub use session::{Session, SessionId};
pub use stall::StallWatch;
pub use store::{SyncedNote, is_damage};
pub use txn::{Conflict, Record, Stat, Txn};
pub use watch::{Event, Watch};

mod pb {
    tonic::include_proto!("geminga.raft");
}

/// Runs blocking work off the async runtime.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // Cancelled: the runtime is shutting down, and will drop this task too.
        Err(_) => std::future::pending().await,
    }
}
