//! Turns what this node's bookie knows of its own damage into notes for repair.

use std::collections::BTreeSet;

use geminga_proto::Result;
use geminga_raft::{Metadata, Txn};
use tokio::time::sleep;

use super::walk::Walk;
use super::{Note, ROUND_PAUSE};
use crate::{Bookie, Ledger, Storage};

/// Makes a salvaged bookie doubt every ledger so far, for good: it may have lost fences, even of
/// ledgers that are deleted. Their owners then close those that are open.
pub async fn declare_damage(metadata: &Metadata, bookie: &Bookie) -> Result<()> {
    if bookie.was_salvaged().await {
        // A ledger's id is a revision, so this is above every id so far.
        let now = metadata.commit(Txn::new()).await?.expect("it has no conditions").version;
        metadata.update_own_seat(|seat| (seat.doubts_up_to, seat.is_damaged) = (now, true)).await?;
        bookie.forget_salvage().await?;
    }
    bookie
        .doubt_up_to(metadata.roster().seat(metadata.me().member).map_or(0, |it| it.doubts_up_to));
    Ok(())
}

pub async fn note_doubted_ledgers(storage: &Storage) {
    let metadata = storage.metadata();
    let is_doubted = |ledger: &Ledger| storage.bookie().doubts(ledger.id);
    // After the first pass: those that were still open.
    let mut awaited = None::<BTreeSet<_>>;
    while metadata.roster().seat(metadata.me().member).is_some_and(|seat| seat.is_damaged) {
        let mut open = BTreeSet::new();
        let is_due = |ledger: &Ledger| {
            let is_wanted =
                is_doubted(ledger) && awaited.as_ref().is_none_or(|it| it.contains(&ledger.id));
            if is_wanted && ledger.length().is_none() {
                open.insert(ledger.id);
            }
            is_wanted && ledger.length().is_some()
        };
        let outcome = match note_own_ledgers(storage, is_due).await {
            Ok(()) if open.is_empty() => {
                metadata.update_own_seat(|seat| seat.is_damaged = false).await
            }
            outcome => outcome.map(|()| awaited = Some(open)),
        };
        if let Err(error) = outcome {
            tracing::error!(%error, "cannot list the ledgers to verify");
        }
        sleep(ROUND_PAUSE).await;
    }
}

pub async fn note_suspects(storage: &Storage) {
    loop {
        let suspects = storage.bookie().take_suspects().await;
        if let Err(error) = note_own_ledgers(storage, |ledger| suspects.contains(&ledger.id)).await
        {
            tracing::error!(%error, "cannot note damaged ledgers");
        }
        sleep(5 * ROUND_PAUSE).await;
    }
}

async fn note_own_ledgers(
    storage: &Storage,
    mut is_due: impl FnMut(&Ledger) -> bool,
) -> Result<()> {
    let me = storage.metadata().me().member;
    let mut walk = Walk::new(storage, "");
    while let Some(mut page) = walk.next_page().await? {
        page.retain(|(_, ledger)| ledger.ensemble.contains(&me) && is_due(ledger));
        let notes =
            page.iter().map(|(key, ledger)| Note::verify(me, ledger.id).put(Txn::new(), key));
        let commits: Vec<_> = notes.map(|txn| storage.metadata().commit(txn)).collect();
        futures::future::try_join_all(commits).await?;
    }
    Ok(())
}
