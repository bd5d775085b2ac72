//! The peers, and which of them each tenant, namespace and topic has.

use geminga_proto::v1::ClusterData;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Domain, Error, Namespace, Result, check_cluster};
use geminga_raft::{FeatureLevel, Txn};

use super::{Catalog, exists};
use crate::model::keys::Key;
use crate::model::{Topic, missing, records};

const MAX_PEERS: usize = 16;

fn no_such_cluster(name: &str) -> Error {
    missing(format_args!("cluster {name:.255?}"))
}

impl Catalog {
    pub fn peers(&self) -> Vec<String> {
        self.names_under(&Key::Peer("").to_string())
    }

    pub fn peer(&self, name: &str) -> Result<ClusterData> {
        let found = self.read::<records::Peer>(&Key::Peer(name).to_string())?;
        Ok(found.ok_or_else(|| no_such_cluster(name))?.0.data.unwrap_or_default())
    }

    pub async fn put_peer(&self, name: &str, data: ClusterData, is_new: bool) -> Result<()> {
        check_cluster(name)?;
        self.metadata.require_level(FeatureLevel::V2, "another cluster")?;
        let key = Key::Peer(name);
        let record = records::Peer { data: Some(data) };
        self.change(|| match (self.metadata.get(&key.to_string()), is_new) {
            (Some(_), true) => Err(exists(format_args!("cluster {name}"))),
            (None, false) => Err(no_such_cluster(name)),
            (None, true) if self.peers().len() >= MAX_PEERS => {
                Err(Error::limit(format!("a cluster may have {MAX_PEERS} peers")))
            }
            (old, _) => Ok(Txn::new().if_unchanged(key, old.as_ref()).put(key, record.to_stored())),
        })
        .await
    }

    /// A topic that still names it keeps its cursor, and its link reports the error.
    pub async fn delete_peer(&self, name: &str) -> Result<()> {
        self.metadata.catch_up().await;
        self.peer(name)?;
        self.require_none_is_replicated_to(name, self.all_namespaces("clusters"))?;
        self.metadata.commit(Txn::new().delete(Key::Peer(name))).await.map(drop)
    }

    pub(super) fn require_none_is_replicated_to(
        &self,
        peer: &str,
        mut namespaces: impl Iterator<Item = Namespace>,
    ) -> Result<()> {
        let names_it = |it: &Namespace| {
            self.namespace(it).is_ok_and(|(it, _)| it.clusters.iter().any(|it| it == peer))
        };
        match namespaces.find(names_it) {
            Some(namespace) => {
                Err(Error::busy(format!("namespace {namespace} is replicated to {peer}")))
            }
            None => Ok(()),
        }
    }

    pub(super) fn require_peers(&self, names: &[String]) -> Result<()> {
        let unknown = |error: Error| Error::invalid(error.to_string());
        names.iter().try_for_each(|name| self.peer(name).map(drop).map_err(unknown))
    }

    /// By the local replica.
    pub fn require_allowed(&self, tenant: &str, peer: &str) -> Result<()> {
        self.require_peers(&[peer.to_owned()])?;
        match self.tenant(tenant)?.0.peers.iter().any(|it| it == peer) {
            true => Ok(()),
            false => Err(Error::invalid(format!(
                "cluster {peer} is not among the allowed clusters of tenant {tenant}"
            ))),
        }
    }

    /// The clusters that keep the topic. An empty list means only this one.
    pub fn clusters_of(&self, topic: &Topic) -> Result<Vec<String>> {
        Ok(match &topic.record.clusters[..] {
            _ if topic.name.domain() == Domain::NonPersistent => Vec::new(),
            [] => self.namespace(topic.name.namespace())?.0.clusters,
            own => own.to_vec(),
        })
    }
}
