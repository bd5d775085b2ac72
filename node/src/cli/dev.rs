//! `geminga dev`: three nodes on this machine, each a process of its own, so that one can be killed.

use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use futures::future::try_join_all;
use geminga_proto::Error;
use geminga_raft::blocking;
use tokio::fs;
use tokio::net::TcpStream;
use tokio::process::{Child, ChildStdin, Command};
use tokio::time::sleep;

use super::node_flags::NodeFlags;
use super::output;
use crate::frontend::listen;
use crate::quota::Memory;
use crate::serve::stop_signal;
use crate::settings::{LEAST_MEMORY_BYTES, Settings};

const NODES: u8 = 3;
/// Long enough to see the other two carry on.
const RESTART_DELAY: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The settings that tell the nodes apart, or where the others are.
const OWN_KEYS: [&str; 5] =
    ["node.id", "node.data_dir", "listen.advertise", "cluster.peers", "cluster.join"];

#[derive(Args)]
pub struct Dev {
    /// Where the nodes keep their data, their logs and their process ids
    #[arg(long, value_name = "DIR", default_value = "dev-data")]
    data_dir: PathBuf,
    /// The first node's address. The others have the next two [default: 127.0.0.1]
    #[arg(long, value_name = "IP")]
    bind: Option<String>,
    /// A TOML file of settings for all three
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// One setting for all three; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

struct Node {
    id: u8,
    ip: Ipv4Addr,
    grpc_port: u16,
    /// Its data directory. Its log and its process id are beside that.
    path: PathBuf,
    command: Command,
}

/// A node exits once its standard input is closed, so none outlives this process, however that ends.
struct Running {
    child: Child,
    _input: Option<ChildStdin>,
}

impl Dev {
    pub async fn run(self) -> Result<()> {
        let stop = stop_signal()?;
        let data_dir = self.data_dir.clone();
        let (settings, mut nodes) = blocking(move || self.plan()).await?;
        fs::create_dir_all(&data_dir)
            .await
            .with_context(|| format!("cannot create {}", data_dir.display()))?;
        for node in &nodes {
            if node.is_listening().await {
                bail!(
                    "something listens on {}:{} already; stop it, or give another --bind",
                    node.ip,
                    node.grpc_port
                );
            }
        }
        let summary = summary(&settings, &nodes, &data_dir);
        let mut running = Vec::new();
        let serve = async {
            for node in &mut nodes {
                running.push(node.spawn().await?);
            }
            try_join_all(nodes.iter().zip(&mut running).map(|(node, it)| node.until_ready(it)))
                .await?;
            // Only now, or a second `geminga dev` in this folder would overwrite the first one's.
            for (node, running) in nodes.iter().zip(&running) {
                node.write_pid(running).await?;
            }
            output::write(summary.as_bytes()).await?;
            try_join_all(nodes.iter_mut().zip(&mut running).map(|(node, it)| node.keep_up(it)))
                .await
        };
        let outcome = tokio::select! {
            biased;
            () = stop => Ok(()),
            outcome = serve => outcome.map(drop),
        };
        // With all three leaving, none could hand its topics over. A kill loses nothing.
        for (node, Running { child, .. }) in nodes.iter().zip(&mut running) {
            let pid = child.id().map(|it| format!("{it}\n"));
            _ = child.kill().await;
            // If this one could not start, the file may be that of another `geminga dev` in this folder.
            if fs::read_to_string(node.file("pid")).await.ok() == pid {
                _ = fs::remove_file(node.file("pid")).await;
            }
        }
        outcome
    }

