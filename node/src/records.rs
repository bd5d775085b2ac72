//! The broker's stored records; see `records.proto`.

use geminga_proto::versioned::Versioned;
use geminga_raft::Stat;

tonic::include_proto!("geminga.records");

macro_rules! versioned {
    ($($record:ident => $name:literal,)*) => {
        $(impl Versioned for $record {
            const NAME: &'static str = $name;
        })*
    };
}

versioned! {
    CompactedEntry => "compacted entry",
    CompactedIndex => "compacted index",
    Compaction => "compaction record",
    Envelope => "entry envelope",
    Group => "consumer group record",
    Namespace => "namespace record",
    NodeInfo => "node record",
    Owner => "ownership record",
    Schema => "schema",
    Segment => "segment record",
    StateRecord => "cursor or producer record",
    Subscription => "subscription record",
    Summary => "segment summary",
    Tenant => "tenant record",
    Topic => "topic record",
}

impl Subscription {
    /// What the subscription's records in the state log carry, given its key's [`Stat`].
    pub fn id(&self, stat: Stat) -> u64 {
        stat.created << 16 | u64::from(self.ordinal)
    }
}
