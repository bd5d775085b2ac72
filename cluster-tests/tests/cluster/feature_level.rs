//! The cluster's feature level. `make upgrade-test` has the cases that need a released binary.

use geminga_client::admin::ClusterStatus;
use geminga_cluster_tests::*;

use crate::{nodes, publish, run, succeeded};

const HOLD: &str = "cluster.max_feature_level=1";

async fn status(cluster: &Cluster) -> ClusterStatus {
    cluster.client().await.admin().cluster_status().await.unwrap()
}

/// The format that a release must know to open the node's directory.
fn mark(cluster: &Cluster, node: NodeId) -> u64 {
    let identity = std::fs::read_to_string(cluster.data_dir(node).join("IDENTITY")).unwrap();
    let identity: serde_json::Value = identity.lines().next().unwrap().parse().unwrap();
    identity["format"].as_u64().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_cluster_is_at_the_newest_level_once_ready_and_a_joining_node_follows() {
    let mut cluster = nodes(3).start().await;
    cluster.join().await;
    for node in cluster.nodes() {
        assert_eq!(
            (cluster.metric(node, "geminga_feature_level").await, mark(&cluster, node)),
            (2.0, 2)
        );
    }
    for node in status(&cluster).await.nodes {
        assert_eq!((&*node.version, node.supported_feature_level), (env!("CARGO_PKG_VERSION"), 2));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_node_holds_the_level_back_even_while_down_and_it_rises_when_let_go() {
    let mut cluster = nodes(3).build();
    cluster.set_for(2, &[HOLD]);
    cluster.start_all().await;
    let shown = succeeded(run(&mut cluster.command(&["cluster", "status"]), b"").await);
    let shown = String::from_utf8(shown).unwrap();
    assert!(
        shown.contains("Feature level: 1") && shown.matches("held at 1").count() == 1,
        "{shown}"
    );

    cluster.kill(2);
    cluster.kill(3);
    cluster.start(3).await;
    publish(&cluster.client().await, "t", 0..10, false).await;
    assert_eq!(status(&cluster).await.feature_level, 1);
    assert_eq!([1, 2, 3].map(|node| mark(&cluster, node)), [1; 3]);

    cluster.set_for(2, &[]);
    cluster.start(2).await;
    assert_eq!(status(&cluster).await.feature_level, 2);
    assert_eq!([1, 2, 3].map(|node| mark(&cluster, node)), [2; 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_level_waits_for_a_node_that_is_down_and_until_then_can_be_held_again() {
    let mut cluster = nodes(3).build();
    cluster.set_for(1, &[HOLD]);
    cluster.start_all().await;
    cluster.kill(3);
    for (settings, expected) in [(&[][..], 2), (&[HOLD], 1)] {
        cluster.kill(1);
        cluster.set_for(1, settings);
        cluster.start(1).await;
        eventually("the marks", async || {
            ([1, 2].map(|node| mark(&cluster, node)) == [expected; 2]).then_some(())
        })
        .await;
        assert_eq!((status(&cluster).await.feature_level, mark(&cluster, 3)), (1, 1));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_would_hold_a_risen_level_back_says_so_and_takes_no_seat() {
    let mut cluster = nodes(1).start().await;
    cluster.set(HOLD);
    let joiner = cluster.add_node();
    cluster.spawn(joiner);
    assert!(!cluster.exit_of(joiner).await.success());
    assert_eq!(status(&cluster).await.nodes.len(), 1);

    cluster.kill(1);
    cluster.spawn(1);
    assert!(!cluster.exit_of(1).await.success());
    for node in [1, joiner] {
        assert!(cluster.log(node).contains("feature level 2, and it never falls"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn removing_the_node_that_holds_the_level_lets_it_rise_and_the_node_learns_of_its_removal() {
    let mut cluster = nodes(3).build();
    cluster.set_for(3, &[HOLD]);
    cluster.start_all().await;
    cluster.kill(3);
    let admin = cluster.client().await.admin();
    eventually("node 3's session to end", async || {
        (!admin.cluster_status().await.ok()?.nodes[2].live).then_some(())
    })
    .await;
    admin.remove_node(3, false).await.unwrap();
    eventually("the rise", async || (status(&cluster).await.feature_level == 2).then_some(()))
        .await;

    cluster.spawn(3);
    cluster.exit_of(3).await;
    assert!(cluster.log(3).contains("was removed from its cluster"));
}
