//! Deleting ledgers from bookies. The transaction that removes a ledger's record leaves a note for
//! each member, so data goes after a committed deletion, never because a record cannot be read.

mod missed;

use std::time::Duration;

use geminga_proto::{Error, Result};
use geminga_raft::{FeatureLevel, MemberId, Metadata, NodeId, Txn, report_bad_record};
use tokio::time::sleep;

pub use missed::fold_notes;

use crate::bookie::{Caching, Op, Request};
use crate::{Bookie, LedgerId, Storage};

const PREFIX: &str = "/garbage/";
const NOTES_PER_ROUND: usize = 512;
/// Lets deletions gather, so that a file is compacted once rather than after each.
const ROUND_PAUSE: Duration = Duration::from_secs(1);
/// On a full disk, a file that could not be compacted may fit later.
const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// A deleted ledger's fence is kept for at most two of these.
pub const MAX_FENCE_INTERVAL: Duration = Duration::from_secs(600);

/// By node, since a new incarnation may have kept the journal of the last.
pub fn prefix(node: NodeId) -> String {
    format!("{PREFIX}{node}/")
}

fn key(node: NodeId, ledger: LedgerId) -> String {
    format!("{}{ledger}", prefix(node))
}

/// The ledger that one of the node's notes names.
fn parse(node: NodeId, note: &str) -> Option<LedgerId> {
    note.rsplit('/').next()?.parse().ok().filter(|&ledger| key(node, ledger) == note)
}

/// Adds the notes that tell `ensemble` to delete `ledger`.
pub fn discard(txn: Txn, ledger: LedgerId, ensemble: &[MemberId]) -> Txn {
    ensemble.iter().fold(txn, |txn, &member| txn.put(key(member.node, ledger), []))
}

/// Acts on this member's notes as they appear.
pub async fn collect(storage: &Storage) {
    let (metadata, bookie) = (storage.metadata(), storage.bookie());
    let mut fullness = bookie.watch_fullness();
    loop {
        let mut notes = metadata.watch(prefix(metadata.me().member.node));
        let was_held = held_from(metadata, bookie).is_some();
        let deleted = delete_noted(metadata, bookie).await;
        if let Err(error) = deleted.and(missed::catch_up(storage).await) {
            tracing::error!(%error, "cannot delete ledgers");
        }
        if let Err(error) = bookie.compact().await {
            tracing::error!(%error, "cannot compact the journal");
        }
        tokio::select! {
            _ = notes.next() => {}
            _ = fullness.changed() => {}
            () = sleep(ROUND_PAUSE), if was_held || held_from(metadata, bookie).is_some() => {}
            () = sleep(RETRY_PAUSE), if bookie.disk_usage().is_full => {}
        }
        sleep(ROUND_PAUSE).await;
    }
}

pub async fn forget_old_fences(metadata: &Metadata, bookie: &Bookie) {
    if metadata.has_level(FeatureLevel::V2)
        && let Err(error) = bookie.forget_old_fences().await
    {
        tracing::error!(%error, "cannot forget deleted ledgers");
    }
}

/// The revision after which a backup may need what is deleted. On a full disk, publishing comes first.
fn held_from(metadata: &Metadata, bookie: &Bookie) -> Option<u64> {
    crate::objects::backup::held_from(metadata).filter(|_| !bookie.disk_usage().is_full)
}

async fn delete_noted(metadata: &Metadata, bookie: &Bookie) -> Result<()> {
    let node = metadata.me().member.node;
    let own_prefix = prefix(node);
    for notes in metadata.pages(&own_prefix, NOTES_PER_ROUND) {
        let (mut txn, mut ledgers) = (Txn::new(), Vec::new());
        let held_from = held_from(metadata, bookie).unwrap_or(u64::MAX);
        for (key, _) in notes
            .iter()
            .filter(|(key, note)| **key != *missed::key(node) && note.stat.version < held_from)
        {
            match parse(node, key) {
                Some(ledger) => {
                    ledgers.push(ledger);
                    txn = txn.delete(&**key);
                }
                None => report_bad_record("garbage", key, &"it names no ledger"),
            }
        }
        if !ledgers.is_empty() {
            delete(bookie, &ledgers).await?;
            _ = metadata.commit(txn).await?;
        }
    }
    Ok(())
}

async fn delete(bookie: &Bookie, ledgers: &[LedgerId]) -> Result<()> {
    let submit = |&ledger| bookie.submit(Caching::Wanted, Request { ledger, op: Op::Delete }, None);
    (futures::future::try_join_all(ledgers.iter().map(submit)).await)
        .map_err(|_| Error::internal("the bookie has stopped"))?;
    metrics::counter!("geminga_bookie_deleted_ledgers_total").increment(ledgers.len() as u64);
    Ok(())
}
