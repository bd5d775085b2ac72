//! What front ends call to manage the cluster. Its methods are the `Admin` service's. Some need only
//! the metadata, and others go to the nodes that serve the topic.

mod audit;
mod backups;
mod cluster;
mod clusters;
mod every_node;
mod explain;
mod grants;
mod history;
mod import;
mod listing;
mod messages;
mod namespaces;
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
mod subscriptions;
mod transactions;
mod usage;

use std::sync::Arc;

use geminga_proto::v1::scope::Target;
use geminga_proto::v1::{self, Empty};
use geminga_proto::{Error, ErrorKind, Namespace, Result, build, check_tenant};
use geminga_storage::Ledger;

pub use replication_wait::ReplicationWait;
pub use transactions::MAX_LISTED_TRANSACTIONS;
pub use usage::watch_storage_quotas;

use crate::auth::Caller;
use crate::broker::{Broker, Need};
use crate::catalog::{Catalog, with_quorum};
use crate::model::{SegmentKey, Topic, records};
use crate::runtime::Owners;

#[derive(Clone)]
pub struct Admin {
    pub broker: Arc<Broker>,
    pub caller: Caller,
    /// Another node sent the request here as the owner, so it goes no further.
    pub is_forwarded: bool,
}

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

    /// For changes to a tenant itself.
    async fn require_over(&self, tenant: &str) -> Result<()> {
        self.require(Need::SuperUser).await?;
        self.require(Need::Admin(tenant.to_owned())).await
    }

    async fn require_admin_of(&self, namespace: &str) -> Result<()> {
        self.require(Need::Admin(namespace.parse::<Namespace>()?.tenant().to_owned())).await
    }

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

    pub async fn topic(&self, name: &str) -> Result<Topic> {
        self.require(Need::Look(name.parse()?)).await?;
        with_quorum(self.catalog().current(&name.parse()?)).await
    }

    /// For a caller who is about to change it.
    pub async fn administered_topic(&self, name: &str) -> Result<Topic> {
        self.require(Need::admin_of(name.parse()?)).await?;
        self.topic(name).await
    }

    pub async fn list_tenants(&self, _: Empty) -> Result<v1::Names> {
        self.require(Need::SuperUser).await?;
        let mut names = self.current_catalog().await?.tenants();
        // A tool that goes through all tenants could do nothing with it.
        names.retain(|it| it != crate::audit::TENANT);
        Ok(v1::Names { names })
    }

    pub async fn get_tenant(&self, request: v1::TenantRequest) -> Result<v1::Tenant> {
        self.require(Need::SuperUser).await?;
        let (records::Tenant { admin_roles, mut peers }, _) =
            self.current_catalog().await?.tenant(&request.tenant)?;
        peers.retain(|it| self.catalog().peer(it).is_ok());
        Ok(build!(v1::Tenant { admin_roles, allowed_clusters: self.with_own_cluster(peers) }))
    }

    pub async fn create_tenant(&self, request: v1::PutTenantRequest) -> Result<Empty> {
        self.require_over(&request.tenant).await?;
        let v1::Tenant { admin_roles, allowed_clusters, .. } = request.settings.unwrap_or_default();
        let record = records::Tenant { admin_roles, peers: self.peers_among(allowed_clusters)? };
        done(self.catalog().create_tenant(&request.tenant, record)).await
    }

    pub async fn update_tenant(&self, request: v1::PutTenantRequest) -> Result<Empty> {
        self.require_over(&request.tenant).await?;
        let v1::Tenant { admin_roles, allowed_clusters, .. } = request.settings.unwrap_or_default();
        let peers = (!allowed_clusters.is_empty())
            .then(|| self.peers_among(allowed_clusters))
            .transpose()?;
        done(self.catalog().update_tenant(&request.tenant, &admin_roles, peers.as_deref())).await
    }

    pub async fn delete_tenant(&self, request: v1::TenantRequest) -> Result<Empty> {
        self.require_over(&request.tenant).await?;
        done(self.catalog().delete_tenant(&request.tenant)).await
    }

    /// With its namespaces and their topics.
    pub async fn delete_tenant_by_force(&self, request: v1::TenantRequest) -> Result<Empty> {
        self.require_over(&request.tenant).await?;
        for namespace in self.current_catalog().await?.namespaces(&request.tenant)? {
            match self.broker.delete_namespace_with_topics(&namespace.parse()?).await {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        self.delete_tenant(request).await
    }

    pub async fn list_namespaces(&self, request: v1::TenantRequest) -> Result<v1::Names> {
        check_tenant(&request.tenant)?;
        self.require(Need::Admin(request.tenant.clone())).await?;
        Ok(v1::Names { names: self.current_catalog().await?.namespaces(&request.tenant)? })
    }

    pub async fn create_namespace(&self, request: v1::CreateNamespaceRequest) -> Result<Empty> {
        let record = records::Namespace { policies: request.policies, ..Default::default() };
        self.create_namespace_as(&request.namespace, record).await
    }

    /// With its grants and properties too, in one step.
    pub async fn create_namespace_as(
        &self,
        namespace: &str,
        mut record: records::Namespace,
    ) -> Result<Empty> {
        self.require_admin_of(namespace).await?;
        self.check_policies(record.policies)?;
        record.clusters = self.allowed_clusters(&namespace.parse()?, record.clusters).await?;
        done(self.catalog().create_namespace(&namespace.parse()?, record)).await
    }

    pub async fn namespace(&self, namespace: &str) -> Result<records::Namespace> {
        self.require_admin_of(namespace).await?;
        Ok(self.current_catalog().await?.namespace(&namespace.parse()?)?.0)
    }

    pub async fn delete_namespace(&self, request: v1::NamespaceRequest) -> Result<Empty> {
        self.require_admin_of(&request.namespace).await?;
        self.catalog().delete_namespace(&request.namespace.parse()?, None).await.map(|()| Empty {})
    }

    /// With its topics.
    pub async fn delete_namespace_by_force(&self, request: v1::NamespaceRequest) -> Result<Empty> {
        self.require_admin_of(&request.namespace).await?;
        self.broker
            .delete_namespace_with_topics(&request.namespace.parse()?)
            .await
            .map(|()| Empty {})
    }

    pub async fn create_topic(&self, request: v1::PartitionsRequest) -> Result<Empty> {
        self.require(Need::admin_of(request.topic.parse()?)).await?;
        done(self.catalog().create(&request.topic.parse()?, request.partitions, request.properties))
            .await
    }

    pub async fn grow_topic(&self, request: v1::PartitionsRequest) -> Result<Empty> {
        self.require(Need::admin_of(request.topic.parse()?)).await?;
        if !request.properties.is_empty() {
            return Err(Error::invalid("properties are given only to a new topic"));
        }
        self.catalog().grow(&request.topic.parse()?, request.partitions).await.map(|()| Empty {})
    }

    pub async fn get_topic(&self, request: v1::TopicRequest) -> Result<v1::Topic> {
        let topic = self.topic(&request.topic).await?;
        Ok(build!(v1::Topic {
            name: topic.name.to_string(),
            creation_time: topic.stat.ctime,
            partitions: topic.partitions(),
            policies: Some(topic.record.policies.unwrap_or_default()),
            segments: topic
                .segments()
                .iter()
                .map(|key| self.describe_segment(key))
                .collect::<Result<_>>()?,
        }))
    }

    fn describe_segment(&self, key: &SegmentKey) -> Result<v1::topic::Segment> {
        let ledgers = Ledger::list(&self.broker.metadata, &key.data_log_prefix())?.into_iter().map(
            |ledger| {
                let nodes = ledger.ensemble.iter().map(|member| member.node).collect();
                let offloaded = ledger.offload_time().is_some();
                build!(v1::topic::Ledger {
                    id: ledger.id,
                    entries: ledger.length(),
                    nodes,
                    offloaded
                })
            },
        );
        Ok(build!(v1::topic::Segment {
            id: key.id,
            owner: self.broker.ownership.owner(key)?.map(|owner| owner.session.node),
            subscriptions: self.catalog().subscriptions_of(key),
            ledgers: ledgers.collect(),
        }))
    }
}

fn no_target() -> Error {
    Error::invalid("name a namespace or a topic")
}
