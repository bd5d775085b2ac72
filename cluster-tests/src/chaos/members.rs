//! The nodes that are in the cluster now, which faults change and clients look up.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use geminga_proto::transport::Channel;
use geminga_proto::v1::admin_client::AdminClient;
use geminga_proto::v1::messaging_client::MessagingClient;
use parking_lot::Mutex;

use crate::NodeId;
use crate::access::{APP, Access, ROOT};

/// Clones share their contents.
#[derive(Clone)]
pub struct Members {
    pub access: Access,
    nodes: Arc<Mutex<BTreeMap<NodeId, (Ipv4Addr, tonic::transport::Channel)>>>,
}

impl Members {
    pub fn new(access: Access) -> Self {
        Self { access, nodes: Arc::default() }
    }

    pub fn add(&self, node: NodeId, ip: Ipv4Addr) {
        let channel = self.access.channel(&format!("{ip}:6660"));
        self.nodes.lock().insert(node, (ip, channel));
    }

    pub fn remove(&self, node: NodeId) {
        self.nodes.lock().remove(&node);
    }

    pub fn ids(&self) -> Vec<NodeId> {
        self.nodes.lock().keys().copied().collect()
    }

    pub fn ips(&self) -> Vec<Ipv4Addr> {
        self.nodes.lock().values().map(|&(ip, _)| ip).collect()
    }

    /// For calls that go to one node alone, and are never repeated.
    pub fn admins(&self) -> BTreeMap<NodeId, AdminClient<Channel>> {
        self.stubs(ROOT, AdminClient::new)
    }

    pub fn messaging(&self) -> BTreeMap<NodeId, MessagingClient<Channel>> {
        self.stubs(APP, MessagingClient::new)
    }

    fn stubs<T>(&self, role: &str, stub: impl Fn(Channel) -> T) -> BTreeMap<NodeId, T> {
        let (bearer, nodes) = (self.access.bearer(role), self.nodes.lock());
        nodes.iter().map(|(&node, (_, it))| (node, stub(bearer.on(it.clone())))).collect()
    }

    /// Pulsar's client backs off further at each address that is dead, so only members are named.
    pub fn pulsar_url(&self) -> String {
        self.access.pulsar_url(self.ips())
    }
}
