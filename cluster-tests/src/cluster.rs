//! A cluster of processes, each on a loopback address of its own with the default ports.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;

use geminga_client::Client;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::TempDir;
use tonic::transport::Channel;

use crate::access::Access;
use crate::{Knobs, Process, Proxy, S3, disk, eventually, s3};

pub type NodeId = u64;

pub struct ClusterBuilder {
    binary: PathBuf,
    size: NodeId,
    settings: Vec<String>,
    env: Vec<(String, String)>,
    watch_syncs: bool,
    reroute_peers: bool,
    proxied: bool,
    secured: bool,
    s3: Option<Arc<S3>>,
}

impl ClusterBuilder {
    /// `binary` is the `geminga` to run, unless `TEST_GEMINGA` names another.
    pub fn new(binary: &str, size: NodeId) -> Self {
        Self::of(std::env::var_os("TEST_GEMINGA").map_or(binary.into(), PathBuf::from), size)
    }

    pub(crate) fn of(binary: PathBuf, size: NodeId) -> Self {
        Self {
            binary,
            size,
            settings: Vec::new(),
            env: Vec::new(),
            watch_syncs: false,
            reroute_peers: false,
            proxied: false,
            secured: false,
            s3: None,
        }
    }

    /// A `KEY=VALUE` for every node.
    pub fn set(mut self, setting: &str) -> Self {
        self.settings.push(setting.to_owned());
        self
    }

    pub fn set_all(self, settings: &[&str]) -> Self {
        settings.iter().fold(self, |builder, setting| builder.set(setting))
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Makes that the nodes' object store.
    pub fn with_s3(mut self, s3: Arc<S3>) -> Self {
        self.settings.extend(s3.settings());
        Self { s3: Some(s3), ..self }
    }

    /// Has the shim send peer traffic to a proxy, which the caller must run.
    pub(crate) fn reroute_peers(mut self) -> Self {
        self.reroute_peers = true;
        self.watch_syncs()
    }

    /// Preloads the shim, for [`Cluster::lose_power`], [`Cluster::fail_sync`] and [`Knobs`].
    pub fn watch_syncs(mut self) -> Self {
        self.watch_syncs = true;
        self
    }

    /// Puts [`Cluster::proxy`] between clients and every node.
    pub fn proxied(mut self) -> Self {
        self.proxied = true;
        self
    }

    /// Turns on TLS and tokens. [`Cluster::client`] is then the super-user's, and commands are left without
    /// credentials.
    pub(crate) fn secured(mut self) -> Self {
        self.secured = true;
        self
    }

    /// The cluster, with no node started.
    pub fn build(self) -> Cluster {
        // Holding a port in a subnet claims all of it against other tests.
        let (subnet, claim) = std::iter::repeat_with(|| {
            Ipv4Addr::new(127, rand::random_range(1..255), rand::random(), 254)
        })
        .take(100)
        .find_map(|ip| TcpListener::bind((ip, 6000)).ok().map(|listener| (ip, listener)))
        .expect("the tests need all of 127.0.0.0/8");
        let mut cluster = Cluster {
            dir: tempfile::Builder::new().prefix("geminga-test-").tempdir().unwrap(),
            processes: BTreeMap::new(),
            installed: BTreeMap::new(),
            config: None,
            failing_sync: None,
            proxy: Proxy::default(),
            access: Access::default(),
            subnet,
            _claim: claim,
            founders: self.size,
            options: self,
        };
        if cluster.options.secured {
            cluster.access = Access::secure(&mut cluster);
        }
        for node in cluster.nodes().filter(|_| cluster.options.proxied) {
            cluster.proxy.forward(&cluster.url(node), format!("{}:6660", cluster.ip(node)));
        }
        cluster
    }

    /// The cluster, with every node ready.
    pub async fn start(self) -> Cluster {
        let mut cluster = self.build();
        cluster.start_all().await;
        cluster
    }
}

/// Kills its processes when dropped. If the test has failed, it keeps their logs and data.
pub struct Cluster {
    options: ClusterBuilder,
    /// The nodes after these use `--join`.
    founders: NodeId,
    /// An address in the /24 of its nodes.
    subnet: Ipv4Addr,
    _claim: TcpListener,
    dir: TempDir,
    processes: BTreeMap<NodeId, Child>,
    /// The nodes with a binary and settings of their own.
    installed: BTreeMap<NodeId, (PathBuf, Vec<String>)>,
    config: Option<PathBuf>,
    failing_sync: Option<String>,
    pub proxy: Proxy,
    pub(crate) access: Access,
}

impl Cluster {
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + use<> {
        1..=self.options.size
    }

