//! Pulsar's binary protocol, with the stock Python client and with bare frames.

use std::process::Stdio;

use geminga_client::admin::{Policies, Scope};
use geminga_client::{Compression, Message};
use geminga_cluster_tests::*;
use geminga_proto::entry::{Origin, pack};
use geminga_proto::pulsar::{self, Code, Command, Frame};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::pulsar5::{attach, code_of, delivery, subscription};
use crate::{nodes, numbers, publish, python};

pub async fn stock(cluster: &mut Cluster, url: &str, args: &[&str]) {
    let mut child = python("stock.py")
        .arg(url)
        .args(args)
        .stdin(Stdio::piped())
        .stderr(Stdio::inherit())
        .spawn()
        .unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut paused = None;
    while let Some(line) = in_time("the stock client", lines.next_line()).await.unwrap() {
        if line == "pause" {
            paused = Some(cluster.owner("t").await);
            paused.inspect(|&owner| cluster.pause(owner));
            stdin.write_all(b"\n").await.unwrap();
        } else if line == "kill" {
            let owner = match paused.take() {
                Some(owner) => owner,
                None => cluster.owner("t").await,
            };
            cluster.kill(owner);
            stdin.write_all(b"\n").await.unwrap();
            cluster.start(owner).await;
        }
    }
    assert!(child.wait().await.unwrap().success());
}

