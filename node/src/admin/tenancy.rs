//! Admin calls that create, show and delete tenants and namespaces.

use geminga_proto::v1::{self, Empty};
use geminga_proto::{Result, build, check_tenant};

use super::{Admin, done, unless_gone};
use crate::broker::Need;
use crate::model::records;

impl Admin {
    /// For changes to a tenant itself. The second need keeps even a super-user from the audit log's tenant.
    async fn require_over(&self, tenant: &str) -> Result<()> {
        self.require(Need::SuperUser).await?;
        self.require(Need::Admin(tenant.to_owned())).await
    }

    pub async fn list_tenants(&self, _: Empty) -> Result<v1::Names> {
        self.require(Need::SuperUser).await?;
        let mut names = self.current_catalog().await?.tenants();
        // A tool that goes through all tenants would be refused at the audit log's.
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
        done(self.catalog().update_tenant(&request.tenant, Some(&admin_roles), peers.as_deref()))
            .await
    }

    pub async fn set_allowed_clusters(&self, request: v1::AllowedClustersRequest) -> Result<Empty> {
        self.require_over(&request.tenant).await?;
        let peers = self.peers_among(request.clusters)?;
        done(self.catalog().update_tenant(&request.tenant, None, Some(&peers))).await
    }

    pub async fn delete_tenant(&self, request: v1::TenantRequest) -> Result<Empty> {
        self.require_over(&request.tenant).await?;
        done(self.catalog().delete_tenant(&request.tenant)).await
    }

    /// With its namespaces and their topics.
    pub async fn delete_tenant_by_force(&self, request: v1::TenantRequest) -> Result<Empty> {
        self.require_over(&request.tenant).await?;
        for namespace in self.current_catalog().await?.namespaces(&request.tenant)? {
            unless_gone(self.broker.delete_namespace_with_topics(&namespace.parse()?).await)?;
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
}
