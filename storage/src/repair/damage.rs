//! Turns what this node's bookie knows of its own damage into notes for repair.

use std::collections::BTreeSet;

use geminga_proto::Result;
use geminga_raft::{Metadata, Txn};
use tokio::time::sleep;

use super::walk::{Page, Walk};
use super::{Note, ROUND_PAUSE};
use crate::{Bookie, LedgerId, Storage};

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
    // After the first pass: those that were still open.
    let mut awaited = None::<BTreeSet<_>>;
    while metadata.roster().seat(metadata.me().member).is_some_and(|seat| seat.is_damaged) {
        let mut open = BTreeSet::new();
        let is_due = |id, is_open| {
            let is_wanted =
                storage.bookie().doubts(id) && awaited.as_ref().is_none_or(|it| it.contains(&id));
            if is_wanted && is_open {
                open.insert(id);
            }
            is_wanted && !is_open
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
        if let Err(error) = note_own_ledgers(storage, |id, _| suspects.contains(&id)).await {
            tracing::error!(%error, "cannot note damaged ledgers");
        }
        sleep(5 * ROUND_PAUSE).await;
    }
}

/// `is_due` is also told whether the ledger is open. One whose record is bad may be this node's.
async fn note_own_ledgers(
    storage: &Storage,
    mut is_due: impl FnMut(LedgerId, bool) -> bool,
) -> Result<()> {
    let me = storage.metadata().me().member;
    let mut walk = Walk::new(storage, "damage", "");
    while let Some(Page { ledgers, unreadable: mut due }) = walk.next_page().await {
        due.retain(|&(_, id)| is_due(id, false));
        for (key, ledger) in ledgers {
            if ledger.ensemble.contains(&me) && is_due(ledger.id, ledger.length().is_none()) {
                due.push((key, ledger.id));
            }
        }
        let notes = due.iter().map(|(key, id)| Note::verify(me, *id).put(Txn::new(), key));
        let commits: Vec<_> = notes.map(|txn| storage.metadata().commit(txn)).collect();
        futures::future::try_join_all(commits).await?;
    }
    Ok(())
}
