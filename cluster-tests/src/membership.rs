//! Adding, emptying and removing a cluster's nodes.

use geminga_client::admin::ClusterStatus;

use crate::{Cluster, NodeId, eventually};

impl Cluster {
    /// Starts one more node with `--join`.
    pub async fn join(&mut self) -> NodeId {
        let node = self.add_node();
        self.start(node).await;
        node
    }

    /// Empties the data directory of a node that is not running.
    pub fn wipe(&self, node: NodeId) {
        assert!(self.running().all(|it| it != node), "node {node} is running");
        std::fs::remove_dir_all(self.data_dir(node)).unwrap();
    }

    /// Waits until the running nodes are the whole cluster, with every copy and voter that it
    /// should have.
    pub async fn healed(&self) -> ClusterStatus {
        let admin = self.client().await.admin();
        let voters = if self.running().count() >= 3 { 3 } else { 1 };
        eventually("the cluster to heal", async || {
            admin.cluster_status().await.ok().filter(|status| {
                status.nodes.iter().map(|node| node.id).eq(self.running())
                    && status.nodes.iter().all(|node| node.state == "active" && node.load.is_some())
                    && status.nodes.iter().filter(|node| node.role == "voter").count() >= voters
                    && status.under_replicated_ledgers == 0
            })
        })
        .await
    }
}
