//! Admin calls on transactions. A role may see and abort its own, and a super-user any.

use std::time::Duration;

use geminga_proto::{Result, TransactionId, v1};

use super::{Admin, TransactionInfo, TransactionList, stub};

impl Admin {
    /// Lists the transactions that have been open for at least `min_age`, oldest first. `limit` may
    /// be at most 1000.
    ///
    /// A role sees its own, and a super-user all. With a topic, an admin of its tenant gets those
    /// of any role that have sent or acked there.
    pub async fn list_transactions(
        &self,
        topic: Option<&str>,
        min_age: Duration,
        limit: u32,
    ) -> Result<TransactionList> {
        let min_age_ms = min_age.as_millis().try_into().unwrap_or(u64::MAX);
        let request = v1::ListTransactionsRequest {
            topic: topic.unwrap_or_default().into(),
            min_age_ms,
            limit,
        };
        call!(self.list_transactions, request)
    }

    /// Returns a transaction's status and, while it is open, what it has sent and acked.
    pub async fn transaction(&self, id: TransactionId) -> Result<TransactionInfo> {
        call!(self.get_transaction, v1::TransactionRequest { transaction: id.get() })
    }

    /// Aborts a transaction, which needs its own role or a super-user. It fails as
    /// `TransactionCommitted` if it is too late.
    pub async fn abort_transaction(&self, id: TransactionId) -> Result<()> {
        call!(self.abort_transaction, v1::TransactionRequest { transaction: id.get() }).map(drop)
    }
}
