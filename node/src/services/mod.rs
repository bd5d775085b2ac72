//! The node's background work.

pub mod backup;
mod balance;
mod compacting;
mod copying;
mod deletion;
mod expiry;
pub mod groups;
mod handover;
mod heap;
mod idle;
mod offloader;
mod reaper;
mod scaling;
mod sweeper;
mod transactions;

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;

pub use handover::hand_over;

use crate::runtime::{Runtime, keep_history};

/// A segment that takes longer no longer holds up the others.
const PATIENCE: Duration = Duration::from_secs(30);

/// Each runs for as long as it is polled.
pub fn all(runtime: &Arc<Runtime>) -> [BoxFuture<'static, ()>; 10] {
    [
        reaper::reap_deleted_topics(runtime.catalog.clone()).boxed(),
        idle::close_idle_segments(runtime.clone()).boxed(),
        sweeper::sweep_closed_segments(runtime.clone()).boxed(),
        heap::trim_heap(runtime.clone()).boxed(),
        handover::rebalance(runtime.clone()).boxed(),
        balance::spread_by_traffic(runtime.clone()).boxed(),
        transactions::tend_transactions(runtime.clone()).boxed(),
        offloader::offload_ledgers(runtime.clone()).boxed(),
        backup::run_backups(runtime.clone()).boxed(),
        keep_history(runtime.clone()).boxed(),
    ]
}
