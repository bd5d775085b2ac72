//! A cluster whose every fault can be injected, with recording clients.

use geminga_client::admin::{Grant, Scope};

use super::check::{Violations, check};
use super::clients::Clients;
use super::faults::Nodes;
use super::history::History;
use crate::ClusterBuilder;
use crate::access::APP;

pub struct Stage {
    pub nodes: Nodes,
    pub clients: Clients,
}

impl Stage {
    pub async fn start(cluster: ClusterBuilder) -> Self {
        let cluster = cluster.reroute_peers().build();
        let dir = cluster.dir().to_owned();
        let history = History::create(&cluster.dir().join("history.jsonl"));
        let mut nodes = Nodes::new(cluster, history.clone());
        nodes.heal().await.expect("a new cluster starts");
        let access = &nodes.cluster.access;
        // So that some of its producers share a stream, and some do not.
        let sdk = access.client(&nodes.cluster.urls()).own_streams(1).connect().await.unwrap();
        let app = match access.token(APP) {
            Some(token) => {
                let namespace = Scope::Namespace("public/default");
                sdk.admin().grant(namespace, APP, Grant::BOTH).await.unwrap();
                sdk.with_token(token)
            }
            None => sdk.clone(),
        };
        let members = nodes.members.clone();
        Self { nodes, clients: Clients { history, sdk, app, members, dir } }
    }

    pub fn check(&self) -> Violations {
        check(&self.clients.history.events())
    }
}
