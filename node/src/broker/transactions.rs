//! Opening and ending transactions, which any node can do for any. Each belongs to the role that opened it.
//!
//! These calls wait for as long as there is no quorum. If one is dropped, it may yet take effect.

use std::time::Duration;

use geminga_proto::{Domain, ErrorKind, Result, TopicName, TransactionId};

use super::{Broker, Need};
use crate::audit::{Act, Kind};
use crate::auth::Caller;
use crate::catalog::transactions::Announced;
use crate::cluster::LiveNode;
use crate::model::records::NodeInfo;
use crate::model::transaction::{Standing, Status, unknown};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// The topic by which Pulsar's clients find their coordinators, or its one partition. It has no messages,
/// needs no tenant, and anybody may look it up.
pub fn is_coordinator_topic(name: &TopicName) -> bool {
    (name.domain(), name.namespace().as_str()) == (Domain::Persistent, "pulsar/system")
        && name.with_partition(None).local() == "transaction_coordinator_assign"
}

impl Broker {
    /// The node to which Pulsar's clients are sent for their transactions. Any would do, but the Raft leader
    /// answers soonest.
    pub fn coordinator(&self) -> NodeInfo {
        let leader = self.metadata.leader().filter(|&node| self.storage.is_connected(node));
        let is_fit = |node: &LiveNode| Some(node.session.node) == leader && node.takes_topics;
        self.ownership
            .live_nodes()
            .into_iter()
            .find(is_fit)
            .map_or_else(|| self.info.clone(), |it| it.info)
    }

    pub async fn begin_transaction(
        &self,
        caller: &Caller,
        timeout_ms: Option<u64>,
    ) -> Result<TransactionId> {
        caller.check_expiry()?;
        let limits = &self.settings.transactions;
        let timeout =
            timeout_ms.map_or(DEFAULT_TIMEOUT.min(limits.max_timeout), Duration::from_millis);
        self.catalog.begin_transaction(&caller.role, timeout, limits).await
    }

    /// Notes what a Pulsar client is about to use, which is only shown. It fails if the transaction has ended.
    pub async fn announce(
        &self,
        caller: &Caller,
        id: TransactionId,
        names: Vec<Announced>,
    ) -> Result<()> {
        self.own_transaction(caller, id).await?.require_open(id)?;
        self.catalog.transactions.register().announce(id, names);
        Ok(())
    }

    pub async fn commit_transaction(&self, caller: &Caller, id: TransactionId) -> Result<()> {
        self.own_transaction(caller, id).await?;
        self.end_as(id, Status::Committed).await
    }

    pub async fn abort_own_transaction(&self, caller: &Caller, id: TransactionId) -> Result<()> {
        self.own_transaction(caller, id).await?;
        self.end_as(id, Status::Aborted).await
    }

    /// A super-user may abort any.
    pub async fn abort_transaction(&self, caller: &Caller, id: TransactionId) -> Result<()> {
        self.overseen_transaction(caller, id).await?;
        self.end_as(id, Status::Aborted).await
    }

    /// Before a client is told that a send or an ack of its has failed, since some would commit the rest.
    /// It fails only if the transaction may still be open.
    pub async fn abort_after_failure(&self, caller: &Caller, id: TransactionId) -> Result<()> {
        match self.catalog.find_transaction(id).await? {
            Some(standing) if standing.require_role(id, caller.role.as_deref()).is_ok() => {
                self.catalog.end_transaction(id, Status::Aborted).await.map(drop)
            }
            _ => Ok(()),
        }
    }

    /// Succeeds if it has ended that way, now or before.
    async fn end_as(&self, id: TransactionId, status: Status) -> Result<()> {
        let ended = self.catalog.end_transaction(id, status).await?;
        let ended = ended.ok_or_else(|| unknown(id, ErrorKind::OutcomeUnknown))?;
        match (ended.status == Status::Committed) == (status == Status::Committed) {
            true => Ok(()),
            false => ended.require_open(id),
        }
    }

    async fn own_transaction(&self, caller: &Caller, id: TransactionId) -> Result<Standing> {
        let standing = self.known_transaction(caller, id).await?;
        standing.require_role(id, caller.role.as_deref()).inspect_err(|error| {
            let act = || Act::new(Kind::Attach, "transact", format_args!("transaction {id}"));
            self.auth.attempt(caller, act).note(Some(error));
        })?;
        Ok(standing)
    }

    /// The same, but a super-user may see or abort any.
    pub async fn overseen_transaction(
        &self,
        caller: &Caller,
        id: TransactionId,
    ) -> Result<Standing> {
        match self.meets(caller, &Need::SuperUser) {
            true => self.known_transaction(caller, id).await,
            false => self.own_transaction(caller, id).await,
        }
    }

    async fn known_transaction(&self, caller: &Caller, id: TransactionId) -> Result<Standing> {
        caller.check_expiry()?;
        self.catalog
            .find_transaction(id)
            .await?
            .ok_or_else(|| unknown(id, ErrorKind::OutcomeUnknown))
    }
}
