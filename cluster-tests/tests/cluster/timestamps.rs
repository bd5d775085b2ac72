//! Creation and last-publish times.

use std::time::Duration;

use geminga_client::admin::TopicSummary;
use geminga_client::{Admin, Client, Message, Place};
use geminga_cluster_tests::*;
use geminga_proto::unix_millis;
use serde_json::Value;

use crate::{
    closing_after, is_loaded, nodes, publish, retain_for, run, succeeded, take, until_closed,
};

/// Sends one message, and returns the publish time that a reader sees on it.
async fn send_one(client: &Client, topic: &str) -> u64 {
    let id = publish(client, topic, 0..1, true).await[0];
    let mut reader = client.reader(topic).start_at(Place::Id(id)).subscribe().await.unwrap();
    let time = take(&mut reader, 1).await[0].publish_time;
    reader.close().await.unwrap();
    time
}

async fn times(admin: &Admin, topic: &str) -> (u64, u64) {
    let stats = admin.stats(topic).await.unwrap();
    (stats.topic_creation_time_stamp, stats.last_publish_time_stamp)
}

async fn listed(admin: &Admin, topic: &str) -> TopicSummary {
    let topics = admin.list_topics("public/default").await.unwrap();
    topics.into_iter().find(|it| it.name.ends_with(&format!("/{topic}"))).unwrap()
}

