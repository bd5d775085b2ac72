//! A topic's stats as tables. A client that is attached to several partitions counts once.

use std::collections::HashMap;

use anyhow::Result;
use geminga_client::Admin;
use geminga_client::admin::TopicStats;

use crate::cli::output::{Format, age, table};
use crate::model::time::rfc3339;

struct Stats {
    total: TopicStats,
    /// Empty for a plain topic.
    partitions: Vec<TopicStats>,
}

pub async fn print_stats(admin: &Admin, topic: &str, format: Format) -> Result<()> {
    let stats = Stats::of(admin, topic).await?;
    let describe = |_: &_| {
        format!(
            "{}\n\n{}{}{}",
            stats.totals(),
            stats.subscriptions(),
            stats.links(),
            stats.quota_warning()
        )
    };
    format.print(&stats.total, describe).await
}

pub async fn print_subscriptions(admin: &Admin, topic: &str, format: Format) -> Result<()> {
    let stats = Stats::of(admin, topic).await?;
    format.print(&stats.total.subscriptions, |_| stats.subscriptions()).await
}

impl Stats {
    async fn of(admin: &Admin, topic: &str) -> Result<Self> {
        let stats = admin.partitioned_stats(topic).await?;
        let partitions = stats.partitions.into_values().collect();
        Ok(Self { total: stats.total.unwrap_or_default(), partitions })
    }

    /// Counts clients, given the `names` of one partition's. Several may share a name, so each name
    /// counts as often as it appears on the partition that has it most.
    fn count<'a>(&'a self, names: impl Fn(&'a TopicStats) -> Vec<&'a str>) -> usize {
        if self.partitions.is_empty() {
            return names(&self.total).len();
        }
        let mut most = HashMap::<&str, usize>::new();
        for partition in &self.partitions {
            let mut names = names(partition);
            names.sort_unstable();
            for namesakes in names.chunk_by(|a, b| a == b) {
                let count = most.entry(namesakes[0]).or_default();
                *count = namesakes.len().max(*count);
            }
        }
        most.into_values().sum()
    }

    fn producers(&self) -> usize {
        // One producer of Pulsar's protocol may have been given another name on each partition.
        self.count(|stats| {
            let each = stats.publishers.iter();
            each.map(|it| if it.is_legacy { "" } else { it.producer_name.as_str() }).collect()
        })
    }

    fn consumers(&self, subscription: &str) -> usize {
        self.count(|stats| {
            let each = stats.subscriptions.get(subscription).into_iter();
            each.flat_map(|it| &it.consumers).map(|it| it.consumer_name.as_str()).collect()
        })
    }

    fn totals(&self) -> String {
        let stats = &self.total;
        let [rate_in, rate_out] =
            [stats.msg_rate_in, stats.msg_rate_out].map(|rate| format!("{rate:.1}"));
        let row = [
            rate_in,
            rate_out,
            stats.storage_size.to_string(),
            stats.backlog_size.to_string(),
            self.producers().to_string(),
            rfc3339(stats.topic_creation_time_stamp),
            Some(stats.last_publish_time_stamp)
                .filter(|&time| time > 0)
                .map_or("never".to_owned(), rfc3339),
        ];
        table(
            [
                "IN/S",
                "OUT/S",
                "STORED BYTES",
                "BACKLOG BYTES",
                "PRODUCERS",
                "CREATED",
                "LAST PUBLISH",
            ],
            [row],
        )
    }

    /// Producers that a quota holds back are detached, so nothing else here would show them.
    fn quota_warning(&self) -> &'static str {
        let passes = |limit: i64, value: i64| limit >= 0 && value > limit;
        let is_over = |it: &TopicStats| {
            passes(it.backlog_quota_limit_size, it.backlog_size as i64)
                || passes(it.backlog_quota_limit_time, it.oldest_backlog_message_age_seconds)
        };
        // A quota is for each partition.
        match if self.partitions.is_empty() {
            is_over(&self.total)
        } else {
            self.partitions.iter().any(is_over)
        } {
            true => {
                "\n\nThe backlog is over its quota. `topics policies --applied` shows what that does to producers."
            }
            false => "",
        }
    }

    fn links(&self) -> String {
        let rows = self.total.replicators.iter().map(|(name, it)| {
            let [rate_in, rate_out] =
                [it.msg_rate_in, it.msg_rate_out].map(|rate| format!("{rate:.1}"));
            let [backlog, dropped] =
                [it.replication_backlog, it.msg_dropped_out].map(|it| it.to_string());
            [
                name.clone(),
                rate_in,
                rate_out,
                backlog,
                age(it.replication_delay_in_seconds),
                dropped,
                it.last_error.clone(),
            ]
        });
        let links =
            table(["PEER", "IN/S", "OUT/S", "BACKLOG", "LAG", "DROPPED", "LAST ERROR"], rows);
        if self.total.replicators.is_empty() { String::new() } else { format!("\n\n{links}") }
    }

    fn subscriptions(&self) -> String {
        let rows = self.total.subscriptions.iter().map(|(name, it)| {
            let counts =
                [self.consumers(name) as u64, it.msg_backlog, it.unacked_messages, it.msg_delayed];
            let [consumers, backlog, unacked, delayed] = counts.map(|count| count.to_string());
            let age = age(it.backlog_age_seconds);
            let cause = it.lag_cause.clone().unwrap_or_default();
            [name.clone(), it.r#type.clone(), consumers, backlog, unacked, delayed, age, cause]
        });
        table(
            ["SUBSCRIPTION", "TYPE", "CONSUMERS", "BACKLOG", "UNACKED", "DELAYED", "AGE", "CAUSE"],
            rows,
        )
    }
}
