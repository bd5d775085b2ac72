//! Writing a log's records in the metadata: one key per ledger, and one for how far it is trimmed.

use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result, unix_millis};
use geminga_raft::{MemberId, Metadata, Roster, Txn};

use crate::objects::backup::{is_cut_key, until_cut_is_over};
use crate::pb::ledger_record::Closed;
use crate::placement::{ZONE_LACKING_KEY, ack_quorum};
use crate::repair::Note;
use crate::{Ledger, Storage, garbage, pb};

impl Versioned for pb::LogStart {
    const NAME: &'static str = "log start";
}

/// Where a ledger is to be closed.
pub(super) struct End {
    pub length: u64,
    /// The members that are not known to hold that much.
    short: Vec<MemberId>,
}

impl End {
    pub fn new(ledger: &Ledger, length: u64, is_complete: impl Fn(usize) -> bool) -> Self {
        let short = ledger.ensemble.iter().enumerate().filter(|&(index, _)| !is_complete(index));
        Self { length, short: short.map(|(_, &member)| member).collect() }
    }
}

/// Writes to one log's records, each on the owner's conditions.
#[derive(Clone)]
pub(super) struct Chain {
    pub storage: Storage,
    pub prefix: String,
    pub guard: Txn,
}

impl Chain {
    pub fn key(&self, ledger: &Ledger) -> String {
        ledger.key(&self.prefix)
    }

    /// In one transaction, closes a ledger, and opens one at an offset. Returns what now stands in
    /// their place.
    pub async fn roll(
        &self,
        close: Option<(Ledger, End)>,
        open: Option<u64>,
    ) -> Result<Vec<Ledger>> {
        let mut txn = self.guard.clone();
        let mut written = Vec::new();
        if let Some((mut ledger, End { length, short })) = close {
            let key = self.key(&ledger);
            txn = txn.if_version(&key, ledger.version);
            ledger.closed = Some(Closed { length, time: unix_millis() });
            if length == 0 {
                txn = garbage::discard(txn.delete(key), ledger.id, &ledger.ensemble);
            } else {
                txn =
                    short.into_iter().fold(txn, |txn, it| Note::fill(it, ledger.id).put(txn, &key));
                txn = txn.put(key, ledger.encode());
                written.push(ledger);
            }
        }
        loop {
            let (mut txn, peers) = (txn.clone(), self.storage.peers());
            let opened = open.map(|first_offset| {
                let ensemble = peers.choose_ensemble(self.storage.next_turn());
                let ack_quorum = ack_quorum(ensemble.len());
                let writer = self.storage.metadata().me().member.node;
                Ledger { first_offset, ensemble, ack_quorum, writer, ..Ledger::default() }
            });
            if let Some(ledger) = &opened {
                // So that no ledger names a member after repair has seen the last that does.
                txn = txn.if_roster(&peers.roster).put(self.key(ledger), ledger.encode());
                if ledger.lacks_a_zone(&peers.roster) {
                    txn = txn.put(ZONE_LACKING_KEY, []);
                }
            }
            match self.storage.metadata().commit(txn).await? {
                Ok(stat) => {
                    written.extend(opened.map(|ledger| Ledger { id: stat.created, ..ledger }));
                    written.iter_mut().for_each(|ledger| ledger.version = stat.version);
                    return Ok(written);
                }
                Err(conflict) if Roster::has_key(&conflict.key) => {}
                Err(_) => return Err(taken_over()),
            }
        }
    }

    /// Deletes the oldest ledgers, after which the log starts at `start`. `txn` holds the guard.
    pub async fn trim(&self, txn: Txn, ledgers: &[Ledger], start: u64) -> Result<()> {
        let metadata = self.storage.metadata();
        let txn = txn.put(start_key(&self.prefix), pb::LogStart { offset: start }.to_stored());
        let keys: Vec<_> = ledgers.iter().map(|ledger| self.key(ledger)).collect();
        loop {
            let mut txn = txn.clone();
            for key in &keys {
                let record = metadata.get(key).ok_or_else(taken_over)?;
                txn = Ledger::discard_with_key(txn.delete(key), key, &record)?;
            }
            match metadata.commit(txn).await? {
                Err(conflict) if keys.contains(&conflict.key) => {}
                Err(conflict) if is_cut_key(&conflict.key) => until_cut_is_over(metadata).await?,
                outcome => return outcome.map(drop).map_err(|_| taken_over()),
            }
        }
    }
}

fn start_key(prefix: &str) -> String {
    format!("{prefix}start")
}

/// How far the log at `prefix` has been trimmed.
pub(super) fn stored_start(metadata: &Metadata, prefix: &str) -> Result<u64> {
    let record = metadata.get(&start_key(prefix));
    record.map_or(Ok(0), |record| Ok(pb::LogStart::from_stored(&record.value)?.offset))
}

pub(super) fn taken_over() -> Error {
    Error::unavailable("another owner has taken over")
}
