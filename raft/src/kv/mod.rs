//! Keys, transactions and watches, and the records that every replica understands. It knows
//! neither Raft nor the disk: the other replicas are behind a [`Quorum`].

mod applied;
pub mod bad_records;
pub mod frozen;
pub mod level;
pub mod member;
pub mod metadata;
mod proposer;
mod quorum;
mod reader;
mod records;
pub mod roster;
pub mod session;
pub mod size;
pub mod starts;
pub mod state;
pub mod txn;
pub mod watch;

pub use applied::Applied;
pub use metadata::Queues;
pub use quorum::Quorum;
