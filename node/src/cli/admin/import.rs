//! `geminga import`.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use geminga_client::Admin;
use geminga_client::admin::import_status::Partition;
use geminga_client::admin::{ClusterData, ImportNote, ImportPlan, ImportStatus, import_plan};
use geminga_proto::Position;

use super::remote::RemoteFlags;
use super::{AdminCommand, POLL_INTERVAL};
use crate::cli::output::{Format, age, table};

#[derive(Args)]
pub struct Source {
    #[command(flatten)]
    remote: RemoteFlags,
    /// Its brokers, as pulsar://HOST:PORT or pulsar+ssl://HOST:PORT
    #[arg(long, value_name = "URL")]
    broker_url: String,
    /// Each is TENANT or TENANT/NAMESPACE. With none, all are imported
    namespaces: Vec<String>,
}

#[derive(Subcommand)]
pub enum Import {
    /// Show what would come over from a running Pulsar, and what would not. It changes nothing
    Plan(Source),
    /// Copy what `plan` shows, and keep following the source. While an import runs, this replaces its URLs and credentials
    Start {
        #[command(flatten)]
        from: Source,
        /// Even if its subscription would at once trip a backlog quota at the source
        #[arg(long)]
        force: bool,
    },
    /// Show the import's progress and its lag
    Status,
    /// Check that nothing is left to copy, and open the topics to producers
    Promote {
        /// Skip the checks, and leave behind whatever has not been copied
        #[arg(long)]
        force: bool,
    },
    /// Stop following. The topics stay as they are, and are opened to producers
    Cancel,
    /// Show the id that a message has here, given its ledger and entry at the source
    FindId { topic: String, ledger: u64, entry: u64 },
}

impl Source {
    async fn into_parts(self) -> Result<(ClusterData, Vec<String>)> {
        let mut data = self.remote.into_cluster_data().await?;
        if self.broker_url.contains("+ssl://") {
            data.broker_service_url_tls = self.broker_url;
        } else {
            data.broker_service_url = self.broker_url;
        }
        Ok((data, self.namespaces))
    }
}

impl AdminCommand for Import {
    const OPERATION_TIMEOUT: Option<Duration> = Some(Duration::from_secs(3600));

    async fn run(self, admin: &Admin, format: Format) -> Result<()> {
        match self {
            Self::Plan(from) => {
                let (source, namespaces) = from.into_parts().await?;
                format.print(&admin.plan_import(source, &namespaces).await?, describe_plan).await
            }
            Self::Start { from, force } => {
                let (source, namespaces) = from.into_parts().await?;
                format
                    .print(&admin.start_import(source, &namespaces, force).await?, describe_plan)
                    .await
            }
            Self::Status => format.print(&admin.import_status().await?, describe_status).await,
            Self::Promote { force } => {
                admin.promote_import(force).await?;
                let status = until_settled(admin).await?;
                format.print(&status, describe_status).await?;
                if status.state != "PROMOTED" {
                    bail!("the import was not promoted");
                }
                Ok(())
            }
            Self::Cancel => {
                admin.cancel_import().await?;
                format.print(&until_settled(admin).await?, describe_status).await
            }
            Self::FindId { topic, ledger, entry } => {
                let id = admin.imported_id(&topic, Position { ledger, entry }).await?;
                format.print(&id.to_string(), String::clone).await
            }
        }
    }
}

/// Waits until a promotion is refused and the import follows again, or until the import has removed
/// its subscription at the source, or until a problem keeps it from that.
async fn until_settled(admin: &Admin) -> Result<ImportStatus> {
    loop {
        let status = admin.import_status().await?;
        if status.state == "FOLLOWING"
            || status.is_finished
            || (status.state != "PROMOTING" && !status.problems.is_empty())
        {
            return Ok(status);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn describe_notes(title: &str, notes: &[ImportNote]) -> String {
    let lines = notes.iter().map(|it| format!("\n  {}: {}", it.subject, it.reason));
    if notes.is_empty() {
        String::new()
    } else {
        format!("\n\n{title}:{}", String::from_iter(lines))
    }
}

fn describe_plan(plan: &ImportPlan) -> String {
    let namespaces = plan
        .namespaces
        .iter()
        .map(|it| [it.name.clone(), it.policies.join(", "), it.roles.join(", ")]);
    let topic = |it: &import_plan::Topic| {
        let subscriptions = Vec::from_iter(
            it.subscriptions.iter().map(|(name, backlog)| format!("{name} ({backlog})")),
        );
        let [partitions, bytes, schemas] =
            [it.partitions.into(), it.bytes, it.schema_versions].map(|it| it.to_string());
        [
            it.name.clone(),
            partitions,
            bytes,
            schemas,
            subscriptions.join(", "),
            it.policies.join(", "),
            it.roles.join(", "),
        ]
    };
    let header = [
        "TOPIC",
        "PARTITIONS",
        "BYTES",
        "SCHEMAS",
        "SUBSCRIPTIONS (BACKLOG)",
        "POLICIES",
        "GRANTS",
    ];
    format!(
        "Tenants: {}\n\n{}\n\n{}{}{}",
        plan.tenants.join(", "),
        table(["NAMESPACE", "POLICIES", "GRANTS"], namespaces),
        table(header, plan.topics.iter().map(topic)),
        describe_notes("Left out", &plan.left_out),
        describe_notes("Warnings", &plan.warnings),
    )
}

fn describe_status(status: &ImportStatus) -> String {
    let ImportStatus { source, total_partitions, partitions, subscription, .. } = status;
    let row = |it: &Partition| {
        let notes = [&it.last_error, &it.objection]
            .into_iter()
            .find(|it| !it.is_empty())
            .map_or("ready", |it| it);
        let [copied, backlog, withheld] =
            [it.copied, it.backlog, it.withheld].map(|it| it.to_string());
        [
            it.topic.clone(),
            copied,
            backlog,
            age(it.lag_seconds),
            withheld,
            notes.to_owned(),
            it.warning.clone(),
        ]
    };
    let head = match status.state.as_str() {
        "NONE" => return "There has been no import.".to_owned(),
        "FOLLOWING" | "PROMOTING" => format!(
            "Following {} of {total_partitions} topics and partitions at {source}.\n\n{}",
            partitions.len(),
            table(
                ["TOPIC", "COPIED", "BACKLOG", "LAG", "WITHHELD", "STATE", "WARNING"],
                partitions.iter().map(row)
            )
        ),
        state if status.is_finished => {
            format!("The import from {source} is {}.", state.to_lowercase())
        }
        state => format!(
            "The import from {source} is {}, and has yet to remove its subscription {subscription} there.",
            state.to_lowercase()
        ),
    };
    let caveat = if status.is_partial { "\n\nSome nodes did not answer in time." } else { "" };
    head + caveat
        + &describe_notes("The last promotion was refused", &status.objections)
        + &describe_notes("Problems", &status.problems)
}
