//! The replication protocol for one ledger, as state machines that do no I/O. Members are named
//! by their place in the ensemble.

mod recovery;
mod writer;

pub use recovery::{Recovery, Step};
pub use writer::Writer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quorums {
    pub copies: usize,
    /// How many members must hold an entry before it is confirmed.
    pub ack: usize,
    /// How many must be fenced before the end is chosen.
    pub fence: usize,
}

impl Quorums {
    /// The fence quorum overlaps every ack quorum: the rest cannot confirm anything more, and
    /// whatever was confirmed is on at least one fenced member.
    pub fn new(copies: usize, ack: usize) -> Self {
        Self { copies, ack, fence: copies - ack + 1 }
    }
}
