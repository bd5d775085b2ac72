//! Backing a cluster up, and restoring one.

use geminga_client::admin::Backup;
use tokio::process::Command;

use crate::{Cluster, in_time, s3};

impl Cluster {
    /// By the command line.
    pub async fn back_up(&self) -> Backup {
        let created = self.command(&["backup", "create", "--format", "json"]).output();
        let created = in_time("a backup", created).await.unwrap();
        assert!(created.status.success(), "{}", String::from_utf8_lossy(&created.stderr));
        let printed: serde_json::Value = serde_json::from_slice(&created.stdout).unwrap();
        let all = self.client().await.admin().backups().await.unwrap().backups;
        all.into_iter().find(|it| printed["id"] == it.id).unwrap()
    }

    /// The command that fills node 1's directory from the cluster's S3 server.
    pub fn restore(&self, url: &str) -> Command {
        let mut command = self.command(&["restore", "--from", url, "--data-dir"]);
        command.arg(self.data_dir(1)).env_remove("GEMINGA_URL");
        s3::ambient_variables().for_each(|name| _ = command.env_remove(name));
        for setting in self.s3().expect("it has a server").settings() {
            command.args(["--set", &setting]);
        }
        command
    }
}
