//! Admits the simulator's connections, which are no sockets.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::{Accepted, Admission, Remote, Socket};
use crate::quota::Budget;

/// As a port without TLS or credentials would, that is far from its limits.
pub fn accept_simulated(socket: Socket, address: SocketAddr, budget: &Arc<Budget>) -> Accepted {
    let slots = Arc::new(Semaphore::new(1));
    let handshake = Duration::from_secs(10);
    let admission = Admission {
        limit: 1,
        name: "the simulator",
        refusals: slots.clone(),
        node_slots: slots.clone(),
        slots,
        handshake,
        stall: handshake,
        is_guarded: false,
        budget: budget.clone(),
    };
    let remote = Remote::new(address, admission.admit().expect("it has a slot"), &admission);
    Accepted::new(socket, remote, Instant::now() + handshake, false)
}
