//! Loopback proxies in front of a test's own nodes that understand the two client protocols, and
//! so can break a link at a given chunk.

mod grpc;
mod pulsar;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};

pub use grpc::GrpcTap;
pub use pulsar::PulsarTap;

use crate::in_time;

/// Where a link stalls. Entries are counted from 0, and from the arming.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stall {
    /// This entry's receipt is lost, with all later ones.
    Receipt(usize),
    /// The same, and later entries never reach the node.
    Send(usize),
    /// This entry is the last to reach the consumer.
    Delivery(usize),
}

#[derive(Default)]
struct Counts {
    stall: Option<Stall>,
    sends: usize,
    receipts: usize,
    deliveries: usize,
    has_sprung: bool,
    cut: Arc<SetOnce<()>>,
}

#[derive(Default)]
pub struct Trap {
    counts: Mutex<Counts>,
    sprung: Notify,
}

impl Trap {
    pub fn arm(&self, stall: Stall) {
        *self.counts.lock() = Counts { stall: Some(stall), ..Counts::default() };
    }

    /// Waits for the stall, does `meanwhile`, and then cuts the stalled link.
    pub async fn cut_after(&self, meanwhile: impl Future<Output = ()>) {
        in_time("the trap", self.sprung.notified()).await;
        meanwhile.await;
        _ = std::mem::take(&mut *self.counts.lock()).cut.set(());
    }

    /// Whether a link is stalled, and not yet cut.
    fn is_holding(&self) -> bool {
        self.counts.lock().has_sprung
    }

    fn passes_send(&self) -> bool {
        let mut counts = self.counts.lock();
        counts.sends += 1;
        !matches!(counts.stall, Some(Stall::Send(last)) if counts.sends > last + 1)
    }

    /// Call it before passing a receipt on. If it gives false, the link is to be cut.
    async fn passes_receipt(&self) -> bool {
        self.passes(|counts| {
            counts.receipts += 1;
            matches!(counts.stall, Some(Stall::Receipt(n) | Stall::Send(n)) if counts.receipts == n + 1)
        })
        .await
    }

    /// Call it after passing an entry on. If it gives false, the link is to be cut.
    async fn survives_delivery(&self) -> bool {
        self.passes(|counts| {
            counts.deliveries += 1;
            counts.stall == Some(Stall::Delivery(counts.deliveries - 1))
        })
        .await
    }

    async fn passes(&self, is_due: impl FnOnce(&mut Counts) -> bool) -> bool {
        let cut = {
            let mut counts = self.counts.lock();
            let is_due = is_due(&mut counts);
            counts.has_sprung |= is_due;
            is_due.then(|| counts.cut.clone())
        };
        let Some(cut) = cut else { return true };
        self.sprung.notify_one();
        cut.wait().await;
        false
    }
}
