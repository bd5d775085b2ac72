//! Measures whether limits hold, and shield other tenants, on three nodes of this machine.

use std::time::{Duration, Instant};

use clap::Parser;
use futures::future::join_all;
use geminga_client::admin::policies::Rate;
use geminga_client::admin::{Policies, Scope};
use geminga_client::{Client, Message};
use geminga_cluster_tests::{Cluster, ClusterBuilder};
use tokio::time::{interval, sleep};

const FLOODED: &str = "noisy/all/t";
/// Enough for every node to own some.
const QUIET_TOPICS: usize = 12;
const QUIET_INTERVAL: Duration = Duration::from_millis(20);
/// For the flood to start, and use up what it had saved.
const LEAD: Duration = Duration::from_secs(3);

#[derive(Parser)]
struct Options {
    geminga: String,
    /// The noisy tenant's limit, in messages of 1 KiB a second
    #[arg(long, default_value_t = 10_000)]
    rate: u64,
    #[arg(long, default_value_t = 60)]
    seconds: u64,
}

#[tokio::main]
async fn main() {
    let Options { geminga, rate, seconds } = Options::parse();
    let cluster = ClusterBuilder::new(&geminga, 3).set("retention.seconds=0").start().await;
    let (client, time) = (cluster.client().await, Duration::from_secs(seconds));
    let admin = client.admin();
    admin.create_tenant("noisy", &[]).await.unwrap();
    admin.create_namespace("noisy/all").await.unwrap();
    admin.create_topic(FLOODED).await.unwrap();
    println!("| the noisy tenant | published/s | delivered/s | the other's p50, ms | p99, ms |");
    println!("|---|---|---|---|---|");
    let [p50, p99] = latencies(&client, time).await;
    println!("| is quiet | | | {p50:.2} | {p99:.2} |");

    for most in [Some(rate), None] {
        let limits = (Policies::default().with_publish_rate(most, None))
            .with_dispatch_rate(Rate::new(most.map(|it| it / 2), None, 1));
        admin.set_policies(Scope::Namespace("noisy/all"), limits).await.unwrap();
        let measure = async {
            sleep(LEAD).await;
            let (before, started) = (admin.stats(FLOODED).await.unwrap(), Instant::now());
            let [p50, p99] = latencies(&client, time).await;
            let (after, took) = (admin.stats(FLOODED).await.unwrap(), started.elapsed());
            let per_second = |count: u64| count as f64 / took.as_secs_f64();
            println!(
                "| floods, {} | {:.0} | {:.0} | {p50:.2} | {p99:.2} |",
                most.map_or("with no limit".into(), |it| format!("held to {it} and {}", it / 2)),
                per_second(after.msg_in_counter - before.msg_in_counter),
                per_second(after.msg_out_counter - before.msg_out_counter),
            );
        };
        let flood = |verb| flood(&cluster, verb, time + 2 * LEAD);
        tokio::join!(flood("produce"), flood("consume"), measure);
    }
}

async fn flood(cluster: &Cluster, verb: &str, time: Duration) {
    let args = ["perf", verb, FLOODED, "--seconds", &time.as_secs().to_string()];
    let output = cluster.command(&args).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// The p50 and p99 of the waits for a receipt, in milliseconds, with one message in flight on each topic.
async fn latencies(client: &Client, time: Duration) -> [f64; 2] {
    let send = async |number: usize| {
        let producer = client.producer(&format!("quiet-{number}")).create().await.unwrap();
        sleep(QUIET_INTERVAL * number as u32 / QUIET_TOPICS as u32).await;
        let mut waits = Vec::new();
        let mut ticks = interval(QUIET_INTERVAL);
        let started = Instant::now();
        while started.elapsed() < time {
            ticks.tick().await;
            let sent = Instant::now();
            producer.send(Message::new(vec![0; 1024])).await.unwrap();
            waits.push(sent.elapsed());
        }
        waits
    };
    let mut waits = join_all((0..QUIET_TOPICS).map(send)).await.concat();
    waits.sort_unstable();
    [50, 99].map(|percent| waits[waits.len() * percent / 100].as_secs_f64() * 1e3)
}
