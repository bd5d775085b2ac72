//! The SDK against a healthy node.

use std::time::Duration;

use futures::FutureExt;
use geminga_client::{Client, Compression, ErrorKind, Message, MessageId, Place, Position};
use geminga_cluster_tests::*;

use crate::{nodes, numbers, receipts};

#[tokio::test]
async fn messages_keep_their_fields_under_every_codec_batched_or_not() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let message = |n: u64| {
        Message::new("text ".repeat(n as usize))
            .with_key(vec![(n / 10 * 10) as u8])
            .with_property("n", n.to_string())
            .with_event_time(n)
    };
    for (codec, batching) in
        Compression::ALL.into_iter().flat_map(|codec| [(codec, true), (codec, false)])
    {
        let topic = format!("{codec:?}-{batching}");
        let producer =
            client.producer(&topic).compression(codec).batching(batching).create().await.unwrap();
        for n in 0..200 {
            producer.enqueue(message(n)).await.unwrap();
        }
        producer.close().await.unwrap();
        let received = drain(&client, &topic, "s").await;
        let expected: Vec<_> = (0..200).map(|n| message(n).with_sequence_id(n)).collect();
        assert_eq!(received.iter().map(|it| it.message.clone()).collect::<Vec<_>>(), expected);
        assert_eq!(received.iter().any(|it| it.id.batch_size > 1), batching);
    }
}

#[tokio::test]
async fn producers_that_take_turns_keep_their_order_and_finish_before_they_close() {
    let cluster = nodes(1).start().await;
    let client = Client::builder(&cluster.urls()).turns(1).connect().await.unwrap();
    let texts = Vec::from_iter((0..100).map(|n| n.to_string()));
    let go_through = async |number| {
        let topic = format!("t{number}");
        let producer = client.producer(&topic).batching(number % 2 == 0).create().await.unwrap();
        for (text, place) in texts.iter().zip(1..) {
            let receipt = producer.enqueue(Message::new(text.clone())).await.unwrap();
            if place % 7 == 0 {
                receipt.await.unwrap();
            }
        }
        producer.close().await.unwrap();
        let received = drain(&client, &topic, "s").await;
        assert_eq!(Vec::from_iter(received.into_iter().map(|it| it.message.payload)), texts);
    };
    futures::future::join_all((0..40).map(go_through)).await;
}

#[tokio::test]
async fn a_subscription_has_one_consumer_and_keeps_its_place() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let producer = client.producer("t").create().await.unwrap();
    producer.send(Message::new("0")).await.unwrap();
    let mut first = client.consumer("t", "s").subscribe().await.unwrap();
    assert_eq!(client.consumer("t", "s").subscribe().await.err().unwrap().kind(), ErrorKind::Busy);

    receipts(send_numbered(&producer, 1..4).await).await;
    let [one, two] = [first.receive().await.unwrap(), first.receive().await.unwrap()];
    assert_eq!(one.message.payload, "1", "a new subscription starts at the end");
    first.ack(two.id);
    first.close().await.unwrap();
    assert_eq!(numbers(&drain(&client, "t", "s").await), [1, 3]);
}

#[tokio::test]
async fn an_ack_for_a_message_that_does_not_exist_is_refused_and_skips_nothing() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let mut consumer = subscribe(&client, "t", "s").await;
    let producer = client.producer("t").create().await.unwrap();
    let real = producer.send(Message::new("0")).await.unwrap().id.unwrap().position;
    for position in [Position { entry: 1, ..real }, Position { ledger: 0, entry: 0 }] {
        let refusal = consumer.ack_cumulative(MessageId::new(0, position, 0, 1)).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::InvalidArgument);
    }
    producer.send(Message::new("1")).await.unwrap();
    assert_eq!(
        numbers(&[consumer.receive().await.unwrap(), consumer.receive().await.unwrap()]),
        [0, 1]
    );
}

#[tokio::test]
async fn a_named_producer_can_resend_after_a_restart_of_either_side() {
    let mut cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let named = || client.producer("t").name("importer").batching(false).create();
    let numbered = |n: u64| Message::new(n.to_string()).with_sequence_id(n);
    let first = named().await.unwrap();
    assert_eq!(named().await.err().unwrap().kind(), ErrorKind::Busy);
    // Past the point where the marks are saved, so that the reload needs both them and a replay.
    receipts(send_numbered(&first, 0..2500).await).await;
    first.close().await.unwrap();

    cluster.kill(1);
    cluster.start(1).await;
    let second = named().await.unwrap();
    assert_eq!(second.last_sequence_id_at_creation(), Some(2499));
    assert_eq!(second.send(numbered(2499)).await.unwrap().id, None);
    assert!(second.send(numbered(2500)).await.unwrap().id.is_some());
    assert_eq!(numbers(&drain(&client, "t", "s").await), Vec::from_iter(0..2501));
}

#[tokio::test]
async fn a_producer_waits_at_its_memory_limit() {
    let cluster = nodes(1).start().await;
    let client = Client::builder(&cluster.urls()).memory_limit(100_000).connect().await.unwrap();
    let producer = client.producer("t").create().await.unwrap();
    cluster.pause(1);
    let enqueue = || producer.enqueue(Message::new(vec![0; 9000]));
    let accepted: Vec<_> =
        (0..100).map_while(|_| enqueue().now_or_never()).map(Result::unwrap).collect();
    assert_eq!(accepted.len(), 10);
    cluster.resume(1);
    in_time("room", enqueue()).await.unwrap().await.unwrap();
    producer.send(Message::new(vec![0; 200_000])).await.expect("one message may be over the limit");
}

#[tokio::test]
async fn a_consumer_is_sent_no_more_than_its_prefetch() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let consumer = client.consumer("t", "s").start_at(Place::Earliest).prefetch(10, 1 << 20);
    let mut consumer = consumer.subscribe().await.unwrap();
    let producer = client.producer("t").batching(false).create().await.unwrap();
    receipts(send_numbered(&producer, 0..100).await).await;
    let sent_out = async || cluster.metric(1, "geminga_messages_out_total").await;
    for (taken, allowed) in [(0, 10.0), (5, 15.0)] {
        for _ in 0..taken {
            consumer.receive().await.unwrap();
        }
        eventually("the allowance to be used", async || {
            (sent_out().await >= allowed).then_some(())
        })
        .await;
        producer
            .send(Message::new("a round trip, in which more could have been sent"))
            .await
            .unwrap();
        assert_eq!(sent_out().await, allowed);
    }
}

#[tokio::test]
async fn a_message_that_the_owner_refuses_fails_alone() {
    let mut cluster = nodes(1).start().await;
    let client = Client::builder(&cluster.urls())
        .operation_timeout(Duration::from_secs(60))
        .connect()
        .await
        .unwrap();
    let producer = client.producer("t").batching(false).create().await.unwrap();
    cluster.kill(1);
    cluster.set("broker.max_message_size=100");
    let before = send_numbered(&producer, 0..3).await;
    let large = producer.enqueue(Message::new(vec![0; 101])).await.unwrap();
    let after = send_numbered(&producer, 3..6).await;
    cluster.start(1).await;
    assert_eq!(large.await.unwrap_err().kind(), ErrorKind::MessageTooLarge);
    let sent = receipts(before.into_iter().chain(after).collect()).await;
    assert_stored_once(&sent, &drain(&client, "t", "s").await);
}