    pub fn running(&self) -> impl Iterator<Item = NodeId> + use<> {
        Vec::from_iter(self.processes.keys().copied()).into_iter()
    }

    /// Numbers one more node, which is not started.
    pub fn add_node(&mut self) -> NodeId {
        self.options.size += 1;
        self.options.size
    }

    /// The two nodes of three that are not `node`.
    pub fn others(&self, node: NodeId) -> [NodeId; 2] {
        [node % 3 + 1, (node + 1) % 3 + 1]
    }

    pub fn ip(&self, node: NodeId) -> Ipv4Addr {
        let [a, b, c, _] = self.subnet.octets();
        Ipv4Addr::new(a, b, c, node as u8)
    }

    pub(crate) fn advertised_ip(&self, node: NodeId) -> Ipv4Addr {
        self.ip(if self.options.proxied { 100 + node } else { node })
    }

    pub fn url(&self, node: NodeId) -> String {
        format!("{}:6660", self.advertised_ip(node))
    }

    pub fn urls(&self) -> String {
        self.nodes().map(|node| self.url(node)).collect::<Vec<_>>().join(",")
    }

    pub fn pulsar_url(&self) -> String {
        self.access.pulsar_url(self.nodes().map(|node| self.ip(node)))
    }

    pub fn peers(&self) -> String {
        (1..=self.founders)
            .map(|node| format!("{node}={}:6670", self.ip(node)))
            .collect::<Vec<_>>()
            .join(",")
    }

    pub fn s3(&self) -> Option<&Arc<S3>> {
        self.options.s3.as_ref()
    }

    /// A place for the test's own files.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn data_dir(&self, node: NodeId) -> PathBuf {
        self.dir().join(format!("data-{node}"))
    }

    pub fn journal_bytes(&self, node: NodeId) -> u64 {
        disk::bytes_under(&self.data_dir(node).join("journal"))
    }

    fn log_path(&self, node: NodeId) -> PathBuf {
        self.dir().join(format!("node-{node}.log"))
    }

    fn notes_dir(&self) -> PathBuf {
        self.dir().join("syncs")
    }

    fn knobs_path(&self, node: NodeId) -> PathBuf {
        self.dir().join(format!("knobs-{node}"))
    }

    pub fn knobs(&self, node: NodeId) -> Knobs {
        assert!(self.options.watch_syncs);
        Knobs::open(&self.knobs_path(node))
    }

    /// Leaves the logs and data in place when dropped.
    pub fn keep(&mut self) {
        self.dir.disable_cleanup(true);
    }

    /// Everything that the node has logged, over all its runs.
    pub fn log(&self, node: NodeId) -> String {
        fs::read_to_string(self.log_path(node)).unwrap_or_default()
    }

    /// A `geminga` command that talks to this cluster.
    pub fn command(&self, args: &[&str]) -> tokio::process::Command {
        self.command_of(self.binary(), args)
    }

    pub(crate) fn command_of(&self, binary: &Path, args: &[&str]) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(binary);
        command.args(args).env("GEMINGA_URL", self.urls()).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub async fn client(&self) -> Client {
        self.access.client(&self.urls()).connect().await.unwrap()
    }

