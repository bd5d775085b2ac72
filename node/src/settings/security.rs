//! The settings for TLS, authentication and auditing. They name secrets' files, and hold none.

use std::path::PathBuf;
use std::time::Duration;

use geminga_proto::issuer::is_https;
use geminga_proto::{Error, Result};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Security {
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub client_ca_file: Option<PathBuf>,
    pub allow_plaintext: bool,
    pub token_secret_file: Option<PathBuf>,
    pub token_public_key_file: Option<PathBuf>,
    pub basic_file: Option<PathBuf>,
    pub oidc: Oidc,
    pub super_user_roles: Vec<String>,
    pub audit_roles: Vec<String>,
    pub replication_roles: Vec<String>,
    pub anonymous_role: Option<String>,
    pub audit: Auditing,
    pub cluster_secret_file: Option<PathBuf>,
    pub cluster_ca_file: Option<PathBuf>,
    pub has_public_metrics: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Oidc {
    pub issuers: Vec<String>,
    pub audiences: Vec<String>,
    pub role_claim: String,
    pub leeway: Duration,
    pub refresh: Duration,
    pub requires_https: bool,
    pub ca_file: Option<PathBuf>,
}

impl Default for Oidc {
    fn default() -> Self {
        Self {
            issuers: Vec::new(),
            audiences: Vec::new(),
            role_claim: "sub".into(),
            leeway: Duration::ZERO,
            refresh: Duration::from_secs(300),
            requires_https: true,
            ca_file: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Auditing {
    pub enabled: Option<bool>,
    pub retention_seconds: u64,
    pub retention_bytes: u64,
}

impl Default for Auditing {
    fn default() -> Self {
        Self { enabled: None, retention_seconds: 90 * 24 * 3600, retention_bytes: 10 << 30 }
    }
}

impl Security {
    pub fn has_tls(&self) -> bool {
        self.cert_file.is_some()
    }

    pub fn has_plaintext(&self) -> bool {
        !self.has_tls() || self.allow_plaintext
    }

    pub fn has_token_keys(&self) -> bool {
        self.token_secret_file.is_some() || self.token_public_key_file.is_some()
    }

    pub fn has_issuers(&self) -> bool {
        !self.oidc.issuers.is_empty()
    }

    pub fn audits(&self) -> bool {
        self.audit.enabled.unwrap_or(self.authenticates())
    }

    pub fn authenticates(&self) -> bool {
        self.has_token_keys()
            || self.has_issuers()
            || self.basic_file.is_some()
            || self.client_ca_file.is_some()
    }

    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        let files = [
            &self.cert_file,
            &self.key_file,
            &self.ca_file,
            &self.client_ca_file,
            &self.token_secret_file,
            &self.token_public_key_file,
            &self.basic_file,
            &self.oidc.ca_file,
            &self.cluster_secret_file,
            &self.cluster_ca_file,
        ];
        files.into_iter().flatten()
    }

    pub fn proves_membership(&self) -> bool {
        self.cluster_secret_file.is_some() || self.cluster_ca_file.is_some()
    }

    /// Refuses settings that would protect less than they seem to.
    pub fn check(&self, is_clustered: bool) -> Result<()> {
        let needs_tls = [&self.ca_file, &self.client_ca_file, &self.cluster_ca_file];
        let has_roles = !self.super_user_roles.is_empty() || self.anonymous_role.is_some();
        let has_further_roles = !self.audit_roles.is_empty() || !self.replication_roles.is_empty();
        let fault = if self.cert_file.is_some() != self.key_file.is_some() {
            "tls.cert_file and tls.key_file must be set together"
        } else if !self.has_tls() && needs_tls.iter().any(|it| it.is_some()) {
            "tls.ca_file, tls.client_ca_file and cluster.ca_file need tls.cert_file"
        } else if self.oidc.issuers.is_empty() != self.oidc.audiences.is_empty() {
            "auth.oidc_issuers and auth.oidc_audiences must be set together, or a token for any other service would do"
        } else if self.oidc.requires_https && !self.oidc.issuers.iter().all(|it| is_https(it)) {
            "auth.oidc_issuers must use HTTPS, unless auth.oidc_require_https is false"
        } else if has_roles && !self.authenticates() {
            "auth.super_user_roles and auth.anonymous_role need authentication: set auth.token_secret_file, auth.token_public_key_file, auth.basic_file, auth.oidc_issuers or tls.client_ca_file"
        } else if has_further_roles && !self.authenticates() {
            "auth.audit_roles and auth.replication_roles need authentication, or everybody has their rights"
        } else if is_clustered && self.authenticates() && !self.proves_membership() {
            "a cluster with authentication needs cluster.secret_file or cluster.ca_file, or anybody could use its peer port"
        } else {
            return Ok(());
        };
        Err(Error::invalid(fault))
    }
}
