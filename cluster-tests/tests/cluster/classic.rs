//! Classic clients on scalable topics. `clients` has the Java client's own scenarios for them.

use std::process::Stdio;

use futures::future::join_all;
use geminga_client::admin::{Policies, Scope};
use geminga_client::{AccessMode, Admin, ErrorKind, Place};
use geminga_cluster_tests::*;
use geminga_proto::pulsar::{self, Code, Command};
use geminga_proto::routing::range_slot;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::pulsar5::{ack, attach, code_of, delivery, producer, send, subscription};
use crate::{backlog, nodes, numbers, publish, python, take};

async fn serve_classic(admin: &Admin, deduplication: bool) {
    let policies = Policies::default().with_classic_clients(true).with_deduplication(deduplication);
    admin.set_policies(Scope::Namespace("public/default"), policies).await.unwrap();
}

async fn attached(cluster: &Cluster, request: pulsar::Producer) -> (Bare, pulsar::ProducerSuccess) {
    // An earlier connection under its name may not have been seen to close.
    eventually("the name to be free", async || {
        let mut bare = Bare::connect(cluster).await;
        match bare.ask(Command::Producer(request.clone())).await {
            Command::ProducerSuccess(success) => Some((bare, success)),
            other => {
                assert_eq!(code_of(other), Some(Code::ProducerBusy as i32));
                None
            }
        }
    })
    .await
}

async fn store(bare: &mut Bare, numbers: std::ops::Range<u64>) {
    let answer = bare.ask(send(numbers.clone())).await;
    assert!(
        matches!(&answer, Command::SendReceipt(it) if it.sequence_id == numbers.start),
        "{answer:?}"
    );
}

/// Each program sends half of the messages in as many rounds, and takes all with two consumers.
#[tokio::test(flavor = "multi_thread")]
async fn java_and_python_keep_each_key_in_order_through_migration_splits_a_merge_and_a_kill() {
    const ROUNDS: usize = 8;
    const MESSAGES: u64 = 100_000;
    let mut cluster = nodes(3).start().await;
    let admin = cluster.client().await.admin();
    serve_classic(&admin, true).await;
    admin.create_partitioned_topic("t", 2).await.unwrap();
    for name in ["java", "python", "audit"] {
        admin.create_subscription("t", name, Place::Earliest).await.unwrap();
    }
    let mut programs =
        [programs::java("clients", "geminga.classic.KeyedFlow"), python("keyed_flow.py")].map(
            |mut it| {
                it.args([cluster.pulsar_url(), ROUNDS.to_string(), MESSAGES.to_string()]);
                let mut child = it
                    .stdin(Stdio::piped())
                    .stdout(Stdio::piped())
                    .stderr(Stdio::inherit())
                    .spawn()
                    .unwrap();
                (BufReader::new(child.stdout.take().unwrap()).lines(), child)
            },
        );

    for round in 0..ROUNDS {
        for (lines, child) in &mut programs {
            assert_eq!(
                in_time("a round", lines.next_line()).await.unwrap().as_deref(),
                Some("ready")
            );
            child.stdin.as_mut().unwrap().write_all(b"\n").await.unwrap();
        }
        // Each says this in the middle of its round.
        for (lines, _) in &mut programs {
            assert_eq!(
                in_time("sends", lines.next_line()).await.unwrap().as_deref(),
                Some("sending")
            );
        }
        match round {
            1 => drop(admin.migrate_to_scalable("t", false).await.unwrap()),
            2..=4 => drop(admin.split_segment("t", round as u64).await.unwrap()),
            5 => drop(admin.merge_segments("t", 6, 7).await.unwrap()),
            6 => {
                let victim = cluster.owner("t-partition-10").await;
                cluster.kill(victim);
                cluster.start(victim).await;
            }
            _ => {}
        }
    }
    for status in join_all(programs.iter_mut().map(|(_, child)| child.wait())).await {
        assert!(status.unwrap().success());
    }
    assert_eq!(backlog(&admin, "t", "audit").await, MESSAGES);
}

