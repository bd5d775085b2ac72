//! `geminga topics offload`, and the flags of `set-policies` that offload.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use geminga_client::admin::Policies;
use geminga_client::{Admin, ErrorKind};
use geminga_proto::build;
use indicatif::{ProgressBar, ProgressFinish};

#[derive(Args)]
pub struct OffloadFlags {
    /// Move closed ledgers to the object store, but for each partition's newest N bytes; -1 is never
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    offload_threshold_bytes: Option<i64>,
    /// Move ledgers to the object store this long after they are closed; -1 is never
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    offload_threshold_seconds: Option<i64>,
    /// Keep the nodes' copies of an offloaded ledger for this long
    #[arg(long, value_name = "N")]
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

pub async fn offload(admin: &Admin, topic: &str, keep_bytes: u64) -> Result<()> {
    // One that is running may be for less, so it is waited for first.
    while let Err(error) = admin.offload_topic(topic, keep_bytes).await {
        if error.kind() != ErrorKind::AlreadyExists {
            return Err(error.into());
        }
        until_offloaded(admin, topic).await?;
    }
    until_offloaded(admin, topic).await
}

async fn until_offloaded(admin: &Admin, topic: &str) -> Result<()> {
    let ledgers = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
    loop {
        let status = admin.offload_status(topic).await?;
        let all = ledgers.length().unwrap_or(0).max(status.ledgers_left);
        ledgers.set_length(all);
        ledgers.set_position(all - status.ledgers_left);
        match status.status.as_str() {
            "RUNNING" => tokio::time::sleep(Duration::from_millis(200)).await,
            "ERROR" => {
                bail!("the offload has failed, and will be tried again: {}", status.last_error)
            }
            _ => return Ok(()),
        }
    }
}
