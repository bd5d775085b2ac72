//! `geminga subscriptions`.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use geminga_client::{Admin, Place};

use super::AdminCommand;
use super::lag::{Lagging, describe_explanation};
use super::properties::print_properties;
use super::stats::print_subscriptions;
use crate::cli::consume;
use crate::cli::output::{self, Format};
use crate::cli::values::{parse_place, parse_property};

#[derive(Args)]
pub struct Named {
    topic: String,
    subscription: String,
}

#[derive(Subcommand)]
pub enum Subscriptions {
    /// Create a subscription
    Create {
        #[command(flatten)]
        named: Named,
        /// earliest, latest, an age such as 1h, a time such as 2030-01-31T12:00:00+01:00, or a message id
        #[arg(long, value_name = "PLACE", default_value = "latest", value_parser = parse_place)]
        from: Place,
    },
    /// List a topic's subscriptions, with their backlogs
    List { topic: String },
    /// Say what holds a subscription's backlog up
    Explain {
        #[command(flatten)]
        named: Named,
    },
    /// Rank the subscriptions that are furthest behind
    Lagging(Lagging),
    /// Move a subscription, forgetting its acks
    Seek {
        #[command(flatten)]
        named: Named,
        /// earliest, latest, an age such as 1h, a time such as 2030-01-31T12:00:00+01:00, or a message id
        #[arg(value_parser = parse_place)]
        place: Place,
    },
    /// Ack the oldest messages of the backlog
    Skip {
        #[command(flatten)]
        named: Named,
        #[arg(required_unless_present = "all")]
        count: Option<u64>,
        /// The whole backlog
        #[arg(long, conflicts_with = "count")]
        all: bool,
    },
    /// Ack the messages that were stored at least this long ago
    Expire {
        #[command(flatten)]
        named: Named,
        /// Such as 90m or 7d
        #[arg(value_parser = crate::settings::parse_duration)]
        age: Duration,
    },
    /// Show a subscription's properties, which are labels for your own use
    Properties {
        #[command(flatten)]
        named: Named,
    },
    /// Replace all of a subscription's properties. Unlike a topic's, those that are not given are removed
    SetProperties {
        #[command(flatten)]
        named: Named,
        #[arg(value_name = "KEY=VALUE", value_parser = parse_property)]
        properties: Vec<(String, String)>,
    },
    /// Have a subscription's acks, seeks and deletion reach the topic's other clusters
    SetReplicated {
        #[command(flatten)]
        named: Named,
        #[arg(action = clap::ArgAction::Set, value_name = "BOOL")]
        replicated: bool,
    },
    /// Show a message of the backlog without delivering it
    Peek {
        #[command(flatten)]
        named: Named,
        /// 1 is the oldest
        #[arg(default_value_t = 1)]
        position: u64,
    },
    /// Delete a subscription
    Delete {
        #[command(flatten)]
        named: Named,
        /// Even if consumers are attached
        #[arg(long)]
        force: bool,
    },
}

impl AdminCommand for Subscriptions {
    async fn run(self, admin: &Admin, format: Format) -> Result<()> {
        match self {
            Self::Create { named, from } => {
                Ok(admin.create_subscription(&named.topic, &named.subscription, from).await?)
            }
            Self::List { topic } => print_subscriptions(admin, &topic, format).await,
            Self::Explain { named } => {
                let explanation = admin.explain(&named.topic, &named.subscription).await?;
                format.print(&explanation, describe_explanation).await
            }
            Self::Lagging(lagging) => lagging.run(admin, format).await,
            Self::Seek { named, place } => {
                Ok(admin.seek(&named.topic, &named.subscription, place).await?)
            }
            Self::Skip { named, count, .. } => {
                Ok(admin.skip(&named.topic, &named.subscription, count).await?)
            }
            Self::Expire { named, age } => {
                Ok(admin.expire_messages(&named.topic, &named.subscription, age).await?)
            }
            Self::Properties { named: Named { topic, subscription } } => {
                let stats = admin.stats(&topic).await?.subscriptions.remove(&subscription);
                let stats = stats
                    .with_context(|| format!("subscription {subscription:?} does not exist"))?;
                print_properties(format, &stats.subscription_properties).await
            }
            Self::SetProperties { named, properties } => {
                let properties = properties.into_iter().collect();
                Ok(admin
                    .set_subscription_properties(&named.topic, &named.subscription, properties)
                    .await?)
            }
            Self::SetReplicated { named, replicated } => Ok(admin
                .set_subscription_replicated(&named.topic, &named.subscription, replicated)
                .await?),
            Self::Delete { named, force } => {
                Ok(admin.delete_subscription(&named.topic, &named.subscription, force).await?)
            }
            Self::Peek { named, position } => {
                let format = match format {
                    Format::Table => consume::Format::Lines,
                    Format::Json => consume::Format::Json,
                };
                let received = admin.peek(&named.topic, &named.subscription, position).await?;
                let mut text = Vec::new();
                format.append(&received, &mut text)?;
                output::write(&text).await
            }
        }
    }
}
