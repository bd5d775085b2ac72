//! Each message reaches each peer once, in order.

use std::collections::BTreeSet;

use geminga_client::admin::policies::Rate;
use geminga_client::admin::{Policies, QuotaAction, Scope};
use geminga_client::{ErrorKind, Message, Place};
use geminga_cluster_tests::*;

use super::*;
use crate::{closing_after, is_loaded, publish, receipts, take, until_closed};

const TOPIC: Scope = Scope::Topic("t");

fn quick_to_trim() -> ClusterBuilder {
    nodes(1).set("ledger.max_entries=5").set("retention.seconds=0")
}

#[tokio::test(flavor = "multi_thread")]
async fn producers_with_the_same_names_and_sequence_ids_are_all_copied_over_a_cut_link() {
    let [mut east, west] = mesh().await;
    west.withhold_answers();
    for (site, name, first) in [(&east, "p", 0), (&east, "q", 10), (&west, "p", 20)] {
        let producer = site.client.producer("t").name(name).create().await.unwrap();
        receipts(send_numbered(&producer, first..first + 10).await).await;
        producer.close().await.unwrap();
    }
    restart(&mut east).await;
    west.heal();
    until_copied(&east, &west).await;
    until_copied(&west, &east).await;
    for site in [&east, &west] {
        let (of_east, of_west): (Vec<_>, Vec<_>) =
            unacked(site).await.into_iter().partition(|it| *it < 20);
        assert_eq!([of_east, of_west], [Vec::from_iter(0..20), Vec::from_iter(20..30)]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_receiver_that_dies_before_it_saves_its_marks_stores_nothing_twice() {
    let [mut east, mut west] = sites(|| nodes(3)).await;
    east.replicate_to(&[&west]).await;
    publish(&east.client, "t", 0..10, true).await;
    until_copied(&east, &west).await;
    until_backlog(&west, "s", 10).await;
    west.withhold_answers();
    publish(&east.client, "t", 10..20, false).await;
    until_backlog(&west, "s", 20).await;
    tokio::join!(restart(&mut east), restart(&mut west));
    west.heal();
    publish(&east.client, "t", 20..30, true).await;
    until_copied(&east, &west).await;
    assert_eq!(unacked(&west).await, Vec::from_iter(0..30));
}

#[tokio::test(flavor = "multi_thread")]
async fn copies_that_a_quota_refuses_in_flight_are_sent_again_by_themselves() {
    let [east, west] = mesh().await;
    let quota = Policies::default().with_backlog_bytes(1000, QuotaAction::FailProducers);
    west.admin.set_policies(TOPIC, quota).await.unwrap();
    west.add_round_trip(Duration::from_millis(100));
    let mut sent = 0;
    let refusal = async || {
        publish(&east.client, "t", sent..sent + 100, false).await;
        sent += 100;
        let link = until_link(&east, "west", |_| true).await;
        link.last_error.contains("quota").then_some(())
    };
    eventually("a refusal", refusal).await;

    let mut consumer = subscribe(&west.client, "t", "s").await;
    for number in 0..sent {
        let received = take(&mut consumer, 1).await;
        assert_eq!(numbers(&received), [number]);
        assert_eq!(received[0].replicated_from.as_deref(), Some("east"));
        consumer.ack(received[0].id);
        // The link goes back to its mark while it is reading.
        if number == sent / 2 {
            east.admin.unload_topic("t").await.unwrap();
        }
    }
    until_link(&east, "west", |it| it.replication_backlog == 0 && it.last_error.is_empty()).await;
    until_backlog(&west, "s", 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_closes_when_it_has_nothing_to_send_and_a_burst_after_that_arrives_whole() {
    let [mut east, mut west] = sites(|| closing_after(1, 1).watch_syncs()).await;
    east.replicate_to(&[&west]).await;
    publish(&east.client, "t", 0..10, true).await;
    until_backlog(&west, "s", 10).await;
    until_closed(&east.admin, "t").await;
    restart(&mut east).await;
    let is_up = async || east.admin.clusters().await.ok()?.peers[0].connected.then_some(());
    eventually("the peer to be reached", is_up).await;
    assert!(!is_loaded(&east.admin, "t").await);

    west.cluster.kill(1);
    publish(&east.client, "t", 10..5000, true).await;
    restart(&mut east).await;
    west.cluster.start(1).await;
    west.cluster.knobs(1).set(Knob::SyncDelayMillis, 100);
    // Nothing touches the topic in the east, which has to load it by itself.
    until_backlog(&west, "s", 5000).await;
    assert_eq!(unacked(&west).await, Vec::from_iter(0..5000));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_cursor_of_a_topics_own_list_survives_a_reload_and_holds_its_messages() {
    let [mut east, west] = sites(quick_to_trim).await;
    east.admin.delete_subscription("t", "s", false).await.unwrap();
    west.cut_off();
    east.admin.set_replication_clusters(TOPIC, &["east", "west"]).await.unwrap();
    publish(&east.client, "t", 0..30, false).await;
    east.admin.unload_topic("t").await.unwrap();
    restart(&mut east).await;
    assert_eq!(until_link(&east, "west", |_| true).await.replication_backlog, 30);
    west.heal();
    until_copied(&east, &west).await;
    assert_eq!(unacked(&west).await, Vec::from_iter(0..30));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_loads_after_its_peer_is_deleted_and_the_peer_keeps_what_it_has() {
    let [mut east, west] = sites(|| nodes(1)).await;
    east.admin.set_replication_clusters(TOPIC, &["east", "west"]).await.unwrap();
    publish(&east.client, "t", 0..5, false).await;
    until_backlog(&west, "s", 5).await;
    west.cut_off();
    publish(&east.client, "t", 5..10, false).await;
    east.admin.unload_topic("t").await.unwrap();
    east.admin.delete_cluster("west").await.unwrap();
    restart(&mut east).await;
    publish(&east.client, "t", 10..15, false).await;
    assert_eq!(unacked(&east).await, Vec::from_iter(0..15));
    until_link(&east, "west", |it| it.last_error.contains("does not exist")).await;
    east.admin.set_replication_clusters(TOPIC, &["east"]).await.unwrap();
    let has_none = async || east.admin.stats("t").await.ok().filter(|it| it.replicators.is_empty());
    eventually("the link to go", has_none).await;
    assert_eq!(unacked(&west).await, Vec::from_iter(0..5));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_topic_is_created_or_grown_and_one_of_another_kind_is_an_error() {
    let [east, west] = sites(|| nodes(1)).await;
    for topic in ["missing", "fewer", "clash"] {
        east.admin.create_partitioned_topic(topic, 3).await.unwrap();
    }
    west.admin.create_partitioned_topic("fewer", 2).await.unwrap();
    west.admin.create_topic("clash").await.unwrap();
    let retention = Policies::default().with_retention(None, None);
    west.admin.set_policies(Scope::Namespace("public/default"), retention).await.unwrap();
    east.replicate_to(&[&west]).await;
    for topic in ["missing", "fewer", "clash"] {
        publish(&east.client, &format!("{topic}-partition-2"), 0..5, false).await;
    }
    let expect_copies = async |topic| {
        let is_there =
            async || west.admin.topic(topic).await.ok().filter(|it| it.segments.len() == 3);
        eventually(topic, is_there).await;
        let mut consumer = subscribe(&west.client, &format!("{topic}-partition-2"), "s").await;
        assert_eq!(numbers(&take(&mut consumer, 5).await), Vec::from_iter(0..5));
    };
    expect_copies("missing").await;
    expect_copies("fewer").await;
    let error = async || {
        let peer = east.admin.clusters().await.ok()?.peers.remove(0);
        (peer.last_error.contains("clash") && peer.backlog == 5).then_some(peer.last_error)
    };
    assert!(eventually("the error", error).await.contains("partitioned"));
    west.admin.delete_topic("clash", false).await.unwrap();
    expect_copies("clash").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_that_only_receives_has_nothing_to_send_and_holds_nothing_back() {
    let [east, west] = mesh().await;
    east.cut_off();
    publish(&east.client, "t", 0..100, false).await;
    until_backlog(&west, "s", 100).await;
    until_link(&west, "east", |it| {
        (it.replication_backlog, it.replication_delay_in_seconds) == (0, 0)
    })
    .await;
    west.admin.skip("t", "s", None).await.unwrap();
    let is_empty = async || (west.admin.stats("t").await.ok()?.backlog_size == 0).then_some(());
    eventually("nothing to be held", is_empty).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_expires_before_it_is_copied_is_counted_on_both_sides() {
    let [east, west] = sites(|| nodes(1).set("inactive_topics.frequency_seconds=1")).await;
    west.cut_off();
    east.replicate_to(&[&west]).await;
    publish(&east.client, "t", 0..10, false).await;
    east.admin.set_policies(TOPIC, Policies::default().with_ttl(1)).await.unwrap();
    until_link(&east, "west", |it| it.msg_dropped_out == 10).await;
    east.admin.set_policies(TOPIC, Policies::default().with_ttl(0)).await.unwrap();
    west.heal();
    publish(&east.client, "t", 10..15, false).await;
    until_link(&west, "east", |it| it.msg_dropped_in == 10).await;
    until_copied(&east, &west).await;
    assert_eq!(unacked(&west).await, Vec::from_iter(10..15));
    assert_eq!(east.admin.clusters().await.unwrap().peers[0].dropped, 10);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_trimmed_while_a_peer_is_off_the_list_is_counted_when_it_is_back() {
    let [east, west] = sites(quick_to_trim).await;
    east.replicate_to(&[&west]).await;
    publish(&east.client, "t", 0..5, false).await;
    until_backlog(&west, "s", 5).await;
    east.replicate_to(&[]).await;
    publish(&east.client, "t", 5..20, false).await;
    east.admin.skip("t", "s", None).await.unwrap();
    east.admin.unload_topic("t").await.unwrap();
    publish(&east.client, "t", 20..21, false).await;
    let is_trimmed =
        async || (east.admin.internal_stats("t").await.ok()?.number_of_entries == 1).then_some(());
    eventually("the trim", is_trimmed).await;
    east.replicate_to(&[&west]).await;
    until_link(&east, "west", |it| it.msg_dropped_out == 15 && it.replication_backlog == 0).await;
    assert_eq!(unacked(&west).await, [0, 1, 2, 3, 4, 20]);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_cluster_splits_a_scalable_topic_by_itself_and_keys_stay_in_order() {
    let [east, west] = sites(|| nodes(1)).await;
    for (site, segments) in [(&east, 1), (&west, 3)] {
        site.admin.create_scalable_topic("big", segments).await.unwrap();
        site.admin.create_subscription("big", "s", Place::Earliest).await.unwrap();
    }
    east.replicate_to(&[&west]).await;
    let producer = east.client.producer("big").create().await.unwrap();
    for (round, site) in [&east, &west, &east, &west].into_iter().enumerate() {
        let mut pending = Vec::new();
        for number in round * 100..(round + 1) * 100 {
            let message = Message::new(number.to_string()).with_key((number % 10).to_string());
            pending.push(producer.enqueue(message).await.unwrap());
        }
        receipts(pending).await;
        let segment = site.admin.scalable_layout("big").await.unwrap().active()[0].id;
        site.admin.split_segment("big", segment).await.unwrap();
    }
    let stream = geminga_client::SubscriptionType::Stream;
    let builder = west.client.consumer("big", "s").subscription_type(stream);
    let (mut consumer, mut next) = (builder.subscribe().await.unwrap(), Vec::from_iter(0..10));
    for _ in 0..400 {
        let received = take(&mut consumer, 1).await;
        let number = numbers(&received)[0];
        assert_eq!(std::mem::replace(&mut next[number % 10], number + 10), number);
        consumer.ack(received[0].id);
    }
    let refusal = west.admin.set_subscription_replicated("big", "s", true).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Unsupported, "{refusal}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_peer_that_has_lost_the_topic_is_sent_all_that_is_left() {
    let [east, west] = sites(|| nodes(1)).await;
    east.replicate_to(&[&west]).await;
    publish(&east.client, "t", 0..10, false).await;
    until_backlog(&west, "s", 10).await;
    until_copied(&east, &west).await;
    west.admin.delete_topic("t", true).await.unwrap();
    publish(&east.client, "t", 10..15, false).await;
    let mut consumer = subscribe(&west.client, "t", "s").await;
    assert_eq!(numbers(&take(&mut consumer, 15).await), Vec::from_iter(0..15));

    // With nothing new to send, it takes the manual's steps.
    consumer.close().await.unwrap();
    until_copied(&east, &west).await;
    west.admin.delete_topic("t", true).await.unwrap();
    east.replicate_to(&[]).await;
    let has_no_link =
        async || east.admin.stats("t").await.ok()?.replicators.is_empty().then_some(());
    eventually("the link to go", has_no_link).await;
    east.replicate_to(&[&west]).await;
    let mut consumer = subscribe(&west.client, "t", "s").await;
    assert_eq!(numbers(&take(&mut consumer, 15).await), Vec::from_iter(0..15));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_peer_that_is_put_back_to_an_earlier_state_has_its_scalable_topic_refilled() {
    let [east, mut west] = sites(|| nodes(1)).await;
    for (site, segments) in [(&east, 1), (&west, 2)] {
        site.admin.create_scalable_topic("big", segments).await.unwrap();
        site.admin.create_subscription("big", "s", Place::Earliest).await.unwrap();
    }
    east.replicate_to(&[&west]).await;
    let copy = async |west: &Site, numbers: std::ops::Range<usize>| {
        publish(&east.client, "big", numbers.clone(), false).await;
        let has_all = async || {
            let there = west.admin.stats("big").await.ok()?.subscriptions.get("s")?.msg_backlog;
            let unsent =
                east.admin.stats("big").await.ok()?.replicators.get("west")?.replication_backlog;
            (there == numbers.end as u64 && unsent == 0).then_some(())
        };
        eventually("the copies", has_all).await;
    };
    copy(&west, 0..5).await;
    save_the_data(&mut west).await;
    copy(&west, 5..10).await;
    put_the_data_back(&mut west);
    west.cluster.start(1).await;
    copy(&west, 10..15).await;
}

async fn save_the_data(site: &mut Site) {
    let (data, copy) = (site.cluster.data_dir(1), site.cluster.dir().join("copy"));
    assert!(site.cluster.terminate(1).await.success());
    succeeded(run(tokio::process::Command::new("cp").arg("-a").args([&data, &copy]), b"").await);
    site.cluster.start(1).await;
}

/// It leaves the node stopped.
fn put_the_data_back(site: &mut Site) {
    site.cluster.kill(1);
    std::fs::remove_dir_all(site.cluster.data_dir(1)).unwrap();
    std::fs::rename(site.cluster.dir().join("copy"), site.cluster.data_dir(1)).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn an_origin_that_is_put_back_to_an_earlier_state_has_its_new_messages_copied() {
    let [mut east, west] = sites(|| nodes(1)).await;
    east.replicate_to(&[&west]).await;
    publish(&east.client, "t", 0..5, false).await;
    until_backlog(&west, "s", 5).await;
    save_the_data(&mut east).await;
    publish(&east.client, "t", 5..10, false).await;
    until_backlog(&west, "s", 10).await;

    put_the_data_back(&mut east);
    west.cut_off();
    east.cluster.start(1).await;
    // At the offsets of those that it has forgotten, and beyond the peer's mark.
    publish(&east.client, "t", 10..20, false).await;
    west.heal();
    until_copied(&east, &west).await;
    assert_eq!(BTreeSet::from_iter(unacked(&west).await), BTreeSet::from_iter(0..20));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rate_limit_holds_a_link_back_until_it_is_lifted() {
    let [east, west] = sites(|| nodes(1)).await;
    let limit =
        |bytes| Policies::default().with_replicator_dispatch_rate(Rate::new(None, bytes, 1));
    east.admin.set_policies(TOPIC, limit(Some(1))).await.unwrap();
    east.replicate_to(&[&west]).await;
    // The first entry passes, and takes minutes to pay for.
    let producer = east.client.producer("t").create().await.unwrap();
    producer.send(Message::new("0").with_property("padding", "x".repeat(1000))).await.unwrap();
    publish(&east.client, "t", 1..100, false).await;
    until_backlog(&west, "s", 1).await;
    until_link(&east, "west", |it| it.replication_backlog >= 99).await;
    east.admin.set_policies(TOPIC, limit(None)).await.unwrap();
    until_copied(&east, &west).await;
    assert_eq!(unacked(&west).await, Vec::from_iter(0..100));
}
