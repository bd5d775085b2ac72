//! The broker treats a chunked message as one unit.

use std::time::Duration;

use geminga_client::admin::{Policies, QuotaAction, Scope};
use geminga_client::{ErrorKind, Place, Received, SubscriptionType};
use geminga_proto::entry::Entry;

use super::*;
use crate::{nodes, publish, receipts, retain_for, take, until_closed};

fn payloads(messages: &[Received]) -> Vec<Bytes> {
    messages.iter().map(|it| it.message.payload.clone()).collect()
}

async fn first_stored(admin: &Admin, topic: &str) -> Option<u64> {
    admin.topic(topic).await.unwrap().segments[0].ledgers.first().map(|ledger| ledger.id)
}

#[tokio::test(flavor = "multi_thread")]
async fn small_messages_batch_and_large_ones_chunk_in_order_and_count_once() {
    let cluster = nodes(1).set("maxMessageSize=1000").start().await;
    let client = cluster.client().await;
    let (admin, producer) = (client.admin(), chunking(&client, "t").await);
    let sent =
        Vec::from_iter((0..100).map(|seed| noise(seed, if seed % 10 == 5 { 4500 } else { 10 })));
    let mut pending = Vec::new();
    for payload in &sent {
        pending.push(producer.enqueue(Message::new(payload.clone())).await.unwrap());
    }
    let ids = Vec::from_iter(receipts(pending).await.iter().map(|receipt| receipt.id.unwrap()));
    assert!(ids.iter().any(|id| id.batch_size > 1));

    let mut consumer = client
        .consumer("t", "s")
        .start_at(Place::Earliest)
        .prefetch(2, 100)
        .subscribe()
        .await
        .unwrap();
    let received = take(&mut consumer, 100).await;
    assert!(payloads(&received) == sent && received.iter().map(|it| it.id).eq(ids.iter().copied()));
    assert_eq!(
        (backlog(&admin, "t", "s").await, admin.stats("t").await.unwrap().msg_in_counter),
        (100, 100)
    );
    for index in [15, 16, 35, 99] {
        consumer.ack(ids[index]).await.unwrap();
    }
    assert_eq!(backlog(&admin, "t", "s").await, 96);
    assert_eq!(admin.peek("t", "s", 6).await.unwrap().message.payload, sent[5]);
    consumer.seek(Place::Id(ids[45])).await.unwrap();
    assert_eq!(payloads(&take(&mut consumer, 2).await), sent[45..47]);

    let refusal = client
        .producer("t")
        .create()
        .await
        .unwrap()
        .send(Message::new(vec![0; 1001]))
        .await
        .unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::MessageTooLarge);
    assert!(
        ["1000", "broker.max_message_size", "chunking_enabled"]
            .iter()
            .all(|it| refusal.to_string().contains(it)),
        "{refusal}"
    );
    let volatile = chunking(&client, "non-persistent://public/default/v").await;
    assert_eq!(
        volatile.send(Message::new(sent[5].clone())).await.unwrap_err().kind(),
        ErrorKind::Unsupported
    );
    let mut modest = client
        .reader("t")
        .start_at(Place::Id(ids[5]))
        .max_assembled_bytes(4000)
        .subscribe()
        .await
        .unwrap();
    assert_eq!(
        in_time("a refusal", modest.receive()).await.unwrap_err().kind(),
        ErrorKind::MessageTooLarge
    );
    assert_eq!(payloads(&take(&mut modest, 1).await), sent[6..7]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_nack_brings_the_whole_message_back_and_then_to_the_dead_letters_on_every_type() {
    use SubscriptionType::*;
    let cluster = nodes(1).set("maxMessageSize=100").start().await;
    let client = cluster.client().await;
    let sent = [noise(0, 300), noise(1, 300)];
    interleave(&cluster, "t", &sent).await;
    for kind in [Exclusive, Failover, Shared, KeyShared] {
        let name = format!("{kind:?}");
        let builder = client.consumer("t", &name).subscription_type(kind).start_at(Place::Earliest);
        let mut consumer =
            builder.nack_delay(Duration::ZERO).dead_letter(1, None).subscribe().await.unwrap();
        let first = take(&mut consumer, 2).await;
        consumer.ack(first[1].id);
        consumer.nack(first[0].id).unwrap();
        let again = take(&mut consumer, 1).await.remove(0);
        assert_eq!(
            (again.id, &again.message.payload, again.redelivery_count),
            (first[0].id, &sent[0], 1)
        );
        consumer.nack(again.id).unwrap();
        let mut dead = subscribe(&client, &format!("t-{name}-DLQ"), "s").await;
        assert_eq!(payloads(&take(&mut dead, 1).await), sent[..1]);
        until_no_backlog(&client.admin(), "t", &name).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_open_message_is_invisible_and_blocks_nothing_but_outlasts_acks_ttl_and_a_crash() {
    let mut cluster = nodes(1).set("ledger.max_entries=2").set("retention.seconds=0").start().await;
    let client = cluster.client().await;
    let (admin, payload) = (client.admin(), noise(0, 300));
    let mut consumer = subscribe(&client, "t", "s").await;
    admin.create_subscription("t", "expiring", Place::Earliest).await.unwrap();
    publish(&client, "t", 0..2, false).await;
    let oldest = first_stored(&admin, "t").await;
    let sender = async |cluster: &Cluster| {
        ChunkSender::new(cluster, "t", "p", Message::new(payload.clone()), 100).await
    };
    let mut first = sender(&cluster).await;
    first.send(0).await;
    let last_id = publish(&client, "t", 2..8, false).await[5];
    first.send(1).await;
    let received = take(&mut consumer, 8).await;
    consumer.ack_cumulative(last_id).await.unwrap();
    let stats = admin.stats("t").await.unwrap();
    assert_eq!(
        (stats.subscriptions["s"].msg_backlog, stats.last_publish_time_stamp),
        (0, received[7].publish_time)
    );
    assert_eq!(consumer.last_message_ids().await.unwrap(), [last_id]);
    admin.set_policies(Scope::Topic("t"), Policies::default().with_ttl(1)).await.unwrap();
    eventually("the first ledger to go", async || {
        (first_stored(&admin, "t").await != oldest).then_some(())
    })
    .await;
    until_no_backlog(&admin, "t", "expiring").await;
    admin.set_policies(Scope::Topic("t"), Policies::default().with_ttl(0)).await.unwrap();

    cluster.kill(1);
    cluster.start(1).await;
    assert_eq!(admin.stats("t").await.unwrap().last_publish_time_stamp, received[7].publish_time);
    let mut second = sender(&cluster).await;
    second.send(1).await;
    second.send(2).await;
    assert_eq!(payloads(&take(&mut consumer, 1).await), std::slice::from_ref(&payload));
    let stats = admin.stats("t").await.unwrap();
    assert_eq!(
        (stats.subscriptions["expiring"].msg_backlog, stats.last_publish_time_stamp),
        (1, 4000)
    );
    assert!(stats.backlog_size > 300);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_abandoned_message_fences_its_producer_and_its_space_returns_even_when_closed() {
    let cluster =
        nodes(1).set("broker.chunk_expiry_seconds=3").set("retention.seconds=0").start().await;
    let admin = cluster.client().await.admin();
    let mut sender = ChunkSender::new(&cluster, "t", "p", Message::new(noise(0, 300)), 100).await;
    admin.create_subscription("t", "s", Place::Earliest).await.unwrap();
    sender.send(0).await;
    admin.unload_topic("t").await.unwrap();
    assert!(matches!(sender.connection.next().await, Some(Command::CloseProducer(_))));
    eventually("the space", async || first_stored(&admin, "t").await.is_none().then_some(())).await;
    until_closed(&admin, "t").await;
    assert_eq!(cluster.total("geminga_sweeper_visits_total").await, 1.0);

    assert!(matches!(sender.attach().await, Command::ProducerSuccess(_)));
    assert!(matches!(sender.try_send(1).await, Command::CloseProducer(_)));
    assert!(
        matches!(sender.attach().await, Command::Failure(it) if it.error == pulsar::Code::ProducerFenced as i32)
    );
    assert_eq!(admin.stats("t").await.unwrap().last_publish_time_stamp, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_abandoned_message_fails_alone_in_the_sdk() {
    let cluster = nodes(1)
        .set("maxMessageSize=100")
        .set("broker.chunk_expiry_seconds=1")
        .set("listen.relay=true")
        .start()
        .await;
    let tap = GrpcTap::start(&cluster).await;
    let producer = chunking(&tap.client, "t").await;
    tap.trap.arm(Stall::Send(1));
    let doomed = producer.enqueue(Message::new(noise(0, 300))).await.unwrap();
    let next = producer.enqueue(Message::new(noise(1, 300))).await.unwrap();
    tap.trap.cut_after(tokio::time::sleep(Duration::from_secs(4))).await;
    assert_eq!(in_time("the refusal", doomed).await.unwrap_err().kind(), ErrorKind::Abandoned);
    next.await.unwrap();
    assert_eq!(payloads(&drain(&cluster.client().await, "t", "s").await), [noise(1, 300)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn retention_and_eviction_never_leave_half_a_message() {
    let cluster = nodes(1).set("ledger.max_entries=1").start().await;
    let client = cluster.client().await;
    let (admin, sent) = (client.admin(), [noise(0, 3000), noise(1, 3000)]);
    // a0 b0 a1 b1 a2 b2
    interleave(&cluster, "t", &sent).await;
    admin.create_subscription("t", "s", Place::Earliest).await.unwrap();
    let oldest = first_stored(&admin, "t").await;
    let size = admin.stats("t").await.unwrap().backlog_size;
    assert!(size > 6000);
    admin
        .set_policies(
            Scope::Topic("t"),
            Policies::default().with_backlog_bytes(size - 1, QuotaAction::EvictBacklog),
        )
        .await
        .unwrap();
    retain_for(&admin, "t", 0).await;
    eventually("a trim", async || (first_stored(&admin, "t").await != oldest).then_some(())).await;
    for _ in ["loaded", "reloaded"] {
        let mut reader = client.reader("t").start_at(Place::Earliest).subscribe().await.unwrap();
        assert_eq!(payloads(&take(&mut reader, 1).await), sent[1..]);
        assert_eq!(backlog(&admin, "t", "s").await, 1);
        admin.unload_topic("t").await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn compaction_keeps_or_drops_a_message_whole_even_one_that_was_open_during_a_run() {
    let cluster = nodes(1).set("maxMessageSize=100").set("ledger.max_entries=1").start().await;
    let client = cluster.client().await;
    let (admin, producer) = (client.admin(), chunking(&client, "t").await);
    let compact = async || in_time("compaction", heavy::compact(&admin, "t")).await;
    let keyed = |seed, key: &'static str| Message::new(noise(seed, 300)).with_key(key);
    let mut slow = ChunkSender::new(&cluster, "t", "slow", keyed(0, "a"), 100).await;
    slow.send(0).await;
    producer.send(keyed(1, "b")).await.unwrap();
    producer.send(keyed(2, "b")).await.unwrap();
    slow.send(1).await;
    compact().await;
    retain_for(&admin, "t", 0).await;
    slow.send(2).await;
    let expected = [("a".into(), noise(0, 300)), ("b".into(), noise(2, 300))].into();
    assert_eq!(client.table_view("t").await.unwrap().snapshot().unwrap(), expected);
    compact().await;
    eventually("the originals to go", async || {
        first_stored(&admin, "t").await.is_none().then_some(())
    })
    .await;
    admin.unload_topic("t").await.unwrap();
    let mut reader = client
        .reader("t")
        .start_at(Place::Earliest)
        .read_compacted(true)
        .subscribe()
        .await
        .unwrap();
    assert_eq!(payloads(&take(&mut reader, 2).await), [noise(2, 300), noise(0, 300)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn ids_never_go_back_and_an_ack_of_half_a_message_does_not_count() {
    let cluster = nodes(1).start().await;
    let admin = cluster.client().await.admin();
    interleave(&cluster, "t", &[noise(0, 300), noise(1, 300)]).await;
    for (kind, name) in [(0, "exclusive"), (1, "shared")] {
        let mut bare = Bare::connect(&cluster).await;
        let subscribe = pulsar::Subscribe {
            topic: "t".into(),
            subscription: name.into(),
            r#type: kind,
            initial_position: Some(1),
            ..Default::default()
        };
        bare.send(Command::Subscribe(subscribe)).await;
        assert!(matches!(bare.next().await, Some(Command::Success(_))));
        let mut ids = Vec::new();
        for (index, left) in [(0, 2), (1, 2), (2, 1), (0, 1), (1, 1), (2, 0)] {
            bare.send(Command::Flow(pulsar::Flow { consumer_id: 0, permits: 1 })).await;
            let Some(Frame { command: Command::Delivery(delivery), entry }) =
                bare.next_frame().await
            else {
                panic!()
            };
            assert_eq!(Entry::parse(entry).unwrap().chunk().unwrap().index, index);
            ids.push(delivery.message_id.entry);
            bare.send(Command::Ack(pulsar::Ack {
                message_ids: vec![delivery.message_id],
                request_id: Some(1),
                ..Default::default()
            }))
            .await;
            assert!(matches!(bare.next().await, Some(Command::AckResponse(_))));
            assert_eq!(backlog(&admin, "t", name).await, left, "{name} after {ids:?}");
        }
        assert_eq!(ids, if kind == 0 { [4, 4, 4, 5, 5, 5] } else { [0, 2, 4, 1, 3, 5] });
    }
}

#[tokio::test]
async fn the_chunks_of_an_open_message_mislead_neither_a_seek_by_time_nor_the_backlogs_size() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let mut slow = ChunkSender::new(&cluster, "t", "p", Message::new(noise(0, 10_000)), 1000).await;
    slow.send(0).await;
    publish(&client, "t", 0..1, false).await;
    for index in 1..9 {
        slow.send(index).await;
    }
    let mut consumer =
        client.consumer("t", "s").start_at(Place::PublishTime(5000)).subscribe().await.unwrap();
    assert_eq!(payloads(&take(&mut consumer, 1).await), ["0"]);
    assert!(client.admin().stats("t").await.unwrap().backlog_size < 1000);
}

#[tokio::test]
async fn a_chunk_out_of_turn_is_refused_and_ends_its_message() {
    let cluster = nodes(1).start().await;
    let mut sender = ChunkSender::new(&cluster, "t", "p", Message::new(noise(0, 300)), 100).await;
    sender.send(0).await;
    assert!(
        matches!(sender.try_send(2).await, Command::SendError(it) if it.message.contains("number 2 came where 1 was due"))
    );
    assert!(drain(&cluster.client().await, "t", "s").await.is_empty());
}
