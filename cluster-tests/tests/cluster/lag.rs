//! Each cause of lag is brought about, and every tool names it.

use geminga_client::admin::explanation::Finding;
use geminga_client::admin::policies::Rate;
use geminga_client::admin::{Policies, RankBy, Scope};
use geminga_client::{Admin, Client, Consumer, ErrorKind, Message, Place, SubscriptionType};
use geminga_cluster_tests::*;
use serde_json::{Value, json};

use crate::{is_loaded, nodes, publish, python, receipts, run, succeeded, take};

const MARKED_KEY: &str = "<b>order\u{1b}7</b>";

async fn join(client: &Client, topic: &str, kind: SubscriptionType, name: &str) -> Consumer {
    let consumer = client.consumer(topic, "s").subscription_type(kind).name(name);
    consumer.start_at(Place::Earliest).subscribe().await.unwrap()
}

async fn send(client: &Client, topic: &str, messages: impl IntoIterator<Item = Message>) {
    let producer = client.producer(topic).batching(false).create().await.unwrap();
    for message in messages {
        producer.send(message).await.unwrap();
    }
    producer.close().await.unwrap();
}

fn keyed(count: usize) -> impl Iterator<Item = Message> {
    (0..count).map(|number| Message::new("x").with_key(format!("key-{number}")))
}

async fn until_found(admin: &Admin, topic: &str, cause: &str) -> Finding {
    eventually(&format!("{cause} on {topic}"), async || {
        let findings = admin.explain(topic, "s").await.unwrap().findings;
        findings.into_iter().find(|it| it.cause == cause)
    })
    .await
}

async fn rest(cluster: &Cluster, node: NodeId, path: &str) -> Value {
    let (status, body) = cluster.http_get(node, &format!("/admin/v2/{path}")).await.unwrap();
    assert_eq!(status, 200, "{path}: {body}");
    serde_json::from_str(&body).unwrap()
}

