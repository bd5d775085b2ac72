//! How another cluster is reached: its URLs, whom to trust, and this cluster's credentials there.

mod credentials;
mod rest;

use std::path::Path;
use std::sync::Arc;

use credentials::{Credentials, KeyPair};
use geminga_proto::transport::{Bearer, Dialer, split_address};
use geminga_proto::v1::ClusterData;
use geminga_proto::{Error, Result, tls};
use geminga_raft::blocking;
pub use rest::{Rest, encoded};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tonic::transport::{ClientTlsConfig, Identity};

use crate::auth::read_file;

const MAX_BYTES: usize = 64 << 10;
const MAX_HOSTS: usize = 64;

/// The hosts of one URL, each as `HOST:PORT`.
#[derive(Clone, Debug, PartialEq)]
pub struct Hosts {
    pub addresses: Vec<String>,
    pub has_tls: bool,
}

#[derive(Clone, Copy)]
struct Scheme {
    prefix: &'static str,
    has_tls: bool,
    usual_port: u16,
}

/// The one without TLS comes first.
type Schemes = [Scheme; 2];
const HTTP: Schemes = [
    Scheme { prefix: "http://", has_tls: false, usual_port: 80 },
    Scheme { prefix: "https://", has_tls: true, usual_port: 443 },
];
const PULSAR: Schemes = [
    Scheme { prefix: "pulsar://", has_tls: false, usual_port: 6650 },
    Scheme { prefix: "pulsar+ssl://", has_tls: true, usual_port: 6651 },
];

impl Hosts {
    fn parse(url: &str, schemes: Schemes) -> Result<Self> {
        let [plain, secure] = schemes.map(|it| it.prefix);
        // The URL is not quoted, as it may hold a password.
        let invalid = || {
            Error::invalid(format!("expected a URL such as {plain}HOST:PORT or {secure}HOST:PORT"))
        };
        let found =
            schemes.into_iter().find_map(|it| Some((url.trim().strip_prefix(it.prefix)?, it)));
        let (hosts, Scheme { prefix, has_tls, usual_port }) = found.ok_or_else(invalid)?;
        let address = |host: &str| {
            let host = host.trim().trim_start_matches(prefix).trim_end_matches('/');
            [host.to_owned(), format!("{host}:{usual_port}")]
                .into_iter()
                .find(|it| split_address(it).is_ok())
        };
        let addresses: Option<Vec<_>> = hosts.split(',').map(address).collect();
        Ok(Self {
            addresses: addresses.filter(|it| it.len() <= MAX_HOSTS).ok_or_else(invalid)?,
            has_tls,
        })
    }

    pub fn of_pulsar(url: &str) -> Result<Self> {
        Self::parse(url, PULSAR)
    }

    /// Parses the `secure` URL or, if that is empty, the `plain` one.
    fn choose(
        [plain, secure]: [&str; 2],
        schemes: Schemes,
        needs_tls: bool,
    ) -> Result<Option<Self>> {
        let url = [secure, plain].into_iter().find(|it| !it.is_empty());
        match url.map(|url| Self::parse(url, schemes)).transpose()? {
            Some(hosts) if needs_tls && !hosts.has_tls => Err(Error::invalid(format!(
                "brokerClientTlsEnabled needs a URL with {}",
                schemes[1].prefix
            ))),
            hosts => Ok(hosts),
        }
    }
}

/// A cluster's description, checked as far as it can be without any I/O.
pub struct Described {
    pub admin: Option<Hosts>,
    pub pulsar: Option<Hosts>,
    pub grpc: Option<Hosts>,
    credentials: Credentials,
}

