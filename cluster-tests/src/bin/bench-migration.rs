//! Measures migrations and splits on three nodes of this machine. Usage: `bench-migration PATH_TO_GEMINGA`.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures::future::join_all;
use geminga_client::{Client, Message};
use geminga_cluster_tests::ClusterBuilder;
use tokio::time::sleep;

const MESSAGE_BYTES: usize = 100_000;
const SENDERS: usize = 16;
const SPLITS: u64 = 3;

#[tokio::main]
async fn main() {
    let binary = std::env::args().nth(1).expect("usage: bench-migration PATH_TO_GEMINGA");
    println!(
        "| stored | migration, ms | longest wait for a receipt, ms | each split, ms | longest waits, ms |\n|---|---|---|---|---|"
    );
    for (name, bytes) in [("10 MB", 10_000_000), ("5 GB", 5_000_000_000)] {
        let cluster = ClusterBuilder::new(&binary, 3).start().await;
        let client = cluster.client().await;
        let admin = client.admin();
        admin.create_partitioned_topic("t", 4).await.unwrap();
        fill(&client, bytes).await;
        let (took, pause) = under_load(&client, admin.migrate_to_scalable("t", false)).await;
        let (mut split_times, mut split_pauses) = (Vec::new(), Vec::new());
        for segment in 4..4 + SPLITS {
            let (took, pause) = under_load(&client, admin.split_segment("t", segment)).await;
            split_times.push(took);
            split_pauses.push(pause);
        }
        println!(
            "| {name} | {took} | {pause} | {} | {} |",
            split_times.join(", "),
            split_pauses.join(", ")
        );
    }
}

async fn fill(client: &Client, bytes: usize) {
    let producer = client.producer("t").create().await.unwrap();
    let message = Message::new(vec![7; MESSAGE_BYTES]);
    let mut pending = Vec::new();
    for _ in 0..bytes / MESSAGE_BYTES {
        pending.push(producer.enqueue(message.clone()).await.unwrap());
    }
    futures::future::try_join_all(pending).await.unwrap();
}

/// How long `change` takes, and the longest that any sender waits for a receipt around it. Each
/// sender has a key of its own and one message in flight.
async fn under_load<T>(
    client: &Client,
    change: impl Future<Output = geminga_client::Result<T>>,
) -> (String, String) {
    let (producer, is_over) = (client.producer("t").create().await.unwrap(), Cell::new(false));
    let send = async |key: usize| {
        let mut longest = Duration::ZERO;
        while !is_over.get() {
            let sent = Instant::now();
            producer.send(Message::new(vec![0; 1024]).with_key(key.to_string())).await.unwrap();
            longest = longest.max(sent.elapsed());
        }
        longest
    };
    let timed = async {
        sleep(Duration::from_millis(500)).await;
        let started = Instant::now();
        change.await.unwrap();
        let took = started.elapsed();
        sleep(Duration::from_millis(500)).await;
        is_over.set(true);
        took
    };
    let (waits, took) = tokio::join!(join_all((0..SENDERS).map(send)), timed);
    (
        took.as_millis().to_string(),
        waits.into_iter().max().unwrap_or_default().as_millis().to_string(),
    )
}
