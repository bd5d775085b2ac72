//! Measures copying between two clusters of three nodes on this machine, with and without a delay on the
//! link. Usage: `bench-replication PATH_TO_GEMINGA`.

use std::time::{Duration, Instant};

use futures::future::try_join_all;
use geminga_client::admin::Scope;
use geminga_client::{Message, Place};
use geminga_cluster_tests::{ClusterBuilder, Site, eventually, subscribe};
use tokio::time::{MissedTickBehavior, interval, sleep};

const MESSAGE_BYTES: usize = 1024;
const BACKLOG: u64 = 1_000_000;
const ROUNDS: usize = 3;
const ROUND_TRIPS: [Duration; 2] = [Duration::ZERO, Duration::from_millis(100)];
const MESSAGES_A_MILLISECOND: usize = 10;
const STEADY_MILLIS: usize = 30_000;

#[tokio::main]
async fn main() {
    let binary = std::env::args().nth(1).expect("usage: bench-replication PATH_TO_GEMINGA");
    println!("| added round trip, ms | backlog copied, messages/s | lag p50, ms | p99 | max |");
    println!("|---|---|---|---|---|");
    for round_trip in ROUND_TRIPS.repeat(ROUNDS) {
        let start = |name| Site::start(ClusterBuilder::new(&binary, 3), name);
        let (east, west) = tokio::join!(start("east"), start("west"));
        west.add_round_trip(round_trip);
        Site::introduce(&[&east, &west]).await;
        let [p50, p99, max] = steady_lag(&east, &west).await.map(|it| it.as_millis());
        let rate = backlog_rate(&east, &west).await;
        println!("| {} | {rate:.0} | {p50} | {p99} | {max} |", round_trip.as_millis());
    }
}

async fn replicate(east: &Site, topic: &str) {
    east.admin.set_replication_clusters(Scope::Topic(topic), &["east", "west"]).await.unwrap();
}

/// From when the first copy has been stored.
async fn backlog_rate(east: &Site, west: &Site) -> f64 {
    for site in [east, west] {
        site.admin.create_topic("backlog").await.unwrap();
        site.admin.create_subscription("backlog", "s", Place::Earliest).await.unwrap();
    }
    let producer = east.client.producer("backlog").create().await.unwrap();
    let message = Message::new(vec![7; MESSAGE_BYTES]);
    let mut pending = Vec::new();
    for _ in 0..BACKLOG {
        pending.push(producer.enqueue(message.clone()).await.unwrap());
    }
    try_join_all(pending).await.unwrap();
    // For the bookies to flush what they have just taken.
    sleep(Duration::from_secs(5)).await;
    replicate(east, "backlog").await;
    let reach = async |least: u64| {
        let look = async || {
            let stored = west.admin.stats("backlog").await.unwrap().subscriptions["s"].msg_backlog;
            (stored >= least).then(|| (stored, Instant::now()))
        };
        eventually("the copies", look).await
    };
    let ((first, started), (_, ended)) = (reach(1).await, reach(BACKLOG).await);
    (BACKLOG - first) as f64 / (ended - started).as_secs_f64()
}

/// From when a message was due to be sent in one cluster until a consumer has it in the other.
async fn steady_lag(east: &Site, west: &Site) -> [Duration; 3] {
    let producer = east.client.producer("steady").create().await.unwrap();
    let mut consumer = subscribe(&west.client, "steady", "s").await;
    replicate(east, "steady").await;
    subscribe(&east.client, "steady", "holds").await.close().await.unwrap();
    let message = Message::new(vec![7; MESSAGE_BYTES]);
    producer.send(message.clone()).await.unwrap();
    consumer.receive().await.unwrap();

    let (started, mut ticks) = (Instant::now(), interval(Duration::from_millis(1)));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Burst);
    let send = tokio::spawn(async move {
        let mut pending = Vec::new();
        for _ in 0..STEADY_MILLIS {
            ticks.tick().await;
            for _ in 0..MESSAGES_A_MILLISECOND {
                pending.push(producer.enqueue(message.clone()).await.unwrap());
            }
        }
        try_join_all(pending).await.unwrap();
    });
    let mut lags = Vec::new();
    for number in 0..STEADY_MILLIS * MESSAGES_A_MILLISECOND {
        let id = consumer.receive().await.unwrap().id;
        let due = Duration::from_millis((number / MESSAGES_A_MILLISECOND) as u64);
        lags.push(started.elapsed().saturating_sub(due));
        consumer.ack(id);
    }
    send.await.unwrap();
    lags.sort_unstable();
    [50, 99, 100].map(|percent| lags[(lags.len() - 1) * percent / 100])
}
