//! The flags with which every client command reaches the cluster.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use geminga_client::{Client, ClientBuilder, OAuth2, Tls};
use geminga_proto::{Error, Result};
use geminga_raft::blocking;
use serde::Deserialize;

use crate::auth::read_file;

// The heading also takes in any flag that is declared after these, so they are flattened last.
#[derive(Args)]
#[command(next_help_heading = "Connection")]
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
    /// A user of the nodes' auth.basic_file
    #[arg(long, global = true, env = "GEMINGA_USER", value_name = "NAME")]
    user: Option<String>,
    /// That user's password. Other users of this host can see flags, but not the variable or a file
    #[arg(long, global = true, env = "GEMINGA_PASSWORD", hide_env_values = true)]
    password: Option<String>,
    /// A file that holds the password
    #[arg(long, global = true, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Get tokens from an issuer: JSON with issuer_url, client_id, client_secret, and any audience or scope
    #[arg(long, global = true, env = "GEMINGA_OAUTH2_FILE", value_name = "FILE")]
    oauth2_file: Option<PathBuf>,
    /// Trust the certificates in this PEM file for that issuer, instead of the system's
    #[arg(long, global = true, value_name = "FILE")]
    oauth2_ca_file: Option<PathBuf>,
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

/// The key file of Pulsar's clients, which may have other fields too.
#[derive(Deserialize)]
struct KeyFile {
    issuer_url: String,
    client_id: String,
    client_secret: String,
    audience: Option<String>,
    scope: Option<String>,
}

impl Connection {
    pub async fn connect(&self) -> Result<Client> {
        self.connect_with(None).await
    }

    pub async fn connect_with(&self, operation_timeout: Option<Duration>) -> Result<Client> {
        let mut builder = Client::builder(&self.url);
        if let Some(timeout) = operation_timeout {
            builder = builder.operation_timeout(timeout);
        }
        builder = self.with_credentials(builder).await?;
        let mut tls = self.tls.then(Tls::default);
        if let Some(path) = &self.ca_file {
            tls = Some(Tls::default().trusting(read("--ca-file", path).await?));
        }
        if let (Some(certificate), Some(key)) = (&self.cert_file, &self.key_file) {
            let certificate = read("--cert-file", certificate).await?;
            let key = read("--key-file", key).await?;
            tls = Some(tls.unwrap_or_default().with_identity(certificate, key));
        }
        if let Some(tls) = tls {
            builder = builder.tls(tls);
        }
        builder.connect().await
    }

    async fn with_credentials(&self, builder: ClientBuilder) -> Result<ClientBuilder> {
        let token = secret("--token-file", &self.token_file, &self.token).await?;
        let password = secret("--password-file", &self.password_file, &self.password).await?;
        let user = self.user.as_ref().filter(|it| !it.is_empty());
        let basic = match (user, password) {
            (Some(user), Some(password)) => Some((user, password)),
            (None, None) => None,
            _ => {
                return Err(Error::invalid(
                    "--user and a password must be given together; that can be in --password-file or GEMINGA_PASSWORD",
                ));
            }
        };
        match (token, basic, self.oauth2().await?) {
            (None, None, None) => Ok(builder),
            (Some(token), None, None) => Ok(builder.token(token)),
            (None, Some((user, password)), None) => Ok(builder.basic_auth(user, &password)),
            (None, None, Some(oauth2)) => Ok(builder.oauth2(oauth2)),
            _ => Err(Error::invalid(
                "give only one of a token, --user and --oauth2-file, counting their GEMINGA_ variables",
            )),
        }
    }

    async fn oauth2(&self) -> Result<Option<OAuth2>> {
        let Some(path) = &self.oauth2_file else {
            if self.oauth2_ca_file.is_some() {
                return Err(Error::invalid("--oauth2-ca-file needs --oauth2-file"));
            }
            return Ok(None);
        };
        // The error gives only the line, since the parser's own words may quote the secret.
        let key: KeyFile = serde_json::from_slice(&read("--oauth2-file", path).await?).map_err(|error| {
            Error::invalid(format!(
                "--oauth2-file: line {}: expected JSON with the texts issuer_url, client_id and client_secret",
                error.line()
            ))
        })?;
        let mut oauth2 = OAuth2::new(key.issuer_url, key.client_id, key.client_secret);
        if let Some(audience) = key.audience {
            oauth2 = oauth2.audience(audience);
        }
        if let Some(scope) = key.scope {
            oauth2 = oauth2.scope(scope);
        }
        if let Some(path) = &self.oauth2_ca_file {
            oauth2 = oauth2.trusting(read("--oauth2-ca-file", path).await?);
        }
        Ok(Some(oauth2))
    }
}

/// The file's text, or else what a flag or variable has given.
async fn secret(
    flag: &'static str,
    file: &Option<PathBuf>,
    given: &Option<String>,
) -> Result<Option<String>> {
    Ok(read_text(flag, file).await?.or_else(|| given.clone().filter(|it| !it.is_empty())))
}

/// The text of the file that a flag names, if it names one, without its last line ending.
pub async fn read_text(flag: &'static str, file: &Option<PathBuf>) -> Result<Option<String>> {
    let Some(path) = file else { return Ok(None) };
    let text = String::from_utf8(read(flag, path).await?)
        .map_err(|_| Error::invalid(format!("{flag}: it must be saved as UTF-8")))?;
    Ok(Some(text.trim_end_matches(['\r', '\n']).to_owned()))
}

pub async fn read(flag: &'static str, path: &Path) -> Result<Vec<u8>> {
    let path = path.to_owned();
    blocking(move || read_file(flag, &path)).await
}
