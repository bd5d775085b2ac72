//! The node's certificate, and whom it trusts.

use std::path::PathBuf;
use std::sync::Arc;

use geminga_proto::{Error, Result, check_label, tls};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::version_1::AlsoVersion1;
use crate::auth::read_file;
use crate::settings::Security;

pub struct Tls {
    pub pulsar_and_http: TlsAcceptor,
    pub grpc: TlsAcceptor,
    pub peer: TlsAcceptor,
    /// For other nodes' client ports, where a certificate would be taken for the caller's.
    pub to_grpc: TlsConnector,
    pub to_pulsar: TlsConnector,
    pub to_peer: TlsConnector,
    chain: Vec<CertificateDer<'static>>,
    /// How nodes judge each other's certificates: when they dial, and at the peer port.
    roots: Arc<RootCertStore>,
    members: Arc<dyn ClientCertVerifier>,
}

impl Tls {
    /// Blocks.
    pub fn load(settings: &Security) -> Result<Option<Self>> {
        let (Some(cert_file), Some(key_file)) = (&settings.cert_file, &settings.key_file) else {
            return Ok(None);
        };
        let (cert_pem, key_pem) =
            (read_file("tls.cert_file", cert_file)?, read_file("tls.key_file", key_file)?);
        let chain = tls::certificates(&cert_pem).map_err(|error| error.context("tls.cert_file"))?;
        let key = PrivateKeyDer::from_pem_slice(&key_pem).map_err(|_| {
            Error::invalid("tls.key_file: expected a private key in PEM, without a password")
        })?;
        let clients = authorities("tls.client_ca_file", &settings.client_ca_file)?;
        let members = authorities("cluster.ca_file", &settings.cluster_ca_file)?;
        if members.iter().any(|it| clients.contains(it)) {
            return Err(Error::invalid(
                "cluster.ca_file and tls.client_ca_file share an authority, so any client could pose as a node",
            ));
        }
        let clients: Arc<dyn ClientCertVerifier> =
            Arc::new(AlsoVersion1::new(verifier(clients.clone(), false)?, clients));
        let acceptor = |verifier, protocols: &[&[u8]]| {
            let config = ServerConfig::builder_with_provider(default_provider().into())
                .with_safe_default_protocol_versions()
                .map_err(invalid)?
                .with_client_cert_verifier(verifier);
            let mut config =
                (config.with_single_cert(chain.clone(), key.clone_key())).map_err(|error| {
                    Error::invalid(format!("tls.key_file does not go with tls.cert_file: {error}"))
                })?;
            config.alpn_protocols = protocols.iter().map(|it| it.to_vec()).collect();
            Ok::<_, Error>(TlsAcceptor::from(Arc::new(config)))
        };
        let mut servers = authorities("tls.ca_file", &settings.ca_file)?;
        servers.extend(members.clone());
        let roots = if servers.is_empty() { tls::system_roots() } else { tls::roots(servers)? };
        let roots = Arc::new(roots);
        let members = verifier(members, true)?;
        let dialling = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .map_err(invalid)?
            .with_root_certificates(roots.clone());
        let anonymous = dialling.clone().with_no_client_auth();
        let for_grpc = |mut config: ClientConfig| {
            config.alpn_protocols = vec![b"h2".to_vec()];
            TlsConnector::from(Arc::new(config))
        };
        Ok(Some(Self {
            pulsar_and_http: acceptor(clients.clone(), &[])?,
            grpc: acceptor(clients, &[b"h2"])?,
            peer: acceptor(members.clone(), &[b"h2"])?,
            to_grpc: for_grpc(anonymous.clone()),
            to_pulsar: Arc::new(anonymous).into(),
            to_peer: for_grpc(dialling.with_client_auth_cert(chain.clone(), key).map_err(invalid)?),
            chain,
            roots,
            members,
        }))
    }

    /// Refuses files that are well formed, but would cut off a node that `old` lets work.
    pub fn check_replaces(&self, old: &Self, hosts: &[String]) -> Result<()> {
        let (_, parsed) = x509_parser::parse_x509_certificate(&self.chain[0]).map_err(invalid)?;
        if parsed.validity().not_after.timestamp() < UnixTime::now().as_secs() as i64 {
            return Err(Error::invalid("tls.cert_file: the certificate has expired"));
        }
        let check = |tls: &Self| hosts.iter().try_for_each(|host| tls.check_as_node(host));
        check(self).or_else(|error| match check(old) {
            Ok(()) => Err(error.context("tls.cert_file: the nodes would refuse the certificate")),
            // Such as a lone node, whose authority only its clients know.
            Err(_) => Ok(()),
        })
    }

    fn check_as_node(&self, host: &str) -> Result<()> {
        let own = &self.chain[0];
        let issuers = &self.chain[1..];
        let now = UnixTime::now();
        WebPkiServerVerifier::builder_with_provider(self.roots.clone(), default_provider().into())
            .build()
            .map_err(invalid)?
            .verify_server_cert(own, issuers, &server_name(host)?, &[], now)
            .map_err(invalid)?;
        if self.members.offer_client_auth() {
            self.members.verify_client_cert(own, issuers, now).map_err(invalid)?;
        }
        Ok(())
    }
}

/// An IPv6 host may have its brackets.
pub fn server_name(host: &str) -> Result<ServerName<'static>> {
    ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(invalid)
}

fn authorities(setting: &str, path: &Option<PathBuf>) -> Result<Vec<CertificateDer<'static>>> {
    let Some(path) = path else { return Ok(Vec::new()) };
    tls::certificates(&read_file(setting, path)?).map_err(|error| error.context(setting))
}

fn verifier(
    authorities: Vec<CertificateDer<'static>>,
    is_required: bool,
) -> Result<Arc<dyn ClientCertVerifier>> {
    if authorities.is_empty() {
        return Ok(WebPkiClientVerifier::no_client_auth());
    }
    let builder = WebPkiClientVerifier::builder_with_provider(
        tls::roots(authorities)?.into(),
        default_provider().into(),
    );
    let builder = if is_required { builder } else { builder.allow_unauthenticated() };
    builder.build().map_err(invalid)
}

fn invalid(error: impl ToString) -> Error {
    Error::invalid(error.to_string())
}

/// `None` unless it has exactly one, which can be a role.
pub fn common_name(certificate: &[u8]) -> Option<Arc<str>> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let mut names = certificate.subject().iter_common_name();
    let name = names.next().filter(|_| names.next().is_none())?.as_str().ok()?;
    check_label("role", name).ok().map(|()| name.into())
}
