//! The metadata store: a versioned key-value store that every node replicates through Raft.
//!
//! Open a [`DataDir`] and a [`Replica`] on it, serve [`Replica::service`] on the peer port, then
//! [`Replica::join`] the cluster to get a [`Metadata`] handle.
//!
//! It also owns who is in the cluster ([`Roster`], [`Session`]) and its [`FeatureLevel`], and the
//! guards that every user of the data directory shares: [`StallWatch`], [`SyncedNote`], [`Ballast`]
//! and [`blocking`].
//!
//! Imports point one way: `replica -> membership -> consensus -> store -> kv`.

mod consensus;
mod kv;
mod membership;
mod replica;
mod seed;
#[cfg(feature = "simulation")]
pub mod simulation;
mod store;

pub use kv::bad_records::report_bad_record;
pub use kv::frozen::Frozen;
pub use kv::level::{FeatureLevel, Offer};
pub use kv::member::{MemberId, NodeId, Recipient};
pub use kv::metadata::Metadata;
pub use kv::roster::{Roster, Seat, Standing};
pub use kv::session::{Session, SessionId};
pub use kv::size::{Reading, Readings, Size};
pub use kv::txn::{Conflict, Record, Stat, Txn};
pub use kv::watch::{Event, Watch};
pub use membership::ReplicaConfig;
pub use membership::bootstrap::reserve_id;
pub use replica::Replica;
pub use seed::Seed;
pub use store::ballast::Ballast;
pub use store::data_dir::DataDir;
#[cfg(fuzzing)]
pub use store::fuzz;
pub use store::open_files::{files_per_store, keep_to_file_share, raise_open_files};
pub use store::stall::StallWatch;
pub use store::{SyncedNote, is_damage};

mod pb {
    tonic::include_proto!("geminga.raft");
}

/// Runs blocking work off the async runtime.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    #[cfg(feature = "simulation")]
    if simulation::is_running() {
        return work();
    }
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // Cancelled: the runtime is shutting down, and will drop this task too.
        Err(_) => std::future::pending().await,
    }
}
