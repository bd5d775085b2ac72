//! Chaos runs: seeded faults under a mixed workload, and a check of the recorded history.

pub mod audit;
mod bank;
mod check;
mod clients;
mod faults;
mod history;
mod members;
mod payload;
mod peer;
pub mod regions;
mod report;
pub mod restore;
mod run;
mod stage;
pub mod upgrade;
mod workload;

use std::time::Duration;

pub use bank::OpenBank;
pub use check::{Violation, Violations, check};
pub use clients::{Clients, Consumer, Library, Producer, Style, Subscription};
pub use faults::Fault;
pub use history::{History, Kind};
pub use report::Report;
pub use run::{Plan, run};
pub use stage::Stage;

/// Far below the default, so that chunked messages are cheap.
const MAX_MESSAGE_SIZE: usize = 16 << 10;
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// What a cluster with no fault in place failed to do in time.
#[derive(Debug)]
pub struct GaveUp(String);

impl GaveUp {
    fn on(what: &str) -> Self {
        Self(format!("gave up waiting for {what}"))
    }
}
