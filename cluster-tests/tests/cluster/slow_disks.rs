//! Syncs that are slow, and syncs that never return.

use std::time::{Duration, Instant};

use futures::future::join_all;
use geminga_client::{Client, Message, Place};
use geminga_cluster_tests::*;
use tokio::time::sleep;

use crate::{nodes, receipts};

const TOPICS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

async fn owners(cluster: &Cluster) -> Vec<NodeId> {
    join_all(TOPICS.map(|topic| cluster.owner(topic))).await
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_syncs_under_full_load_cause_no_election_and_change_no_owner() {
    let cluster = nodes(3).watch_syncs().start().await;
    let (client, admin) = (cluster.client().await, cluster.client().await.admin());
    let producers =
        join_all(TOPICS.map(async |topic| client.producer(topic).create().await.unwrap())).await;
    let before = (cluster.total("geminga_raft_term").await, owners(&cluster).await);
    cluster.nodes().for_each(|node| cluster.knobs(node).set(Knob::SyncDelayMillis, 200));

    let end = Instant::now() + Duration::from_secs(15);
    // Each waits only for the client's memory limit, so the bookies always have a queue.
    let saturate = join_all(producers.iter().map(async |producer| {
        let mut pending = Vec::new();
        while Instant::now() < end {
            pending.push(producer.enqueue(Message::new(vec![0; 1 << 20])).await.unwrap());
        }
        receipts(pending).await.len()
    }));
    let create = join_all((0..150).map(async |number| {
        sleep(Duration::from_millis(100) * number).await;
        let start = Instant::now();
        admin.create_topic(&format!("new-{number}")).await.unwrap();
        start.elapsed()
    }));
    let (sent, creations) = tokio::join!(saturate, create);

    assert!(
        creations.iter().all(|&took| took >= Duration::from_millis(200)),
        "the syncs were not slow"
    );
    assert!(sent.iter().sum::<usize>() > 64, "only {sent:?} MiB were sent");
    assert_eq!((cluster.total("geminga_raft_term").await, owners(&cluster).await), before);
    assert_eq!(cluster.total("geminga_sessions_expired_total").await, 0.0);
    assert_eq!(cluster.total("geminga_takeovers_total").await, 0.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_whose_syncs_hang_is_replaced_within_30_seconds() {
    let mut cluster = nodes(3).watch_syncs().start().await;
    let client = Client::builder(&cluster.urls()).operation_timeout(Duration::from_secs(60));
    let client = client.connect().await.unwrap();
    let producers = join_all(
        TOPICS.map(async |it| client.producer(it).send_timeout(None).create().await.unwrap()),
    )
    .await;
    let send_round = async |number: u64| {
        let send = async |producer: &geminga_client::Producer| {
            producer.send(Message::new(number.to_string())).await.unwrap()
        };
        in_time("receipts", join_all(producers.iter().map(send))).await
    };
    let first = send_round(0).await;

    let (hung, start) = (cluster.leader().await, Instant::now());
    cluster.knobs(hung).set(Knob::HangSyncs, 1);
    let admin = client.admin();
    let (second, subscribed) =
        tokio::join!(send_round(1), admin.create_subscription("a", "s", Place::Earliest));
    subscribed.unwrap();
    assert_eq!(cluster.exit_of(hung).await.code(), Some(1));
    assert_ne!(cluster.leader().await, hung);
    admin.create_topic("after").await.unwrap();
    let third = send_round(2).await;
    assert!(start.elapsed() < Duration::from_secs(30), "it took {:?}", start.elapsed());

    for (index, topic) in TOPICS.iter().enumerate() {
        assert_stored_once(
            &[first[index], second[index], third[index]],
            &drain(&client, topic, "s").await,
        );
    }
}
