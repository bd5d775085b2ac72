mod bad_input;
mod balance;
mod catalog;
mod chaos;
mod chunks;
mod classic;
mod cli;
mod clients;
mod compaction;
mod compose;
mod config_check;
mod console;
mod detection;
mod dev;
mod disks;
mod examples;
mod expiry;
mod failover;
mod fair_shares;
mod feature_level;
mod grpc;
mod healing;
mod heavy_work;
mod inactive;
mod kept_data;
mod kubernetes;
mod lag;
mod limits;
mod manual;
mod messaging;
mod metadata;
mod metrics;
mod policies;
mod pulsar;
mod pulsar5;
mod rates;
mod receipts;
mod replication;
mod rest;
mod scalable;
mod schemas;
mod security;
mod shared_streams;
mod slow_disks;
mod starting;
mod subscriptions;
mod tiering;
mod timeouts;
mod timestamps;
mod topics;
mod transactions;
mod websocket;

use std::process::{Output, Stdio};

use futures::future::try_join_all;
use geminga_client::admin::{Policies, Scope};
use geminga_client::{Admin, PendingReceipt, Receipt, Received};
use geminga_cluster_tests::{ClusterBuilder, eventually, in_time, programs};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// Their topics move only when a test makes them, unless it sets a delay for rebalancing.
fn nodes(count: u64) -> ClusterBuilder {
    ClusterBuilder::new(env!("CARGO_BIN_EXE_geminga-under-test"), count)
        .set("cluster.rebalance_delay_seconds=86400")
        // They share the cores with other tests' nodes, and can stall for over a second.
        .set("cluster.session_timeout_seconds=3")
        // A sample on the minute would add to the reads and wake-ups that tests count.
        .set("metrics.history_interval_seconds=0")
}

/// Nodes that close a topic once it has had no client for that long.
fn closing_after(count: u64, seconds: u64) -> ClusterBuilder {
    nodes(count)
        .set("inactive_topics.close_enabled=true")
        .set("inactive_topics.mode=close_when_no_clients")
        .set("inactive_topics.frequency_seconds=1")
        .set(&format!("inactive_topics.max_inactive_duration_seconds={seconds}"))
}

async fn is_loaded(admin: &Admin, topic: &str) -> bool {
    admin.topic(topic).await.unwrap().segments.iter().any(|segment| segment.owner.is_some())
}

async fn until_closed(admin: &Admin, topic: &str) {
    eventually(&format!("{topic} to close"), async || {
        (!is_loaded(admin, topic).await).then_some(())
    })
    .await
}

async fn receipts(pending: Vec<PendingReceipt>) -> Vec<Receipt> {
    in_time("receipts", try_join_all(pending)).await.unwrap()
}

async fn retain_for(admin: &Admin, topic: &str, seconds: u64) {
    let retention = Policies::default().with_retention(Some(seconds), None);
    admin.set_policies(Scope::Topic(topic), retention).await.unwrap();
}

async fn take(consumer: &mut geminga_client::Consumer, count: usize) -> Vec<Received> {
    let mut messages = Vec::new();
    while messages.len() < count {
        messages.push(in_time("a message", consumer.receive()).await.unwrap());
    }
    messages
}

/// Publishes the numbers, and returns their ids.
async fn publish(
    client: &geminga_client::Client,
    topic: &str,
    numbers: std::ops::Range<usize>,
    batching: bool,
) -> Vec<geminga_client::MessageId> {
    let producer = client.producer(topic).batching(batching).create().await.unwrap();
    let sent = receipts(geminga_cluster_tests::send_numbered(&producer, numbers).await).await;
    producer.close().await.unwrap();
    sent.iter().map(|receipt| receipt.id.unwrap()).collect()
}

async fn backlog(admin: &Admin, topic: &str, subscription: &str) -> u64 {
    admin.stats(topic).await.unwrap().subscriptions[subscription].msg_backlog
}

fn numbers(messages: &[Received]) -> Vec<usize> {
    messages
        .iter()
        .map(|it| str::from_utf8(&it.message.payload).unwrap().parse().unwrap())
        .collect()
}

async fn run(command: &mut Command, input: &[u8]) -> Output {
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    // A command that fails may stop reading.
    let feed = async move { _ = stdin.write_all(input).await };
    in_time("the command", async { tokio::join!(feed, child.wait_with_output()).1.unwrap() }).await
}

#[track_caller]
fn succeeded(output: Output) -> Vec<u8> {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

#[track_caller]
fn assert_fails(output: Output, status: i32, cause: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(status) && stderr.contains(cause),
        "{}: {stderr}",
        output.status
    );
}

/// The Python of `make setup`, which has the stock clients.
fn python(script: &str) -> Command {
    let scripts = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("python");
    let mut command = programs::python([scripts.join(script)]);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}
