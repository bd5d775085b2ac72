//! Adding and removing nodes, and waiting until the cluster is back at full strength.

use geminga_client::admin::ClusterStatus;

use super::Nodes;
use crate::NodeId;
use crate::chaos::GaveUp;

const MIN_MEMBERS: usize = 3;
const MAX_MEMBERS: usize = 5;

impl Nodes {
    /// A full cluster loses `surplus` first.
    pub(super) async fn grow(&mut self, surplus: NodeId) -> Result<(), GaveUp> {
        if self.members.ids().len() == MAX_MEMBERS {
            self.remove(surplus, false).await?;
        }
        self.join().await
    }

    /// Has another join first if too few would be left.
    pub(super) async fn shrink(&mut self, node: NodeId, is_dead: bool) -> Result<(), GaveUp> {
        if self.members.ids().len() == MIN_MEMBERS {
            self.join().await?;
        }
        self.remove(node, is_dead).await
    }

    async fn join(&mut self) -> Result<(), GaveUp> {
        let node = self.cluster.add_node();
        self.note(format!("node {node} joins"));
        self.start(node).await;
        self.members.add(node, self.cluster.ip(node));
        self.until_ready().await
    }

    async fn remove(&mut self, mut node: NodeId, is_dead: bool) -> Result<(), GaveUp> {
        // Pulsar's client knows only the nodes that it was started with, so one founder stays.
        let ids = self.members.ids();
        if ids.iter().filter(|&&it| it <= MIN_MEMBERS as NodeId).eq([&node]) {
            node = ids.into_iter().max().unwrap_or(node);
        }
        self.note(format!("node {node} is removed, {}", if is_dead { "dead" } else { "alive" }));
        if is_dead {
            self.kill(node).await;
        }
        self.members.remove(node);
        let admin = self.cluster.client().await.admin();
        let removal = self.supervising(admin.remove_node(node, false)).await;
        removal.map_err(|error| GaveUp::on(&format!("the removal of node {node}: {error}")))?;
        if is_dead { Ok(()) } else { self.until_exited(node, "its removal").await }
    }

    /// By the word of every member, as one that is behind may not know of a loss yet.
    pub async fn until_repaired(&mut self) -> Result<(), GaveUp> {
        let members = self.members.ids();
        for &node in &members {
            let mut last = None;
            let what = format!("node {node} to report full strength");
            let waited = self.until(&what, async |this| {
                last = this.status(node).await;
                last.as_ref().is_some_and(|it| is_at_full_strength(it, &members)).then_some(())
            });
            waited.await.map_err(|_| GaveUp::on(&format!("{what}: {last:?}")))?;
        }
        Ok(())
    }
}

fn is_at_full_strength(status: &ClusterStatus, members: &[NodeId]) -> bool {
    let voters = status.nodes.iter().filter(|it| it.role == "voter").count();
    status.nodes.iter().map(|it| &it.id).eq(members)
        && status.nodes.iter().all(|it| it.live && it.state == "active" && it.load.is_some())
        && voters == if members.len() == MAX_MEMBERS { MAX_MEMBERS } else { MIN_MEMBERS }
        && status.under_replicated_ledgers == 0
}
