//! The node's memory and threads, and how they are shared among the things that clients can make it hold.

mod budget;
mod fair_budget;
mod machine;
mod pace;
mod ranked_turns;
mod share;
mod slots;
mod workers;

pub use budget::{Account, Budget, Charge};
pub use fair_budget::{FairBudget, Taken, TopicShare};
pub use pace::Pace;
pub use ranked_turns::{RankedTurns, Turn};
pub use share::Payer;
pub use slots::{Slot, Slots};
pub use workers::Workers;

/// Names the limit in refusals.
pub const SETTING: &str = "limits.memory_bytes";
/// What an idle connection and an idle loaded segment cost, about.
const CONNECTION_BYTES: usize = 24 << 10;
const SEGMENT_BYTES: usize = 20 << 10;
/// The same, of a send or an ack in an open transaction.
const TRANSACTION_ITEM_BYTES: usize = 128;

/// The shares add up to about the whole, and are seldom all full. What they leave is for the cache, the
/// stores and replication.
#[derive(Clone, Copy, Debug)]
pub struct Memory(usize);

impl Memory {
    /// Without a setting, it is what the machine or the control group allows. Blocks.
    pub fn new(setting: Option<usize>) -> Self {
        Self(setting.unwrap_or_else(machine::available))
    }

    pub fn total_bytes(self) -> usize {
        self.0
    }

    pub fn in_flight_bytes(self) -> usize {
        self.0 / 4
    }

    /// For every record, as the replica packs it.
    pub fn packed_metadata_bytes(self) -> usize {
        self.0 / 16 * 3
    }

    /// For the records that may be unpacked many at once.
    pub fn bulk_metadata_bytes(self) -> usize {
        self.0 / 8
    }

    /// For the workers' jobs. It is also the most that one entry may hold once decompressed.
    pub fn work_bytes(self) -> usize {
        self.0 / 8
    }

    pub fn compaction_bytes(self) -> usize {
        self.0 / 16
    }

    pub fn read_ahead_bytes(self) -> usize {
        self.0 / 32
    }

    /// For what is read from the object store. More would only keep what has been read already.
    pub fn object_cache_bytes(self) -> usize {
        (self.0 / 32).min(256 << 20)
    }

    /// For the copies that one peer has yet to answer. A topic gets a third of it.
    pub fn peer_bytes(self) -> usize {
        (self.0 / 32).clamp(6 << 20, 192 << 20)
    }

    pub fn transaction_items(self) -> u64 {
        (self.0 / 32 / TRANSACTION_ITEM_BYTES) as u64
    }

    pub fn connections(self) -> usize {
        self.0 / 8 / CONNECTION_BYTES
    }

    pub fn loaded_segments(self) -> usize {
        self.0 / 8 / SEGMENT_BYTES
    }
}
