//! Opening a transaction: its id, its place within the limits, and its record.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result, TransactionId};
use geminga_raft::{FeatureLevel, Txn};
use tokio::time::Instant;

use super::spares::{Kind, SPARE_LIFE, Supply};
use super::{Role, Transactions};
use crate::catalog::Catalog;
use crate::model::keys::Key;
use crate::model::records;
use crate::model::transaction::{Status, ids_of_block};
use crate::settings::TransactionLimits;

/// Beyond this many roles, the rest of their blocks of ids is given up.
const MAX_BLOCKS: usize = 10_000;
/// Spares count towards the limits, so near one there are few or none.
const FREE_PLACES_PER_SPARE: usize = 100;

/// The ids that are left of a role's block. Those who wait for the next block take turns.
pub(super) type Block = Arc<tokio::sync::Mutex<Range<u64>>>;

/// A place among the open transactions, for one whose record is being written.
struct Reservation<'a> {
    transactions: &'a Transactions,
    id: TransactionId,
    role: &'a Role,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.transactions.register().cancel_unless_open(self.id, self.role);
    }
}

impl Transactions {
    fn block_for(&self, role: &Role) -> Block {
        let mut blocks = self.0.blocks.lock();
        if blocks.len() >= MAX_BLOCKS {
            blocks.clear();
        }
        blocks.entry(role.clone()).or_default().clone()
    }

    fn supply(&self, kind: &Kind) -> Supply {
        let register = self.register();
        let is_open = |id| register.open().contains_key(&id);
        let supply = self.0.spares.lock().take(kind, Instant::now(), is_open);
        if let Supply::Spare(id) = supply {
            tracing::debug!(%id, "took a spare transaction");
        }
        supply
    }

    /// At most `wanted`, from what is left of the role's block. None if another begin has come first.
    fn reserve_spares<'a>(
        &'a self,
        kind: &'a Kind,
        wanted: usize,
        limits: &TransactionLimits,
    ) -> Vec<Reservation<'a>> {
        let role = &kind.role;
        let block = self.block_for(role);
        let Ok(mut left) = block.try_lock() else { return Vec::new() };
        let mut register = self.register();
        let count = wanted.min(register.free_places(role, limits) / FREE_PLACES_PER_SPARE);
        let ids = Vec::from_iter(left.clone().take(count).filter_map(TransactionId::new));
        if !self.0.spares.lock().add(kind, &ids, Instant::now()) {
            return Vec::new();
        }
        left.start += ids.len() as u64;
        ids.iter().for_each(|&id| register.count_for(id, role));
        ids.into_iter().map(|id| Reservation { transactions: self, id, role }).collect()
    }
}

fn open_record(kind: &Kind, ahead: Duration) -> records::Transaction {
    records::Transaction {
        status: Status::Open.into(),
        role: kind.role.as_deref().map(str::to_owned),
        timeout_ms: kind.timeout_ms,
        ahead_ms: ahead.as_millis() as u64,
    }
}

impl Catalog {
    pub async fn begin_transaction(
        &self,
        role: &Role,
        timeout: Duration,
        limits: &TransactionLimits,
    ) -> Result<TransactionId> {
        if !(Duration::from_millis(1)..=limits.max_timeout).contains(&timeout) {
            return Err(Error::invalid(format!(
                "a transaction's timeout must be from 1 ms to {} s (transactions.max_timeout_seconds), not {timeout:?}",
                limits.max_timeout.as_secs()
            )));
        }
        if !self.metadata.has_level(FeatureLevel::V2) {
            self.metadata.catch_up().await;
            self.metadata.require_level(FeatureLevel::V2, "a transaction")?;
        }
        self.check_room()?;
        let kind = Kind { role: role.clone(), timeout_ms: timeout.as_millis() as u64 };
        let id = match self.transactions.supply(&kind) {
            Supply::Spare(id) => id,
            Supply::Wanted(spares) => self.open_with_spares(&kind, spares, limits).await?,
        };
        self.transactions.note_written(Status::Open);
        Ok(id)
    }

    async fn open_with_spares(
        &self,
        kind: &Kind,
        spare_count: usize,
        limits: &TransactionLimits,
    ) -> Result<TransactionId> {
        let role = &kind.role;
        let id = self.new_transaction_id(role).await?;
        let reserve = || self.transactions.register().reserve(id, role, limits);
        if reserve().is_err() {
            // Another may have ended a moment ago, through another node, or spares may hold the last places.
            self.metadata.catch_up().await;
            if let Supply::Spare(spare) = self.transactions.supply(kind) {
                return Ok(spare);
            }
            reserve()?;
        }
        let _place = Reservation { transactions: &self.transactions, id, role };
        let spares = self.transactions.reserve_spares(kind, spare_count, limits);
        let ahead = spares.iter().map(|it| (it.id, SPARE_LIFE)).chain([(id, Duration::ZERO)]);
        let txn = ahead.fold(Txn::new(), |txn, (id, ahead)| {
            txn.put(Key::Transaction(id), open_record(kind, ahead).to_stored())
        });
        _ = self.metadata.commit(txn).await?;
        Ok(id)
    }

    async fn new_transaction_id(&self, role: &Role) -> Result<TransactionId> {
        let block = self.transactions.block_for(role);
        let mut ids = block.lock().await;
        loop {
            if let Some(number) = ids.next() {
                return number.try_into();
            }
            // No two writes get the same revision.
            if let Ok(stat) = self.metadata.commit(Txn::new()).await? {
                *ids = ids_of_block(stat.version);
            }
        }
    }

    /// This node's own. Those of a node that has died are left to their timeouts.
    pub async fn abort_stale_spares(&self) -> Result<()> {
        let stale = self.transactions.0.spares.lock().remove_stale(Instant::now());
        if stale.iter().any(|id| !self.transactions.register().open().contains_key(id)) {
            // Their records may still be on their way, and a node's writes apply in order.
            _ = self.metadata.commit(Txn::new()).await?;
        }
        // No client has seen them, so they are not counted.
        try_join_all(stale.into_iter().map(|id| self.decide(id, Status::Aborted, || ())))
            .await
            .map(drop)
    }
}
