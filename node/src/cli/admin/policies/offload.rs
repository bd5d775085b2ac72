//! The flags of `set-policies` that offload.

use clap::Args;
use geminga_client::admin::Policies;
use geminga_proto::build;

use crate::cli::values::{parse_bytes, parse_whole_seconds};

#[derive(Args)]
pub struct OffloadFlags {
    /// Move closed ledgers to the object store, but for each partition's newest BYTES; -1 is never
    #[arg(long, value_name = "BYTES", allow_negative_numbers = true, value_parser = parse_bytes::<i64>)]
    offload_threshold_bytes: Option<i64>,
    /// Move ledgers to the object store this long after they are closed; -1 is never
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true, value_parser = parse_whole_seconds::<i64>)]
    offload_threshold_seconds: Option<i64>,
    /// Keep the nodes' copies of an offloaded ledger for this long
    #[arg(long, value_name = "SECONDS", value_parser = parse_whole_seconds::<u64>)]
    offload_deletion_lag_seconds: Option<u64>,
}

impl OffloadFlags {
    pub fn policies(&self) -> Policies {
        build!(Policies {
            offload_threshold_bytes: self.offload_threshold_bytes,
            offload_threshold_seconds: self.offload_threshold_seconds,
            offload_deletion_lag_millis: self
                .offload_deletion_lag_seconds
                .map(|it| it.saturating_mul(1000)),
        })
    }
}
