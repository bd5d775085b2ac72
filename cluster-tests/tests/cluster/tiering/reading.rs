//! Offloaded messages are the same to every kind of reader.

use std::time::Duration;

use geminga_client::admin::{Policies, Scope};
use geminga_client::{ErrorKind, Message, Place};
use geminga_cluster_tests::*;
use object_store::ObjectStoreExt;

use super::*;
use crate::{backlog, closing_after, publish, until_closed};

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_consumer_reads_on_while_its_ledger_leaves_the_nodes() {
    let cluster = with_folder(tiering(nodes(3)).set("broker.cache_bytes=0")).await;
    let (client, admin) = (cluster.client().await, cluster.client().await.admin());
    let ids = publish(&client, "t", 0..210, false).await;
    let consumer = client.consumer("t", "s").start_at(Place::Earliest).prefetch(2, 1 << 20);
    let mut consumer = consumer.subscribe().await.unwrap();
    let mut read = take(&mut consumer, 5).await;
    let before = admin.stats("t").await.unwrap();

    offload_above(&admin, "t", Some(0)).await;
    until_evicted(&admin, "t").await;
    eventually("the copies to go", async || {
        (cluster.total("geminga_bookie_deleted_ledgers_total").await >= 30.0).then_some(())
    })
    .await;
    let fetched = gets(&cluster).await;
    let after = admin.stats("t").await.unwrap();
    let internal = admin.internal_stats("t").await.unwrap();
    assert_eq!(gets(&cluster).await, fetched, "stats have read the store");
    assert_eq!(
        (after.storage_size, after.subscriptions["s"].msg_backlog),
        (before.storage_size, 210)
    );
    let offloaded = internal.ledgers.iter().filter(|it| it.offloaded);
    assert_eq!(
        (offloaded.clone().count(), offloaded.map(|it| it.size).sum()),
        (10, after.offloaded_storage_size)
    );
    assert_eq!(after.last_offload_ledger_id, ids[199].position.ledger);

    read.extend(take(&mut consumer, 205).await);
    assert_eq!(Vec::from_iter(read.iter().map(|it| it.id)), ids);
    assert!(read.iter().all(|it| it.redelivery_count == 0) && gets(&cluster).await > fetched);
    let logs = String::from_iter(cluster.nodes().map(|it| cluster.log(it)));
    assert_eq!((logs.matches(": loaded").count(), logs.matches("ERROR").count()), (1, 0), "{logs}");
    assert_eq!(cluster.healed().await.under_replicated_ledgers, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn seeks_peeks_chunks_compaction_and_transactions_work_as_before() {
    let cluster = tiering(nodes(1)).set("ledger.max_entries=3").set("maxMessageSize=1000");
    let mut cluster = with_folder(cluster.set("offload.threshold_seconds=0")).await;
    let (client, admin) = (cluster.client().await, cluster.client().await.admin());
    admin.create_topic("t").await.unwrap();
    admin.create_subscription("t", "s", Place::Earliest).await.unwrap();
    let producer =
        client.producer("t").chunking_enabled(true).batching(false).create().await.unwrap();
    let mut sent = Vec::new();
    for number in 0..20 {
        let payload = vec![number; if number % 5 == 0 { 4500 } else { 10 }];
        let message = Message::new(payload.clone()).with_key((number % 4).to_string());
        let transaction = client.begin_transaction(Duration::from_secs(60)).await.unwrap();
        let receipt = producer.enqueue_in(&transaction, message).await.unwrap().await.unwrap();
        if number % 3 == 2 {
            transaction.abort().await.unwrap();
        } else {
            transaction.commit().await.unwrap();
            sent.push((receipt.id.unwrap(), payload));
        }
    }
    admin.unload_topic("t").await.unwrap();
    until_evicted(&admin, "t").await;
    cluster.kill(1);
    cluster.start(1).await;

    let pairs = |read: &[geminga_client::Received]| {
        Vec::from_iter(read.iter().map(|it| (it.id, it.message.payload.to_vec())))
    };
    assert_eq!(backlog(&admin, "t", "s").await, sent.len() as u64);
    let read = take(&mut subscribe(&client, "t", "all").await, sent.len()).await;
    assert_eq!(pairs(&read), sent);
    assert_eq!(pairs(&[admin.peek("t", "s", 8).await.unwrap()]), sent[7..8]);
    admin.seek("t", "s", Place::Id(sent[5].0)).await.unwrap();
    assert_eq!(backlog(&admin, "t", "s").await, sent.len() as u64 - 5);
    admin.seek("t", "s", Place::PublishTime(read[9].publish_time)).await.unwrap();
    let first = read.iter().position(|it| it.publish_time >= read[9].publish_time).unwrap();
    assert_eq!(admin.peek("t", "s", 1).await.unwrap().id, sent[first].0);

    let compact = cluster.command(&["topics", "compact", "t"]).output().await.unwrap();
    crate::succeeded(compact);
    let reader = client.reader("t").start_at(Place::Earliest).read_compacted(true);
    let kept = take(&mut reader.subscribe().await.unwrap(), 4).await;
    assert_eq!(Vec::from_iter(kept.iter().map(|it| it.message.payload[0])), [13, 16, 18, 19]);
}

#[tokio::test(flavor = "multi_thread")]
async fn closed_topics_of_every_kind_share_a_pack_without_being_loaded() {
    let mut cluster = with_folder(tiering(closing_after(1, 1))).await;
    let (client, admin) = (cluster.client().await, cluster.client().await.admin());
    admin.create_partitioned_topic("partitioned", 3).await.unwrap();
    admin.create_scalable_topic("scalable", 2).await.unwrap();
    let topics = ["plain", "partitioned", "scalable"];
    for topic in topics {
        let producer = client.producer(topic).batching(false).create().await.unwrap();
        for number in 0..120 {
            producer
                .send(Message::new(number.to_string()).with_key(number.to_string()))
                .await
                .unwrap();
        }
        producer.close().await.unwrap();
    }
    for topic in topics {
        until_closed(&admin, topic).await;
    }
    let policies = Policies::default().with_offload_threshold_bytes(Some(0));
    admin.set_policies(Scope::Namespace("public/default"), policies).await.unwrap();
    cluster.kill(1);
    let loads = cluster.log(1).matches(": loaded").count();
    cluster.start(1).await;
    for topic in topics {
        until_evicted(&admin, topic).await;
        let stats = admin.stats(topic).await.unwrap();
        assert_eq!(stats.offloaded_storage_size, stats.storage_size);
    }
    assert_eq!(cluster.log(1).matches(": loaded").count(), loads);
    let objects = files_under(&cluster.dir().join("cold"));
    // The kill may have cut an earlier upload short.
    assert!(
        (1..=2)
            .contains(&objects.iter().filter(|it| it.parent().unwrap().ends_with("data")).count())
    );
    for topic in topics {
        let mut read = numbers(&take(&mut subscribe(&client, topic, "s").await, 120).await);
        read.sort_unstable();
        assert_eq!(read, Vec::from_iter(0..120));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_ledger_goes_in_parts_and_its_damage_is_named_and_never_skipped() {
    let (mut cluster, s3) = offloading(1).await;
    let (client, admin) = (cluster.client().await, cluster.client().await.admin());
    let payload = |number: usize| vec![number as u8; 1 << 20];
    let producer = client.producer("t").create().await.unwrap();
    for number in 0..21 {
        producer.send(Message::new(payload(number))).await.unwrap();
    }
    until_evicted(&admin, "t").await;
    let [object] = &s3.list("data").await[..] else { panic!("it is not one object") };
    let whole = s3.client.get(&object.location).await.unwrap().bytes().await.unwrap();
    let mut flipped = whole.to_vec();
    let place = whole.len() / 2 + 5000;
    assert_eq!(whole[place], 10, "it is not in that message's payload");
    flipped[place] ^= 1;

    // With how many messages come before the fault.
    let cut = whole[..whole.len() / 2].to_vec();
    for (stored, intact) in
        [(Some(flipped), 10), (Some(cut), 0), (None, 0), (Some(whole.to_vec()), 21)]
    {
        match stored {
            Some(bytes) => drop(s3.client.put(&object.location, bytes.into()).await.unwrap()),
            None => s3.client.delete(&object.location).await.unwrap(),
        }
        cluster.kill(1);
        cluster.start(1).await;
        let mut reader = client.reader("t").start_at(Place::Earliest).subscribe().await.unwrap();
        for number in 0..21 {
            match in_time("a message", reader.receive()).await {
                Ok(received) => {
                    assert!(number < intact && received.message.payload == payload(number))
                }
                Err(error) => {
                    assert_eq!((error.kind(), number), (ErrorKind::Corrupt, intact), "{error}");
                    let text = error.to_string();
                    assert!(text.contains(object.location.as_ref()), "{error}");
                    // Only the flipped bit lets a read get as far as a block's checksum.
                    assert_eq!(text.contains("its block at byte"), intact > 0, "{error}");
                    break;
                }
            }
        }
    }
}
