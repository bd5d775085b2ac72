//! The console in a real browser, and the search that it rests on.

use geminga_client::{Message, Place};
use geminga_cluster_tests::*;
use geminga_proto::pulsar::{self, Command};
use serde_json::{Value, json};

use crate::{is_loaded, nodes, publish, python, succeeded};

const MARKED_TOPIC: &str = r#"<img src=x onerror="alert(1)"> & 50% #?"#;

#[tokio::test(flavor = "multi_thread")]
async fn a_browser_tours_three_nodes_through_a_migration_and_a_split() {
    let cluster = nodes(3).start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    for number in 0..60 {
        admin.create_topic(&format!("quiet-{number:02}")).await.unwrap();
    }
    admin.create_partitioned_topic("orders", 2).await.unwrap();
    admin.create_subscription("orders", "billing", Place::Earliest).await.unwrap();
    publish(&client, "orders", 0..200, true).await;
    admin.unload_topic("orders").await.unwrap();

    let marked = client.producer(MARKED_TOPIC).create().await.unwrap();
    admin.create_subscription(MARKED_TOPIC, "<u>s</u>", Place::Earliest).await.unwrap();
    let script = Message::new("<script>alert(2)</script><b>bold</b>");
    let script = script.with_key("<i>ké y</i>").with_property("<p>", "é</p>");
    for message in [script, Message::new(vec![0xff, 0]), Message::new("x".repeat(2 << 20))] {
        marked.send(message).await.unwrap();
    }
    marked.close().await.unwrap();

    publish(&client, "legacy", 0..1, true).await;
    let owner = (cluster.ip(cluster.owner("legacy").await), 6650);
    let mut legacy = Bare::over(tokio::net::TcpStream::connect(owner).await.unwrap());
    legacy.send(Command::Connect(Default::default())).await;
    let producer_name = Some("old-till".into());
    legacy
        .send(Command::Producer(pulsar::Producer {
            topic: "legacy".into(),
            producer_name,
            ..Default::default()
        }))
        .await;

    let producer = client.producer("clicks").create().await.unwrap();
    let mut consumer = subscribe(&client, "clicks", "s").await;
    let traffic = async {
        loop {
            producer.send(Message::new("click")).await.unwrap();
            let received = consumer.receive().await.unwrap();
            consumer.ack(received.id);
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    let mut browser = python("console.py");
    browser.args([&cluster.http_url(2), "tour"]);
    tokio::select! {
        output = browser.output() => drop(succeeded(output.unwrap())),
        () = legacy.keep_alive_unread() => panic!("a migration that was refused closed a connection"),
        never = traffic => never,
    }
    assert_eq!(admin.scalable_layout("orders").await.unwrap().active().len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_search_sorts_loaded_and_closed_topics_alike_and_loads_none() {
    let mut cluster = nodes(3).start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    admin.create_namespace("public/other").await.unwrap();
    admin.create_partitioned_topic("Parted", 3).await.unwrap();
    admin.create_topic("unused").await.unwrap();
    for (topic, count) in [("closed", 20), ("Parted", 30), ("public/other/moved", 10)] {
        subscribe(&client, topic, "s").await.close().await.unwrap();
        publish(&client, topic, 0..count, false).await;
    }
    admin.unload_topic("closed").await.unwrap();
    admin.migrate_to_scalable("public/other/moved", false).await.unwrap();

    let search = async |cluster: &Cluster, node, query: &str| -> (u16, Value) {
        let (status, body) =
            cluster.http_get(node, &format!("/admin/v2/topics?{query}")).await.unwrap();
        (status, serde_json::from_str(&body).unwrap_or(json!(body)))
    };
    for (query, total, expected) in [
        ("", 4, json!([["Parted", 30], ["closed", 20], ["unused", 0], ["moved", 10]])),
        ("order=backlog&descending=true&limit=2", 4, json!([["Parted", 30], ["closed", 20]])),
        ("order=storageSize&offset=1&limit=2", 4, json!([["moved", 10], ["closed", 20]])),
        ("order=lastPublishTime&limit=2", 4, json!([["unused", 0], ["closed", 20]])),
        ("order=creationTime&offset=3", 4, json!([["moved", 10]])),
        ("order=loaded&namespace=public/default&offset=2", 3, json!([["Parted", 30]])),
        ("text=ULT/part", 1, json!([["Parted", 30]])),
        ("offset=99", 4, json!([])),
    ] {
        for node in cluster.nodes() {
            let (_, found) = search(&cluster, node, query).await;
            let row = |it: &Value| {
                json!([it["name"].as_str().unwrap().rsplit('/').next(), it["backlog"]])
            };
            let rows: Value = found["topics"].as_array().unwrap().iter().map(row).collect();
            assert_eq!((&found["total"], &rows), (&json!(total), &expected), "{query}");
        }
    }
    for (query, status) in
        [("namespace=no/such", 404), ("limit=1001", 412), ("order=up", 400), ("txt=a", 400)]
    {
        assert_eq!(search(&cluster, 1, query).await.0, status, "{query}");
    }
    assert!(!is_loaded(&admin, "closed").await && !is_loaded(&admin, "unused").await);

    // Without its owner, a figure is unknown or recovered, and never wrong.
    let owner = cluster.owner("Parted").await;
    cluster.kill(owner);
    let (_, found) = search(&cluster, cluster.others(owner)[0], "text=Parted").await;
    assert!([json!(null), json!(30)].contains(&found["topics"][0]["backlog"]), "{found}");
}
