//! What must stay flat: memory over time, and costs as a cluster holds ten times as much.

use std::time::{Duration, Instant};

use futures::StreamExt;
use geminga_client::{Consumer, Message, Place, Producer};
use geminga_cluster_tests::Process;

use crate::loads::{Publish, TOPIC, payload, total};
use crate::product::Geminga;
use crate::system::{Publisher, Subscriber, System};

const ENDURANCE_MINUTES: u32 = 10;
const FLOW_MESSAGES: u64 = 500_000;
const FLOW_WINDOW: u64 = 500;

/// Publishes and consumes at full speed. What is acked is deleted, or it would fill the disk.
pub async fn endure(binary: &str) {
    let geminga = Geminga::start(binary, &["retention.seconds=0"]).await;
    let mut consumer = geminga.subscriber(TOPIC).await;
    let publishers = [geminga.publisher(TOPIC, true).await];
    tokio::spawn(async move {
        loop {
            Subscriber::next(&mut consumer).await;
        }
    });
    println!("\n| minute | messages/s | resident MiB of each node |\n|---|---|---|");
    for minute in 1..=ENDURANCE_MINUTES {
        let (load, started) = (Publish::of(1024, Duration::from_secs(60)), Instant::now());
        let rate = load
            .through(&publishers, geminga.window(1024), |now| now - started >= load.time)
            .await["rate"];
        let resident = Vec::from_iter(
            geminga
                .process_ids()
                .into_iter()
                .map(|id| (Process(id).resident_kib() >> 10).to_string()),
        );
        println!("| {minute} | {rate:.0} | {} |", resident.join(", "));
    }
    println!(
        "\nPeak: {} MiB.",
        geminga.cluster.nodes().map(|it| geminga.cluster.peak_memory(it)).max().unwrap_or(0)
    );
}

#[derive(Clone, Copy)]
enum Dimension {
    BacklogMib,
    Ledgers,
    Subscriptions,
    AckHoles,
    Topics,
}

pub async fn compare(binary: &str) {
    println!("\n| what grows | sizes | CPU µs per message | restart, s |\n|---|---|---|---|");
    for (title, dimension, usual) in [
        ("backlog, MiB", Dimension::BacklogMib, 500),
        ("ledgers", Dimension::Ledgers, 100),
        ("subscriptions", Dimension::Subscriptions, 100),
        ("ack holes", Dimension::AckHoles, 100_000),
        ("topics", Dimension::Topics, 1000),
    ] {
        let small = measure(binary, dimension, usual).await;
        let large = measure(binary, dimension, 10 * usual).await;
        println!(
            "| {title} | {usual}, {} | {:.1}, {:.1} | {:.2}, {:.2} |",
            10 * usual,
            small.cpu_micros,
            large.cpu_micros,
            small.restart_seconds,
            large.restart_seconds
        );
    }
}

struct Costs {
    /// The nodes' processor time for an unbatched message that is published, received and acked.
    cpu_micros: f64,
    /// From starting all nodes after kill -9 until the topic has taken and delivered a message.
    restart_seconds: f64,
}

async fn measure(binary: &str, dimension: Dimension, size: u64) -> Costs {
    let mut geminga = Geminga::start(binary, &[]).await;
    let (producer, mut consumer) = grow(&geminga, dimension, size).await;
    let before = total(&geminga, Process::cpu_seconds);
    flow(&producer, &mut consumer, FLOW_MESSAGES, 1024, 1).await;
    consumer.finish().await;
    let cpu_micros = (total(&geminga, Process::cpu_seconds) - before) * 1e6 / FLOW_MESSAGES as f64;

    geminga.cluster.kill_all();
    let started = Instant::now();
    geminga.cluster.start_all().await;
    producer.send_until_stored(payload(0, 1024)).await;
    Subscriber::next(&mut geminga.subscriber(TOPIC).await).await;
    Costs { cpu_micros, restart_seconds: started.elapsed().as_secs_f64() }
}

async fn grow(geminga: &Geminga, dimension: Dimension, size: u64) -> (Producer, Consumer) {
    let (admin, producer) = (geminga.client.admin(), geminga.publisher(TOPIC, false).await);
    let numbers = futures::stream::iter(0..size);
    match dimension {
        Dimension::BacklogMib => {
            admin.create_subscription(TOPIC, "behind", Place::Earliest).await.unwrap();
            for number in 0..size << 4 {
                drop(Publisher::enqueue(&producer, payload(number, 64 << 10)).await);
            }
            producer.send_until_stored(payload(0, 1)).await;
        }
        Dimension::Ledgers => {
            for _ in 0..size {
                producer.send_until_stored(payload(0, 1024)).await;
                admin.unload_topic(TOPIC).await.unwrap();
            }
        }
        Dimension::Subscriptions => {
            let create = async |number| {
                admin
                    .create_subscription(TOPIC, &format!("s{number}"), Place::Earliest)
                    .await
                    .unwrap()
            };
            numbers.for_each_concurrent(64, create).await;
        }
        Dimension::Topics => {
            let create = async |number| {
                geminga
                    .publisher(&format!("other-{number}"), true)
                    .await
                    .send_until_stored(payload(0, 100))
                    .await
            };
            numbers.for_each_concurrent(256, create).await;
        }
        Dimension::AckHoles => {}
    }
    let mut consumer = geminga.client.consumer(TOPIC, "bench").subscribe().await.unwrap();
    if matches!(dimension, Dimension::AckHoles) {
        flow(&producer, &mut consumer, 2 * size, 10, 2).await;
    }
    (producer, consumer)
}

/// It acks every `nth` message.
async fn flow(producer: &Producer, consumer: &mut Consumer, count: u64, size: usize, nth: u64) {
    for number in 0..count + FLOW_WINDOW {
        if number < count {
            producer.enqueue(Message::new(payload(number, size))).await.unwrap();
        }
        if number >= FLOW_WINDOW {
            let id = consumer.receive().await.unwrap().id;
            (number % nth == 0).then(|| consumer.ack(id));
        }
    }
}
