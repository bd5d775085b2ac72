//! The node's certificate, and whom it trusts.

use std::path::PathBuf;
use std::sync::Arc;

use geminga_proto::{Error, Result, check_label, tls};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{ClientConfig, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tonic::transport::{ClientTlsConfig, Identity};

use super::version_1::AlsoVersion1;
use crate::auth::read_file;
use crate::settings::Security;

pub struct Tls {
    pub pulsar_and_http: TlsAcceptor,
    pub grpc: TlsAcceptor,
    pub peer: TlsAcceptor,
    /// For other nodes' client ports, where a certificate would be taken for the caller's.
    pub to_grpc: ClientTlsConfig,
    pub to_pulsar: TlsConnector,
    pub to_peer: ClientTlsConfig,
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
        let to_grpc = ClientTlsConfig::new().trust_anchors(roots.roots.clone());
        let dialling = ClientConfig::builder_with_provider(default_provider().into());
        Ok(Some(Self {
            pulsar_and_http: acceptor(clients.clone(), &[])?,
            grpc: acceptor(clients, &[b"h2"])?,
            peer: acceptor(verifier(members, true)?, &[b"h2"])?,
            to_pulsar: Arc::new(
                dialling
                    .with_safe_default_protocol_versions()
                    .map_err(invalid)?
                    .with_root_certificates(roots)
                    .with_no_client_auth(),
            )
            .into(),
            to_peer: to_grpc.clone().identity(Identity::from_pem(cert_pem, key_pem)),
            to_grpc,
        }))
    }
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
