//! Backups of a running cluster, and new clusters from them.

use std::time::Duration;

use geminga_client::admin::{Backup, Grant, Policies, Schema, Scope};
use geminga_client::{ErrorKind, Message, Place};
use geminga_cluster_tests::*;
use object_store::ObjectStoreExt;

use super::*;
use crate::rest::run_script;
use crate::{assert_fails, backlog, publish, succeeded};

const UPLOADED: &str = "geminga_offloaded_bytes_total";

async fn kept(admin: &Admin) -> Vec<Backup> {
    admin.backups().await.unwrap().backups
}

async fn restored(count: u64, s3: &Arc<S3>, url: &str) -> Cluster {
    let mut cluster = tiering(nodes(count)).with_s3(s3.clone()).build();
    succeeded(cluster.restore(url).output().await.unwrap());
    cluster.start_all().await;
    cluster
}

async fn until_copied(cluster: &Cluster) {
    let is_copied =
        || cluster.nodes().any(|it| cluster.log(it).contains("all of the backup has been copied"));
    eventually("the backup to be copied", async || is_copied().then_some(())).await;
    cluster.healed().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restored_cluster_has_everything_and_carries_on_across_the_seam() {
    let small = |cluster: ClusterBuilder| tiering(cluster).set("maxMessageSize=1000");
    let (source, s3) = with_s3(small(nodes(1))).await;
    let (client, admin) = (source.client().await, source.client().await.admin());
    admin.create_partitioned_topic("partitioned", 2).await.unwrap();
    admin.upload_schema("partitioned", Schema::new("STRING", "")).await.unwrap();
    let grant = Grant::from_actions(&["produce".to_owned()]).unwrap();
    admin.grant(Scope::Topic("partitioned"), "app", grant).await.unwrap();
    admin
        .set_policies(Scope::Namespace("public/default"), Policies::default().with_ttl(86_400))
        .await
        .unwrap();

    // Its oldest are trimmed, the next are only in the store, and its last are in an open ledger.
    let mut ids = publish(&client, "tiered", 0..90, false).await;
    let keep = Policies::default()
        .with_retention(None, Some(admin.stats("tiered").await.unwrap().storage_size * 3 / 4));
    admin.set_policies(Scope::Topic("tiered"), keep).await.unwrap();
    eventually("the trim", async || (count_ledgers(&admin, "tiered").await[0] == 3).then_some(()))
        .await;
    admin
        .set_policies(Scope::Topic("tiered"), Policies::default().with_retention(None, None))
        .await
        .unwrap();
    offload_above(&admin, "tiered", Some(0)).await;
    until_evicted(&admin, "tiered").await;

    publish(&client, "holes", 0..50, true).await;
    let mut consumer = subscribe(&client, "holes", "s").await;
    for received in take(&mut consumer, 50).await.iter().step_by(2) {
        consumer.ack(received.id).await.unwrap();
    }
    admin.create_scalable_topic("scalable", 1).await.unwrap();
    admin.create_subscription("scalable", "s", Place::Earliest).await.unwrap();
    let keyed =
        |number: usize| Message::new(format!("{number:0>3000}")).with_key((number % 3).to_string());
    let send_keyed = async |client: &Client, topic: &str, numbers: std::ops::Range<usize>| {
        let producer =
            client.producer(topic).name("named").chunking_enabled(true).create().await.unwrap();
        for number in numbers {
            producer.send(keyed(number)).await.unwrap();
        }
        producer.close().await.unwrap();
    };
    send_keyed(&client, "scalable", 0..6).await;
    admin.split_segment("scalable", 0).await.unwrap();
    send_keyed(&client, "scalable", 6..12).await;
    send_keyed(&client, "compacted", 0..9).await;
    succeeded(source.command(&["topics", "compact", "compacted"]).output().await.unwrap());
    let open = client.begin_transaction(Duration::from_secs(3600)).await.unwrap();
    let producer = client.producer("holes").create().await.unwrap();
    producer.enqueue_in(&open, Message::new("undecided")).await.unwrap().await.unwrap();

    let backup = source.back_up().await;
    open.commit().await.unwrap();
    assert_eq!(count_ledgers(&admin, "holes").await[1], 0, "a backup counts as no offload");
    let mut target = small(nodes(3)).with_s3(s3.clone()).build();
    succeeded(target.restore("s3://geminga/cold").output().await.unwrap());
    target.spawn(1);
    eventually("the wait", async || {
        target.log(1).contains("waiting for nodes [2, 3] to join").then_some(())
    })
    .await;
    assert_eq!(target.http_get(1, "/ready").await.unwrap().0, 503);
    for node in [2, 3] {
        target.spawn(node);
    }
    for node in target.nodes() {
        target.ready(node).await;
    }
    let (new, its) = (target.client().await, target.client().await.admin());
    assert_eq!(its.list_schemas("partitioned").await, admin.list_schemas("partitioned").await);
    assert_eq!(
        its.grants(Scope::Topic("partitioned")).await,
        admin.grants(Scope::Topic("partitioned")).await
    );
    assert_eq!(its.scalable_layout("scalable").await, admin.scalable_layout("scalable").await);
    for topic in ["partitioned", "tiered", "scalable", "compacted"] {
        let figures = async |admin: &Admin| {
            let stats = admin.stats(topic).await.unwrap();
            let policies = admin.applied_policies(Scope::Topic(topic)).await.unwrap();
            (
                stats.topic_creation_time_stamp,
                stats.last_publish_time_stamp,
                stats.storage_size,
                policies.ttl_seconds,
            )
        };
        assert_eq!(figures(&its).await, figures(&admin).await, "{topic}");
    }
    assert_eq!(backlog(&its, "holes", "s").await, 25);
    publish(&new, "holes", 50..52, true).await;
    let unacked = Vec::from_iter((1..50).step_by(2).chain(50..52));
    assert_eq!(numbers(&take(&mut subscribe(&new, "holes", "s").await, 27).await), unacked);
    let named = new.producer("compacted").name("named").create().await.unwrap();
    assert_eq!(named.last_sequence_id_at_creation(), Some(8));
    named.close().await.unwrap();
    send_keyed(&new, "compacted", 9..10).await;
    let reader = new.reader("compacted").start_at(Place::Earliest).read_compacted(true);
    assert_eq!(numbers(&take(&mut reader.subscribe().await.unwrap(), 4).await), [6, 7, 8, 9]);
    its.split_segment("scalable", 1).await.unwrap();
    send_keyed(&new, "scalable", 12..18).await;
    let consumer =
        new.consumer("scalable", "s").subscription_type(geminga_client::SubscriptionType::Stream);
    let (mut consumer, mut read) = (consumer.subscribe().await.unwrap(), Vec::new());
    while read.len() < 18 {
        read.extend(take(&mut consumer, 1).await);
        consumer.ack_cumulative(read[read.len() - 1].id).await.unwrap();
    }
    let mut by_key = numbers(&read);
    by_key.sort_by_key(|number| number % 3);
    assert_eq!(by_key, Vec::from_iter((0..3).flat_map(|key| (key..18).step_by(3))));
    ids.extend(publish(&new, "tiered", 90..100, false).await);
    assert!(ids.is_sorted());
    assert_eq!(target.total("geminga_lost_outcomes_total").await, 0.0);

    // The source may now delete all that it has. Its own messages are as they were.
    until_copied(&target).await;
    assert_eq!(backlog(&admin, "holes", "s").await, 26);
    admin.delete_backup(&backup.id, false).await.unwrap();
    for topic in ["tiered", "holes", "scalable", "compacted"] {
        admin.delete_topic(topic, true).await.unwrap();
    }
    let folder = backup.url.split('/').nth(4).unwrap();
    eventually("the source's objects to go", async || {
        s3.list("data").await.iter().all(|it| !it.location.as_ref().contains(folder)).then_some(())
    })
    .await;
    target.kill_all();
    target.start_all().await;
    let mut reader = new.reader("tiered").start_at(Place::Earliest).subscribe().await.unwrap();
    assert_eq!(Vec::from_iter(take(&mut reader, 80).await.iter().map(|it| it.id)), ids[20..]);
    // What was on the source's disks is on the new ones.
    s3.gate.set(Weather::Down);
    assert_eq!(
        numbers(&take(&mut subscribe(&new, "holes", "all").await, 52).await),
        Vec::from_iter(0..52)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_uploads_only_what_is_new_and_keeps_what_is_deleted_but_no_key() {
    let (mut source, s3) = with_s3(tiering(nodes(3))).await;
    let (client, admin) = (source.client().await, source.client().await.admin());
    let producer = client.producer("large").create().await.unwrap();
    for _ in 0..41 {
        producer.send(Message::new(vec![7; 100_000])).await.unwrap();
    }
    let ids = publish(&client, "t", 0..50, false).await;
    let first = source.back_up().await;
    let uploaded = source.total(UPLOADED).await;
    admin.delete_topic("t", true).await.unwrap();
    let second = source.back_up().await;
    let more = source.total(UPLOADED).await - uploaded;
    assert!(uploaded > 4e6 && (1e5..2e5).contains(&more), "{uploaded} and {more}");
    // Tiering takes over what a backup has uploaded.
    offload_above(&admin, "large", Some(0)).await;
    until_evicted(&admin, "large").await;
    for object in s3.list("data").await {
        let Ok(got) = s3.client.get(&object.location).await else { continue };
        assert!(!got.bytes().await.unwrap().windows(10).any(|it| it == b"/sessions/"));
    }

    succeeded(source.command(&["backup", "verify", &first.id]).output().await.unwrap());
    let listed =
        String::from_utf8(succeeded(source.command(&["backup", "list"]).output().await.unwrap()))
            .unwrap();
    assert!(listed.contains(&first.url) && listed.contains(&second.url), "{listed}");
    source.kill_all();
    let earlier = restored(1, &s3, &first.url).await;
    let later = restored(1, &s3, "s3://geminga/cold/").await;
    assert_reads_back(&earlier.client().await, "t", &ids).await;
    assert_eq!(
        later.client().await.admin().topic("t").await.unwrap_err().kind(),
        ErrorKind::NotFound
    );
    // A restored cluster's backup needs nothing of the source's.
    let again = later.back_up().await;
    succeeded(later.command(&["backup", "verify", &again.id]).output().await.unwrap());
    let fresh = nodes(1).with_s3(s3.clone()).build();
    assert_fails(fresh.restore("s3://geminga/cold").output().await.unwrap(), 2, &again.url);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restore_that_is_cut_short_serves_nobody_and_keeps_its_backup_from_deletion() {
    let (source, s3) = with_s3(tiering(nodes(1))).await;
    let (client, admin) = (source.client().await, source.client().await.admin());
    let ids = publish(&client, "t", 0..50, false).await;
    let backup = source.back_up().await;
    assert_fails(source.restore(&backup.url).output().await.unwrap(), 2, "it is not empty");

    let mut target = tiering(nodes(1)).with_s3(s3.clone()).build();
    s3.gate.set(Weather::Stalled("HEAD ", "/data/"));
    let mut restoring = target.restore(&backup.url).spawn().unwrap();
    s3.gate.until_it_holds_a_request().await;
    restoring.kill().await.unwrap();
    s3.gate.set(Weather::Fine);
    target.spawn(1);
    assert_eq!(target.exit_of(1).await.code(), Some(2));
    assert!(target.log(1).contains("a restore into it has not finished"));
    succeeded(target.restore(&backup.url).output().await.unwrap());

    admin.delete_topic("t", true).await.unwrap();
    admin.delete_backup(&backup.id, false).await.unwrap();
    eventually("the manifest to go", async || s3.list("backups").await.is_empty().then_some(()))
        .await;
    let late = nodes(1).with_s3(s3.clone()).build();
    assert_fails(late.restore(&backup.url).output().await.unwrap(), 1, &backup.id);
    assert_eq!(kept(&admin).await[0].state, "DELETING");
    // It serves while it can copy nothing.
    s3.gate.set(Weather::Stalled("PUT ", "/data/"));
    target.start(1).await;
    assert_reads_back(&target.client().await, "t", &ids).await;
    assert_eq!(kept(&admin).await.len(), 1);
    s3.gate.set(Weather::Fine);
    eventually("the deletion", async || kept(&admin).await.is_empty().then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_outlives_its_node_and_holds_what_is_deleted_meanwhile() {
    let (mut source, s3) = with_s3(tiering(nodes(3))).await;
    let (client, admin) = (source.client().await, source.client().await.admin());
    // In an open ledger, so that it is read only after the cut.
    let ids = publish(&client, "t", 0..10, false).await;
    admin.create_namespace("public/a").await.unwrap();
    publish(&client, "public/a/first", 0..1, false).await;
    s3.gate.set(super::faults::UPLOADS);
    let (job, runner) = (admin.create_backup().await.unwrap(), source.leader().await);
    assert_eq!(admin.create_backup().await.unwrap_err().kind(), ErrorKind::AlreadyExists);
    s3.gate.until_it_holds_a_request().await;
    source.kill(runner);
    source.start(runner).await;
    s3.gate.set(Weather::Lossy);
    eventually("the job", async || {
        let now = admin.backups().await.unwrap().job.unwrap();
        assert_eq!(now.backup, job.backup);
        if !now.last_error.is_empty() || now.status == "SUCCESS" {
            s3.gate.set(Weather::Fine);
        }
        (now.status == "SUCCESS").then_some(())
    })
    .await;

    let mut ids = [ids, publish(&client, "t", 10..15, false).await].concat();
    publish(&client, "public/a/first", 1..2, false).await;
    source.back_up().await;
    ids.extend(publish(&client, "t", 15..16, false).await);
    s3.gate.set(super::faults::UPLOADS);
    admin.create_backup().await.unwrap();
    s3.gate.until_it_holds_a_request().await;
    admin.delete_topic("t", true).await.unwrap();
    eventually("the reaper", async || {
        source.stored_keys(1).await.iter().any(|it| it.starts_with("/garbage/")).then_some(())
    })
    .await;
    s3.gate.set(Weather::Fine);
    let third = eventually("the backup", async || {
        kept(&admin).await.into_iter().filter(|it| it.state == "COMPLETE").nth(2)
    })
    .await;
    source
        .until_no_key(1, "the deletions", |key| {
            key.starts_with("/garbage/") || key == "/backup/hold"
        })
        .await;
    assert_reads_back(&restored(1, &s3, &third.url).await.client().await, "t", &ids).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn verification_names_damage_and_the_next_backup_mends_it() {
    let (source, s3) = with_s3(tiering(nodes(1))).await;
    let (client, admin) = (source.client().await, source.client().await.admin());
    let producer = client.producer("t").create().await.unwrap();
    for _ in 0..21 {
        producer.send(Message::new(vec![7; 10_000])).await.unwrap();
    }
    let backup = source.back_up().await;
    let largest = s3.list("data").await.into_iter().max_by_key(|it| it.size).unwrap().location;
    let mut bytes = s3.client.get(&largest).await.unwrap().bytes().await.unwrap().to_vec();
    bytes[5000] ^= 1;
    s3.client.put(&largest, bytes.into()).await.unwrap();
    assert_fails(
        source.command(&["backup", "verify", &backup.id]).output().await.unwrap(),
        1,
        largest.as_ref(),
    );
    assert_eq!(source.metric(1, r#"geminga_damaged_backups{cluster="standalone"}"#).await, 1.0);
    let next = source.back_up().await;
    succeeded(source.command(&["backup", "verify", &next.id]).output().await.unwrap());

    s3.client.delete(&largest).await.unwrap();
    let target = nodes(1).with_s3(s3.clone()).build();
    assert_fails(target.restore(&backup.url).output().await.unwrap(), 1, largest.as_ref());
    let script = format!(
        r#"GET backups -> 200 /backups/1/id="{1}"
        POST backups/none/verify -> 404
        DELETE backups/none -> 404
        DELETE backups/{0} -> 204
        DELETE backups/{1} -> 204"#,
        backup.id, next.id
    );
    run_script(&source, &script).await;
    admin.delete_topic("t", true).await.unwrap();
    s3.until_empty().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_schedule_keeps_its_newest_and_leaves_an_admins_alone() {
    let cluster =
        with_folder(tiering(nodes(1)).set("backup.interval_seconds=1").set("backup.keep=2")).await;
    let admin = cluster.client().await.admin();
    let own = cluster.back_up().await;
    let scheduled =
        async || Vec::from_iter(kept(&admin).await.into_iter().filter(|it| it.id > own.id));
    let first = eventually("a scheduled backup", async || scheduled().await.pop()).await;
    let left =
        eventually("its expiry", async || Some(scheduled().await).filter(|it| it[0].id > first.id))
            .await;
    assert!(left.len() >= 2 && left.iter().all(|it| it.is_scheduled), "{left:?}");
    assert!(kept(&admin).await.iter().any(|it| it.id == own.id && it.state == "COMPLETE"));
    assert_eq!(
        cluster.metric(1, r#"geminga_backup_interval_seconds{cluster="standalone"}"#).await,
        1.0
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_console_makes_verifies_and_deletes_a_backup() {
    let cluster = with_folder(tiering(nodes(1))).await;
    publish(&cluster.client().await, "t", 0..30, false).await;
    let mut browser = crate::python("console.py");
    browser.args([&cluster.http_url(1), "backups"]);
    succeeded(browser.output().await.unwrap());
}
