//! The Raft leader keeps the notes for members that are down from piling up. What stays is a
//! repair note for ledgers that still exist, and a bounded number of deletion notes.

use std::sync::Arc;
use std::time::Duration;

use geminga_proto::Result;
use geminga_raft::{MemberId, Metadata, Txn};
use tokio::time::{Instant, sleep};

use super::ROUND_PAUSE;
use super::notes::{self, Subject};
use crate::garbage;

/// A pass is followed by a pause this many times as long as its reading, if that is more than the
/// usual one.
const REST_FACTOR: u32 = 20;
const NOTES_PER_PAGE: usize = 1000;

pub async fn tidy_notes(metadata: &Metadata) {
    loop {
        let mut read = Duration::ZERO;
        if metadata.is_leader()
            && let Err(error) = pass(metadata, &mut read).await
        {
            tracing::error!(%error, "cannot tidy the notes for a node that is down");
        }
        sleep((read * REST_FACTOR).clamp(ROUND_PAUSE, 60 * ROUND_PAUSE)).await;
    }
}

async fn pass(metadata: &Metadata, read: &mut Duration) -> Result<()> {
    let roster = metadata.roster();
    for member in roster.seats.iter().map(|seat| seat.member).filter(|&it| !metadata.is_live(it)) {
        drop_moot_notes(metadata, member, read).await?;
        // Deletion notes are by node, and a later self may be working through them.
        if roster.is_current(member) {
            garbage::fold_notes(metadata, &roster, member.node).await?;
        }
    }
    Ok(())
}

async fn drop_moot_notes(metadata: &Metadata, member: MemberId, read: &mut Duration) -> Result<()> {
    let (prefix, mut after) = (notes::prefix(member), Arc::from(""));
    loop {
        let started = Instant::now();
        let page = metadata.list_page(&prefix, &after, NOTES_PER_PAGE);
        let Some((last, _)) = page.last() else { return Ok(()) };
        after = last.clone();
        let mut purge = None::<Txn>;
        for (key, note) in &page {
            if matches!(Subject::of(metadata, member, key, note), Subject::Gone) {
                purge = Some(notes::remove(purge.unwrap_or_default(), key, note));
            }
        }
        *read += started.elapsed();
        match purge {
            // A conflict is seen to by the next pass.
            Some(txn) => _ = metadata.commit(txn).await?,
            None => tokio::task::yield_now().await,
        }
    }
}
