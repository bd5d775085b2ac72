//! Stream consumers, queue consumers and checkpoint readers, and a topic's upkeep.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use geminga_client::admin::{Policies, Scope};
use geminga_client::{Checkpoint, ErrorKind};
use geminga_proto::v1::messaging_client::MessagingClient;
use geminga_proto::v1::{self, subscribe_request, subscribe_response};

use super::*;
use crate::retain_for;

/// The name of each segment's consumer, or "-".
async fn holders(admin: &Admin) -> String {
    let segments: BTreeMap<_, _> = admin.partitioned_stats("t").await.unwrap().partitions;
    let holder =
        |stats: &geminga_client::admin::TopicStats| match &stats.subscriptions["s"].consumers[..] {
            [] => "-".to_owned(),
            [only] => only.consumer_name.clone(),
            several => panic!("{several:?} share a segment"),
        };
    segments.values().map(holder).collect()
}

async fn until_held_by(admin: &Admin, expected: &str) {
    eventually(expected, async || (holders(admin).await == expected).then_some(())).await
}

#[tokio::test(flavor = "multi_thread")]
async fn stream_consumers_keep_their_shares_through_the_grace_period_and_every_nodes_death() {
    let mut cluster = nodes(3).set("scalable_topics.consumer_grace_seconds=6").start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    admin.create_scalable_topic("t", 4).await.unwrap();
    let join = |client: &Client, name| {
        client.consumer("t", "s").subscription_type(SubscriptionType::Stream).name(name).subscribe()
    };
    let a = join(&client, "a").await.unwrap();
    until_held_by(&admin, "aaaa").await;
    // On a runtime of its own, so that it can vanish without a goodbye.
    let crashing = async |urls: String| {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let consumer = runtime
            .spawn(async move { join(&Client::connect(&urls).await.unwrap(), "b").await.unwrap() });
        (consumer.await.unwrap(), runtime)
    };
    let (_b, runtime) = crashing(cluster.urls()).await;
    until_held_by(&admin, "aabb").await;
    assert_eq!(join(&client, "b").await.err().unwrap().kind(), ErrorKind::Busy);
    for node in cluster.nodes() {
        cluster.kill(node);
        cluster.start(node).await;
        until_held_by(&admin, "aabb").await;
    }

    runtime.shutdown_background();
    until_held_by(&admin, "aa--").await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(holders(&admin).await, "aa--");
    let (_b, runtime) = crashing(cluster.urls()).await;
    until_held_by(&admin, "aabb").await;
    runtime.shutdown_background();
    until_held_by(&admin, "aaaa").await;

    let _c = join(&client, "c").await.unwrap();
    until_held_by(&admin, "aacc").await;
    a.close().await.unwrap();
    until_held_by(&admin, "cccc").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn only_ordered_subscriptions_wait_for_a_parent_and_a_seek_makes_them_wait_again() {
    let cluster = nodes(3).start().await;
    let client = cluster.client().await;
    let producer = client.producer("topic://public/default/t").create().await.unwrap();
    send_rounds(&producer, 10, 0..1).await;
    client.admin().split_segment("t", 0).await.unwrap();
    send_rounds(&producer, 10, 1..2).await;
    assert_eq!(
        take(&mut consumer(&client, "t", "queue", SubscriptionType::Shared).await, 20).await.len(),
        20
    );

    let mut ordered = consumer(&client, "t", "s", SubscriptionType::Failover).await;
    for _ in ["at first", "after a seek"] {
        let parents = take(&mut ordered, 10).await;
        assert!(parents.iter().all(|it| it.id.segment == 0));
        assert!(tokio::time::timeout(Duration::from_millis(500), ordered.receive()).await.is_err());
        ordered.ack_cumulative(parents[9].id);
        assert_in_order(&take_and_ack(&mut ordered, 10).await, 1);
        ordered.seek(Place::Earliest).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_checkpoint_resumes_anywhere_across_migration_splits_and_merges() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    admin.create_partitioned_topic("t", 2).await.unwrap();
    let producer = client.producer("t").create().await.unwrap();
    producer.send(keyed(99, 0)).await.unwrap();
    let mut checkpoint =
        client.reader("t").subscribe().await.unwrap().checkpoint().unwrap().to_bytes();
    for stage in 0..4 {
        let mut pending = Vec::new();
        for (key, number) in
            (0..8).flat_map(|key| (stage * 5..stage * 5 + 5).map(move |number| (key, number)))
        {
            pending.push(producer.enqueue(keyed(key, number)).await.unwrap());
        }
        receipts(pending).await;
        match stage {
            0 => admin.migrate_to_scalable("t", false).await,
            1 => admin.split_segment("t", 2).await,
            2 => admin.merge_segments("t", 5, 3).await,
            _ => admin.split_segment("t", 6).await,
        }
        .unwrap();
    }
    let mut messages = Vec::new();
    while messages.len() < 154 {
        let mut reader = client
            .reader("t")
            .start_at_checkpoint(Checkpoint::from_bytes(&checkpoint).unwrap())
            .subscribe()
            .await
            .unwrap();
        messages.extend(take(&mut reader, 7).await);
        checkpoint = reader.checkpoint().unwrap().to_bytes();
    }
    assert_in_order(&messages, 0);
    assert!(
        messages.iter().any(|it| it.id.batch_size > 1) && messages.iter().all(|it| parse(it).0 < 8)
    );
    assert!(
        client
            .reader("other")
            .start_at_checkpoint(Checkpoint::from_bytes(&checkpoint).unwrap())
            .subscribe()
            .await
            .is_err()
    );

    // The same through the Messaging service, for the last six.
    let mut stub = MessagingClient::connect(format!("http://{}", cluster.url(1))).await.unwrap();
    for _ in 0..6 {
        let subscription = Some(v1::SubscriptionOptions { temporary: true, ..Default::default() });
        let open = subscribe_request::Open {
            topic: "t".into(),
            subscription,
            permits: 1,
            with_checkpoints: true,
            checkpoint: Some(checkpoint),
            ..Default::default()
        };
        let requests = futures::stream::iter([v1::SubscribeRequest {
            request: Some(subscribe_request::Request::Open(open)),
        }]);
        let mut responses = stub
            .subscribe(requests.chain(futures::stream::pending()))
            .await
            .unwrap()
            .into_inner()
            .skip(1);
        let Some(subscribe_response::Response::Delivery(delivery)) =
            in_time("a delivery", responses.next()).await.unwrap().unwrap().response
        else {
            panic!()
        };
        let mut received = messages[0].clone();
        (received.message, checkpoint) =
            (delivery.message.unwrap().into(), delivery.checkpoint.unwrap());
        messages.push(received);
    }
    assert_in_order(&messages, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn drained_and_expired_parents_are_pruned_under_attached_clients() {
    let cluster = nodes(3).set("broker.producer_expiry_seconds=1").start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    admin.create_scalable_topic("t", 1).await.unwrap();
    retain_for(&admin, "t", 0).await;
    admin.create_subscription("t", "slow", Place::Earliest).await.unwrap();
    let producer = client.producer("t").create().await.unwrap();
    let mut fast = subscribe(&client, "t", "fast").await;
    send_rounds(&producer, 10, 0..1).await;
    admin.split_segment("t", 0).await.unwrap();
    admin.merge_segments("t", 1, 2).await.unwrap();
    take_and_ack(&mut fast, 10).await;
    let ids = async || {
        Vec::from_iter(admin.scalable_layout("t").await.unwrap().segments.iter().map(|it| it.id))
    };
    let last_publish = admin.stats("t").await.unwrap().last_publish_time_stamp;
    tokio::time::sleep(Duration::from_secs(4)).await;
    assert_eq!(ids().await, [0, 1, 2, 3]);

    admin.skip("t", "slow", None).await.unwrap();
    eventually("pruning", async || (ids().await == [3]).then_some(())).await;
    assert_eq!(admin.stats("t").await.unwrap().last_publish_time_stamp, last_publish);
    send_rounds(&producer, 10, 1..2).await;
    assert_in_order(&take_and_ack(&mut fast, 10).await, 1);
    fast.close().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_on_a_whole_topic_succeed_while_its_segments_are_pruned() {
    let cluster = nodes(3).set("broker.producer_expiry_seconds=1").start().await;
    let admin = cluster.client().await.admin();
    admin.create_scalable_topic("t", 16).await.unwrap();
    for segment in 0..16 {
        admin.split_segment("t", segment).await.unwrap();
    }
    let is_pruned = async || admin.scalable_layout("t").await.unwrap().segments.len() == 32;
    let calls = async {
        while !is_pruned().await {
            tokio::try_join!(
                admin.stats("t"),
                admin.compaction_status("t"),
                admin.unload_topic("t"),
            )
            .unwrap();
        }
    };
    tokio::time::timeout(Duration::from_secs(60), calls).await.expect("nothing was pruned");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hot_topic_splits_up_to_its_bound_and_merges_again_when_it_cools() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    admin.create_scalable_topic("t", 1).await.unwrap();
    let scale = |merge_below| {
        admin.set_policies(
            Scope::Topic("t"),
            Policies::default().with_auto_scale(1..=3, 50, merge_below, 1),
        )
    };
    assert_eq!(scale(50).await.unwrap_err().kind(), ErrorKind::InvalidArgument);
    scale(40).await.unwrap();
    let (producer, mut round) = (client.producer("t").create().await.unwrap(), 0);
    eventually("two splits", async || {
        send_rounds(&producer, 30, round..round + 1).await;
        round += 1;
        (active(&admin, "t").await.len() == 3).then_some(())
    })
    .await;
    eventually("two merges", async || (active(&admin, "t").await.len() == 1).then_some(())).await;
    let stored = read_all(&client, "t").await;
    assert_eq!(stored.len(), 30 * round);
    assert_in_order(&stored, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_checkpoint_taken_after_a_seek_resumes_where_the_seek_led() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let producer = client.producer("t").create().await.unwrap();
    send_rounds(&producer, 1, 0..3).await;
    let mut reader = client.reader("t").start_at(Place::Earliest).subscribe().await.unwrap();
    reader.seek(Place::Latest).await.unwrap();
    let checkpoint = reader.checkpoint().unwrap();
    send_rounds(&producer, 1, 3..4).await;
    client.admin().migrate_to_scalable("t", false).await.unwrap();
    send_rounds(&producer, 1, 4..5).await;

    let mut reader = client.reader("t").start_at_checkpoint(checkpoint).subscribe().await.unwrap();
    assert_in_order(&take(&mut reader, 2).await, 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_of_one_partition_is_told_of_the_migration_once_it_has_drained_it() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    client.admin().create_partitioned_topic("t", 1).await.unwrap();
    let mut consumer = subscribe(&client, "t-partition-0", "s").await;
    send_rounds(&client.producer("t").create().await.unwrap(), 1, 0..3).await;
    client.admin().migrate_to_scalable("t", false).await.unwrap();

    assert_in_order(&take_and_ack(&mut consumer, 3).await, 0);
    assert_eq!(
        in_time("the end", consumer.receive()).await.unwrap_err().kind(),
        ErrorKind::TopicMigrated
    );
    let on_child = client.consumer("t-partition-1", "other").subscribe().await;
    assert_eq!(on_child.err().unwrap().kind(), ErrorKind::InvalidArgument);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_is_cut_off_ends_its_layout_sessions() {
    let cluster = nodes(3).set("cluster.session_timeout_seconds=1").start().await;
    let mut stub =
        v1::segments_client::SegmentsClient::connect(format!("http://{}", cluster.url(1)))
            .await
            .unwrap();
    let request = v1::WatchLayoutRequest { topic: "t".into(), ..Default::default() };
    let mut layouts = stub.watch_layout(request.clone()).await.unwrap().into_inner();
    layouts.message().await.unwrap();

    cluster.others(1).into_iter().for_each(|node| cluster.pause(node));
    assert_eq!(
        in_time("the end", layouts.message()).await.unwrap_err().code(),
        tonic::Code::Unavailable
    );
    assert!(stub.watch_layout(request).await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_exits_even_if_it_cannot_record_that_its_stream_consumer_has_gone() {
    // With one worker, a single task that never yields stops the node.
    let mut cluster = nodes(3).env("TOKIO_WORKER_THREADS", "1").start().await;
    let client = cluster.client_via(1).await;
    let _consumer =
        consumer(&client, "topic://public/default/t", "s", SubscriptionType::Stream).await;
    cluster.kill(2);
    cluster.kill(3);
    assert!(cluster.terminate(1).await.success());
}
