//! Bounds the notes for a node that is away, by folding them into one that says it has missed some.
//!
//! A ledger's id is the revision that created its key. So a ledger that is older than that note has
//! been deleted if no key is left from its revision. A key counts whatever it holds, unless
//! that says that the ledger is only in an object. So no damaged record makes a ledger seem deleted.

use geminga_proto::Result;
use geminga_raft::{FeatureLevel, Metadata, NodeId, Roster, Txn};

use super::{NOTES_PER_ROUND, PREFIX, delete, held_from, prefix};
use crate::repair::Note;
use crate::{Ledger, Storage};

/// Fewer cost the node less than a look at every key.
const MIN_FOLDED: usize = 256;
const KEYS_PER_PAGE: usize = 1000;

pub fn key(node: NodeId) -> String {
    format!("{}missed", prefix(node))
}

/// Leaves a node of the roster with few notes. An older release would stop at the folded one.
pub async fn fold_notes(metadata: &Metadata, roster: &Roster, node: NodeId) -> Result<()> {
    while let notes = metadata.list_page(&prefix(node), "", KEYS_PER_PAGE)
        && notes.len() >= MIN_FOLDED
        && metadata.has_level(FeatureLevel::V2)
    {
        let txn = notes.iter().fold(Txn::new().if_roster(roster), |txn, (it, _)| txn.delete(&**it));
        if metadata.commit(txn.put(key(node), [])).await?.is_err() {
            break;
        }
    }
    Ok(())
}

/// Does what this node's folded notes would have had it do.
pub async fn catch_up(storage: &Storage) -> Result<()> {
    let (metadata, bookie) = (storage.metadata(), storage.bookie());
    let key = key(metadata.me().member.node);
    let Some(note) = metadata.get(&key) else { return Ok(()) };
    // The local replica has the note, and so every older ledger that has not been deleted.
    let mut doomed = bookie.fence_unknown_below(note.stat.version).await?;
    for page in metadata.pages("", KEYS_PER_PAGE) {
        // The transaction that opens a ledger may also leave notes about the one before.
        for (key, record) in
            page.iter().filter(|(it, _)| !it.starts_with(PREFIX) && !Note::has_key(it))
        {
            if !(storage.is_ledger_key(key)
                && Ledger::decode(record).is_ok_and(|it| it.is_evicted()))
            {
                doomed.remove(&record.stat.created);
            }
        }
        tokio::task::yield_now().await;
    }
    if held_from(metadata, bookie).is_some() {
        return Ok(());
    }
    for ledgers in Vec::from_iter(doomed).chunks(NOTES_PER_ROUND) {
        delete(bookie, ledgers).await?;
    }
    metadata.commit(Txn::new().if_version(&key, note.stat.version).delete(&key)).await.map(drop)
}
