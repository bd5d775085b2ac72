//! Pulsar 5's routes, as far as Java's admin client does not show them, and automatic scaling.

use serde_json::{Value, json};

use super::*;
use crate::publish;

async fn call(cluster: &Cluster, method: &str, path: &str, body: Value) -> (u16, Value) {
    let (path, body) = (format!("/admin/v2/scalable/public/default{path}"), body.to_string());
    let (status, text) = cluster.http(1, method, &path, &body).await.unwrap();
    (status, serde_json::from_str(&text).unwrap_or_default())
}

#[tokio::test]
async fn what_is_malformed_missing_or_not_built_is_refused_by_name() {
    let cluster = nodes(1).start().await;
    let admin = cluster.client().await.admin();
    admin.create_scalable_topic("t", 1).await.unwrap();
    admin.create_topic("plain").await.unwrap();
    let none = || Value::Null;
    for (method, path, body, status, cause) in [
        ("GET", "?property=team", none(), 412, "NAME=VALUE"),
        ("POST", "/t/rebucket/0?bucketCount=-1", none(), 412, "1 to 64"),
        ("POST", "/t/rebucket/9?bucketCount=2", none(), 404, "no segment 9"),
        ("GET", "/t/segments/9/stats", none(), 404, "no segment 9"),
        ("PUT", "/plain/subscriptions/s?type=STREAM", none(), 404, "regular topic"),
        ("POST", "/t/subscriptions/none/skip-all", none(), 404, "none"),
        ("POST", "/t/autoScalePolicy", json!({ "maxDagDepth": 3 }), 501, "maxDagDepth"),
        ("POST", "/t/autoScalePolicy", json!({ "maxSegments": -1 }), 412, "maxSegments"),
        (
            "POST",
            "/t/autoScalePolicy",
            json!({ "splitBytesRateInThreshold": 9 }),
            412,
            "below its split rate",
        ),
    ] {
        let (given, answer) = call(&cluster, method, path, body).await;
        assert!(
            given == status && answer["reason"].as_str().unwrap().contains(cause),
            "{path}: {given} {answer}"
        );
    }
    assert_eq!(call(&cluster, "PUT", "/t/subscriptions/s?type=OTHER", none()).await.0, 400);
}

#[tokio::test]
async fn stats_keep_the_first_releases_keys_and_values_beside_pulsars() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    client.admin().create_scalable_topic("t", 2).await.unwrap();
    let _consumer = subscribe(&client, "t", "s").await;
    publish(&client, "t", 0..10, false).await;
    let (_, stats) = call(&cluster, "GET", "/t/stats", Value::Null).await;
    let subscription = &stats["subscriptions"]["s"];
    assert_eq!(
        (&subscription["type"], &subscription["msgBacklog"]),
        (&json!("Exclusive"), &json!(10))
    );
    assert_eq!(subscription["consumers"].as_array().unwrap().len(), 2);
    assert_eq!(
        stats["segments"]["1"]["subscriptions"]["s"]["msgBacklog"],
        subscription["segments"]["1"]["msgBacklog"]
    );
    assert_eq!(stats["layout"]["segments"]["1"]["name"], segment("8000-ffff-1"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_segment_is_split_for_its_bytes_or_its_dispatch_and_merged_once_cold() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    for (topic, split, merge) in [
        ("bytes", "splitBytesRateInThreshold", "mergeBytesRateInThreshold"),
        ("dispatch", "splitMsgRateOutThreshold", "mergeMsgRateOutThreshold"),
    ] {
        admin.create_scalable_topic(topic, 1).await.unwrap();
        let route = format!("/{topic}/autoScalePolicy");
        let policy = json!({ split: 10, merge: 5, "maxSegments": 2, "splitCooldownSeconds": 1 });
        assert_eq!(call(&cluster, "POST", &route, policy).await.0, 204);
        let mut consumer = subscribe(&client, topic, "s").await;
        let count = async || admin.scalable_layout(topic).await.unwrap().active().len();
        eventually("the split", async || {
            publish(&client, topic, 0..20, true).await;
            // If the split falls among them, the later ones come only once the earlier are acked.
            for _ in 0..20 {
                let id = take(&mut consumer, 1).await[0].id;
                drop(consumer.ack(id));
            }
            (count().await == 2).then_some(())
        })
        .await;

        let policy = json!({ "mergeCooldownSeconds": 1, "mergeWindowSeconds": 2 });
        assert_eq!(call(&cluster, "POST", &route, policy).await.0, 204);
        eventually("the merge", async || (count().await == 1).then_some(())).await;
    }
}