#[tokio::test]
async fn a_resend_stores_nothing_twice_across_migration_split_merge_and_reload() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    serve_classic(&admin, true).await;
    admin.create_partitioned_topic("t", 2).await.unwrap();
    let mut reader = client.reader("t").start_at(Place::Earliest).subscribe().await.unwrap();
    for round in 0..5 {
        let (mut bare, success) = attached(&cluster, producer("t-partition-1")).await;
        assert_eq!(success.last_sequence_id, Some(round as i64 * 50 - 1));
        for earlier in 0..=round {
            store(&mut bare, earlier * 50..earlier * 50 + 50).await;
        }
        match round {
            0 => admin.migrate_to_scalable("t", false).await.map(drop),
            1 => admin.split_segment("t", 2).await.map(drop),
            2 => admin.merge_segments("t", 5, 3).await.map(drop),
            _ => admin.unload_topic("t").await,
        }
        .unwrap();
    }
    // The same name counts by itself on each partition.
    let (mut bare, success) = attached(&cluster, producer("t-partition-0")).await;
    assert_eq!(success.last_sequence_id, Some(-1));
    store(&mut bare, 0..1).await;

    assert_eq!(admin.stats("t").await.unwrap().publishers[0].producer_name, "p");
    let layout = admin.scalable_layout("t").await.unwrap();
    let stored = take(&mut reader, 251).await;
    for it in &stored {
        assert!(
            layout
                .segment(it.id.segment)
                .unwrap()
                .has_slot(range_slot(it.message.key.as_ref().unwrap()))
        );
    }
    let mut stored = numbers(&stored);
    stored.sort_unstable();
    assert!(stored.into_iter().eq([0].into_iter().chain(0..250)));
    admin.create_subscription("t", "all", Place::Earliest).await.unwrap();
    assert_eq!(backlog(&admin, "t", "all").await, 251);
}

#[tokio::test(flavor = "multi_thread")]
async fn without_deduplication_splits_and_merges_still_store_each_send_once() {
    let cluster = nodes(1).start().await;
    let admin = cluster.client().await.admin();
    serve_classic(&admin, false).await;
    admin.create_scalable_topic("t", 1).await.unwrap();
    admin.create_subscription("t", "s", Place::Earliest).await.unwrap();
    let (mut bare, _) = attached(&cluster, producer("t")).await;
    let reshape = async {
        for first in [0, 3, 6] {
            admin.split_segment("t", first).await.unwrap();
            admin.merge_segments("t", first + 1, first + 2).await.unwrap();
        }
    };
    let mut reshape = std::pin::pin!(reshape);
    let mut is_reshaped = false;
    let mut sent = 0;
    while !is_reshaped {
        let mut burst = std::pin::pin!(async {
            // With the same ids each time, which only deduplication would mind.
            for _ in 0..20 {
                bare.send(send(0..10)).await;
            }
            for _ in 0..20 {
                assert!(matches!(bare.next().await, Some(Command::SendReceipt(_))));
            }
        });
        tokio::select! {
            () = &mut burst => {}
            () = &mut reshape => is_reshaped = futures::FutureExt::map(burst, |()| true).await,
        }
        sent += 200;
    }
    assert_eq!(backlog(&admin, "t", "s").await, sent);
}

#[tokio::test]
async fn a_producer_from_before_deduplication_is_not_judged_by_its_names_earlier_ids() {
    let cluster = nodes(1).start().await;
    let admin = cluster.client().await.admin();
    serve_classic(&admin, false).await;
    admin.create_scalable_topic("t", 4).await.unwrap();
    admin.create_subscription("t", "s", Place::Earliest).await.unwrap();
    store(&mut attached(&cluster, producer("t")).await.0, 1000..1050).await;
    let (mut bare, success) = attached(&cluster, producer("t")).await;
    store(&mut bare, 0..1).await;
    drop(bare);

    serve_classic(&admin, true).await;
    let again = pulsar::Producer { topic_epoch: success.topic_epoch, ..producer("t") };
    store(&mut attached(&cluster, again).await.0, 1..51).await;
    assert_eq!(backlog(&admin, "t", "s").await, 101);
}

#[tokio::test]
async fn an_ack_finds_its_segment_after_a_reconnect_and_a_seek_reopens_a_drained_one() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    serve_classic(&admin, false).await;
    admin.create_scalable_topic("t", 1).await.unwrap();
    publish(&client, "t", 0..1, false).await;
    admin.split_segment("t", 0).await.unwrap();
    publish(&client, "t", 1..2, false).await;
    let mut bare = Bare::connect(&cluster).await;
    attach(&mut bare, subscription("t", 3)).await;
    let (of_parent, _) = delivery(&mut bare).await;
    bare.ask(Command::CloseConsumer(Default::default())).await;

    assert_eq!(code_of(bare.ask(Command::Subscribe(subscription("t", 3))).await), None);
    ack(&mut bare, &of_parent).await;
    eventually("the ack", async || (backlog(&admin, "t", "s").await == 1).then_some(())).await;
    bare.send(Command::Flow(pulsar::Flow { consumer_id: 0, permits: 10 })).await;
    assert_eq!(delivery(&mut bare).await.1[0].payload, "1");

    admin.seek("t", "s", Place::Earliest).await.unwrap();
    while !matches!(bare.next().await.unwrap(), Command::CloseConsumer(_)) {}
    attach(&mut bare, subscription("t", 3)).await;
    assert_eq!(delivery(&mut bare).await.1[0].payload, "0");
}

