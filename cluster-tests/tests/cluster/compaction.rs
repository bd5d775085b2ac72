//! A compacted reader that has begun gets every later deletion, a failed run leaves nothing, and a
//! threshold starts runs.

use futures::future::join_all;
use geminga_client::admin::{Policies, Scope};
use geminga_client::{Client, Consumer, ConsumerBuilder, Message, Place};
use geminga_cluster_tests::heavy::publish_batches;
use geminga_cluster_tests::*;

use crate::{closing_after, nodes, publish, python, run, succeeded, take, until_closed};

const KEYS: usize = 20;

async fn compact(client: &Client) {
    in_time("compaction", heavy::compact(&client.admin(), "t")).await
}

async fn send(client: &Client, messages: impl IntoIterator<Item = Message>) {
    let producer = client.producer("t").create().await.unwrap();
    for message in messages {
        producer.send(message).await.unwrap();
    }
    producer.close().await.unwrap();
}

fn value(key: usize) -> Message {
    Message::new("value").with_key(key.to_string())
}

fn reader(client: &Client) -> ConsumerBuilder {
    client.reader("t").start_at(Place::Earliest).read_compacted(true).prefetch(2, 1 << 20)
}

/// It has received key 0, which is then deleted.
async fn begin(client: &Client, reader: ConsumerBuilder) -> Consumer {
    send(client, (0..KEYS).map(value)).await;
    let mut reader = reader.subscribe().await.unwrap();
    assert_eq!(take(&mut reader, 1).await[0].message.key.as_deref(), Some(&b"0"[..]));
    send(client, [Message::tombstone("0")]).await;
    reader
}

/// The keys that it is told are deleted, by the time that it has caught up.
async fn deletions(reader: &mut Consumer) -> Vec<String> {
    let (mut awaited, mut deleted) = (reader.last_message_ids().await.unwrap(), Vec::new());
    while !awaited.is_empty() {
        let received = take(reader, 1).await.remove(0);
        awaited.retain(|last| *last > received.id);
        let key = String::from_utf8(received.message.key.unwrap().into()).unwrap();
        deleted.extend(received.message.payload.is_empty().then_some(key));
    }
    deleted
}

#[tokio::test]
async fn a_reader_that_has_begun_gets_a_later_deletion_and_a_new_one_does_not() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let mut begun = begin(&client, reader(&client)).await;
    compact(&client).await;
    assert_eq!(deletions(&mut begun).await, ["0"]);

    let mut new = reader(&client).subscribe().await.unwrap();
    assert_eq!(deletions(&mut new).await, [""; 0]);
    send(&client, [Message::tombstone("1")]).await;
    compact(&client).await;
    assert_eq!(deletions(&mut new).await, ["1"]);
}

#[tokio::test]
async fn a_subscription_that_has_acked_nothing_gets_the_deletion_after_an_unload() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let consumer = client.consumer("t", "s").start_at(Place::Earliest).read_compacted(true);
    begin(&client, consumer.clone()).await.close().await.unwrap();
    compact(&client).await;
    client.admin().unload_topic("t").await.unwrap();
    assert_eq!(deletions(&mut consumer.subscribe().await.unwrap()).await, ["0"]);
}

#[tokio::test]
async fn an_attached_reader_gets_the_deletion_before_the_feature_level_has_risen() {
    let cluster = nodes(1).set("cluster.max_feature_level=1").start().await;
    let client = cluster.client().await;
    let mut begun = begin(&client, reader(&client)).await;
    compact(&client).await;
    assert_eq!(deletions(&mut begun).await, ["0"]);
}

#[tokio::test]
async fn a_reader_that_is_away_through_compactions_a_trim_and_a_crash_gets_the_deletion() {
    let mut cluster = nodes(1).set("ledger.max_age_seconds=1").start().await;
    let client = cluster.client().await;
    let begun = begin(&client, reader(&client)).await;
    let checkpoint = begun.checkpoint().unwrap();
    begun.close().await.unwrap();
    compact(&client).await;
    crate::retain_for(&client.admin(), "t", 0).await;
    until_trimmed(&client.admin(), "t").await;
    cluster.kill(1);
    cluster.start(1).await;
    compact(&client).await;
    let mut resumed = reader(&client).start_at_checkpoint(checkpoint).subscribe().await.unwrap();
    assert_eq!(deletions(&mut resumed).await, ["0"]);
}

