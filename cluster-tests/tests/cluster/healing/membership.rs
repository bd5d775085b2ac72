//! Nodes that join, move and are removed.

use std::collections::BTreeSet;

use geminga_client::{Client, ErrorKind, Message, Receipt};
use geminga_cluster_tests::*;

use super::{assert_holds_all, assert_intact, send_more};
use crate::{nodes, receipts, run, succeeded};

/// Publishes to `busy`, one message at a time, for as long as `work` takes.
async fn while_publishing(
    client: &Client,
    sent: &mut Vec<Receipt>,
    work: impl Future<Output = ()>,
) {
    let producer = client.producer("busy").create().await.unwrap();
    let is_done = std::cell::Cell::new(false);
    let publish = async {
        while !is_done.get() {
            sent.push(producer.send(Message::new(sent.len().to_string())).await.unwrap());
        }
    };
    tokio::join!(publish, async {
        work.await;
        is_done.set(true);
    });
}

async fn holders(client: &Client, topic: &str) -> BTreeSet<NodeId> {
    let topic = client.admin().topic(topic).await.unwrap();
    topic.segments[0].ledgers.iter().flat_map(|ledger| ledger.nodes.clone()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_single_node_grows_to_three_and_can_then_be_lost() {
    let mut cluster = nodes(1).set("ledger.max_entries=300").start().await;
    let client = cluster.client().await;
    let mut old = Vec::new();
    let mut busy = Vec::new();
    send_more(&client, "old", &mut old, 1000).await;
    while_publishing(&client, &mut busy, async {
        cluster.join().await;
        cluster.join().await;
        cluster.healed().await;
    })
    .await;

    // With no peers on its command line, an empty founder must not start a second cluster.
    cluster.kill(1);
    cluster.wipe(1);
    cluster.start(1).await;
    assert_eq!(cluster.log(1).matches("founding").count(), 1);
    cluster.healed().await;
    cluster.kill(1);
    assert_intact(&cluster, "old", &old).await;
    assert_intact(&cluster, "busy", &busy).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_live_leader_is_drained_and_a_dead_node_is_replaced() {
    let mut cluster = nodes(3).set("ledger.max_entries=300").start().await;
    let client = cluster.client().await;
    let mut old = Vec::new();
    let mut busy = Vec::new();
    send_more(&client, "old", &mut old, 1000).await;
    let leader = cluster.leader().await;
    let [dead, stays] = cluster.others(leader);
    while_publishing(&client, &mut busy, async {
        cluster.join().await;
        let mut remove = cluster.command(&["cluster", "remove", &leader.to_string(), "--wait"]);
        let table = String::from_utf8(succeeded(run(&mut remove, b"").await)).unwrap();
        assert!(table.contains("learner") || table.contains("voter"), "{table}");
        assert!(!table.contains(&cluster.url(leader)) && table.contains(" free of "), "{table}");
        assert!(cluster.exit_of(leader).await.success());
        cluster.healed().await;
    })
    .await;
    assert_eq!(holders(&client, "old").await, BTreeSet::from([dead, stays, 4]));

    cluster.spawn(leader);
    assert_eq!(cluster.exit_of(leader).await.code(), Some(2));
    assert!(cluster.log(leader).contains("was removed from its cluster"));

    cluster.kill(dead);
    let admin = client.admin();
    eventually("the node to be down", async || {
        admin.cluster_status().await.unwrap().nodes.iter().any(|it| !it.live).then_some(())
    })
    .await;
    assert_eq!(admin.remove_node(stays, false).await.unwrap_err().kind(), ErrorKind::Busy);
    while_publishing(&client, &mut busy, async {
        cluster.join().await;
        admin.remove_node(dead, false).await.unwrap();
        cluster.healed().await;
    })
    .await;

    // Only nodes that joined are left.
    cluster.kill(stays);
    assert_intact(&cluster, "old", &old).await;
    assert_intact(&cluster, "busy", &busy).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_never_heard_of_its_removal_finds_out_and_exits() {
    let mut cluster = nodes(3).start().await;
    let (admin, learner) = (cluster.client().await.admin(), cluster.join().await);
    cluster.pause(learner);
    admin.remove_node(learner, false).await.unwrap();
    eventually("Raft to drop it", async || {
        cluster.nodes().any(|node| cluster.log(node).contains("RemoveNodes")).then_some(())
    })
    .await;
    cluster.resume(learner);
    assert!(cluster.exit_of(learner).await.success());
}

#[tokio::test(flavor = "multi_thread")]
async fn three_nodes_shrink_to_one() {
    let mut cluster = nodes(3).start().await;
    let (client, mut sent) = (cluster.client().await, Vec::new());
    while_publishing(&client, &mut sent, async {
        for _ in 0..2 {
            let leader = cluster.leader().await;
            client.admin().remove_node(leader, false).await.unwrap();
            assert!(cluster.exit_of(leader).await.success());
        }
    })
    .await;
    let last = cluster.healed().await.nodes[0].id;
    cluster.kill(last);
    cluster.start(last).await;
    assert_intact(&cluster, "busy", &sent).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn giving_up_two_of_a_ledgers_nodes_must_be_forced() {
    let mut cluster = nodes(5).start().await;
    let client = cluster.client().await;
    let producer = client.producer("t").batching(false).create().await.unwrap();
    let mut sent = receipts(send_numbered(&producer, 0..100).await).await;
    cluster.healed().await;
    let (admin, owner) = (client.admin(), cluster.owner("t").await);
    let other = holders(&client, "t").await.into_iter().find(|&it| it != owner).unwrap();
    // Only the third can confirm this one beside the owner, and a copy has no gaps. So it has all.
    cluster.pause(other);
    sent.push(producer.send(Message::new(sent.len().to_string())).await.unwrap());
    drop(producer);
    cluster.kill(owner);
    cluster.kill(other);
    eventually("both to be down", async || {
        (admin.cluster_status().await.ok()?.nodes.iter().filter(|it| !it.live).count() == 2)
            .then_some(())
    })
    .await;
    admin.remove_node(owner, false).await.unwrap();
    assert!(
        admin.remove_node(other, false).await.unwrap_err().to_string().contains("must be forced")
    );
    admin.remove_node(other, true).await.unwrap();
    cluster.healed().await;
    assert_stored_once(&sent, &drain(&client, "t", "s").await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_founder_that_was_emptied_unseen_does_not_run_beside_its_cluster() {
    let mut cluster = nodes(1).start().await;
    cluster.join().await;
    cluster.join().await;
    let mut sent = Vec::new();
    send_more(&cluster.client().await, "t", &mut sent, 10).await;
    cluster.healed().await;
    cluster.kill_all();
    cluster.wipe(1);
    cluster.start(1).await;

    cluster.spawn(2);
    assert!(!cluster.exit_of(1).await.success());
    assert!(cluster.log(1).contains("expects this node to be its node 1"));
    cluster.start(3).await;
    cluster.wipe(1);
    cluster.start(1).await;
    assert_holds_all(&mut cluster, 1, "t", &sent).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_that_join_at_once_without_ids_get_their_own() {
    let cluster = nodes(1).start().await;
    let join = |at: NodeId| {
        let (ip, member) = (cluster.ip(at).to_string(), format!("{}:6670", cluster.ip(1)));
        let mut command =
            cluster.command(&["serve", "--bind", &ip, "--join", &member, "--data-dir"]);
        command.arg(cluster.data_dir(at)).stderr(std::process::Stdio::null()).spawn().unwrap()
    };
    let _joiners = [join(7), join(8)];
    let admin = cluster.client().await.admin();
    let ids = eventually("three voters", async || {
        let nodes = admin.cluster_status().await.ok()?.nodes;
        let voters: Vec<_> = nodes.iter().filter(|it| it.role == "voter").map(|it| it.id).collect();
        (voters.len() == 3).then_some(voters)
    });
    assert_eq!(ids.await, [1, 2, 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_intact_node_rejoins_on_a_new_port() {
    let mut cluster = nodes(1).start().await;
    cluster.join().await;
    cluster.join().await;
    let (client, mut sent) = (cluster.client().await, Vec::new());
    cluster.healed().await;
    cluster.kill(3);
    send_more(&client, "t", &mut sent, 100).await;

    // There is no quorum to record the move until the node has been found.
    cluster.kill(2);
    cluster.set("listen.peer_port=6671");
    cluster.start(3).await;
    cluster.start(2).await;
    assert_eq!(cluster.healed().await.nodes[2].peer_address, format!("{}:6671", cluster.ip(3)));
    cluster.kill(1);
    assert_intact(&cluster, "t", &sent).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn ownership_evens_out_after_a_node_returns_or_joins() {
    let mut cluster = nodes(3).set("cluster.rebalance_delay_seconds=1").start().await;
    let (client, mut sent) = (cluster.client().await, Vec::new());
    cluster.terminate(3).await;
    send_more(&client, "t", &mut sent, 10).await;
    let mut producers = Vec::new();
    for number in 0..300 {
        producers.push(client.producer(&format!("t{number}")).create().await.unwrap());
    }
    let evened_out = async |least: u64| {
        eventually("an even spread", async || {
            let nodes = client.admin().cluster_status().await.ok()?.nodes;
            let loads: Vec<_> =
                nodes.iter().map(|it| it.load.map_or(0, |it| it.loaded_segments)).collect();
            (loads.iter().sum::<u64>() >= 300 && loads.iter().all(|&it| it >= least)).then_some(())
        })
        .await;
    };
    cluster.start(3).await;
    evened_out(75).await;
    assert_holds_all(&mut cluster, 3, "t", &sent).await;
    cluster.join().await;
    evened_out(50).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_owner_that_reaches_a_returned_node_late_still_gives_it_its_share() {
    let (mut cluster, network) =
        nodes(3).set("cluster.rebalance_delay_seconds=1").start_with_network().await;
    let leader = cluster.leader().await;
    let [late, returning] = cluster.others(leader);
    cluster.terminate(returning).await;
    let (client, mut producers) = (cluster.client_via(leader).await, vec![]);
    for number in 0..300 {
        producers.push(client.producer(&format!("t{number}")).create().await.unwrap());
    }
    network.isolate(late, [returning]);
    cluster.start(returning).await;
    let given_up_by = async |node, least| {
        let moved = async || cluster.metric(node, "geminga_rebalanced_total").await;
        eventually("topics to move", async || (moved().await >= least).then_some(())).await;
    };
    given_up_by(leader, 20.0).await;
    // Past the moment at which it would have acted on the new session alone.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    network.heal();
    given_up_by(late, 20.0).await;
}
