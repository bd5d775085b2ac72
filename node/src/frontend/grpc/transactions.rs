//! The transactions in which a caller of the `Messaging` service publishes and acks.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::try_join_all;
use geminga_client::{Client, Transaction};
use geminga_proto::{Result, TransactionId};
use parking_lot::Mutex;

use crate::auth::Caller;
use crate::broker::Broker;
use crate::catalog::with_quorum;

/// Those of one call.
pub struct Transacting {
    broker: Arc<Broker>,
    caller: Caller,
    /// Each with how many of its messages have no receipt.
    unreceipted: Mutex<BTreeMap<TransactionId, (Arc<Transaction>, usize)>>,
}

impl Transacting {
    pub fn new(broker: &Arc<Broker>, caller: &Caller) -> Self {
        Self { broker: broker.clone(), caller: caller.clone(), unreceipted: Mutex::default() }
    }

    pub fn client(&self) -> Client {
        self.broker.client_for(&self.caller)
    }

    /// Counts a message that names this transaction, if it names any.
    pub fn on_message(&self, named: Option<u64>) -> Result<Option<Arc<Transaction>>> {
        let Some(id) = named.map(TransactionId::try_from).transpose()? else { return Ok(None) };
        let mut unreceipted = self.unreceipted.lock();
        let (transaction, count) =
            unreceipted.entry(id).or_insert_with(|| (self.client().transaction(id).into(), 0));
        *count += 1;
        Ok(Some(transaction.clone()))
    }

    pub fn on_receipt(&self, id: TransactionId) {
        let mut unreceipted = self.unreceipted.lock();
        unreceipted.entry(id).and_modify(|(_, count)| *count -= 1);
        if unreceipted.get(&id).is_some_and(|&(_, count)| count == 0) {
            unreceipted.remove(&id);
        }
    }

    /// Passes the call's outcome on. If that is a failure, it first aborts those that lack a receipt.
    pub async fn conclude<T>(&self, outcome: Result<T>) -> Result<T> {
        if outcome.is_err() {
            let ids = Vec::from_iter(self.unreceipted.lock().keys().copied());
            self.abort(ids).await;
        }
        outcome
    }

    /// Without a quorum it gives up. The caller is told of the failure all the same, and must not commit.
    pub async fn abort(&self, ids: Vec<TransactionId>) {
        let aborts = ids.into_iter().map(|id| self.broker.abort_after_failure(&self.caller, id));
        _ = with_quorum(try_join_all(aborts)).await;
    }
}
