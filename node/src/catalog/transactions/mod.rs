//! Transactions in the metadata. Each has one record, and one compare-and-swap of that decides it.
//!
//! Calls that need a quorum wait for as long as there is none.

mod opening;
mod outcomes;
mod register;
mod spares;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use geminga_proto::versioned::Versioned;
use geminga_proto::{Result, TransactionId};
use geminga_raft::{Metadata, Txn};
use geminga_storage::backup::{is_cut_key, unless_cutting, until_cut_is_over};
use parking_lot::{Mutex, MutexGuard};

pub use register::{Announced, Open, Register};

use self::opening::Block;
use self::spares::Spares;
use super::Catalog;
use crate::model::keys::Key;
use crate::model::records::{self, Outcomes};
use crate::model::transaction::{Standing, Status, block_of};

type Role = Option<Arc<str>>;

#[derive(Clone)]
pub struct Transactions(Arc<Shared>);

struct Shared {
    register: Mutex<Register>,
    blocks: Mutex<HashMap<Role, Block>>,
    spares: Mutex<Spares>,
    /// How often this node has written each status.
    written: [AtomicU64; 4],
}

impl Transactions {
    pub(super) fn new(metadata: Metadata) -> Self {
        Self(Arc::new(Shared {
            register: Mutex::new(Register::new(metadata)),
            blocks: Mutex::default(),
            spares: Mutex::default(),
            written: Default::default(),
        }))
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
}

impl Catalog {
    /// By the local replica.
    pub fn standing_of(&self, id: TransactionId) -> Result<Option<Standing>> {
        // The record is read first, since folding replaces it with its block's outcomes.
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

    /// Gives it that status, unless it has ended already. Returns how it has ended.
    pub async fn end_transaction(
        &self,
        id: TransactionId,
        status: Status,
    ) -> Result<Option<Standing>> {
        self.decide(id, status, || self.transactions.note_written(status)).await
    }

    async fn decide(
        &self,
        id: TransactionId,
        status: Status,
        on_written: impl FnOnce(),
    ) -> Result<Option<Standing>> {
        let key = Key::Transaction(id).to_string();
        loop {
            let read = self.read::<records::Transaction>(&key)?;
            let Some((mut record, stat)) = read.filter(|(it, _)| it.status() == Status::Open)
            else {
                match self.find_transaction(id).await? {
                    // The replica had yet to see it.
                    Some(standing) if standing.is_open() => continue,
                    ended => return Ok(ended),
                }
            };
            record.set_status(status);
            let txn = Txn::new().if_version(&key, stat.version).put(&key, record.to_stored());
            // A backup holds all of a commit or none of it.
            let txn = if status == Status::Committed { unless_cutting(txn) } else { txn };
            match self.metadata.commit(txn).await? {
                Ok(_) => {
                    on_written();
                    return Ok(Some(Standing::from(&record)));
                }
                Err(conflict) if is_cut_key(&conflict.key) => {
                    until_cut_is_over(&self.metadata).await?
                }
                Err(_) => {}
            }
        }
    }
}
