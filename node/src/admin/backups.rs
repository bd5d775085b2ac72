//! Admin calls on backups.

use geminga_proto::v1::{self, Empty};
use geminga_proto::{Error, Result, build};
use geminga_raft::Stat;
use geminga_storage::backup::{Backup, BackupState};

use super::{Admin, done};
use crate::broker::Need;
use crate::catalog::with_quorum;
use crate::model::records::BackupJob;
use crate::services::backup::{latest_job, request};

impl Admin {
    pub async fn list_backups(&self, _: Empty) -> Result<v1::BackupList> {
        self.require_super_user_and_catch_up().await?;
        let settings = &self.broker.settings.object_store;
        let cluster = &self.broker.metadata.me().cluster;
        let describe = |it: Backup| {
            build!(v1::Backup {
                url: settings
                    .address
                    .as_ref()
                    .map(|store| store.of_backup(cluster, &it.id))
                    .unwrap_or_default(),
                state: it.state.as_str_name().trim_start_matches("STATE_").to_owned(),
                id: it.id,
                time: it.time,
                is_scheduled: it.is_scheduled,
                ledgers: it.ledgers,
                bytes: it.bytes,
                verified_time: it.verified_time,
                damage: it.damage,
            })
        };
        Ok(build!(v1::BackupList {
            backups: self.broker.storage.backups()?.into_iter().map(describe).collect(),
            job: latest_job(&self.broker)?.map(describe_job),
            interval_seconds: settings.schedule.interval.as_secs(),
            store: settings.address.as_ref().map(ToString::to_string),
        }))
    }

    pub async fn create_backup(&self, _: Empty) -> Result<v1::BackupJob> {
        self.require_super_user_and_catch_up().await?;
        with_quorum(request(&self.broker, None, false)).await.map(describe_job)
    }

    pub async fn verify_backup(&self, asked: v1::BackupRequest) -> Result<v1::BackupJob> {
        self.require_super_user_and_catch_up().await?;
        let backups = self.broker.storage.backups()?;
        if !backups.iter().any(|it| it.id == asked.backup && it.state == BackupState::Complete) {
            return Err(Error::not_found(format!(
                "there is no complete backup {:.100}",
                asked.backup
            )));
        }
        with_quorum(request(&self.broker, Some(&asked.backup), false)).await.map(describe_job)
    }

    pub async fn delete_backup(&self, asked: v1::DeleteBackupRequest) -> Result<Empty> {
        self.require_super_user_and_catch_up().await?;
        done(self.broker.storage.delete_backup(&asked.backup, asked.force)).await
    }

    async fn require_super_user_and_catch_up(&self) -> Result<()> {
        self.require(Need::SuperUser).await?;
        self.catalog().catch_up().await
    }
}

fn describe_job((job, stat): (BackupJob, Stat)) -> v1::BackupJob {
    let status = match (job.has_ended, job.error.is_empty()) {
        (false, _) => "RUNNING",
        (true, true) => "SUCCESS",
        (true, false) => "ERROR",
    };
    build!(v1::BackupJob {
        number: stat.created,
        backup: job.backup,
        action: if job.is_verification { "VERIFY" } else { "CREATE" }.to_owned(),
        status: status.to_owned(),
        done_ledgers: job.done_ledgers,
        total_ledgers: job.total_ledgers,
        bytes: job.bytes,
        last_error: job.error,
    })
}
