//! One of several clusters that replicate to each other.

use std::time::Duration;

use geminga_client::admin::Scope;
use geminga_client::{Admin, Client};
use geminga_regions::Region;

use crate::network::OUTSIDE;
use crate::{Cluster, ClusterBuilder, Network};

pub struct Site {
    pub name: String,
    pub cluster: Cluster,
    pub client: Client,
    pub admin: Admin,
    /// Its peers' links come through this.
    way_in: Network,
    addresses: String,
}

impl Site {
    pub async fn start(nodes: ClusterBuilder, name: &str) -> Self {
        let cluster = nodes.set(&format!("cluster.name={name}")).start().await;
        let client = cluster.client().await;
        let (way_in, addresses) = Network::before(&cluster).await;
        Self { name: name.to_owned(), cluster, admin: client.admin(), client, way_in, addresses }
    }

    pub fn region(&self) -> Region {
        let address = self.cluster.access.for_peers(self.addresses.clone());
        Region { name: self.name.clone(), client: self.client.clone(), address }
    }

    /// Makes each a peer of the others.
    pub async fn introduce(sites: &[&Self]) {
        let regions = Vec::from_iter(sites.iter().map(|it| it.region()));
        crate::in_time("the peers", geminga_regions::introduce(&regions)).await.unwrap();
    }

    /// `public/default`, from here to there.
    pub async fn replicate_to(&self, peers: &[&Self]) {
        let names = Vec::from_iter(peers.iter().chain([&self]).map(|it| &it.name));
        let namespace = Scope::Namespace("public/default");
        self.admin.set_replication_clusters(namespace, &names).await.unwrap();
    }

    /// Nothing from a peer reaches it.
    pub fn cut_off(&self) {
        self.cluster.nodes().for_each(|node| self.way_in.cut(OUTSIDE, node));
    }

    /// It takes what its peers send, and they hear nothing of that.
    pub fn withhold_answers(&self) {
        self.cluster.nodes().for_each(|node| self.way_in.cut(node, OUTSIDE));
    }

    pub fn add_round_trip(&self, time: Duration) {
        for node in self.cluster.nodes() {
            self.way_in.delay(OUTSIDE, node, time / 2);
            self.way_in.delay(node, OUTSIDE, time / 2);
        }
    }

    pub fn heal(&self) {
        self.way_in.heal();
    }
}
