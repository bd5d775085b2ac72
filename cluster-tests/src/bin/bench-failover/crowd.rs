//! The other topics of a failover, and their producers.

use std::process::Stdio;

use futures::StreamExt;
use geminga_client::{Client, Message, Producer};
use geminga_cluster_tests::{Cluster, NodeId, programs};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};

const TOPICS_AT_ONCE: usize = 512;
const PROBE_BYTES: usize = 1024;

pub enum Crowd {
    Sdk(Vec<Producer>),
    Java(Box<JavaCrowd>),
}

pub struct JavaCrowd {
    child: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

/// The producer whose gap is measured. It shares the crowd's client.
pub enum Probe {
    Sdk(Producer),
    Java(usize),
}

impl Crowd {
    /// Leaves each topic loaded, with an open ledger.
    pub async fn of_the_sdk(client: &Client, topics: usize) -> Self {
        let open = async |number| {
            let producer = client.producer(&format!("t{number}")).create().await.unwrap();
            producer.send(Message::new("")).await.unwrap();
            producer
        };
        let opened = futures::stream::iter(0..topics).map(open).buffer_unordered(TOPICS_AT_ONCE);
        Self::Sdk(opened.collect().await)
    }

    pub fn of_java(cluster: &Cluster, topics: usize) -> Self {
        let mut java = programs::java("load", "geminga.load.Crowd");
        java.args([&cluster.pulsar_url(), &topics.to_string()]);
        // It would log thousands of warnings at each fault.
        java.env("_JAVA_OPTIONS", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error");
        let mut child = java.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap()).lines();
        Self::Java(Box::new(JavaCrowd { child, answers }))
    }

    /// Java's messages are empty, whatever the size.
    pub async fn send_through_each(&mut self, size: usize) {
        let Self::Sdk(producers) = self else { return self.order("each").await };
        let send = async |it: &Producer| _ = it.send(Message::new(vec![0; size])).await.unwrap();
        futures::stream::iter(&*producers).for_each_concurrent(TOPICS_AT_ONCE, send).await;
    }

    /// With its topic's owner.
    pub async fn probe(
        &self,
        cluster: &Cluster,
        client: &Client,
        number: usize,
    ) -> (Probe, NodeId) {
        let (probe, topic) = match self {
            Self::Java(_) => (Probe::Java(number), format!("t{number}")),
            Self::Sdk(_) => {
                let topic = format!("probe-{number}");
                (Probe::Sdk(client.producer(&topic).create().await.unwrap()), topic)
            }
        };
        (probe, cluster.owner(&topic).await)
    }

    pub async fn send_through(&mut self, probe: &Probe) {
        match probe {
            Probe::Sdk(it) => _ = it.send(Message::new(vec![0; PROBE_BYTES])).await.unwrap(),
            Probe::Java(number) => self.order(&format!("probe {number}")).await,
        }
    }

    async fn order(&mut self, line: &str) {
        let Self::Java(java) = self else { unreachable!("only Java takes orders") };
        java.child.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).await.unwrap();
        assert_eq!(java.answers.next_line().await.unwrap().as_deref(), Some("done"));
    }
}
