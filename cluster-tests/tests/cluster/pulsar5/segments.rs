//! Attachments to single segments, through seals and migration.

use geminga_client::ErrorKind;
use geminga_proto::pulsar::Code;

use super::*;
use crate::{backlog, publish, retain_for};

const WHOLE: &str = "0000-ffff-0";

async fn last_id(bare: &mut Bare, consumer_id: u64) -> pulsar::MessageIdData {
    match bare
        .ask(Command::GetLastMessageId(pulsar::GetLastMessageId { consumer_id, request_id: 0 }))
        .await
    {
        Command::LastMessageId(it) => it.last,
        other => panic!("{other:?}"),
    }
}

async fn attach_reader(bare: &mut Bare, topic: &str, consumer_id: u64) {
    let (durable, name) = (Some(false), format!("reader-{consumer_id}"));
    let request = pulsar::Subscribe {
        durable,
        consumer_id,
        subscription: name,
        ..subscription(topic, EXCLUSIVE)
    };
    assert_eq!(code_of(bare.ask(Command::Subscribe(request)).await), None);
}

#[tokio::test]
async fn a_segment_is_found_only_by_its_own_name_and_is_never_created() {
    let cluster =
        nodes(1).set("retention.seconds=0").set("broker.producer_expiry_seconds=1").start().await;
    let (admin, mut bare) = (cluster.client().await.admin(), connect(&cluster, 1).await);
    let mut code = async |name: &str| code_of(bare.ask(Command::Producer(producer(name))).await);
    assert_eq!(code(&segment(WHOLE)).await, Some(Code::TopicNotFound as i32));
    admin.create_scalable_topic("t", 1).await.unwrap();
    admin.split_segment("t", 0).await.unwrap();
    eventually("pruning", async || admin.scalable_layout("t").await.unwrap().segment(0).err())
        .await;
    for (address, refusal) in [
        (WHOLE, Code::TopicNotFound),
        ("0000-ffff-1", Code::TopicNotFound),
        ("0000-7fff-3", Code::TopicNotFound),
        ("0-7fff-1", Code::NotAllowed),
    ] {
        assert_eq!(code(&segment(address)).await, Some(refusal as i32), "{address}");
    }
    assert_eq!(code(&segment("0000-7fff-1")).await, None);
    let request =
        pulsar::PartitionedMetadata { topic: segment("8000-ffff-2"), ..Default::default() };
    let answer = bare.ask(Command::PartitionedMetadata(request)).await;
    assert!(matches!(answer, Command::PartitionedMetadataResponse(it) if it.partitions == Some(0)));
}

#[tokio::test(flavor = "multi_thread")]
async fn at_a_seal_exactly_the_stored_sends_are_receipted_before_the_close() {
    let cluster = nodes(1).start().await;
    let admin = cluster.client().await.admin();
    // In the second round the client has heard of the split first, and closes the producer itself.
    for closes_first in [false, true] {
        admin.create_scalable_topic("t", 1).await.unwrap();
        admin.create_subscription("t", "s", Place::Earliest).await.unwrap();
        let mut bare = connect(&cluster, 1).await;
        assert_eq!(code_of(bare.ask(Command::Producer(producer(&segment(WHOLE)))).await), None);
        let sends = async {
            for number in 0..2000 {
                bare.send(send(number..number + 1)).await;
            }
            if closes_first {
                bare.send(Command::CloseProducer(pulsar::Close::default())).await;
            }
        };
        tokio::join!(sends, admin.split_segment("t", 0)).1.unwrap();
        let mut receipted = 0;
        while let Some(Command::SendReceipt(receipt)) = bare.next().await {
            assert_eq!(
                (receipt.sequence_id, receipt.message_id.unwrap().partition),
                (receipted, None)
            );
            receipted += 1;
        }
        assert_eq!(backlog(&admin, "t", "s").await, receipted);
        let again =
            connect(&cluster, 1).await.ask(Command::Producer(producer(&segment(WHOLE)))).await;
        assert_eq!(code_of(again), Some(Code::TopicTerminated as i32));
        admin.delete_topic("t", true).await.unwrap();
    }
}

#[tokio::test]
async fn a_producer_that_has_not_sent_hears_of_the_seal_only_when_it_does() {
    let cluster = nodes(1).start().await;
    let admin = cluster.client().await.admin();
    admin.create_scalable_topic("t", 1).await.unwrap();
    let (mut sender, mut closer) = (connect(&cluster, 1).await, connect(&cluster, 1).await);
    for (bare, name) in [(&mut sender, "p"), (&mut closer, "q")] {
        let request =
            pulsar::Producer { producer_name: Some(name.into()), ..producer(&segment(WHOLE)) };
        assert_eq!(code_of(bare.ask(Command::Producer(request)).await), None);
    }
    admin.split_segment("t", 0).await.unwrap();
    tokio::join!(assert_quiet(&mut sender), assert_quiet(&mut closer));

    let refusal = sender.ask(send(0..1)).await;
    let Command::SendError(refusal) = refusal else { panic!("{refusal:?}") };
    assert_eq!(refusal.error, Code::TopicTerminated as i32);
    let closed = closer.ask(Command::CloseProducer(Default::default())).await;
    assert!(matches!(closed, Command::Success(_)), "{closed:?}");
}

