//! Works through this member's notes: it fetches what its copies lack, and replaces what is damaged.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use geminga_proto::{Error, Result};
use geminga_raft::{Record, Txn};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use super::notes::{self, Subject};
use super::{ROUND_PAUSE, Throttle};
use crate::bookie::{Caching, Checked, Op, Refusal, Request};
use crate::{Ledger, Storage};

/// Enough to share Raft's syncs.
const NOTES_AT_ONCE: usize = 256;
/// Each holds about a frame.
const COPIES_AT_ONCE: usize = 8;
/// Lets notes gather, and a member that was merely last finish its write.
const GATHERING_TIME: Duration = Duration::from_millis(250);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(30);

struct Mender<'a> {
    storage: &'a Storage,
    throttle: Throttle,
    turns: Semaphore,
}

pub async fn work_through_notes(storage: &Storage, throttle: Throttle) {
    let mender = Mender { storage, throttle, turns: Semaphore::new(COPIES_AT_ONCE) };
    let prefix = notes::prefix(storage.metadata().me().member);
    let mut complained_at: Option<Instant> = None;
    loop {
        let mut changes = storage.metadata().watch(&prefix);
        sleep(GATHERING_TIME).await;
        match mender.round(&prefix).await {
            Ok(()) => drop(changes.next().await),
            Err(error) => {
                if complained_at.is_none_or(|at| at.elapsed() >= COMPLAINT_INTERVAL) {
                    tracing::warn!(%error, "cannot repair a ledger yet");
                    complained_at = Some(Instant::now());
                }
                sleep(ROUND_PAUSE).await;
            }
        }
    }
}

impl Mender<'_> {
    /// Tries each note once, so that one which cannot be done holds up no other.
    async fn round(&self, prefix: &str) -> Result<()> {
        let mut outcome = Ok(());
        for page in self.storage.metadata().pages(prefix, NOTES_AT_ONCE) {
            let mut work: FuturesUnordered<_> =
                page.iter().map(|(key, note)| self.attend(key, note)).collect();
            while let Some(done) = work.next().await {
                outcome = outcome.and(done);
            }
        }
        outcome
    }

    async fn attend(&self, key: &str, note: &Record) -> Result<()> {
        let metadata = self.storage.metadata();
        match Subject::of(metadata, metadata.me().member, key, note) {
            Subject::Copy { ledger, verifies } => {
                let held = self.storage.bookie().held(ledger.id).await?;
                let length = ledger.length().unwrap_or(held);
                if verifies {
                    self.verify(&ledger, held.min(length)).await?;
                }
                self.fill(&ledger, held..length).await?;
            }
            Subject::Gone => {}
            Subject::Unknown => return Ok(()),
        }
        metadata.commit(notes::remove(Txn::new(), key, note)).await.map(drop)
    }

    async fn verify(&self, ledger: &Ledger, length: u64) -> Result<()> {
        let (mut next, mut last_replaced) = (0, None);
        while next < length {
            let _turn = self.turns.acquire().await;
            match self.storage.bookie().check(ledger.id, next..length).await? {
                Checked::Intact { end, bytes } => {
                    next = end;
                    self.throttle.spend(bytes).await;
                }
                Checked::Damaged(range) if last_replaced == Some(range.start) => {
                    return Err(Error::corrupt(format!(
                        "a new copy of ledger {} cannot be read back",
                        ledger.id
                    )));
                }
                Checked::Damaged(range) => {
                    tracing::warn!(ledger = ledger.id, entries = ?range, "replacing damaged entries");
                    (next, last_replaced) = (range.start, Some(range.start));
                    let Some(_) = self
                        .copy(ledger, range, |first, entries| Op::Move { first, entries })
                        .await?
                    else {
                        break;
                    };
                }
            }
        }
        // A replay that met the damage would skip the intact records beside it too.
        if last_replaced.is_some() { self.storage.bookie().checkpoint().await } else { Ok(()) }
    }

    async fn fill(&self, ledger: &Ledger, mut missing: Range<u64>) -> Result<()> {
        while !missing.is_empty() {
            let _turn = self.turns.acquire().await;
            let restore = |first, entries| Op::Restore { first, entries };
            missing.start =
                self.copy(ledger, missing.clone(), restore).await?.unwrap_or(missing.end);
        }
        Ok(())
    }

    /// Copies the start of `range` from another node or an object. Returns the length now held, unless the
    /// ledger has been deleted.
    async fn copy(
        &self,
        ledger: &Ledger,
        range: Range<u64>,
        op: fn(u64, Vec<Bytes>) -> Op,
    ) -> Result<Option<u64>> {
        let (storage, first) = (self.storage, range.start);
        if storage.disk_usage().is_full {
            return Err(Error::unavailable("this node's disk is full"));
        }
        let mut sources = storage.peers().sources(&ledger.ensemble);
        sources.retain(|&member| member != storage.metadata().me().member);
        let entries = storage.read_anywhere(&sources, ledger, range, None).await?;
        let bytes = entries.iter().map(|entry| entry.len() as u64).sum();
        self.throttle.spend(bytes).await;
        match storage
            .bookie()
            .submit(Caching::Wanted, Request { ledger: ledger.id, op: op(first, entries) }, None)
            .await
        {
            Ok(Ok(length)) => {
                metrics::counter!("geminga_repaired_bytes_total").increment(bytes);
                Ok(Some(length))
            }
            Ok(Err(Refusal::Deleted)) => Ok(None),
            _ => Err(Error::internal(format!(
                "the bookie did not take its copy of ledger {}",
                ledger.id
            ))),
        }
    }
}
