//! Reads all of this node's copies now and then, so that damage is found while others are intact.

use std::time::Duration;

use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result, unix_millis};
use geminga_raft::{Metadata, NodeId, Txn, report_bad_record};
use tokio::time::{Instant, sleep};

use super::walk::{Page, Walk};
use super::{Note, Throttle};
use crate::bookie::Checked;
use crate::{Ledger, Storage, pb};

const JOB: &str = "scrub";
/// How much of a pass a restart may have to repeat, and how often the clock is looked at.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(60);
/// What a ledger counts for at least, since even a tiny one takes a seek.
const MIN_LEDGER_BYTES: u64 = 16 << 10;

impl Versioned for pb::ScrubProgress {
    const NAME: &'static str = "scrub progress";
}

pub fn key(node: NodeId) -> String {
    format!("/scrub/{node}/")
}

pub async fn run(storage: &Storage, interval: Duration, throttle: Throttle) {
    loop {
        let pause = step(storage, interval, &throttle).await.unwrap_or_else(|error| {
            tracing::error!(%error, "cannot scrub");
            CHECKPOINT_INTERVAL
        });
        sleep(pause.min(CHECKPOINT_INTERVAL)).await;
    }
}

/// Makes or finishes a pass if one is due, and returns the time until the next.
async fn step(storage: &Storage, interval: Duration, throttle: &Throttle) -> Result<Duration> {
    let (metadata, me) = (storage.metadata(), storage.metadata().me().member);
    if let Some(record) = metadata.get(&key(me.node)) {
        let progress = pb::ScrubProgress::from_stored(&record.value)
            .inspect_err(|error| report_bad_record(JOB, &key(me.node), error));
        let rested = Duration::from_millis(unix_millis().abs_diff(record.stat.mtime));
        if progress.as_ref().is_ok_and(|it| it.after.is_empty()) && rested < interval {
            return Ok(interval - rested);
        }
        // If nobody knows how far it had come, it starts again.
        let after = progress.unwrap_or_default().after;
        let (mut walk, mut saved_at) = (Walk::new(storage, JOB, &after), Instant::now());
        while let Some(Page { ledgers, .. }) = walk.next_page().await {
            for (key, ledger) in ledgers.iter().filter(|(_, it)| it.ensemble.contains(&me)) {
                let doubt = |error: Error| {
                    report_bad_record(JOB, key, &error);
                    false
                };
                if !Note::is_pending(metadata, me, ledger.id)
                    && !is_intact(storage, ledger, throttle).await.unwrap_or_else(doubt)
                    // It may have been deleted since the page was read.
                    && metadata.get(key).is_some_and(|record| record.stat.created == ledger.id)
                {
                    _ = metadata.commit(Note::verify(me, ledger.id).put(Txn::new(), key)).await?;
                }
                if saved_at.elapsed() >= CHECKPOINT_INTERVAL {
                    save(metadata, key).await?;
                    saved_at = Instant::now();
                }
            }
        }
    }
    save(metadata, "").await.map(|()| interval)
}

async fn save(metadata: &Metadata, after: &str) -> Result<()> {
    let progress = pb::ScrubProgress { after: after.to_owned() }.to_stored();
    metadata.commit(Txn::new().put(key(metadata.me().member.node), progress)).await.map(drop)
}

async fn is_intact(storage: &Storage, ledger: &Ledger, throttle: &Throttle) -> Result<bool> {
    throttle.spend(MIN_LEDGER_BYTES).await;
    let held = storage.bookie().held(ledger.id).await?;
    let (mut next, length) = (0, ledger.length().unwrap_or(held));
    while next < length.min(held) {
        match storage.bookie().check(ledger.id, next..length.min(held)).await? {
            Checked::Intact { end, bytes } => {
                next = end;
                metrics::counter!("geminga_scrubbed_bytes_total").increment(bytes);
                throttle.spend(bytes).await;
            }
            Checked::Damaged(entries) => {
                tracing::error!(ledger = ledger.id, ?entries, "the scrub found damage");
                metrics::counter!("geminga_bookie_read_errors_total").increment(1);
                return Ok(false);
            }
        }
    }
    Ok(held >= length)
}
