//! The metadata store and node identity, across restarts.

use std::time::Duration;

use geminga_client::Message;
use geminga_cluster_tests::*;
use geminga_proto::v1::TopicRequest;
use geminga_proto::v1::admin_client::AdminClient;

use crate::nodes;

/// Polls one node until it answers. Until then it may only be unavailable.
async fn first_retention_seen_by(cluster: &Cluster, node: NodeId, topic: &str) -> Option<u64> {
    let url = format!("http://{}", cluster.url(node));
    eventually("an answer", async || {
        let mut stub = AdminClient::connect(url.clone()).await.ok()?;
        match stub.get_topic(TopicRequest { topic: topic.into() }).await {
            Ok(topic) => Some(topic.into_inner().policies?.retention.and_then(|it| it.seconds)),
            Err(status) if status.code() == tonic::Code::Unavailable => None,
            Err(status) => panic!("{status}"),
        }
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restarted_or_resumed_leader_never_answers_from_stale_state() {
    let mut cluster = nodes(3).start().await;
    for round in 0..4 {
        let (leader, topic) = (cluster.leader().await, format!("t{round}"));
        cluster.client_via(leader).await.admin().create_topic(&topic).await.unwrap();
        cluster.kill(leader);
        cluster.spawn(leader);
        assert_eq!(first_retention_seen_by(&cluster, leader, &topic).await, None);

        cluster.ready(leader).await;
        let leader = cluster.leader().await;
        cluster.pause(leader);
        let elsewhere = cluster.client_via(cluster.others(leader)[0]).await.admin();
        crate::retain_for(&elsewhere, &topic, round).await;
        // The question is in its socket before it wakes.
        let wake = async {
            tokio::time::sleep(Duration::from_millis(100)).await;
            cluster.resume(leader);
        };
        assert_eq!(
            tokio::join!(first_retention_seen_by(&cluster, leader, &topic), wake).0,
            Some(round)
        );
    }
}

async fn catalogue(cluster: &Cluster, node: NodeId) -> Vec<geminga_client::admin::Topic> {
    let admin = cluster.client_via(node).await.admin();
    let names = admin.list_topics("public/default").await.unwrap();
    futures::future::try_join_all(names.iter().map(|topic| admin.topic(&topic.name))).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_missed_purged_log_catches_up_by_snapshot_and_all_restart_alike() {
    let mut cluster = nodes(3).set("cluster.snapshot_interval=20").start().await;
    let behind = cluster.others(cluster.leader().await)[0];
    cluster.kill(behind);
    let client = cluster.client().await;
    for number in 0..100 {
        let topic = format!("t{number}");
        client.admin().create_topic(&topic).await.unwrap();
        crate::retain_for(&client.admin(), &topic, 1000 + number).await;
    }
    let leader = cluster.leader().await;
    assert!(cluster.metric(leader, "geminga_raft_purged_index").await > 40.0);
    let before = catalogue(&cluster, leader).await;
    assert_eq!(before.len(), 100);

    // Killed as soon as it is up, again once it has the snapshot, and again when it is ready.
    cluster.spawn(behind);
    cluster.metric(behind, "geminga_raft_applied_index").await;
    cluster.kill(behind);
    cluster.spawn(behind);
    eventually("a snapshot", async || {
        (cluster.metric(behind, "geminga_raft_purged_index").await > 40.0).then_some(())
    })
    .await;
    cluster.kill(behind);
    cluster.start(behind).await;
    cluster.kill(behind);
    cluster.start(behind).await;
    for _ in 0..2 {
        cluster.kill_all();
        cluster.start_all().await;
        for node in cluster.nodes() {
            assert_eq!(catalogue(&cluster, node).await, before);
        }
    }

    let mut producers = Vec::new();
    for topic in &before[..30] {
        producers.push(client.producer(&topic.name).create().await.unwrap());
        producers[producers.len() - 1].send(Message::new("")).await.unwrap();
    }
    let owned = catalogue(&cluster, 1).await;
    assert!(catalogue(&cluster, 2).await == owned && catalogue(&cluster, 3).await == owned);
    let owners: std::collections::BTreeSet<_> =
        owned.iter().filter_map(|it| it.segments[0].owner).collect();
    assert_eq!(owners.len(), 3, "topics are spread over the nodes");
}

#[tokio::test(flavor = "multi_thread")]
async fn no_cluster_forms_until_every_listed_node_is_there() {
    let mut cluster = nodes(3).build();
    cluster.spawn(1);
    cluster.spawn(2);
    let waiting = format!("waiting for peers: node 3 at {}:6670", cluster.ip(3));
    eventually("node 1 to see only node 3 missing", async || {
        cluster.log(1).contains(&waiting).then_some(())
    })
    .await;
    let (status, reason) = cluster.http_get(1, "/ready").await.unwrap();
    assert!(
        status == 503 && reason.contains("waiting to join") && !cluster.log(1).contains("founding")
    );
    cluster.start(3).await;
    assert_eq!(cluster.nodes().filter(|&node| cluster.log(node).contains("founding")).count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_older_copy_of_a_directory_cannot_pose_as_the_node() {
    let mut cluster = nodes(3).start().await;
    let admin = cluster.client().await.admin();
    admin.create_topic("t").await.unwrap();
    let data = cluster.data_dir(1);
    let copy = cluster.dir().join("copy");
    let current = cluster.dir().join("current");
    cluster.kill(1);
    assert!(
        std::process::Command::new("cp").arg("-r").args([&data, &copy]).status().unwrap().success()
    );
    cluster.start(1).await;
    cluster.kill(1);
    std::fs::rename(&data, &current).unwrap();
    std::fs::rename(&copy, &data).unwrap();
    cluster.spawn(1);
    assert!(!cluster.exit_of(1).await.success());
    assert!(cluster.log(1).contains("is an older copy"));

    std::fs::remove_dir_all(&data).unwrap();
    std::fs::rename(&current, &data).unwrap();
    cluster.start(1).await;
    assert_eq!(catalogue(&cluster, 1).await.len(), 1);
}
