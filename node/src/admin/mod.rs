//! What front ends call to manage the cluster. Its methods are the `Admin` service's. Some need only
//! the metadata, and others go to the nodes that serve the topic.

mod audit;
mod backups;
mod clusters;
mod every_node;
mod explain;
mod grants;
mod history;
mod import;
mod listing;
mod messages;
mod migration;
mod namespaces;
mod nodes;
mod offload;
mod owners;
mod policies;
mod properties;
mod ranking;
mod removal;
mod replication_wait;
mod scalable;
mod schemas;
mod search;
mod stats;
mod storage_quotas;
mod subscriptions;
mod tenancy;
mod topics;
mod transactions;
mod usage;

use std::sync::Arc;

use geminga_proto::v1::scope::Target;
use geminga_proto::v1::{self, Empty};
use geminga_proto::{Error, ErrorKind, Namespace, Result};

pub use replication_wait::ReplicationWait;
pub use storage_quotas::watch_storage_quotas;
pub use transactions::MAX_LISTED_TRANSACTIONS;

use crate::auth::Caller;
use crate::broker::{Broker, Need};
use crate::catalog::{Catalog, with_quorum};
use crate::model::Topic;
use crate::runtime::Owners;

#[derive(Clone)]
pub struct Admin {
    pub broker: Arc<Broker>,
    pub caller: Caller,
    /// Another node sent the request here as the owner, so it goes no further.
    pub is_forwarded: bool,
}

/// Makes a change of the metadata within the deadline for a quorum, for a call that returns nothing.
async fn done(change: impl Future<Output = Result<()>>) -> Result<Empty> {
    with_quorum(change).await.map(|()| Empty {})
}

impl Admin {
    /// For the node's own work.
    pub fn of_node(broker: Arc<Broker>) -> Self {
        Self { broker, caller: Caller::node(), is_forwarded: false }
    }

    fn owners(&self) -> Owners {
        let Self { broker, caller, is_forwarded } = self.clone();
        Owners { runtime: broker.runtime.clone(), caller, is_forwarded }
    }

    pub async fn require(&self, need: Need) -> Result<()> {
        self.broker.require(&self.caller, &need).await
    }

    async fn require_admin_of(&self, namespace: &str) -> Result<()> {
        self.require(Need::Admin(namespace.parse::<Namespace>()?.tenant().to_owned())).await
    }

    /// The namespace or topic that a request names, for a caller who administers it.
    pub async fn administered(&self, target: Option<v1::Scope>) -> Result<Target> {
        let target = target.and_then(|it| it.target).ok_or_else(no_target)?;
        match &target {
            Target::Namespace(namespace) => self.require_admin_of(namespace).await?,
            Target::Topic(topic) => self.require(Need::admin_of(topic.parse()?)).await?,
        }
        Ok(target)
    }

    fn catalog(&self) -> &Catalog {
        &self.broker.catalog
    }

    /// The catalog, for reads that see every completed change.
    async fn current_catalog(&self) -> Result<&Catalog> {
        self.broker.catalog.catch_up().await.map(|()| self.catalog())
    }

    /// As it is now, for a caller with any right to it.
    pub async fn topic(&self, name: &str) -> Result<Topic> {
        self.require(Need::Look(name.parse()?)).await?;
        with_quorum(self.catalog().current(&name.parse()?)).await
    }

    /// For a caller who is about to change it.
    pub async fn administered_topic(&self, name: &str) -> Result<Topic> {
        self.require(Need::admin_of(name.parse()?)).await?;
        self.topic(name).await
    }
}

fn no_target() -> Error {
    Error::invalid("name a namespace or a topic")
}

/// What has been deleted meanwhile needs nothing done to it.
fn unless_gone<T>(outcome: Result<T>) -> Result<()> {
    match outcome {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}
