//! The commands for grants that namespaces and topics share.

use anyhow::Result;
use clap::{Subcommand, ValueEnum};
use geminga_client::Admin;
use geminga_client::admin::{Grant, Scope};
use geminga_proto::build;

use crate::cli::output::{Format, table};

#[derive(Subcommand)]
pub enum GrantCommand {
    /// Show the grants made here, without what is inherited
    Permissions { name: String },
    /// Set what a role may do here
    GrantPermission {
        name: String,
        #[arg(long)]
        role: String,
        #[arg(long, required = true, value_delimiter = ',')]
        actions: Vec<Action>,
    },
    /// Take a role's grant away, and detach the clients that relied on it
    RevokePermission {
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
    pub async fn run(
        self,
        admin: &Admin,
        format: Format,
        scope: fn(&str) -> Scope<'_>,
    ) -> Result<()> {
        match self {
            Self::Permissions { name } => {
                let mark = |is_allowed| if is_allowed { "yes" } else { "no" }.to_owned();
                let row = |(role, it): (&String, &Grant)| {
                    [role.clone(), mark(it.produce), mark(it.consume)]
                };
                let grants = admin.grants(scope(&name)).await?;
                format
                    .print(&grants, |grants| {
                        table(["ROLE", "PRODUCE", "CONSUME"], grants.iter().map(row))
                    })
                    .await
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
