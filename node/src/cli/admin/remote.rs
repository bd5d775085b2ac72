//! The flags that say how this cluster's nodes reach another cluster.

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::{ArgGroup, Args};
use geminga_client::admin::ClusterData;
use geminga_proto::{Error, Result, build};
use serde_json::{Value, json};

use crate::cli::connection::{read, read_text};

#[derive(Args)]
#[command(group = ArgGroup::new("remote_proof").args(["remote_token_file", "remote_user", "remote_oauth2_file"]))]
pub struct RemoteFlags {
    /// Its admin API, as http://HOST:PORT or https://HOST:PORT. Several hosts are separated by commas
    #[arg(long, value_name = "URL")]
    service_url: String,
    /// A file that holds the token to show there
    #[arg(long, value_name = "FILE")]
    remote_token_file: Option<PathBuf>,
    /// The user to sign in as there
    #[arg(long, value_name = "NAME", requires = "remote_password_file")]
    remote_user: Option<String>,
    /// A file that holds that user's password
    #[arg(long, value_name = "FILE", requires = "remote_user")]
    remote_password_file: Option<PathBuf>,
    /// Get tokens for it from an issuer: JSON with issuer_url, client_id, client_secret, and any audience or scope
    #[arg(long, value_name = "FILE")]
    remote_oauth2_file: Option<PathBuf>,
    /// Trust the certificates in this PEM file for it, instead of the system's
    #[arg(long, value_name = "FILE")]
    remote_ca_file: Option<PathBuf>,
    /// The certificate to show there, as a path on every node
    #[arg(long, value_name = "PATH", requires = "remote_key_path")]
    remote_cert_path: Option<String>,
    /// That certificate's private key, as a path on every node
    #[arg(long, value_name = "PATH", requires = "remote_cert_path")]
    remote_key_path: Option<String>,
}

impl RemoteFlags {
    pub async fn into_cluster_data(self) -> Result<ClusterData> {
        let (plugin, parameters) = self.authentication().await?.unzip();
        let mut data = build!(ClusterData {
            authentication_plugin: plugin
                .map(|it| format!("org.apache.pulsar.client.impl.auth.{it}"))
                .unwrap_or_default(),
            authentication_parameters: parameters.map(|it| it.to_string()).unwrap_or_default(),
            trusted_certificates: read_text("--remote-ca-file", &self.remote_ca_file)
                .await?
                .unwrap_or_default(),
            broker_client_certificate_file_path: self.remote_cert_path.unwrap_or_default(),
            broker_client_key_file_path: self.remote_key_path.unwrap_or_default(),
        });
        if self.service_url.trim_start().starts_with("https://") {
            data.service_url_tls = self.service_url;
        } else {
            data.service_url = self.service_url;
        }
        Ok(data)
    }

    /// The credentials, as the name of one of Pulsar's plugins and its parameters.
    async fn authentication(&self) -> Result<Option<(&'static str, Value)>> {
        if let Some(token) = read_text("--remote-token-file", &self.remote_token_file).await? {
            return Ok(Some(("AuthenticationToken", json!({ "token": token.trim() }))));
        }
        if let Some(password) =
            read_text("--remote-password-file", &self.remote_password_file).await?
        {
            return Ok(Some((
                "AuthenticationBasic",
                json!({ "userId": self.remote_user, "password": password }),
            )));
        }
        let Some(path) = &self.remote_oauth2_file else { return Ok(None) };
        let key: Value = serde_json::from_slice(&read("--remote-oauth2-file", path).await?)
            .map_err(|error| {
                Error::invalid(format!(
                    "--remote-oauth2-file: line {}: expected JSON",
                    error.line()
                ))
            })?;
        let text = |name: &str| key[name].as_str().unwrap_or_default();
        let own = json!({ "client_id": text("client_id"), "client_secret": text("client_secret") });
        let private_key =
            format!("data:application/json;base64,{}", STANDARD.encode(own.to_string()));
        let parameters = json!({
            "issuerUrl": text("issuer_url"),
            "audience": text("audience"),
            "scope": text("scope"),
            "privateKey": private_key,
        });
        Ok(Some(("oauth2.AuthenticationOAuth2", parameters)))
    }
}
