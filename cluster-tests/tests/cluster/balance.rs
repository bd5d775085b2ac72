//! Spreading owners by traffic, and copies over zones.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use geminga_client::{Admin, Message};
use geminga_cluster_tests::*;
use tokio_util::sync::CancellationToken;

use crate::{nodes, numbers, publish, run, succeeded};

async fn owners(admin: &Admin, topics: &[String]) -> Vec<Option<NodeId>> {
    join_all(topics.iter().map(async |it| admin.topic(it).await.unwrap().segments[0].owner)).await
}

#[tokio::test(flavor = "multi_thread")]
async fn busy_topics_leave_a_crowded_node_lose_nothing_and_then_stay() {
    let cluster = nodes(3).set("cluster.balance_interval_seconds=1");
    let cluster = cluster.set("cluster.balance_min_bytes_per_second=1000").start().await;
    let client = cluster.client().await;
    let (admin, mut crowded) = (client.admin(), Vec::new());
    for topic in (0..).map(|number| format!("t{number}")) {
        publish(&client, &topic, 0..0, false).await;
        crowded.extend((cluster.owner(&topic).await == 1).then_some(topic));
        if crowded.len() == 6 {
            break;
        }
    }
    let stop = CancellationToken::new();
    let load = async {
        let producers =
            join_all(crowded.iter().map(async |it| client.producer(it).create().await.unwrap()))
                .await;
        let mut sent = 0;
        // In step, so that the topics are equally busy however fast the machine is.
        while stop
            .run_until_cancelled(tokio::time::sleep(Duration::from_millis(10)))
            .await
            .is_some()
        {
            join_all(
                producers
                    .iter()
                    .map(async |it| it.send(Message::new(sent.to_string())).await.unwrap()),
            )
            .await;
            sent += 1;
        }
        sent
    };
    let moves = async || cluster.total("geminga_moved_for_load_total").await;
    let watch = async {
        let spread = eventually("two on each node", async || {
            let owners = owners(&admin, &crowded).await;
            let count = |node| owners.iter().filter(|&&it| it == Some(node)).count();
            cluster.nodes().all(|node| count(node) == 2).then_some(owners)
        });
        let (spread, moved) = (spread.await, moves().await);
        // Three times the rounds that a move takes.
        tokio::time::sleep(Duration::from_secs(10)).await;
        assert_eq!((owners(&admin, &crowded).await, moves().await), (spread.clone(), moved));
        let loads =
            admin.cluster_status().await.unwrap().nodes.into_iter().map(|it| it.load.unwrap());
        assert!(
            loads.into_iter().all(|it| it.msg_rate_in > 0 && it.msg_throughput_in > it.msg_rate_in)
        );
        stop.cancel();
        spread
    };
    let (sent, spread) = tokio::join!(load, watch);

    // Each returns to where it was moved, and leaves nothing behind once it is deleted.
    for (topic, owner) in crowded.iter().zip(spread) {
        admin.unload_topic(topic).await.unwrap();
        assert_eq!(numbers(&drain(&client, topic, "s").await), Vec::from_iter(0..sent));
        assert_eq!(Some(cluster.owner(topic).await), owner);
        admin.delete_topic(topic, true).await.unwrap();
    }
    cluster.until_no_key(1, "the placements to go", |key| key.ends_with("/placement")).await;
}

async fn restart_in(cluster: &mut Cluster, node: NodeId, zone: &str) {
    cluster.set_for(node, &[&format!("node.zone={zone}")]);
    assert!(cluster.terminate(node).await.success());
    cluster.start(node).await;
}

/// Of nodes 1 to 5.
const ZONES: [&str; 5] = ["a", "a", "b", "b", "c"];

async fn zones_of_ledgers(admin: &Admin, topics: &[String]) -> Vec<BTreeSet<&'static str>> {
    let described = join_all(topics.iter().map(async |it| admin.topic(it).await.unwrap())).await;
    let ledgers = described.iter().flat_map(|it| &it.segments).flat_map(|it| &it.ledgers);
    ledgers.map(|it| it.nodes.iter().map(|&node| ZONES[node as usize - 1]).collect()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn ledgers_old_and_new_get_a_copy_in_each_zone_also_after_one_was_down() {
    let mut cluster = nodes(5).start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    let topics = Vec::from_iter((0..10).map(|number| format!("t{number}")));
    let publish_to_all = async |numbers: std::ops::Range<usize>| {
        join_all(topics.iter().map(|topic| publish(&client, topic, numbers.clone(), false))).await;
    };
    let are_spread =
        async || zones_of_ledgers(&admin, &topics).await.iter().all(|it| it.len() == 3);
    publish_to_all(0..5).await;
    assert!(!are_spread().await);
    for (node, zone) in cluster.nodes().zip(ZONES) {
        restart_in(&mut cluster, node, zone).await;
    }
    eventually("the old ledgers to spread", async || are_spread().await.then_some(())).await;
    cluster.healed().await;
    publish_to_all(5..10).await;
    assert!(are_spread().await);
    let status = succeeded(run(&mut cluster.command(&["cluster", "status"]), b"").await);
    let rows = String::from_utf8(status).unwrap();
    let rows = rows
        .lines()
        .map(|it| Vec::from_iter(it.split_whitespace()))
        .filter(|it| it.get(1) == Some(&"live"));
    assert_eq!(Vec::from_iter(rows.map(|it| it[2])), ZONES);

    // Three live copies come before a zone that is down.
    cluster.kill(5);
    publish_to_all(10..15).await;
    for topic in &topics {
        admin.unload_topic(topic).await.unwrap();
    }
    publish_to_all(15..20).await;
    assert!(
        !are_spread().await && admin.cluster_status().await.unwrap().under_replicated_ledgers > 0
    );
    cluster.start(5).await;
    eventually("the last ledgers to spread", async || are_spread().await.then_some(())).await;
    cluster.healed().await;

    cluster.kill(1);
    cluster.kill(2);
    for topic in &topics {
        assert_eq!(numbers(&drain(&client, topic, "s").await), Vec::from_iter(0..20));
    }
}
