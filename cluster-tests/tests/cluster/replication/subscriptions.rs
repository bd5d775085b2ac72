//! Replicated subscriptions.

use geminga_client::admin::{ClusterData, Policies, Schema, Scope};
use geminga_client::{Message, Place, SubscriptionType};
use geminga_cluster_tests::*;
use geminga_proto::{build, unix_millis};

use super::*;
use crate::{publish, take};

async fn replicated<const N: usize>() -> [Site; N] {
    let sites: [Site; N] = sites(|| nodes(1)).await;
    replicate_all(&sites).await;
    sites
}

async fn replicate_all(sites: &[Site]) {
    join(sites).await;
    for site in sites {
        site.admin.set_subscription_replicated("t", "s", true).await.unwrap();
    }
}

/// Receives `count`, and acks those that are `chosen`.
async fn ack(site: &Site, count: usize, chosen: impl Fn(usize) -> bool) {
    let builder = site.client.consumer("t", "s").subscription_type(SubscriptionType::Shared);
    let mut consumer = builder.replicated(true).subscribe().await.unwrap();
    let messages = take(&mut consumer, count).await;
    for (message, _) in messages.iter().zip(numbers(&messages)).filter(|it| chosen(it.1)) {
        consumer.ack(message.id).await.unwrap();
    }
    consumer.close().await.unwrap();
}