    /// Blocks.
    fn plan(self) -> Result<(Settings, Vec<Node>)> {
        let flags = NodeFlags::shared(self.bind, self.set.clone());
        let (_, settings, topology) = flags.resolve(self.config.clone())?;
        if let Some(key) = OWN_KEYS.iter().find(|key| settings.given.has(key)) {
            bail!(Error::invalid(format!(
                "geminga dev sets {key} itself; use geminga serve to choose it"
            )));
        }
        let addresses = addresses(settings.bind)?;
        let peers =
            (1..).zip(&addresses).map(|(id, ip)| format!("{id}={ip}:{}", topology.peer_port));
        let peers = Vec::from_iter(peers).join(",");
        let share = Memory::new(None).total_bytes() / usize::from(NODES);
        let memory = settings.limits.memory_bytes.unwrap_or(share.max(LEAST_MEMORY_BYTES));
        let program = std::env::current_exe().context("cannot find this program's file")?;
        let node = |(id, ip): (u8, Ipv4Addr)| {
            let path = self.data_dir.join(id.to_string());
            let mut command = Command::new(&program);
            command.args(["serve", "--exit-with-stdin", "--peers", &peers]);
            command.arg("--data-dir").arg(&path);
            command.args(self.config.iter().flat_map(|it| ["--config".as_ref(), it.as_os_str()]));
            let own = [format!("listen.bind={ip}"), format!("limits.memory_bytes={memory}")];
            command.args(self.set.iter().chain(&own).flat_map(|it| ["--set", it]));
            Node { id, ip, grpc_port: settings.grpc_port, path, command }
        };
        let nodes = (1..).zip(addresses).map(node).collect();
        Ok((settings, nodes))
    }
}

fn addresses(first: IpAddr) -> Result<Vec<Ipv4Addr>, Error> {
    match first {
        IpAddr::V4(ip) if ip.is_loopback() && ip.octets()[3] < u8::MAX - (NODES - 1) => {
            Ok((0..NODES).map(|it| Ipv4Addr::from_bits(ip.to_bits() + u32::from(it))).collect())
        }
        _ => Err(Error::invalid(format!(
            "geminga dev needs three loopback addresses in a row, such as from 127.0.0.1 on, and not from {first}"
        ))),
    }
}

fn summary(settings: &Settings, nodes: &[Node], data_dir: &Path) -> String {
    let infos =
        Vec::from_iter(nodes.iter().map(|it| listen::addresses_at(settings, &it.ip.to_string())));
    let grpc = Vec::from_iter(infos.iter().map(|it| it.grpc_address.as_str())).join(",");
    let pulsar = Vec::from_iter(infos.iter().map(|it| it.any_pulsar_address())).join(",");
    let console = infos[0].any_http_address();
    let (pulsar_scheme, http_scheme) = match settings.security.has_plaintext() {
        true => ("pulsar", "http"),
        false => ("pulsar+ssl", "https"),
    };
    let dir = data_dir.display();
    format!(
        "Three nodes are running. Ctrl-C stops them, and keeps their data.\n\n\
         Command line and SDK   export GEMINGA_URL={grpc}\n\
         Pulsar's clients       {pulsar_scheme}://{pulsar}\n\
         Console and admin API  {http_scheme}://{console}\n\
         Node 1                 {dir}/1 has its data, {dir}/1.log its log, {dir}/1.pid its process id\n\n"
    )
}

impl Node {
    fn file(&self, extension: &str) -> PathBuf {
        self.path.with_extension(extension)
    }

    async fn spawn(&mut self) -> Result<Running> {
        let path = self.file("log");
        let log = fs::File::options().create(true).append(true).open(&path).await;
        let log = log.with_context(|| format!("cannot write {}", path.display()))?;
        self.command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log.into_std().await);
        let mut child =
            self.command.spawn().with_context(|| format!("cannot start node {}", self.id))?;
        // Waiting for a child would close it.
        Ok(Running { _input: child.stdin.take(), child })
    }

    async fn write_pid(&self, running: &Running) -> Result<()> {
        let path = self.file("pid");
        let written =
            fs::write(&path, format!("{}\n", running.child.id().unwrap_or_default())).await;
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    /// A node opens its clients' port once it is a member of the cluster.
    async fn is_listening(&self) -> bool {
        TcpStream::connect((self.ip, self.grpc_port)).await.is_ok()
    }

    async fn until_ready(&self, running: &mut Running) -> Result<()> {
        let listening = async {
            while !self.is_listening().await {
                sleep(POLL_INTERVAL).await;
            }
        };
        tokio::select! {
            status = running.child.wait() => bail!(self.failure(status?).await),
            () = listening => Ok(()),
        }
    }

    async fn failure(&self, status: ExitStatus) -> String {
        let log = fs::read(self.file("log")).await.unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        format!(
            "node {} could not start ({status}): {}",
            self.id,
            log.lines().last().unwrap_or_default()
        )
    }

    async fn keep_up(&mut self, running: &mut Running) -> Result<()> {
        loop {
            let (id, status) = (self.id, running.child.wait().await?);
            _ = fs::remove_file(self.file("pid")).await;
            let delay = RESTART_DELAY.as_secs();
            output::write(
                format!("Node {id} has stopped ({status}), and starts again in {delay} seconds.\n")
                    .as_bytes(),
            )
            .await?;
            sleep(RESTART_DELAY).await;
            *running = self.spawn().await?;
            self.write_pid(running).await?;
            self.until_ready(running).await?;
            output::write(format!("Node {id} is back.\n").as_bytes()).await?;
        }
    }
}
