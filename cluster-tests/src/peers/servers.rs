//! The Java processes of a peer's cluster. They are killed when it is dropped.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use crate::{Cluster, ClusterBuilder, programs};

/// Several virtual machines start at once, on few cores.
const TIME_TO_START: Duration = Duration::from_secs(300);

pub struct Servers {
    /// Of Maven, whose libraries they run.
    module: &'static str,
    running: Vec<Child>,
    /// For its addresses and its directory. None of its nodes runs.
    pub site: Cluster,
}

impl Servers {
    pub fn new(module: &'static str) -> Self {
        Self { module, running: Vec::new(), site: ClusterBuilder::new("", 3).build() }
    }

    /// Every node's, with commas between them.
    pub fn addresses(&self, port: u16) -> String {
        Vec::from_iter(self.site.nodes().map(|node| format!("{}:{port}", self.site.ip(node))))
            .join(",")
    }

    /// Returns the file's path.
    pub fn write(&self, name: &str, lines: &[String]) -> String {
        let path = self.site.dir().join(name);
        fs::write(&path, lines.join("\n")).unwrap();
        path.display().to_string()
    }

    pub fn spawn(&mut self, main: &str, args: &[&str]) {
        self.running.push(self.command(main, args).spawn().unwrap());
    }

    pub fn run(&self, main: &str, args: &[&str]) {
        let status = self.command(main, args).status().unwrap();
        assert!(status.success(), "{main} failed:\n{}", self.output());
    }

    pub async fn until(&mut self, what: &str, mut holds: impl AsyncFnMut(&Cluster) -> bool) {
        let started = Instant::now();
        while !holds(&self.site).await {
            let all_run = self.running.iter_mut().all(|it| it.try_wait().unwrap().is_none());
            let has_time = started.elapsed() < TIME_TO_START;
            assert!(all_run && has_time, "gave up waiting for {what}:\n{}", self.output());
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    fn command(&self, main: &str, args: &[&str]) -> Command {
        let log = File::options().create(true).append(true).open(self.log()).unwrap();
        let mut command = programs::java(self.module, main).into_std();
        command.args(args).current_dir(self.site.dir());
        command.stdout(log.try_clone().unwrap()).stderr(log);
        command
    }

    fn log(&self) -> PathBuf {
        self.site.dir().join("servers.log")
    }

    fn output(&self) -> String {
        fs::read_to_string(self.log()).unwrap()
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        for server in &mut self.running {
            _ = server.kill();
            _ = server.wait();
        }
    }
}
