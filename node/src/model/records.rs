//! The broker's stored records; see `records.proto`.

use geminga_proto::unacked::Unacked;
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
    BackupJob => "backup job",
    CompactedEntry => "compacted entry",
    CompactedIndex => "compacted index",
    Compaction => "compaction record",
    Envelope => "entry envelope",
    Group => "consumer group record",
    Import => "import's record",
    Peer => "peer's record",
    Namespace => "namespace record",
    NodeInfo => "node record",
    OffloadRequest => "request to offload",
    Outline => "outline of an entry",
    Outcomes => "record of transactions' outcomes",
    Participant => "participant's record",
    Transaction => "transaction's record",
    Owner => "ownership record",
    Placement => "placement",
    Schema => "schema",
    Segment => "segment record",
    StateRecord => "cursor or producer record",
    Subscription => "subscription record",
    Summary => "segment summary",
    Tenant => "tenant record",
    Topic => "topic record",
}

impl NodeInfo {
    /// The one with TLS only if there is no other.
    pub fn any_pulsar_address(&self) -> &str {
        if self.pulsar_address.is_empty() { &self.pulsar_tls_address } else { &self.pulsar_address }
    }

    pub fn any_http_address(&self) -> &str {
        if self.http_address.is_empty() { &self.https_address } else { &self.http_address }
    }

    pub fn has_pulsar_address(&self, address: &str) -> bool {
        !address.is_empty()
            && (self.pulsar_address == address || self.pulsar_tls_address == address)
    }
}

/// `None` for a port that is not served.
pub fn url(scheme: &str, address: &str) -> Option<String> {
    (!address.is_empty()).then(|| format!("{scheme}://{address}"))
}

impl Namespace {
    /// Where both have a value, `other`'s wins.
    pub fn add(&mut self, other: &Self) {
        self.policies =
            Some(other.policies.unwrap_or_default().or(self.policies.unwrap_or_default()));
        self.grants.extend(other.grants.clone());
        self.properties.extend(other.properties.clone());
        self.subscription_roles.extend(other.subscription_roles.clone());
    }
}

impl Topic {
    pub fn properties_mut(&mut self) -> &mut super::Properties {
        self.layout.as_mut().map_or(&mut self.properties, |layout| &mut layout.properties)
    }
}

impl acks::Batch {
    pub fn new(offset: u64, unacked: &Unacked) -> Self {
        Self { offset, unacked: unacked.words().to_vec() }
    }

    /// The entry's offset, and its unacked messages.
    pub fn into_parts(self) -> (u64, Unacked) {
        (self.offset, Unacked::from_words(self.unacked))
    }
}

impl Subscription {
    /// What the subscription's records in the state log carry, given its key's [`Stat`].
    pub fn id(&self, stat: Stat) -> u64 {
        stat.created << 16 | u64::from(self.ordinal)
    }
}
