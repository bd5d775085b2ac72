//! The credentials with which the node accepts and makes connections, and their reloading.

use std::sync::Arc;

use geminga_proto::transport::{Dialer, split_address};
use geminga_proto::{Error, Result};
use geminga_raft::blocking;
use tokio::signal::unix::Signal;

use super::Certificates;
use crate::auth::{Authenticator, MembershipProof};
use crate::settings::{Security, Topology};

/// How a node names itself at another's client port.
pub const NODE_AGENT: &str = "geminga-node";

pub struct Credentials {
    pub auth: Arc<Authenticator>,
    pub tls: Option<Arc<Certificates>>,
    proof: Option<MembershipProof>,
    settings: Security,
}

impl Credentials {
    /// Blocks.
    pub fn load(settings: &Security) -> Result<Self> {
        let proof = settings.cluster_secret_file.as_deref().map(MembershipProof::load);
        Ok(Self {
            auth: Arc::new(Authenticator::load(settings)?),
            tls: Certificates::load(settings)?,
            proof: proof.transpose()?,
            settings: settings.clone(),
        })
    }

    pub async fn reload_on(self: Arc<Self>, mut hangups: Signal, topology: Topology) {
        let peer_host = split_address(&topology.peer_address).unwrap_or_default().0;
        let hosts = [topology.host.clone(), peer_host.to_owned()];
        while hangups.recv().await.is_some() {
            let (credentials, hosts) = (self.clone(), hosts.clone());
            blocking(move || credentials.reload(&hosts)).await;
        }
    }

    /// A bad file leaves in use what was there, and holds up no file of another kind. Blocks.
    fn reload(&self, hosts: &[String]) {
        let report = |what: &str, outcome: Result<()>| match outcome {
            Ok(()) => tracing::info!("reloaded the {what}"),
            Err(error) => tracing::error!(%error, "cannot reload the {what}; the old stay in use"),
        };
        tracing::info!("SIGHUP: reading certificates and keys again; settings need a restart");
        if let Some(tls) = &self.tls {
            report("certificates", tls.reload(&self.settings, hosts));
        }
        if self.settings.has_token_keys() {
            report("token keys", self.auth.reload(&self.settings));
        }
        // Taking it up would cut this node off from those that have not.
        if let (Some(proof), Some(path)) = (&self.proof, &self.settings.cluster_secret_file)
            && !MembershipProof::load(path).is_ok_and(|it| it.is_same_as(proof))
        {
            tracing::warn!("cluster.secret_file has changed, which takes a restart of all nodes");
        }
    }

    pub fn peer_dialer(&self) -> Dialer {
        Dialer {
            connector: self.tls.clone().map(|tls| tls.connector(|tls| &tls.to_peer)),
            bearer: self.proof.as_ref().map(MembershipProof::bearer).unwrap_or_default(),
            ..Dialer::default()
        }
    }

    pub fn grpc_dialer(&self) -> Dialer {
        let connector = self.tls.clone().map(|tls| tls.connector(|tls| &tls.to_grpc));
        Dialer { connector, agent: Some(NODE_AGENT), ..Dialer::default() }
    }

    /// Judges a call to the peer port by its `Authorization` header.
    pub fn admit_peer(&self, header: Option<&[u8]>) -> Result<()> {
        // A lone node that authenticates its clients must not leave them its peer port.
        if self.settings.authenticates() && !self.settings.proves_membership() {
            return Err(Error::unauthenticated(
                "it has authentication on, and needs cluster.secret_file to have peers",
            ));
        }
        self.proof.as_ref().map_or(Ok(()), |proof| proof.check(header))
    }
}
