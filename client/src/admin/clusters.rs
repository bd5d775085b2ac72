//! Admin calls on replication between clusters.

use geminga_proto::{Result, v1};

use super::{Admin, ClusterData, ClusterList, Scope, owned, stub};

fn put_request(cluster: &str, data: ClusterData) -> v1::PutClusterRequest {
    v1::PutClusterRequest { cluster: cluster.into(), data: Some(data) }
}

impl Admin {
    /// Lists the peers, which are the clusters that topics can be replicated to, with the state of
    /// the link to each.
    pub async fn clusters(&self) -> Result<ClusterList> {
        call!(self.list_clusters, v1::Empty {})
    }

    /// Adds a peer. `cluster` must be the peer's own `cluster.name`.
    pub async fn create_cluster(&self, cluster: &str, data: ClusterData) -> Result<()> {
        call!(self.create_cluster, put_request(cluster, data)).map(drop)
    }

    /// Changes how a peer is reached.
    pub async fn update_cluster(&self, cluster: &str, data: ClusterData) -> Result<()> {
        call!(self.update_cluster, put_request(cluster, data)).map(drop)
    }

    /// Removes a peer. It fails as `Busy` while a namespace is replicated to it.
    pub async fn delete_cluster(&self, cluster: &str) -> Result<()> {
        call!(self.delete_cluster, v1::ClusterRequest { cluster: cluster.into() }).map(drop)
    }

    /// Sets the clusters that the tenant's topics may be replicated to and from. This cluster must
    /// be among them, unless there are none.
    pub async fn set_allowed_clusters(
        &self,
        tenant: &str,
        clusters: &[impl AsRef<str>],
    ) -> Result<()> {
        let request =
            v1::AllowedClustersRequest { tenant: tenant.into(), clusters: owned(clusters) };
        call!(self.set_allowed_clusters, request).map(drop)
    }

    /// Returns the clusters that the scope itself names. A topic that names none has its
    /// namespace's.
    pub async fn replication_clusters(&self, scope: Scope<'_>) -> Result<Vec<String>> {
        call!(self.get_replication, v1::Scope::from(scope)).map(|answer| answer.names)
    }

    /// Sets the clusters that a namespace or a topic is replicated to. This cluster must be among
    /// them, unless there are none. Taking a cluster off the list deletes nothing.
    pub async fn set_replication_clusters(
        &self,
        scope: Scope<'_>,
        clusters: &[impl AsRef<str>],
    ) -> Result<()> {
        let request =
            v1::SetReplicationRequest { target: Some(scope.into()), clusters: owned(clusters) };
        call!(self.set_replication, request).map(drop)
    }

    /// Sets whether the subscription's acks, seeks and deletion reach the topic's other clusters.
    pub async fn set_subscription_replicated(
        &self,
        topic: &str,
        subscription: &str,
        replicated: bool,
    ) -> Result<()> {
        let (topic, subscription) = (topic.into(), subscription.into());
        let request = v1::SubscriptionReplicationRequest { topic, subscription, replicated };
        call!(self.set_subscription_replication, request).map(drop)
    }
}
