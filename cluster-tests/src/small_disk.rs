//! A real filesystem of a given size. It is mounted in a namespace, so it needs no privileges.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

pub struct SmallDisk {
    /// Keeps the namespace until its input closes.
    holder: Child,
    mount_point: TempDir,
}

impl SmallDisk {
    /// Makes `link` lead to a directory on the new filesystem.
    pub fn mount(mebibytes: u64, link: &Path) -> Self {
        let mount_point = tempfile::tempdir().unwrap();
        let script =
            r#"mount -t tmpfs -o "size=$0m" small "$1" && mkdir "$1/data" && echo mounted && cat"#;
        let mut command = Command::new("unshare");
        command.args([
            "--user",
            "--map-root-user",
            "--mount",
            "sh",
            "-c",
            script,
            &mebibytes.to_string(),
        ]);
        let mut holder = command
            .arg(mount_point.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let answer = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        assert!(answer.is_some(), "cannot mount a tmpfs; this test needs user namespaces");
        let disk = Self { holder, mount_point };
        std::os::unix::fs::symlink(disk.root().join("data"), link).unwrap();
        disk
    }

    pub fn root(&self) -> PathBuf {
        format!("/proc/{}/root{}", self.holder.id(), self.mount_point.path().display()).into()
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        _ = self.holder.wait();
    }
}
