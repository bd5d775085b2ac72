//! Removes what a deleted topic or a pruned segment leaves behind, in steps that any leader can carry on.

use std::time::Duration;

use futures::TryFutureExt;
use geminga_proto::Result;
use geminga_raft::{Record, Txn, report_bad_record};
use geminga_storage::Ledger;
use geminga_storage::backup::until_cut_is_over;

use crate::catalog::{Catalog, or_report};
use crate::model::keys::{Key, Prefix, is_ledger_key};

const JOB: &str = "reaper";
/// A step takes the keys of as many topics as fit, which is some hundreds of small ones.
const BYTES_PER_STEP: usize = Txn::MAX_BYTES / 4;
const INTERVAL: Duration = Duration::from_secs(1);

fn removal(key: &str, record: &Record) -> Result<Txn> {
    let txn = Txn::new().delete(key);
    if is_ledger_key(key) { Ledger::discard_with_key(txn, key, record) } else { Ok(txn) }
}

pub async fn reap_deleted_topics(catalog: Catalog) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        // Any node could. One is enough.
        while catalog.metadata.is_leader() {
            match until_cut_is_over(&catalog.metadata).and_then(|()| reap(&catalog)).await {
                Ok(false) => continue,
                Ok(true) => {}
                Err(error) => tracing::error!(%error, "cannot remove deleted topics' data"),
            }
            break;
        }
    }
}

/// Goes through the notes once. It stops with `false` if a ledger has changed meanwhile or a backup cuts,
/// since a later step would remove the note of keys that are still there.
async fn reap(catalog: &Catalog) -> Result<bool> {
    let (mut step, mut bytes) = (Txn::new(), 0);
    for (note, _) in catalog.walk(Prefix::Deleted.to_string()) {
        let Some(Key::Deleted(home, segment)) = Key::parse(&note) else {
            report_bad_record(JOB, &note, &"it names no topic");
            continue;
        };
        let mut parts = catalog.walk(Prefix::Parts(home, segment).to_string());
        // It comes after the removal of all the parts.
        let mut note_removal = Some(Txn::new().delete(&*note));
        loop {
            let change = match parts.next() {
                Some((key, record)) => or_report(JOB, &key, removal(&key, &record)),
                None if note_removal.is_none() => break,
                None => note_removal.take(),
            };
            let Some(change) = change else {
                // The note stays, so that the record is not forgotten.
                note_removal = None;
                continue;
            };
            bytes += change.bytes();
            step = step.and(change);
            if bytes >= BYTES_PER_STEP {
                if catalog.metadata.commit(std::mem::take(&mut step)).await?.is_err() {
                    return Ok(false);
                }
                bytes = 0;
            }
        }
    }
    Ok(bytes == 0 || catalog.metadata.commit(step).await?.is_ok())
}
