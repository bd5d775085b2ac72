//! Transactions in the metadata. Each has one record, and one compare-and-swap of that decides it.
//!
//! Calls that need a quorum wait for as long as there is none.

mod outcomes;
mod register;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result, TransactionId};
use geminga_raft::{FeatureLevel, Metadata, Txn};
use parking_lot::{Mutex, MutexGuard};

pub use register::{Announced, Open, Register};

use super::Catalog;
use crate::model::keys::Key;
use crate::model::records::{self, Outcomes};
use crate::model::transaction::{Standing, Status, block_of, ids_of_block};
use crate::settings::TransactionLimits;

/// Beyond this many roles, the rest of their blocks of ids is given up.
const MAX_BLOCKS: usize = 10_000;

type Role = Option<Arc<str>>;
/// The ids that are left of a role's block. Those who wait for the next block take turns.
type Block = Arc<tokio::sync::Mutex<Range<u64>>>;

#[derive(Clone)]
pub struct Transactions(Arc<Shared>);

struct Shared {
    register: Mutex<Register>,
    blocks: Mutex<HashMap<Role, Block>>,
    /// How often this node has written each status.
    written: [AtomicU64; 4],
}

/// A place among the open transactions, for one whose record is being written.
struct Reservation<'a>(&'a Transactions, TransactionId, &'a Role);

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.0.register().cancel_unless_open(self.1, self.2);
    }
}

impl Transactions {
    pub(super) fn new(metadata: Metadata) -> Self {
        let register = Register::new(metadata).into();
        Self(Arc::new(Shared { register, blocks: Mutex::default(), written: Default::default() }))
    }

    /// As the local replica has them now.
    pub fn register(&self) -> MutexGuard<'_, Register> {
        let mut register = self.0.register.lock();
        register.follow();
        register
    }

    /// How many this node has opened, or has ended in that way.
    pub fn count_written(&self, status: Status) -> u64 {
        self.0.written[status as usize].load(Ordering::Relaxed)
    }

    fn note_written(&self, status: Status) {
        self.0.written[status as usize].fetch_add(1, Ordering::Relaxed);
    }

    fn block_for(&self, role: &Role) -> Block {
        let mut blocks = self.0.blocks.lock();
        if blocks.len() >= MAX_BLOCKS {
            blocks.clear();
        }
        blocks.entry(role.clone()).or_default().clone()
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
        let id = self.new_transaction_id(role).await?;
        let reserve = || self.transactions.register().reserve(id, role, limits);
        if reserve().is_err() {
            // Another may have ended a moment ago, through another node.
            self.metadata.catch_up().await;
            reserve()?;
        }
        let _place = Reservation(&self.transactions, id, role);
        let record = records::Transaction {
            status: Status::Open.into(),
            role: role.as_deref().map(str::to_owned),
            timeout_ms: timeout.as_millis() as u64,
        };
        _ = self.metadata.commit(Txn::new().put(Key::Transaction(id), record.to_stored())).await?;
        self.transactions.note_written(Status::Open);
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

    /// By the local replica.
    pub fn standing_of(&self, id: TransactionId) -> Result<Option<Standing>> {
        // In this order, as the second takes the place of the first.
        if let Some((record, _)) =
            self.read::<records::Transaction>(&Key::Transaction(id).to_string())?
        {
            return Ok(Some(Standing::from(&record)));
        }
        let outcomes = self.read::<Outcomes>(&Key::Outcomes(block_of(id)).to_string())?;
        Ok(outcomes.and_then(|(outcomes, _)| outcomes.standing(id)))
    }

    /// The same, but its absence is confirmed with the leader. One that shows as open may have ended.
    pub async fn find_transaction(&self, id: TransactionId) -> Result<Option<Standing>> {
        if let Some(standing) = self.standing_of(id)? {
            return Ok(Some(standing));
        }
        self.metadata.catch_up().await;
        self.standing_of(id)
    }

    /// Gives it that status, unless it has ended. Returns how it has.
    pub async fn end_transaction(
        &self,
        id: TransactionId,
        status: Status,
    ) -> Result<Option<Standing>> {
        let key = Key::Transaction(id).to_string();
        loop {
            match self.find_transaction(id).await? {
                Some(standing) if standing.is_open() => {}
                ended => return Ok(ended),
            }
            let read = self.read::<records::Transaction>(&key)?;
            let Some((mut record, stat)) = read.filter(|(it, _)| it.status() == Status::Open)
            else {
                continue;
            };
            record.set_status(status);
            let txn = Txn::new().if_version(&key, stat.version).put(&key, record.to_stored());
            if self.metadata.commit(txn).await?.is_ok() {
                self.transactions.note_written(status);
                return Ok(Some(Standing::from(&record)));
            }
        }
    }
}