/// In the listing, over gRPC, and over REST from each of `nodes`.
async fn assert_times(
    cluster: &Cluster,
    nodes: &[NodeId],
    topic: &str,
    expected: (u64, u64),
    when: &str,
) {
    let admin = cluster.client().await.admin();
    let summary = listed(&admin, topic).await;
    assert_eq!(
        (summary.creation_time, summary.last_publish_time.unwrap()),
        expected,
        "listed {when}"
    );
    assert_eq!(times(&admin, topic).await, expected, "{when}");
    let route = if summary.partitions > 0 { "partitioned-stats" } else { "stats" };
    for &node in nodes {
        let (_, body) = cluster
            .http_get(node, &format!("/admin/v2/persistent/public/default/{topic}/{route}"))
            .await
            .unwrap();
        let stats: Value = serde_json::from_str(&body).unwrap();
        let rest =
            (stats["topicCreationTimeStamp"].as_u64(), stats["lastPublishTimeStamp"].as_u64());
        assert_eq!(rest, (Some(expected.0), Some(expected.1)), "from node {node} {when}: {body}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn both_times_outlast_unload_failover_snapshots_and_restart_but_not_deletion() {
    let mut cluster = nodes(3).set("cluster.snapshot_interval=20").start().await;
    let client = cluster.client().await;
    let (admin, before) = (client.admin(), unix_millis());
    admin.create_topic("t").await.unwrap();
    let (created, never) = times(&admin, "t").await;
    assert!((before..=unix_millis()).contains(&created) && never == 0);

    let expected = (created, send_one(&client, "t").await);
    assert_times(&cluster, &[1, 2, 3], "t", expected, "while loaded").await;
    admin.unload_topic("t").await.unwrap();
    assert_times(&cluster, &[1, 2, 3], "t", expected, "after an unload").await;

    let writes = cluster.total("geminga_raft_transactions_total").await;
    let producer = client.producer("t").create().await.unwrap();
    for _ in 0..50 {
        producer.send(Message::new("")).await.unwrap();
    }
    producer.close().await.unwrap();
    assert_eq!(
        cluster.total("geminga_raft_transactions_total").await - writes,
        2.0,
        "a claim and a ledger"
    );
    let expected = (created, send_one(&client, "t").await);
    assert_eq!(admin.topic("t").await.unwrap().segments[0].ledgers.last().unwrap().entries, None);
    let owner = cluster.owner("t").await;
    cluster.kill(owner);
    assert_times(&cluster, &cluster.others(owner), "t", expected, "after kill -9").await;

    admin.unload_topic("t").await.unwrap();
    let missed_from = cluster.metric(cluster.leader().await, "geminga_raft_applied_index").await;
    for number in 0..100 {
        admin.create_topic(&format!("filler-{number}")).await.unwrap();
    }
    // The log is purged, and a snapshot counted, in the background.
    let leader = cluster.leader().await;
    eventually("the purge", async || {
        (cluster.metric(leader, "geminga_raft_purged_index").await > missed_from).then_some(())
    })
    .await;
    cluster.start(owner).await;
    eventually("the snapshot", async || {
        (cluster.metric(owner, "geminga_raft_snapshots_installed_total").await >= 1.0).then_some(())
    })
    .await;
    assert_times(&cluster, &[owner], "t", expected, "from a snapshot").await;

    let expected = (created, send_one(&client, "t").await);
    cluster.kill_all();
    cluster.start_all().await;
    assert_times(&cluster, &[1, 2, 3], "t", expected, "after a restart of all").await;
    let shown = succeeded(
        run(&mut cluster.command(&["topics", "stats", "t", "--format", "json"]), b"").await,
    );
    assert_eq!(
        serde_json::from_slice::<Value>(&shown).unwrap()["lastPublishTimeStamp"],
        expected.1
    );

    admin.delete_topic("t", false).await.unwrap();
    admin.create_topic("t").await.unwrap();
    let (again, never) = times(&admin, "t").await;
    assert!(again > created && never == 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn polling_is_no_activity_and_reads_nothing_and_the_times_outlast_retention() {
    let mut cluster = closing_after(3, 2).start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    for (topic, partitions, written) in
        [("plain", 0, &["plain"][..]), ("parts", 3, &["parts-partition-2", "parts-partition-0"])]
    {
        admin.create_partitioned_topic(topic, partitions).await.unwrap();
        let mut expected = (admin.topic(topic).await.unwrap().creation_time, 0);
        for segment in written {
            expected.1 = send_one(&client, segment).await;
        }
        eventually("an idle close in spite of the polls", async || {
            assert_eq!(times(&admin, topic).await, expected);
            cluster.total("geminga_loaded_topics").await;
            (!listed(&admin, topic).await.loaded).then_some(())
        })
        .await;
        assert_times(&cluster, &[1, 2, 3], topic, expected, "after an idle close").await;

        cluster.kill_all();
        cluster.start_all().await;
        for _ in 0..1000 {
            assert_eq!(times(&admin, topic).await, expected);
        }
        assert_times(&cluster, &[1, 2, 3], topic, expected, "after kill -9").await;
        assert_eq!(cluster.total("geminga_bookie_reads_total").await, 0.0);
        assert!(!is_loaded(&admin, topic).await);

        retain_for(&admin, topic, 0).await;
        eventually("retention", async || {
            admin
                .topic(topic)
                .await
                .unwrap()
                .segments
                .iter()
                .all(|it| it.ledgers.is_empty())
                .then_some(())
        })
        .await;
        assert_times(&cluster, &[1, 2, 3], topic, expected, "after retention").await;
        until_closed(&admin, topic).await;
    }
    assert_eq!(times(&admin, "parts-partition-1").await.1, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_last_publish_is_read_once_after_a_crash_and_is_saved_before_a_trim() {
    let mut cluster = nodes(1).set("ledger.max_entries=1").start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    send_one(&client, "t").await;
    let last = send_one(&client, "t").await;
    cluster.kill(1);
    cluster.start(1).await;
    let producer = client.producer("t").create().await.unwrap();
    assert_eq!(times(&admin, "t").await.1, last);
    let reads = cluster.total("geminga_bookie_reads_total").await;
    assert_eq!(times(&admin, "t").await.1, last);
    assert_eq!(cluster.total("geminga_bookie_reads_total").await, reads);
    producer.close().await.unwrap();

    // No stats are asked for between the crash and the trim.
    let last = send_one(&client, "t").await;
    cluster.kill(1);
    cluster.start(1).await;
    let _keeps_it_loaded = client.producer("t").create().await.unwrap();
    retain_for(&admin, "t", 0).await;
    until_trimmed(&admin, "t").await;
    cluster.kill(1);
    cluster.start(1).await;
    assert_eq!(times(&admin, "t").await.1, last);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_list_shows_ages_and_filters_by_silence_without_loading_anything() {
    let cluster = nodes(3).start().await;
    let client = cluster.client().await;
    client.admin().create_topic("unwritten").await.unwrap();
    publish(&client, "quiet", 0..1, true).await;
    client.admin().unload_topic("quiet").await.unwrap();
    client.admin().create_topic("busy").await.unwrap();
    tokio::time::sleep(Duration::from_secs(5)).await;
    publish(&client, "busy", 0..1, true).await;
    let list = async |flags: &[&str]| {
        let text = succeeded(run(cluster.command(&["topics", "list"]).args(flags), b"").await);
        let without_numbers = String::from_utf8(text)
            .unwrap()
            .replace(|c: char| c.is_ascii_digit(), "")
            .replace("persistent://public/default/", "");
        without_numbers
            .lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect::<Vec<_>>()
    };
    let [header, busy, quiet, unwritten] = [
        "TOPIC PARTITIONS AGE LAST PUBLISH LOADED",
        "busy s s ago yes",
        "quiet s s ago no",
        "unwritten s never no",
    ];
    assert_eq!(list(&["--idle-for", "5s"]).await, [header, quiet, unwritten]);
    assert_eq!(list(&["--idle-for", "7d"]).await, [header]);
    assert_eq!(list(&[]).await, [header, busy, quiet, unwritten]);
}

#[tokio::test]
async fn a_listing_is_paged_by_segments_and_misses_nothing() {
    let cluster = nodes(1).start().await;
    let admin = cluster.client().await.admin();
    for number in 0..7 {
        admin.create_partitioned_topic(&number.to_string(), 1024).await.unwrap();
    }
    let names: Vec<_> =
        admin.list_topics("public/default").await.unwrap().into_iter().map(|it| it.name).collect();
    assert_eq!(
        names,
        Vec::from_iter((0..7).map(|number| format!("persistent://public/default/{number}")))
    );
}