impl Described {
    pub fn new(data: &ClusterData) -> Result<Self> {
        if prost::Message::encoded_len(data) > MAX_BYTES {
            return Err(Error::invalid(format!(
                "a cluster's description may have {MAX_BYTES} bytes"
            )));
        }
        let needs_tls = data.broker_client_tls_enabled;
        let admin = Hosts::choose([&data.service_url, &data.service_url_tls], HTTP, needs_tls)?;
        let pulsar =
            Hosts::choose([&data.broker_service_url, &data.broker_service_url_tls], PULSAR, false)?;
        let addresses = Vec::from_iter(
            data.grpc_url.split(',').map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()),
        );
        addresses.iter().try_for_each(|it| split_address(it).map(drop))?;
        let has_tls = needs_tls || admin.as_ref().is_some_and(|it| it.has_tls);
        let grpc = (!addresses.is_empty()).then_some(Hosts { addresses, has_tls });
        if admin.is_none() && grpc.is_none() {
            return Err(Error::invalid(
                "a cluster needs a serviceUrl, a serviceUrlTls or a grpcUrl",
            ));
        }
        if !data.trusted_certificates.is_empty() {
            tls::certificates(data.trusted_certificates.as_bytes())?;
        }
        Ok(Self { admin, pulsar, grpc, credentials: Credentials::new(data)? })
    }
}

/// A described cluster, with its files read and its first token fetched.
pub struct Remote {
    pub described: Described,
    pub bearer: Bearer,
    roots: RootCertStore,
    /// In PEM.
    identity: Option<KeyPair<Vec<u8>>>,
}

impl Remote {
    pub async fn new(data: &ClusterData) -> Result<Self> {
        let described = Described::new(data)?;
        let read = async |what: &'static str, path: &str| {
            let path = Path::new(path).to_owned();
            blocking(move || read_file(what, &path)).await
        };
        let trusted =
            match (&*data.trusted_certificates, &*data.broker_client_trust_certs_file_path) {
                ("", "") => None,
                ("", path) => Some(read("brokerClientTrustCertsFilePath", path).await?),
                (pem, _) => Some(pem.into()),
            };
        let identity = match &described.credentials.identity {
            Some(KeyPair { certificate, key }) => Some(KeyPair {
                certificate: read("the certificate", certificate).await?,
                key: read("its key", key).await?,
            }),
            None => None,
        };
        let may_use_tls =
            described.admin.is_some() || described.grpc.as_ref().is_some_and(|it| it.has_tls);
        let roots = match trusted {
            Some(pem) => tls::roots(tls::certificates(&pem)?)?,
            None if may_use_tls => blocking(tls::system_roots).await,
            None => RootCertStore::empty(),
        };
        Ok(Self { bearer: described.credentials.sign_in().await?, described, roots, identity })
    }

    pub fn tls(&self) -> Result<Arc<ClientConfig>> {
        let unfit =
            |error: &dyn std::fmt::Display| Error::invalid(format!("cannot set TLS up: {error}"));
        let builder = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .map_err(|error| unfit(&error))?
            .with_root_certificates(self.roots.clone());
        let Some(KeyPair { certificate, key }) = &self.identity else {
            return Ok(builder.with_no_client_auth().into());
        };
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| unfit(&"expected a private key in PEM"))?;
        Ok(builder
            .with_client_auth_cert(tls::certificates(certificate)?, key)
            .map_err(|error| unfit(&error))?
            .into())
    }

    pub fn dialer(&self, has_tls: bool) -> Dialer {
        let config = || {
            let config = ClientTlsConfig::new().trust_anchors(self.roots.roots.clone());
            match &self.identity {
                Some(it) => config.identity(Identity::from_pem(&it.certificate, &it.key)),
                None => config,
            }
        };
        Dialer { tls: has_tls.then(config), bearer: self.bearer.clone(), ..Dialer::default() }
    }

    /// The name of a method of Pulsar's protocol, and its data as of now.
    pub fn pulsar_credentials(&self) -> Option<(&'static str, Vec<u8>)> {
        self.described.credentials.for_pulsar(&self.bearer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_may_have_several_hosts_and_leave_out_its_port() {
        let hosts = Hosts::parse(" https://a:1, https://b/,[::1] ", HTTP).unwrap();
        assert_eq!(hosts.addresses, ["a:1", "b:443", "[::1]:443"]);
        assert!(hosts.has_tls);
        for url in ["a:1", "pulsar://a", "http://", "http://me:secret@a", "http://a/admin"] {
            let error = Hosts::parse(url, HTTP).unwrap_err().to_string();
            assert!(error.contains("http://HOST:PORT") && !error.contains("secret"), "{url}");
        }
    }
}
