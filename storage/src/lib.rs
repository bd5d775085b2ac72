//! Replicated, append-only storage.
//!
//! A [`Bookie`] keeps this node's copies of ledgers. A ledger has one writer and a fixed ensemble
//! of bookies. A [`Log`] is a chain of ledgers, and is what the rest of the node writes to.
//! Repair keeps every ledger at its full number of copies, until it has moved to an object store.

mod bookie;
mod garbage;
mod lapses;
mod ledger;
mod link;
mod log;
mod objects;
mod peers;
mod placement;
mod repair;
mod service;
#[cfg(test)]
mod simulation;
mod storage;
mod wire;

#[cfg(fuzzing)]
pub use bookie::fuzz;
#[cfg(feature = "simulation")]
pub use bookie::simulated::SimulatedDisk;
pub use bookie::{Bookie, Caching, DiskUsage, make_room_to_start};
pub use log::{Ledger, Log, LogIndex, LogView, Outlines, Rollover};
pub use objects::backup;
#[cfg(fuzzing)]
pub use objects::fuzz::{read_sections as fuzz_object, seeds as object_seeds};
#[cfg(feature = "simulation")]
pub use objects::simulated::{SimulatedObjectStore, StoreStep, StoreWeather};
pub use objects::{Access, Address, Candidate, ObjectConfig, ObjectStore, Objects, Pack};
pub use placement::{ack_quorum, can_confirm_with, wanted_copies};
pub use repair::RepairConfig;
pub use service::BookieService;
pub use storage::{Health, Storage};

/// Unique in the cluster, and rising with time.
pub type LedgerId = u64;

mod pb {
    tonic::include_proto!("geminga.storage");
}
