//! Measures Geminga, NATS JetStream, Kafka and Pulsar in turn, each on three nodes of this machine,
//! and the disk.

mod chart;
mod costs;
mod disk;
mod growth;
mod java;
mod loads;
mod nats;
mod product;
mod report;
mod system;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};

use loads::Publish;
use nats::{Nats, Syncing};
use product::Geminga;
use report::Results;
use system::System;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Options {
    /// A release build of `geminga`
    geminga: String,
    /// NATS 2.10 or later
    #[arg(long, env = "NATS_SERVER", default_value = "nats-server")]
    nats: PathBuf,
    /// Leave the other brokers out
    #[arg(long)]
    alone: bool,
    /// Whom the Java client is also pointed at [default: all]
    #[arg(long, value_delimiter = ',')]
    java_peers: Vec<java::Peer>,
    /// What to measure [default: all but endurance, growth and costs]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// Which of the costs to measure [default: all]
    #[arg(long, value_delimiter = ',', value_parser = costs::names())]
    cases: Vec<String>,
    #[arg(long, default_value_t = 3)]
    runs: usize,
    #[arg(long, default_value_t = 10)]
    seconds: u64,
    /// For the Java client's parts, whose runs follow each other on one cluster
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u64).range(1..))]
    java_seconds: u64,
    /// How many runs go before those that count. Virtual machines take minutes to compile their code
    /// on few cores, and the page cache hides the disk from Kafka at first. Publishing to one partition
    /// gets twice as many.
    #[arg(long, default_value_t = 8)]
    java_warm_ups: usize,
    /// Where to draw the charts
    #[arg(long, value_name = "DIR")]
    charts: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
enum Part {
    Disk,
    /// Also drains what it has published, and publishes while that is drained again from cold
    Batched,
    Unbatched,
    Small,
    Large,
    /// 1,000 topics
    Topics,
    /// 10,000 topics
    ManyTopics,
    OneInFlight,
    EndToEnd,
    Failover,
    OtherClients,
    /// The Java client on one partition
    JavaOne,
    /// The Java client on 1,000 partitions
    JavaMany,
    JavaEndToEnd,
    /// The Java client's transactions of one message
    CommitOne,
    CommitTen,
    CommitThousand,
    /// The last, without the transactions
    FlushThousand,
    Endurance,
    /// Includes the costs
    Growth,
    /// What single operations cost at ten times their usual size
    Costs,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    if let Some(order) = std::env::var_os(disk::APPENDER) {
        return disk::append(&order.to_string_lossy());
    }
    let mut options = Options::parse();
    if options.only.is_empty() {
        options.only =
            Part::value_variants().iter().copied().filter(|&it| it < Part::Endurance).collect();
    }
    if options.java_peers.is_empty() {
        options.java_peers = java::Peer::value_variants().into();
    }
    let peer = (!options.alone).then(|| nats::version(&options.nats));
    let mut results = Results::default();
    for run in 1..=options.runs {
        for &part in options.only.iter().filter(|&&part| part < Part::JavaOne) {
            eprintln!("run {run} of {}: {part:?}", options.runs);
            options.measure(part, &mut results).await;
        }
    }
    let mut failed = Vec::new();
    for &part in &options.only {
        for (who, runs) in options.measure_by_java(part).await {
            failed.extend(runs.is_empty().then_some((part, who)));
            runs.into_iter().for_each(|figures| results.add(part, who, figures));
        }
    }
    results.derive();
    results.print(peer.as_deref());
    options.charts.iter().for_each(|dir| chart::draw_all(&results, dir));
    if options.only.contains(&Part::Endurance) {
        growth::endure(&options.geminga).await;
    }
    if options.only.contains(&Part::Growth) {
        growth::compare(&options.geminga).await;
    }
    if options.only.iter().any(|&part| part >= Part::Growth) {
        costs::compare(&options.geminga, &options.cases).await;
    }
    assert!(failed.is_empty(), "these loads failed: {failed:?}");
}

impl Options {
    /// Each broker's runs, of which a load that failed has none. Empty for a part that is not Java's.
    async fn measure_by_java(&self, part: Part) -> Vec<(&'static str, Vec<loads::Figures>)> {
        let (seconds, warming_up) = (self.java_seconds, self.java_warm_ups);
        let rounds = java::Rounds { seconds, warming_up, measured: self.runs };
        let Some(load) = java::Load::of(part, rounds) else { return Vec::new() };
        eprintln!("all runs: {part:?}");
        let mut all = vec![("Geminga", load.on_geminga(&self.geminga).await)];
        for &peer in self.java_peers.iter().filter(|&&peer| !self.alone && load.suits(peer)) {
            all.push((peer.name(), load.on(peer).await));
        }
        all
    }

    async fn measure(&self, part: Part, results: &mut Results) {
        let time = Duration::from_secs(self.seconds);
        if part == Part::Disk {
            return results.add(part, "disk", disk::measure(time));
        }
        let mut geminga = Geminga::start(&self.geminga, &[]).await;
        let mut figures = common(part, &mut geminga, time).await;
        match part {
            Part::Batched => {
                let backlog = figures["messages"] as u64;
                figures.extend(geminga.publish_during_cold_drain(backlog, time).await);
            }
            Part::OtherClients => figures.extend(geminga.other_clients(time).await),
            _ => {}
        }
        results.add(part, "Geminga", figures);
        drop(geminga);

        let peers: &[_] = match part {
            _ if self.alone => &[],
            Part::Unbatched | Part::Topics | Part::ManyTopics | Part::OtherClients => &[],
            Part::OneInFlight => &[Syncing::Never, Syncing::Always],
            _ => &[Syncing::Never],
        };
        for &syncing in peers {
            let mut nats = Nats::start(&self.nats, syncing);
            results.add(part, syncing.name(), common(part, &mut nats, time).await);
        }
    }
}

/// What is asked of both systems alike.
async fn common(part: Part, system: &mut impl System, time: Duration) -> loads::Figures {
    let usual = Publish::of(1024, time);
    match part {
        Part::Batched => {
            let mut figures = usual.run(system).await;
            figures.extend(loads::drain(system, figures["messages"] as u64, usual.size).await);
            figures
        }
        Part::Unbatched => Publish { batching: false, ..usual }.run(system).await,
        Part::Small => Publish::of(100, time).run(system).await,
        Part::Large => Publish::of(64 << 10, time).run(system).await,
        Part::Topics => Publish { topics: 1000, ..usual }.run(system).await,
        Part::ManyTopics => Publish { topics: 10_000, ..usual }.run(system).await,
        Part::OneInFlight => Publish { window: Some(1), time: time / 2, ..usual }.run(system).await,
        Part::EndToEnd => loads::end_to_end(system, time).await,
        Part::Failover => loads::failover(system).await,
        _ => Default::default(),
    }
}
