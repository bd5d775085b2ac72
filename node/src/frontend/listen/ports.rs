//! The node's ports, and the limits of each.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use tokio::sync::Semaphore;

use super::files::FileShares;
use super::{Admission, Certificates, Encryption, PickAcceptor, Port};
use crate::auth::Authenticator;
use crate::model::records::NodeInfo;
use crate::quota::{self, Budget, Memory};
use crate::settings::{Settings, Topology};

/// Connections that carry streams may stall this many times as long as HTTP's: by default the
/// minute after which a silent Pulsar client is dropped too.
const STREAM_STALL_FACTOR: u32 = 6;
const OPEN_FILES: &str = "the limit on open files";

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
        tls: Option<&Arc<Certificates>>,
        memory: Memory,
        budget: &Arc<Budget>,
    ) -> anyhow::Result<Self> {
        let has_plaintext = settings.security.has_plaintext();
        let [clients, web, peers] = admissions(settings, memory, budget)?;
        let secure = |acceptor: PickAcceptor, allows_plaintext| Encryption {
            certificates: tls.cloned(),
            acceptor,
            allows_plaintext,
        };
        let bind = |(port, setting), admission: &Admission, encryption| {
            Port::bind(settings.bind, port, setting, encryption, admission.clone())
        };
        let pair = |admission: &Admission, plain_port, tls_port| {
            let encryption = secure(|tls| &tls.pulsar_and_http, false);
            let unencrypted = Encryption { certificates: None, ..encryption.clone() };
            let plain = has_plaintext.then(|| bind(plain_port, admission, unencrypted));
            let encrypted = tls.map(|_| bind(tls_port, admission, encryption));
            plain.into_iter().chain(encrypted).collect::<anyhow::Result<_>>()
        };
        Ok(Self {
            grpc: bind(
                (settings.grpc_port, "listen.grpc_port"),
                &clients,
                secure(|tls| &tls.grpc, has_plaintext),
            )?,
            pulsar: pair(
                &clients,
                (settings.pulsar_port, "listen.pulsar_port"),
                (settings.pulsar_tls_port, "listen.pulsar_tls_port"),
            )?,
            peer: bind(
                (topology.peer_port, "listen.peer_port"),
                &peers,
                secure(|tls| &tls.peer, false),
            )?,
            http: pair(
                &web,
                (settings.http_port, "listen.http_port"),
                (settings.https_port, "listen.https_port"),
            )?,
        })
    }
}

/// For clients, HTTP and peers.
fn admissions(
    settings: &Settings,
    memory: Memory,
    budget: &Arc<Budget>,
) -> anyhow::Result<[Admission; 3]> {
    let limits = settings.limits;
    let files = geminga_raft::raise_open_files();
    let shares = FileShares::of(files, settings.relay)?;
    // Each limit goes with its name, so that refusals name the lowest.
    let wanted =
        (limits.connections, "limits.max_connections").min((memory.connections(), quota::SETTING));
    if shares.clients < wanted.0 {
        tracing::warn!("a limit of {files} open files allows only {} connections", shares.clients);
    }
    let node_slots = Arc::new(Semaphore::new(shares.peers));
    let admission = |(limit, name)| Admission {
        limit,
        name,
        slots: Arc::new(Semaphore::new(limit)),
        refusals: Arc::new(Semaphore::new(shares.refusals)),
        node_slots: node_slots.clone(),
        handshake: limits.handshake,
        stall: STREAM_STALL_FACTOR * limits.handshake,
        is_guarded: settings.security.authenticates(),
        budget: budget.clone(),
    };
    let web = admission((shares.http.min(memory.connections() / 8), "HTTP"));
    Ok([
        admission(wanted.min((shares.clients, OPEN_FILES))),
        Admission { stall: limits.handshake, ..web },
        Admission {
            slots: node_slots.clone(),
            is_guarded: true,
            // Replication has bounds of its own, and no client must cause it to be shed.
            budget: Budget::new(usize::MAX),
            ..admission((shares.peers, "the peer port"))
        },
    ])
}

/// What this node tells the others of itself.
pub fn describe(settings: &Settings, topology: &Topology, auth: &Authenticator) -> NodeInfo {
    NodeInfo {
        delegation_key: auth.delegation_key.to_vec(),
        ..addresses_at(settings, &topology.host)
    }
}

/// Where clients reach a node that has these settings.
pub fn addresses_at(settings: &Settings, host: &str) -> NodeInfo {
    let address = |port, is_served| {
        if is_served { format!("{host}:{port}") } else { String::new() }
    };
    let (has_plaintext, has_tls) = (settings.security.has_plaintext(), settings.security.has_tls());
    NodeInfo {
        grpc_address: address(settings.grpc_port, true),
        pulsar_address: address(settings.pulsar_port, has_plaintext),
        http_address: address(settings.http_port, has_plaintext),
        pulsar_tls_address: address(settings.pulsar_tls_port, has_tls),
        https_address: address(settings.https_port, has_tls),
        delegation_key: Default::default(),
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