async fn printed(cluster: &Cluster, args: &[&str]) -> String {
    String::from_utf8(succeeded(run(&mut cluster.command(args), b"").await)).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_line_rest_and_the_console_name_each_cause() {
    use SubscriptionType::{Exclusive, KeyShared, Shared};
    let cluster = nodes(3).set("metrics.stuck_message_seconds=1");
    let cluster = cluster.set("metrics.history_interval_seconds=1").start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    let set = async |topic, policies| {
        admin.create_topic(topic).await.unwrap();
        admin.set_policies(Scope::Topic(topic), policies).await.unwrap();
    };

    admin.create_partitioned_topic("unattended", 2).await.unwrap();
    admin.create_subscription("unattended", "s", Place::Earliest).await.unwrap();
    publish(&client, "unattended", 0..100, false).await;
    admin.unload_topic("unattended").await.unwrap();

    let stopped = client.consumer("stopped", "s").name("asleep").prefetch(2, 1 << 20);
    let _stopped = stopped.subscribe().await.unwrap();
    publish(&client, "stopped", 0..10, false).await;

    set("hoarded", Policies::default().with_max_unacked_per_consumer(3)).await;
    let mut hoarder = join(&client, "hoarded", Shared, "hoarder").await;
    publish(&client, "hoarded", 0..10, false).await;
    take(&mut hoarder, 3).await;

    let rate = Rate::new(Some(2), None, 3600);
    set("limited", Policies::default().with_subscription_dispatch_rate(rate)).await;
    let mut limited = join(&client, "limited", Exclusive, "limited").await;
    publish(&client, "limited", 0..10, false).await;
    let second = take(&mut limited, 2).await[1].id;
    limited.ack_cumulative(second).await.unwrap();

    let _patient = join(&client, "delayed", Shared, "patient").await;
    send(&client, "delayed", [Message::new("later").with_deliver_at(4_102_444_800_000)]).await;

    let mut old = join(&client, "moving", KeyShared, "old").await;
    send(&client, "moving", keyed(40)).await;
    let held = take(&mut old, 40).await;
    let _new = join(&client, "moving", KeyShared, "new").await;
    send(&client, "moving", keyed(40)).await;

    admin.create_scalable_topic("split", 1).await.unwrap();
    let mut behind = join(&client, "split", KeyShared, "behind").await;
    send(&client, "split", keyed(1)).await;
    take(&mut behind, 1).await;
    admin.split_segment("split", 0).await.unwrap();
    send(&client, "split", keyed(1)).await;

    let mut worker = join(&client, "poisoned", Shared, "worker").await;
    let producer = client.producer("poisoned").create().await.unwrap();
    let mut pending = Vec::new();
    for key in ["a", "b", MARKED_KEY, "c"] {
        pending.push(producer.enqueue(Message::new("x").with_key(key)).await.unwrap());
    }
    let poison = receipts(pending).await[2].id.unwrap();
    for received in take(&mut worker, 4).await.into_iter().filter(|it| it.id != poison) {
        worker.ack(received.id).await.unwrap();
    }

    let mut healthy = join(&client, "healthy", Shared, "healthy").await;
    publish(&client, "healthy", 0..1, false).await;
    let only = take(&mut healthy, 1).await[0].id;
    healthy.ack(only).await.unwrap();

    let cases = [
        ("unattended", "NO_CONSUMER", "No consumer is attached", None),
        ("stopped", "NO_PERMITS", "asked for no more", Some("asleep")),
        ("hoarded", "UNACKED_LIMIT", "has 3 messages unacked", Some("hoarder")),
        ("limited", "RATE_LIMIT", "2 messages in 3600 seconds (subscription-", None),
        ("delayed", "DELAY", "2100-01-01T00:00:00", None),
        ("moving", "DRAINING_KEY", "has moved to another consumer", Some("old")),
        ("split", "PARENT_SEGMENT", "all of segment 0 is acked", None),
        ("poisoned", "STUCK_MESSAGE", "the oldest unacked one for", Some("worker")),
    ];
    for (number, (topic, cause, reason, consumer)) in (0..).zip(cases) {
        let found = until_found(&admin, topic, cause).await;
        assert!(found.reason.contains(reason), "{found:?}");
        assert_eq!(found.consumer_name.as_deref(), consumer);
        let text = printed(&cluster, &["subscriptions", "explain", topic, "s"]).await;
        assert!(text.contains(cause) && text.contains(reason), "{text}");
        let path = format!("persistent/public/default/{topic}/subscription/s/explain");
        let answer = rest(&cluster, 1 + number % 3, &path).await;
        let mut findings = answer["findings"].as_array().unwrap().iter();
        assert!(findings.any(|it| it["cause"] == cause && it["consumerName"] == json!(consumer)));
    }
    let draining = until_found(&admin, "moving", "DRAINING_KEY").await;
    let named = held.iter().find(|it| Some(it.id.to_string()) == draining.message_id).unwrap();
    assert_eq!(named.message.key, draining.key.map(Into::into));
    let stuck = until_found(&admin, "poisoned", "STUCK_MESSAGE").await;
    assert_eq!((stuck.message_id(), stuck.key()), (&*poison.to_string(), MARKED_KEY));
    let text = printed(&cluster, &["subscriptions", "explain", "poisoned", "s"]).await;
    assert!(text.contains(&poison.to_string()) && text.contains(r"order\u{1b}7"), "{text}");
    let text = printed(&cluster, &["subscriptions", "explain", "healthy", "s"]).await;
    assert!(text.contains("It has no backlog."), "{text}");
    assert_eq!(admin.explain("healthy", "t").await.unwrap_err().kind(), ErrorKind::NotFound);

    // The stats and the ranking have the first cause, of the partition with the oldest backlog.
    let expected = [
        ("unattended", "NO_CONSUMER"),
        ("stopped", "NO_PERMITS"),
        ("hoarded", "UNACKED_LIMIT"),
        ("limited", "RATE_LIMIT"),
        ("delayed", "DELAY"),
        ("moving", "DRAINING_KEY"),
        ("poisoned", "STUCK_MESSAGE"),
    ];
    let ranking = admin.rank_subscriptions(None, RankBy::Age, 50).await.unwrap().subscriptions;
    assert!(ranking.is_sorted_by(|a, b| a.backlog_age_seconds >= b.backlog_age_seconds));
    assert_eq!(ranking.len(), cases.len());
    for (topic, cause) in expected {
        let stats = admin.stats(topic).await.unwrap().subscriptions.remove("s").unwrap();
        let row = ranking.iter().find(|it| it.topic.ends_with(topic)).unwrap();
        assert_eq!((stats.lag_cause(), row.lag_cause()), (cause, cause));
        assert!(stats.backlog_age_seconds > 0 && row.msg_backlog == stats.msg_backlog);
    }
    let args = ["subscriptions", "lagging", "public/default", "--order", "backlog", "--limit", "2"];
    let text = printed(&cluster, &args).await;
    let rows = text.lines().skip(1).map(|it| it.split_whitespace().nth(2).unwrap());
    assert_eq!(Vec::from_iter(rows), ["100", "80"], "{text}");

    let labels = r#"cluster="standalone",namespace="public/default""#;
    let closed = format!("geminga_closed_msg_backlog{{{labels}}}");
    assert_eq!(cluster.metric(cluster.leader().await, &closed).await, 100.0);
    let labels =
        format!(r#"{labels},topic="persistent://public/default/poisoned",subscription="s""#);
    let lag = format!(r#"geminga_subscription_lag{{{labels},cause="STUCK_MESSAGE"}}"#);
    assert_eq!(cluster.metric(cluster.owner("poisoned").await, &lag).await, 1.0);

    let stuck_for = admin.stats("hoarded").await.unwrap().subscriptions["s"].stuck_message_seconds;
    assert!(stuck_for > 0, "a message is stuck behind another cause too");

    let mut browser = python("console.py");
    browser.args([&cluster.http_url(3), "lag", &poison.to_string()]);
    browser.args(cases.map(|(topic, cause, reason, _)| format!("{topic} {cause} {reason}")));
    succeeded(browser.output().await.unwrap());
    assert!(!is_loaded(&admin, "unattended").await);

    printed(&cluster, &["subscriptions", "seek", "unattended", "s", "1h"]).await;
    let id = publish(&client, "healthy", 1..4, false).await[2].to_string();
    printed(&cluster, &["subscriptions", "seek", "healthy", "s", &id]).await;
    assert_eq!(admin.explain("healthy", "s").await.unwrap().msg_backlog, 1);
    assert_eq!(admin.explain("unattended", "s").await.unwrap().msg_backlog, 100);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_history_adds_up_the_nodes_shares_and_outlasts_an_unload() {
    let cluster = nodes(3).set("metrics.history_interval_seconds=1").start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    admin.create_partitioned_topic("t", 8).await.unwrap();
    for (topic, count) in [("t", 80), ("other", 5)] {
        subscribe(&client, topic, "s").await.close().await.unwrap();
        publish(&client, topic, 0..count, false).await;
    }
    for (topic, backlog) in [(Some("t"), 80), (None, 85)] {
        eventually("a sample of the whole backlog", async || {
            let samples = admin.history(topic).await.unwrap().samples;
            samples.iter().any(|it| it.msg_backlog == backlog).then_some(())
        })
        .await;
    }
    admin.unload_topic("t").await.unwrap();
    for node in cluster.nodes() {
        let history = rest(&cluster, node, "persistent/public/default/t/history").await;
        let samples = history["samples"].as_array().unwrap();
        assert!(samples.iter().any(|it| it["msgBacklog"] == 80), "{history}");
        assert!(samples.iter().any(|it| it["msgRateIn"].as_f64() > Some(0.0)), "{history}");
        assert!(samples.iter().all(|it| it["msgRateOut"] == 0.0), "{history}");
    }
    assert!(!is_loaded(&admin, "t").await);
}
