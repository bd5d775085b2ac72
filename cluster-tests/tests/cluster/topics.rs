//! Kinds of topic, their lifecycle, and who may publish.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use geminga_client::{AccessMode, ErrorKind, Message, Place};
use geminga_cluster_tests::*;

use crate::{backlog, nodes, numbers, publish, take};

#[tokio::test(flavor = "multi_thread")]
async fn a_name_is_one_kind_however_creations_race() {
    let cluster = nodes(3).start().await;
    let admins =
        join_all(cluster.nodes().map(async |node| cluster.client_via(node).await.admin())).await;
    for topic in (0..20).map(|n| format!("t{n}")) {
        let outcomes = join_all(
            admins
                .iter()
                .zip(0..)
                .map(|(admin, count)| admin.create_partitioned_topic(&topic, count)),
        )
        .await;
        let winners: Vec<_> = (0..3).filter(|&count| outcomes[count as usize].is_ok()).collect();
        assert_eq!(winners, [admins[0].topic(&topic).await.unwrap().partitions]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn attached_clients_and_idle_subscriptions_follow_a_growing_topic() {
    let cluster = nodes(3).start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    admin.create_partitioned_topic("t", 2).await.unwrap();
    for idle in ["acked", "idle"] {
        admin.create_subscription("t", idle, Place::Latest).await.unwrap();
    }
    let mut consumer = subscribe(&client, "t", "s").await;
    let producer = client.producer("t").create().await.unwrap();
    admin.grow_topic("t", 7).await.unwrap();
    assert_eq!(admin.grow_topic("t", 3).await.unwrap_err().kind(), ErrorKind::InvalidArgument);

    let mut sent = Vec::new();
    while sent
        .iter()
        .map(|id: &geminga_client::MessageId| id.segment)
        .collect::<BTreeSet<_>>()
        .len()
        < 7
    {
        sent.push(in_time("a receipt", producer.send(Message::new(""))).await.unwrap().id.unwrap());
    }
    sent.push(producer.send(Message::new("").with_key("hello")).await.unwrap().id.unwrap());
    assert_eq!(sent[sent.len() - 1].segment, 6);
    let received: BTreeSet<_> =
        take(&mut consumer, sent.len()).await.iter().map(|it| it.id).collect();
    assert_eq!(received, BTreeSet::from_iter(sent.clone()));

    admin.skip("t", "acked", None).await.unwrap();
    admin.unload_topic("t").await.unwrap();
    assert_eq!(
        (backlog(&admin, "t", "acked").await, backlog(&admin, "t", "idle").await),
        (0, sent.len() as u64)
    );
}

#[tokio::test]
async fn a_non_persistent_topic_reaches_attached_consumers_and_stores_nothing() {
    const TOPIC: &str = "non-persistent://public/default/t";
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    publish(&client, TOPIC, 0..5, true).await;
    let mut consumer = subscribe(&client, TOPIC, "s").await;
    publish(&client, TOPIC, 5..500, true).await;
    let received = take(&mut consumer, 495).await;
    assert_eq!(numbers(&received), Vec::from_iter(5..500));
    consumer.ack_cumulative(received[494].id).await.unwrap();
    assert_eq!(cluster.metric(1, "geminga_bookie_written_bytes_total").await, 0.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn exclusive_access_is_refused_awaited_or_taken_and_a_fence_outlasts_failover() {
    let mut cluster = nodes(3).start().await;
    let client = cluster.client().await;
    let with = |mode| client.producer("t").access_mode(mode).create();
    let first = with(AccessMode::Exclusive).await.unwrap();
    assert_eq!(with(AccessMode::Exclusive).await.err().unwrap().kind(), ErrorKind::Fenced);
    assert_eq!(with(AccessMode::Shared).await.err().unwrap().kind(), ErrorKind::Busy);
    let mut waiting = with(AccessMode::WaitForExclusive).boxed();
    assert!(tokio::time::timeout(Duration::from_millis(500), &mut waiting).await.is_err());
    first.send(Message::new("0")).await.unwrap();
    first.close().await.unwrap();
    let second = in_time("exclusive access", waiting).await.unwrap();
    second.send(Message::new("1")).await.unwrap();

    let third = with(AccessMode::ExclusiveWithFencing).await.unwrap();
    let owner = cluster.owner("t").await;
    cluster.kill(owner);
    assert_eq!(second.send(Message::new("9")).await.unwrap_err().kind(), ErrorKind::Fenced);
    third.send(Message::new("2")).await.unwrap();
    third.close().await.unwrap();
    assert_eq!(numbers(&drain(&client, "t", "s").await), [0, 1, 2]);
}

#[tokio::test]
async fn a_terminated_topic_stays_so_and_ends_its_consumers() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let producer = client.producer("t").create().await.unwrap();
    let last = producer.send(Message::new("0")).await.unwrap().id.unwrap();
    assert_eq!(client.admin().terminate_topic("t").await.unwrap(), [last]);
    assert_eq!(producer.send(Message::new("1")).await.unwrap_err().kind(), ErrorKind::Terminated);
    client.admin().unload_topic("t").await.unwrap();
    assert_eq!(client.producer("t").create().await.err().unwrap().kind(), ErrorKind::Terminated);
    let mut consumer = subscribe(&client, "t", "s").await;
    take(&mut consumer, 1).await;
    consumer.ack(last);
    assert_eq!(
        in_time("the end", consumer.receive()).await.unwrap_err().kind(),
        ErrorKind::Terminated
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn deleting_a_topic_ends_its_clients_frees_its_ledgers_and_leaves_nothing_to_a_namesake() {
    let cluster = nodes(3).start().await;
    let client = cluster.client().await;
    let mut consumer = subscribe(&client, "t", "s").await;
    publish(&client, "t", 0..1, true).await;
    take(&mut consumer, 1).await;
    assert_eq!(client.admin().delete_topic("t", false).await.unwrap_err().kind(), ErrorKind::Busy);
    client.admin().delete_topic("t", true).await.unwrap();
    publish(&client, "t", 1..2, true).await;
    assert_eq!(
        in_time("the end", consumer.receive()).await.unwrap_err().kind(),
        ErrorKind::NotFound
    );
    assert_eq!(numbers(&drain(&client, "t", "s").await), [1]);
    for node in cluster.nodes() {
        eventually("deletion", async || {
            (cluster.metric(node, "geminga_bookie_deleted_ledgers_total").await >= 1.0)
                .then_some(())
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn frequent_unloads_keep_the_replay_short_and_the_producers_mark_but_not_its_data() {
    let cluster = nodes(1).set("retention.seconds=0").start().await;
    let client = cluster.client().await;
    let named = || client.producer("t").name("p").batching(false).create();
    let producer = named().await.unwrap();
    for round in 0..100 {
        crate::receipts(send_numbered(&producer, round * 999..(round + 1) * 999).await).await;
        client.admin().unload_topic("t").await.unwrap();
    }
    producer.close().await.unwrap();
    let log = cluster.log(1);
    assert!(
        log.matches("replayed=0 ").count() >= 100
            && log.matches("replayed=").count() == log.matches("replayed=0 ").count()
    );

    let again = named().await.unwrap();
    until_trimmed(&client.admin(), "t").await;
    again.close().await.unwrap();
    client.admin().unload_topic("t").await.unwrap();
    assert_eq!(
        named().await.unwrap().send(Message::new("").with_sequence_id(99_899)).await.unwrap().id,
        None
    );
}

#[tokio::test]
async fn idle_closes_after_a_few_messages_each_keep_the_replay_short_and_the_mark() {
    let cluster = crate::closing_after(1, 1).start().await;
    let client = cluster.client().await;
    for round in 0..6 {
        let producer = client.producer("t").name("p").batching(false).create().await.unwrap();
        assert_eq!(producer.last_sequence_id_at_creation(), (round as u64 * 3).checked_sub(1));
        crate::receipts(send_numbered(&producer, round * 3..round * 3 + 3).await).await;
        producer.close().await.unwrap();
        crate::until_closed(&client.admin(), "t").await;
    }
    let log = cluster.log(1);
    let replayed: Vec<_> =
        log.split("replayed=").skip(1).filter_map(|it| it.split(' ').next()).collect();
    assert_eq!(replayed, ["0", "3", "6", "0", "3", "6"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn ids_and_payloads_match_one_to_one_while_the_raft_leader_is_paused() {
    let cluster = nodes(3).start().await;
    let client = cluster.client().await;
    let consumers = join_all(["a", "b", "c"].map(|name| subscribe(&client, "t", name))).await;
    let end = tokio::time::Instant::now() + Duration::from_secs(16);
    let produce = async |index: usize| {
        let producer = client.producer("t").send_timeout(None).create().await.unwrap();
        let mut sent = Vec::new();
        while end.elapsed().is_zero() {
            let payload = format!("{index}-{}", sent.len());
            sent.push((
                producer.send(Message::new(payload.clone())).await.unwrap().id.unwrap(),
                payload.into(),
            ));
        }
        sent
    };
    let pause = async {
        tokio::time::sleep(Duration::from_secs(3)).await;
        let leader = cluster.leader().await;
        cluster.pause(leader);
        tokio::time::sleep(Duration::from_secs(10)).await;
        cluster.resume(leader);
    };
    let mut sent: Vec<(_, bytes::Bytes)> =
        tokio::join!(join_all((0..5).map(produce)), pause).0.concat();
    sent.sort();
    for mut consumer in consumers {
        assert!(
            take(&mut consumer, sent.len())
                .await
                .into_iter()
                .map(|it| (it.id, it.message.payload))
                .eq(sent.clone())
        );
    }
    assert_eq!(backlog(&client.admin(), "t", "a").await, sent.len() as u64);
}
