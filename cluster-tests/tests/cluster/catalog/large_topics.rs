//! Adding partitions or segments to a topic with more subscriptions than a transaction holds.

use futures::future::try_join_all;
use geminga_client::{Admin, Message};

use super::*;

fn longest(number: usize) -> String {
    format!("{number:0255}")
}

/// A topic whose tenant, namespace and own name are all the longest allowed. It is not created.
async fn longest_topic(admin: &Admin) -> String {
    let name = longest(0);
    admin.create_tenant(&name, &[]).await.unwrap();
    admin.create_namespace(&format!("{name}/{name}")).await.unwrap();
    format!("{name}/{name}/{name}")
}

async fn add_subscriptions(admin: &Admin, topic: &str, count: usize) {
    let names = Vec::from_iter((0..count).map(longest));
    let each = names.iter().map(|name| admin.create_subscription(topic, name, Place::Latest));
    try_join_all(each).await.unwrap();
}

/// Returns how many segments there are.
async fn assert_each_segment_has(admin: &Admin, topic: &str, subscriptions: usize) -> usize {
    let segments = admin.topic(topic).await.unwrap().segments;
    let names = Vec::from_iter((0..subscriptions).map(longest));
    for segment in &segments {
        let count = segment.subscriptions.len();
        assert!(segment.subscriptions == names, "segment {} has {count}", segment.id);
    }
    segments.len()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_with_20_subscriptions_grows_to_1024_partitions_at_one_instant() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    let topic = longest_topic(&admin).await;
    admin.create_partitioned_topic(&topic, 1).await.unwrap();
    add_subscriptions(&admin, &topic, 20).await;
    let watch = eventually("more partitions", async || {
        Some(assert_each_segment_has(&admin, &topic, 20).await).filter(|&count| count > 1)
    });
    let grow = async { admin.grow_topic(&topic, 1024).await.unwrap() };
    assert_eq!(tokio::join!(grow, watch).1, 1024);

    // Each has a cursor of its own, which a reload finds again.
    let last = format!("{topic}-partition-1023");
    client.producer(&last).create().await.unwrap().send(Message::new("")).await.unwrap();
    admin.skip(&last, &longest(0), None).await.unwrap();
    admin.unload_topic(&last).await.unwrap();
    let _reloaded = client.producer(&last).create().await.unwrap();
    let subscriptions = admin.stats(&last).await.unwrap().subscriptions;
    let backlogs = Vec::from_iter(subscriptions.values().map(|it| it.msg_backlog));
    assert_eq!(backlogs, [vec![0], vec![1; 19]].concat());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_migrates_with_more_subscriptions_than_a_transaction_holds() {
    let cluster = nodes(1).start().await;
    let admin = cluster.client().await.admin();
    let topic = longest_topic(&admin).await;
    admin.create_partitioned_topic(&topic, 1).await.unwrap();
    add_subscriptions(&admin, &topic, 50).await;
    for partitions in [16, 32] {
        admin.grow_topic(&topic, partitions).await.unwrap();
    }
    admin.migrate_to_scalable(&topic, false).await.unwrap();
    assert_eq!(assert_each_segment_has(&admin, &topic, 50).await, 64);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_segment_splits_with_more_subscriptions_than_a_transaction_holds() {
    let cluster = nodes(1).start().await;
    let admin = cluster.client().await.admin();
    let topic = longest_topic(&admin).await;
    admin.create_scalable_topic(&topic, 1).await.unwrap();
    add_subscriptions(&admin, &topic, 700).await;
    admin.split_segment(&topic, 0).await.unwrap();
    assert_eq!(assert_each_segment_has(&admin, &topic, 700).await, 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn subscriptions_that_are_deleted_during_racing_growths_are_on_no_partition() {
    let cluster = nodes(1).start().await;
    let admin = cluster.client().await.admin();
    let topic = longest_topic(&admin).await;
    admin.create_partitioned_topic(&topic, 1).await.unwrap();
    add_subscriptions(&admin, &topic, 100).await;
    let delete = async {
        for number in (90..100).rev() {
            // If the growth gets in first, the new partitions have it too.
            while admin.delete_subscription(&topic, &longest(number), false).await.is_ok() {}
        }
    };
    let (smaller, larger, ()) =
        tokio::join!(admin.grow_topic(&topic, 24), admin.grow_topic(&topic, 32), delete);
    larger.unwrap();
    assert!(smaller.err().is_none_or(|error| error.kind() == ErrorKind::InvalidArgument));
    assert_eq!(assert_each_segment_has(&admin, &topic, 90).await, 32);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_be_done_is_refused_by_name_before_anything_is_stored() {
    let short_of_memory = nodes(1).set("limits.memory_bytes=536870912").start().await;
    for (cluster, cause) in
        [(short_of_memory, "limits.memory_bytes"), (held_at_level_1().await, "feature level 2")]
    {
        let admin = cluster.client().await.admin();
        let topic = longest_topic(&admin).await;
        admin.create_partitioned_topic(&topic, 1).await.unwrap();
        add_subscriptions(&admin, &topic, 70).await;
        let refusal = admin.grow_topic(&topic, 1024).await.unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
        assert!(!cluster.stored_keys(1).await.iter().any(|key| key.contains("/1/subscriptions/")));
        admin.grow_topic(&topic, 16).await.unwrap();
        assert_eq!(assert_each_segment_has(&admin, &topic, 70).await, 16);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_crash_left_staged_never_appears_and_is_removed() {
    let mut cluster = nodes(1).start().await;
    let admin = cluster.client().await.admin();
    admin.create_partitioned_topic("t", 1).await.unwrap();
    add_subscriptions(&admin, "t", 1).await;
    let stage = async |cluster: &mut Cluster, keys: &[&str]| {
        cluster.terminate(1).await;
        cluster.edit_store(1, |records| {
            let home = home_with(records, "/subscriptions/");
            records.extend(keys.iter().map(|key| (format!("{home}{key}"), vec![1])));
        });
        cluster.start(1).await;
    };
    // Without the staging key, so that the growth meets it before the sweeper does.
    stage(&mut cluster, &["1/subscriptions/deleted"]).await;
    admin.grow_topic("t", 2).await.unwrap();
    assert_eq!(assert_each_segment_has(&admin, "t", 1).await, 2);

    stage(&mut cluster, &["staging", "2/subscriptions/deleted", "1023/subscriptions/deleted"])
        .await;
    let is_staged = |key: &str| key.ends_with("/deleted") || key.ends_with("/staging");
    cluster.until_no_key(1, "the sweeper", is_staged).await;
    assert_eq!(assert_each_segment_has(&admin, "t", 1).await, 2);
}
