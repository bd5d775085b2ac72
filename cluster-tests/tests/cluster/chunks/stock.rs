//! With the stock Python client.

use geminga_client::SubscriptionType;
use geminga_proto::entry::Entry;

use super::*;
use crate::{nodes, take};

#[tokio::test(flavor = "multi_thread")]
async fn messages_around_the_limit_round_trip_under_every_codec() {
    const LIMIT: usize = 1_024_000;
    let cluster = nodes(3).set(&format!("maxMessageSize={LIMIT}")).start().await;
    let client = cluster.client().await;
    let mut payloads =
        Vec::from([LIMIT - 1, LIMIT, LIMIT + 1, 10_000_000].map(|size| noise(size as u64, size)));
    // Compression halves the first, and makes the second fit in one entry.
    payloads.push(
        noise(0, 5_000_000)
            .chunks(100)
            .flat_map(|piece| [piece, piece])
            .collect::<Vec<_>>()
            .concat()
            .into(),
    );
    payloads.push(vec![0; 10_000_000].into());
    let stock = Stock::new(&cluster, &payloads);
    for (codec, stock_name) in
        Compression::ALL.into_iter().zip(["NONE", "LZ4", "ZLib", "ZSTD", "SNAPPY"])
    {
        let (there, back) = (format!("there-{stock_name}"), format!("back-{stock_name}"));
        let producer = client
            .producer(&there)
            .chunking_enabled(true)
            .compression(codec)
            .create()
            .await
            .unwrap();
        let mut consumer = stock.consume(&there, "s", "Exclusive", "individual");
        for (number, payload) in payloads.iter().enumerate() {
            producer.send(Message::new(payload.clone())).await.unwrap();
            assert_eq!(consumer.next().await, Some(number), "{codec:?}");
        }
        until_no_backlog(&client.admin(), &there, "s").await;

        stock.produce(&back, stock_name).await;
        let received = take(&mut subscribe(&client, &back, "s").await, payloads.len()).await;
        assert!(received.iter().map(|it| &it.message.payload).eq(&payloads), "{codec:?}");
    }
}

#[derive(PartialEq)]
enum Break {
    Restart,
    Cut,
}

