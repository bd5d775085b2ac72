//! The commands that `geminga namespaces` and `geminga topics` both have.

use anyhow::Result;
use clap::Subcommand;
use geminga_client::Admin;
use geminga_client::admin::Scope;

use super::grants::GrantCommand;
use super::policies::PolicyCommand;
use super::properties::PropertyCommand;
use super::replication::ReplicationCommand;
use crate::cli::output::Format;

/// Says whether the name that a command was given is a namespace's or a topic's.
pub type ScopeOf = fn(&str) -> Scope<'_>;

#[derive(Subcommand)]
pub enum SharedCommand {
    #[command(flatten)]
    Properties(PropertyCommand),
    #[command(flatten)]
    Policies(PolicyCommand),
    #[command(flatten)]
    Grants(GrantCommand),
    #[command(flatten)]
    Replication(ReplicationCommand),
}

impl SharedCommand {
    pub async fn run(self, admin: &Admin, format: Format, scope: ScopeOf) -> Result<()> {
        match self {
            Self::Properties(command) => command.run(admin, format, scope).await,
            Self::Policies(command) => command.run(admin, format, scope).await,
            Self::Grants(command) => command.run(admin, format, scope).await,
            Self::Replication(command) => command.run(admin, format, scope).await,
        }
    }
}
