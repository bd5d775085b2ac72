//! A second cluster, of one node and with no faults, to which some of a run's topics are replicated.

use std::collections::HashSet;

use geminga_client::admin::Scope;
use geminga_regions::Region;

use super::history::{Event, Tag};
use super::workload::Workload;
use super::{Clients, GaveUp, Stage, audit};
use crate::{ClusterBuilder, Site, in_time};

/// None of them migrates, since a copy needs a topic of its own kind.
pub const TOPICS: [&str; 2] = ["partitioned", "scalable"];
/// The default `cluster.name`.
const ORIGIN: &str = "standalone";
const NAME: &str = "peer";

pub struct Peer(pub Site);

impl Peer {
    /// Each cluster then knows the other, and the peer has the topics.
    pub async fn start(stage: &Stage) -> Self {
        let cluster = &stage.nodes.cluster;
        let node = ClusterBuilder::of(cluster.binary().to_owned(), 1).secured();
        let site = Site::start(node, NAME).await;
        let address = cluster.access.for_peers(cluster.urls());
        let origin = Region { name: ORIGIN.to_owned(), client: stage.clients.sdk.clone(), address };
        let regions = [origin, site.region()];
        in_time("the peers", geminga_regions::introduce(&regions)).await.unwrap();
        for topic in TOPICS {
            Workload::create_topic(&site.admin, topic).await;
        }
        Self(site)
    }

    /// Once the origin has the topics too. Copying starts at their first messages.
    pub async fn replicate(&self, clients: &Clients) {
        let (admin, clusters) = (clients.sdk.admin(), [ORIGIN, &self.0.name]);
        for topic in TOPICS {
            admin.set_replication_clusters(Scope::Topic(topic), &clusters).await.unwrap();
        }
    }

    /// Waits until it has the origin's whole log, and records all that it has, even if the wait is in vain.
    pub async fn read_copies(
        &self,
        clients: &Clients,
        topic: &str,
        originals: &HashSet<Tag>,
    ) -> Result<(), GaveUp> {
        let mut log = Vec::new();
        let read = audit::read(self.0.client.reader(topic), originals.clone(), &mut log);
        let waited = audit::within(format!("the peer to have all of {topic}"), read).await;
        clients.history.record(Event::Copied { topic: topic.to_owned(), log });
        waited
    }
}
