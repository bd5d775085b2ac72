//! The flags of `set-policies` that limit counts and sizes.

use clap::Args;
use geminga_client::admin::Policies;
use geminga_proto::build;

use crate::cli::values::parse_bytes;

#[derive(Args)]
pub struct LimitFlags {
    /// The most producers on each partition. In all these, 0 means no limit
    #[arg(long, value_name = "N")]
    max_producers: Option<u64>,
    /// The most consumers and readers on each partition
    #[arg(long, value_name = "N")]
    max_consumers: Option<u64>,
    /// The same, for each subscription
    #[arg(long, value_name = "N")]
    max_consumers_per_subscription: Option<u64>,
    /// The most subscriptions of each topic
    #[arg(long, value_name = "N")]
    max_subscriptions: Option<u64>,
    /// The most topics and partitions; only for a namespace
    #[arg(long, value_name = "N")]
    max_topics: Option<u64>,
    /// Fail sends while the namespace stores more than this; only a super-user may set it
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes::<u64>)]
    storage_quota_bytes: Option<u64>,
    /// Compact a partition once more than this has come since the last time
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes::<u64>)]
    compaction_threshold_bytes: Option<u64>,
}

impl LimitFlags {
    pub fn policies(&self) -> Policies {
        build!(Policies {
            max_producers: self.max_producers,
            max_consumers: self.max_consumers,
            max_consumers_per_subscription: self.max_consumers_per_subscription,
            max_subscriptions: self.max_subscriptions,
            max_topics: self.max_topics,
            storage_quota_bytes: self.storage_quota_bytes,
            compaction_threshold_bytes: self.compaction_threshold_bytes,
        })
    }
}