    /// A client that is given only this node's address.
    pub async fn client_via(&self, node: NodeId) -> Client {
        self.access.client(&self.url(node)).connect().await.unwrap()
    }

    /// For gRPC stubs. It connects at its first call.
    pub fn channel(&self, node: NodeId) -> Channel {
        self.access.channel(&self.url(node))
    }

    /// A `KEY=VALUE` for the nodes that start from now on.
    pub fn set(&mut self, setting: &str) {
        self.options.settings.push(setting.to_owned());
    }

    /// From its next start, the node has `settings` beside those of every node, and no earlier ones of its own.
    pub fn set_for(&mut self, node: NodeId, settings: &[&str]) {
        let binary = self.binary().to_owned();
        self.install(node, &binary, settings);
    }

    /// A file of settings for the nodes that start from now on.
    pub fn configure(&mut self, file: &Path) {
        self.config = Some(file.to_owned());
    }

    pub fn binary(&self) -> &Path {
        &self.options.binary
    }

    /// From its next start, the node runs `binary`, with `settings` beside those of every node.
    pub fn install(&mut self, node: NodeId, binary: &Path, settings: &[&str]) {
        let settings = settings.iter().map(ToString::to_string).collect();
        self.installed.insert(node, (binary.to_owned(), settings));
    }

    /// Starts the process without waiting for it to be ready.
    pub fn spawn(&mut self, node: NodeId) {
        let log = File::options().create(true).append(true).open(self.log_path(node)).unwrap();
        let (binary, own_settings) = (self.installed.get(&node))
            .map_or((self.binary(), &[][..]), |(binary, settings)| (binary, settings));
        let mut command = Command::new(binary);
        command.arg("serve").arg("--data-dir").arg(self.data_dir(node));
        command.args(["--bind", &self.ip(node).to_string(), "--node-id", &node.to_string()]);
        command.args(["--advertise", &self.advertised_ip(node).to_string()]);
        if node <= self.founders {
            command.args(["--peers", &self.peers()]);
        } else {
            let member = self.running().next().unwrap_or(1);
            command.args(["--join", &format!("{}:6670", self.ip(member))]);
        }
        if let Some(file) = &self.config {
            command.arg("--config").arg(file);
        }
        let settings = self.options.settings.iter().chain(own_settings);
        command.args(settings.flat_map(|setting| ["--set", setting]));
        if self.options.watch_syncs {
            fs::create_dir_all(self.notes_dir()).unwrap();
            command.env("LD_PRELOAD", disk::shim_path()).env("SHIM_NOTES", self.notes_dir());
            command.envs(self.failing_sync.take().map(|plan| ("SHIM_FAIL", plan)));
            // The shim needs the file to be there.
            self.knobs(node);
            command.env("SHIM_KNOBS", self.knobs_path(node));
        }
        if self.options.reroute_peers {
            command.env("SHIM_REROUTE", self.ip(node).to_string());
        }
        s3::ambient_variables().for_each(|name| _ = command.env_remove(name));
        command.envs(self.options.env.iter().cloned());
        let child = command.stdin(Stdio::null()).stderr(log).spawn().unwrap();
        assert!(self.processes.insert(node, child).is_none(), "node {node} is already running");
    }

    pub async fn start(&mut self, node: NodeId) {
        self.spawn(node);
        self.ready(node).await;
    }

    pub async fn start_all(&mut self) {
        self.nodes().for_each(|node| self.spawn(node));
        for node in self.nodes() {
            self.ready(node).await;
        }
    }

    pub async fn ready(&mut self, node: NodeId) {
        eventually(&format!("node {node} to be ready"), async || {
            let exit = self.processes.get_mut(&node).unwrap().try_wait().unwrap();
            assert_eq!(exit, None, "node {node} has exited");
            self.http_get(node, "/ready").await.filter(|(status, _)| *status == 200)
        })
        .await;
    }

