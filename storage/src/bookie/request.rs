//! What a bookie can be asked to write, and how it answers.

use bytes::Bytes;

use crate::LedgerId;

#[derive(Clone, Debug)]
pub struct Request {
    pub ledger: LedgerId,
    pub op: Op,
}

#[derive(Clone, Debug)]
pub enum Op {
    /// The writer's next entries.
    Add { first: u64, entries: Vec<Bytes> },
    /// Shuts the writer out for good.
    Fence,
    /// Recovery's copies. They pass the fence, and may overlap what the bookie holds.
    Restore { first: u64, entries: Vec<Bytes> },
    /// Drops the entries and leaves a fence.
    Delete,
    /// A new copy of one run, out of a file that is about to be removed, or in place of a damaged one.
    Move { first: u64, entries: Vec<Bytes> },
}

/// The number of entries that the bookie durably holds, always from entry 0 on.
pub type Reply = Result<u64, Refusal>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Fenced,
    /// The entries do not continue what the bookie holds.
    OutOfOrder,
    Deleted,
    /// No answer: the bookie is down, cut off or too far behind, or damage has left it unsure of
    /// the ledger. It may have done the write.
    Unreachable,
}

impl Request {
    /// Roughly the memory that the request holds while it waits.
    pub fn weight(&self) -> usize {
        const PER_REQUEST: usize = 256;
        const PER_ENTRY: usize = size_of::<Bytes>();
        let entries = match &self.op {
            Op::Add { entries, .. } | Op::Restore { entries, .. } | Op::Move { entries, .. } => {
                &entries[..]
            }
            Op::Fence | Op::Delete => &[],
        };
        PER_REQUEST + entries.iter().map(|entry| PER_ENTRY + entry.len()).sum::<usize>()
    }
}
