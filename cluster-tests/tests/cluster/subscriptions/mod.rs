//! Subscription types, acks, redelivery and seeks, through the SDK.

mod costs;
mod shares;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::try_join_all;
use geminga_client::{
    Client, Consumer, ConsumerBuilder, ErrorKind, Message, Place, SubscriptionType,
};
use geminga_cluster_tests::*;
use geminga_proto::unix_millis;

use crate::{backlog, nodes, numbers, publish, receipts, take};

fn of_type(client: &Client, kind: SubscriptionType) -> ConsumerBuilder {
    client.consumer("t", "s").subscription_type(kind).start_at(Place::Earliest)
}

async fn unload_then_kill(cluster: &mut Cluster, client: &Client, check: impl AsyncFn()) {
    client.admin().unload_topic("t").await.unwrap();
    check().await;
    let owner = cluster.owner("t").await;
    cluster.kill(owner);
    check().await;
}

async fn every_second_ack_survives(count: usize, batching: bool) {
    let mut cluster = nodes(3).set("broker.max_unacked_messages=0").start().await;
    let client = cluster.client().await;
    publish(&client, "t", 0..count, batching).await;
    let shared =
        || of_type(&client, SubscriptionType::Shared).prefetch(20_000, 8 << 20).subscribe();
    let mut consumer = shared().await.unwrap();
    for _ in 0..count / 10_000 {
        let received = take(&mut consumer, 10_000).await;
        try_join_all(received.iter().step_by(2).map(|it| consumer.ack(it.id).into_future()))
            .await
            .unwrap();
    }
    consumer.close().await.unwrap();
    let check = async || {
        assert_eq!(backlog(&client.admin(), "t", "s").await, count as u64 / 2);
        let mut consumer = shared().await.unwrap();
        assert!(
            numbers(&take(&mut consumer, count / 2).await).into_iter().eq((1..count).step_by(2))
        );
        consumer.close().await.unwrap();
    };
    unload_then_kill(&mut cluster, &client, check).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn half_a_million_holes_survive_an_unload_and_a_kill() {
    every_second_ack_survives(1_000_000, false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn holes_inside_batches_survive_an_unload_and_a_kill() {
    every_second_ack_survives(60_000, true).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reset_is_never_undone_by_acks_in_flight() {
    let mut cluster = nodes(3).start().await;
    let client = cluster.client().await;
    publish(&client, "t", 0..10_000, false).await;
    // A TTL that expires nothing must not move the cursor either.
    let ttl = geminga_client::admin::Policies::default().with_ttl(3600);
    client.admin().set_policies(geminga_client::admin::Scope::Topic("t"), ttl).await.unwrap();
    let mut consumer = of_type(&client, SubscriptionType::Exclusive)
        .prefetch(200, 1 << 20)
        .subscribe()
        .await
        .unwrap();
    let mut next = async || {
        let received = in_time("a message", consumer.receive()).await.unwrap();
        consumer.ack_cumulative(received.id);
        numbers(&[received])[0]
    };
    for round in 0..100 {
        while next().await < 50 {}
        let owner = cluster.owner("t").await;
        let reset = cluster.http(
            round % 3 + 1,
            "POST",
            "/admin/v2/persistent/public/default/t/subscription/s/resetcursor/0",
            "",
        );
        let acking = async {
            let mut last = 50;
            loop {
                match next().await {
                    number if number > last => last = number,
                    restart => return restart,
                }
            }
        };
        let (reply, restart) = tokio::join!(reset, acking);
        assert_eq!((reply.unwrap().0, restart), (204, 0), "round {round}");
        if round % 20 == 0 {
            cluster.kill(owner);
            cluster.start(owner).await;
        }
    }

    // With nobody attached, only the stored cursor can say where to start.
    consumer.close().await.unwrap();
    client.admin().skip("t", "s", None).await.unwrap();
    client.admin().seek("t", "s", Place::Earliest).await.unwrap();
    let owner = cluster.owner("t").await;
    cluster.kill(owner);
    assert_eq!(drain(&client, "t", "s").await.len(), 10_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_stay_in_order_and_at_one_consumer_while_consumers_come_and_go() {
    let cluster = nodes(3).start().await;
    let client = cluster.client().await;
    let producer = client.producer("t").create().await.unwrap();
    let mut pending = Vec::new();
    for n in 0..10_000 {
        pending.push(
            producer
                .enqueue(Message::new(n.to_string()).with_key((n % 20).to_string()))
                .await
                .unwrap(),
        );
    }
    receipts(pending).await;

    // Each key's next number, and whether some consumer is working on it.
    let keys = Arc::new(Mutex::new(HashMap::<usize, (usize, bool)>::new()));
    let done =
        || keys.lock().unwrap().iter().filter(|(_, (next, _))| *next >= 10_000).count() == 20;
    let work = async |mut consumer: Consumer, lifetime: Duration| {
        let end = tokio::time::Instant::now() + lifetime;
        while let Ok(received) = tokio::time::timeout_at(end, consumer.receive()).await {
            let received = received.unwrap();
            let number = numbers(std::slice::from_ref(&received))[0];
            let before = keys.lock().unwrap().insert(number % 20, (number, true));
            assert_eq!(before.unwrap_or((number % 20, false)), (number, false));
            tokio::time::sleep(Duration::from_millis(1)).await;
            keys.lock().unwrap().insert(number % 20, (number + 20, false));
            consumer.ack(received.id);
            if end.elapsed() > Duration::ZERO {
                break;
            }
        }
        consumer.close().await.unwrap();
    };
    let seat = async |lifetime| {
        while !done() {
            let consumer =
                of_type(&client, SubscriptionType::KeyShared).prefetch(50, 1 << 20).subscribe();
            work(consumer.await.unwrap(), Duration::from_millis(lifetime)).await;
        }
    };
    in_time("every key", futures::future::join_all([500, 700, 1100].map(seat))).await;
    assert_eq!(backlog(&client.admin(), "t", "s").await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn redelivery_counts_and_delays_survive_failover_and_dead_letters_move_on() {
    let mut cluster = nodes(3).start().await;
    let client = cluster.client().await;
    let builder =
        of_type(&client, SubscriptionType::Shared).nack_delay(Duration::ZERO).dead_letter(2, None);
    let mut consumer = builder.subscribe().await.unwrap();
    let producer = client.producer("t").create().await.unwrap();
    let due = unix_millis() + 5000;
    producer.send(Message::new("late").with_deliver_at(due)).await.unwrap();
    producer.send(Message::new("poison")).await.unwrap();
    for (round, count) in [0, 1, 1, 2].into_iter().enumerate() {
        let received = take(&mut consumer, 1).await.remove(0);
        assert_eq!((received.message.payload, received.redelivery_count), ("poison".into(), count));
        if round == 1 {
            let owner = cluster.owner("t").await;
            cluster.kill(owner);
        } else {
            consumer.nack(received.id).unwrap();
        }
    }
    let dead = take(&mut subscribe(&client, "t-s-DLQ", "s").await, 1).await.remove(0).message;
    assert_eq!(
        (dead.payload, &*dead.properties["REAL_TOPIC"]),
        ("poison".into(), "persistent://public/default/t")
    );
    assert_eq!(take(&mut consumer, 1).await[0].message.payload, "late");
    assert!(unix_millis() >= due);
}

#[tokio::test]
async fn a_standby_takes_over_and_mismatched_consumers_are_refused() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let failover = |name| of_type(&client, SubscriptionType::Failover).name(name).subscribe();
    let mut first = failover("first").await.unwrap();
    let mut second = failover("second").await.unwrap();
    assert_eq!(
        of_type(&client, SubscriptionType::Shared).subscribe().await.err().unwrap().kind(),
        ErrorKind::Busy
    );
    publish(&client, "t", 0..4, false).await;
    let received = take(&mut first, 4).await;
    first.ack_cumulative(received[1].id);
    assert_eq!(
        client.admin().stats("t").await.unwrap().subscriptions["s"].active_consumer_name.as_deref(),
        Some("first")
    );
    assert_eq!(first.unsubscribe().await.unwrap_err().kind(), ErrorKind::Busy);
    assert_eq!(numbers(&take(&mut second, 2).await), [2, 3]);
    second.unsubscribe().await.unwrap();

    let sticky =
        |range| of_type(&client, SubscriptionType::KeyShared).sticky_ranges([range]).subscribe();
    let mut all = sticky(0..=65535).await.unwrap();
    assert_eq!(sticky(7..=7).await.err().unwrap().kind(), ErrorKind::AlreadyExists);
    assert_eq!(numbers(&take(&mut all, 4).await), [0, 1, 2, 3], "a namesake inherits no acks");
}

#[tokio::test]
async fn readers_start_and_seek_by_id_and_time_and_leave_nothing_behind() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let ids = publish(&client, "t", 0..100, true).await;
    let between = unix_millis() + 1;
    eventually("the clock to move", async || (unix_millis() > between).then_some(())).await;
    let last = publish(&client, "t", 100..103, true).await[2];

    let mut reader = client.reader("t").start_at(Place::Id(ids[50])).subscribe().await.unwrap();
    assert_eq!(reader.last_message_ids().await.unwrap(), [last]);
    assert_eq!(numbers(&take(&mut reader, 2).await), [50, 51]);
    for (place, next) in
        [(Place::PublishTime(between), 100), (Place::Earliest, 0), (Place::Id(ids[99]), 99)]
    {
        reader.seek(place).await.unwrap();
        assert_eq!(numbers(&take(&mut reader, 1).await), [next]);
    }
    client.admin().unload_topic("t").await.unwrap();
    publish(&client, "t", 103..104, true).await;
    assert_eq!(numbers(&take(&mut reader, 4).await), [100, 101, 102, 103]);
    reader.close().await.unwrap();
    assert!(client.admin().stats("t").await.unwrap().subscriptions.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_that_was_sent_again_before_its_ack_is_not_received_after_it() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    crate::publish(&client, "t", 0..3, true).await;
    let consumer = client.consumer("t", "s").subscription_type(SubscriptionType::Failover);
    let mut consumer =
        consumer.start_at(geminga_client::Place::Earliest).subscribe().await.unwrap();
    let held = crate::take(&mut consumer, 3).await;
    client.admin().unload_topic("t").await.unwrap();
    eventually("the second delivery", async || {
        (cluster.metric(1, "geminga_messages_out_total").await == 6.0).then_some(())
    })
    .await;
    for index in [0, 2] {
        consumer.ack(held[index].id).await.unwrap();
    }
    crate::publish(&client, "t", 3..4, true).await;
    assert_eq!(crate::numbers(&crate::take(&mut consumer, 2).await), [1, 3]);
}
