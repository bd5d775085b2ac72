//! Chunked messages.

mod faults;
mod stock;
mod units;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Stdio;

use bytes::Bytes;
use geminga_client::{Admin, Client, Compression, Message, Producer};
use geminga_cluster_tests::*;
use geminga_proto::entry::{Origin, Split};
use geminga_proto::pulsar::{self, Command, Frame};
use rand::{Rng, SeedableRng};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};

use crate::{backlog, python, run, succeeded};

fn noise(seed: u64, size: usize) -> Bytes {
    let mut bytes = vec![0; size];
    rand::rngs::StdRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes.into()
}

async fn chunking(client: &Client, topic: &str) -> Producer {
    client.producer(topic).chunking_enabled(true).send_timeout(None).create().await.unwrap()
}

async fn until_no_backlog(admin: &Admin, topic: &str, subscription: &str) {
    eventually("an empty backlog", async || {
        (backlog(admin, topic, subscription).await == 0).then_some(())
    })
    .await
}

/// The stock client, and the payloads that it knows, by their numbers.
struct Stock {
    url: String,
    directory: PathBuf,
}

impl Stock {
    fn new(cluster: &Cluster, payloads: &[Bytes]) -> Self {
        let directory = cluster.dir().join("payloads");
        std::fs::create_dir(&directory).unwrap();
        for (number, payload) in payloads.iter().enumerate() {
            std::fs::write(directory.join(format!("{number:03}")), payload).unwrap();
        }
        Self { url: cluster.pulsar_url(), directory }
    }

    fn command(&self, topic: &str, args: &[&str]) -> tokio::process::Command {
        let mut command = python("chunks.py");
        command.args([&self.url, topic]).arg(&self.directory).args(args);
        command
    }

    async fn produce(&self, topic: &str, codec: &str) {
        succeeded(run(&mut self.command(topic, &["produce", codec]), b"").await);
    }

    fn consume(&self, topic: &str, subscription: &str, kind: &str, acks: &str) -> StockConsumer {
        let mut child = self
            .command(topic, &["consume", subscription, kind, acks])
            .stderr(Stdio::inherit())
            .spawn()
            .unwrap();
        StockConsumer { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }
}

struct StockConsumer {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl StockConsumer {
    async fn next(&mut self) -> Option<usize> {
        let line = in_time("the stock consumer", self.lines.next_line()).await.unwrap()?;
        Some(line.parse().expect("a whole message"))
    }

    /// Adds what it receives to `seen`, until that has `count`.
    async fn fill(&mut self, seen: &mut BTreeSet<usize>, count: usize) {
        while seen.len() < count {
            seen.insert(self.next().await.unwrap());
        }
    }

    /// kill -9. Returns what it had received.
    async fn kill(mut self) -> BTreeSet<usize> {
        self.child.kill().await.unwrap();
        let mut seen = BTreeSet::new();
        while let Some(number) = self.next().await {
            seen.insert(number);
        }
        seen
    }
}

/// A producer of Pulsar's protocol that sends one chunk when told to.
struct ChunkSender {
    connection: Bare,
    request: pulsar::Producer,
    split: Split,
}

impl ChunkSender {
    async fn new(
        cluster: &Cluster,
        topic: &str,
        name: &str,
        message: Message,
        chunk_size: usize,
    ) -> Self {
        let mut split = Split::new(&message, Compression::None, chunk_size).unwrap();
        split.stamp(Origin { producer_name: name, publish_time: 4000 }, 0);
        let request = pulsar::Producer {
            topic: topic.into(),
            producer_name: Some(name.into()),
            ..Default::default()
        };
        let mut sender = Self { connection: Bare::connect(cluster).await, request, split };
        assert!(matches!(sender.attach().await, Command::ProducerSuccess(_)));
        sender
    }

    async fn attach(&mut self) -> Command {
        self.connection.send(Command::Producer(self.request.clone())).await;
        self.connection.next().await.unwrap()
    }

    async fn try_send(&mut self, index: u32) -> Command {
        self.connection
            .send(Frame {
                command: Command::Publish(Default::default()),
                entry: self.split.chunk(index),
            })
            .await;
        self.connection.next().await.unwrap()
    }

    async fn send(&mut self, index: u32) {
        assert!(matches!(self.try_send(index).await, Command::SendReceipt(_)));
    }
}

/// Each payload comes from a producer of its own, in three chunks, and all first chunks come first.
async fn interleave(cluster: &Cluster, topic: &str, payloads: &[Bytes]) {
    let mut senders = Vec::new();
    for (number, payload) in payloads.iter().enumerate() {
        senders.push(
            ChunkSender::new(
                cluster,
                topic,
                &number.to_string(),
                Message::new(payload.clone()),
                payload.len().div_ceil(3),
            )
            .await,
        );
    }
    for index in 0..3 {
        for sender in &mut senders {
            sender.send(index).await;
        }
    }
}
