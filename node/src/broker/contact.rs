//! Noticing that this node is cut off from the others. It would never learn of its successors, so
//! it must send its clients away by itself, at about the time when the others end its session.

use std::sync::Arc;
use std::time::Duration;

use geminga_proto::{Error, Result};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use super::Broker;

const WATCH_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Contact {
    /// The node has been out of touch with the Raft leader for as long as a session lasts.
    pub is_cut_off: watch::Sender<bool>,
    found_isolated: Notify,
}

impl Broker {
    /// Fails if the node is cut off, and reaches no quorum of bookies either. While it does reach
    /// one, its open ledgers work without a leader.
    pub(super) fn refuse_if_isolated(&self) -> Result<()> {
        // A silent bookie is given up only after seconds, so that needs no wait on top.
        let is_isolated = *self.contact.is_cut_off.borrow()
            && self.metadata.leader().is_none()
            && !self.storage.has_quorum();
        if is_isolated { Err(isolated()) } else { Ok(()) }
    }

    /// Returns once the node is isolated.
    pub async fn isolation(&self) -> Error {
        self.contact.found_isolated.notified().await;
        isolated()
    }
}

pub async fn watch_contact(broker: Arc<Broker>) {
    let (contact, mut last_in_touch) = (&broker.contact, Instant::now());
    loop {
        if broker.metadata.leader().is_some() {
            last_in_touch = Instant::now();
        }
        let is_cut_off = last_in_touch.elapsed() > broker.settings.session_timeout;
        contact.is_cut_off.send_if_modified(|was| std::mem::replace(was, is_cut_off) != is_cut_off);
        if broker.refuse_if_isolated().is_err() {
            contact.found_isolated.notify_waiters();
        }
        sleep(WATCH_INTERVAL).await;
    }
}

fn isolated() -> Error {
    Error::unavailable(
        "this node is cut off from the others and has no quorum; a majority of nodes must be up",
    )
}
