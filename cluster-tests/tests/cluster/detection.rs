//! How a failed node is noticed. Each test puts the slower ways of noticing out of reach, so none is timed.

use futures::future::join_all;
use geminga_client::{Client, Message, Producer};
use geminga_cluster_tests::*;

use crate::nodes;

/// Returns the leader. The others then take longer than a test waits to miss it, or to find themselves
/// cut off. A cluster that was founded so might take that long over its first election.
async fn make_followers_patient(cluster: &mut Cluster) -> NodeId {
    cluster.set("cluster.election_timeout_ms=60000");
    let mut hasty = Vec::from_iter(cluster.nodes());
    loop {
        let leader = cluster.leader().await;
        let Some(at) = hasty.iter().position(|&node| node != leader) else { return leader };
        let follower = hasty.remove(at);
        assert!(cluster.terminate(follower).await.success());
        cluster.start(follower).await;
    }
}

/// On a new topic, with its owner.
async fn producer_on(
    cluster: &Cluster,
    client: &Client,
    is_wanted: impl Fn(NodeId) -> bool,
) -> (Producer, NodeId) {
    loop {
        let topic = format!("t{}", rand::random::<u32>());
        let producer = client.producer(&topic).send_timeout(None).create().await.unwrap();
        producer.send(Message::new("before")).await.unwrap();
        let owner = cluster.owner(&topic).await;
        if is_wanted(owner) {
            return (producer, owner);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_leader_is_replaced_without_waiting_for_its_lease() {
    let mut cluster = nodes(3).start().await;
    let (leader, client) = (make_followers_patient(&mut cluster).await, cluster.client().await);
    let (producer, _) = producer_on(&cluster, &client, |owner| owner == leader).await;
    cluster.kill(leader);
    in_time("a receipt", producer.send(Message::new("after"))).await.unwrap();
    assert_ne!(cluster.leader().await, leader);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_producer_leaves_an_owner_that_answers_pings_but_has_lost_its_session() {
    let (mut cluster, network) = nodes(3).start_with_network().await;
    let (leader, client) = (make_followers_patient(&mut cluster).await, cluster.client().await);
    let (producer, owner) = producer_on(&cluster, &client, |owner| owner != leader).await;
    network.isolate(owner, cluster.others(owner));
    in_time("a receipt", producer.send(Message::new("after"))).await.unwrap();
    let others = cluster.others(owner).into_iter();
    let takeovers = join_all(others.map(|it| cluster.metric(it, "geminga_takeovers_total"))).await;
    assert!(takeovers.iter().sum::<f64>() >= 1.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_is_cut_off_ends_no_session_of_the_others() {
    // It takes itself for the leader for ten seconds, in which the others' sessions run out.
    let slow_elections = nodes(3).set("cluster.election_timeout_ms=3000");
    let (cluster, network) = slow_elections.start_with_network().await;
    let leader = cluster.leader().await;
    network.isolate(leader, cluster.others(leader));
    let expired = |node| cluster.metric(node, "geminga_sessions_expired_total");
    eventually("its own session to be ended", async || {
        let ended = join_all(cluster.others(leader).into_iter().map(expired)).await;
        (ended.iter().sum::<f64>() > 0.0).then_some(())
    })
    .await;
    assert_eq!(expired(leader).await, 0.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn idle_producers_all_come_back_though_they_take_turns() {
    const PRODUCERS: usize = 300;
    let mut cluster = nodes(3).start().await;
    let client = cluster.client().await;
    let _producers =
        join_all((0..PRODUCERS).map(async |_| client.producer("t").create().await.unwrap())).await;
    let owner = cluster.owner("t").await;
    cluster.kill(owner);
    eventually("every producer", async || {
        (client.admin().stats("t").await.ok()?.publishers.len() == PRODUCERS).then_some(())
    })
    .await;
}
