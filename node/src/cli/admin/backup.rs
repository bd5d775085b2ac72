//! `geminga backup`.

use anyhow::{Result, bail};
use clap::Subcommand;
use geminga_client::admin::{Backup, BackupJob, BackupList};
use geminga_client::{Admin, ErrorKind};
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};

use super::{AdminCommand, POLL_INTERVAL};
use crate::cli::output::{Format, table};
use crate::model::time::rfc3339;

#[derive(Subcommand)]
pub enum Backups {
    /// Back up all that has been confirmed so far, and wait until that is done
    Create,
    /// List the backups, oldest first
    List,
    /// Read all of a backup from the object store, and fail if any of it is damaged
    Verify { id: String },
    /// Delete a backup, and the objects that nothing else needs
    Delete {
        id: String,
        /// Even if a restored cluster still reads it
        #[arg(long)]
        force: bool,
    },
}

impl AdminCommand for Backups {
    async fn run(self, admin: &Admin, format: Format) -> Result<()> {
        let backup = match self {
            Self::List => return format.print(&admin.backups().await?, describe_list).await,
            Self::Delete { id, force } => return Ok(admin.delete_backup(&id, force).await?),
            Self::Create => run_job(admin, async || admin.create_backup().await).await?,
            Self::Verify { id } => run_job(admin, async || admin.verify_backup(&id).await).await?,
        };
        format.print(&backup, |it| describe(std::slice::from_ref(it))).await
    }
}

/// Starts a job, and waits until it ends. Any other job is waited for first: a backup that is
/// already under way may lack what has been confirmed since it began.
async fn run_job(
    admin: &Admin,
    start: impl AsyncFn() -> geminga_client::Result<BackupJob>,
) -> Result<Backup> {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} ledgers, {msg}")?;
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    let mut own = None;
    loop {
        if own.is_none() {
            own = match start().await {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => None,
                started => Some(started?),
            };
        }
        tokio::time::sleep(POLL_INTERVAL).await;
        let BackupList { backups, job, .. } = admin.backups().await?;
        let job = job.unwrap_or_default();
        bar.set_length(job.total_ledgers);
        bar.set_position(job.done_ledgers);
        bar.set_message(format!("{} {}", HumanBytes(job.bytes), job.last_error));
        let Some(own) =
            own.as_ref().filter(|own| job.number != own.number || job.status != "RUNNING")
        else {
            continue;
        };
        match backups.into_iter().find(|it| it.id == own.backup) {
            _ if job.number == own.number && job.status == "ERROR" => {
                bail!("backup {}: {}", own.backup, job.last_error)
            }
            Some(backup) if !backup.damage.is_empty() => {
                bail!("backup {}: {}", backup.id, backup.damage)
            }
            Some(backup) if backup.state == "FINISHING" => {}
            Some(backup) => return Ok(backup),
            None => {
                bail!("backup {} has failed, or been deleted; the nodes' logs say why", own.backup)
            }
        }
    }
}

fn describe(backups: &[Backup]) -> String {
    let row = |it: &Backup| {
        let verified = match it.verified_time {
            0 => "-".to_owned(),
            _ if !it.damage.is_empty() => "DAMAGED".to_owned(),
            time => rfc3339(time),
        };
        [it.id.clone(), it.state.to_lowercase(), it.bytes.to_string(), verified, it.url.clone()]
    };
    table(["ID", "STATE", "BYTES", "VERIFIED", "URL"], backups.iter().map(row))
}

fn describe_list(list: &BackupList) -> String {
    let note = |job: &BackupJob| {
        let BackupJob { backup, done_ledgers, total_ledgers, last_error, .. } = job;
        let action = job.action.to_lowercase();
        match job.status.as_str() {
            "RUNNING" => format!(
                "\n\nRunning: {action} {backup}, at ledger {done_ledgers} of {total_ledgers}. {last_error}"
            ),
            "ERROR" => format!("\n\nFailed: {action} {backup}: {last_error}"),
            _ => String::new(),
        }
    };
    describe(&list.backups) + list.job.as_ref().map(note).unwrap_or_default().trim_end()
}
