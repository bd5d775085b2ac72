//! What is deleted or abandoned leaves the metadata.

use futures::StreamExt;

use super::*;
use crate::publish;

#[tokio::test(flavor = "multi_thread")]
async fn deleted_topics_are_cleared_many_to_a_commit_and_quietly() {
    const TOPICS: usize = 200;
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    let topics = || futures::stream::iter(0..TOPICS).map(|number| format!("t{number}"));
    topics()
        .for_each_concurrent(50, async |it| drop(publish(&client, &it, 0..1, false).await))
        .await;
    let commits = async || cluster.metric(1, "geminga_raft_transactions_total").await as usize;
    let (commits_before, logged_before) = (commits().await, cluster.log(1).len());

    topics().for_each_concurrent(50, async |it| admin.delete_topic(&it, true).await.unwrap()).await;
    let is_left = |key: &str| key.contains("/parts/") || key.starts_with("/garbage/");
    cluster.until_no_key(1, "the topics to be cleared", is_left).await;
    eventually("the topics to be dropped", async || {
        (cluster.metric(1, "geminga_loaded_topics").await == 0.0).then_some(())
    })
    .await;
    // Beyond the deletions themselves.
    let clearing = commits().await - commits_before - TOPICS;
    assert!(clearing <= TOPICS / 5, "clearing took {clearing} commits");
    assert!(cluster.metric(1, "geminga_bookie_deleted_ledgers_total").await >= TOPICS as f64);
    assert_eq!(cluster.log(1)[logged_before..].matches("topic=").count(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn memory_comes_back_once_many_topics_are_deleted() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    let resident = || cluster.process(1).resident_kib();
    let topics = || futures::stream::iter(0..1500).map(|number| format!("t{number}"));
    let at_start = resident();
    let attach = async |topic: String| client.producer(&topic).create().await.unwrap();
    let producers: Vec<_> = topics().map(attach).buffer_unordered(50).collect().await;
    let peak = resident();

    topics().for_each_concurrent(50, async |it| admin.delete_topic(&it, true).await.unwrap()).await;
    drop(producers);
    // The stores' write buffers keep some.
    let goal = peak - (peak - at_start) / 4;
    let what = format!("{peak} KiB to fall to {goal}, from a start at {at_start}");
    eventually(&what, async || (resident() <= goal).then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_groups_record_goes_once_its_last_member_has_lapsed() {
    let mut cluster = nodes(1).set("scalable_topics.consumer_grace_seconds=1").start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    admin.create_scalable_topic("scalable", 2).await.unwrap();
    let staying = stream_consumer(&client, "scalable", "staying").await.unwrap();
    for topic in ["plain", "scalable"] {
        join_and_vanish(&cluster, topic, vec!["gone-1".into(), "gone-2".into()]).await;
    }
    cluster.until_no_key(1, "the groups to go", |key| key.contains("/groups/gone")).await;
    assert!(cluster.stored_keys(1).await.iter().any(|key| key.ends_with("/groups/staying")));
    assert_eq!(admin.topic("plain").await.unwrap().segments[0].subscriptions, ["gone-1", "gone-2"]);

    // Nobody marks this one absent, as its node dies first. It then finds the node nowhere.
    cluster.kill(1);
    drop(staying);
    cluster.set("listen.grpc_port=6661");
    cluster.start(1).await;
    cluster.until_no_key(1, "the last group to go", |key| key.contains("/groups/")).await;
}