/// Returns once a split has been committed, but the paused owner has not sealed the parent.
async fn split_behind_the_back_of(cluster: &Cluster, owner: NodeId) {
    let other = cluster.client_via(cluster.others(owner)[0]).await.admin();
    cluster.pause(owner);
    let committed = eventually("the split", async || {
        other.scalable_layout("t").await.ok().filter(|it| it.epoch == 1)
    });
    tokio::select! {
        _ = committed => {}
        Err(error) = other.split_segment("t", 0) => panic!("{error}"),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_owner_that_dies_between_the_commit_and_the_seal_loses_nothing() {
    let mut cluster = nodes(3).start().await;
    let client = cluster.client().await;
    client.admin().create_scalable_topic("t", 1).await.unwrap();
    client.admin().create_subscription("t", "s", Place::Earliest).await.unwrap();
    let owner = cluster.owner("t-partition-0").await;
    let mut bare = connect(&cluster, owner).await;
    assert_eq!(code_of(bare.ask(Command::Producer(producer(&segment(WHOLE)))).await), None);
    assert!(matches!(bare.ask(send(0..5)).await, Command::SendReceipt(_)));

    split_behind_the_back_of(&cluster, owner).await;
    cluster.kill(owner);
    let survivors = cluster.others(owner);
    eventually("the refusal that says to go on", async || {
        let mut codes = Vec::new();
        for node in survivors {
            let answer = connect(&cluster, node)
                .await
                .ask(Command::Producer(producer(&segment(WHOLE))))
                .await;
            codes.push(code_of(answer).expect("a sealed segment admits no producer"));
        }
        codes.contains(&(Code::TopicTerminated as i32)).then_some(())
    })
    .await;
    assert_eq!(backlog(&client.admin(), "t", "s").await, 5);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_owner_that_lags_gives_a_last_message_id_only_once_it_is_final() {
    let cluster = nodes(3).set("cluster.session_timeout_seconds=60").start().await;
    let client = cluster.client().await;
    client.admin().create_scalable_topic("t", 1).await.unwrap();
    client.admin().create_subscription("t", "s", Place::Earliest).await.unwrap();
    let owner = cluster.owner("t-partition-0").await;
    let (mut writer, mut reader) = (connect(&cluster, owner).await, connect(&cluster, owner).await);
    assert_eq!(code_of(writer.ask(Command::Producer(producer(&segment(WHOLE)))).await), None);
    attach_reader(&mut reader, &segment(WHOLE), 0).await;

    split_behind_the_back_of(&cluster, owner).await;
    reader.send(Command::GetLastMessageId(Default::default())).await;
    for number in 0..100 {
        writer.send(send(number..number + 1)).await;
    }
    cluster.resume(owner);
    let Some(Command::LastMessageId(answer)) = reader.next().await else { panic!("no answer") };
    let mut last_stored = u64::MAX;
    while let Some(Command::SendReceipt(receipt)) = writer.next().await {
        last_stored = receipt.message_id.unwrap().entry;
    }
    assert_eq!(answer.last.entry, last_stored);
}

#[tokio::test]
async fn the_last_message_id_names_what_a_reader_gets_last_and_no_partition() {
    let cluster = nodes(1).set("broker.max_message_size=2048").start().await;
    let (client, mut bare) = (cluster.client().await, connect(&cluster, 1).await);
    let admin = client.admin();
    admin.create_scalable_topic("t", 1).await.unwrap();
    for (id, buckets) in [(0, 1), (1, 2), (2, 1)] {
        let producer = client.producer("t").chunking_enabled(true).create().await.unwrap();
        match id {
            1 => drop(publish(&client, "t", 0..3, true).await),
            2 => drop(producer.send(Message::new(vec![7; 5000])).await.unwrap()),
            _ => {}
        }
        producer.close().await.unwrap();
        admin.rebucket_segment("t", id, buckets).await.unwrap();
    }
    let expected = last_ids(&client, "t").await;
    for id in 0..3 {
        attach_reader(&mut bare, &segment(&format!("0000-ffff-{id}")), id).await;
        let last = last_id(&mut bare, id).await;
        let stored = expected.iter().find(|it| it.segment == id);
        assert_eq!(
            (last.entry, last.partition),
            (stored.map_or(u64::MAX, |it| it.position.entry), None)
        );
        assert_eq!(
            last.batch_index,
            stored.filter(|it| it.batch_size > 1).map(|it| it.batch_index as i32)
        );
    }

    let close = |id| Command::CloseConsumer(pulsar::Close { id, request_id: 0 });
    for id in 0..3 {
        assert_eq!(code_of(bare.ask(close(id)).await), None);
    }
    retain_for(&admin, "t", 0).await;
    eventually("the trim", async || last_ids(&client, "t").await.is_empty().then_some(())).await;
    attach_reader(&mut bare, &segment("0000-ffff-2"), 9).await;
    assert_eq!(last_id(&mut bare, 9).await.entry, u64::MAX);
}

#[tokio::test]
async fn a_queue_hears_of_a_sealed_segments_end_after_its_last_ack_if_its_client_can_take_that() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    client.admin().create_scalable_topic("t", 1).await.unwrap();
    publish(&client, "t", 0..1, false).await;
    client.admin().split_segment("t", 0).await.unwrap();
    for (version, is_told) in [("Pulsar-Rust-v0.1.0", true), ("Pulsar-CPP-v4.2.0", false)] {
        let mut bare = Bare::connect_to(&cluster, 1, version).await.0;
        let request = pulsar::Subscribe {
            subscription: version.into(),
            ..subscription(&segment(WHOLE), SHARED)
        };
        attach(&mut bare, request).await;
        let message_ids = vec![delivery(&mut bare).await.0.message_id];
        bare.send(Command::Redeliver(pulsar::Redeliver { message_ids, ..Default::default() }))
            .await;
        let (again, _) = delivery(&mut bare).await;
        assert_eq!((again.redelivery_count, again.message_id.partition), (Some(1), None));
        assert_quiet(&mut bare).await;

        ack(&mut bare, &again).await;
        eventually("the ack", async || {
            (backlog(&client.admin(), "t", version).await == 0).then_some(())
        })
        .await;
        match is_told {
            true => assert!(matches!(bare.next().await, Some(Command::EndOfTopic(_)))),
            false => assert_quiet(&mut bare).await,
        }
    }
}

#[tokio::test]
async fn the_first_subscribe_starts_the_subscription_on_every_segment_at_its_place() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    admin.create_scalable_topic("t", 1).await.unwrap();
    publish(&client, "t", 0..10, false).await;
    let mut member = connect(&cluster, 1).await;
    super::groups::join(&mut member, "a", 0).await;
    assert!(admin.stats("t").await.unwrap().subscriptions.is_empty());
    admin.split_segment("t", 0).await.unwrap();
    publish(&client, "t", 10..20, false).await;

    let mut expected = Vec::new();
    for (name, kind, position, owed) in
        [("s", EXCLUSIVE, 0, 0), ("b", EXCLUSIVE, 1, 20), ("c", SHARED, 0, 0), ("d", SHARED, 1, 20)]
    {
        let mut bare = connect(&cluster, 1).await;
        let request = subscription(&segment("0000-7fff-1"), kind);
        let request = pulsar::Subscribe {
            subscription: name.into(),
            initial_position: Some(position),
            ..request
        };
        assert_eq!(code_of(bare.ask(Command::Subscribe(request)).await), None);
        expected.push((name, owed + 20));
    }
    // The later ones are owed too, though nobody is attached when their segments are made.
    publish(&client, "t", 20..30, false).await;
    admin.split_segment("t", 2).await.unwrap();
    publish(&client, "t", 30..40, false).await;
    for (name, owed) in expected {
        assert_eq!(backlog(&admin, "t", name).await, owed, "{name}");
    }
}

#[tokio::test]
async fn only_marked_clients_let_a_migration_pass_and_keep_their_names_after_it() {
    let cluster = nodes(1).start().await;
    let admin = cluster.client().await.admin();
    for (topic, name, partitions) in [("a", "a", 0), ("b", "b-partition-1", 2)] {
        admin.create_partitioned_topic(topic, partitions).await.unwrap();
        let (mut writer, mut reader) = (connect(&cluster, 1).await, connect(&cluster, 1).await);
        let marked_producer =
            || Command::Producer(pulsar::Producer { metadata: marker(), ..producer(name) });
        let marked_consumer =
            || pulsar::Subscribe { metadata: marker(), ..subscription(name, SHARED) };
        assert_eq!(code_of(writer.ask(marked_producer()).await), None);
        attach(&mut reader, marked_consumer()).await;
        writer.ask(send(0..1)).await;
        let (first, _) = delivery(&mut reader).await;

        let mut unmarked = connect(&cluster, 1).await;
        attach_reader(&mut unmarked, name, 0).await;
        assert_eq!(
            admin.migrate_to_scalable(topic, false).await.unwrap_err().kind(),
            ErrorKind::Busy
        );
        unmarked.ask(Command::CloseConsumer(Default::default())).await;
        admin.migrate_to_scalable(topic, false).await.unwrap();

        let Some(Command::SendError(end)) = writer.next().await else { panic!("no end") };
        assert_eq!(end.error, Code::TopicTerminated as i32);
        assert_eq!(
            code_of(writer.ask(marked_producer()).await),
            Some(Code::TopicTerminated as i32)
        );
        assert_quiet(&mut reader).await;
        reader.ask(Command::CloseConsumer(Default::default())).await;
        attach(&mut reader, marked_consumer()).await;
        assert_eq!(delivery(&mut reader).await.0.message_id, first.message_id);
        let refused = unmarked.ask(Command::Subscribe(subscription(name, SHARED))).await;
        assert!(
            matches!(refused, Command::Failure(it) if it.message.starts_with("TopicMigrated:"))
        );
        assert!(
            layout_of(&mut writer, topic)
                .await
                .segments
                .iter()
                .all(|it| it.partition_name.is_none())
        );
    }
}
