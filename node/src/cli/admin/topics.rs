//! `geminga topics`.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Subcommand;
use geminga_client::Admin;
use geminga_client::admin::{Scope, Topic, TopicStats, TopicSummary};

use super::AdminCommand;
use super::policies::PolicyCommand;
use super::subscriptions::describe_subscriptions;
use crate::cli::output::{Format, table};

#[derive(Subcommand)]
pub enum Topics {
    /// Create a topic; fails if it exists
    Create {
        topic: String,
        /// 0 is a plain topic
        #[arg(long, value_name = "N", default_value_t = 0)]
        partitions: u32,
    },
    /// List a namespace's topics
    List {
        #[arg(default_value = "public/default")]
        namespace: String,
    },
    /// Show a topic's owners, subscriptions and ledgers, without loading it
    Describe { topic: String },
    /// Show a topic's rates, size and backlogs
    Stats { topic: String },
    /// Raise a partitioned topic's number of partitions; keys then map to other partitions
    Grow { topic: String, partitions: u32 },
    /// Close a topic on its owners; its clients reconnect by themselves
    Unload { topic: String },
    /// Refuse all further messages, for good
    Terminate { topic: String },
    /// Keep only each key's latest message for compacted reads, and wait until that is done
    Compact { topic: String },
    /// Delete a topic and its messages
    Delete {
        topic: String,
        /// Even if clients are attached
        #[arg(long)]
        force: bool,
    },
    #[command(flatten)]
    Policies(PolicyCommand),
}

impl AdminCommand for Topics {
    async fn run(self, admin: &Admin, format: Format) -> Result<()> {
        match self {
            Self::Create { topic, partitions } => {
                Ok(admin.create_partitioned_topic(&topic, partitions).await?)
            }
            Self::List { namespace } => {
                let row = |topic: &TopicSummary| [topic.name.clone(), topic.partitions.to_string()];
                let list = |topics: &Vec<_>| table(["TOPIC", "PARTITIONS"], topics.iter().map(row));
                format.print(&admin.list_topics(&namespace).await?, list).await
            }
            Self::Describe { topic } => {
                format.print(&admin.topic(&topic).await?, describe_topic).await
            }
            Self::Stats { topic } => {
                format.print(&admin.stats(&topic).await?, describe_stats).await
            }
            Self::Grow { topic, partitions } => Ok(admin.grow_topic(&topic, partitions).await?),
            Self::Unload { topic } => Ok(admin.unload_topic(&topic).await?),
            Self::Terminate { topic } => Ok(admin.terminate_topic(&topic).await.map(drop)?),
            Self::Compact { topic } => compact(admin, &topic).await,
            Self::Delete { topic, force } => Ok(admin.delete_topic(&topic, force).await?),
            Self::Policies(command) => command.run(admin, format, |name| Scope::Topic(name)).await,
        }
    }
}

async fn compact(admin: &Admin, topic: &str) -> Result<()> {
    admin.compact_topic(topic).await?;
    loop {
        let status = admin.compaction_status(topic).await?;
        if status.status != "RUNNING" {
            ensure!(
                status.status == "SUCCESS",
                "the compaction did not finish: {}",
                status.last_error
            );
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

fn describe_topic(topic: &Topic) -> String {
    let rows = topic.segments.iter().map(|segment| {
        let owner = segment.owner.map_or("-".to_owned(), |node| format!("node {node}"));
        [
            segment.id.to_string(),
            owner,
            segment.ledgers.len().to_string(),
            segment.subscriptions.join(", "),
        ]
    });
    format!("{}\n\n{}", topic.name, table(["SEGMENT", "OWNER", "LEDGERS", "SUBSCRIPTIONS"], rows))
}

fn describe_stats(stats: &TopicStats) -> String {
    let [rate_in, rate_out] =
        [stats.msg_rate_in, stats.msg_rate_out].map(|rate| format!("{rate:.1}"));
    let row = [
        rate_in,
        rate_out,
        stats.storage_size.to_string(),
        stats.backlog_size.to_string(),
        stats.publishers.len().to_string(),
    ];
    let totals = table(["IN/S", "OUT/S", "STORED BYTES", "BACKLOG BYTES", "PRODUCERS"], [row]);
    format!("{totals}\n\n{}", describe_subscriptions(&stats.subscriptions))
}
