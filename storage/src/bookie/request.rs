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
    /// The writer's next entries. Those that can wait are refused the last of the disk.
    Add { first: u64, entries: Vec<Bytes>, can_wait: bool },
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
    /// No answer: the bookie is down, cut off, too far behind or out of space, or is unsure of
    /// the ledger. It may have done the write.
    Unreachable,
}

impl Request {
    /// Roughly the memory that the request holds while it waits.
    pub fn weight(&self) -> usize {
        const PER_REQUEST: usize = 256;
        const PER_ENTRY: usize = size_of::<Bytes>();
        PER_REQUEST + PER_ENTRY * self.entries().len() + self.entry_bytes() as usize
    }

    pub fn entry_bytes(&self) -> u64 {
        self.entries().iter().map(|entry| entry.len() as u64).sum()
    }

    fn entries(&self) -> &[Bytes] {
        match &self.op {
            Op::Add { entries, .. } | Op::Restore { entries, .. } | Op::Move { entries, .. } => {
                entries
            }
            Op::Fence | Op::Delete => &[],
        }
    }
}
