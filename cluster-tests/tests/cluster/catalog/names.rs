//! Any legal name is only a name.

use super::*;
use crate::{numbers, publish, python, run, succeeded, take};

#[tokio::test(flavor = "multi_thread")]
async fn a_stored_subscription_that_is_named_like_a_ledger_stops_nothing() {
    let mut cluster = nodes(1).set("scalable_topics.consumer_grace_seconds=3600").start().await;
    let names = ["data/ledgers/x", "state/ledgers/0000000000000000", "../0/owner", "100%2F"];
    join_and_vanish(&cluster, "t", names.map(String::from).into()).await;
    // After a restart, the status and repair go through every ledger.
    cluster.terminate(1).await;
    cluster.start(1).await;
    let keys = cluster.stored_keys(1).await;
    assert!(keys.iter().any(|key| key.ends_with("/groups/data/ledgers/x")), "{keys:?}");

    let client = cluster.client().await;
    assert_eq!(client.admin().cluster_status().await.unwrap().under_replicated_ledgers, 0);
    publish(&client, "t", 0..1, false).await;
    let subscriptions = client.admin().stats("t").await.unwrap().subscriptions;
    assert_eq!(names.map(|name| subscriptions[name].msg_backlog), [1; 4]);
    client.admin().delete_topic("t", true).await.unwrap();
    cluster.until_no_key(1, "the topic to be cleared", |key| key.contains("/parts/")).await;
    assert!(!cluster.log(1).contains("bad record"));
}

#[tokio::test(flavor = "multi_thread")]
async fn names_that_an_older_node_would_misread_wait_for_level_2() {
    let cluster = held_at_level_1().await;
    let client = cluster.client().await;
    assert_needs_level_2(stream_consumer(&client, "t", "data/ledgers/x").await);
    assert_needs_level_2(client.admin().create_topic("t-partition-1-s-DLQ").await);
    assert_needs_level_2(client.producer("t-partition-1-s-DLQ").create().await);
    stream_consumer(&client, "t", "data/x").await.unwrap();
    subscribe(&client, "u", "data/ledgers/x").await;
    let keys = cluster.stored_keys(1).await;
    assert!(!keys.iter().any(|key| key.contains("groups/data/ledgers") || key.contains("DLQ")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stock_consumer_of_a_partitioned_topic_dead_letters_to_its_default_name() {
    const DEAD: &str = "persistent://public/default/orders-partition-0-s-DLQ";
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    admin.create_partitioned_topic("orders", 1).await.unwrap();
    let mut dead = subscribe(&client, DEAD, "s").await;
    publish(&client, "orders", 7..8, false).await;
    succeeded(run(python("dead_letter.py").args([&cluster.pulsar_url(), DEAD]), b"").await);
    assert_eq!(numbers(&take(&mut dead, 1).await), [7]);

    admin.create_partitioned_topic("orders-partition-0-s-RETRY", 2).await.unwrap();
    publish(&client, "orders-partition-0-s-RETRY-partition-1", 0..1, false).await;
    let listed = admin.list_topics("public/default").await.unwrap();
    assert_eq!(Vec::from_iter(listed.iter().map(|it| it.partitions)), [1, 0, 2]);
    assert_eq!(listed[1].name, DEAD);
}
