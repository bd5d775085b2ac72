//! The commands that say in which clusters a namespace or a topic is kept.

use anyhow::Result;
use clap::Subcommand;
use geminga_client::Admin;

use super::shared::ScopeOf;
use crate::cli::output::Format;

#[derive(Subcommand)]
pub enum ReplicationCommand {
    /// Show the clusters that it is kept in. A topic that names none has its namespace's
    Clusters {
        /// The namespace or the topic
        name: String,
    },
    /// Replace the clusters that it is kept in. This one must be among them, and taking one off deletes nothing
    SetClusters {
        /// The namespace or the topic
        name: String,
        /// With none, a topic has its namespace's again
        #[arg(value_name = "CLUSTER[,...]", value_delimiter = ',')]
        clusters: Vec<String>,
    },
}

impl ReplicationCommand {
    pub async fn run(self, admin: &Admin, format: Format, scope: ScopeOf) -> Result<()> {
        match self {
            Self::Clusters { name } => {
                format.print_names("CLUSTER", admin.replication_clusters(scope(&name)).await?).await
            }
            Self::SetClusters { name, clusters } => {
                Ok(admin.set_replication_clusters(scope(&name), &clusters).await?)
            }
        }
    }
}
