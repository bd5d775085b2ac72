//! Tells a segment what the metadata says of its transactions.

use std::sync::atomic::Ordering;
use std::time::Duration;

use geminga_proto::v1::transaction_info::Part;
use geminga_proto::{Error, Result, TransactionId};
use tokio::time::{sleep, timeout};

use super::driver::Driver;
use super::{Runtime, SegmentHandle, planted};
use crate::catalog::with_quorum;
use crate::model::keys::Key;
use crate::model::transaction::Standing;
use crate::segment::Input;

/// Within the 30 seconds for which clients wait.
const LONGEST_WAIT: Duration = Duration::from_secs(25);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

type News = Result<Option<Standing>>;

#[derive(Default)]
pub struct Followed {
    /// Its share of the node's count of items.
    items: u64,
    /// The revision as of which it has every outcome.
    told_as_of: u64,
}

impl Runtime {
    /// Returns once the local replica has a standing that `is_awaited`.
    async fn await_standing(
        &self,
        id: TransactionId,
        is_awaited: fn(&Option<Standing>) -> bool,
    ) -> News {
        let mut changes = self.watchers.watch(Key::Transaction(id).into());
        loop {
            match self.catalog.standing_of(id)? {
                standing if is_awaited(&standing) => return Ok(standing),
                _ => changes.changed().await,
            }
        }
    }

    pub(super) fn is_short_for_transactions(&self) -> bool {
        self.transaction_items.load(Ordering::Relaxed) >= self.memory.transaction_items()
    }
}

fn has_ended(standing: &Option<Standing>) -> bool {
    !standing.as_ref().is_some_and(Standing::is_open)
}

impl Driver {
    pub(super) fn read_transaction(&mut self, id: TransactionId) {
        let runtime = self.runtime.clone();
        self.tell_of(id, async move {
            // One that was opened through another node is most often on its way here already.
            tokio::select! {
                biased;
                found = with_quorum(runtime.catalog.find_transaction(id)) => found,
                found = runtime.await_standing(id, Option::is_some) => found,
            }
        });
    }

    pub(super) fn await_outcome(&mut self, id: TransactionId) {
        let runtime = self.runtime.clone();
        self.tell_of(id, async move { runtime.await_standing(id, has_ended).await });
    }

    fn tell_of(&mut self, id: TransactionId, news: impl Future<Output = News> + Send + 'static) {
        let key = self.key.clone();
        self.start(async move {
            let news = news.await.map(|it| it.map(|it| planted::misreport(&key, id, it)));
            Ok(Input::Transaction(id, news))
        });
    }

    /// Gives it every outcome that the local replica has, without waiting for their notices.
    pub(super) fn tell_outcomes(&mut self) -> Result<()> {
        if self.segment.transaction_items() == 0 {
            return Ok(());
        }
        let revision = self.runtime.metadata.revision();
        if std::mem::replace(&mut self.in_flight.transactions.told_as_of, revision) == revision {
            return Ok(());
        }
        for id in Vec::from_iter(self.segment.open_transactions()) {
            let standing = self.runtime.catalog.standing_of(id)?;
            if has_ended(&standing) {
                let standing = standing.map(|it| planted::misreport(&self.key, id, it));
                self.feed(Input::Transaction(id, Ok(standing)))?;
            }
        }
        Ok(())
    }

    /// A read that has just come in may be older than the last look at all outcomes.
    pub(super) fn forget_told_outcomes(&mut self) {
        self.in_flight.transactions.told_as_of = 0;
    }

    pub(super) fn count_transaction_items(&mut self, items: u64) {
        let before = std::mem::replace(&mut self.in_flight.transactions.items, items);
        if before != items {
            self.runtime.transaction_items.fetch_add(items.wrapping_sub(before), Ordering::Relaxed);
        }
    }
}

impl SegmentHandle {
    /// A commit is answered before its segments know of it. After this, the segment's answers reflect
    /// every commit that had been answered.
    pub(super) async fn learn_outcomes(&self) -> Result<()> {
        let catalog = &self.runtime.catalog;
        if catalog.is_participant(&self.key) { catalog.catch_up().await } else { Ok(()) }
    }

    /// Returns once no open transaction holds any of its entries back.
    pub async fn until_none_is_held_back(&self) -> Result<()> {
        let wait = async {
            while self.query(|it| Ok(it.segment.view().holds_any_back())).await? {
                sleep(POLL_INTERVAL).await;
            }
            Ok(())
        };
        let cause = "an open transaction holds the segment's last messages back";
        timeout(LONGEST_WAIT, wait).await.unwrap_or_else(|_| Err(Error::unavailable(cause)))
    }

    /// What an open transaction has done here.
    pub async fn part_in(&self, id: TransactionId) -> Result<Option<Part>> {
        self.look(move |it| it.segment.part_in(id)).await
    }

    /// The same, of each that has done anything.
    pub async fn parts_in_transactions(&self) -> Result<Vec<(TransactionId, Part)>> {
        let parts = |Driver { segment, .. }: &Driver| {
            segment.open_transactions().filter_map(|id| Some((id, segment.part_in(id)?))).collect()
        };
        self.look(parts).await
    }
}
