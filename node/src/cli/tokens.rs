//! `geminga tokens`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Subcommand;

use super::output;
use crate::auth::Signer;

#[derive(Subcommand)]
pub enum Tokens {
    /// Print a token for a role. It needs no running node
    Create {
        /// The role
        #[arg(long, alias = "role", value_name = "ROLE")]
        subject: String,
        /// The nodes' auth.token_secret_file
        #[arg(long, value_name = "FILE", required_unless_present = "private_key_file")]
        secret_file: Option<PathBuf>,
        /// The key that goes with the nodes' auth.token_public_key_file
        #[arg(long, value_name = "FILE", conflicts_with = "secret_file")]
        private_key_file: Option<PathBuf>,
        /// Such as 90s, 12h or 30d [default: never]
        #[arg(long, value_name = "DURATION", value_parser = crate::settings::parse_duration)]
        expires_in: Option<Duration>,
    },
}

impl Tokens {
    pub async fn run(self) -> Result<()> {
        let Self::Create { subject, secret_file, private_key_file, expires_in } = self;
        let load = move || match private_key_file {
            Some(path) => Signer::with_private_key("--private-key-file", &path),
            None => Signer::with_secret("--secret-file", &secret_file.unwrap_or_default()),
        };
        let token = geminga_raft::blocking(load).await?.sign(&subject, expires_in)?;
        output::write(format!("{token}\n").as_bytes()).await
    }
}
