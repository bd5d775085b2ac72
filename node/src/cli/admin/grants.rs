//! The commands for grants that namespaces and topics share.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::{Subcommand, ValueEnum};
use geminga_client::Admin;
use geminga_client::admin::Grant;
use geminga_proto::build;

use super::shared::ScopeOf;
use crate::cli::output::{Format, table, yes_or_no};

#[derive(Subcommand)]
pub enum GrantCommand {
    /// Show the grants made here, without what is inherited
    #[command(alias = "grants")]
    Permissions {
        /// The namespace or the topic
        name: String,
    },
    /// Replace what a role may do here
    #[command(alias = "grant")]
    GrantPermission {
        /// The namespace or the topic
        name: String,
        #[arg(long)]
        role: String,
        #[arg(long, required = true, value_delimiter = ',')]
        actions: Vec<Action>,
    },
    /// Take a role's grant away, and detach the clients that relied on it
    #[command(alias = "revoke")]
    RevokePermission {
        /// The namespace or the topic
        name: String,
        #[arg(long)]
        role: String,
    },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Action {
    Produce,
    Consume,
}

impl GrantCommand {
    pub async fn run(self, admin: &Admin, format: Format, scope: ScopeOf) -> Result<()> {
        match self {
            Self::Permissions { name } => {
                format.print(&admin.grants(scope(&name)).await?, describe).await
            }
            Self::GrantPermission { name, role, actions } => {
                let grant = build!(Grant {
                    produce: actions.contains(&Action::Produce),
                    consume: actions.contains(&Action::Consume)
                });
                Ok(admin.grant(scope(&name), &role, grant).await?)
            }
            Self::RevokePermission { name, role } => Ok(admin.revoke(scope(&name), &role).await?),
        }
    }
}

fn describe(grants: &BTreeMap<String, Grant>) -> String {
    let rows = grants
        .iter()
        .map(|(role, it)| [role.clone(), yes_or_no(it.produce), yes_or_no(it.consume)]);
    table(["ROLE", "PRODUCE", "CONSUME"], rows)
}