#[tokio::test]
async fn a_deletion_goes_once_its_time_is_up_and_every_subscription_has_passed_it() {
    let cluster = nodes(1).set("broker.tombstone_retention_seconds=1").start().await;
    let client = cluster.client().await;
    let begun = begin(&client, reader(&client)).await;
    let checkpoint = begun.checkpoint().unwrap();
    begun.close().await.unwrap();
    client.admin().create_subscription("t", "slow", Place::Earliest).await.unwrap();
    let is_kept = async || {
        compact(&client).await;
        let resumed = reader(&client).start_at_checkpoint(checkpoint.clone());
        let mut resumed = resumed.subscribe().await.unwrap();
        let is_kept = deletions(&mut resumed).await == ["0"];
        resumed.close().await.map(|()| is_kept).unwrap()
    };
    assert!(is_kept().await);
    // The time that it would be kept for without the subscription.
    tokio::time::sleep(std::time::Duration::from_millis(1200)).await;
    assert!(is_kept().await);
    client.admin().delete_subscription("t", "slow", false).await.unwrap();
    eventually("the deletion to go", async || (!is_kept().await).then_some(())).await;
}

#[tokio::test]
async fn a_new_subscription_is_spared_the_deletions_in_a_batch_and_can_ack_the_rest() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let batch =
        vec![value(0), value(1), Message::tombstone("0"), value(2), Message::tombstone("9")];
    publish_batches(&cluster, "t", [batch]).await;
    compact(&client).await;
    let consumer = client.consumer("t", "s").start_at(Place::Earliest).read_compacted(true);
    let mut consumer = consumer.subscribe().await.unwrap();
    let received = take(&mut consumer, 2).await;
    assert_eq!(Vec::from_iter(received.iter().map(|it| it.id.batch_index)), [1, 3]);
    assert_eq!(consumer.last_message_ids().await.unwrap(), [received[1].id]);
    for received in received {
        consumer.ack(received.id).await.unwrap();
    }
    assert_eq!(crate::backlog(&client.admin(), "t", "s").await, 0);
}

