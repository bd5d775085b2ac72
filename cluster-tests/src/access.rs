//! How the harness gets into a cluster: openly, or by TLS and with a role's token.

use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use geminga_client::admin::ClusterData;
use geminga_client::{Client, ClientBuilder, Tls};
use geminga_proto::transport::{Bearer, Dialer};
use geminga_proto::{build, tls};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;
use tonic::transport::{Channel, ClientTlsConfig};

use crate::secrets::{CLUSTER_SECRET, SECRET, set_file, token};
use crate::{Authority, Cluster};

/// The super-user.
pub const ROOT: &str = "root";
/// It has only what it is granted.
pub const APP: &str = "app";
/// It may send copies from a peer.
const COURIER: &str = "courier";

pub type HttpStream = Either<TcpStream, TlsStream<TcpStream>>;

/// The default is for a cluster without TLS or authentication.
#[derive(Clone, Default)]
pub struct Access(Option<Arc<Trust>>);

/// A cluster's authority, in the form that each kind of client takes.
struct Trust {
    pem: String,
    file: PathBuf,
    grpc: ClientTlsConfig,
    http: TlsConnector,
}

fn roots(pem: &str) -> RootCertStore {
    tls::roots(tls::certificates(pem.as_bytes()).unwrap()).unwrap()
}

pub fn connector_trusting(pem: &str) -> TlsConnector {
    let config = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots(pem))
        .with_no_client_auth();
    Arc::new(config).into()
}

impl Access {
    /// Has the nodes demand TLS on every port, and tokens. None may have started.
    pub fn secure(cluster: &mut Cluster) -> Self {
        let authority = Authority::new("authority");
        // Every address that a node could have, as more may join.
        let hosts = (1..254).map(|node| cluster.ip(node).to_string()).collect();
        let ((certificate, key), pem) = (authority.issue("node", hosts), authority.pem());
        set_file(cluster, "tls.cert_file", certificate);
        set_file(cluster, "tls.key_file", key);
        let file = set_file(cluster, "tls.ca_file", &pem);
        set_file(cluster, "cluster.secret_file", CLUSTER_SECRET);
        set_file(cluster, "auth.token_secret_file", SECRET);
        cluster.set(&format!("auth.super_user_roles={ROOT}"));
        cluster.set(&format!("auth.replication_roles={COURIER}"));

        let grpc = ClientTlsConfig::new().trust_anchors(roots(&pem).roots);
        let http = connector_trusting(&pem);
        Self(Some(Arc::new(Trust { pem, file, grpc, http })))
    }

    /// `None` if the cluster wants none.
    pub fn token(&self, role: &str) -> Option<String> {
        self.0.is_some().then(|| token(role))
    }

    /// As the super-user.
    pub fn client(&self, urls: &str) -> ClientBuilder {
        let builder = Client::builder(urls);
        match &self.0 {
            Some(trust) => {
                builder.tls(Tls::default().trusting(trust.pem.clone())).token(token(ROOT))
            }
            None => builder,
        }
    }

    /// For gRPC stubs, with no token. It connects at its first call.
    pub fn channel(&self, address: &str) -> Channel {
        let tls = self.0.as_ref().map(|trust| trust.grpc.clone());
        Dialer { tls, ..Dialer::default() }.channel(address).unwrap()
    }

    pub fn bearer(&self, role: &str) -> Bearer {
        self.token(role).map(|token| Bearer::new(move || token.clone())).unwrap_or_default()
    }

    pub fn http_port(&self) -> u16 {
        if self.0.is_some() { 8443 } else { 8080 }
    }

    pub async fn connect_to_http(&self, ip: Ipv4Addr) -> io::Result<HttpStream> {
        let stream = TcpStream::connect((ip, self.http_port())).await?;
        stream.set_nodelay(true)?;
        Ok(match &self.0 {
            Some(trust) => Either::Right(trust.http.connect(ServerName::from(ip), stream).await?),
            None => Either::Left(stream),
        })
    }

    pub fn pulsar_url(&self, ips: impl IntoIterator<Item = Ipv4Addr>) -> String {
        let (scheme, port) = if self.0.is_some() { ("pulsar+ssl", 6651) } else { ("pulsar", 6650) };
        let addresses = Vec::from_iter(ips.into_iter().map(|ip| format!("{ip}:{port}")));
        format!("{scheme}://{}", addresses.join(","))
    }

    /// Lets a program with one of Pulsar's clients in as [`APP`].
    pub fn admit(&self, program: &mut Command) {
        match &self.0 {
            Some(trust) => program.env("CA_FILE", &trust.file).env("APP_TOKEN", token(APP)),
            None => program.env_remove("CA_FILE").env_remove("APP_TOKEN"),
        };
    }

    /// What another cluster needs in order to send copies to these addresses.
    pub fn for_peers(&self, grpc_url: String) -> ClusterData {
        let Some(trust) = &self.0 else { return build!(ClusterData { grpc_url }) };
        build!(ClusterData {
            grpc_url,
            broker_client_tls_enabled: true,
            trusted_certificates: trust.pem.clone(),
            authentication_plugin: "org.apache.pulsar.client.impl.auth.AuthenticationToken".into(),
            authentication_parameters: format!("token:{}", token(COURIER)),
        })
    }
}
