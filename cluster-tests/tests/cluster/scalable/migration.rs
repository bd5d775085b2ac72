//! Migration, its refusals, and the admin surface.

use std::process::Stdio;
use std::time::Duration;

use futures::future::join_all;
use geminga_client::{ErrorKind, KeyHash};
use geminga_proto::pulsar::{self, Command};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::*;
use crate::{assert_fails, publish, python, retain_for, run, succeeded};

#[tokio::test(flavor = "multi_thread")]
async fn legacy_clients_are_named_or_forced_off_and_then_refused_for_good() {
    let mut cluster = nodes(3).set("broker.producer_expiry_seconds=1").start().await;
    let (admin, url) = (cluster.client().await.admin(), cluster.pulsar_url());
    admin.create_partitioned_topic("t", 2).await.unwrap();
    retain_for(&admin, "t", 0).await;
    let created = admin.topic("t").await.unwrap().creation_time;
    let mut child = python("stock.py")
        .args([&url, "migrated"])
        .stdin(Stdio::piped())
        .stderr(Stdio::inherit())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert_eq!(in_time("the stock client", lines.next_line()).await.unwrap().unwrap(), "migrate");
    let (status, reason) =
        cluster.http(1, "POST", "/admin/v2/scalable/public/default/t/migrate", "").await.unwrap();
    assert!(
        status == 409 && reason.contains("old-producer") && reason.contains("old-consumer"),
        "{status} {reason}"
    );

    let origin = admin.migrate_to_scalable("t", true).await.unwrap().migrated_from.unwrap();
    assert_eq!((&*origin.topic, origin.partitions), ("persistent://public/default/t", 2));
    child.stdin.take().unwrap().write_all(b"\n").await.unwrap();
    assert!(in_time("the stock client", child.wait()).await.unwrap().success());
    let topic = admin.topic("t").await.unwrap();
    assert_eq!(
        (topic.creation_time, topic.policies.unwrap().retention.unwrap().seconds),
        (created, Some(0))
    );
    assert_eq!(backlog(&admin, "t", "s").await, 1);

    admin.skip("t", "s", None).await.unwrap();
    eventually("pruning", async || {
        (admin.scalable_layout("t").await.unwrap().segments.len() == 2).then_some(())
    })
    .await;
    cluster.kill_all();
    cluster.start_all().await;
    for node in cluster.nodes() {
        let url = format!("pulsar://{}:6650", cluster.ip(node));
        crate::pulsar::stock(&mut cluster, &url, &["refused_as_migrated"]).await;
    }
    let mut bare = Bare::connect(&cluster).await;
    bare.send(Command::Producer(pulsar::Producer {
        topic: "t-partition-1".into(),
        ..Default::default()
    }))
    .await;
    assert!(
        matches!(bare.next().await, Some(Command::Failure(it)) if it.error == 15 && it.message.starts_with("TopicMigrated:"))
    );
    assert_eq!(admin.list_topics("public/default").await.unwrap().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn of_racing_migrations_one_wins_and_no_legacy_client_slips_in() {
    let cluster = nodes(3).start().await;
    let admins =
        join_all(cluster.nodes().map(async |node| cluster.client_via(node).await.admin())).await;
    for topic in (0..10).map(|number| format!("raced-{number}")) {
        admins[0].create_topic(&topic).await.unwrap();
        let outcomes =
            join_all(admins.iter().map(|admin| admin.migrate_to_scalable(&topic, false))).await;
        let losses: Vec<_> =
            outcomes.iter().filter_map(|it| it.as_ref().err().map(|error| error.kind())).collect();
        assert_eq!(losses, [ErrorKind::AlreadyExists; 2]);
    }
    for (topic, delay) in
        (0..60).map(|number| (format!("joined-{number}"), Duration::from_micros(number * 200)))
    {
        admins[0].create_topic(&topic).await.unwrap();
        let mut bare = Bare::connect(&cluster).await;
        let attach = async {
            tokio::time::sleep(delay).await;
            bare.send(Command::Producer(pulsar::Producer {
                topic: topic.clone(),
                ..Default::default()
            }))
            .await;
            matches!(bare.next().await, Some(Command::ProducerSuccess(_)))
        };
        let (is_attached, migration) =
            tokio::join!(attach, admins[1].migrate_to_scalable(&topic, false));
        assert_eq!(
            migration.err().map(|error| error.kind()),
            is_attached.then_some(ErrorKind::Busy),
            "{topic}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crash_at_any_moment_of_a_change_leaves_the_old_layout_or_the_new_and_needs_no_help() {
    let mut cluster = nodes(3).start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    // Each crash catches 40 changes, begun 5 ms apart, at whatever step they have reached.
    let (mut old, mut new) = (0, 0);
    for round in 0..3 {
        let topics: Vec<_> = (0..40).map(|number| format!("{round}-{number}")).collect();
        let prepare = async |(number, topic): (usize, &String)| {
            match number % 2 {
                0 => admin.create_partitioned_topic(topic, 2).await.unwrap(),
                _ => drop(admin.create_scalable_topic(topic, 1).await.unwrap()),
            }
            let producer = client.producer(topic).create().await.unwrap();
            send_rounds(&producer, 5, 0..1).await;
            producer.close().await.unwrap();
        };
        join_all(topics.iter().enumerate().map(prepare)).await;
        let change = async |(number, topic): (usize, &String)| {
            tokio::time::sleep(Duration::from_millis(number as u64 * 5)).await;
            _ = if number % 2 == 0 {
                admin.migrate_to_scalable(topic, false).await
            } else {
                admin.split_segment(topic, 0).await
            };
        };
        _ = tokio::time::timeout(
            Duration::from_millis(100 + round * 40),
            join_all(topics.iter().enumerate().map(change)),
        )
        .await;
        cluster.kill_all();
        cluster.start_all().await;

        let check = async |topic: &String| {
            let layout = admin.scalable_layout(topic).await.ok().filter(|layout| layout.epoch > 0);
            for sealed in layout.iter().flat_map(|it| &it.segments).filter(|it| !it.is_active()) {
                let name = format!("{topic}-partition-{}", sealed.id);
                eventually("the seal", async || {
                    (admin.internal_stats(&name).await.unwrap().state == "Terminated").then_some(())
                })
                .await;
            }
            if admin.scalable_layout(topic).await.is_err() {
                // An intent that was left behind lapses.
                admin
                    .migrate_to_scalable(topic, false)
                    .await
                    .or_else(|error| {
                        if error.kind() == ErrorKind::AlreadyExists {
                            Ok(Default::default())
                        } else {
                            Err(error)
                        }
                    })
                    .unwrap();
            }
            send_rounds(&client.producer(topic).create().await.unwrap(), 5, 1..2).await;
            assert_in_order(&take_and_ack(&mut subscribe(&client, topic, "s").await, 10).await, 0);
            layout.is_some()
        };
        let changed = join_all(topics.iter().map(check)).await;
        new += changed.iter().filter(|&&it| it).count();
        old += changed.iter().filter(|&&it| !it).count();
    }
    assert!(old > 0 && new > 0, "{old} old and {new} new");
}

#[tokio::test(flavor = "multi_thread")]
async fn rest_and_the_command_line_manage_scalable_topics() {
    let mut cluster = nodes(3).start().await;
    let script = r#"
        PUT tenants/a {"allowedClusters":["standalone"]} -> 204
        PUT $N -> 204
        PUT scalable/a/b/s?numInitialSegments=0 -> 412
        PUT scalable/a/b/s?numInitialSegments=3 {"team":"x"} -> 204
        PUT scalable/a/b/s -> 409
        PUT $T/s -> 409
        GET scalable/a/b/s -> 200 /properties/team="x"
        POST scalable/a/b/s/split/9 -> 404
        POST scalable/a/b/s/merge/0/2 -> 412
        POST scalable/a/b/s/merge/1/0 -> 204
        POST scalable/a/b/s/split/0 -> 412
        POST scalable/a/b/s/split/3 -> 204
        GET scalable/a/b/s -> 200 /segments/3/parentIds=[0,1]
        GET scalable/a/b/s -> 200 /segments/4/hashRange={"start":0,"end":21844}
        GET scalable/a/b/s/stats -> 200 /segments/5/lastPublishTimeStamp=0
        POST scalable/a/b/s/migrate -> 409
        POST scalable/a/b/t/migrate -> 404
        PUT $T/t -> 204
        GET scalable/a/b/t -> 404
        DELETE scalable/a/b/t -> 404
        POST scalable/a/b/t/migrate -> 204
        GET scalable/a/b/t -> 200 /segments/0/legacyTopicName="persistent://a/b/t"
        GET $T/t/partitions -> 409
        GET $T -> 200 =[]
        DELETE scalable/a/b/t -> 204
        GET scalable/a/b -> 200 =["topic://a/b/s"]"#;
    crate::rest::run_script(&cluster, script).await;

    publish(&cluster.client().await, "t", 0..1, true).await;
    let geminga = async |cluster: &Cluster, args: &str| {
        run(cluster.command(&["scalable-topics"]).args(args.split(' ')), b"").await
    };
    succeeded(geminga(&cluster, "migrate t").await);
    let drawn = String::from_utf8(succeeded(geminga(&cluster, "split t 1").await)).unwrap();
    assert!(
        drawn.contains(&format!("{}{}  32768-65535  active  1", "·".repeat(16), "█".repeat(16))),
        "{drawn}"
    );
    let consumed = run(
        &mut cluster.command(&[
            "consume",
            "t",
            "--subscription",
            "s",
            "--type",
            "stream",
            "--from",
            "earliest",
            "--count",
            "1",
        ]),
        b"",
    )
    .await;
    assert_eq!(succeeded(consumed), b"0\n");

    cluster.kill_all();
    cluster.set("scalable_topics.migration_enabled=false");
    cluster.start_all().await;
    assert_fails(
        geminga(&cluster, "migrate-to-scalable t").await,
        1,
        "scalable_topics.migration_enabled",
    );
}

#[tokio::test]
async fn a_producer_can_keep_the_java_clients_partitions() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    client.admin().create_partitioned_topic("t", 7).await.unwrap();
    let producer = client.producer("t").key_hash(KeyHash::JavaString).create().await.unwrap();
    let receipt = producer.send(Message::new("").with_key("hello")).await.unwrap();
    assert_eq!(receipt.id.unwrap().segment, 99_162_322 % 7);
}
