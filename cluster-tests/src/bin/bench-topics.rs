//! Measures what many quiet topics cost, on three nodes of this machine.
//! Usage: `bench-topics PATH_TO_GEMINGA [TOPICS]`.

use std::ops::Range;
use std::time::{Duration, Instant};

use futures::StreamExt;
use geminga_client::{Client, Message, Place};
use geminga_cluster_tests::{Cluster, ClusterBuilder};
use tokio::time::sleep;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const CREATIONS_AT_ONCE: usize = 512;
const LOADED_TOPICS: usize = 15_000;
const COLD_PUBLISHES: usize = 1000;
/// Lets the allocator give back what has been freed.
const SETTLING_TIME: Duration = Duration::from_secs(10);
const IDLE_WINDOW: Duration = Duration::from_secs(30);

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let mut args = std::env::args().skip(1);
    let binary = args.next().expect("usage: bench-topics PATH_TO_GEMINGA [TOPICS]");
    let topics = args.next().map_or(1_000_000, |count| count.parse().expect("TOPICS is a number"));
    println!("| measure | result |\n|---|---|");
    closed_topics(&binary, topics).await;
    loaded_topics(&binary).await;
}

fn name(number: usize) -> String {
    format!("topic-{number:06}")
}

/// Gives each topic a message and a subscription that has yet to read it.
async fn create(client: &Client, numbers: Range<usize>) {
    let create = async |number| {
        let topic = name(number);
        publish(client, &topic).await.close().await.unwrap();
        client.admin().create_subscription(&topic, "s", Place::Earliest).await.unwrap();
    };
    futures::stream::iter(numbers).for_each_concurrent(CREATIONS_AT_ONCE, create).await;
}

async fn publish(client: &Client, topic: &str) -> geminga_client::Producer {
    let producer = client.producer(topic).create().await.unwrap();
    producer.send(Message::new(vec![0; 100])).await.unwrap();
    producer
}

async fn until_all_are_closed(cluster: &Cluster) {
    while cluster.total("geminga_loaded_topics").await > 0.0 {
        sleep(Duration::from_secs(1)).await;
    }
}

/// Its lines and its bytes, on the first node.
async fn metrics_size(cluster: &Cluster) -> (usize, usize) {
    let (_, text) = cluster.http_get(1, "/metrics").await.unwrap();
    (text.lines().count(), text.len())
}

fn each(cluster: &Cluster, figure: impl Fn(u64) -> String) -> String {
    cluster.nodes().map(figure).collect::<Vec<_>>().join(", ")
}

async fn closed_topics(binary: &str, topics: usize) {
    let mut cluster = ClusterBuilder::new(binary, 3)
        .set(&format!("limits.memory_bytes={}", 1 << 30))
        .set("inactive_topics.close_enabled=true")
        .set("inactive_topics.mode=close_when_no_clients")
        .set("inactive_topics.frequency_seconds=1")
        .start()
        .await;
    let client = cluster.client().await;
    create(&client, 0..10).await;
    let (lines, bytes) = metrics_size(&cluster).await;
    println!("| `/metrics` with 10 topics loaded | {lines} lines, {bytes} bytes |");
    until_all_are_closed(&cluster).await;
    let (lines, bytes) = metrics_size(&cluster).await;
    println!("| `/metrics` with 10 topics closed | {lines} lines, {bytes} bytes |");

    let started = Instant::now();
    create(&client, 10..topics).await;
    println!(
        "| topics created per second | {:.0} |",
        (topics - 10) as f64 / started.elapsed().as_secs_f64()
    );
    until_all_are_closed(&cluster).await;
    sleep(SETTLING_TIME).await;
    let before: Vec<_> = cluster.nodes().map(|node| cluster.process(node).cpu_seconds()).collect();
    sleep(IDLE_WINDOW).await;
    let share = |node| {
        (cluster.process(node).cpu_seconds() - before[node as usize - 1])
            / IDLE_WINDOW.as_secs_f64()
    };
    println!(
        "| each node's share of a core, all closed | {} |",
        each(&cluster, |node| format!("{:.1}%", share(node) * 100.0))
    );
    println!(
        "| each node's memory, MiB | {} |",
        each(&cluster, |node| (cluster.process(node).resident_kib() / 1024).to_string())
    );
    let metadata_bytes = cluster.total("geminga_metadata_bytes").await / 3.0;
    println!("| of that, metadata for each topic, bytes | {:.0} |", metadata_bytes / topics as f64);
    let (lines, bytes) = metrics_size(&cluster).await;
    println!("| `/metrics` with {topics} topics closed | {lines} lines, {bytes} bytes |");

    let started = Instant::now();
    let listed = client.admin().list_topics("public/default").await.unwrap();
    println!("| listing them all, s | {:.1} |", started.elapsed().as_secs_f64());
    assert_eq!(
        listed.iter().filter(|it| it.last_publish_time > Some(0) && !it.loaded).count(),
        topics
    );

    let mut searches = Vec::new();
    for query in ["order=name", "text=12345", "order=backlog"] {
        let started = Instant::now();
        let answer = cluster.http_get(1, &format!("/admin/v2/topics?{query}")).await.unwrap();
        searches.push(started.elapsed().as_millis().to_string());
        assert_eq!(answer.0, 200, "{}", answer.1);
    }
    println!(
        "| a page of the console by name, by a search, by backlog, ms | {} |",
        searches.join(", ")
    );
    assert_eq!(cluster.total("geminga_loaded_topics").await, 0.0);

    let mut restarts = Vec::new();
    for node in cluster.nodes() {
        cluster.kill(node);
        let started = Instant::now();
        cluster.start(node).await;
        restarts.push(format!("{:.1}", started.elapsed().as_secs_f64()));
    }
    println!("| each node's restart after kill -9, to ready, s | {} |", restarts.join(", "));

    let mut waits = Vec::new();
    for number in (0..topics).step_by(topics.div_ceil(COLD_PUBLISHES)) {
        let started = Instant::now();
        let producer = publish(&client, &name(number)).await;
        waits.push(started.elapsed());
        producer.close().await.unwrap();
    }
    waits.sort();
    let [p50, p99, most] = [50, 99, 100]
        .map(|percent| waits[(waits.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3);
    println!(
        "| a closed topic's attach and first receipt, ms | p50 {p50:.1}, p99 {p99:.1}, most {most:.1} |"
    );
}

/// Counts the topics' metadata too, of which each node holds all.
async fn loaded_topics(binary: &str) {
    let cluster = ClusterBuilder::new(binary, 3).start().await;
    let client = cluster.client().await;
    let resident_after = async |numbers| {
        create(&client, numbers).await;
        sleep(SETTLING_TIME).await;
        cluster.nodes().map(|node| cluster.process(node).resident_kib()).sum::<u64>()
    };
    let before = resident_after(0..10).await;
    let growth = resident_after(10..10 + LOADED_TOPICS).await - before;
    println!(
        "| memory of a loaded idle topic, over all nodes, KiB | {:.1} |",
        growth as f64 / LOADED_TOPICS as f64
    );
}
