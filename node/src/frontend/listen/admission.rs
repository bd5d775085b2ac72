//! Counts connections against their limits.

use std::sync::Arc;
use std::time::Duration;

use geminga_proto::Error;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::quota::Budget;

/// The limits that some listeners share.
#[derive(Clone)]
pub struct Admission {
    pub limit: usize,
    /// Names the limit in refusals.
    pub name: &'static str,
    pub slots: Arc<Semaphore>,
    /// For connections over the limit, while they are told so. Further ones are closed.
    pub refusals: Arc<Semaphore>,
    /// The peer port's slots.
    pub node_slots: Arc<Semaphore>,
    pub handshake: Duration,
    /// How long the other end may leave what is sent to it unread.
    pub stall: Duration,
    /// Credentials are needed here.
    pub is_guarded: bool,
    pub budget: Arc<Budget>,
}

impl Admission {
    pub fn admit(&self) -> Option<Place> {
        let (permit, refusal) = match self.slots.clone().try_acquire_owned() {
            Ok(permit) => (permit, None),
            Err(_) => {
                metrics::counter!("geminga_connections_refused_total").increment(1);
                let message =
                    format!("the node has its limit of {} connections ({})", self.limit, self.name);
                (self.refusals.clone().try_acquire_owned().ok()?, Some(Error::unavailable(message)))
            }
        };
        let slot = Slot { permit: Some(permit), refusal };
        Some(Place { slot: Arc::new(Mutex::new(slot)), node_slots: self.node_slots.clone() })
    }
}

/// One connection's place in the count.
#[derive(Clone)]
pub struct Place {
    slot: Arc<Mutex<Slot>>,
    node_slots: Arc<Semaphore>,
}

struct Slot {
    /// `None` once the connection has closed.
    permit: Option<OwnedSemaphorePermit>,
    refusal: Option<Error>,
}

impl Place {
    /// What to tell it, if it is over the limit.
    pub fn refusal(&self) -> Option<Error> {
        self.slot.lock().refusal.clone()
    }

    /// If it is over the limit, moves it to the peers' share, where there is room.
    pub fn count_as_node(&self) {
        let mut slot = self.slot.lock();
        if slot.refusal.is_some()
            && slot.permit.is_some()
            && let Ok(permit) = self.node_slots.clone().try_acquire_owned()
        {
            *slot = Slot { permit: Some(permit), refusal: None };
        }
    }

    /// Calls may outlive their connection, so its last clone is not waited for.
    pub fn vacate(&self) {
        self.slot.lock().permit = None;
    }
}
