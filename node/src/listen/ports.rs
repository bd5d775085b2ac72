//! The node's ports, and the credentials with which it accepts and makes connections.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use geminga_proto::transport::Dialer;
use geminga_proto::{Error, Result};
use tokio_rustls::TlsAcceptor;

use super::tls::Tls;
use super::{Admission, Encryption, Port, affordable_connections, open_files};
use crate::auth::{Authenticator, MembershipProof};
use crate::memory::{self, Budget, Memory};
use crate::records::NodeInfo;
use crate::settings::{Security, Settings, Topology};

/// How a node names itself at another's client port.
pub const NODE_AGENT: &str = "geminga-node";

/// These have limits of their own, so that clients crowd out neither health checks nor other nodes.
const MAX_PEER_CONNECTIONS: usize = 1024;
const MAX_HTTP_CONNECTIONS: usize = 4096;

pub struct Credentials {
    pub auth: Arc<Authenticator>,
    pub tls: Option<Tls>,
    proof: Option<MembershipProof>,
    /// A lone node that authenticates its clients must not leave them its peer port.
    is_closed_to_peers: bool,
}

impl Credentials {
    /// Blocks.
    pub fn load(settings: &Security) -> Result<Self> {
        Ok(Self {
            auth: Arc::new(Authenticator::load(settings)?),
            tls: Tls::load(settings)?,
            proof: settings
                .cluster_secret_file
                .as_deref()
                .map(MembershipProof::load)
                .transpose()?,
            is_closed_to_peers: settings.authenticates() && !settings.proves_membership(),
        })
    }

    pub fn peer_dialer(&self) -> Dialer {
        let bearer = self.proof.as_ref().map(MembershipProof::bearer).unwrap_or_default();
        Dialer { tls: self.tls.as_ref().map(|tls| tls.to_peer.clone()), bearer, agent: None }
    }

    pub fn grpc_dialer(&self) -> Dialer {
        let tls = self.tls.as_ref().map(|tls| tls.to_grpc.clone());
        Dialer { tls, agent: Some(NODE_AGENT), ..Dialer::default() }
    }

    /// Judges a call to the peer port by its `Authorization` header.
    pub fn admit_peer(&self, header: Option<&[u8]>) -> Result<()> {
        if self.is_closed_to_peers {
            return Err(Error::unauthenticated(
                "it has authentication on, and needs cluster.secret_file to have peers",
            ));
        }
        self.proof.as_ref().map_or(Ok(()), |proof| proof.check(header))
    }
}

pub struct Ports {
    pub grpc: Port,
    pub peer: Port,
    /// Without TLS, with it, or both.
    pub pulsar: Vec<Port>,
    pub http: Vec<Port>,
}

impl Ports {
    pub fn bind(
        settings: &Settings,
        topology: &Topology,
        tls: Option<&Tls>,
        memory: Memory,
        budget: &Arc<Budget>,
    ) -> anyhow::Result<Self> {
        let (limits, has_plaintext) = (settings.limits, settings.security.has_plaintext());
        let admission = |limit, name| {
            Admission::new(
                limit,
                name,
                limits.handshake,
                settings.security.authenticates(),
                budget.clone(),
            )
        };
        let (wanted, name) = (limits.connections, "limits.max_connections")
            .min((memory.connections(), memory::SETTING));
        let clients = admission(affordable_connections(wanted), name);
        let bind =
            |port, setting, admission: &Admission, tls: Option<&TlsAcceptor>, allows_plaintext| {
                let encryption = Encryption { tls: tls.cloned(), allows_plaintext };
                Port::bind(settings.bind, port, setting, encryption, admission.clone())
            };
        let pair = |admission: &Admission, (plain, plain_setting), (secure, secure_setting)| {
            let plain = has_plaintext.then(|| bind(plain, plain_setting, admission, None, true));
            let secure = tls.map(|tls| {
                bind(secure, secure_setting, admission, Some(&tls.pulsar_and_http), false)
            });
            plain.into_iter().chain(secure).collect::<anyhow::Result<_>>()
        };
        let web = admission(
            MAX_HTTP_CONNECTIONS.min(open_files() / 8).min(memory.connections() / 8),
            "HTTP",
        );
        // Replication has bounds of its own, and no client must cause it to be shed.
        let peers = Admission::new(
            MAX_PEER_CONNECTIONS,
            "the peer port",
            limits.handshake,
            true,
            Budget::new(usize::MAX),
        );
        Ok(Self {
            grpc: bind(
                settings.grpc_port,
                "listen.grpc_port",
                &clients,
                tls.map(|it| &it.grpc),
                has_plaintext,
            )?,
            pulsar: pair(
                &clients,
                (settings.pulsar_port, "listen.pulsar_port"),
                (settings.pulsar_tls_port, "listen.pulsar_tls_port"),
            )?,
            peer: bind(
                topology.peer_port,
                "listen.peer_port",
                &peers,
                tls.map(|it| &it.peer),
                false,
            )?,
            http: pair(
                &web,
                (settings.http_port, "listen.http_port"),
                (settings.https_port, "listen.https_port"),
            )?,
        })
    }
}

/// What this node tells the others of itself.
pub fn describe(settings: &Settings, topology: &Topology, auth: &Authenticator) -> NodeInfo {
    let address = |port, is_served| {
        if is_served { format!("{}:{port}", topology.host) } else { String::new() }
    };
    let (has_plaintext, has_tls) = (settings.security.has_plaintext(), settings.security.has_tls());
    NodeInfo {
        grpc_address: address(settings.grpc_port, true),
        pulsar_address: address(settings.pulsar_port, has_plaintext),
        http_address: address(settings.http_port, has_plaintext),
        pulsar_tls_address: address(settings.pulsar_tls_port, has_tls),
        https_address: address(settings.https_port, has_tls),
        delegation_key: auth.delegation_key.to_vec(),
    }
}

/// Where the node dials its own gRPC port. With TLS, that must be the name in its certificate.
pub fn own_grpc_address(settings: &Settings, info: &NodeInfo) -> String {
    let ip = match settings.bind {
        _ if settings.security.has_tls() => return info.grpc_address.clone(),
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    };
    SocketAddr::new(ip, settings.grpc_port).to_string()
}