#[tokio::test(flavor = "multi_thread")]
async fn stock_clients_ride_out_the_owners_death_under_every_subscription_type() {
    for kind in ["Exclusive", "Failover", "Shared", "KeyShared"] {
        let mut cluster = nodes(3).start().await;
        let (client, url) = (cluster.client().await, cluster.pulsar_url());
        let deduplicate = Policies::default().with_deduplication(true);
        client.admin().set_policies(Scope::Namespace("public/default"), deduplicate).await.unwrap();
        stock(&mut cluster, &url, &["failover", kind]).await;
        assert_eq!(numbers(&drain(&client, "t", "audit").await), Vec::from_iter(0..3000), "{kind}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stock_producer_that_reconnects_before_its_first_receipt_loses_nothing() {
    let mut cluster = nodes(3).start().await;
    let (client, url) = (cluster.client().await, cluster.pulsar_url());
    let deduplicate = Policies::default().with_deduplication(true);
    client.admin().set_policies(Scope::Namespace("public/default"), deduplicate).await.unwrap();
    stock(&mut cluster, &url, &["early_reconnect"]).await;
    assert_eq!(numbers(&drain(&client, "t", "s").await), Vec::from_iter(0..20));
}

#[tokio::test(flavor = "multi_thread")]
async fn each_protocol_reads_the_others_batched_and_compressed_messages() {
    let mut cluster = nodes(3).start().await;
    let (client, url) = (cluster.client().await, cluster.pulsar_url());
    let message = |n: usize| {
        Message::new(format!("{n}{:50}", "")).with_key("k").with_property("n", n.to_string())
    };
    for (index, codec) in Compression::ALL.into_iter().enumerate() {
        let producer = client.producer("from-sdk").compression(codec).create().await.unwrap();
        for n in index * 100..index * 100 + 100 {
            producer.enqueue(message(n)).await.unwrap();
        }
        producer.close().await.unwrap();
    }
    stock(&mut cluster, &url, &["interop"]).await;
    let received = drain(&client, "from-stock", "s").await;
    assert!(received.iter().any(|it| it.id.batch_size > 1));
    let expected: Vec<_> = (0..500).map(|n| message(n).with_sequence_id(n as u64 % 100)).collect();
    assert_eq!(Vec::from_iter(received.into_iter().map(|it| it.message)), expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn schemas_evolve_and_survive_failover() {
    let mut cluster = nodes(3).start().await;
    let url = cluster.pulsar_url();
    stock(&mut cluster, &url, &["schemas"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn compaction_keeps_each_keys_latest_value_after_the_originals_are_gone() {
    let mut cluster =
        nodes(3).set("ledger.max_age_seconds=1").set("retention.seconds=0").start().await;
    let (client, url) = (cluster.client().await, cluster.pulsar_url());
    let (producer, admin) = (client.producer("t").create().await.unwrap(), client.admin());
    admin.create_subscription("t", "hold", geminga_client::Place::Earliest).await.unwrap();
    let value = |value: &'static str| Message::new(value).with_key(&value[..1]);
    for round in [
        vec![value("b1"), value("a1"), value("a2"), value("a3")],
        vec![value("c1"), Message::tombstone("b")],
    ] {
        let pending =
            futures::future::try_join_all(round.into_iter().map(|it| producer.enqueue(it))).await;
        crate::receipts(pending.unwrap()).await;
        in_time("compaction", heavy::compact(&admin, "t")).await;
    }
    admin.delete_subscription("t", "hold", false).await.unwrap();
    until_trimmed(&admin, "t").await;
    let owner = cluster.owner("t").await;
    cluster.kill(owner);
    cluster.start(owner).await;

    stock(&mut cluster, &url, &["compacted"]).await;
    // From a time, and from an entry that compaction dropped.
    let dropped =
        geminga_client::MessageId::new(0, geminga_client::Position { ledger: 1, entry: 0 }, 0, 1);
    for place in [geminga_client::Place::PublishTime(1), geminga_client::Place::Id(dropped)] {
        let mut reader =
            client.reader("t").read_compacted(true).start_at(place).subscribe().await.unwrap();
        assert_eq!(crate::take(&mut reader, 1).await[0].message.payload, "a3");
    }
    let view = client.table_view("t").await.unwrap();
    assert_eq!(
        view.snapshot().unwrap(),
        [("a".into(), "a3".into()), ("c".into(), "c1".into())].into()
    );
    producer.send(Message::tombstone("a")).await.unwrap();
    eventually("the tombstone", async || view.get(b"a").unwrap().is_none().then_some(())).await;

    // A view is complete once its topic is terminated, and stays readable after its reader has gone.
    client.admin().terminate_topic("t").await.unwrap();
    let has_no_reader = async || {
        let stats = client.admin().stats("t").await.ok()?;
        stats.subscriptions.values().all(|it| it.consumers.is_empty()).then_some(())
    };
    drop(producer);
    eventually("the view's reader to end", has_no_reader).await;
    assert_eq!(view.get(b"c").unwrap().unwrap(), "c1");
}

#[tokio::test(flavor = "multi_thread")]
async fn with_relay_both_protocols_need_only_one_address() {
    let mut cluster = nodes(3).set("listen.relay=true").start().await;
    let url = format!("pulsar://{}:6650", cluster.ip(1));
    stock(&mut cluster, &url, &["round_trip"]).await;
    let client = cluster.client_via(1).await;
    let mut owners = std::collections::BTreeSet::new();
    for topic in (0..9).map(|n| n.to_string()) {
        publish(&client, &topic, 100..101, true).await;
        assert_eq!(numbers(&drain(&client, &topic, "sdk").await), [topic.parse().unwrap(), 100]);
        owners.insert(cluster.owner(&topic).await);
    }
    assert!(owners.len() > 1);

    // Only to members: here the target is the node's own HTTP port.
    let mut bare = Bare::dial(&cluster, Some(format!("pulsar://{}:8080", cluster.ip(1)))).await;
    assert!(
        matches!(bare.next().await, Some(Command::Failure(it)) if it.message.contains("live members"))
    );
}

#[tokio::test]
async fn a_refused_send_fails_alone_rather_than_being_resent_for_ever() {
    let mut cluster = nodes(1).start().await;
    let url = cluster.pulsar_url();
    stock(&mut cluster, &url, &["refused"]).await;
    assert_eq!(numbers(&drain(&cluster.client().await, "t", "s").await), [0]);
}

#[tokio::test]
async fn bad_frames_close_their_own_connection_and_a_bad_checksum_refuses_its_send() {
    let cluster = nodes(1).start().await;
    let mut good = Bare::connect(&cluster).await;
    for junk in
        [&[0x7f, 0xff, 0xff, 0xff][..], &[0, 0, 0, 5, 0, 0, 0, 1, 0xff], &[0, 0, 0, 4, 0, 0, 0, 9]]
    {
        let mut bad = Bare::connect(&cluster).await;
        bad.0.write_all(junk).await.unwrap();
        assert_eq!(bad.next().await, None);
    }

    good.send(Command::EndTxnOnPartition(pulsar::Request { request_id: 5 })).await;
    assert!(
        matches!(good.next().await, Some(Command::Failure(it)) if it.message.contains("use END_TXN"))
    );
    let subscribe = pulsar::Subscribe {
        topic: "t".into(),
        subscription: "s".into(),
        replicate_subscription_state: Some(true),
        durable: Some(false),
        ..Default::default()
    };
    good.send(Command::Subscribe(subscribe)).await;
    assert!(
        matches!(good.next().await, Some(Command::Failure(it)) if it.message.contains("must be durable"))
    );

    good.send(Command::Producer(pulsar::Producer {
        topic: "t".into(),
        producer_name: Some("p".into()),
        ..Default::default()
    }))
    .await;
    assert!(matches!(good.next().await, Some(Command::ProducerSuccess(_))));
    for sequence_id in 0..3 {
        let message = Message::new(sequence_id.to_string()).with_sequence_id(sequence_id);
        let mut entry =
            pack(Origin { producer_name: "p", publish_time: 0 }, Compression::None, &[message])
                .to_vec();
        entry[3] ^= u8::from(sequence_id == 1);
        good.send(Frame {
            command: Command::Publish(pulsar::Publish { sequence_id, ..Default::default() }),
            entry: entry.into(),
        })
        .await;
    }
    assert!(matches!(good.next().await, Some(Command::SendReceipt(it)) if it.sequence_id == 0));
    assert!(
        matches!(good.next().await, Some(Command::SendError(it)) if (it.sequence_id, it.error) == (1, Code::Checksum as i32))
    );
    assert!(matches!(good.next().await, Some(Command::CloseProducer(_))));
    assert_eq!(numbers(&drain(&cluster.client().await, "t", "s").await), [0]);
}

#[tokio::test]
async fn a_consumer_that_subscribes_twice_gets_again_what_it_has_dropped_from_its_queue() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    publish(&client, "t", 0..3, false).await;
    let read = async |bare: &mut Bare, request, numbers: &[&str]| {
        attach(bare, request).await;
        for &number in numbers {
            assert_eq!(delivery(bare).await.1[0].payload, number);
        }
    };
    let mut bare = Bare::connect(&cluster).await;
    for _ in 0..2 {
        read(&mut bare, subscription("t", 0), &["0", "1", "2"]).await;
    }
    let refusal = bare.ask(Command::Subscribe(subscription("other", 0))).await;
    assert_eq!(code_of(refusal), Some(Code::NotAllowed as i32));

    // A reader from the latest keeps the place that it had first.
    let reader =
        pulsar::Subscribe { durable: Some(false), initial_position: None, ..subscription("u", 0) };
    let mut bare = Bare::connect(&cluster).await;
    assert_eq!(code_of(bare.ask(Command::Subscribe(reader.clone())).await), None);
    publish(&client, "u", 0..2, false).await;
    for _ in 0..2 {
        read(&mut bare, reader.clone(), &["0", "1"]).await;
    }
}

#[tokio::test]
async fn a_consumer_that_stops_reading_is_sent_a_bounded_amount_and_holds_up_nobody() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let mut stalled = Bare::connect(&cluster).await;
    stalled
        .send(Command::Subscribe(pulsar::Subscribe {
            topic: "t".into(),
            subscription: "stalled".into(),
            ..Default::default()
        }))
        .await;
    assert!(matches!(stalled.next().await, Some(Command::Success(_))));
    stalled.send(Command::Flow(pulsar::Flow { consumer_id: 0, permits: u32::MAX })).await;

    let producer = client.producer("t").create().await.unwrap();
    for _ in 0..100 {
        producer.send(Message::new(vec![0; 1 << 20])).await.unwrap();
    }
    let taken = cluster.metric(1, "geminga_messages_out_total").await;
    assert!((1.0..30.0).contains(&taken), "{taken} MiB");
    assert_eq!(drain(&client, "t", "other").await.len(), 100);
}
