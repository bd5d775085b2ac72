//! Closing and deleting topics that nobody uses.

use std::time::Duration;

use futures::future::join_all;
use geminga_client::admin::{Policies, Scope};
use geminga_client::{Admin, ErrorKind, Message, Place};
use geminga_cluster_tests::*;
use geminga_proto::v1;
use geminga_proto::v1::messaging_client::MessagingClient;
use rand::{RngExt, SeedableRng};

use crate::{
    assert_fails, backlog, closing_after, is_loaded, nodes, numbers, publish, retain_for, run,
    take, until_closed,
};

async fn exists(admin: &Admin, topic: &str) -> bool {
    admin
        .topic(topic)
        .await
        .inspect_err(|error| assert_eq!(error.kind(), ErrorKind::NotFound))
        .is_ok()
}

async fn until_deleted(admin: &Admin, topic: &str) {
    eventually(&format!("{topic} to be deleted"), async || {
        (!exists(admin, topic).await).then_some(())
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idle_close_keeps_everything_and_spares_attached_clients() {
    const VOLATILE: &str = "non-persistent://public/default/v";
    let cluster = closing_after(3, 1).start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    let _producer = client.producer("produced").create().await.unwrap();
    let _consumer = subscribe(&client, "consumed", "s").await;
    let attached = async || {
        (
            admin.stats("produced").await.unwrap().publishers,
            admin.stats("consumed").await.unwrap().subscriptions["s"].consumers[0]
                .connected_since
                .clone(),
        )
    };
    let at_first = attached().await;

    let named = || client.producer("t").name("p").create();
    let (producer, mut consumer) = (named().await.unwrap(), subscribe(&client, "t", "s").await);
    crate::receipts(send_numbered(&producer, 0..10).await).await;
    for received in take(&mut consumer, 10).await.iter().step_by(2) {
        consumer.ack(received.id);
    }
    producer.close().await.unwrap();
    consumer.close().await.unwrap();
    let loaded = admin.stats("t").await.unwrap();
    let internals = admin.internal_stats("t").await.unwrap();
    publish(&client, VOLATILE, 0..1, true).await;
    let published = admin.stats(VOLATILE).await.unwrap().last_publish_time_stamp;
    for topic in ["t", VOLATILE] {
        until_closed(&admin, topic).await;
    }

    let closed = admin.stats("t").await.unwrap();
    assert_eq!(
        (closed.storage_size, closed.backlog_size, closed.subscriptions["s"].msg_backlog),
        (loaded.storage_size, loaded.backlog_size, 5)
    );
    let closed = admin.internal_stats("t").await.unwrap();
    assert_eq!(
        (closed.ledgers, closed.cursors, &*closed.state),
        (internals.ledgers, internals.cursors, "Closed")
    );
    assert_eq!(admin.compaction_status("t").await.unwrap().status, "NOT_RUN");
    assert!(
        published > 0 && admin.stats(VOLATILE).await.unwrap().last_publish_time_stamp == published
    );
    assert_eq!(cluster.total("geminga_loaded_topics").await, 2.0);
    assert!(cluster.total("geminga_idle_closes_total").await >= 2.0);

    assert_eq!(named().await.unwrap().last_sequence_id_at_creation(), Some(9));
    assert_eq!(numbers(&drain(&client, "t", "s").await), [1, 3, 5, 7, 9]);
    assert_eq!(attached().await, at_first);
}

#[tokio::test]
async fn in_pulsars_mode_a_subscription_keeps_a_topic_loaded() {
    let cluster = nodes(1)
        .set("brokerCloseInactiveTopicsEnabled=true")
        .set("brokerDeleteInactiveTopicsFrequencySeconds=1")
        .start()
        .await;
    let client = cluster.client().await;
    let admin = client.admin();
    subscribe(&client, "subscribed", "s").await.close().await.unwrap();
    publish(&client, "bare", 0..1, true).await;
    until_closed(&admin, "bare").await;
    assert!(is_loaded(&admin, "subscribed").await);
    admin.delete_subscription("subscribed", "s", false).await.unwrap();
    until_closed(&admin, "subscribed").await;
}

#[tokio::test]
async fn settings_that_contradict_each_other_are_refused_by_name() {
    let cluster = nodes(1).build();
    let close = "inactive_topics.close_enabled";
    let delete = "inactive_topics.delete_enabled";
    let mode = "inactive_topics.mode";
    for (settings, named) in [
        (
            [format!("{close}=true"), "brokerDeleteInactiveTopicsEnabled=true".into()],
            [close, delete],
        ),
        (
            [format!("{close}=true"), format!("{mode}=delete_when_subscriptions_caught_up")],
            [close, mode],
        ),
        ([format!("{delete}=true"), format!("{mode}=close_when_no_clients")], [close, mode]),
    ] {
        let mut serve = cluster.command(&[
            "serve",
            "--bind",
            &cluster.ip(1).to_string(),
            "--set",
            &settings[0],
            "--set",
            &settings[1],
        ]);
        let output = run(serve.current_dir(cluster.dir()), b"").await;
        named.into_iter().for_each(|setting| assert_fails(output.clone(), 2, setting));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_that_arrive_around_the_deadline_lose_nothing_and_see_no_error() {
    let cluster = closing_after(3, 1).start().await;
    let client = cluster.client().await;
    let attach_ten_times = async |seed: u64| {
        let (topic, mut random) = (seed.to_string(), rand::rngs::StdRng::seed_from_u64(seed));
        publish(&client, &topic, 0..1, true).await;
        for round in 0..10 {
            // The close comes one to two seconds after the last use.
            tokio::time::sleep(Duration::from_millis(random.random_range(900..2100))).await;
            let consumer_first = random.random_bool(0.5);
            let early =
                if consumer_first { Some(subscribe(&client, &topic, "s").await) } else { None };
            publish(&client, &topic, round + 1..round + 2, true).await;
            let mut consumer = match early {
                Some(consumer) => consumer,
                None => subscribe(&client, &topic, "s").await,
            };
            let received = take(&mut consumer, 1).await;
            assert_eq!(numbers(&received), [round]);
            consumer.ack(received[0].id);
            consumer.close().await.unwrap();
        }
        assert_eq!(numbers(&drain(&client, &topic, "s").await), [10]);
    };
    join_all((0..50).map(attach_ten_times)).await;
    let closes = cluster.total("geminga_idle_closes_total").await;
    assert!(closes >= 100.0, "{closes} closes");
    assert!(cluster.nodes().all(|node| !cluster.log(node).contains("not serving")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_arrives_during_a_close_waits_for_the_reload() {
    let cluster = closing_after(3, 2)
        .set("cluster.session_timeout_seconds=30")
        .set("cluster.election_timeout_ms=3000")
        .start()
        .await;
    let client = cluster.client().await;
    publish(&client, "t", 0..1, true).await;
    let owner = cluster.owner("t").await;
    let direct = cluster.client_via(owner).await;
    // Without a quorum, a close cannot finish.
    tokio::time::sleep(Duration::from_millis(1500)).await;
    cluster.others(owner).into_iter().for_each(|node| cluster.pause(node));
    tokio::time::sleep(Duration::from_millis(1700)).await;
    let resume = async {
        tokio::time::sleep(Duration::from_millis(500)).await;
        cluster.others(owner).into_iter().for_each(|node| cluster.resume(node));
    };
    tokio::join!(publish(&direct, "t", 1..2, true), resume);
    assert_eq!(numbers(&drain(&client, "t", "s").await), [0, 1]);
    assert!(!cluster.log(owner).contains("not serving"));
}

#[tokio::test(flavor = "multi_thread")]
async fn ttl_and_retention_reclaim_closed_topics_that_nobody_touches_after_a_restart() {
    let mut cluster = closing_after(3, 2).set("retention.seconds=0").start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    admin.create_namespace("public/expiring").await.unwrap();
    admin
        .set_policies(Scope::Namespace("public/expiring"), Policies::default().with_ttl(10))
        .await
        .unwrap();
    let topics =
        (0..100).map(|number| format!("public/expiring/{number}")).chain(["control".to_owned()]);
    let fill = async |topic: String| {
        let consumer = subscribe(&client, &topic, "s").await;
        consumer.close().await.unwrap();
        client
            .producer(&topic)
            .create()
            .await
            .unwrap()
            .send(Message::new(vec![7; 1 << 20]))
            .await
            .unwrap();
    };
    join_all(topics.map(fill)).await;
    let stored = |cluster: &Cluster, node| cluster.journal_bytes(node) >> 20;
    until_closed(&admin, "control").await;
    // These are still loaded when their owners die.
    for number in 0..10 {
        publish(&client, &format!("public/expiring/{number}"), 0..1, true).await;
    }
    cluster.kill_all();
    assert!(cluster.nodes().map(|node| stored(&cluster, node)).sum::<u64>() >= 200);
    cluster.start_all().await;

    eventually("the disks to empty", async || {
        cluster.nodes().all(|node| stored(&cluster, node) < 8).then_some(())
    })
    .await;
    eventually("every ledger to go", async || {
        let each =
            join_all((0..100).map(async |number| {
                admin.topic(&format!("public/expiring/{number}")).await.unwrap()
            }))
            .await;
        each.iter()
            .map(|it| &it.segments[0])
            .all(|it| it.ledgers.is_empty() && it.owner.is_none() && it.subscriptions == ["s"])
            .then_some(())
    })
    .await;
    assert_eq!(backlog(&admin, "control", "s").await, 1);
    assert_eq!(drain(&client, "control", "s").await[0].message.payload, vec![7; 1 << 20]);
}

#[tokio::test]
async fn a_closed_topic_is_cut_to_its_size_limits_and_then_left_alone() {
    let cluster = nodes(1).set("ledger.max_entries=10").start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    publish(&client, "t", 1000..1100, false).await;
    admin.create_subscription("t", "s", Place::Earliest).await.unwrap();
    admin.unload_topic("t").await.unwrap();
    let tenth = admin.stats("t").await.unwrap().storage_size / 10;
    let limits = Policies::default()
        .with_backlog_bytes(tenth * 2, geminga_client::admin::QuotaAction::EvictBacklog)
        .with_retention(None, Some(tenth * 5 / 2));
    admin.set_policies(Scope::Topic("t"), limits).await.unwrap();
    eventually("the trim", async || {
        (admin.stats("t").await.unwrap().storage_size <= tenth * 5 + 10).then_some(())
    })
    .await;
    until_closed(&admin, "t").await;
    assert!((19..=20).contains(&backlog(&admin, "t", "s").await));
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(cluster.total("geminga_sweeper_visits_total").await, 1.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn deletion_follows_the_mode_and_the_namespace_and_spares_retained_data() {
    let cluster = nodes(3)
        .set("inactive_topics.delete_enabled=true")
        .set("inactive_topics.frequency_seconds=1")
        .set("inactive_topics.max_inactive_duration_seconds=3")
        .set("retention.seconds=0")
        .start()
        .await;
    let client = cluster.client().await;
    let admin = client.admin();
    for (namespace, policy) in [
        ("public/kept", r#"{"deleteWhileInactive":false}"#),
        (
            "public/eager",
            r#"{"inactiveTopicDeleteMode":"delete_when_subscriptions_caught_up","maxInactiveDurationSeconds":2,"deleteWhileInactive":true}"#,
        ),
    ] {
        admin.create_namespace(namespace).await.unwrap();
        let path = format!("/admin/v2/namespaces/{namespace}/inactiveTopicPolicies");
        assert_eq!(cluster.http(1, "POST", &path, policy).await.unwrap().0, 204);
    }
    let _attached = client.producer("attached").create().await.unwrap();
    admin.create_topic("retained").await.unwrap();
    retain_for(&admin, "retained", 3600).await;
    publish(&client, "retained", 0..1, true).await;
    admin.create_topic("granted").await.unwrap();
    admin
        .grant(
            geminga_client::admin::Scope::Topic("granted"),
            "app",
            geminga_client::admin::Grant::BOTH,
        )
        .await
        .unwrap();
    admin.create_topic("public/kept/unused").await.unwrap();
    admin.create_partitioned_topic("public/eager/parts", 2).await.unwrap();
    for topic in
        ["subscribed", "public/eager/behind", "public/eager/parts", "public/eager/caught-up"]
    {
        let mut consumer = subscribe(&client, topic, "s").await;
        publish(&client, topic, 0..1, true).await;
        let id = take(&mut consumer, 1).await[0].id;
        if !topic.ends_with("behind") {
            consumer.ack(id);
        }
        consumer.close().await.unwrap();
    }
    admin.create_topic("unused").await.unwrap();
    publish(&client, "non-persistent://public/default/v", 0..1, true).await;
    publish(&client, "bare", 0..1, true).await;

    for topic in ["public/eager/caught-up", "unused", "non-persistent://public/default/v", "bare"] {
        until_deleted(&admin, topic).await;
    }
    eventually("the partitions' subscriptions to go", async || {
        admin.stats("public/eager/parts").await.unwrap().subscriptions.is_empty().then_some(())
    })
    .await;
    for topic in [
        "attached",
        "retained",
        "granted",
        "subscribed",
        "public/kept/unused",
        "public/eager/behind",
    ] {
        assert!(exists(&admin, topic).await, "{topic}");
    }
    assert_eq!(numbers(&drain(&client, "public/eager/behind", "s").await), [0]);
    assert_eq!(numbers(&drain(&client, "retained", "s").await), [0]);
}

#[tokio::test]
async fn an_outage_does_not_count_as_inactivity() {
    let mut cluster = nodes(1)
        .set("inactive_topics.delete_enabled=true")
        .set("inactive_topics.frequency_seconds=3")
        .start()
        .await;
    let admin = cluster.client().await.admin();
    let producer = cluster.client().await.producer("t").create().await.unwrap();
    assert!(cluster.terminate(1).await.success());
    drop(producer);
    tokio::time::sleep(Duration::from_secs(4)).await;
    cluster.spawn(1);
    let started = std::time::Instant::now();
    cluster.ready(1).await;
    until_deleted(&admin, "t").await;
    assert!(started.elapsed() >= Duration::from_secs(3), "its clients had no time to return");
}

#[tokio::test]
async fn unary_publishing_neither_keeps_a_topic_loaded_nor_trips_over_its_deletion() {
    let cluster = closing_after(1, 2).start().await;
    let admin = cluster.client().await.admin();
    let mut stub = MessagingClient::connect(format!("http://{}", cluster.url(1))).await.unwrap();
    let request = v1::PublishRequest { topic: "t".into(), messages: vec![v1::Message::default()] };
    stub.publish(request.clone()).await.unwrap();
    admin.delete_topic("t", true).await.unwrap();
    eventually("the old topic to go", async || {
        (cluster.total("geminga_loaded_topics").await == 0.0).then_some(())
    })
    .await;
    stub.publish(request).await.unwrap();
    until_closed(&admin, "t").await;
    assert_eq!(admin.internal_stats("t").await.unwrap().number_of_entries, 1);
}
