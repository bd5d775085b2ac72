//! Keeps the fences of deleted ledgers from piling up, by putting one number in their place.
//!
//! Below the index's *floor*, a ledger of which the bookie knows nothing counts as fenced. A
//! deleted ledger is forgotten only once the floor is above it, the floor never falls, and a crash
//! keeps a prefix of the index's writes. So at every moment after its deletion here, either its
//! fence or the floor refuses its writer, however long that was paused. Repair's and recovery's
//! copies may pass the floor, but they leave a fence. An index that is rebuilt has no floor, but
//! its bookie then doubts every ledger so far.
//!
//! Refusing is always safe. If the floor passes a ledger that has yet to send its first entry, its
//! writer opens another.
//!
//! Releases before feature level 2 ignore the floor, so nothing here may be called until then.

use std::collections::BTreeSet;

use geminga_proto::Result;
use geminga_raft::report_bad_record;
use tokio::sync::oneshot;

use super::index::LEDGERS_PER_PAGE;
use super::opening::storage_error;
use super::{Bookie, Job, stopped};
use crate::LedgerId;
use crate::pb::LedgerState;

impl Bookie {
    /// Forgets the deleted ledgers that the last call found. Until then, copies that were on their
    /// way are refused rather than stored for good.
    pub(crate) async fn forget_old_fences(&self) -> Result<()> {
        let mut next = Some(0);
        while let Some(from) = next {
            let page;
            (page, next) = self.page_of_ledgers(from).await?;
            let (mut old, mut recent) = (Vec::new(), Vec::new());
            for (ledger, state) in page.into_iter().filter(|(_, state)| state.deleted) {
                if state.is_old { &mut old } else { &mut recent }.push(ledger);
            }
            if let Some(last) = old.last() {
                self.raise_floor(last + 1).await?;
            }
            let forgotten = old.len() as u64;
            self.look(move |bookie| bookie.store.index.age_fences(&recent, &old)).await?;
            metrics::counter!("geminga_bookie_forgotten_ledgers_total").increment(forgotten);
        }
        Ok(())
    }

    /// Durably shuts out the writers of all ledgers below `floor` but those that it already knows,
    /// and returns those.
    pub(crate) async fn fence_unknown_below(&self, floor: LedgerId) -> Result<BTreeSet<LedgerId>> {
        self.raise_floor(floor).await?;
        self.checkpoint().await?;
        let (mut known, mut next) = (BTreeSet::new(), Some(0));
        while let Some(from) = next {
            let page;
            (page, next) = self.page_of_ledgers(from).await?;
            let kept = page.into_iter().filter(|(ledger, state)| *ledger < floor && !state.deleted);
            known.extend(kept.map(|(ledger, _)| ledger));
        }
        Ok(known)
    }

    /// On the committer's thread, so that whatever was admitted before is in the index.
    async fn raise_floor(&self, floor: LedgerId) -> Result<()> {
        let (sender, raised) = oneshot::channel();
        _ = self.jobs.send(Job::RaiseFloor(floor, sender));
        raised.await.map_err(|error| storage_error(stopped(error)))
    }

    /// Also says where the next page starts.
    async fn page_of_ledgers(
        &self,
        from: LedgerId,
    ) -> Result<(Vec<(LedgerId, LedgerState)>, Option<LedgerId>)> {
        let rows = self.look(move |it| it.store.index.ledgers_from(from, LEDGERS_PER_PAGE)).await?;
        let next = rows.last().map(|(last, _)| last + 1);
        let readable = rows.into_iter().filter_map(|(ledger, state)| {
            let report =
                |it: &std::io::Error| report_bad_record("garbage", &format!("ledger {ledger}"), it);
            Some((ledger, state.inspect_err(report).ok()?))
        });
        Ok((readable.collect(), next))
    }
}
