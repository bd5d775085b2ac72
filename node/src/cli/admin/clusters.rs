//! `geminga clusters`, and the commands that say where a namespace or a topic is replicated.

use anyhow::Result;
use clap::{Args, Subcommand};
use geminga_client::Admin;
use geminga_client::admin::cluster_list::Peer;
use geminga_client::admin::{ClusterData, ClusterList, Scope};

use super::lag::age;
use super::remote::RemoteFlags;
use super::{AdminCommand, print_names};
use crate::cli::output::{Format, table};

#[derive(Args)]
pub struct Described {
    /// Its own cluster.name
    cluster: String,
    #[command(flatten)]
    remote: RemoteFlags,
    /// Its nodes' gRPC addresses, if those that it advertises cannot be reached from here
    #[arg(long, value_name = "HOST:PORT[,...]")]
    grpc_url: Option<String>,
}

#[derive(Subcommand)]
pub enum Clusters {
    /// Show each peer, with its link's state, lag and last error
    List,
    /// Add another Geminga cluster as a peer
    Create(Described),
    /// Replace a peer's URLs and credentials
    Update(Described),
    /// Forget a peer that no namespace is replicated to
    Delete { cluster: String },
}

impl Described {
    async fn into_parts(self) -> Result<(String, ClusterData)> {
        let mut data = self.remote.describe().await?;
        data.grpc_url = self.grpc_url.unwrap_or_default();
        Ok((self.cluster, data))
    }
}

impl AdminCommand for Clusters {
    async fn run(self, admin: &Admin, format: Format) -> Result<()> {
        match self {
            Self::List => format.print(&admin.clusters().await?, describe).await,
            Self::Create(described) => {
                let (cluster, data) = described.into_parts().await?;
                Ok(admin.create_cluster(&cluster, data).await?)
            }
            Self::Update(described) => {
                let (cluster, data) = described.into_parts().await?;
                Ok(admin.update_cluster(&cluster, data).await?)
            }
            Self::Delete { cluster } => Ok(admin.delete_cluster(&cluster).await?),
        }
    }
}

fn describe(list: &ClusterList) -> String {
    let row = |it: &Peer| {
        let state = match (it.connected, it.failing_topics) {
            (false, _) => "down".to_owned(),
            (true, 0) => "up".to_owned(),
            (true, count) => format!("up, {count} failing"),
        };
        let (rate, lag) = (format!("{:.1}", it.msg_rate_out), age(it.delay_seconds));
        [
            it.name.clone(),
            state,
            it.backlog.to_string(),
            lag,
            rate,
            it.dropped.to_string(),
            it.last_error.clone(),
        ]
    };
    let peers = table(
        ["PEER", "STATE", "BACKLOG", "LAG", "OUT/S", "DROPPED", "LAST ERROR"],
        list.peers.iter().map(row),
    );
    let warning = if list.is_partial { " Some node did not answer in time." } else { "" };
    format!("This is cluster {}.{warning}\n\n{peers}", list.name)
}

#[derive(Subcommand)]
pub enum ReplicationCommand {
    /// Show the clusters that it is kept in. A topic that names none has its namespace's
    Clusters { name: String },
    /// Say which clusters it is kept in, with this one. Taking one off deletes nothing
    SetClusters {
        name: String,
        /// With none, a topic has its namespace's again
        #[arg(value_name = "CLUSTER[,...]", value_delimiter = ',')]
        clusters: Vec<String>,
    },
}

impl ReplicationCommand {
    pub async fn run(
        self,
        admin: &Admin,
        format: Format,
        scope: fn(&str) -> Scope<'_>,
    ) -> Result<()> {
        match self {
            Self::Clusters { name } => {
                print_names(format, "CLUSTER", admin.replication_clusters(scope(&name)).await?)
                    .await
            }
            Self::SetClusters { name, clusters } => {
                Ok(admin.set_replication_clusters(scope(&name), &clusters).await?)
            }
        }
    }
}
