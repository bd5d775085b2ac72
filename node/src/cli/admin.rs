//! `geminga topics` and `geminga cluster`.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};
use geminga_client::{ClusterStatus, TopicInfo};

use super::Connection;
use super::output::{Format, table};

/// A group of admin commands, with the flags that they share.
#[derive(Args)]
pub struct Scoped<C: Subcommand> {
    #[command(subcommand)]
    command: C,
    #[command(flatten)]
    connection: Connection,
    #[arg(long, global = true, value_enum, default_value_t)]
    format: Format,
}

#[derive(Subcommand)]
pub enum Topics {
    /// Create a topic; fails if it exists
    Create { topic: String },
    /// List a namespace's topics
    List {
        #[arg(default_value = "public/default")]
        namespace: String,
    },
    /// Show a topic's owner, subscriptions and ledgers
    Describe { topic: String },
    /// Close a topic on its owner; its clients reconnect by themselves
    Unload { topic: String },
    /// Set how long a topic keeps messages that every subscription has acked
    SetRetention {
        topic: String,
        /// Leave out to follow the retention.seconds setting again
        seconds: Option<u64>,
    },
}

#[derive(Subcommand)]
pub enum Cluster {
    /// Show the nodes, and which of them leads Raft
    Status,
}

impl Scoped<Topics> {
    pub async fn run(self) -> Result<()> {
        let admin = self.connection.connect().await?.admin();
        match self.command {
            Topics::Create { topic } => Ok(admin.create_topic(&topic).await?),
            Topics::Unload { topic } => Ok(admin.unload_topic(&topic).await?),
            Topics::SetRetention { topic, seconds } => {
                Ok(admin.set_retention(&topic, seconds.map(Duration::from_secs)).await?)
            }
            Topics::Describe { topic } => {
                self.format.print(&admin.topic(&topic).await?, describe_topic).await
            }
            Topics::List { namespace } => {
                let list = |topics: &Vec<String>| {
                    table(["TOPIC"], topics.iter().map(|name| [name.clone()]))
                };
                self.format.print(&admin.list_topics(&namespace).await?, list).await
            }
        }
    }
}

impl Scoped<Cluster> {
    pub async fn run(self) -> Result<()> {
        let Cluster::Status = self.command;
        let status = self.connection.connect().await?.admin().cluster_status().await?;
        self.format.print(&status, describe_cluster).await
    }
}

fn describe_topic(topic: &TopicInfo) -> String {
    let retention =
        topic.retention_seconds.map_or("default".to_owned(), |seconds| format!("{seconds} s"));
    let rows = topic.segments.iter().map(|segment| {
        [
            segment.id.to_string(),
            segment.owner.map_or("-".to_owned(), |node| format!("node {node}")),
            segment.ledgers.len().to_string(),
            segment.subscriptions.join(", "),
        ]
    });
    let segments = table(["SEGMENT", "OWNER", "LEDGERS", "SUBSCRIPTIONS"], rows);
    format!("{} (retention: {retention})\n\n{segments}", topic.name)
}

fn describe_cluster(status: &ClusterStatus) -> String {
    let rows = status.nodes.iter().map(|node| {
        let role = match status.leader {
            Some(leader) if leader == node.id => "leader",
            Some(_) => "follower",
            None => "-",
        };
        [
            node.id.to_string(),
            if node.live { "live" } else { "down" }.to_owned(),
            role.to_owned(),
            node.grpc_address.clone().unwrap_or_else(|| "-".to_owned()),
            node.peer_address.clone(),
        ]
    });
    let nodes = table(["NODE", "STATE", "RAFT", "GRPC", "PEER"], rows);
    let warning = match status.leader {
        Some(_) => "",
        None => "\nThat node is not in touch with a Raft leader, so this may be out of date.",
    };
    format!(
        "Cluster {}, as node {} sees it.{warning}\n\n{nodes}",
        status.cluster_id, status.answered_by
    )
}
