//! What each way of reading shows of a transaction's messages.

use std::collections::BTreeSet;
use std::time::Duration;

use geminga_client::admin::policies::backlog_quota::Action;
use geminga_client::admin::{Policies, Scope};
use geminga_client::{Client, ErrorKind, Message, Place, SubscriptionType};
use geminga_cluster_tests::*;
use geminga_proto::unix_millis;

use super::{begin, create, numbered, send_in, sending};
use crate::{backlog, closing_after, is_loaded, nodes, numbers, publish, take, until_closed};

/// All that a reader gets, up to what the topic gives as its last ids.
async fn read_all(client: &Client, topic: &str, is_compacted: bool) -> Vec<usize> {
    let reader = client.reader(topic).start_at(Place::Earliest).read_compacted(is_compacted);
    let mut reader = reader.subscribe().await.unwrap();
    let all = read_to_end(&mut reader).await;
    reader.close().await.unwrap();
    numbers(&all)
}

/// The ways of reading `t` all agree on this. The backlog also has those that are sure to come.
async fn assert_shows(client: &Client, expected: &[usize], held_back: u64) {
    let admin = client.admin();
    assert_eq!(read_all(client, "t", false).await, expected);
    assert_eq!(backlog(&admin, "t", "s").await, expected.len() as u64 + held_back);
    let mut peeked = Vec::new();
    for position in 1..=expected.len() as u64 {
        peeked.push(admin.peek("t", "s", position).await.unwrap());
    }
    assert_eq!(numbers(&peeked), expected);
    let beyond = admin.peek("t", "s", expected.len() as u64 + 1).await;
    assert_eq!(beyond.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_aborted_or_undecided_is_read_peeked_or_counted_through_unloads_and_kills() {
    let mut cluster = nodes(3).start().await;
    let client = cluster.client().await;
    create(&client, "t").await;
    publish(&client, "t", 0..2, false).await;
    let first = sending(&client, "t", 2..4).await;
    let second = sending(&client, "t", 4..6).await;
    publish(&client, "t", 6..7, false).await;
    let third = sending(&client, "t", 7..9).await;

    let steps: [(_, _, &[usize], _); 4] = [
        (None, false, &[0, 1], 1),
        (Some(&second), true, &[0, 1], 3),
        (Some(&first), false, &[0, 1, 4, 5, 6], 0),
        (Some(&third), false, &[0, 1, 4, 5, 6], 0),
    ];
    for (transaction, commits, expected, held_back) in steps {
        match transaction {
            Some(it) if commits => it.commit().await.unwrap(),
            Some(it) => it.abort().await.unwrap(),
            None => {}
        }
        assert_shows(&client, expected, held_back).await;
        client.admin().unload_topic("t").await.unwrap();
        assert_shows(&client, expected, held_back).await;
        let owner = cluster.owner("t").await;
        cluster.kill(owner);
        cluster.start(owner).await;
        assert_shows(&client, expected, held_back).await;
    }
    assert_eq!(numbers(&drain(&client, "t", "s").await), [0, 1, 4, 5, 6]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_shows_at_once_through_any_node() {
    let cluster = nodes(3).start().await;
    let client = cluster.client().await;
    create(&client, "t").await;
    for number in 0..60 {
        let through = cluster.client_via(number as u64 % 3 + 1).await;
        sending(&through, "t", number..number + 1).await.commit().await.unwrap();
        assert_eq!(backlog(&client.admin(), "t", "s").await, number as u64 + 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn compaction_and_table_views_take_only_what_is_committed() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    create(&client, "t").await;
    let producer = client.producer("t").create().await.unwrap();
    let update = async |messages: Vec<Message>| {
        let transaction = begin(&client).await;
        for message in messages {
            producer.send_in(&transaction, message).await.unwrap();
        }
        transaction
    };
    let value = |key: &'static str, number: usize| Message::new(number.to_string()).with_key(key);
    update(vec![value("a", 1), value("b", 2)]).await.commit().await.unwrap();
    update(vec![value("a", 3), Message::tombstone("b")]).await.abort().await.unwrap();
    let open = update(vec![value("b", 4)]).await;
    producer.send(value("a", 5)).await.unwrap();

    for expected in [[1, 2], [4, 5]] {
        for _ in 0..2 {
            let view = client.table_view("t").await.unwrap().snapshot().unwrap();
            let values = view.values().map(|it| str::from_utf8(it).unwrap().parse().unwrap());
            assert_eq!(BTreeSet::from_iter(values), BTreeSet::from(expected));
            in_time("compaction", heavy::compact(&client.admin(), "t")).await;
            assert_eq!(read_all(&client, "t", true).await, expected);
        }
        open.commit().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_chunked_message_comes_whole_or_not_at_all() {
    let cluster = nodes(1).set("broker.max_message_size=65536").start().await;
    let client = cluster.client().await;
    create(&client, "t").await;
    let producer = client.producer("t").chunking_enabled(true).create().await.unwrap();
    let large = |byte| Message::new(vec![byte; 300_000]);
    let (aborted, committed) = (begin(&client).await, begin(&client).await);
    producer.send_in(&aborted, large(1)).await.unwrap();
    producer.send_in(&committed, large(2)).await.unwrap();
    committed.commit().await.unwrap();
    aborted.abort().await.unwrap();
    assert_eq!(backlog(&client.admin(), "t", "s").await, 1);

    let builder = client.consumer("t", "s").subscription_type(SubscriptionType::Shared);
    let mut consumer = builder.subscribe().await.unwrap();
    for commits in [false, true] {
        let (received, acking) = (take(&mut consumer, 1).await.remove(0), begin(&client).await);
        assert_eq!(received.message.payload, large(2).payload);
        consumer.ack_in(&acking, received.id).await.unwrap();
        if commits { acking.commit().await } else { acking.abort().await }.unwrap();
    }
    assert_eq!(backlog(&client.admin(), "t", "s").await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_delayed_message_waits_for_both_its_time_and_its_commit() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let builder = client.consumer("t", "s").subscription_type(SubscriptionType::Shared);
    let mut consumer = builder.subscribe().await.unwrap();
    let (producer, due) = (client.producer("t").create().await.unwrap(), unix_millis() + 1500);
    let (aborted, committed) = (begin(&client).await, begin(&client).await);
    producer.send_in(&aborted, numbered(0).with_deliver_at(due - 500)).await.unwrap();
    producer.send_in(&committed, numbered(1).with_deliver_at(due)).await.unwrap();
    aborted.abort().await.unwrap();
    committed.commit().await.unwrap();
    assert_eq!(numbers(&take(&mut consumer, 1).await), [1]);
    assert!(unix_millis() >= due);
}

#[tokio::test(flavor = "multi_thread")]
async fn neither_expiry_nor_a_skip_nor_a_late_start_passes_an_open_transaction() {
    let cluster = nodes(1).start().await;
    let (client, admin) = (cluster.client().await, cluster.client().await.admin());
    create(&client, "t").await;
    admin.create_subscription("t", "skipped", Place::Earliest).await.unwrap();
    publish(&client, "t", 0..1, false).await;
    let open = sending(&client, "t", 1..3).await;
    admin.create_subscription("t", "late", Place::Latest).await.unwrap();
    admin.skip("t", "skipped", None).await.unwrap();
    admin.set_policies(Scope::Topic("t"), Policies::default().with_ttl(1)).await.unwrap();
    eventually("the expiry", async || (backlog(&admin, "t", "s").await == 0).then_some(())).await;
    admin.set_policies(Scope::Topic("t"), Policies::default().with_ttl(0)).await.unwrap();
    admin.unload_topic("t").await.unwrap();

    open.commit().await.unwrap();
    for subscription in ["s", "skipped", "late"] {
        assert_eq!(numbers(&drain(&client, "t", subscription).await), [1, 2], "{subscription}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idle_topic_closes_only_once_its_transactions_have_ended() {
    let cluster = closing_after(1, 1).start().await;
    let (client, admin) = (cluster.client().await, cluster.client().await.admin());
    create(&client, "t").await;
    let aborted = sending(&client, "t", 0..2).await;
    let committed = sending(&client, "t", 2..5).await;
    publish(&client, "used-later", 0..1, false).await;
    until_closed(&admin, "used-later").await;
    assert!(is_loaded(&admin, "t").await);
    committed.commit().await.unwrap();
    aborted.abort().await.unwrap();
    until_closed(&admin, "t").await;
    assert_eq!(backlog(&admin, "t", "s").await, 3);
    assert_eq!(numbers(&drain(&client, "t", "s").await), [2, 3, 4]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_abandoned_transaction_holds_nothing_after_its_timeout_even_if_the_leader_dies() {
    let mut cluster = nodes(3).start().await;
    let client = cluster.client().await;
    create(&client, "t").await;
    let abandoned = client.begin_transaction(Duration::from_secs(3)).await.unwrap();
    send_in(&client, &abandoned, "t", 0..2).await;
    publish(&client, "t", 2..3, false).await;
    let leader = cluster.leader().await;
    cluster.kill(leader);
    assert_eq!(numbers(&drain(&client, "t", "s").await), [2]);
    assert_eq!(client.admin().transaction(abandoned.id()).await.unwrap().status, "TIMED_OUT");
    super::assert_refused(abandoned.commit().await, ErrorKind::TransactionAborted, "time");
}

#[tokio::test(flavor = "multi_thread")]
async fn transactions_stay_open_across_a_migration_a_split_and_a_merge() {
    let cluster = nodes(3).start().await;
    let (client, admin) = (cluster.client().await, cluster.client().await.admin());
    create(&client, "t").await;
    let producer = client.producer("t").create().await.unwrap();
    let (aborted, committed) = (begin(&client).await, begin(&client).await);
    let mut active = Vec::new();
    for round in 0..4 {
        for number in round * 20..(round + 1) * 20 {
            let transaction = if number % 2 == 0 { &committed } else { &aborted };
            let message = Message::new(number.to_string()).with_key((number / 2 % 5).to_string());
            let receipt = producer.enqueue_in(transaction, message).await.unwrap();
            if number % 20 < 10 {
                receipt.await.unwrap();
            }
        }
        // The last of them may still be on their way.
        match round {
            0 => _ = admin.migrate_to_scalable("t", false).await.unwrap(),
            1 => _ = admin.split_segment("t", active[0]).await.unwrap(),
            2 => _ = admin.merge_segments("t", active[0], active[1]).await.unwrap(),
            _ => {}
        }
        let segments = admin.scalable_layout("t").await.unwrap().segments.into_iter();
        active = segments.filter(|it| it.sealed_epoch.is_none()).map(|it| it.id).collect();
    }
    aborted.flush().await.unwrap();
    committed.commit().await.unwrap();
    assert_eq!(backlog(&admin, "t", "s").await, 40);
    aborted.abort().await.unwrap();

    let (mut consumer, mut got) = (subscribe(&client, "t", "s").await, Vec::new());
    while got.len() < 40 {
        let next = take(&mut consumer, 1).await;
        // A segment's successors wait for its acks.
        consumer.ack(next[0].id);
        got.extend(numbers(&next));
    }
    // The sort is stable, so it keeps each key's order.
    got.sort_by_key(|number| number / 2 % 5);
    let expected = (0..5).flat_map(|key| (key * 2..80).step_by(10));
    assert_eq!(got, Vec::from_iter(expected));
}

#[tokio::test(flavor = "multi_thread")]
async fn hidden_bytes_count_towards_no_backlog_and_no_quota() {
    let cluster = nodes(1).set("broker.max_message_size=65536").start().await;
    let (client, admin) = (cluster.client().await, cluster.client().await.admin());
    create(&client, "t").await;
    publish(&client, "t", 0..1, false).await;
    let sizes = async || {
        let stats = admin.stats("t").await.unwrap();
        [stats.backlog_size, stats.subscriptions["s"].backlog_size]
    };
    let before = sizes().await;
    let quota = Policies::default().with_backlog_bytes(10_000, Action::EvictBacklog);
    admin.set_policies(Scope::Topic("t"), quota).await.unwrap();
    let producer = client.producer("t").chunking_enabled(true).create().await.unwrap();
    let (aborted, open) = (begin(&client).await, begin(&client).await);
    for (transaction, size) in [(&aborted, 20_000), (&open, 200_000), (&aborted, 200_000)] {
        producer.send_in(transaction, Message::new(vec![0; size])).await.unwrap();
    }
    producer.close().await.unwrap();
    aborted.abort().await.unwrap();
    for _ in 0..2 {
        // A load applies the quota before anything else.
        admin.unload_topic("t").await.unwrap();
        assert_shows(&client, &[0], 0).await;
        assert_eq!(sizes().await, before);
        open.abort().await.unwrap();
    }
}
