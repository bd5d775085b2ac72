//! The flags with which every client command reaches the cluster.

use std::path::{Path, PathBuf};

use clap::Args;
use geminga_client::{Client, Tls};
use geminga_proto::{Error, Result};
use geminga_raft::blocking;

use crate::auth::read_file;

#[derive(Args)]
pub struct Connection {
    /// The gRPC addresses of one or more nodes
    #[arg(long, global = true, env = "GEMINGA_URL", value_name = "HOST:PORT[,...]")]
    #[arg(default_value = "127.0.0.1:6660")]
    url: String,
    /// A token. Other users of this host can see flags, but not the variable or a file
    #[arg(long, global = true, env = "GEMINGA_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file that holds the token
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Use TLS, trusting the system's authorities
    #[arg(long, global = true)]
    tls: bool,
    /// Use TLS, trusting the certificates in this PEM file
    #[arg(long, global = true, env = "GEMINGA_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Use TLS, and show this certificate, whose common name is the role
    #[arg(long, global = true, value_name = "FILE", requires = "key_file")]
    cert_file: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, global = true, value_name = "FILE", requires = "cert_file")]
    key_file: Option<PathBuf>,
}

impl Connection {
    pub async fn connect(&self) -> Result<Client> {
        let mut builder = Client::builder(&self.url);
        if let Some(path) = &self.token_file {
            let text = String::from_utf8(read("--token-file", path).await?);
            let text =
                text.map_err(|_| Error::invalid("--token-file: it must be saved as UTF-8"))?;
            builder = builder.token(text);
        } else if let Some(token) = self.token.as_ref().filter(|token| !token.is_empty()) {
            builder = builder.token(token);
        }
        let mut tls = self.tls.then(Tls::default);
        if let Some(path) = &self.ca_file {
            tls = Some(Tls::default().trusting(read("--ca-file", path).await?));
        }
        if let (Some(certificate), Some(key)) = (&self.cert_file, &self.key_file) {
            let (certificate, key) =
                (read("--cert-file", certificate).await?, read("--key-file", key).await?);
            tls = Some(tls.unwrap_or_default().with_identity(certificate, key));
        }
        tls.into_iter().fold(builder, |builder, tls| builder.tls(tls)).connect().await
    }
}

async fn read(flag: &'static str, path: &Path) -> Result<Vec<u8>> {
    let path = path.to_owned();
    blocking(move || read_file(flag, &path)).await
}
