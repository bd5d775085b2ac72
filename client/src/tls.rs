//! The client's side of TLS.

use geminga_proto::{Error, Result, tls};
use rustls::RootCertStore;
use tonic::transport::{ClientTlsConfig, Identity};

/// How to connect by TLS. The default trusts the system's authorities, and shows no certificate.
#[derive(Clone, Default)]
pub struct Tls {
    authorities: Option<Vec<u8>>,
    identity: Option<Identity>,
}

impl Tls {
    /// Trusts these certificates, in PEM, instead of the system's.
    pub fn trusting(mut self, authorities: impl Into<Vec<u8>>) -> Self {
        self.authorities = Some(authorities.into());
        self
    }

    /// Shows the nodes a certificate, whose common name is then the client's role. The certificate
    /// and its key are both in PEM.
    pub fn with_identity(mut self, certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        self.identity = Some(Identity::from_pem(certificate, key));
        self
    }

    pub(crate) async fn load(self) -> Result<ClientTlsConfig> {
        let config = ClientTlsConfig::new().trust_anchors(self.roots().await?.roots);
        Ok(self.identity.into_iter().fold(config, ClientTlsConfig::identity))
    }

    pub(crate) async fn roots(&self) -> Result<RootCertStore> {
        match &self.authorities {
            Some(pem) => tls::roots(tls::certificates(pem)?),
            None => (tokio::task::spawn_blocking(tls::system_roots).await)
                .map_err(|error| Error::internal(error.to_string())),
        }
    }
}