#[tokio::test]
async fn the_deletions_that_a_subscription_was_spared_do_not_hold_it_up_after_an_unload() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    send(&client, [value(0), value(1), Message::tombstone("1"), value(2)]).await;
    compact(&client).await;
    let consumer = client.consumer("t", "s").start_at(Place::Earliest).read_compacted(true);
    let mut consumer = consumer.subscribe().await.unwrap();
    let received = take(&mut consumer, 2).await;
    client.admin().unload_topic("t").await.unwrap();
    for message in received {
        consumer.ack(message.id).await.unwrap();
    }
    eventually("an empty backlog", async || {
        (client.admin().stats("t").await.unwrap().subscriptions["s"].msg_backlog == 0).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_key_that_is_deleted_after_a_split_is_gone_from_a_table_view() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    client.admin().create_scalable_topic("t", 1).await.unwrap();
    send(&client, [value(0), value(1)]).await;
    client.admin().split_segment("t", 0).await.unwrap();
    send(&client, [Message::tombstone("0")]).await;
    compact(&client).await;
    let view = in_time("the view", client.table_view("t")).await.unwrap();
    assert_eq!(view.snapshot().unwrap(), [("1".into(), "value".into())].into());
}

#[tokio::test]
async fn a_stock_reader_that_has_begun_gets_the_deletion_even_across_an_unload() {
    let cluster = nodes(1).start().await;
    succeeded(run(python("deletions.py").arg(cluster.ip(1).to_string()), b"").await);
}

#[tokio::test]
async fn what_an_interrupted_run_had_copied_is_deleted_at_the_next_load() {
    // With a ledger for every five entries, copying takes hundreds of steps.
    let cluster = nodes(1).set("ledger.max_entries=5").start().await;
    let client = cluster.client().await;
    let copies = async || {
        let keys = cluster.stored_keys(1).await;
        keys.iter().filter(|key| key.contains("/compacted/ledgers/")).count()
    };
    publish(&client, "t", 0..3, false).await;
    compact(&client).await;
    publish(&client, "t", 3..1500, false).await;
    let commits = cluster.metric(1, "geminga_raft_transactions_total").await;
    client.admin().compact_topic("t").await.unwrap();
    eventually("some copies", async || {
        (cluster.metric(1, "geminga_raft_transactions_total").await > commits + 5.0).then_some(())
    })
    .await;
    client.admin().unload_topic("t").await.unwrap();

    let mut reader = reader(&client).prefetch(2000, 1 << 20).subscribe().await.unwrap();
    assert_eq!(crate::numbers(&take(&mut reader, 1500).await), Vec::from_iter(0..1500));
    assert_eq!(copies().await, 1);
    compact(&client).await;
    assert_eq!(copies().await, 301);
}

/// The keys that a new reader gets, in order.
async fn compacted_keys(client: &Client, topic: &str) -> Vec<usize> {
    let reader = client.reader(topic).start_at(Place::Earliest).read_compacted(true);
    let mut reader = reader.subscribe().await.unwrap();
    let mut keys = Vec::new();
    for received in read_to_end(&mut reader).await {
        keys.push(str::from_utf8(&received.message.key.unwrap()).unwrap().parse().unwrap());
    }
    reader.close().await.unwrap();
    keys.sort_unstable();
    keys
}

#[tokio::test(flavor = "multi_thread")]
async fn a_threshold_compacts_loaded_and_closed_topics_and_retention_waits_for_it() {
    let cluster = closing_after(1, 1).set("retention.seconds=0").set("ledger.max_entries=5");
    let cluster = cluster.start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    let set_threshold = async |bytes| {
        let policies = Policies::default().with_compaction_threshold(bytes);
        admin.set_policies(Scope::Namespace("public/default"), policies).await.unwrap()
    };
    set_threshold(1 << 30).await;
    admin.create_partitioned_topic("parted", 2).await.unwrap();
    admin.create_scalable_topic("scalable", 2).await.unwrap();
    let topics = ["plain", "parted", "scalable"];
    let write_twice = async |topic| {
        let producer = client.producer(topic).create().await.unwrap();
        for key in (0..KEYS).chain(0..KEYS) {
            producer.send(value(key)).await.unwrap();
        }
        producer
    };
    for topic in topics {
        write_twice(topic).await.close().await.unwrap();
    }
    for topic in topics {
        until_closed(&admin, topic).await;
        assert_eq!(admin.compaction_status(topic).await.unwrap().status, "NOT_RUN");
    }
    // Retention deletes what has been compacted, and only that.
    let until_compacted = async |topic| {
        eventually("compaction", async || {
            let ledgers =
                admin.topic(topic).await.unwrap().segments.into_iter().flat_map(|it| it.ledgers);
            ledgers.into_iter().all(|it| it.entries.is_none()).then_some(())
        })
        .await
    };
    // A sealed segment could never reach its threshold.
    admin.split_segment("scalable", 0).await.unwrap();
    eventually("a copy that counts as stored", async || {
        let sizes =
            join_all(topics.map(async |it| admin.stats(it).await.unwrap().storage_size)).await;
        let usage = admin.usage(&["public/default"]).await.unwrap().namespaces;
        let is_trimmed = admin.topic("scalable").await.unwrap().segments[0].ledgers.is_empty();
        (is_trimmed && usage["public/default"].storage_bytes > sizes.iter().sum()).then_some(())
    })
    .await;
    set_threshold(1).await;
    for topic in topics {
        until_compacted(topic).await;
        assert_eq!(compacted_keys(&client, topic).await, Vec::from_iter(0..KEYS), "{topic}");
    }
    let _keeps_it_loaded = write_twice("plain").await;
    eventually("another run", async || {
        (compacted_keys(&client, "plain").await == Vec::from_iter(0..KEYS)).then_some(())
    })
    .await;
}
