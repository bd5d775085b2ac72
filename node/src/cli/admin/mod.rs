//! The admin commands, and what all their groups share.

mod backup;
mod cluster;
mod clusters;
mod grants;
mod import;
mod lag;
mod namespaces;
mod policies;
mod properties;
mod remote;
mod replication;
mod scalable;
mod schemas;
mod shared;
mod stats;
mod subscriptions;
mod tenants;
mod topics;
mod transactions;

use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};
use geminga_client::Admin;

pub use backup::Backups;
pub use cluster::Cluster;
pub use clusters::Clusters;
pub use import::Import;
pub use namespaces::Namespaces;
pub use scalable::ScalableTopics;
pub use schemas::Schemas;
pub use subscriptions::Subscriptions;
pub use tenants::Tenants;
pub use topics::Topics;
pub use transactions::Transactions;

use super::Connection;
use super::output::Format;

/// How often a command that waits for a job asks how far it has come.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub trait AdminCommand: Subcommand {
    /// How long each call may take, for commands that need longer than the SDK's default.
    const OPERATION_TIMEOUT: Option<Duration> = None;

    async fn run(self, admin: &Admin, format: Format) -> Result<()>;
}

/// A group of admin commands, with the flags that they share.
#[derive(Args)]
pub struct Scoped<C: Subcommand> {
    #[command(subcommand)]
    command: C,
    /// How to print the answer, if the command has one
    #[arg(long, global = true, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

impl<C: AdminCommand> Scoped<C> {
    pub async fn run(self) -> Result<()> {
        let client = self.connection.connect_with(C::OPERATION_TIMEOUT).await?;
        self.command.run(&client.admin(), self.format).await
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use crate::cli::Cli;

    fn assert_parses(line: &str) {
        if let Err(error) = Cli::try_parse_from(format!("geminga {line}").split(' ')) {
            panic!("{line}: {error}");
        }
    }

    #[test]
    fn one_thing_is_shown_by_any_of_three_verbs() {
        for group in ["tenants", "topics", "scalable-topics", "schemas", "transactions"] {
            for verb in ["get", "show", "describe"] {
                assert_parses(&format!("{group} {verb} 86016"));
            }
        }
    }

    #[test]
    fn the_words_of_the_sdk_and_of_the_tables_are_understood() {
        assert_parses("namespaces grants a/b");
        assert_parses("namespaces grant a/b --role app --actions produce");
        assert_parses("topics revoke t --role app");
        assert_parses("tokens create --role app --secret-file token.secret");
        assert_parses("consume t --subscription s --type Key_Shared");
        assert_parses("topics offload t --keep-bytes 10GiB");
        assert_parses("perf produce t --size 64KiB --seconds 1m");
    }
}
