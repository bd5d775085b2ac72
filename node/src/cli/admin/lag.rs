//! `geminga subscriptions explain` and `lagging`.

use std::fmt::Write;

use anyhow::Result;
use clap::{Args, ValueEnum, value_parser};
use geminga_client::Admin;
use geminga_client::admin::explanation::Finding;
use geminga_client::admin::{Explanation, RankBy, Ranking};

use crate::cli::output::{Format, age, table};
use crate::model::time::rfc3339;

#[derive(Args)]
pub struct Lagging {
    /// TENANT/NAMESPACE [default: all, which needs a super-user]
    namespace: Option<String>,
    /// What to rank them by
    #[arg(long, value_enum, default_value = "age")]
    order: Order,
    /// Show at most this many
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = value_parser!(u32).range(1..))]
    limit: u32,
}

#[derive(Clone, Copy, ValueEnum)]
enum Order {
    /// The age of the oldest unacked message
    Age,
    /// The number of unacked messages
    Backlog,
}

impl Lagging {
    pub async fn run(self, admin: &Admin, format: Format) -> Result<()> {
        let by = match self.order {
            Order::Age => RankBy::Age,
            Order::Backlog => RankBy::Backlog,
        };
        let ranking = admin.rank_subscriptions(self.namespace.as_deref(), by, self.limit).await?;
        format.print(&ranking, describe_ranking).await
    }
}

fn describe_ranking(ranking: &Ranking) -> String {
    let rows = ranking.subscriptions.iter().map(|row| {
        [
            row.topic.clone(),
            row.subscription.clone(),
            row.msg_backlog.to_string(),
            age(row.backlog_age_seconds),
            row.lag_cause.clone().unwrap_or("-".to_owned()),
        ]
    });
    let caveat = if ranking.is_partial { "\n\nSome owners did not answer in time." } else { "" };
    table(["TOPIC", "SUBSCRIPTION", "BACKLOG", "AGE", "CAUSE"], rows) + caveat
}

pub fn describe_explanation(it: &Explanation) -> String {
    let time = |time| if time == 0 { "-".to_owned() } else { rfc3339(time) };
    let row = [
        it.msg_backlog.to_string(),
        age(it.backlog_age_seconds),
        time(it.last_consumed_timestamp),
        time(it.last_acked_timestamp),
    ];
    let mut paragraphs = vec![table(["BACKLOG", "AGE", "LAST DELIVERY", "LAST ACK"], [row])];
    paragraphs.extend(it.findings.iter().map(describe_finding));
    if it.msg_backlog == 0 {
        paragraphs.push("It has no backlog.".to_owned());
    } else if it.findings.is_empty() {
        paragraphs.push("Nothing holds it up: its messages are on their way.".to_owned());
    } else if it.findings_left_out > 0 {
        paragraphs.push(format!("{} more are not shown.", it.findings_left_out));
    }
    paragraphs.join("\n\n")
}

/// A key may have any bytes, so it is quoted and escaped.
fn describe_finding(finding: &Finding) -> String {
    let mut text = format!("{} in {}\n  {}", finding.cause, finding.topic, finding.reason);
    if let Some(id) = &finding.message_id {
        _ = write!(text, "\n  message:  {id}");
    }
    if let Some(key) = &finding.key {
        _ = write!(text, "\n  key:      {key:?}");
    }
    if let Some(name) = &finding.consumer_name {
        _ = write!(text, "\n  consumer: {name:?} at {}", finding.consumer_address());
    }
    text
}
