//! Broken links, unloads and kill -9 in the middle of a message.

use std::io::{Read, Write};

use geminga_client::admin::{Policies, Scope};
use geminga_client::{Place, SubscriptionType};

use super::*;
use crate::{nodes, take};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Cut,
    Unload,
    Kill,
}

const FAULTS: [Fault; 3] = [Fault::Cut, Fault::Unload, Fault::Kill];

async fn strike(cluster: &mut Cluster, topic: &str, fault: Fault) {
    match fault {
        Fault::Cut => {}
        Fault::Unload => cluster.client().await.admin().unload_topic(topic).await.unwrap(),
        Fault::Kill => {
            let owner = cluster.owner(topic).await;
            cluster.kill(owner);
            cluster.start(owner).await;
        }
    }
}

async fn stored_entries(admin: &Admin, topic: &str) -> usize {
    admin.internal_stats(topic).await.unwrap().number_of_entries as usize
}

/// By turns, the chunks after the lost receipt have reached the node, or have not.
fn lost_receipt(chunk: usize, fault: Fault) -> Stall {
    if (chunk + fault as usize).is_multiple_of(2) {
        Stall::Receipt(chunk)
    } else {
        Stall::Send(chunk)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_sdk_stores_and_receives_a_message_once_whichever_chunk_a_fault_follows() {
    let mut cluster = nodes(3).set("maxMessageSize=100").set("listen.relay=true").start().await;
    let admin = cluster.client().await.admin();
    let tap = GrpcTap::start(&cluster).await;
    let payload = noise(0, 1000);
    for (fault, chunk) in
        FAULTS.into_iter().flat_map(|fault| (0..10).map(move |chunk| (fault, chunk)))
    {
        let topic = format!("{fault:?}-{chunk}");
        let producer = chunking(&tap.client, &topic).await;
        tap.trap.arm(lost_receipt(chunk, fault));
        let pending = producer.enqueue(Message::new(payload.clone())).await.unwrap();
        tap.trap.cut_after(strike(&mut cluster, &topic, fault)).await;
        let receipt = in_time("the receipt", pending).await.unwrap();
        assert_eq!(stored_entries(&admin, &topic).await, 10, "{topic}");

        tap.trap.arm(Stall::Delivery(chunk));
        let kind = [SubscriptionType::Exclusive, SubscriptionType::Shared][chunk % 2];
        let mut consumer = tap
            .client
            .consumer(&topic, "s")
            .subscription_type(kind)
            .start_at(Place::Earliest)
            .subscribe()
            .await
            .unwrap();
        tap.trap.cut_after(strike(&mut cluster, &topic, fault)).await;
        let received = take(&mut consumer, 1).await.remove(0);
        assert_eq!(
            (Some(received.id), &received.message.payload),
            (receipt.id, &payload),
            "{topic}"
        );
        consumer.ack(received.id).await.unwrap();
        assert_eq!(backlog(&admin, &topic, "s").await, 0, "{topic}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_stock_client_without_deduplication_does_the_same() {
    // The client takes some metadata off this, which leaves about 100 bytes.
    let mut cluster = nodes(3).set("maxMessageSize=120").proxied().start().await;
    let (admin, tap) = (cluster.client().await.admin(), PulsarTap::start(&cluster).await);
    let stock = Stock::new(&cluster, &[noise(0, 1000)]);
    stock.produce("undisturbed", "NONE").await;
    let count = stored_entries(&admin, "undisturbed").await;
    assert!((9..=12).contains(&count), "{count} chunks");
    for (fault, chunk) in
        FAULTS.into_iter().flat_map(|fault| (0..count).map(move |chunk| (fault, chunk)))
    {
        let topic = format!("{fault:?}-{chunk}");
        tap.trap.arm(lost_receipt(chunk, fault));
        tokio::join!(
            stock.produce(&topic, "NONE"),
            tap.trap.cut_after(strike(&mut cluster, &topic, fault))
        );
        assert_eq!(stored_entries(&admin, &topic).await, count, "{topic}");

        tap.trap.arm(Stall::Delivery(chunk));
        let mut consumer =
            stock.consume(&topic, "s", ["Exclusive", "Shared"][chunk % 2], "individual");
        tap.trap.cut_after(strike(&mut cluster, &topic, fault)).await;
        assert_eq!(consumer.next().await, Some(0), "{topic}");
        until_no_backlog(&admin, &topic, "s").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn deduplication_keeps_exactly_three_messages_when_the_owner_dies_in_the_second() {
    let mut cluster = nodes(3).proxied().start().await;
    let (client, tap) = (cluster.client().await, PulsarTap::start(&cluster).await);
    let admin = client.admin();
    admin
        .set_policies(
            Scope::Namespace("public/default"),
            Policies::default().with_deduplication(true),
        )
        .await
        .unwrap();
    let payloads = [0, 1, 2].map(|seed| noise(seed, 12 << 20));
    let stock = Stock::new(&cluster, &payloads);
    tap.trap.arm(Stall::Send(3 + 1));
    tokio::join!(
        stock.produce("t", "NONE"),
        tap.trap.cut_after(strike(&mut cluster, "t", Fault::Kill))
    );
    assert_eq!(stored_entries(&admin, "t").await, 9);
    let mut consumer = stock.consume("t", "s", "Exclusive", "individual");
    for number in 0..3 {
        assert_eq!(consumer.next().await, Some(number));
    }
    until_no_backlog(&admin, "t", "s").await;
    assert_eq!(consumer.kill().await, [].into());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_evicted_message_is_sent_again_unless_it_is_to_be_acked() {
    let cluster = nodes(1).set("maxMessageSize=100").set("listen.relay=true").start().await;
    let (admin, tap) = (cluster.client().await.admin(), GrpcTap::start(&cluster).await);
    let producer = chunking(&tap.client, "t").await;
    for number in 0..3 {
        producer.send(Message::new(vec![number; 300])).await.unwrap();
    }
    for kind in [SubscriptionType::Exclusive, SubscriptionType::Shared] {
        // Each message's number, and its redelivery count.
        for (max_pending, auto_ack, expected) in [
            (0, false, &[(0, 0), (1, 0), (2, 0)][..]),
            (2, false, &[(1, 0), (2, 0), (0, 1)]),
            (2, true, &[(1, 0), (2, 0)]),
        ] {
            let name = format!("{kind:?}-{max_pending}-{auto_ack}");
            let builder =
                tap.client.consumer("t", &name).subscription_type(kind).start_at(Place::Earliest);
            let builder = builder
                .max_pending_chunked_messages(max_pending)
                .auto_ack_oldest_chunked_message_on_queue_full(auto_ack);
            tap.interleave(9);
            let mut consumer = builder.subscribe().await.unwrap();
            for (received, &(number, redeliveries)) in
                take(&mut consumer, expected.len()).await.iter().zip(expected)
            {
                assert_eq!(
                    (&received.message.payload[..], received.redelivery_count),
                    (&[number; 300][..], redeliveries),
                    "{name}"
                );
                consumer.ack(received.id);
            }
            consumer.close().await.unwrap();
            assert_eq!(backlog(&admin, "t", &name).await, 0, "{name}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gibibyte_arrives_once_through_two_kills_in_flat_memory() {
    const MIB: usize = 1 << 20;
    const ALLOWED_GROWTH_MIB: u64 = 64 + 128;
    let mut cluster = nodes(3).start().await;
    let admin = cluster.client().await.admin();
    admin.create_topic("t").await.unwrap();
    let (sent, received) = (cluster.dir().join("sent"), cluster.dir().join("received"));
    let (mut file, pool) = (std::fs::File::create(&sent).unwrap(), noise(0, 2 * MIB));
    let piece = |number: usize| &pool[number * 1000..][..MIB];
    (0..1024).for_each(|number| file.write_all(piece(number)).unwrap());
    let at_start =
        cluster.nodes().map(|node| cluster.process(node).resident_kib() / 1024).min().unwrap();
    let assert_flat = |cluster: &Cluster| {
        let growth =
            cluster.nodes().map(|node| cluster.peak_memory(node) - at_start).max().unwrap();
        println!("a node grew by {growth} MiB");
        assert!(growth <= ALLOWED_GROWTH_MIB, "a node grew by {growth} MiB");
    };

    let produce = cluster.command(&["produce", "t", "--file", sent.to_str().unwrap()]);
    let mut consume = cluster.command(&[
        "consume",
        "t",
        "--subscription",
        "s",
        "--from",
        "earliest",
        "--format",
        "raw",
        "--count",
        "1",
    ]);
    consume.stdout(std::fs::File::create(&received).unwrap());
    for (mut command, series, a_third) in [
        (produce, "geminga_bytes_in_total", 340 * MIB),
        (consume, "geminga_bookie_reads_total", 340),
    ] {
        let (before, mut child) = (cluster.total(series).await, command.spawn().unwrap());
        eventually("a third", async || {
            (cluster.total(series).await - before >= a_third as f64).then_some(())
        })
        .await;
        assert_flat(&cluster);
        assert_eq!(child.try_wait().unwrap(), None, "it was done before the kill");
        strike(&mut cluster, "t", Fault::Kill).await;
        succeeded(child.wait_with_output().await.unwrap());
        assert_flat(&cluster);
    }

    let (mut file, mut buffer) = (std::fs::File::open(&received).unwrap(), vec![0; MIB]);
    assert_eq!(file.metadata().unwrap().len(), 1 << 30);
    for number in 0..1024 {
        file.read_exact(&mut buffer).unwrap();
        assert!(buffer == piece(number), "MiB {number} differs");
    }
    assert_eq!((stored_entries(&admin, "t").await, backlog(&admin, "t", "s").await), (1024, 0));
}
