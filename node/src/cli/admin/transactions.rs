//! `geminga transactions`.

use std::time::Duration;

use anyhow::Result;
use clap::{Subcommand, value_parser};
use geminga_client::admin::transaction_info::Part;
use geminga_client::admin::{TransactionInfo, TransactionList};
use geminga_client::{Admin, TransactionId};

use super::AdminCommand;
use crate::cli::output::{Format, table};
use crate::model::time::rfc3339;

#[derive(Subcommand)]
pub enum Transactions {
    /// List your role's open transactions, oldest first; a super-user sees all
    List {
        /// Those of any role that have sent or acked there; for an admin of its tenant
        #[arg(long)]
        topic: Option<String>,
        /// Only those that have been open for this long, such as 30s
        #[arg(long, value_name = "DURATION", value_parser = crate::settings::parse_duration)]
        older_than: Option<Duration>,
        /// Show at most this many
        #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// Show how a transaction stands and, while it is open, what it has sent and acked
    #[command(aliases = ["get", "describe"])]
    Show {
        /// A number, or Pulsar's (0,NUMBER)
        id: TransactionId,
    },
    /// Abort a transaction, which releases the messages that it holds back
    Abort {
        /// A number, or Pulsar's (0,NUMBER)
        id: TransactionId,
    },
}

impl AdminCommand for Transactions {
    async fn run(self, admin: &Admin, format: Format) -> Result<()> {
        match self {
            Self::List { topic, older_than, limit } => {
                let list = admin
                    .list_transactions(topic.as_deref(), older_than.unwrap_or_default(), limit)
                    .await?;
                format.print(&list, describe_list).await
            }
            Self::Show { id } => format.print(&admin.transaction(id).await?, describe).await,
            Self::Abort { id } => Ok(admin.abort_transaction(id).await?),
        }
    }
}

fn summarise(transactions: &[TransactionInfo]) -> String {
    let row = |it: &TransactionInfo| {
        let if_known = |text: String| if it.open_timestamp == 0 { "-".to_owned() } else { text };
        [
            it.id.clone(),
            it.status.clone(),
            it.role.clone().unwrap_or("-".to_owned()),
            if_known(rfc3339(it.open_timestamp)),
            if_known(humantime::format_duration(Duration::from_millis(it.timeout_ms)).to_string()),
        ]
    };
    table(["ID", "STATUS", "ROLE", "OPENED", "TIMEOUT"], transactions.iter().map(row))
}

fn describe_list(list: &TransactionList) -> String {
    match list.total - list.transactions.len() as u64 {
        0 => summarise(&list.transactions),
        more => format!("{}\n\n{more} more are not shown.", summarise(&list.transactions)),
    }
}

fn describe(info: &TransactionInfo) -> String {
    let row = |part: &Part| {
        let acks = part.acks.iter().map(|(name, it)| match &it.cumulative_position {
            Some(position) => format!("{name:?}: up to {position}"),
            None => format!("{name:?}: {}", it.entries),
        });
        [
            // A client may announce any text.
            part.topic.escape_debug().to_string(),
            part.sent_messages.to_string(),
            part.start_position.clone().unwrap_or("-".to_owned()),
            Vec::from_iter(acks).join(", "),
        ]
    };
    let mut paragraphs = vec![summarise(std::slice::from_ref(info))];
    if !info.parts.is_empty() {
        paragraphs.push(table(
            ["TOPIC", "SENT", "HOLDS BACK FROM", "ACKED ENTRIES"],
            info.parts.iter().map(row),
        ));
    }
    paragraphs.extend(info.is_partial.then(|| "Some nodes did not answer in time.".to_owned()));
    paragraphs.join("\n\n")
}
