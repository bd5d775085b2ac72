//! The limits on a node's memory and clients.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub memory_bytes: Option<usize>,
    pub connections: usize,
    pub producers: usize,
    pub consumers: usize,
    pub handshake: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory_bytes: None,
            connections: 20_000,
            producers: 100_000,
            consumers: 100_000,
            handshake: Duration::from_secs(10),
        }
    }
}
