//! `/metrics`.

use std::path::Path;
use std::process::Stdio;

use geminga_cluster_tests::*;

use crate::{nodes, publish, run, succeeded, take};

async fn checked_metrics(cluster: &Cluster) -> String {
    let (_, text) = cluster.http_get(1, "/metrics").await.unwrap();
    let unpacked = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/tools/usr/bin/promtool");
    let mut promtool =
        tokio::process::Command::new(if unpacked.exists() { unpacked } else { "promtool".into() });
    // Pulsar's dashboards need these abbreviations, which promtool frowns on.
    let checked = text.replace("_kb", "k").replace("_mb", "m").replace("_tb_", "_buffer_");
    succeeded(
        run(promtool.args(["check", "metrics"]).stderr(Stdio::piped()), checked.as_bytes()).await,
    );
    text
}

#[tokio::test]
async fn topics_have_series_only_while_loaded_and_promtool_accepts_any_name() {
    const TOPIC: &str = r#"a"b\n{c}é"#;
    let mut cluster = nodes(1).set("metrics.per_consumer=true").start().await;
    let client = cluster.client().await;
    let series = |text: String| {
        Vec::from_iter(
            text.lines()
                .filter(|line| line.starts_with(char::is_alphabetic))
                .map(|line| line.rsplit_once(' ').unwrap().0.to_owned())
                .collect::<std::collections::BTreeSet<_>>(),
        )
    };
    let without_topics = series(checked_metrics(&cluster).await);

    let mut consumer = client.consumer(TOPIC, r#"s"\"#).name("c\"").subscribe().await.unwrap();
    publish(&client, TOPIC, 0..10, false).await;
    let third = take(&mut consumer, 10).await[2].id;
    consumer.ack_cumulative(third).await.unwrap();
    checked_metrics(&cluster).await;
    let stats = client.admin().stats(TOPIC).await.unwrap();
    let permits = stats.subscriptions[r#"s"\"#].consumers[0].available_permits;
    assert!(permits > 0);
    let topic = r#"cluster="standalone",namespace="public/default",topic="persistent://public/default/a\"b\\n{c}é""#;
    let subscription = format!(r#"{topic},subscription="s\"\\""#);
    for (name, labels, expected) in [
        ("pulsar_in_messages_total", topic, 10.0),
        ("pulsar_consumers_count", topic, 1.0),
        ("pulsar_msg_backlog", topic, 7.0),
        ("pulsar_storage_size", topic, stats.storage_size as f64),
        (
            "geminga_topic_creation_timestamp_seconds",
            topic,
            stats.topic_creation_time_stamp as f64 / 1e3,
        ),
        (
            "geminga_topic_last_publish_timestamp_seconds",
            topic,
            stats.last_publish_time_stamp as f64 / 1e3,
        ),
        ("pulsar_subscription_back_log", &subscription, 7.0),
        (
            "pulsar_consumer_available_permits",
            &format!(r#"{subscription},consumer_name="c\"",consumer_id="0""#),
            permits as f64,
        ),
        ("pulsar_topics_count", r#"cluster="standalone",namespace="public/default""#, 1.0),
        ("pulsar_out_messages_total", &subscription, 10.0),
    ] {
        assert_eq!(cluster.metric(1, &format!("{name}{{{labels}}}")).await, expected, "{name}");
    }

    consumer.close().await.unwrap();
    client.admin().unload_topic(TOPIC).await.unwrap();
    assert_eq!(series(checked_metrics(&cluster).await), without_topics);
    let closed = r#"geminga_closed_msg_backlog{cluster="standalone",namespace="public/default"}"#;
    assert_eq!(cluster.metric(1, closed).await, 7.0);

    cluster.kill(1);
    cluster.set("metrics.per_topic=false");
    cluster.start(1).await;
    publish(&client, TOPIC, 0..1, false).await;
    assert_eq!(series(checked_metrics(&cluster).await), without_topics);
    assert_eq!(cluster.metric(1, "geminga_loaded_topics").await, 1.0);
}