async fn until_unacked(site: &Site, expected: impl IntoIterator<Item = usize>) {
    let expected = Vec::from_iter(expected);
    until_backlog(site, "s", expected.len() as u64).await;
    let mut found = unacked(site).await;
    found.sort_unstable();
    assert_eq!(found, expected, "in {}", site.name);
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_failover_only_the_holes_and_the_delayed_messages_come() {
    let [mut east, west] = replicated().await;
    let producer = east.client.producer("t").create().await.unwrap();
    let delayed = Message::new("1000").with_deliver_at(unix_millis() + 3_600_000);
    producer.send(delayed).await.unwrap();
    publish(&east.client, "t", 0..30, true).await;
    publish(&west.client, "t", 30..60, false).await;
    ack(&east, 60, |it| it % 4 != 1).await;
    until_copied(&east, &west).await;
    until_backlog(&west, "s", 16).await;
    east.cluster.kill_all();
    until_unacked(&west, (1..60).step_by(4).chain([1000])).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn only_committed_sends_and_acks_reach_the_peer() {
    let [east, west] = replicated().await;
    let producer = east.client.producer("t").create().await.unwrap();
    let begin = async || east.client.begin_transaction(Duration::from_secs(100)).await.unwrap();
    let [committed, aborted, open] = [begin().await, begin().await, begin().await];
    for (number, transaction) in [&committed, &aborted, &committed, &open].into_iter().enumerate() {
        producer.send_in(transaction, Message::new(number.to_string())).await.unwrap();
    }
    producer.send(Message::new("4")).await.unwrap();
    aborted.abort().await.unwrap();
    committed.commit().await.unwrap();
    until_unacked(&west, [0, 2]).await;

    let mut consumer = subscribe(&east.client, "t", "s").await;
    let [first, second] = [begin().await, begin().await];
    for (message, transaction) in take(&mut consumer, 2).await.iter().zip([&first, &second]) {
        consumer.ack_in(transaction, message.id).await.unwrap();
    }
    first.abort().await.unwrap();
    second.commit().await.unwrap();
    until_unacked(&west, [0]).await;
    open.commit().await.unwrap();
    until_unacked(&west, [0, 3, 4]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn acks_and_a_seek_during_a_cut_between_two_of_three_ack_nothing_that_nobody_acked() {
    let [east, west, south] = replicated().await;
    let nowhere = build!(ClusterData { grpc_url: format!("{}:1", south.cluster.ip(1)) });
    east.admin.update_cluster("south", nowhere).await.unwrap();
    let is_down = async || {
        let peers = east.admin.clusters().await.ok()?.peers;
        peers.into_iter().find(|it| it.name == "south" && it.last_error.contains(":1"))
    };
    eventually("the cut", is_down).await;
    let producer = south.client.producer("t").create().await.unwrap();
    producer.send(Message::new("100").without_replication()).await.unwrap();
    publish(&south.client, "t", 10..20, false).await;
    publish(&east.client, "t", 0..10, false).await;

    ack(&west, 20, |_| true).await;
    until_unacked(&east, []).await;
    until_unacked(&south, [100]).await;
    west.admin.seek("t", "s", Place::Earliest).await.unwrap();
    until_unacked(&east, 0..20).await;
    // The south hears of acks of messages that it has yet to get.
    ack(&west, 20, |it| it % 2 == 0).await;
    until_unacked(&south, (11..20).step_by(2).chain([100])).await;
    east.admin.update_cluster("south", south.region().address).await.unwrap();
    until_unacked(&south, (1..20).step_by(2).chain([100])).await;
    until_unacked(&east, (1..20).step_by(2)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_ttl_removes_after_a_seek_that_has_yet_to_cross_is_not_acked_in_the_peer() {
    let sites = sites(|| nodes(1).set("inactive_topics.frequency_seconds=1")).await;
    replicate_all(&sites).await;
    let [east, mut west] = sites;
    let ids = publish(&east.client, "t", 0..10, false).await;
    ack(&east, 10, |_| true).await;
    until_copied(&east, &west).await;
    until_unacked(&west, []).await;
    west.cluster.kill(1);
    east.admin.seek("t", "s", Place::Id(ids[3])).await.unwrap();
    east.admin.set_policies(Scope::Topic("t"), Policies::default().with_ttl(1)).await.unwrap();
    until_backlog(&east, "s", 0).await;
    west.cluster.start(1).await;
    until_unacked(&west, 3..10).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_subscription_that_is_made_again_while_the_peer_is_down_acks_nothing_there() {
    let [east, mut west] = replicated().await;
    east.admin.create_subscription("t", "holds", Place::Earliest).await.unwrap();
    publish(&east.client, "t", 0..10, false).await;
    ack(&east, 10, |it| it == 0).await;
    until_unacked(&west, 1..10).await;
    west.cluster.kill(1);
    east.admin.delete_subscription("t", "s", false).await.unwrap();
    east.admin.create_subscription("t", "s", Place::Latest).await.unwrap();
    east.admin.set_subscription_replicated("t", "s", true).await.unwrap();
    publish(&east.client, "t", 10..13, false).await;
    ack(&east, 3, |it| it == 10).await;
    west.cluster.start(1).await;
    until_copied(&east, &west).await;
    until_unacked(&west, (1..10).chain(11..13)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deletion_reaches_the_peer_and_never_comes_back_to_a_later_namesake() {
    let [east, west] = replicated().await;
    publish(&east.client, "t", 0..2, false).await;
    ack(&east, 2, |it| it == 0).await;
    until_unacked(&west, [1]).await;
    east.admin.delete_subscription("t", "s", false).await.unwrap();
    let is_gone =
        async || west.admin.stats("t").await.ok().filter(|it| it.subscriptions.is_empty());
    eventually("the deletion", is_gone).await;

    east.admin.delete_topic("t", true).await.unwrap();
    subscribe(&east.client, "t", "s").await.close().await.unwrap();
    publish(&east.client, "t", 2..5, false).await;
    east.admin.set_subscription_replicated("t", "s", true).await.unwrap();
    let is_back = async || west.admin.stats("t").await.ok()?.subscriptions.remove("s");
    eventually("the namesake", is_back).await;
    assert_eq!(unacked(&east).await, [2, 3, 4]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_java_application_fails_over_with_its_holes_its_chunks_and_schemas_numbered_otherwise() {
    let [east, west] = sites(|| nodes(1)).await;
    let fields = r#"{"name":"discount","type":"int","default":0},{"name":"price","type":"int"}"#;
    let later =
        Schema::new("AVRO", format!(r#"{{"type":"record","name":"Sale","fields":[{fields}]}}"#));
    assert_eq!(west.admin.upload_schema("sales", later).await, Ok(0));
    let fixed = Policies::default().with_schema_auto_update(false);
    west.admin.set_policies(Scope::Namespace("public/default"), fixed).await.unwrap();
    east.replicate_to(&[&west]).await;
    run_application("Application", "begin", &east.cluster.pulsar_url(), true).await;
    for topic in ["sales", "scans"] {
        let left = backlog(&east.admin, topic, "billing").await;
        let is_level = async || {
            let (here, there) =
                (east.admin.stats(topic).await.ok()?, west.admin.stats(topic).await.ok()?);
            let is_copied = here.replicators["west"].replication_backlog == 0;
            (is_copied && there.subscriptions.get("billing")?.msg_backlog == left).then_some(())
        };
        eventually(topic, is_level).await;
    }
    assert_eq!(west.admin.list_schemas("sales").await.unwrap().len(), 2);
    run_application("Application", "finish", &west.cluster.pulsar_url(), true).await;
}
