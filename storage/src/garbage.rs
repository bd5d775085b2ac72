//! Deleting ledgers from bookies. The transaction that removes a ledger's record leaves a note for
//! each member, so data goes only after a committed deletion, never because a record is missing.

use std::time::Duration;

use geminga_proto::{Error, Result};
use geminga_raft::{MemberId, Metadata, NodeId, Txn};

use crate::bookie::{Op, Request, Sender};
use crate::{Bookie, LedgerId};

const NOTES_PER_ROUND: usize = 512;
/// Lets deletions gather, so that a file is compacted once rather than after each.
const ROUND_PAUSE: Duration = Duration::from_secs(1);

/// By node, since a new incarnation may have kept the journal of the last.
pub fn prefix(node: NodeId) -> String {
    format!("/garbage/{node}/")
}

/// Adds the notes that tell `ensemble` to delete `ledger`.
pub fn discard(txn: Txn, ledger: LedgerId, ensemble: &[MemberId]) -> Txn {
    ensemble
        .iter()
        .fold(txn, |txn, &member| txn.put(format!("{}{ledger}", prefix(member.node)), []))
}

/// Acts on this member's notes as they appear.
pub async fn collect(metadata: &Metadata, bookie: &Bookie) {
    let prefix = prefix(metadata.me().member.node);
    let mut fullness = bookie.watch_fullness();
    loop {
        let mut notes = metadata.watch(&prefix);
        if let Err(error) = delete_noted(metadata, bookie, &prefix).await {
            tracing::error!(%error, "cannot delete ledgers");
        }
        if let Err(error) = bookie.compact().await {
            tracing::error!(%error, "cannot compact the journal");
        }
        tokio::select! {
            _ = notes.next() => {}
            _ = fullness.changed() => {}
        }
        tokio::time::sleep(ROUND_PAUSE).await;
    }
}

async fn delete_noted(metadata: &Metadata, bookie: &Bookie, prefix: &str) -> Result<()> {
    loop {
        let notes = metadata.list_page(prefix, "", NOTES_PER_ROUND);
        if notes.is_empty() {
            return Ok(());
        }
        let (mut txn, mut replies) = (Txn::new(), Vec::new());
        for (key, _) in &notes {
            let ledger = (key[prefix.len()..].parse())
                .map_err(|_| Error::corrupt(format!("{key} names no ledger")))?;
            replies.push(bookie.submit(Sender::ThisNode, Request { ledger, op: Op::Delete }, None));
            txn = txn.delete(&**key);
        }
        (futures::future::try_join_all(replies).await)
            .map_err(|_| Error::internal("the bookie has stopped"))?;
        metrics::counter!("geminga_bookie_deleted_ledgers_total").increment(notes.len() as u64);
        _ = metadata.commit(txn).await?;
    }
}
