//! Measures offloading, on three nodes and an S3 server of this machine.
//! Usage: `bench-tiering PATH_TO_GEMINGA [rates|volume|small]`.

use std::cell::Cell;
use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use geminga_client::admin::{Policies, Scope};
use geminga_client::{Admin, Client, Message, Place};
use geminga_cluster_tests::{Cluster, ClusterBuilder, S3, bytes_under};
use object_store::ObjectStoreExt;
use tokio::time::sleep;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const MEMORY_MIB: u64 = 1024;
const MESSAGE_BYTES: u64 = 50_000;
const GB: u64 = 1_000_000_000;
const MESSAGES_PER_GB: u64 = GB / MESSAGE_BYTES;
const LEDGER_BYTES: u64 = 64 << 20;
const PART_BYTES: usize = 8 << 20;
const SMALL_TOPICS: usize = 100_000;
const TOPICS_AT_ONCE: usize = 512;
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const TIME_LIMIT: Duration = Duration::from_secs(40 * 60);

/// Random, so that nothing on the way can compress it.
static NOISE: LazyLock<Bytes> =
    LazyLock::new(|| rand::random_iter::<u8>().take(2 * PART_BYTES).collect());

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let mut args = std::env::args().skip(1);
    let binary = args.next().expect("usage: bench-tiering PATH_TO_GEMINGA [rates|volume|small]");
    let only = args.next();
    let run = async {
        println!("| measure | result |\n|---|---|");
        for part in only.as_deref().map_or(vec!["rates", "volume", "small"], |it| vec![it]) {
            match part {
                "rates" => publish_rates(&binary).await,
                "volume" => volume(&binary).await,
                "small" => small_topics(&binary).await,
                other => panic!("no part is called {other}"),
            }
        }
    };
    tokio::time::timeout(TIME_LIMIT, run).await.expect("the run did not end");
}

async fn start(binary: &str, settings: &[&str]) -> (Cluster, Arc<S3>) {
    let s3 = Arc::new(S3::start().await);
    let nodes = ClusterBuilder::new(binary, 3)
        .with_s3(s3.clone())
        .set(&format!("object_store.endpoint=http://{}", s3.address))
        .set(&format!("limits.memory_bytes={}", MEMORY_MIB << 20))
        .set(&format!("ledger.max_bytes={LEDGER_BYTES}"))
        .set("offload.deletion_lag_seconds=0");
    let cluster = nodes.set_all(settings).start().await;
    // A new server holds the nodes' first PUT for a quarter of a minute.
    cluster.back_up().await;
    (cluster, s3)
}

fn payload(number: u64) -> Bytes {
    let start = number as usize * 17 % PART_BYTES;
    NOISE.slice(start..start + MESSAGE_BYTES as usize)
}

async fn publish(client: &Client, topic: &str, numbers: Range<u64>) {
    let (producer, mut receipts) = (client.producer(topic).create().await.unwrap(), Vec::new());
    for number in numbers {
        receipts.push(producer.enqueue(Message::new(payload(number))).await.unwrap());
    }
    futures::future::try_join_all(receipts).await.unwrap();
    producer.close().await.unwrap();
}

/// In MB a second.
async fn rate_of(bytes: u64, work: impl Future<Output = ()>) -> f64 {
    let started = Instant::now();
    work.await;
    bytes as f64 / 1e6 / started.elapsed().as_secs_f64()
}

async fn offload_above(admin: &Admin, scope: Scope<'_>, bytes: u64) {
    let policies = Policies::default().with_offload_threshold_bytes(Some(bytes));
    admin.set_policies(scope, policies).await.unwrap();
}

async fn until_the_nodes_keep(admin: &Admin, topic: &str, bytes: u64) {
    loop {
        let stats = admin.stats(topic).await.unwrap();
        if stats.storage_size - stats.offloaded_storage_size <= bytes + 2 * LEDGER_BYTES {
            return;
        }
        sleep(POLL_INTERVAL).await;
    }
}

async fn puts(cluster: &Cluster, metric: &str) -> f64 {
    cluster.count(&format!("geminga_object_store_{metric}_total{{operation=\"put\"}}")).await
}

fn report_memory(cluster: &Cluster, when: &str) {
    let peaks = Vec::from_iter(cluster.nodes().map(|node| cluster.peak_memory(node)));
    println!("| each node's peak memory {when}, MiB | {peaks:?} |");
    assert!(peaks.iter().all(|&it| it < MEMORY_MIB));
}

