//! `geminga audit`.

use anyhow::Result;
use clap::Args;
use clap::builder::PossibleValuesParser;
use geminga_client::admin::{AuditFilter, AuditRecord};

use super::Connection;
use super::output::{Format, table};
use super::values::parse_moment;
use crate::audit::{KINDS, OUTCOMES};
use crate::model::time::rfc3339;

#[derive(Args)]
pub struct Audit {
    /// From this time on: an age such as 1h, or a time such as 2030-01-31T12:00:00+01:00
    #[arg(long, value_name = "TIME", value_parser = parse_moment)]
    since: Option<u64>,
    /// Up to this time, in the same forms
    #[arg(long, value_name = "TIME", value_parser = parse_moment)]
    until: Option<u64>,
    /// The caller's role
    #[arg(long)]
    role: Option<String>,
    #[arg(long, value_parser = PossibleValuesParser::new(KINDS))]
    kind: Option<String>,
    #[arg(long, value_parser = PossibleValuesParser::new(OUTCOMES))]
    outcome: Option<String>,
    /// Any part of the action's name, such as "delete"
    #[arg(long, value_name = "TEXT")]
    action: Option<String>,
    /// Any part of the tenant's, namespace's or topic's name
    #[arg(long, value_name = "TEXT")]
    target: Option<String>,
    /// Any part of the client's address
    #[arg(long, value_name = "TEXT")]
    address: Option<String>,
    /// Show the last N that match
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Audit {
    pub async fn run(self) -> Result<()> {
        let filter = (AuditFilter::default().since(self.since.unwrap_or(0)))
            .until(self.until.unwrap_or(u64::MAX))
            .role(self.role.unwrap_or_default())
            .kind(self.kind.unwrap_or_default())
            .outcome(self.outcome.unwrap_or_default())
            .action_contains(self.action.unwrap_or_default())
            .target_contains(self.target.unwrap_or_default())
            .address_contains(self.address.unwrap_or_default());
        let admin = self.connection.connect().await?.admin();
        let records = admin.audit(filter, self.limit as usize).await?;
        let header = ["TIME", "ROLE", "FROM", "ACTION", "TARGET", "OUTCOME", "DETAIL"];
        self.format.print(&records, |records| table(header, records.iter().map(row))).await
    }
}

fn row(it: &AuditRecord) -> [String; 7] {
    let times = if it.count > 1 { format!(" ×{}", it.count) } else { String::new() };
    let cells = [
        rfc3339(it.time),
        it.role.clone(),
        format!("{} {}", it.protocol, it.address),
        if it.action.is_empty() { it.kind.clone() } else { it.action.clone() },
        it.target.clone(),
        format!("{}{times}", it.outcome),
        format!("{} {}", it.detail, it.error),
    ];
    cells.map(|text| if text.trim().is_empty() { "-".to_owned() } else { one_line(text.trim()) })
}

/// Whoever was refused chose the text, and must not forge a row with it or drive the terminal.
fn one_line(text: &str) -> String {
    let escape =
        |it: char| if it.is_control() { it.escape_default().to_string() } else { it.into() };
    text.chars().map(escape).collect()
}
