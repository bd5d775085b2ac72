//! Backups' jobs. One is stored at a time, by an admin or the schedule. The Raft leader takes it up, and
//! if that node dies, the next leader begins it again.

mod copier;
mod cut;
mod rows;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, ErrorKind, Result};
use geminga_raft::{FeatureLevel, SessionId, Stat, Txn};
use geminga_storage::backup::{Backup, BackupState};
use tokio::time::sleep;

use crate::model::keys::Key;
use crate::model::records::{BackupJob, Owner};
use crate::model::time::rfc3339;
use crate::runtime::Runtime;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
const MAX_ATTEMPTS: u32 = 5;
/// After a scheduled backup has failed, unless the schedule is closer.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(600);

#[derive(Default)]
struct Progress {
    done_ledgers: AtomicU64,
    total_ledgers: AtomicU64,
    bytes: AtomicU64,
}

impl Progress {
    fn add(&self, ledgers: u64, bytes: u64) {
        self.done_ledgers.fetch_add(ledgers, Ordering::Relaxed);
        self.bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    fn onto(&self, job: &BackupJob) -> BackupJob {
        let [done_ledgers, total_ledgers, bytes] =
            [&self.done_ledgers, &self.total_ledgers, &self.bytes]
                .map(|it| it.load(Ordering::Relaxed));
        BackupJob {
            done_ledgers,
            total_ledgers: total_ledgers.max(done_ledgers),
            bytes,
            ..job.clone()
        }
    }
}

pub fn latest_job(runtime: &Runtime) -> Result<Option<(BackupJob, Stat)>> {
    runtime.catalog.read(&Key::BackupJob.to_string())
}

/// Of a backup that can be restored, as far as is known.
pub fn newest(backups: &[Backup]) -> Option<&Backup> {
    backups.iter().rfind(|it| it.state == BackupState::Complete && it.damage.is_empty())
}

/// Stores a job that verifies that backup or, with `None`, creates one.
pub async fn request(
    runtime: &Runtime,
    verified: Option<&str>,
    is_scheduled: bool,
) -> Result<(BackupJob, Stat)> {
    runtime.storage.require_object_store()?;
    runtime.metadata.require_level(FeatureLevel::V2, "a backup")?;
    let is_running = |backup: &str| {
        Error::new(ErrorKind::AlreadyExists, format!("a job for backup {backup} is running"))
    };
    let latest = latest_job(runtime)?;
    if let Some((job, _)) = latest.as_ref().filter(|(job, _)| !job.has_ended) {
        return Err(is_running(&job.backup));
    }
    let new_id = || rfc3339(runtime.clock.now().wall).replace(['-', ':', '.'], "");
    let backup = verified.map_or_else(new_id, str::to_owned);
    let job = BackupJob {
        backup,
        is_verification: verified.is_some(),
        is_scheduled,
        ..Default::default()
    };
    // Made anew, so that its key's creation tells it from the last.
    let txn = Txn::new().if_version(Key::BackupJob, latest.map_or(0, |(_, stat)| stat.version));
    let txn = txn.delete(Key::BackupJob).put(Key::BackupJob, job.to_stored());
    let stat = runtime
        .metadata
        .commit(txn)
        .await?
        .map_err(|_| Error::unavailable("the backup job has just changed"))?;
    Ok((job, stat))
}

pub async fn run_backups(runtime: Arc<Runtime>) {
    while runtime.settings.object_store.address.is_some() {
        sleep(POLL_INTERVAL).await;
        if runtime.readiness().is_ok()
            && let Err(error) = Box::pin(take_turn(&runtime)).await
        {
            tracing::error!(%error, "cannot see to backups");
            sleep(runtime.settings.object_store.config.interval).await;
        }
    }
    std::future::pending().await
}

async fn take_turn(runtime: &Runtime) -> Result<()> {
    let latest = latest_job(runtime)?;
    let is_leader = runtime.metadata.is_leader();
    let Some((job, stat)) = latest.clone().filter(|(job, _)| !job.has_ended) else {
        return if is_leader { follow_schedule(runtime, latest).await } else { Ok(()) };
    };
    let Some(session) = *runtime.session.current().borrow() else { return Ok(()) };
    let is_live = |runner: &SessionId| runtime.metadata.session_data(*runner).is_some();
    // A node keeps its job when it stops leading.
    let is_mine =
        job.runner.map(SessionId::from).filter(is_live).map_or(is_leader, |it| it == session);
    if is_mine { attempt(runtime, session, job, stat).await } else { Ok(()) }
}

async fn follow_schedule(runtime: &Runtime, latest: Option<(BackupJob, Stat)>) -> Result<()> {
    let (schedule, now) = (runtime.settings.object_store.schedule, runtime.clock.now());
    if schedule.interval.is_zero() || !runtime.metadata.has_level(FeatureLevel::V2) {
        return Ok(());
    }
    let backups = runtime.storage.backups()?;
    for backup in expired_of(&backups, schedule.keep) {
        runtime.storage.delete_backup(&backup.id, false).await?;
    }
    let failed_at =
        latest.filter(|(job, _)| !job.error.is_empty()).map_or(0, |(_, stat)| stat.mtime);
    if newest(&backups).is_none_or(|it| it.time <= now.ago(schedule.interval))
        && failed_at <= now.ago(schedule.interval.min(PAUSE_AFTER_FAILURE))
    {
        _ = request(runtime, None, true).await;
    }
    Ok(())
}

/// The scheduled ones that are older than `keep` sound ones.
fn expired_of(backups: &[Backup], keep: usize) -> Vec<&Backup> {
    let scheduled = Vec::from_iter(
        backups.iter().filter(|it| it.is_scheduled && it.state == BackupState::Complete),
    );
    let mut sound = scheduled.iter().enumerate().rev().filter(|(_, it)| it.damage.is_empty());
    sound.nth(keep - 1).map_or(Vec::new(), |(oldest_kept, _)| scheduled[..oldest_kept].to_vec())
}

async fn attempt(
    runtime: &Runtime,
    session: SessionId,
    mut job: BackupJob,
    stat: Stat,
) -> Result<()> {
    job.runner = Some(Owner::from(session));
    job.attempts += 1;
    let Some(mut version) = store(runtime, &job, stat.version).await? else { return Ok(()) };
    let progress = Progress::default();
    let work = async {
        match job.attempts {
            ..=MAX_ATTEMPTS if job.is_verification => verify(runtime, &job.backup, &progress).await,
            ..=MAX_ATTEMPTS => rows::create(runtime, session, &job, stat.ctime, &progress).await,
            _ => Err(Error::internal("its nodes kept failing")),
        }
    };
    let (mut work, mut reports) = (Box::pin(work), tokio::time::interval(REPORT_INTERVAL));
    reports.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let outcome = loop {
        tokio::select! {
            biased;
            outcome = &mut work => break outcome,
            _ = reports.tick() => {}
        }
        // The work goes on meanwhile, as it may be holding up commits.
        let (report, mut ended) = (progress.onto(&job), None);
        let mut storing = std::pin::pin!(store(runtime, &report, version));
        let stored = loop {
            tokio::select! {
                stored = &mut storing => break stored?,
                outcome = &mut work, if ended.is_none() => ended = Some(outcome),
            }
        };
        // Another node has taken it over.
        let Some(stored) = stored else { return Ok(()) };
        version = stored;
        if let Some(outcome) = ended {
            break outcome;
        }
    };
    drop(work);
    let has_ended =
        outcome.as_ref().err().is_none_or(|it| !it.is_retryable() || job.attempts >= MAX_ATTEMPTS);
    let error = outcome.err().map(|it| it.to_string()).unwrap_or_default();
    match &*error {
        "" => tracing::info!(job.backup, job.is_verification, "a backup's job is done"),
        _ => {
            tracing::warn!(job.backup, job.is_verification, error, "a backup's job has failed");
            metrics::counter!("geminga_backup_failures_total").increment(1);
        }
    }
    store(runtime, &BackupJob { has_ended, error, ..progress.onto(&job) }, version).await?;
    if !has_ended {
        sleep(runtime.settings.object_store.config.interval * job.attempts).await;
    }
    Ok(())
}

/// Returns its new version, unless it has changed.
async fn store(runtime: &Runtime, job: &BackupJob, version: u64) -> Result<Option<u64>> {
    let txn = Txn::new().if_version(Key::BackupJob, version).put(Key::BackupJob, job.to_stored());
    Ok(runtime.metadata.commit(txn).await?.ok().map(|stat| stat.version))
}

async fn verify(runtime: &Runtime, id: &str, progress: &Progress) -> Result<()> {
    let ledgers = runtime.storage.backups()?.iter().find(|it| it.id == id).map(|it| it.ledgers);
    progress.total_ledgers.store(ledgers.unwrap_or(0), Ordering::Relaxed);
    let damage = runtime.storage.verify_backup(id, |bytes| progress.add(1, bytes)).await?;
    runtime.storage.note_verified(id, damage.as_deref().unwrap_or("")).await?;
    damage.map_or(Ok(()), |damage| Err(Error::corrupt(damage)))
}
