//! Fixes what a backup holds: the metadata at one revision, and an end for each open ledger.
//!
//! The restored cluster sees the same as after a crash of every owner. For that, whatever it holds must
//! come with all that it rests on:
//!
//! - Logs are cut after the metadata, so they have all that any record there speaks of.
//! - State logs are cut before data logs, so no ack or sequence id is ahead of the messages.
//! - No transaction commits between the metadata's cut and the state logs'. So those have the outcome
//!   of none that the metadata shows as open.
//! - Data logs take their ledgers from a second look at the metadata. None is trimmed in between.

use std::collections::HashMap;

use geminga_proto::Result;
use geminga_raft::{Frozen, Record, SessionId};
use geminga_storage::backup::Hold;
use geminga_storage::{Ledger, LedgerId};

use crate::model::keys::{Key, Log, SegmentPart};
use crate::runtime::Runtime;

pub struct Cut {
    pub records: Frozen,
    /// For the ledgers of data logs.
    pub later: Frozen,
    /// For schemas.
    pub latest: Frozen,
    lengths: HashMap<LedgerId, u64>,
}

/// Whose ledger has that key, if one does.
pub fn log_of(key: &str) -> Option<Log> {
    match Key::parse(key)? {
        Key::OfSegment(_, _, SegmentPart::Log(log, rest)) if Ledger::has_key(rest) => Some(log),
        _ => None,
    }
}

impl Cut {
    pub async fn take(runtime: &Runtime, session: SessionId) -> Result<(Self, Hold)> {
        let hold = runtime.storage.hold(session).await?;
        let records = runtime.metadata.freeze();
        let mut lengths = open_lengths(runtime, &records, |log| log != Log::Data).await?;
        runtime.metadata.catch_up().await;
        let later = runtime.metadata.freeze();
        hold.end_cut().await?;
        lengths.extend(open_lengths(runtime, &later, |log| log == Log::Data).await?);
        runtime.metadata.catch_up().await;
        Ok((Self { records, later, latest: runtime.metadata.freeze(), lengths }, hold))
    }

    /// Closed, with whether it was open. `None` if it has no entry.
    pub fn ledger(&self, record: &Record) -> Result<Option<(Ledger, bool)>> {
        let ledger = Ledger::decode(record)?;
        Ok(match self.lengths.get(&ledger.id).filter(|_| ledger.length().is_none()) {
            None => Some((ledger, false)),
            Some(0) => None,
            Some(&length) => Some((ledger.cut_at(length), true)),
        })
    }
}

async fn open_lengths(
    runtime: &Runtime,
    records: &Frozen,
    is_meant: impl Fn(Log) -> bool,
) -> Result<HashMap<LedgerId, u64>> {
    let mut open = Vec::new();
    for (key, record) in records.range("") {
        // Nothing changes a ledger's record before its close.
        if record.stat.version == record.stat.created && log_of(&key).is_some_and(&is_meant) {
            let ledger = Ledger::decode(&record).map_err(|error| error.context(&key))?;
            open.extend(ledger.length().is_none().then_some(ledger));
        }
        tokio::task::consume_budget().await;
    }
    let lengths = runtime.storage.lengths(&open).await?;
    Ok(open.iter().map(|it| it.id).zip(lengths).collect())
}
