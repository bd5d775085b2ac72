//! Deletes the bookies' copies of ledgers that are in objects.

use std::collections::BTreeMap;

use futures::StreamExt;
use geminga_proto::{Error, ErrorKind, Result, unix_millis};
use geminga_raft::Txn;

use super::claim::Claims;
use super::writer::verify;
use super::{ObjectId, Objects, records};
use crate::{Ledger, Storage, garbage};

const LEDGERS_PER_TXN: usize = 128;
const CHECKS_AT_ONCE: usize = 8;
/// Every byte was read back at its upload. An older object is read again.
const TRUSTED_MILLIS: u64 = 600_000;

impl Storage {
    /// `ledgers` are offloaded, and come with their keys. One whose record has changed is left for a
    /// later call. One whose object is lost keeps its copies, and is offloaded anew.
    pub async fn evict(&self, ledgers: Vec<(String, Ledger)>) -> Result<()> {
        let (metadata, objects) = (self.metadata(), self.required_objects()?);
        Claims { metadata, client: &objects.client }.raise().await?;
        let mut by_object = BTreeMap::<_, Vec<_>>::new();
        for (key, ledger) in ledgers {
            let Some(part) = ledger.part() else { continue };
            by_object.entry(part.id()).or_default().push((key, ledger));
        }
        let check =
            |(object, ledgers)| async move { (self.is_whole(objects, object).await, ledgers) };
        let mut checked = futures::stream::iter(by_object).map(check).buffered(CHECKS_AT_ONCE);
        let mut outcome = Ok(());
        while let Some((is_whole, ledgers)) = checked.next().await {
            let Ok(is_whole) = is_whole.map_err(|error| outcome = Err(error)) else { continue };
            for some in ledgers.chunks(LEDGERS_PER_TXN) {
                let mut txn = Txn::new();
                for (key, seen) in some {
                    let now = Ledger::at(metadata, key, seen.id)?;
                    let Some(mut ledger) = now.filter(|it| it.version == seen.version) else {
                        continue;
                    };
                    if is_whole {
                        txn =
                            garbage::discard(txn, ledger.id, &std::mem::take(&mut ledger.ensemble));
                    } else if ledger.has_a_whole_copy(metadata) {
                        txn = records::forget_part(txn, &mut ledger);
                    }
                    txn = ledger.put_if_unchanged(txn, key);
                }
                if metadata.commit(txn).await?.is_ok() && is_whole {
                    tracing::debug!(ledgers = ?Vec::from_iter(some.iter().map(|it| it.1.id)), "evicted");
                }
            }
        }
        outcome
    }

    async fn is_whole(&self, objects: &Objects, object: ObjectId) -> Result<bool> {
        let gone = || Error::unavailable(format!("object {object} has been deleted meanwhile"));
        let (record, stat) = records::read(self.metadata(), object)?.ok_or_else(gone)?;
        let check = async {
            if unix_millis().abs_diff(stat.ctime) > TRUSTED_MILLIS {
                let step = objects.config.part_bytes / CHECKS_AT_ONCE;
                verify(&objects.client, object, record.size, record.crc, step).await?;
            }
            Ok::<_, Error>(objects.client.size(object).await? == record.size)
        };
        let is_whole = match check.await {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Corrupt) => false,
            is_whole => is_whole?,
        };
        if !is_whole && record.ledgers > 0 {
            let object = objects.client.path_of(object);
            tracing::error!(%object, "an object is missing or damaged; its ledgers will be offloaded again");
        }
        Ok(is_whole)
    }
}
