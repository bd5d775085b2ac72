//! Key order and exactly-once storage across changes of layout.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::time::Duration;

use futures::future::join_all;
use geminga_client::ErrorKind;
use rand::{RngExt, SeedableRng};

use super::*;

/// What a subscription's consumers have seen between them. Each message is checked as it comes.
#[derive(Default)]
struct Processed {
    /// For each key, the first number that has not been seen.
    next: RefCell<HashMap<usize, usize>>,
    count: Cell<usize>,
    confirmed: RefCell<HashSet<(usize, usize)>>,
}

impl Processed {
    async fn consume(&self, consumer: &mut Consumer) -> ! {
        loop {
            let mut batch = vec![consumer.receive().await.unwrap()];
            while let Some(received) = (batch.len() < 100)
                .then(|| futures::FutureExt::now_or_never(consumer.receive()))
                .flatten()
            {
                batch.push(received.unwrap());
            }
            for received in &batch {
                let (key, number) = parse(received);
                assert!(
                    !self.confirmed.borrow().contains(&(key, number)),
                    "{} came back after its ack",
                    received.id
                );
                let mut next = self.next.borrow_mut();
                let next = next.entry(key).or_default();
                assert!(
                    number <= *next,
                    "key {key} leapt from {next} to {number} at {}",
                    received.id
                );
                self.count.set(self.count.get() + usize::from(number == *next));
                *next += usize::from(number == *next);
            }
            let acks =
                join_all(batch.iter().map(|received| consumer.ack(received.id).into_future()))
                    .await;
            self.confirmed.borrow_mut().extend(
                batch.iter().zip(acks).filter(|(_, ack)| ack.is_ok()).map(|(it, _)| parse(it)),
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_live_topic_is_migrated_split_and_merged_while_nodes_die() {
    let mut cluster = nodes(3).set("maxMessageSize=2000").start().await;
    let (client, url) = (cluster.client().await, cluster.pulsar_url());
    let admin = client.admin();
    admin.create_partitioned_topic("t", 4).await.unwrap();
    admin.create_subscription("t", "s", Place::Earliest).await.unwrap();
    crate::pulsar::stock(&mut cluster, &url, &["keyed_backlog"]).await;
    let processed = Processed::default();
    let mut early = consumer(&client, "t", "s", SubscriptionType::Exclusive).await;
    for received in take(&mut early, 1000).await.iter().step_by(2) {
        early.ack(received.id);
        processed.next.borrow_mut().insert(parse(received).0, 1);
        processed.confirmed.borrow_mut().insert(parse(received));
    }
    early.close().await.unwrap();
    // The stock client's hash is not the SDK's, so on a regular topic each needs keys of its own.
    let (is_migrated, is_over) = (Cell::new(false), Cell::new(false));
    let produce = async |share: usize| {
        let producer =
            client.producer("t").chunking_enabled(true).send_timeout(None).create().await.unwrap();
        let (mut next, mut sent) = (HashMap::new(), 0);
        while !is_over.get() {
            let first_key = if is_migrated.get() { 0 } else { 1000 };
            let mut pending = Vec::new();
            for key in (first_key + share..2000).step_by(4) {
                let number = next.entry(key).or_insert(usize::from(key < 1000));
                let width = if (key + *number) % 97 == 0 { 5000 } else { 0 };
                pending.push(
                    producer
                        .enqueue(Message::new(format!("{number:width$}")).with_key(key.to_string()))
                        .await
                        .unwrap(),
                );
                *number += 1;
            }
            sent += receipts(pending).await.len();
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        producer.close().await.unwrap();
        sent
    };
    let reshape = async {
        for step in 0..6 {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let segments = if step > 0 { active(&admin, "t").await } else { Vec::new() };
            let change = async {
                match step {
                    0 => admin.migrate_to_scalable("t", false).await,
                    1 | 3 | 4 => admin.split_segment("t", segments[step % 3]).await,
                    _ => admin.merge_segments("t", segments[1], segments[2]).await,
                }
            };
            change.await.unwrap();
            is_migrated.set(true);
            let victim = step as u64 % 3 + 1;
            cluster.kill(victim);
            tokio::time::sleep(Duration::from_millis(500)).await;
            cluster.start(victim).await;
        }
        is_over.set(true);
    };
    let stream = async |name: &str| {
        let mut consumer = client
            .consumer("t", "s")
            .subscription_type(SubscriptionType::Stream)
            .name(name)
            .subscribe()
            .await
            .unwrap();
        processed.consume(&mut consumer).await
    };
    let finish = async {
        let sent: usize = tokio::join!(join_all((0..4).map(produce)), reshape).0.iter().sum();
        eventually("every message", async || (processed.count.get() == 500 + sent).then_some(()))
            .await;
        eventually("the last acks", async || (backlog(&admin, "t", "s").await == 0).then_some(()))
            .await;
        sent
    };
    let sent = tokio::select! {
        sent = finish => sent,
        _ = join_all(["a", "b", "c"].map(stream)) => unreachable!(),
    };
    let stored = read_all(&client, "t").await;
    assert_eq!(stored.len(), 1000 + sent);
    assert_in_order(&stored, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_consumer_gets_every_generation_in_order_through_its_nodes_death() {
    let mut cluster = nodes(3).start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    admin.create_partitioned_topic("t", 2).await.unwrap();
    let producer = client.producer("t").create().await.unwrap();
    send_rounds(&producer, 10, 0..100).await;
    admin.migrate_to_scalable("t", false).await.unwrap();
    send_rounds(&producer, 10, 100..200).await;
    // Segment 4 stays empty, and must not release its children before its own parents are drained.
    admin.split_segment("t", 2).await.unwrap();
    admin.split_segment("t", 4).await.unwrap();
    send_rounds(&producer, 10, 200..300).await;

    for (kind, victim) in
        [SubscriptionType::Stream, SubscriptionType::Exclusive, SubscriptionType::KeyShared]
            .into_iter()
            .zip(1..)
    {
        let (processed, name) = (Processed::default(), format!("{kind:?}"));
        let through_victim = cluster.client_via(victim).await;
        let builder =
            through_victim.consumer("t", &name).subscription_type(kind).start_at(Place::Earliest);
        let mut consumer = builder.prefetch(30, 1 << 20).subscribe().await.unwrap();
        let strike = async {
            eventually("a part", async || (processed.count.get() >= 500).then_some(())).await;
            cluster.kill(victim);
            eventually("the rest", async || (processed.count.get() == 3000).then_some(())).await;
            cluster.start(victim).await;
        };
        tokio::select! {
            () = strike => {}
            _ = processed.consume(&mut consumer) => unreachable!(),
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sealing_amid_rollovers_loses_no_receipted_message_and_lasts() {
    let cluster = nodes(3).set("ledger.max_entries=5").set("maxMessageSize=2000").start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    let round = async |seed: u64| {
        let (topic, mut random) = (seed.to_string(), rand::rngs::StdRng::seed_from_u64(seed));
        if seed % 3 == 1 {
            admin.create_scalable_topic(&topic, 1).await.unwrap();
        }
        let producer = client
            .producer(&topic)
            .chunking_enabled(true)
            .send_timeout(None)
            .create()
            .await
            .unwrap();
        let mut pending = Vec::new();
        for number in 0..1000 {
            let width = if number % 100 == 50 { 5000 } else { 0 };
            let message = Message::new(format!("{:width$}", number % 25 + number / 250 * 25))
                .with_key((number / 25 % 10).to_string());
            pending.push(producer.enqueue(message).await.unwrap());
        }
        let mut outcomes = join_all(pending.drain(..random.random_range(0..900))).await;
        match seed % 3 {
            0 => drop(admin.terminate_topic(&topic).await.unwrap()),
            1 => drop(admin.split_segment(&topic, 0).await.unwrap()),
            _ => drop(admin.migrate_to_scalable(&topic, false).await.unwrap()),
        }
        outcomes.extend(in_time("outcomes", join_all(pending)).await);
        let refusals = outcomes.iter().filter_map(|it| it.as_ref().err());
        assert!(
            refusals
                .into_iter()
                .all(|error| seed.is_multiple_of(3) && error.kind() == ErrorKind::Terminated),
            "{topic}"
        );
        admin.unload_topic(&topic).await.unwrap();

        let mut receipted: Vec<_> = outcomes.into_iter().filter_map(|it| it.ok()?.id).collect();
        let stored =
            take_and_ack(&mut subscribe(&client, &topic, "s").await, receipted.len()).await;
        assert_in_order(&stored, 0);
        let mut ids: Vec<_> = read_all(&client, &topic).await.iter().map(|it| it.id).collect();
        ids.sort();
        receipted.sort();
        assert_eq!(ids, receipted, "{topic}");
        let sealed = if seed.is_multiple_of(3) { topic } else { format!("{topic}-partition-0") };
        assert_eq!(admin.internal_stats(&sealed).await.unwrap().state, "Terminated");
    };
    futures::StreamExt::for_each_concurrent(futures::stream::iter(0..100), 10, round).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restarted_applications_resends_are_dropped_across_changes_of_layout() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    admin.create_partitioned_topic("t", 2).await.unwrap();
    let send_up_to = async |end: usize| {
        let producer = client.producer("t").name("p").create().await.unwrap();
        let mut pending = Vec::new();
        for id in 0..end {
            pending.push(
                producer
                    .enqueue(keyed(id % 20, id / 20).with_sequence_id(id as u64))
                    .await
                    .unwrap(),
            );
        }
        receipts(pending).await;
        producer.close().await.unwrap();
    };
    send_up_to(100).await;
    admin.migrate_to_scalable("t", false).await.unwrap();
    send_up_to(200).await;
    admin.merge_segments("t", 2, 3).await.unwrap();
    send_up_to(300).await;
    let stored = read_all(&client, "t").await;
    assert_eq!(stored.len(), 300);
    assert_in_order(&stored, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_producers_own_sequence_ids_keep_their_meaning_across_a_split() {
    let cluster = nodes(3).set("cluster.session_timeout_seconds=30").start().await;
    let client = cluster.client().await;
    client.admin().create_scalable_topic("t", 1).await.unwrap();
    let producer = client
        .producer("t")
        .name("p")
        .send_timeout(Some(std::time::Duration::from_secs(3)))
        .create()
        .await
        .unwrap();
    let send = |id: usize| producer.send(keyed(0, id).with_sequence_id(id as u64));
    send(0).await.unwrap();

    // The first that times out may yet be stored. The second is never sent.
    cluster.nodes().for_each(|node| cluster.pause(node));
    send(1).await.unwrap_err();
    send(2).await.unwrap_err();
    cluster.nodes().for_each(|node| cluster.resume(node));
    client.admin().split_segment("t", 0).await.unwrap();

    assert!(send(3).await.unwrap_err().to_string().contains("resend from there"));
    for id in 0..4 {
        send(id).await.unwrap();
    }
    let stored = read_all(&client, "t").await;
    assert_eq!(stored.len(), 4);
    assert_in_order(&stored, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_parents_compacted_copy_is_read_before_its_children() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    admin.create_scalable_topic("t", 1).await.unwrap();
    let producer = client.producer("t").create().await.unwrap();
    send_rounds(&producer, 1, 0..2).await;
    in_time("compaction", heavy::compact(&admin, "t")).await;
    crate::retain_for(&admin, "t", 0).await;
    admin.unload_topic("t").await.unwrap();
    until_trimmed(&admin, "t").await;
    for name in ["compacted", "whole"] {
        admin.create_subscription("t", name, Place::Earliest).await.unwrap();
    }
    admin.split_segment("t", 0).await.unwrap();
    send_rounds(&producer, 1, 2..3).await;

    // This one is owed nothing of the parent.
    let mut whole = consumer(&client, "t", "whole", SubscriptionType::Exclusive).await;
    assert_eq!(parse(&take(&mut whole, 1).await[0]), (0, 2));

    let compacted = client.consumer("t", "compacted").read_compacted(true);
    let mut compacted = compacted.subscribe().await.unwrap();
    let older = take(&mut compacted, 1).await.remove(0);
    assert_eq!(parse(&older), (0, 1));
    // A correct node sends nothing until the ack, so there is only so long to wait.
    assert!(tokio::time::timeout(Duration::from_secs(1), compacted.receive()).await.is_err());
    compacted.ack(older.id);
    assert_eq!(parse(&take(&mut compacted, 1).await[0]), (0, 2));
}

/// The steps are taken in the order in which the manual gives them.
#[tokio::test(flavor = "multi_thread")]
async fn a_migration_keeps_key_order_whichever_hash_the_old_producers_used() {
    let mut cluster = nodes(1).start().await;
    let (client, url) = (cluster.client().await, cluster.pulsar_url());
    client.admin().create_partitioned_topic("t", 4).await.unwrap();
    let mut consumer = consumer(&client, "t", "s", SubscriptionType::Exclusive).await;
    crate::pulsar::stock(&mut cluster, &url, &["keyed_backlog"]).await;
    let (_, recipe) =
        include_str!("../../../../docs/scalable-topics.md").split_once("## Migrating").unwrap();
    for step in recipe.lines().filter(|line| line.starts_with(char::is_numeric)) {
        if step.contains("Migrate.") {
            client.admin().migrate_to_scalable("t", false).await.unwrap();
        } else if step.contains("replacements") || step.contains("Move producers") {
            send_rounds(&client.producer("t").create().await.unwrap(), 1000, 1..2).await;
        }
    }
    assert_eq!(client.admin().scalable_layout("t").await.unwrap().active().len(), 4);

    let received = take_and_ack(&mut consumer, 2000).await;
    assert_in_order(&received, 0);
    for hash in [geminga_proto::routing::key_partition, geminga_proto::routing::java_partition] {
        let is_elsewhere =
            |it: &Received| hash(it.message.key.as_ref().unwrap(), 4) as u64 != it.id.segment;
        assert!(received[..1000].iter().any(is_elsewhere), "the SDK has the old producer's hash");
    }
    assert_in_order(&read_all(&client, "t").await, 0);
}
