//! Works out who a node is and where it is reached, from settings that may leave that implicit.

use std::collections::BTreeMap;

use geminga_proto::transport::split_address;
use geminga_proto::{Error, Result};
use geminga_raft::NodeId;

use super::Settings;

const DEFAULT_PEER_PORT: u16 = 6670;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    /// `None` if the data directory or the cluster is to say.
    pub node: Option<NodeId>,
    /// The host that clients are told to dial.
    pub host: String,
    pub peer_port: u16,
    pub peer_address: String,
    /// The founders. A single node lists itself, and one with `--join` lists none.
    pub peers: BTreeMap<NodeId, String>,
}

impl Topology {
    pub fn of(settings: &Settings) -> Result<Self> {
        let bound_host = super::values::host(&settings.bind.to_string())
            .ok()
            .filter(|_| !settings.bind.is_unspecified());
        let own_host = settings.advertise.clone().or(bound_host);
        if settings.join.is_some() && !settings.peers.is_empty() {
            return Err(Error::invalid(
                "give --peers to found a cluster or --join to add to one, not both",
            ));
        }
        if settings.peers.is_empty() || settings.joins_through_peers() {
            let host = own_host.ok_or_else(|| {
                Error::invalid(format!(
                    "--bind {} needs --advertise HOST, for clients to dial",
                    settings.bind
                ))
            })?;
            let peer_port = settings.peer_port.unwrap_or(DEFAULT_PEER_PORT);
            let peer_address = format!("{host}:{peer_port}");
            if settings.join.as_ref() == Some(&peer_address) {
                return Err(Error::invalid(format!(
                    "--join gives {peer_address}, which is this node"
                )));
            }
            if let Some((listed, _)) = settings.peers.iter().find(|it| *it.1 == peer_address) {
                return Err(Error::invalid(format!(
                    "--peers has node {listed} at this node's address, {peer_address}; check --node-id"
                )));
            }
            let (mut node, mut peers) = (settings.node_id, settings.peers.clone());
            if peers.is_empty() && settings.join.is_none() {
                peers.insert(*node.get_or_insert(1), peer_address.clone());
            }
            return Ok(Self { node, host, peer_port, peer_address, peers });
        }

        let node = match settings.node_id {
            Some(node) => node,
            None => infer_node(settings, own_host.as_deref())?,
        };
        let address = &settings.peers[&node];
        let (host, port) = split_address(address)?;
        let host_ip = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().ok();
        let is_elsewhere =
            !settings.bind.is_unspecified() && host_ip.is_some_and(|ip| ip != settings.bind);
        // With --advertise, something may forward from that address to this one.
        if is_elsewhere && settings.advertise.is_none() {
            return Err(Error::invalid(format!(
                "--peers puts node {node} at {address}, but it listens on {}; set --bind",
                settings.bind
            )));
        }
        Ok(Self {
            node: Some(node),
            peer_address: address.clone(),
            host: settings.advertise.clone().unwrap_or_else(|| host.to_owned()),
            peer_port: settings.peer_port.unwrap_or(port),
            peers: settings.peers.clone(),
        })
    }
}

impl Settings {
    /// A node whose id is not in `cluster.peers` founds nothing, so all can have the same list.
    pub(super) fn joins_through_peers(&self) -> bool {
        !self.peers.is_empty() && self.node_id.is_some_and(|node| !self.peers.contains_key(&node))
    }

    pub(super) fn is_clustered(&self) -> bool {
        self.peers.len() > 1 || self.join.is_some() || self.joins_through_peers()
    }
}

fn infer_node(settings: &Settings, own_host: Option<&str>) -> Result<NodeId> {
    let mut candidates = (settings.peers.iter()).filter(|(_, address)| {
        split_address(address).is_ok_and(|(host, _)| Some(host) == own_host)
    });
    match (candidates.next(), candidates.next()) {
        (Some((&node, _)), None) => Ok(node),
        _ => Err(Error::invalid("cannot tell which of --peers is this node; give --node-id")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn topology(bind: &str, node_id: Option<u64>, peers: &str) -> Result<Topology> {
        let peers = super::super::values::peers(peers).unwrap_or_default();
        Topology::of(&Settings {
            bind: bind.parse().unwrap(),
            node_id,
            peers,
            ..Settings::default()
        })
    }

    #[test]
    fn a_node_finds_itself_in_its_peers() {
        let found = topology("127.0.0.2", None, "1=127.0.0.1:1,2=127.0.0.2:7").unwrap();
        assert_eq!((found.node, &*found.host, found.peer_port), (Some(2), "127.0.0.2", 7));
        let found = topology("0.0.0.0", Some(1), "1=one:6670,2=two:6670").unwrap();
        assert_eq!((found.node, &*found.host), (Some(1), "one"));
        assert_eq!(topology("::1", None, "").unwrap().peers[&1], "[::1]:6670");
    }

    #[test]
    fn a_node_that_is_not_in_its_peers_is_no_founder() {
        let found = topology("127.0.0.4", Some(4), "1=one:7,2=two:7").unwrap();
        assert_eq!((found.node, &*found.peer_address), (Some(4), "127.0.0.4:6670"));
        assert_eq!(Vec::from_iter(found.peers.into_keys()), [1, 2]);
    }

    #[test]
    fn contradictions_are_refused() {
        for (outcome, expected) in [
            (topology("0.0.0.0", None, ""), "needs --advertise"),
            (topology("127.0.0.1", None, "1=a:1,2=b:1"), "give --node-id"),
            (topology("0.0.0.0", Some(3), "1=a:1,2=b:1"), "needs --advertise"),
            (topology("127.0.0.2", Some(3), "1=a:1,2=127.0.0.2:6670"), "node 2 at this node's"),
            (topology("127.0.0.1", Some(2), "1=127.0.0.1:1,2=127.0.0.2:1"), "set --bind"),
        ] {
            assert!(outcome.unwrap_err().to_string().contains(expected), "{expected}");
        }
    }
}
