//! Drives a ledger's [`Recovery`] against real bookies.

use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use geminga_proto::{Error, Result};
use tokio::time::{Instant, timeout};

use super::Ledger;
use super::chain::End;
use crate::Storage;
use crate::bookie::{Op, Refusal, Reply, Request};
use crate::ledger::{Recovery, Step};
use crate::storage::too_few_answers;

/// An attempt in which nothing happens for this long is abandoned.
const SILENCE: Duration = Duration::from_secs(4);
/// Attempts are repeated for this long. Whoever wants the log next starts again.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(25);

enum Event {
    Fenced(usize, Reply),
    Restored(usize, Reply),
    ReadFailed(usize),
}

impl Ledger {
    /// Returns once its writer can confirm no more entries. It stays open.
    pub async fn fence(&self, storage: &Storage) -> Result<()> {
        let needed = self.recovery_quorums(&storage.metadata().roster()).fence;
        let fence_at = |member| async move {
            let request = || Request { ledger: self.id, op: Op::Fence };
            while storage.send(member, request()).await == Err(Refusal::Unreachable) {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        };
        let fences: FuturesUnordered<_> = self.ensemble.iter().copied().map(fence_at).collect();
        let fenced = timeout(PATIENCE, fences.take(needed).count()).await;
        fenced.map(drop).map_err(|_| too_few_answers(self.id))
    }
}

/// Fences the ledger, and returns a length that covers every confirmed entry and that an ack
/// quorum holds.
pub async fn find_end(storage: &Storage, ledger: &Ledger) -> Result<End> {
    let give_up_at = Instant::now() + PATIENCE;
    loop {
        let mut recovery = Recovery::new(ledger.recovery_quorums(&storage.metadata().roster()));
        if let Some(length) = attempt(storage, ledger, &mut recovery).await {
            metrics::counter!("geminga_ledgers_recovered_total").increment(1);
            return Ok(End::new(ledger, length, |member| recovery.holds(member, length)));
        }
        if Instant::now() >= give_up_at {
            let nodes: Vec<_> =
                recovery.missing().map(|member| ledger.ensemble[member].node).collect();
            return Err(Error::unavailable(format!(
                "ledger {} cannot be recovered yet: waiting for nodes {nodes:?}",
                ledger.id
            )));
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

async fn attempt(storage: &Storage, ledger: &Ledger, recovery: &mut Recovery) -> Option<u64> {
    let (id, ensemble) = (ledger.id, &ledger.ensemble);
    let mut events: FuturesUnordered<BoxFuture<'_, Event>> = (ensemble.iter().enumerate())
        .map(|(index, &member)| {
            let reply = storage.send(member, Request { ledger: id, op: Op::Fence });
            reply.map(move |reply| Event::Fenced(index, reply)).boxed()
        })
        .collect();
    loop {
        match recovery.next_step() {
            Step::Wait => {}
            Step::Close(length) => return Some(length),
            Step::GiveUp => return None,
            Step::Copy { from, to, entries: range } => events.push(Box::pin(async move {
                let first = range.start;
                let Ok(entries) = storage.read(&ensemble[from..=from], id, range).await else {
                    return Event::ReadFailed(from);
                };
                let restore = Request { ledger: id, op: Op::Restore { first, entries } };
                Event::Restored(to, storage.send(ensemble[to], restore).await)
            })),
        }
        match timeout(SILENCE, events.next()).await.ok()?? {
            Event::Fenced(member, reply) => recovery.on_fence_reply(member, reply),
            Event::Restored(member, reply) => recovery.on_restore_reply(member, reply),
            Event::ReadFailed(member) => recovery.on_read_failure(member),
        }
    }
}
