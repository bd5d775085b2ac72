//! One Java load generator on Geminga's Pulsar port, on Kafka and on Pulsar, each with three copies.

mod kafka;

use std::collections::BTreeMap;

use clap::ValueEnum;
use geminga_client::admin::{Policies, Scope};
use geminga_cluster_tests::programs;

use crate::Part;
use crate::loads::Figures;
use crate::product::Geminga;
use crate::report::log;

/// As in the generator's `Topic`.
const TOPIC: &str = "load";
/// As in its `Transactor`.
const TOPICS_OF_TRANSACTIONS: [&str; 2] = ["left", "right"];
/// Of a partition, so that a long run fits the disk.
const KEPT_BYTES: u64 = 4 << 30;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Peer {
    /// With its default, which does not sync before a receipt
    Kafka,
    KafkaSyncing,
    /// With its default, which syncs its journal before a receipt
    Pulsar,
    PulsarNotSyncing,
}

impl Peer {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Kafka => "Kafka",
            Self::KafkaSyncing => "Kafka syncing",
            Self::Pulsar => "Pulsar",
            Self::PulsarNotSyncing => "Pulsar not syncing",
        }
    }
}

/// A load runs in rounds, all on one cluster.
#[derive(Clone, Copy)]
pub struct Rounds {
    pub seconds: u64,
    pub warming_up: usize,
    pub measured: usize,
}

#[derive(Clone, Copy)]
pub struct Load {
    kind: &'static str,
    /// The partitions, or the messages of a transaction.
    size: u32,
    rounds: Rounds,
}

impl Load {
    /// `None` if the part is not one of the Java client's.
    pub fn of(part: Part, rounds: Rounds) -> Option<Self> {
        let (kind, size) = match part {
            Part::JavaOne => ("rate", 1),
            Part::JavaMany => ("rate", 1000),
            Part::JavaEndToEnd => ("latency", 1),
            Part::CommitOne => ("commit", 1),
            Part::CommitTen => ("commit", 10),
            Part::CommitThousand => ("commit", 1000),
            Part::FlushThousand => ("flush", 1000),
            _ => return None,
        };
        // Large batches make few requests, so Kafka's code takes longer to be compiled.
        let warming_up = rounds.warming_up * if part == Part::JavaOne { 2 } else { 1 };
        Some(Self { kind, size, rounds: Rounds { warming_up, ..rounds } })
    }

    fn is_of_transactions(self) -> bool {
        matches!(self.kind, "commit" | "flush")
    }

    pub fn suits(self, peer: Peer) -> bool {
        !self.is_of_transactions()
            || self.kind == "commit" && matches!(peer, Peer::Kafka | Peer::KafkaSyncing)
    }

    pub async fn on_geminga(self, binary: &str) -> Vec<Figures> {
        let geminga = Geminga::start(binary, &[]).await;
        let admin = geminga.client.admin();
        let (topics, partitions) = match self.is_of_transactions() {
            true => (&TOPICS_OF_TRANSACTIONS[..], 1),
            false => (&[TOPIC][..], self.size),
        };
        for topic in topics {
            admin.create_partitioned_topic(topic, partitions).await.unwrap();
            let retention = Policies::default().with_retention(None, Some(KEPT_BYTES));
            admin.set_policies(Scope::Topic(topic), retention).await.unwrap();
        }
        self.run("pulsar", &geminga.cluster.pulsar_url()).await
    }

    pub async fn on(self, peer: Peer) -> Vec<Figures> {
        match peer {
            Peer::Kafka | Peer::KafkaSyncing => {
                crate::disk::settle();
                let servers = kafka::start(peer == Peer::KafkaSyncing).await;
                self.run("kafka", &servers.addresses(kafka::PORT)).await
            }
            Peer::Pulsar | Peer::PulsarNotSyncing => {
                crate::disk::settle();
                let servers =
                    geminga_cluster_tests::peers::pulsar::start(peer == Peer::Pulsar, self.size)
                        .await;
                self.run("pulsar", &servers.site.pulsar_url()).await
            }
        }
    }

    async fn run(self, client: &str, addresses: &str) -> Vec<Figures> {
        let Rounds { seconds, warming_up, measured } = self.rounds;
        let main = if self.is_of_transactions() { "Transactions" } else { "Load" };
        let mut generator = programs::java("load", format!("geminga.load.{main}"));
        generator.args([client, addresses, self.kind]);
        generator.args(
            [self.size.into(), (warming_up + measured) as u64, seconds].map(|it| it.to_string()),
        );
        let output = generator.output().await.unwrap();
        if !output.status.success() {
            // The benchmark fails only at its end, so that the other figures are kept.
            let cause = String::from_utf8_lossy(&output.stderr);
            eprintln!("the load on {addresses} failed, with {}:\n{cause}", output.status);
            return Vec::new();
        }
        let read = |line: &str| {
            let printed: BTreeMap<String, f64> = serde_json::from_str(line).unwrap();
            let figure = |name| Some((name, *printed.get(name)?));
            ["rate", "p50", "p99"].into_iter().filter_map(figure).collect()
        };
        let mut rounds: Vec<_> =
            str::from_utf8(&output.stdout).unwrap().lines().map(read).collect();
        rounds.drain(..warming_up).for_each(|figures| log("warming up", &figures));
        rounds
    }
}
