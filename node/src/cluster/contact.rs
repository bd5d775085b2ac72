//! Noticing that this node is cut off from the others. It would never learn of its successors, so
//! it must send its clients away by itself, once the others will have ended its session.

use std::time::Duration;

use geminga_proto::{Error, Result};
use geminga_raft::Metadata;
use geminga_storage::Storage;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// Election timeouts without a leader, below which a node may only be seeing an election.
const ELECTION_ALLOWANCE: u32 = 10;

pub struct Contact {
    metadata: Metadata,
    storage: Storage,
    /// The node has been out of touch with the Raft leader for longer than a session or an election lasts.
    pub is_cut_off: watch::Sender<bool>,
    found_isolated: Notify,
}

impl Contact {
    pub fn new(metadata: Metadata, storage: Storage) -> Self {
        Self { metadata, storage, is_cut_off: Default::default(), found_isolated: Notify::new() }
    }

    /// Fails if the node is cut off, and reaches no quorum of bookies either. While it does reach
    /// one, its open ledgers work without a leader.
    pub fn refuse_if_isolated(&self) -> Result<()> {
        // A silent bookie is given up only after seconds, so that needs no wait on top.
        let is_isolated = *self.is_cut_off.borrow()
            && self.metadata.leader().is_none()
            && !self.storage.has_quorum();
        if is_isolated { Err(isolated()) } else { Ok(()) }
    }

    /// Returns once the node is isolated.
    pub async fn isolation(&self) -> Error {
        self.found_isolated.notified().await;
        isolated()
    }

    pub async fn watch(&self, session_timeout: Duration, election_timeout: Duration) {
        let limit = session_timeout.max(election_timeout * ELECTION_ALLOWANCE);
        let mut last_in_touch = Instant::now();
        loop {
            if self.metadata.leader().is_some() {
                last_in_touch = Instant::now();
            }
            let is_cut_off = last_in_touch.elapsed() > limit;
            self.is_cut_off
                .send_if_modified(|was| std::mem::replace(was, is_cut_off) != is_cut_off);
            if self.refuse_if_isolated().is_err() {
                self.found_isolated.notify_waiters();
            }
            sleep(WATCH_INTERVAL).await;
        }
    }
}

fn isolated() -> Error {
    Error::unavailable(
        "this node is cut off from the others and has no quorum; a majority of nodes must be up",
    )
}
