//! `geminga clusters`.

use anyhow::Result;
use clap::{Args, Subcommand};
use geminga_client::Admin;
use geminga_client::admin::cluster_list::Peer;
use geminga_client::admin::{ClusterData, ClusterList};

use super::AdminCommand;
use super::remote::RemoteFlags;
use crate::cli::output::{Format, age, table};

#[derive(Args)]
pub struct PeerArgs {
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
    Create(PeerArgs),
    /// Replace a peer's URLs and credentials
    Update(PeerArgs),
    /// Forget a peer that no namespace is replicated to
    Delete { cluster: String },
}

impl PeerArgs {
    async fn into_parts(self) -> Result<(String, ClusterData)> {
        let mut data = self.remote.into_cluster_data().await?;
        data.grpc_url = self.grpc_url.unwrap_or_default();
        Ok((self.cluster, data))
    }
}

impl AdminCommand for Clusters {
    async fn run(self, admin: &Admin, format: Format) -> Result<()> {
        match self {
            Self::List => format.print(&admin.clusters().await?, describe).await,
            Self::Create(peer) => {
                let (cluster, data) = peer.into_parts().await?;
                Ok(admin.create_cluster(&cluster, data).await?)
            }
            Self::Update(peer) => {
                let (cluster, data) = peer.into_parts().await?;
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
        [
            it.name.clone(),
            state,
            it.backlog.to_string(),
            age(it.delay_seconds),
            format!("{:.1}", it.msg_rate_out),
            it.dropped.to_string(),
            it.last_error.clone(),
        ]
    };
    let peers = table(
        ["PEER", "STATE", "BACKLOG", "LAG", "OUT/S", "DROPPED", "LAST ERROR"],
        list.peers.iter().map(row),
    );
    let warning = if list.is_partial { " Some nodes did not answer in time." } else { "" };
    format!("This is cluster {}.{warning}\n\n{peers}", list.name)
}