/// Plain PUTs at offload's rate stand for what the server takes from a machine that it shares.
async fn publish_rates(binary: &str) {
    let (cluster, s3) = start(binary, &["object_store.interval_seconds=1"]).await;
    let (client, admin) = (cluster.client().await, cluster.client().await.admin());
    let rate_on = |topic| rate_of(2 * GB, publish(&client, topic, 0..2 * MESSAGES_PER_GB));
    let alone = rate_on("alone").await;
    admin.delete_topic("alone", true).await.unwrap();

    publish(&client, "offloaded", 0..1).await;
    offload_above(&admin, Scope::Topic("offloaded"), 0).await;
    let beside_offload = rate_on("offloaded").await;
    let offloading = puts(&cluster, "bytes").await * beside_offload / (2 * GB) as f64;
    until_the_nodes_keep(&admin, "offloaded", 0).await;
    admin.delete_topic("offloaded", true).await.unwrap();

    let put = async {
        let mut pace =
            tokio::time::interval(Duration::from_secs_f64(PART_BYTES as f64 / 1e6 / offloading));
        for number in 0.. {
            pace.tick().await;
            let path = format!("plain/{number}").into();
            s3.client.put(&path, NOISE.slice(..PART_BYTES).into()).await.unwrap();
        }
    };
    let beside_puts = tokio::select! {
        rate = rate_on("beside") => rate,
        () = put => unreachable!(),
    };
    println!("| publishing alone, MB/s | {alone:.0} |");
    println!("| beside offload of {offloading:.0} MB/s | {beside_offload:.0} |");
    println!("| beside plain PUTs of as much | {beside_puts:.0} |");
}

fn largest_data_dir(cluster: &Cluster) -> u64 {
    cluster.nodes().map(|node| bytes_under(&cluster.data_dir(node))).max().unwrap()
}

async fn volume(binary: &str) {
    let threshold = format!("offload.threshold_bytes={}", GB - 2 * LEDGER_BYTES);
    let (cluster, s3) = start(binary, &["object_store.interval_seconds=1", &threshold]).await;
    let (client, admin) = (cluster.client().await, cluster.client().await.admin());
    let count = 10 * MESSAGES_PER_GB;
    let step = MESSAGES_PER_GB / 4;
    let fullest = Cell::new(0);
    let pass_through = async {
        for first in (0..count).step_by(step as usize) {
            publish(&client, "t", first..first + step).await;
            fullest.set(fullest.get().max(largest_data_dir(&cluster)));
            until_the_nodes_keep(&admin, "t", GB - 2 * LEDGER_BYTES).await;
        }
    };
    println!("| 10 GB pass through, MB/s | {:.0} |", rate_of(10 * GB, pass_through).await);
    println!("| the largest data directory meanwhile, MB | {} |", fullest.get() / 1_000_000);

    let objects = s3.list("data").await;
    let get_each = async || {
        for object in &objects {
            let body = s3.client.get(&object.location).await.unwrap().into_stream();
            body.try_for_each(async |_| Ok(())).await.unwrap();
        }
    };
    // Once before, so that the page cache is the same for the GETs as for the reader.
    get_each().await;
    let plain = rate_of(objects.iter().map(|it| it.size).sum(), get_each()).await;
    println!("| plain GETs, one object after another, MB/s | {plain:.0} |");
    let mut reader = client.reader("t").start_at(Place::Earliest).subscribe().await.unwrap();
    let mut read = async |numbers: Range<u64>| {
        for number in numbers {
            let received = reader.receive().await.unwrap();
            assert!(received.message.payload == payload(number), "message {number} differs");
        }
    };
    let cold = rate_of(9 * GB, read(0..9 * MESSAGES_PER_GB)).await;
    println!("| a reader drains the offloaded 9 GB, MB/s | {cold:.0} |");
    let local = rate_of(GB, read(9 * MESSAGES_PER_GB..count)).await;
    println!("| and the last from the nodes | {local:.0} |");
    println!(
        "| the largest data directory after, MB | {} |",
        largest_data_dir(&cluster) / 1_000_000
    );
    report_memory(&cluster, "with 10 GB");
}

async fn small_topics(binary: &str) {
    let closing = [
        "inactive_topics.close_enabled=true",
        "inactive_topics.mode=close_when_no_clients",
        "inactive_topics.frequency_seconds=1",
    ];
    let (cluster, _s3) = start(binary, &closing).await;
    let (client, admin) = (cluster.client().await, cluster.client().await.admin());
    let topics = || stream::iter(0..SMALL_TOPICS).map(|number| format!("topic-{number:06}"));
    let fill = async |topic: String| {
        let producer = client.producer(&topic).create().await.unwrap();
        producer.send(Message::new(NOISE.slice(..1000))).await.unwrap();
        producer.close().await.unwrap();
    };
    topics().for_each_concurrent(TOPICS_AT_ONCE, fill).await;
    while cluster.total("geminga_loaded_topics").await > 0.0 {
        sleep(POLL_INTERVAL).await;
    }

    let started = Instant::now();
    offload_above(&admin, Scope::Namespace("public/default"), 0).await;
    let until_offloaded = async |topic: String| {
        while !admin.topic(&topic).await.unwrap().segments[0].ledgers[0].offloaded {
            sleep(5 * POLL_INTERVAL).await;
        }
    };
    topics().for_each_concurrent(TOPICS_AT_ONCE, until_offloaded).await;
    let (seconds, requests) = (started.elapsed().as_secs(), puts(&cluster, "requests").await);
    println!(
        "| {SMALL_TOPICS} closed topics of 1 kB are offloaded | {seconds} s, {requests} PUTs |"
    );
    report_memory(&cluster, "with those");
}
