//! `geminga topics`.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Subcommand;
use geminga_client::admin::{Scope, Topic, TopicSummary};
use geminga_client::{Admin, ErrorKind};
use geminga_proto::unix_millis;
use indicatif::{ProgressBar, ProgressFinish};

use super::shared::SharedCommand;
use super::stats::print_stats;
use super::{AdminCommand, POLL_INTERVAL};
use crate::cli::output::{Format, table, yes_or_no};
use crate::cli::values::parse_bytes;

#[derive(Subcommand)]
pub enum Topics {
    /// Create a topic; fails if it exists
    Create {
        topic: String,
        /// With 0, it is a plain topic
        #[arg(long, value_name = "N", default_value_t = 0)]
        partitions: u32,
    },
    /// List a namespace's topics, without loading any
    List {
        #[arg(default_value = "public/default")]
        namespace: String,
        /// Only those with no publish for this long, such as 90m or 7d; if never written, since their creation
        #[arg(long, value_name = "DURATION", value_parser = crate::settings::parse_duration)]
        idle_for: Option<Duration>,
    },
    /// Show a topic's owners, subscriptions and ledgers, without loading it
    #[command(aliases = ["get", "show"])]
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
    /// Move a topic's closed ledgers to the object store, and wait until that is done
    Offload {
        topic: String,
        /// Leave each partition's newest ledgers, up to this size, such as 10GiB
        #[arg(long, value_name = "BYTES", default_value_t = 0, value_parser = parse_bytes::<u64>)]
        keep_bytes: u64,
    },
    /// Delete a topic and its messages
    Delete {
        topic: String,
        /// Even if clients are attached
        #[arg(long)]
        force: bool,
    },
    #[command(flatten)]
    Shared(SharedCommand),
}

impl AdminCommand for Topics {
    async fn run(self, admin: &Admin, format: Format) -> Result<()> {
        match self {
            Self::Create { topic, partitions } => {
                Ok(admin.create_partitioned_topic(&topic, partitions).await?)
            }
            Self::List { namespace, idle_for } => {
                let mut topics = admin.list_topics(&namespace).await?;
                topics.retain(|topic| idle_for.is_none_or(|least| idle_time(topic) >= Some(least)));
                format.print(&topics, |topics| describe_list(topics)).await
            }
            Self::Describe { topic } => {
                format.print(&admin.topic(&topic).await?, describe_topic).await
            }
            Self::Stats { topic } => print_stats(admin, &topic, format).await,
            Self::Grow { topic, partitions } => Ok(admin.grow_topic(&topic, partitions).await?),
            Self::Unload { topic } => Ok(admin.unload_topic(&topic).await?),
            Self::Terminate { topic } => Ok(admin.terminate_topic(&topic).await.map(drop)?),
            Self::Compact { topic } => compact(admin, &topic).await,
            Self::Offload { topic, keep_bytes } => offload(admin, &topic, keep_bytes).await,
            Self::Delete { topic, force } => Ok(admin.delete_topic(&topic, force).await?),
            Self::Shared(command) => command.run(admin, format, |name| Scope::Topic(name)).await,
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
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

async fn offload(admin: &Admin, topic: &str, keep_bytes: u64) -> Result<()> {
    // An offload that is already running may move less than this one, so that is waited for first.
    while let Err(error) = admin.offload_topic(topic, keep_bytes).await {
        if error.kind() != ErrorKind::AlreadyExists {
            return Err(error.into());
        }
        until_offloaded(admin, topic).await?;
    }
    until_offloaded(admin, topic).await
}

async fn until_offloaded(admin: &Admin, topic: &str) -> Result<()> {
    let ledgers = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
    loop {
        let status = admin.offload_status(topic).await?;
        let all = ledgers.length().unwrap_or(0).max(status.ledgers_left);
        ledgers.set_length(all);
        ledgers.set_position(all - status.ledgers_left);
        match status.status.as_str() {
            "RUNNING" => tokio::time::sleep(POLL_INTERVAL).await,
            "ERROR" => {
                bail!("the offload has failed, and will be tried again: {}", status.last_error)
            }
            _ => return Ok(()),
        }
    }
}

fn since(time: u64) -> Duration {
    Duration::from_millis(unix_millis().saturating_sub(time))
}

fn idle_time(topic: &TopicSummary) -> Option<Duration> {
    topic.last_publish_time.map(|time| since(if time == 0 { topic.creation_time } else { time }))
}

/// In whole units of the largest kind that fits.
fn roughly(time: Duration) -> String {
    let mut units = [(86_400, 'd'), (3600, 'h'), (60, 'm')].into_iter();
    let (seconds, unit) = units.find(|&(seconds, _)| time.as_secs() >= seconds).unwrap_or((1, 's'));
    format!("{}{unit}", time.as_secs() / seconds)
}

pub fn describe_list(topics: &[TopicSummary]) -> String {
    let row = |topic: &TopicSummary| {
        let last_publish = match topic.last_publish_time {
            None => "unknown".to_owned(),
            Some(0) => "never".to_owned(),
            Some(time) => format!("{} ago", roughly(since(time))),
        };
        [
            topic.name.clone(),
            topic.partitions.to_string(),
            roughly(since(topic.creation_time)),
            last_publish,
            yes_or_no(topic.loaded),
        ]
    };
    table(["TOPIC", "PARTITIONS", "AGE", "LAST PUBLISH", "LOADED"], topics.iter().map(row))
}

fn describe_topic(topic: &Topic) -> String {
    let rows = topic.segments.iter().map(|segment| {
        let owner = segment.owner.map_or("-".to_owned(), |node| format!("node {node}"));
        [
            segment.id.to_string(),
            owner,
            match segment.ledgers.iter().filter(|it| it.offloaded).count() {
                0 => segment.ledgers.len().to_string(),
                offloaded => format!("{} ({offloaded} offloaded)", segment.ledgers.len()),
            },
            segment.subscriptions.join(", "),
        ]
    });
    format!("{}\n\n{}", topic.name, table(["SEGMENT", "OWNER", "LEDGERS", "SUBSCRIPTIONS"], rows))
}
