//! Measures what a million transactions leave behind, on three nodes of this machine.

use std::time::{Duration, Instant};

use clap::Parser;
use futures::future::join_all;
use geminga_client::{Client, Message, SubscriptionType};
use geminga_cluster_tests::{Cluster, ClusterBuilder};

const WORKERS: u64 = 200;
const TOPICS: u64 = 4;
const ROUNDS: u64 = 10;
const ABORTED_ONE_IN: u64 = 10;

#[derive(Parser)]
struct Options {
    geminga: String,
    #[arg(long, default_value_t = 1_000_000)]
    transactions: u64,
    /// The same sends and acks without transactions, to show what the caches take by themselves
    #[arg(long)]
    plain: bool,
}

#[tokio::main]
async fn main() {
    let Options { geminga, transactions, plain } = Options::parse();
    // A small cache, which would otherwise go on filling.
    let nodes = ClusterBuilder::new(&geminga, 3).set("limits.memory_bytes=536870912");
    let cluster = nodes.set("retention.seconds=0").start().await;
    let client = cluster.client().await;
    let each = transactions / ROUNDS / WORKERS;
    // One message for each worker goes round and round.
    for topic in 0..TOPICS {
        drop(client.consumer(&topic.to_string(), "s").subscribe().await.unwrap());
        let producer = client.producer(&topic.to_string()).create().await.unwrap();
        for _ in 0..WORKERS {
            producer.send(Message::new("token")).await.unwrap();
        }
    }
    println!(
        "| transactions | a second | resident MiB of each node | of that, cached entries | metadata bytes | of outcomes, keys | other keys |"
    );
    println!("|---|---|---|---|---|---|---|");
    report(&cluster, 0, 0.0).await;
    for round in 1..=ROUNDS {
        let started = Instant::now();
        let spawn = |worker| tokio::spawn(pass_on(client.clone(), worker % TOPICS, each, plain));
        join_all((0..WORKERS).map(spawn)).await.into_iter().for_each(Result::unwrap);
        let rate = (each * WORKERS) as f64 / started.elapsed().as_secs_f64();
        report(&cluster, round * each * WORKERS, rate).await;
    }
    let mut tokens = 0;
    for topic in 0..TOPICS {
        tokens +=
            client.admin().stats(&topic.to_string()).await.unwrap().subscriptions["s"].msg_backlog;
    }
    assert_eq!(tokens, TOPICS * WORKERS, "messages were lost or doubled");
}

/// Each transaction moves a message to the next topic.
async fn pass_on(client: Client, topic: u64, count: u64, is_plain: bool) {
    let builder =
        client.consumer(&topic.to_string(), "s").subscription_type(SubscriptionType::Shared);
    let mut consumer = builder.prefetch(2, 1 << 20).subscribe().await.unwrap();
    let producer = client.producer(&((topic + 1) % TOPICS).to_string()).create().await.unwrap();
    for number in 0..count {
        let received = consumer.receive().await.unwrap();
        if is_plain {
            producer.send(Message::new("token")).await.unwrap();
            consumer.ack(received.id).await.unwrap();
            continue;
        }
        let transaction = client.begin_transaction(Duration::from_secs(60)).await.unwrap();
        consumer.ack_in(&transaction, received.id);
        producer.enqueue_in(&transaction, Message::new("token")).await.unwrap();
        transaction.flush().await.unwrap();
        match number % ABORTED_ONE_IN {
            0 => transaction.abort().await.unwrap(),
            _ => transaction.commit().await.unwrap(),
        }
    }
    consumer.close().await.unwrap();
    producer.close().await.unwrap();
}

async fn report(cluster: &Cluster, count: u64, rate: f64) {
    cluster.until_no_key(1, "the folding", |key| key.starts_with("/transactions/")).await;
    // A node gives its free memory back after a quiet second.
    tokio::time::sleep(Duration::from_secs(3)).await;
    let resident = cluster.nodes().map(|it| (cluster.process(it).resident_kib() >> 10).to_string());
    let cached =
        join_all(cluster.nodes().map(|it| cluster.metric(it, "geminga_cache_bytes"))).await;
    let cached = cached.into_iter().map(|bytes| (bytes as u64 >> 20).to_string());
    let keys = cluster.stored_keys(1).await;
    let outcomes = keys.iter().filter(|key| key.starts_with("/outcomes/")).count();
    println!(
        "| {count} | {rate:.0} | {} | {} | {} | {outcomes} | {} |",
        Vec::from_iter(resident).join(", "),
        Vec::from_iter(cached).join(", "),
        cluster.metric(1, "geminga_metadata_bytes").await,
        keys.len() - outcomes
    );
}
