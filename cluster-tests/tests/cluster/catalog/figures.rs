//! What operators are shown is true.

use super::*;
use crate::rest::run_script;
use crate::{run, succeeded};

#[tokio::test(flavor = "multi_thread")]
async fn without_a_quorum_killed_nodes_are_not_shown_as_live() {
    let mut cluster = nodes(3).start().await;
    let admin = cluster.client_via(1).await.admin();
    cluster.pause(2);
    cluster.kill(3);
    cluster.kill(2);
    let status = eventually("the leader to be missed", async || {
        admin.cluster_status().await.ok().filter(|status| status.leader.is_none())
    })
    .await;
    assert_eq!(Vec::from_iter(status.nodes.iter().map(|node| node.live)), [true, false, false]);
    let only = format!(r#"GET brokers/standalone -> 200 =["{}:8080"]"#, cluster.ip(1));
    run_script(&cluster, &only).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_line_counts_a_client_of_several_partitions_once() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    admin.create_partitioned_topic("t", 4).await.unwrap();
    let shared =
        |topic| client.consumer(topic, "shared").subscription_type(SubscriptionType::Shared);
    let _attached = (
        [shared("t").name("same").subscribe().await, shared("t").name("same").subscribe().await],
        [shared("t-partition-0").subscribe().await, shared("t-partition-1").subscribe().await],
        [
            stream_consumer(&client, "t", "stream").await,
            stream_consumer(&client, "t", "stream").await,
        ],
        client.producer("t").create().await,
    );
    let cell = async |row, column| {
        let stats = succeeded(run(&mut cluster.command(&["topics", "stats", "t"]), b"").await);
        let row = str::from_utf8(&stats).unwrap().lines().nth(row).unwrap();
        row.split_whitespace().nth(column).unwrap().to_owned()
    };
    assert_eq!([cell(1, 4).await, cell(4, 2).await], ["1", "4"], "producers and consumers");
    eventually("two stream consumers", async || (cell(5, 2).await == "2").then_some(())).await;
}