async fn twenty_interleaved_messages_survive(how: Break, acks: &str) {
    let cluster = nodes(1).proxied().start().await;
    let (admin, tap) = (cluster.client().await.admin(), PulsarTap::start(&cluster).await);
    let payloads = Vec::from_iter((0..21).map(|seed| noise(seed, 300)));
    let stock = Stock::new(&cluster, &payloads);
    interleave(&cluster, "t", &payloads[..20]).await;
    // The client never repeats a cumulative ack that it made while cut off, so one message must
    // come after the last cut.
    chunking(&cluster.client().await, "t")
        .await
        .send(Message::new(payloads[20].clone()))
        .await
        .unwrap();
    for chunk in 0..60 {
        let kind = if acks == "individual" && chunk % 2 == 1 { "Shared" } else { "Failover" };
        let subscription = chunk.to_string();
        let start = || stock.consume("t", &subscription, kind, acks);
        tap.trap.arm(Stall::Delivery(chunk));
        let (mut consumer, mut seen) = (Some(start()), BTreeSet::new());
        let restart = async {
            if let Some(old) = consumer.take_if(|_| how == Break::Restart) {
                seen = old.kill().await;
            }
        };
        tap.trap.cut_after(restart).await;
        let mut consumer = consumer.unwrap_or_else(start);
        consumer.fill(&mut seen, 21).await;
        until_no_backlog(&admin, "t", &subscription).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_restarted_after_each_chunk_in_turn_gets_all_with_individual_acks() {
    twenty_interleaved_messages_survive(Break::Restart, "individual").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_restarted_after_each_chunk_in_turn_gets_all_with_cumulative_acks() {
    twenty_interleaved_messages_survive(Break::Restart, "cumulative").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_cut_off_after_each_chunk_in_turn_gets_all_with_individual_acks() {
    twenty_interleaved_messages_survive(Break::Cut, "individual").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_cut_off_after_each_chunk_in_turn_gets_all_with_cumulative_acks() {
    twenty_interleaved_messages_survive(Break::Cut, "cumulative").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_subscription_type_gets_interleaved_messages_once_and_in_order() {
    let cluster = nodes(1).start().await;
    let payloads = Vec::from_iter((0..20).map(|seed| noise(seed, 300)));
    let stock = Stock::new(&cluster, &payloads);
    interleave(&cluster, "t", &payloads).await;
    for kind in ["Exclusive", "Failover", "Shared", "KeyShared"] {
        let mut consumer = stock.consume("t", kind, kind, "individual");
        for number in 0..20 {
            assert_eq!(consumer.next().await, Some(number), "{kind}");
        }
        until_no_backlog(&cluster.client().await.admin(), "t", kind).await;
        assert_eq!(consumer.kill().await, [].into());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_that_wait_in_the_client_for_longer_than_its_ack_timeout_come_once() {
    let cluster = nodes(1).start().await;
    let payloads = Vec::from_iter((0..4).map(|seed| noise(seed, 300)));
    let stock = Stock::new(&cluster, &payloads);
    interleave(&cluster, "t", &payloads[..3]).await;
    let mut consumers = ["Shared", "Exclusive"].map(|kind| stock.consume("t", kind, kind, "late"));
    for number in 0..4 {
        if number == 3 {
            let producer = chunking(&cluster.client().await, "t").await;
            producer.send(Message::new(payloads[3].clone())).await.unwrap();
        }
        for consumer in &mut consumers {
            assert_eq!(consumer.next().await, Some(number));
        }
    }
}

/// The C++ client acks chunks that it cannot use, and those of a message that it gives up on.
#[tokio::test(flavor = "multi_thread")]
async fn a_cpp_client_that_acks_all_but_last_chunks_loses_no_message() {
    let cluster = nodes(1).start().await;
    interleave(&cluster, "t", &[noise(0, 300), noise(1, 300)]).await;
    let admin = cluster.client().await.admin();
    for kind in [SubscriptionType::Shared, SubscriptionType::Exclusive] {
        let (mut client, subscription) = (Bare::open(&cluster).await, format!("{kind:?}"));
        let connect = pulsar::Connect {
            client_version: "Pulsar-CPP-v4.0.0-pre".into(),
            protocol_version: Some(20),
            ..Default::default()
        };
        let subscribe = pulsar::Subscribe {
            topic: "t".into(),
            subscription: subscription.clone(),
            r#type: kind as i32,
            initial_position: Some(1),
            ..Default::default()
        };
        for request in [Command::Connect(connect), Command::Subscribe(subscribe)] {
            client.send(request).await;
            client.next().await.unwrap();
        }
        client.send(Command::Flow(pulsar::Flow { consumer_id: 0, permits: 100 })).await;
        let (mut message_ids, mut whole) = (Vec::new(), 0);
        while whole < 2 {
            let Frame { command, entry } = client.next_frame().await.unwrap();
            let Command::Delivery(delivery) = command else { continue };
            match Entry::parse(entry).is_ok_and(|chunk| chunk.completes_message()) {
                true => whole += 1,
                false => message_ids.push(delivery.message_id),
            }
        }
        let ack = pulsar::Ack { message_ids, request_id: Some(1), ..Default::default() };
        client.send(Command::Ack(ack)).await;
        assert!(matches!(client.next().await, Some(Command::AckResponse(_))));
        assert_eq!(backlog(&admin, "t", &subscription).await, 2, "{kind:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn skipping_a_chunked_message_does_not_stop_a_shared_subscription() {
    let cluster = nodes(1).set("maxMessageSize=1000").start().await;
    let client = cluster.client().await;
    let (admin, producer) = (client.admin(), chunking(&client, "t").await);
    let payloads =
        Vec::from_iter((0..11).map(|seed| noise(seed, if seed == 0 { 3000 } else { 10 })));
    admin.create_subscription("t", "s", geminga_client::Place::Earliest).await.unwrap();
    for payload in &payloads {
        producer.send(Message::new(payload.clone())).await.unwrap();
    }
    admin.skip("t", "s", Some(1)).await.unwrap();
    admin.unload_topic("t").await.unwrap();
    assert_eq!(backlog(&admin, "t", "s").await, 10);
    let mut consumer = Stock::new(&cluster, &payloads).consume("t", "s", "Shared", "individual");
    let mut seen = BTreeSet::new();
    consumer.fill(&mut seen, 10).await;
    assert_eq!(seen, (1..11).collect());
    until_no_backlog(&admin, "t", "s").await;
}
