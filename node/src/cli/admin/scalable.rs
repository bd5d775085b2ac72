//! `geminga scalable-topics`.

use anyhow::Result;
use clap::Subcommand;
use geminga_client::Admin;
use geminga_client::admin::{ScalableLayout, SegmentInfo};
use geminga_proto::buckets::Buckets;
use geminga_proto::layout::SLOTS;

use super::AdminCommand;
use super::stats::print_stats;
use super::topics::describe_list;
use crate::cli::output::{Format, table};

const BAR_CELLS: u32 = 32;

#[derive(Subcommand)]
pub enum ScalableTopics {
    /// Create a scalable topic; fails if any topic has that name
    Create {
        topic: String,
        /// How many it starts with
        #[arg(long, value_name = "N", default_value_t = 1)]
        segments: u32,
    },
    /// List a namespace's scalable topics
    List {
        #[arg(default_value = "public/default")]
        namespace: String,
    },
    /// Draw a topic's segments over the key space
    #[command(aliases = ["get", "show", "describe"])]
    Layout { topic: String },
    /// Show a topic's rates, size and backlogs
    Stats { topic: String },
    /// Seal a segment, and give each half of its keys to a new one
    Split { topic: String, segment: u64 },
    /// Seal two neighbouring segments, and give their keys to a new one
    Merge { topic: String, first: u64, second: u64 },
    /// Seal a segment, and give its keys to a new one that BUCKETS of Pulsar 5's stream consumers can share
    Rebucket { topic: String, segment: u64, buckets: u32 },
    /// Delete a scalable topic and its messages
    Delete {
        topic: String,
        /// Even if clients are attached
        #[arg(long)]
        force: bool,
    },
    /// Make a regular topic scalable, for good
    #[command(visible_alias = "migrate")]
    MigrateToScalable {
        topic: String,
        /// Disconnect the clients that cannot carry on, rather than fail
        #[arg(long)]
        force: bool,
    },
}

impl AdminCommand for ScalableTopics {
    async fn run(self, admin: &Admin, format: Format) -> Result<()> {
        let layout = match self {
            Self::Create { topic, segments } => {
                admin.create_scalable_topic(&topic, segments).await?
            }
            Self::Layout { topic } => admin.scalable_layout(&topic).await?,
            Self::Split { topic, segment } => admin.split_segment(&topic, segment).await?,
            Self::Merge { topic, first, second } => {
                admin.merge_segments(&topic, first, second).await?
            }
            Self::Rebucket { topic, segment, buckets } => {
                admin.rebucket_segment(&topic, segment, buckets).await?
            }
            Self::MigrateToScalable { topic, force } => {
                admin.migrate_to_scalable(&topic, force).await?
            }
            Self::List { namespace } => {
                let mut topics = admin.list_topics(&namespace).await?;
                topics.retain(|topic| topic.name.starts_with("topic://"));
                return format.print(&topics, |topics| describe_list(topics)).await;
            }
            Self::Stats { topic } => {
                // This fails for a regular topic.
                admin.scalable_layout(&topic).await?;
                return print_stats(admin, &topic, format).await;
            }
            Self::Delete { topic, force } => {
                // This fails for a regular topic, which must not be deleted from here.
                admin.scalable_layout(&topic).await?;
                return Ok(admin.delete_topic(&topic, force).await?);
            }
        };
        format.print(&layout, draw).await
    }
}

fn draw(layout: &ScalableLayout) -> String {
    let row = |segment: &SegmentInfo| {
        let cells = segment.first_slot * BAR_CELLS / SLOTS..=segment.last_slot * BAR_CELLS / SLOTS;
        let (state, fill) = if segment.is_active() { ("active", '█') } else { ("sealed", '░') };
        let bar = (0..BAR_CELLS).map(|cell| if cells.contains(&cell) { fill } else { '·' });
        let parents: Vec<_> = layout
            .segments
            .iter()
            .filter(|it| it.is_parent_of(segment))
            .map(|it| it.id.to_string())
            .collect();
        [
            segment.id.to_string(),
            bar.collect(),
            format!("{}-{}", segment.first_slot, segment.last_slot),
            state.to_owned(),
            parents.join(", "),
            Buckets::of(segment).count().to_string(),
        ]
    };
    let origin = layout
        .migrated_from
        .as_ref()
        .map(|it| format!(", migrated from {}", it.topic))
        .unwrap_or_default();
    format!(
        "Epoch {}{origin}\n\n{}",
        layout.epoch,
        table(
            ["SEGMENT", "KEYS", "SLOTS", "STATE", "PARENTS", "BUCKETS"],
            layout.segments.iter().map(row)
        )
    )
}