#[tokio::test]
async fn only_those_that_cannot_carry_on_block_a_migration_and_the_policy_can_be_turned_off() {
    let cluster = nodes(1).start().await;
    let admin = cluster.client().await.admin();
    serve_classic(&admin, false).await;
    let exclusive = pulsar::Producer { access_mode: Some(1), ..producer("t") };
    let encrypting = pulsar::Producer { encrypted: Some(true), ..producer("t") };
    for (request, close) in [
        (Command::Producer(encrypting), Command::CloseProducer(Default::default())),
        (Command::Producer(exclusive), Command::CloseProducer(Default::default())),
        (Command::Subscribe(subscription("t", 2)), Command::CloseConsumer(Default::default())),
    ] {
        let mut bare = Bare::connect(&cluster).await;
        assert_eq!(code_of(bare.ask(request).await), None);
        assert_eq!(
            admin.migrate_to_scalable("t", false).await.unwrap_err().kind(),
            ErrorKind::Busy
        );
        bare.send(close).await;
        while !matches!(bare.next().await.unwrap(), Command::Success(_)) {}
    }
    admin.migrate_to_scalable("t", false).await.unwrap();

    let ((mut writer, _), mut reader) =
        (attached(&cluster, producer("t")).await, Bare::connect(&cluster).await);
    attach(&mut reader, subscription("t", 1)).await;
    admin
        .set_policies(Scope::Topic("t"), Policies::default().with_classic_clients(false))
        .await
        .unwrap();
    assert!(matches!(writer.next().await, Some(Command::CloseProducer(_))));
    assert!(matches!(reader.next().await, Some(Command::CloseConsumer(_))));
    assert_eq!(
        code_of(writer.ask(Command::Producer(producer("t"))).await),
        Some(Code::TopicTerminated as i32)
    );
}

#[tokio::test]
async fn a_migration_is_refused_if_its_producers_would_outgrow_a_limit() {
    let cluster = nodes(1).set("limits.max_producers=100").start().await;
    let admin = cluster.client().await.admin();
    serve_classic(&admin, false).await;
    admin.create_partitioned_topic("t", 8).await.unwrap();
    let mut producers = Vec::new();
    for index in 0..8 {
        producers.push(attached(&cluster, producer(&format!("t-partition-{index}"))).await);
    }
    let refusal = admin.migrate_to_scalable("t", false).await.unwrap_err();
    assert!(refusal.to_string().contains("would need 64 attachments"), "{refusal}");
}

#[tokio::test]
async fn an_id_from_before_a_growth_is_no_more_a_new_producers_after_it_has_reconnected() {
    let cluster = nodes(1).start().await;
    let admin = cluster.client().await.admin();
    serve_classic(&admin, true).await;
    admin.create_partitioned_topic("t", 1).await.unwrap();
    admin.create_subscription("t", "s", Place::Earliest).await.unwrap();
    store(&mut attached(&cluster, producer("t-partition-0")).await.0, 0..10).await;
    admin.grow_topic("t", 2).await.unwrap();
    admin.migrate_to_scalable("t", true).await.unwrap();

    let mut topic_epoch = None;
    for number in 0..3 {
        let request = pulsar::Producer { topic_epoch, ..producer("t-partition-0") };
        let (mut bare, success) = attached(&cluster, request).await;
        assert_eq!(success.last_sequence_id, Some(number as i64 - 1));
        store(&mut bare, number..number + 1).await;
        topic_epoch = success.topic_epoch;
    }
    assert_eq!(backlog(&admin, "t", "s").await, 13);
}

#[tokio::test]
async fn a_producer_that_was_fenced_while_idle_does_not_return_after_the_holder() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    serve_classic(&client.admin(), false).await;
    client.admin().create_scalable_topic("t", 2).await.unwrap();
    let (mut bare, success) = attached(&cluster, producer("t")).await;
    let holder = client.producer("t").access_mode(AccessMode::ExclusiveWithFencing);
    let holder = holder.create().await.unwrap();
    assert!(matches!(bare.next().await, Some(Command::CloseProducer(_))));
    holder.close().await.unwrap();

    let again = pulsar::Producer { topic_epoch: success.topic_epoch, ..producer("t") };
    assert_eq!(
        code_of(bare.ask(Command::Producer(again)).await),
        Some(Code::ProducerFenced as i32)
    );
}
