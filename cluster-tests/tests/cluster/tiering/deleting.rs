//! What leaves the store, and what must not.

use geminga_client::Place;
use geminga_client::admin::{Policies, Scope};
use geminga_cluster_tests::*;
use object_store::ObjectStoreExt;

use super::faults::UPLOADS;
use super::*;
use crate::healing::copy_tree;
use crate::{publish, retain_for};

#[tokio::test(flavor = "multi_thread")]
async fn retention_and_deletion_reach_the_store_whenever_they_come() {
    let (cluster, s3) = offloading(1).await;
    let (client, admin) = (cluster.client().await, cluster.client().await.admin());
    s3.gate.set(UPLOADS);
    for topic in ["trimmed", "deleted"] {
        publish(&client, topic, 0..41, false).await;
    }
    s3.gate.until_it_holds_a_request().await;
    retain_for(&admin, "trimmed", 0).await;
    admin.delete_topic("deleted", true).await.unwrap();
    eventually("the trim", async || (count_ledgers(&admin, "trimmed").await[0] == 0).then_some(()))
        .await;
    s3.gate.set(Weather::Fine);
    eventually("a deletion", async || {
        (cluster.total("geminga_deleted_objects_total").await > 0.0).then_some(())
    })
    .await;
    s3.until_empty().await;

    for topic in ["loaded", "closed", "expired"] {
        publish(&client, topic, 0..41, false).await;
        until_evicted(&admin, topic).await;
    }
    admin.unload_topic("closed").await.unwrap();
    admin.unload_topic("expired").await.unwrap();
    s3.gate.set(Weather::Down);
    admin.delete_topic("loaded", true).await.unwrap();
    admin.delete_topic("closed", true).await.unwrap();
    retain_for(&admin, "expired", 0).await;
    eventually("a failure", async || {
        cluster.log(1).contains("cannot clear the object store").then_some(())
    })
    .await;
    assert!(!s3.list("data").await.is_empty());
    s3.gate.set(Weather::Fine);
    s3.until_empty().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pack_is_rewritten_under_its_reader_without_what_was_deleted() {
    let cluster = tiering(nodes(1)).set("object_store.purge_seconds=2").set("broker.cache_bytes=0");
    let (mut cluster, s3) = with_s3(cluster).await;
    let (client, admin) = (cluster.client().await, cluster.client().await.admin());
    let ids = publish(&client, "kept", 0..200, false).await;
    let producer = client.producer("secret").create().await.unwrap();
    producer.send(geminga_client::Message::new("to be forgotten")).await.unwrap();
    admin.unload_topic("secret").await.unwrap();
    producer.close().await.unwrap();
    // The log's start must stay where the trim has put it.
    let newest = admin.stats("kept").await.unwrap().storage_size * 3 / 4;
    admin
        .set_policies(Scope::Topic("kept"), Policies::default().with_retention(None, Some(newest)))
        .await
        .unwrap();
    eventually("the trim", async || (count_ledgers(&admin, "kept").await[0] < 9).then_some(()))
        .await;
    admin
        .clear_policies(Scope::Topic("kept"), &[geminga_client::admin::Policy::Retention])
        .await
        .unwrap();
    for topic in ["kept", "secret"] {
        admin.unload_topic(topic).await.unwrap();
    }
    let start = 200 - 20 * count_ledgers(&admin, "kept").await[0];
    let policies = Policies::default().with_offload_threshold_bytes(Some(0));
    admin.set_policies(Scope::Namespace("public/default"), policies).await.unwrap();
    until_evicted(&admin, "kept").await;
    let has_secret = async || {
        let mut all = Vec::new();
        for object in s3.list("data").await {
            all.extend(s3.client.get(&object.location).await.ok()?.bytes().await.ok()?);
        }
        Some(all.windows(15).any(|it| it == b"to be forgotten"))
    };
    eventually("the upload", async || has_secret().await?.then_some(())).await;

    cluster.kill(1);
    cluster.start(1).await;
    let reader = client.reader("kept").start_at(Place::Earliest).prefetch(2, 1 << 20);
    let mut reader = reader.subscribe().await.unwrap();
    let mut read = take(&mut reader, 5).await;
    admin.delete_topic("secret", true).await.unwrap();
    eventually("the purge", async || (!has_secret().await?).then_some(())).await;
    read.extend(take(&mut reader, 195 - start).await);
    assert_eq!(Vec::from_iter(read.iter().map(|it| it.id)), ids[start..]);
}

#[tokio::test(flavor = "multi_thread")]
async fn orphans_go_but_an_older_copy_of_the_cluster_deletes_nothing() {
    let cluster =
        tiering(nodes(1)).set("offload.threshold_bytes=0").set("object_store.purge_seconds=1");
    let (mut cluster, s3) = with_s3(cluster).await;
    let (client, admin) = (cluster.client().await, cluster.client().await.admin());
    let older = publish(&client, "older", 0..21, false).await;
    until_evicted(&admin, "older").await;
    let kept = s3.list("data").await.remove(0).location;
    let folder = kept.as_ref().rsplit_once("/data/").unwrap().0;
    let [orphan, stranger] =
        ["00000000000000ab", "notes.txt"].map(|it| format!("{folder}/data/{it}").into());
    for path in [&orphan, &stranger] {
        s3.client.put(path, "x".into()).await.unwrap();
    }
    eventually("the orphan to go", async || s3.client.head(&orphan).await.is_err().then_some(()))
        .await;
    assert_eq!(s3.list("data").await.len(), 2);

    let copy = cluster.dir().join("copy");
    cluster.kill(1);
    copy_tree(&cluster.data_dir(1), &copy);
    cluster.start(1).await;
    publish(&client, "newer", 0..21, false).await;
    until_evicted(&admin, "newer").await;
    cluster.kill(1);
    let all = s3.list("data").await;
    std::fs::remove_dir_all(cluster.data_dir(1)).unwrap();
    copy_tree(&copy, &cluster.data_dir(1));
    cluster.start(1).await;
    let refusals =
        || cluster.log(1).matches("another copy of this cluster has used the object store").count();
    eventually("two refusals", async || (refusals() >= 2).then_some(())).await;
    assert_eq!(s3.list("data").await, all);
    assert_reads_back(&client, "older", &older).await;

    s3.client.put(&format!("{folder}/claims/adopt").into(), "".into()).await.unwrap();
    eventually("the other's object to go", async || {
        let left = s3.list("data").await;
        all.iter().any(|it| !left.contains(it)).then_some(())
    })
    .await;
    assert_reads_back(&client, "older", &older).await;
}
