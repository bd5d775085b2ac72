//! Nodes that come back on an emptied directory, or from a backup.

use geminga_client::Message;
use geminga_cluster_tests::*;

use super::{assert_holds_all, assert_intact, copy_tree, send_more};
use crate::nodes;

/// That takes in a follower, the leader and the founder.
#[tokio::test(flavor = "multi_thread")]
async fn each_node_is_wiped_in_turn_and_nothing_is_lost() {
    let mut cluster = nodes(3).set("ledger.max_entries=300").start().await;
    let (client, mut sent) = (cluster.client().await, Vec::new());
    let cluster_id = client.admin().cluster_status().await.unwrap().cluster_id;
    // Nobody touches these again. Half are closed, and half are left with open ledgers.
    let mut untouched = Vec::new();
    for number in 0..100 {
        let (topic, mut sent) = (format!("idle-{number}"), Vec::new());
        send_more(&client, &topic, &mut sent, 2).await;
        if number % 2 == 0 {
            client.admin().unload_topic(&topic).await.unwrap();
        }
        untouched.push((topic, sent));
    }
    send_more(&client, "t", &mut sent, 1000).await;
    let consumer = subscribe(&client, "t", "s").await;
    consumer.ack_cumulative(sent[499].id.unwrap()).await.unwrap();
    consumer.close().await.unwrap();

    let leader = cluster.leader().await;
    for node in [leader].into_iter().chain(cluster.others(leader)) {
        cluster.kill(node);
        cluster.wipe(node);
        cluster.spawn(node);
        send_more(&client, "t", &mut sent, 500).await;
        cluster.ready(node).await;
        assert_eq!(cluster.healed().await.cluster_id, cluster_id);
        assert!(cluster.metric(node, "geminga_repaired_bytes_total").await > 0.0);
    }
    assert_intact(&cluster, "t", &sent).await;
    assert_eq!(crate::numbers(&drain(&client, "t", "s").await), Vec::from_iter(500..2500));
    for (topic, sent) in &untouched {
        assert_stored_once(sent, &drain(&client, topic, "s").await);
    }
    assert_eq!(
        cluster.nodes().map(|node| cluster.log(node).matches("founding").count()).sum::<usize>(),
        1
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_emptied_node_cannot_vote_a_ledger_short() {
    let mut cluster = nodes(3).start().await;
    let (client, mut sent) = (cluster.client().await, Vec::new());
    cluster.kill(3);
    send_more(&client, "t", &mut sent, 100).await;
    cluster.kill_all();
    cluster.wipe(2);
    cluster.spawn(2);
    cluster.spawn(3);

    // Together they would be a majority, and neither has a message.
    let attempt = client.producer("t").create();
    assert!(tokio::time::timeout(std::time::Duration::from_secs(5), attempt).await.is_err());
    assert_eq!(cluster.http_get(3, "/ready").await.unwrap().0, 503);

    cluster.start(1).await;
    assert_intact(&cluster, "t", &sent).await;
    assert_holds_all(&mut cluster, 2, "t", &sent).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_was_down_is_caught_up_at_the_rate_allowed() {
    const RATE: f64 = 2e6;
    let mut cluster = nodes(3).set(&format!("repair.max_bytes_per_second={RATE}")).start().await;
    let client = cluster.client().await;
    cluster.kill(3);
    // The producer stays, so its ledger is open when the node returns.
    let producer = client.producer("t").create().await.unwrap();
    for _ in 0..100 {
        producer.send(Message::new(vec![1; 100_000])).await.unwrap();
    }
    eventually("the status to show the lack", async || {
        (client.admin().cluster_status().await.unwrap().under_replicated_ledgers > 0).then_some(())
    })
    .await;

    let started = std::time::Instant::now();
    cluster.start(3).await;
    cluster.healed().await;
    let repaired = cluster.metric(3, "geminga_repaired_bytes_total").await;
    assert!(repaired >= 1e7, "{repaired}");
    assert!(started.elapsed().as_secs_f64() > 0.9 * repaired / RATE);
    let (_, status) = cluster.http_get(2, "/admin/v2/cluster/status").await.unwrap();
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&status).unwrap()["underReplicatedLedgers"],
        0
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stopped_cluster_is_backed_up_and_restored() {
    let mut cluster = nodes(3).start().await;
    let (client, mut sent) = (cluster.client().await, Vec::new());
    send_more(&client, "t", &mut sent, 100).await;
    cluster.kill_all();
    let backup = |cluster: &Cluster, node| cluster.dir().join(format!("backup-{node}"));
    cluster.nodes().for_each(|node| copy_tree(&cluster.data_dir(node), &backup(&cluster, node)));
    cluster.start_all().await;
    send_more(&client, "t", &mut sent.clone(), 100).await;

    cluster.kill_all();
    for node in cluster.nodes() {
        cluster.wipe(node);
    }
    // Two of the three are enough.
    for node in [1, 3] {
        copy_tree(&backup(&cluster, node), &cluster.data_dir(node));
    }
    cluster.start_all().await;
    cluster.healed().await;
    assert_intact(&cluster, "t", &sent).await;
}
