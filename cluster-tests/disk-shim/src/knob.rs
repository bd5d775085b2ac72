//! What a test can change while a node runs. The harness compiles this file too.

/// Each is a native-endian `i64` at this index of the knobs file, and is off at 0.
#[derive(Clone, Copy, Debug)]
pub enum Knob {
    SyncDelayMillis,
    /// No sync returns while this is on.
    HangSyncs,
    /// Journal syncs report success and do nothing.
    SkipJournalSyncs,
    /// Every filesystem says that it has one block free.
    FullDisk,
    /// Writes to the files that `SHIM_NO_SPACE` picks fail, until the node has spent its ballast.
    NoSpace,
    /// Added to the wall clock.
    ClockOffsetMillis,
}

pub const KNOB_COUNT: usize = Knob::ClockOffsetMillis as usize + 1;

pub const PEER_PORT: u16 = 6670;
/// Where a rerouted connection to the peer port goes.
pub const REROUTED_PORT: u16 = 6671;
