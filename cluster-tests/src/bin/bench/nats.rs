//! NATS JetStream with file storage and three replicas, through its own Rust client.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use async_nats::Subject;
use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::{self, Context, stream};
use bytes::Bytes;
use futures::future::LocalBoxFuture;
use futures::{FutureExt, StreamExt};
use geminga_cluster_tests::{Cluster, ClusterBuilder, eventually};

use crate::disk;
use crate::system::{Publisher, Subscriber, System};

const BYTES_IN_FLIGHT: usize = 16 << 20;
/// Its client allows 5,000 by default.
const MESSAGES_IN_FLIGHT: usize = 4000;
const PULL_BATCH: usize = 2000;
const MAX_ACK_PENDING: i64 = 20_000;
/// Its client leaves resending to the application.
const RESEND_TIMEOUT: Duration = Duration::from_millis(250);
const RESEND_PAUSE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub enum Syncing {
    /// Its default.
    Never,
    Always,
}

impl Syncing {
    pub fn name(self) -> &'static str {
        match self {
            Self::Never => "NATS",
            Self::Always => "NATS syncing",
        }
    }
}

/// Exits unless it is 2.10 or later.
pub fn version(binary: &Path) -> String {
    let output =
        Command::new(binary).arg("--version").output().map(|it| it.stdout).unwrap_or_default();
    let version =
        String::from_utf8_lossy(&output).trim().trim_start_matches("nats-server: v").to_owned();
    if version.split('.').map(|part| part.parse().unwrap_or(0)).lt([2, 10]) {
        eprintln!(
            "{} is not NATS 2.10 or later; set NATS_SERVER, or pass --alone",
            binary.display()
        );
        std::process::exit(2);
    }
    version
}

pub struct Nats {
    servers: Vec<Child>,
    /// For its addresses and its directory. None of its nodes runs.
    site: Cluster,
}

impl Nats {
    pub fn start(binary: &Path, syncing: Syncing) -> Self {
        disk::settle();
        let site = ClusterBuilder::new("", 3).build();
        let routes =
            Vec::from_iter(site.nodes().map(|node| format!("nats://{}:6222", site.ip(node))));
        let sync = if matches!(syncing, Syncing::Always) { ", sync_interval: always" } else { "" };
        let spawn = |node| {
            let ip = site.ip(node);
            let dir = site.data_dir(node);
            let file = site.dir().join(format!("{node}.conf"));
            let settings = format!(
                "server_name: n{node}\nlisten: \"{ip}:4222\"\njetstream {{ store_dir: {dir:?}{sync} }}\n\
                 cluster {{ name: bench, listen: \"{ip}:6222\", routes: {routes:?} }}\n"
            );
            fs::write(&file, settings).unwrap();
            let log = File::create(file.with_extension("log")).unwrap();
            Command::new(binary).arg("--config").arg(file).stderr(log).spawn().unwrap()
        };
        Self { servers: site.nodes().map(spawn).collect(), site }
    }

    async fn connect(&self, node: u64) -> Context {
        let address = format!("{}:4222", self.site.ip(node));
        jetstream::new(
            eventually("NATS to listen", async || async_nats::connect(&address).await.ok()).await,
        )
    }

    /// Of the topic's stream, which it creates.
    async fn leader(&self, topic: &str) -> u64 {
        let mut context = self.connect(1).await;
        context.set_timeout(Duration::from_secs(1));
        let config = stream::Config { name: topic.into(), num_replicas: 3, ..Default::default() };
        eventually("a stream leader", async || {
            let stream = context.get_or_create_stream(config.clone()).await.ok()?;
            stream.cached_info().cluster.as_ref()?.leader.as_ref()?.strip_prefix('n')?.parse().ok()
        })
        .await
    }
}

impl Drop for Nats {
    fn drop(&mut self) {
        self.site.nodes().for_each(|node| self.kill(node));
    }
}

impl System for Nats {
    type Publisher = Sender;
    type Subscriber = Puller;

    fn process_ids(&self) -> Vec<u32> {
        self.servers.iter().map(Child::id).collect()
    }

    fn window(&self, size: usize) -> usize {
        (BYTES_IN_FLIGHT / size).min(MESSAGES_IN_FLIGHT)
    }

    /// It has no batches. Its client joins what is queued into one write.
    async fn publisher(&self, topic: &str, _batching: bool) -> Sender {
        let mut context = self.connect(self.leader(topic).await).await;
        context.set_timeout(Duration::from_secs(60));
        Sender(context, topic.into())
    }

    async fn subscriber(&self, topic: &str) -> Puller {
        let context = self.connect(self.leader(topic).await).await;
        let config = pull::Config {
            durable_name: Some("bench".into()),
            max_ack_pending: MAX_ACK_PENDING,
            ..Default::default()
        };
        let consumer = context.create_consumer_on_stream(config, topic).await.unwrap();
        let messages =
            consumer.stream().max_messages_per_batch(PULL_BATCH).messages().await.unwrap();
        Puller { consumer, messages }
    }

    async fn doomed_topic(&self) -> (Sender, u64) {
        let leader = self.leader("t").await;
        (Sender(self.connect(self.site.others(leader)[0]).await, "t".into()), leader)
    }

    fn kill(&mut self, node: u64) {
        let server = &mut self.servers[node as usize - 1];
        _ = server.kill();
        _ = server.wait();
    }
}

pub struct Sender(Context, Subject);

impl Publisher for Sender {
    type Receipt = LocalBoxFuture<'static, ()>;

    async fn enqueue(&self, payload: Bytes) -> Self::Receipt {
        let pending = self.0.publish(self.1.clone(), payload).await.unwrap();
        async move { _ = pending.await.unwrap() }.boxed_local()
    }

    async fn send_until_stored(&self, payload: Bytes) {
        let attempt = async || self.0.publish(self.1.clone(), payload.clone()).await?.await;
        while !matches!(tokio::time::timeout(RESEND_TIMEOUT, attempt()).await, Ok(Ok(_))) {
            tokio::time::sleep(RESEND_PAUSE).await;
        }
    }
}

pub struct Puller {
    consumer: jetstream::consumer::Consumer<pull::Config>,
    messages: pull::Stream,
}

impl Subscriber for Puller {
    async fn next(&mut self) -> Bytes {
        let message = self.messages.next().await.unwrap().unwrap();
        message.ack().await.unwrap();
        message.message.payload
    }

    async fn finish(mut self) {
        eventually("the acks to be recorded", async || {
            self.consumer.info().await.ok().filter(|it| it.num_ack_pending == 0).map(drop)
        })
        .await;
    }
}