    /// kill -9.
    pub fn kill(&mut self, node: NodeId) {
        let mut child = self.processes.remove(&node).expect("the node is running");
        assert_eq!(child.try_wait().unwrap(), None, "node {node} had exited by itself");
        child.kill().unwrap();
        child.wait().unwrap();
    }

    /// kill -9 for every running node at once, so that none sees the others go.
    pub fn kill_all(&mut self) {
        let running: Vec<_> = self.processes.keys().copied().collect();
        running.iter().for_each(|&node| self.pause(node));
        running.iter().for_each(|&node| self.kill(node));
    }

    /// Kills every node and discards what they had not synced. Returns how many bytes that was.
    pub fn lose_power(&mut self) -> u64 {
        assert!(self.options.watch_syncs);
        self.kill_all();
        self.nodes().map(|node| disk::drop_unsynced(&self.data_dir(node), &self.notes_dir())).sum()
    }

    /// The next node to start has its `nth` sync of a path that contains `text` fail.
    pub fn fail_sync(&mut self, nth: u32, text: &str) {
        assert!(self.options.watch_syncs);
        self.failing_sync = Some(format!("{nth}:{text}"));
    }

    pub fn pause(&self, node: NodeId) {
        self.signal(node, Signal::STOP);
        // Its threads run on for a moment after the signal, which is enough to store a message.
        let halted = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.processes[&node])), halted).unwrap();
    }

    pub fn resume(&self, node: NodeId) {
        self.signal(node, Signal::CONT);
    }

    /// SIGTERM, and the wait for its exit.
    pub async fn terminate(&mut self, node: NodeId) -> ExitStatus {
        self.signal(node, Signal::TERM);
        self.exit_of(node).await
    }

    pub async fn exit_of(&mut self, node: NodeId) -> ExitStatus {
        let child = self.processes.get_mut(&node).expect("the node was started");
        let status =
            eventually(&format!("node {node} to exit"), async || child.try_wait().unwrap()).await;
        self.processes.remove(&node);
        status
    }

    /// Reports, once, that a node has exited by itself.
    pub fn exited(&mut self, node: NodeId) -> Option<ExitStatus> {
        let status = self.processes.get_mut(&node)?.try_wait().unwrap()?;
        self.processes.remove(&node);
        Some(status)
    }

    pub(crate) fn signal(&self, node: NodeId, signal: Signal) {
        kill_process(Pid::from_child(&self.processes[&node]), signal).unwrap();
    }

    /// The most memory that the node's process has had resident, in MiB.
    pub fn peak_memory(&self, node: NodeId) -> u64 {
        self.process(node).peak_kib() / 1024
    }

    pub fn process(&self, node: NodeId) -> Process {
        Process(self.processes[&node].id())
    }

    pub async fn leader(&self) -> NodeId {
        let admin = self.client().await.admin();
        let running = |leader: &NodeId| self.processes.contains_key(leader);
        eventually("a Raft leader", async || {
            admin.cluster_status().await.ok()?.leader.filter(running)
        })
        .await
    }

    pub async fn owner(&self, topic: &str) -> NodeId {
        let admin = self.client().await.admin();
        let running = |owner: &NodeId| self.processes.contains_key(owner);
        eventually("an owner", async || {
            admin.topic(topic).await.ok()?.segments[0].owner.filter(running)
        })
        .await
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for child in self.processes.values_mut() {
            _ = child.kill();
            _ = child.wait();
        }
        let panicked = self.nodes().any(|node| self.log(node).contains("panicked at"));
        if std::thread::panicking() || panicked {
            for node in self.nodes() {
                let log = self.log(node);
                let lines: Vec<_> = log.lines().collect();
                eprintln!(
                    "--- node {node}\n{}",
                    lines[lines.len().saturating_sub(25)..].join("\n")
                );
            }
            self.dir.disable_cleanup(true);
            eprintln!("logs and data are kept in {}", self.dir().display());
            assert!(std::thread::panicking(), "a node panicked");
        }
    }
}
