//! Admin calls on backups, which need a super-user.

use geminga_proto::{Result, v1};

use super::{Admin, BackupJob, BackupList, stub};

impl Admin {
    /// Lists the backups, with the latest job and how far that has come. All calls on backups need
    /// a super-user.
    pub async fn backups(&self) -> Result<BackupList> {
        call!(self.list_backups, v1::Empty {})
    }

    /// Starts a backup of all that has been confirmed so far. Fails as `AlreadyExists` while a job runs.
    pub async fn create_backup(&self) -> Result<BackupJob> {
        call!(self.create_backup, v1::Empty {})
    }

    /// Starts checking a backup, by reading all of it from the object store.
    pub async fn verify_backup(&self, id: &str) -> Result<BackupJob> {
        call!(self.verify_backup, v1::BackupRequest { backup: id.into() })
    }

    /// Deletes a backup. Without `force`, its objects stay while a restored cluster still reads
    /// them.
    pub async fn delete_backup(&self, id: &str, force: bool) -> Result<()> {
        call!(self.delete_backup, v1::DeleteBackupRequest { backup: id.into(), force }).map(drop)
    }
}
