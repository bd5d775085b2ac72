//! Crashes, and a store that is down, hangs or loses its answers.

use std::time::Duration;

use geminga_client::admin::{Policies, Policy, Scope};
use geminga_client::{Message, Place};
use geminga_cluster_tests::*;
use object_store::ObjectStoreExt;

use super::*;
use crate::{backlog, publish};

pub const UPLOADS: Weather = Weather::Stalled("PUT ", "/data/");

#[tokio::test(flavor = "multi_thread")]
async fn a_kill_after_each_step_loses_nothing_and_leaves_nothing() {
    let (mut cluster, s3) = with_s3(tiering(nodes(1)).set("object_store.purge_seconds=2")).await;
    let (client, admin) = (cluster.client().await, cluster.client().await.admin());
    let ids = publish(&client, "t", 0..100, false).await;
    admin.unload_topic("t").await.unwrap();
    s3.gate.set(UPLOADS);
    offload_above(&admin, "t", Some(0)).await;
    // Before the upload, before its check, and before the eviction.
    for (next, ledgers) in [
        (Weather::Stalled("GET ", "/data/"), [5, 0, 0]),
        (Weather::Stalled("HEAD ", "/data/"), [5, 0, 0]),
        (Weather::Lossy, [5, 5, 0]),
    ] {
        s3.gate.until_it_holds_a_request().await;
        assert_eq!(count_ledgers(&admin, "t").await, ledgers);
        cluster.kill(1);
        s3.gate.set(next);
        cluster.start(1).await;
    }
    until_evicted(&admin, "t").await;
    cluster.kill(1);
    cluster.start(1).await;
    assert_reads_back(&client, "t", &ids).await;

    s3.gate.set(Weather::Stalled("POST ", "?delete"));
    admin.delete_topic("t", true).await.unwrap();
    s3.gate.until_it_holds_a_request().await;
    cluster.kill(1);
    s3.gate.set(Weather::Lossy);
    cluster.start(1).await;
    s3.until_empty().await;
    cluster
        .until_no_key(1, "the records to go", |key| {
            key.starts_with("/objects/") && key != "/objects/claim"
        })
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn while_the_store_hangs_topics_fail_over_take_messages_and_stop() {
    let (mut cluster, s3) = offloading(3).await;
    let (client, admin) = (cluster.client().await, cluster.client().await.admin());
    admin.create_topic("t").await.unwrap();
    admin.set_policies(Scope::Topic("t"), Policies::default().with_ttl(86_400)).await.unwrap();
    let mut ids = publish(&client, "t", 0..100, false).await;
    admin.create_subscription("t", "behind", Place::Id(ids[30])).await.unwrap();
    admin.create_subscription("t", "tail", Place::Latest).await.unwrap();
    admin.unload_topic("t").await.unwrap();
    until_evicted(&admin, "t").await;

    // The check of the TTL needs the object in which the first subscription is.
    s3.gate.set(Weather::Hung);
    let mut tail = subscribe(&client, "t", "tail").await;
    let cold = client.reader("t").start_at(Place::Earliest).subscribe().await.unwrap();
    s3.gate.until_it_holds_a_request().await;
    for is_killed in [true, false] {
        let owner = cluster.owner("t").await;
        match is_killed {
            true => cluster.kill(owner),
            false => assert!(cluster.terminate(owner).await.success()),
        }
        assert_eq!(cluster.log(owner).contains("handed over"), !is_killed);
        ids.extend(publish(&client, "t", ids.len()..ids.len() + 30, false).await);
        let tailed = take(&mut tail, 30).await;
        assert_eq!(Vec::from_iter(tailed.iter().map(|it| it.id)), ids[ids.len() - 30..]);
        tail.ack_cumulative(ids[ids.len() - 1]).await.unwrap();
        cluster.start(owner).await;
    }
    assert!(cluster.total("geminga_messages_in_total").await >= 30.0);
    assert_eq!(count_ledgers(&admin, "t").await[1..], [5, 5]);
    // A cursor at a ledger's end is measured from the records alone.
    admin.seek("t", "behind", Place::Id(ids[40])).await.unwrap();
    drop(cold);

    admin.clear_policies(Scope::Topic("t"), &[Policy::Ttl]).await.unwrap();
    offload_above(&admin, "t", None).await;
    s3.gate.set(Weather::Fine);
    assert_reads_back(&client, "t", &ids).await;
    assert_eq!(backlog(&admin, "t", "behind").await, 120);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_uploader_that_wakes_after_another_has_finished_changes_nothing() {
    let (cluster, s3) = with_s3(tiering(nodes(3)).set("object_store.purge_seconds=2")).await;
    let (client, admin) = (cluster.client().await, cluster.client().await.admin());
    let ids = publish(&client, "t", 0..101, false).await;
    let owner = cluster.owner("t").await;
    s3.gate.set(UPLOADS);
    offload_above(&admin, "t", Some(0)).await;
    s3.gate.until_it_holds_a_request().await;
    cluster.pause(owner);
    s3.gate.set(Weather::Fine);
    let others = cluster.client_via(cluster.others(owner)[0]).await;
    eventually("another node to offload", async || {
        let segment = others.admin().topic("t").await.ok()?.segments.remove(0);
        segment.ledgers[..5].iter().all(|it| it.nodes.is_empty()).then_some(())
    })
    .await;
    cluster.resume(owner);
    cluster
        .until_no_key(owner, "the upload to be cleared", |key| key.starts_with("/objects/pending/"))
        .await;
    assert_reads_back(&client, "t", &ids).await;
    admin.delete_topic("t", true).await.unwrap();
    s3.until_empty().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn turning_the_policy_off_and_on_under_load_leaves_no_gap() {
    let (cluster, s3) = with_s3(tiering(nodes(3))).await;
    let (client, admin) = (cluster.client().await, cluster.client().await.admin());
    s3.gate.set(Weather::Lossy);
    let (producer, mut ids) = (client.producer("t").create().await.unwrap(), Vec::new());
    for round in 0..7 {
        offload_above(&admin, "t", (round % 2 == 0).then_some(0)).await;
        for _ in 0..70 {
            ids.push(producer.send(Message::new(ids.len().to_string())).await.unwrap().id.unwrap());
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        count_ledgers(&admin, "t").await;
    }
    s3.gate.set(Weather::Fine);
    until_evicted(&admin, "t").await;
    assert_reads_back(&client, "t", &ids).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_object_that_is_lost_before_the_copies_go_is_made_again() {
    let (cluster, s3) = offloading(1).await;
    let (client, admin) = (cluster.client().await, cluster.client().await.admin());
    s3.gate.set(Weather::Stalled("HEAD ", "/data/"));
    let ids = publish(&client, "t", 0..21, false).await;
    s3.gate.until_it_holds_a_request().await;
    s3.client.delete(&s3.list("data").await[0].location).await.unwrap();
    s3.gate.set(Weather::Fine);
    until_evicted(&admin, "t").await;
    assert!(cluster.log(1).contains("its ledgers will be offloaded again"));
    assert_reads_back(&client, "t", &ids).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_missed_many_evictions_still_frees_its_copies() {
    let cluster = tiering(nodes(3)).set("ledger.max_entries=1");
    let mut cluster = with_folder(cluster).await;
    let (client, admin) = (cluster.client().await, cluster.client().await.admin());
    let ids = publish(&client, "t", 0..300, false).await;
    admin.unload_topic("t").await.unwrap();
    cluster.healed().await;
    cluster.kill(3);
    offload_above(&admin, "t", Some(0)).await;
    until_evicted(&admin, "t").await;
    eventually("the notes to be folded", async || {
        cluster.stored_keys(1).await.contains(&"/garbage/3/missed".to_owned()).then_some(())
    })
    .await;
    cluster.start(3).await;
    eventually("the copies to go", async || {
        (cluster.metric(3, "geminga_bookie_deleted_ledgers_total").await >= 300.0).then_some(())
    })
    .await;
    assert_reads_back(&client, "t", &ids).await;
}
