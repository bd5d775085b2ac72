//! A node's settings: what they are, and their defaults.

mod broker_conf;
mod inactive;
mod keys;
mod kubernetes;
mod layers;
mod limits;
mod live;
mod object_store;
mod pulsar_names;
mod security;
mod suggestions;
mod topology;
mod transactions;
mod units;
mod values;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::time::Duration;

use geminga_proto::v1::Policies;
use geminga_proto::v1::policies::SchemaCompatibility;
use geminga_raft::{FeatureLevel, NodeId};
use geminga_storage::{RepairConfig, Rollover};
use tracing::level_filters::LevelFilter;

pub use broker_conf::Conversion;
pub use inactive::{InactiveTopics, Inactivity, Mode};
pub use layers::Sources;
pub use limits::Limits;
pub use object_store::ObjectStoreSettings;
pub use security::{Oidc, Security};
pub use topology::Topology;
pub use transactions::TransactionLimits;
pub use units::{parse_bytes, parse_duration, parse_whole_seconds};

pub const LEAST_MEMORY_BYTES: usize = 512 << 20;

#[derive(Clone, Debug)]
pub struct Settings {
    pub node_id: Option<NodeId>,
    pub data_dir: PathBuf,
    /// Empty if it has none.
    pub zone: String,
    pub bind: IpAddr,
    pub advertise: Option<String>,
    pub grpc_port: u16,
    pub pulsar_port: u16,
    pub http_port: u16,
    pub pulsar_tls_port: u16,
    pub https_port: u16,
    pub peer_port: Option<u16>,
    pub relay: bool,
    pub console_origins: Vec<String>,
    pub websocket_origins: Vec<String>,
    pub security: Security,
    pub limits: Limits,
    pub cluster_name: String,
    pub peers: BTreeMap<NodeId, String>,
    pub join: Option<String>,
    pub rebalance_delay: Duration,
    pub balance: Balance,
    pub reserve_bytes: u64,
    pub sync_timeout: Duration,
    pub repair: RepairConfig,
    pub object_store: ObjectStoreSettings,
    pub session_timeout: Duration,
    pub election_timeout: Duration,
    pub snapshot_interval: u64,
    pub max_feature_level: FeatureLevel,
    pub max_message_size: usize,
    /// `u64::MAX` for no limit.
    pub max_unacked: u64,
    pub cache_bytes: usize,
    pub write_timeout: Duration,
    /// For what neither a topic nor its namespace sets.
    pub default_policies: Policies,
    pub exposes_entry_metadata: bool,
    pub producer_expiry: Duration,
    pub chunk_expiry: Duration,
    pub tombstone_retention: Duration,
    pub max_assembled_bytes: usize,
    pub rollover: Rollover,
    pub retention: Duration,
    pub inactive_topics: InactiveTopics,
    pub transactions: TransactionLimits,
    pub topic_metrics: bool,
    pub consumer_metrics: bool,
    /// Zero keeps no history.
    pub history_interval: Duration,
    pub stuck_after: Duration,
    pub migration_enabled: bool,
    pub consumer_grace: Duration,
    pub log_level: LevelFilter,
    pub log_json: bool,
    /// What the layers have set, so that a reload can say what has changed.
    pub given: live::Given,
}

#[derive(Clone, Copy, Debug)]
pub struct Balance {
    /// Zero moves nothing.
    pub interval: Duration,
    /// The difference between two nodes' bytes a second, up to which nothing moves.
    pub least_gap: u64,
}

impl Default for Settings {
    fn default() -> Self {
        const HOUR: u64 = 3600;
        Self {
            node_id: None,
            data_dir: "data".into(),
            zone: String::new(),
            bind: Ipv4Addr::LOCALHOST.into(),
            advertise: None,
            grpc_port: 6660,
            pulsar_port: 6650,
            http_port: 8080,
            pulsar_tls_port: 6651,
            https_port: 8443,
            peer_port: None,
            relay: false,
            console_origins: Vec::new(),
            websocket_origins: Vec::new(),
            security: Security::default(),
            limits: Limits::default(),
            cluster_name: "standalone".into(),
            peers: BTreeMap::new(),
            join: None,
            rebalance_delay: Duration::from_secs(10),
            balance: Balance { interval: Duration::from_secs(60), least_gap: 4 << 20 },
            reserve_bytes: 512 << 20,
            sync_timeout: Duration::from_secs(20),
            repair: RepairConfig {
                max_bytes_per_second: 64 << 20,
                scrub_interval: Duration::from_secs(7 * 24 * HOUR),
                scrub_bytes_per_second: 8 << 20,
            },
            object_store: ObjectStoreSettings::default(),
            session_timeout: Duration::from_secs(1),
            election_timeout: Duration::from_millis(300),
            snapshot_interval: 5000,
            max_feature_level: FeatureLevel::NEWEST,
            max_message_size: 5 << 20,
            max_unacked: 50_000,
            cache_bytes: 64 << 20,
            write_timeout: Duration::from_secs(30),
            default_policies: Policies::default()
                .with_deduplication(false)
                .with_auto_create_topics(Some(0))
                .with_auto_create_subscriptions(true)
                .with_subscription_expiry(0)
                .with_schema_compatibility(SchemaCompatibility::Full)
                .with_schema_required(false)
                .with_schema_auto_update(true)
                .with_offload_threshold_bytes(None)
                .with_offload_threshold_seconds(None)
                .with_offload_deletion_lag(Duration::from_secs(4 * HOUR)),
            exposes_entry_metadata: false,
            producer_expiry: Duration::from_secs(6 * HOUR),
            chunk_expiry: Duration::from_secs(HOUR),
            tombstone_retention: Duration::from_secs(7 * 24 * HOUR),
            max_assembled_bytes: 512 << 20,
            rollover: Rollover {
                max_entries: 1_000_000,
                max_bytes: 256 << 20,
                max_age: Duration::from_secs(4 * HOUR),
            },
            retention: Duration::from_secs(7 * 24 * HOUR),
            inactive_topics: InactiveTopics::default(),
            transactions: TransactionLimits::default(),
            topic_metrics: true,
            consumer_metrics: false,
            history_interval: Duration::from_secs(60),
            stuck_after: Duration::from_secs(30),
            migration_enabled: true,
            consumer_grace: Duration::from_secs(30),
            log_level: LevelFilter::INFO,
            log_json: false,
            given: live::Given::default(),
        }
    }
}
