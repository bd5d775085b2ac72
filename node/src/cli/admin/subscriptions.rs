//! `geminga subscriptions`.

use anyhow::Result;
use clap::{Args, Subcommand};
use geminga_client::{Admin, Place};

use super::AdminCommand;
use super::stats::print_subscriptions;
use crate::cli::consume;
use crate::cli::output::{self, Format};
use crate::cli::values::parse_place;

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
        /// earliest, latest, or a UTC time such as 2030-01-31T12:00:00Z
        #[arg(long, value_name = "PLACE", default_value = "latest", value_parser = parse_place)]
        from: Place,
    },
    /// List a topic's subscriptions, with their backlogs
    List { topic: String },
    /// Move a subscription, forgetting its acks
    Seek {
        #[command(flatten)]
        named: Named,
        /// earliest, latest, or a UTC time such as 2030-01-31T12:00:00Z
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
            Self::Seek { named, place } => {
                Ok(admin.seek(&named.topic, &named.subscription, place).await?)
            }
            Self::Skip { named, count, .. } => {
                Ok(admin.skip(&named.topic, &named.subscription, count).await?)
            }
            Self::Delete { named, force } => {
                Ok(admin.delete_subscription(&named.topic, &named.subscription, force).await?)
            }
            Self::Peek { named, position } => {
                let format = if matches!(format, Format::Json) {
                    consume::Format::Json
                } else {
                    consume::Format::Lines
                };
                let mut text = Vec::new();
                format.append(
                    &admin.peek(&named.topic, &named.subscription, position).await?,
                    &mut text,
                )?;
                output::write(&text).await
            }
        }
    }
}
