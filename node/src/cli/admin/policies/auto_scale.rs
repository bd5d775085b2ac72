//! The flags of the auto-scale policy.

use clap::{ArgGroup, Args};
use geminga_client::admin::policies::AutoScale;
use geminga_proto::build;

use crate::cli::values::{parse_bytes, parse_whole_seconds};

#[derive(Args)]
#[command(group = ArgGroup::new("splits").multiple(true))]
pub struct AutoScaleFlags {
    /// Split a scalable topic's segment above this many messages a second
    #[arg(long, value_name = "RATE", group = "splits")]
    split_above: Option<u64>,
    /// Or above this many bytes a second
    #[arg(long, value_name = "BYTES", group = "splits", value_parser = parse_bytes::<u64>)]
    split_above_bytes: Option<u64>,
    /// Or when it sends its consumers more than this many messages a second
    #[arg(long, value_name = "RATE", group = "splits")]
    split_above_dispatched: Option<u64>,
    /// Or more than this many bytes
    #[arg(long, value_name = "BYTES", group = "splits", value_parser = parse_bytes::<u64>)]
    split_above_dispatched_bytes: Option<u64>,
    /// Merge two neighbours that together get fewer messages than this, and are below every other merge rate [default: never]
    #[arg(long, value_name = "RATE", requires = "splits")]
    merge_below: Option<u64>,
    /// The same in bytes
    #[arg(long, value_name = "BYTES", requires = "splits", value_parser = parse_bytes::<u64>)]
    merge_below_bytes: Option<u64>,
    /// The same in messages sent to consumers
    #[arg(long, value_name = "RATE", requires = "splits")]
    merge_below_dispatched: Option<u64>,
    /// The same in bytes sent to consumers
    #[arg(long, value_name = "BYTES", requires = "splits", value_parser = parse_bytes::<u64>)]
    merge_below_dispatched_bytes: Option<u64>,
    /// The fewest active segments [default: 1]
    #[arg(long, value_name = "N", requires = "splits")]
    min_segments: Option<u32>,
    /// The most [default: 64]
    #[arg(long, value_name = "N", requires = "splits")]
    max_segments: Option<u32>,
    /// The least time between splits or merges [default: 60]
    #[arg(long, value_name = "SECONDS", requires = "splits", value_parser = parse_whole_seconds::<u64>)]
    cooldown_seconds: Option<u64>,
    /// The same before a merge, if that is to differ
    #[arg(long, value_name = "SECONDS", requires = "splits", value_parser = parse_whole_seconds::<u64>)]
    merge_cooldown_seconds: Option<u64>,
    /// How long two neighbours must have been below the merge rates [default: 0]
    #[arg(long, value_name = "SECONDS", requires = "splits", value_parser = parse_whole_seconds::<u64>)]
    merge_window_seconds: Option<u64>,
}

impl AutoScaleFlags {
    pub fn policy(&self) -> Option<AutoScale> {
        // The policy is set only if some rate is given at which to split.
        self.split_above
            .or(self.split_above_bytes)
            .or(self.split_above_dispatched)
            .or(self.split_above_dispatched_bytes)?;
        let other_merge_rate = self
            .merge_below_bytes
            .or(self.merge_below_dispatched)
            .or(self.merge_below_dispatched_bytes);
        // A merge needs every rate to be below its limit. So if only other rates are given, the
        // limit on messages is as high as it may be.
        let highest_merge_below = self.split_above.map_or(u64::MAX, |it| it.saturating_sub(1));
        let default_merge_below = if other_merge_rate.is_some() { highest_merge_below } else { 0 };
        Some(build!(AutoScale {
            min_segments: self.min_segments.unwrap_or(1),
            max_segments: self.max_segments.unwrap_or(64),
            split_above: self.split_above.unwrap_or(u64::MAX),
            merge_below: self.merge_below.unwrap_or(default_merge_below),
            cooldown_seconds: self.cooldown_seconds.unwrap_or(60),
            split_above_bytes: self.split_above_bytes,
            merge_below_bytes: self.merge_below_bytes,
            split_above_dispatched: self.split_above_dispatched,
            merge_below_dispatched: self.merge_below_dispatched,
            split_above_dispatched_bytes: self.split_above_dispatched_bytes,
            merge_below_dispatched_bytes: self.merge_below_dispatched_bytes,
            merge_cooldown_seconds: self.merge_cooldown_seconds,
            merge_window_seconds: self.merge_window_seconds.unwrap_or(0),
        }))
    }
}
