//! What deleted ledgers leave behind: notes for a node that is down, and fences.

use geminga_client::{Client, Message};
use geminga_cluster_tests::*;

use super::{assert_holds_all, send_more};
use crate::nodes;

const LEDGERS: usize = 300;
/// Their ledgers share Raft's syncs.
const TOPICS: usize = 15;
const FORGOTTEN: &str = "geminga_bookie_forgotten_ledgers_total";

/// With node 3 down, makes and deletes many ledgers that name it, and one that it holds.
async fn churn_without_node_3(cluster: &mut Cluster, client: &Client) {
    let producer = client.producer("held").create().await.unwrap();
    for _ in 0..5 {
        producer.send(Message::new(vec![1; 1 << 20])).await.unwrap();
    }
    producer.close().await.unwrap();
    client.admin().unload_topic("held").await.unwrap();
    cluster.healed().await;
    assert!(cluster.terminate(3).await.success());
    client.admin().delete_topic("held", true).await.unwrap();
    let churn = async |number| {
        let topic = format!("churn-{number}");
        send_more(client, &topic, &mut Vec::new(), LEDGERS / TOPICS).await;
        client.admin().delete_topic(&topic, true).await.unwrap();
    };
    futures::future::join_all((0..TOPICS).map(churn)).await;
    cluster.until_no_key(1, "the deletions", |key| key.starts_with("/doomed/")).await;
}

async fn keys_under(cluster: &Cluster, prefix: &str) -> usize {
    cluster.stored_keys(1).await.iter().filter(|key| key.starts_with(prefix)).count()
}

async fn until_node_3_has_deleted_its_copy(cluster: &mut Cluster) {
    assert!(cluster.journal_bytes(3) > 5 << 20);
    cluster.start(3).await;
    cluster.until_no_key(3, "its notes to be done", |key| key.starts_with("/garbage/")).await;
    eventually("the space", async || (cluster.journal_bytes(3) < 1 << 20).then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn notes_for_a_dead_node_are_bounded_and_it_deletes_only_what_it_missed() {
    let mut cluster = nodes(3).set("ledger.max_entries=1").start().await;
    let (client, mut kept) = (cluster.client().await, Vec::new());
    send_more(&client, "kept", &mut kept, 3).await;
    churn_without_node_3(&mut cluster, &client).await;
    send_more(&client, "kept", &mut kept, 3).await;
    eventually("the notes to be few", async || {
        let repairs = keys_under(&cluster, "/repair/").await;
        let deletions = keys_under(&cluster, "/garbage/").await;
        ((3..20).contains(&repairs) && deletions < 256).then_some(())
    })
    .await;
    until_node_3_has_deleted_its_copy(&mut cluster).await;
    assert_holds_all(&mut cluster, 3, "kept", &kept).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn notes_are_not_folded_nor_fences_forgotten_until_every_node_knows_how() {
    let cluster = nodes(3).set("ledger.max_entries=1").set("repair.scrub_interval_seconds=1");
    let mut cluster = cluster.set("cluster.max_feature_level=1").start().await;
    let client = cluster.client().await;
    churn_without_node_3(&mut cluster, &client).await;
    // Any release can do without these.
    cluster.until_no_key(1, "the repair notes to go", |key| key.starts_with("/repair/3#")).await;
    assert!(keys_under(&cluster, "/garbage/3/").await > LEDGERS);
    until_node_3_has_deleted_its_copy(&mut cluster).await;
    assert_eq!(cluster.series(1, FORGOTTEN).await.unwrap_or(0.0), 0.0);

    cluster.kill_all();
    cluster.set("cluster.max_feature_level=2");
    cluster.start_all().await;
    for node in cluster.nodes() {
        let has_forgotten =
            async || cluster.series(node, FORGOTTEN).await.unwrap_or(0.0) > LEDGERS as f64;
        eventually("the fences to go", async || has_forgotten().await.then_some(())).await;
    }
}
