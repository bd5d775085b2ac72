//! Failed syncs, power loss, torn tails and damage.

use std::io::Write;
use std::time::Duration;

use geminga_client::{Client, Message};
use geminga_cluster_tests::*;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::{nodes, numbers, receipts};

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_journal_sync_stops_the_node_and_no_receipt_rests_on_it() {
    let mut cluster = nodes(1).watch_syncs().build();
    cluster.fail_sync(50, ".journal");
    cluster.start(1).await;
    let client = cluster.client().await;
    let producer = client.producer("t").send_timeout(None).create().await.unwrap();
    let send = async {
        let mut sent = Vec::new();
        for number in 0..200 {
            sent.push(producer.send(Message::new(number.to_string())).await.unwrap());
        }
        sent
    };
    let restart = async {
        assert_eq!(cluster.exit_of(1).await.code(), Some(1));
        assert!(cluster.log(1).contains("the bookie has stopped"));
        cluster.start(1).await;
    };
    let (sent, ()) = tokio::join!(in_time("the sends", send), restart);
    assert_stored_once(&sent, &drain(&client, "t", "s").await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_raft_sync_stops_the_node_and_no_reply_rests_on_it() {
    let mut cluster = nodes(1).watch_syncs().build();
    cluster.fail_sync(50, ".log");
    cluster.start(1).await;
    let client = Client::builder(&cluster.urls()).operation_timeout(Duration::from_secs(2));
    let admin = client.connect().await.unwrap().admin();
    let mut created = Vec::new();
    for topic in (0..200).map(|number| format!("persistent://public/default/t{number:03}")) {
        if admin.create_topic(&topic).await.is_err() {
            break;
        }
        created.push(topic);
    }
    assert!((10..50).contains(&created.len()), "{} topics", created.len());
    assert_eq!(cluster.exit_of(1).await.code(), Some(1));
    assert!(cluster.log(1).contains("the metadata store has stopped"));
    cluster.start(1).await;
    let listed = cluster.client().await.admin().list_topics("public/default").await.unwrap();
    assert_eq!(Vec::from_iter(listed.into_iter().map(|topic| topic.name)), created);
}

#[tokio::test(flavor = "multi_thread")]
async fn power_loss_on_every_node_loses_no_message_ack_topic_or_subscription() {
    let mut cluster = nodes(3).watch_syncs().start().await;
    let client = cluster.client().await;
    let producer = client.producer("t").batching(false).send_timeout(None).create().await.unwrap();
    let (mut sent, mut lost_bytes) = (Vec::new(), 0);
    for round in 0..3 {
        let mut pending = send_numbered(&producer, round * 10_000..(round + 1) * 10_000).await;
        let in_flight = pending.split_off(3000);
        sent.extend(receipts(pending).await);
        let consumer = subscribe(&client, "t", &format!("s{round}")).await;
        consumer.ack_cumulative(sent[sent.len() - 1].id.unwrap()).await.unwrap();
        let topic = format!("other-{round}");
        client.admin().create_topic(&topic).await.unwrap();
        let in_flight_too =
            send_numbered(&client.producer(&topic).create().await.unwrap(), 0..2000).await;
        lost_bytes += cluster.lose_power();

        // Any two nodes must do, so each round leaves another one out at first.
        drop((consumer, in_flight_too));
        let late = round as NodeId + 1;
        cluster.others(late).into_iter().for_each(|node| cluster.spawn(node));
        sent.extend(receipts(in_flight).await);
        client.admin().topic(&topic).await.unwrap();
        cluster.start(late).await;
    }
    assert!(lost_bytes > 0, "the power loss dropped nothing");
    assert_eq!(
        client.admin().topic("t").await.unwrap().segments[0].subscriptions,
        ["s0", "s1", "s2"]
    );
    assert_stored_once(&sent, &drain(&client, "t", "all").await);
    for round in 0..3 {
        let unacked = numbers(&drain(&client, "t", &format!("s{round}")).await);
        assert_eq!(unacked, Vec::from_iter(round * 10_000 + 3000..30_000));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_killed_mid_write_starts_again_whatever_junk_ends_its_journal() {
    let rng = &mut StdRng::seed_from_u64(30);
    let mut cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let producer = client.producer("t").send_timeout(None).create().await.unwrap();
    let payload = |number: usize| vec![number as u8; 1 << 20];
    let (mut pending, mut junked) = (Vec::new(), 0);
    for round in 0..100 {
        // The first receipt shows that the node is writing; the kill lands somewhere in the rest.
        for number in round * 3..round * 3 + 3 {
            pending.push(producer.enqueue(Message::new(payload(number))).await.unwrap());
        }
        in_time("a receipt", pending.remove(pending.len() - 3)).await.unwrap();
        tokio::time::sleep(Duration::from_micros(rng.random_range(0..3000))).await;
        cluster.kill(1);
        let journal = files_under(&cluster.data_dir(1).join("journal")).pop().unwrap();
        // A new file's header is synced before anything follows it, so no crash leaves junk in its place.
        if junked < 64 && journal.metadata().unwrap().len() > 0 {
            junked += 1;
            let junk: Vec<u8> = (0..junked).map(|_| rng.random()).collect();
            std::fs::File::options().append(true).open(journal).unwrap().write_all(&junk).unwrap();
        }
        cluster.start(1).await;
    }
    receipts(pending).await;
    let stored = drain(&client, "t", "s").await;
    assert_eq!(stored.len(), 300);
    assert!(stored.iter().enumerate().all(|(number, it)| it.message.payload == payload(number)));
    assert!(cluster.log(1).matches("dropping a torn tail").count() >= 64);
}

fn flip_a_bit_in_the_journal(cluster: &Cluster, node: NodeId) {
    let journal = files_under(&cluster.data_dir(node).join("journal")).remove(0);
    flip_a_bit(&journal, |size| size / 2, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn damage_to_synced_data_is_reported_at_start() {
    let mut cluster = nodes(1).start().await;
    let producer = cluster.client().await.producer("t").create().await.unwrap();
    for _ in 0..20 {
        producer.send(Message::new(vec![1; 1000])).await.unwrap();
    }
    cluster.kill(1);
    flip_a_bit_in_the_journal(&cluster, 1);
    cluster.spawn(1);
    assert_eq!(cluster.exit_of(1).await.code(), Some(1));
    assert!(cluster.log(1).contains("0000000001.journal: synced data is damaged at byte"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_copy_is_reported_and_another_is_read() {
    let cluster = nodes(3).start().await;
    let client = cluster.client().await;
    let sent =
        receipts(send_numbered(&client.producer("t").create().await.unwrap(), 0..20_000).await)
            .await;
    let owner = cluster.owner("t").await;
    flip_a_bit_in_the_journal(&cluster, owner);
    assert_stored_once(&sent, &drain(&client, "t", "s").await);
    assert!(cluster.metric(owner, "geminga_bookie_read_errors_total").await >= 1.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn retention_returns_disk_space_but_spares_unacked_messages() {
    let cluster =
        nodes(3).set("ledger.max_bytes=1000000").set("ledger.max_age_seconds=1").start().await;
    let client = cluster.client().await;
    let mut consumer = subscribe(&client, "t", "s").await;
    let _idle = subscribe(&client, "kept", "idle").await;
    let bulk = client.producer("t").create().await.unwrap();
    let kept = client.producer("kept").create().await.unwrap();
    let mut sent = Vec::new();
    for number in 0..20 {
        bulk.send(Message::new(vec![0; 1 << 20])).await.unwrap();
        sent.push(kept.send(Message::new(number.to_string())).await.unwrap());
        let received = consumer.receive().await.unwrap();
        consumer.ack(received.id);
    }
    assert!(
        cluster.journal_bytes(cluster.owner("t").await) > 15 << 20,
        "the default retention keeps acked data"
    );

    for topic in ["t", "kept"] {
        crate::retain_for(&client.admin(), topic, 0).await;
    }
    eventually("the space to return", async || {
        cluster.nodes().all(|node| cluster.journal_bytes(node) < 4 << 20).then_some(())
    })
    .await;
    assert_stored_once(&sent, &drain(&client, "kept", "new").await);
    until_trimmed(&client.admin(), "t").await;
    client.admin().unload_topic("t").await.unwrap();
    let next = bulk.send(Message::new("next")).await.unwrap();
    assert_eq!((Some(consumer.receive().await.unwrap().id), next.sequence_id), (next.id, 20));
}
