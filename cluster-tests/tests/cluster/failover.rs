//! Nodes die, pause and return while messages flow.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use futures::FutureExt;
use geminga_client::{Client, ErrorKind, Message, Producer};
use geminga_cluster_tests::*;
use geminga_proto::entry::{Compression, Origin, pack};
use geminga_proto::v1::segments_client::SegmentsClient;
use geminga_proto::v1::{self, produce_request, produce_response};
use tokio::io::AsyncWriteExt;
use tokio::time::{interval, sleep};

use crate::{nodes, numbers, receipts, succeeded};

async fn patient_producer(client: &Client, topic: &str) -> Producer {
    client.producer(topic).send_timeout(None).create().await.unwrap()
}

/// Real text of many authors, encodings and line endings: the sources of our dependencies.
fn real_text(size: usize) -> Vec<u8> {
    let home = || PathBuf::from(std::env::var_os("HOME").unwrap()).join(".cargo");
    let sources =
        std::env::var_os("CARGO_HOME").map_or_else(home, PathBuf::from).join("registry/src");
    let mut text = Vec::new();
    // A machine that has fetched few crates has less than that, so the files may come round again.
    for path in files_under(&sources).iter().cycle() {
        let file = std::fs::read(path).unwrap();
        if file.len() < 1 << 20 && !file.contains(&0) && file.ends_with(b"\n") {
            text.extend(file);
        }
        if text.len() >= size {
            return text;
        }
    }
    panic!("{} is empty", sources.display());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_text_file_survives_each_node_being_killed() {
    let text = real_text(100_000_000);
    let mut cluster = nodes(3).set("ledger.max_bytes=16000000").start().await;
    let mut command = cluster.command(&["produce", "file", "--url", &cluster.url(1)]);
    let mut produce = command.stdin(Stdio::piped()).spawn().unwrap();
    let mut stdin = produce.stdin.take().unwrap();

    // The owner, the leader, then every node in turn, each with input still on its way.
    let mut parts = text.chunks(text.len().div_ceil(11));
    stdin.write_all(parts.next().unwrap()).await.unwrap();
    for round in 0..5 {
        let victim = match round {
            0 => cluster.owner("file").await,
            1 => cluster.leader().await,
            _ => round - 1,
        };
        let (before, after) = parts.next().unwrap().split_at(4_000_000);
        stdin.write_all(before).await.unwrap();
        cluster.kill(victim);
        stdin.write_all(after).await.unwrap();
        let (written, ()) =
            tokio::join!(stdin.write_all(parts.next().unwrap()), cluster.start(victim));
        written.unwrap();
    }
    drop(stdin);
    succeeded(in_time("produce", produce.wait_with_output()).await.unwrap());

    let lines = text.iter().filter(|&&byte| byte == b'\n').count().to_string();
    let url = cluster.url(cluster.others(cluster.owner("file").await)[0]);
    let consume = ["consume", "file", "--subscription", "s", "--from", "earliest", "--url", &url];
    let copy =
        succeeded(cluster.command(&consume).args(["--count", &lines]).output().await.unwrap());
    assert!(copy == text, "differs at byte {:?}", copy.iter().zip(&text).position(|(a, b)| a != b));
    assert_eq!(drain(&cluster.client().await, "file", "s").await, []);
    println!("{} bytes in {lines} lines", text.len());
}

#[tokio::test(flavor = "multi_thread")]
async fn one_node_down_changes_nothing_and_two_stop_receipts_until_they_return() {
    let mut cluster = nodes(3).start().await;
    let leader = cluster.leader().await;
    cluster.kill(leader);
    let client = cluster.client().await;
    for topic in ["a", "b", "c", "d", "e", "f"] {
        client.admin().create_topic(topic).await.unwrap();
        let sent =
            receipts(send_numbered(&patient_producer(&client, topic).await, 0..50).await).await;
        assert_stored_once(&sent, &drain(&client, topic, "s").await);
    }

    let patient = patient_producer(&client, "a").await;
    let hasty =
        client.producer("b").send_timeout(Some(Duration::from_secs(6))).create().await.unwrap();
    let survivor = cluster.owner("a").await;
    let second = cluster.others(survivor).into_iter().find(|&node| node != leader).unwrap();
    cluster.kill(second);
    let mut waiting = send_numbered(&patient, 50..100).await;
    assert_eq!(hasty.send(Message::new("0")).await.unwrap_err().kind(), ErrorKind::Timeout);
    assert!(waiting.iter_mut().all(|pending| pending.now_or_never().is_none()));
    let (status, reason) = cluster.http_get(survivor, "/ready").await.unwrap();
    assert!(status == 503 && reason.contains("Raft leader"), "{status} {reason}");

    cluster.start(leader).await;
    receipts(waiting).await;
    hasty.send(Message::new("1")).await.unwrap();
    assert_eq!(numbers(&drain(&client, "a", "s").await), Vec::from_iter(0..100));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_resumed_owner_gets_nothing_receipted_in_its_deleted_ledger() {
    let mut cluster = nodes(3).set("retention.seconds=0").start().await;
    let client = cluster.client().await;
    let mut consumer = subscribe(&client, "t", "s").await;
    let producer = patient_producer(&client, "t").await;
    let old_ledger = producer.send(Message::new("0")).await.unwrap().id.unwrap().position.ledger;
    let old_owner = cluster.owner("t").await;

    // A bare stream with no keep-alive, which outlives the pause as a stalled client's would.
    let (requests, queue) = tokio::sync::mpsc::unbounded_channel();
    let send = |request| requests.send(v1::ProduceRequest { request: Some(request) }).unwrap();
    send(produce_request::Request::Attach(produce_request::Attach {
        segment: Some(v1::SegmentName { topic: "t".into(), segment: 0, topic_id: 0 }),
        producer_name: "stale".into(),
        attachment: Some(v1::Attachment::default()),
        ..Default::default()
    }));
    let mut stub =
        SegmentsClient::connect(format!("http://{}", cluster.url(old_owner))).await.unwrap();
    let queue = tokio_stream::wrappers::UnboundedReceiverStream::new(queue);
    let mut stale = stub.produce(queue).await.unwrap().into_inner();
    assert!(matches!(
        stale.message().await.unwrap().unwrap().response,
        Some(produce_response::Response::Attached(_))
    ));

    cluster.pause(old_owner);
    let second = in_time("a takeover", producer.send(Message::new("1"))).await.unwrap().id.unwrap();
    assert!(second.position.ledger > old_ledger);
    let first = consumer.receive().await.unwrap();
    consumer.ack(first.id).await.unwrap();
    consumer.close().await.unwrap();
    let admin = cluster.client_via(cluster.others(old_owner)[0]).await.admin();
    eventually("the old ledger's deletion", async || {
        let is_listed =
            admin.topic("t").await.ok()?.segments[0].ledgers.iter().any(|it| it.id == old_ledger);
        let mut deleted = 0.0;
        for node in cluster.others(old_owner) {
            deleted += cluster.metric(node, "geminga_bookie_deleted_ledgers_total").await;
        }
        (!is_listed && deleted >= 2.0).then_some(())
    })
    .await;

    // Waiting in its socket, so the old owner may write it before it learns anything else.
    let origin = Origin { producer_name: "stale", publish_time: 0 };
    let entries = vec![pack(origin, Compression::None, &[Message::new("stale")])];
    send(produce_request::Request::Entries(produce_request::Entries { entries }));
    cluster.resume(old_owner);
    let answer = in_time("the old owner's answer", stale.message()).await;
    assert_eq!(answer.unwrap_err().code(), tonic::Code::Unavailable);

    cluster.ready(old_owner).await;
    let new_owner = cluster.owner("t").await;
    cluster.kill(new_owner);
    let third = producer.send(Message::new("2")).await.unwrap().id.unwrap();
    let left = drain(&client, "t", "s").await;
    assert_eq!(numbers(&left), [1, 2]);
    assert!(left[0].id == second && left[1].id == third && second < third);
}

#[tokio::test(flavor = "multi_thread")]
async fn receipts_and_confirmed_acks_survive_killing_every_node() {
    let mut cluster = nodes(3).start().await;
    let client = cluster.client().await;
    let sent = receipts(send_numbered(&patient_producer(&client, "t").await, 0..6000).await).await;
    let ids: Vec<_> = sent.iter().map(|receipt| receipt.id.unwrap()).collect();
    let holes = subscribe(&client, "t", "holes").await;
    let prefix = subscribe(&client, "t", "prefix").await;
    let acks =
        ids.iter().step_by(2).map(|&id| holes.ack(id)).chain([prefix.ack_cumulative(ids[4321])]);
    futures::future::try_join_all(acks.map(IntoFuture::into_future)).await.unwrap();

    cluster.kill_all();
    drop((holes, prefix));
    cluster.start_all().await;
    assert_stored_once(&sent, &drain(&client, "t", "new").await);
    assert_eq!(numbers(&drain(&client, "t", "holes").await), Vec::from_iter((1..6000).step_by(2)));
    assert_eq!(numbers(&drain(&client, "t", "prefix").await), Vec::from_iter(4322..6000));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_send_retried_after_the_write_timeout_is_stored_once() {
    let cluster = nodes(3).set("broker.write_timeout_seconds=2").start().await;
    let client = cluster.client().await;
    let producer = patient_producer(&client, "t").await;
    let owner = cluster.owner("t").await;
    let mut pace = interval(Duration::from_millis(50));
    let mut pending = Vec::new();
    for number in 0..200 {
        pace.tick().await;
        match number {
            40 => cluster.others(owner).into_iter().for_each(|node| cluster.pause(node)),
            160 => {
                let undecided =
                    |pending: &mut geminga_client::PendingReceipt| pending.now_or_never().is_none();
                assert!(pending[41..].iter_mut().all(undecided));
                cluster.others(owner).into_iter().for_each(|node| cluster.resume(node));
            }
            _ => {}
        }
        pending.extend(send_numbered(&producer, number..number + 1).await);
    }
    assert_stored_once(&receipts(pending).await, &drain(&client, "t", "s").await);
    assert!(cluster.log(owner).contains("no quorum of nodes confirmed a write"));
}

#[tokio::test(flavor = "multi_thread")]
async fn sends_whose_receipts_were_lost_are_stored_once_and_get_their_real_ids() {
    let mut cluster = nodes(3).proxied().start().await;
    let client = cluster.client().await;
    let producer = patient_producer(&client, "t").await;
    let mut sent = Vec::new();
    for round in 0..5 {
        let (owner, first) = (cluster.owner("t").await, round * 10_000);
        sent.extend(receipts(send_numbered(&producer, first..first + 1000).await).await);
        let stored_before = cluster.metric(owner, "geminga_messages_in_total").await;
        cluster.proxy.withhold_answers(true);
        let mut pending = send_numbered(&producer, first + 1000..first + 6000).await;
        eventually("the owner to store them", async || {
            (cluster.metric(owner, "geminga_messages_in_total").await >= stored_before + 5000.0)
                .then_some(())
        })
        .await;
        pending.extend(send_numbered(&producer, first + 6000..first + 10_000).await);
        cluster.kill(owner);
        assert!((&mut pending[0]).now_or_never().is_none());
        cluster.proxy.withhold_answers(false);
        sent.extend(receipts(pending).await);
        cluster.start(owner).await;
    }
    assert_stored_once(&sent, &drain(&client, "t", "s").await);
}

#[tokio::test(flavor = "multi_thread")]
async fn unloads_and_lost_quorums_during_rollover_leave_no_topic_stuck() {
    let cluster = nodes(3).set("ledger.max_entries=10").start().await;
    let client = cluster.client().await;
    let producer = client.producer("t").batching(false).send_timeout(None).create().await.unwrap();
    let (mut consumer, admin) = (subscribe(&client, "t", "s").await, client.admin());
    let (mut pending, mut received) = (Vec::new(), Vec::new());
    for round in 0..50 {
        pending.extend(send_numbered(&producer, round * 60..(round + 1) * 60).await);
        // Unload with part of the round stored, and a roll of the ledger likely under way.
        while received.len() < round * 60 + 5 + round % 40 {
            received.push(in_time("a message", consumer.receive()).await.unwrap());
        }
        let owner = cluster.owner("t").await;
        let stall = async {
            if round % 20 == 10 {
                cluster.others(owner).into_iter().for_each(|node| cluster.pause(node));
                sleep(Duration::from_secs(10)).await;
                cluster.others(owner).into_iter().for_each(|node| cluster.resume(node));
            }
        };
        tokio::join!(admin.unload_topic("t"), stall).0.unwrap();
    }
    let sent = receipts(pending).await;
    assert_stored_once(&sent[..received.len()], &received);
    assert_stored_once(&sent, &drain(&client, "t", "late").await);
    assert!(admin.topic("t").await.unwrap().segments[0].ledgers.len() >= 250);
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_hands_over_topics_and_leadership_with_nothing_to_recover() {
    // So long that only a handover can explain a new owner.
    let mut cluster = nodes(3).set("cluster.session_timeout_seconds=600").start().await;
    let client = cluster.client().await;
    let producer = patient_producer(&client, "t").await;
    let mut pending = Vec::new();
    for round in 0..2 {
        pending.extend(send_numbered(&producer, round * 5000..(round + 1) * 5000).await);
        let node = if round == 0 { cluster.leader().await } else { cluster.owner("t").await };
        assert!(cluster.terminate(node).await.success());
        assert!(round > 0 || cluster.log(node).contains("handed over Raft leadership"));
        let survivor = cluster.client_via(cluster.others(node)[0]).await.admin();
        survivor.list_topics("public/default").await.unwrap();
        assert!(!survivor.cluster_status().await.unwrap().nodes[node as usize - 1].live);
        cluster.start(node).await;
    }
    assert_stored_once(&receipts(pending).await, &drain(&client, "t", "s").await);
    assert!(cluster.nodes().all(|node| !cluster.log(node).contains("recovered a ledger")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_carries_on_across_failover_without_repeats_or_gaps() {
    let mut cluster = nodes(3).set("cluster.session_timeout_seconds=600").start().await;
    let client = cluster.client().await;
    let sent =
        receipts(send_numbered(&patient_producer(&client, "t").await, 0..30_000).await).await;
    let consumer = client.consumer("t", "s").start_at(geminga_client::Place::Earliest);
    let mut consumer = consumer.prefetch(100, 1 << 20).subscribe().await.unwrap();
    let mut received = Vec::new();
    while received.len() < sent.len() {
        received.push(in_time("a message", consumer.receive()).await.unwrap());
        consumer.ack(received[received.len() - 1].id);
        if received.len() == 10_500 {
            let owner = cluster.owner("t").await;
            cluster.kill(owner);
        }
    }
    consumer.close().await.unwrap();
    assert_stored_once(&sent, &received);
    assert_eq!(drain(&client, "t", "s").await, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_owner_that_is_cut_off_sends_its_idle_consumers_away() {
    let mut cluster = nodes(3).start().await;
    let consumer = subscribe(&cluster.client().await, "t", "s").await;
    let owner = cluster.owner("t").await;
    cluster.others(owner).into_iter().for_each(|node| cluster.kill(node));
    let fault = eventually("a fault", async || consumer.connection_fault()).await;
    assert_eq!(fault.kind(), ErrorKind::Unavailable);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partitioned_owner_gives_up_its_clients_and_refuses_lookups_until_it_is_back() {
    let (cluster, network) = nodes(3).start_with_network().await;
    let client = cluster.client().await;
    let mut consumer = subscribe(&client, "t", "s").await;
    let producer = patient_producer(&client, "t").await;
    let owner = cluster.owner("t").await;
    let mut stub = SegmentsClient::connect(format!("http://{}", cluster.url(owner))).await.unwrap();
    let segment = v1::SegmentName { topic: "t".into(), ..Default::default() };
    let lookup = v1::LocateRequest { segment: Some(segment) };

    network.isolate(owner, cluster.others(owner));
    in_time("a receipt", producer.send(Message::new("m"))).await.unwrap();
    let received = in_time("the message", consumer.receive()).await.unwrap();
    assert_eq!(received.message.payload, "m");
    let refusal = stub.locate(lookup.clone()).await.unwrap_err();
    assert!(refusal.message().contains("cut off"), "{refusal}");

    network.heal();
    eventually("a lookup", async || stub.locate(lookup.clone()).await.ok()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_that_returns_gets_copies_again() {
    let mut cluster = nodes(3).start().await;
    // A node is ready with one other bookie, and starts a new ledger once it has reached the third.
    let knows_both = |node| cluster.log(node).matches("connected to a bookie").count() >= 2;
    eventually("every link", async || cluster.nodes().all(knows_both).then_some(())).await;
    let client = cluster.client().await;
    let producer = patient_producer(&client, "t").await;
    let ledger = async || {
        producer.send(Message::new(vec![0; 10_000])).await.unwrap().id.unwrap().position.ledger
    };
    let first = ledger().await;
    let member = cluster.others(cluster.owner("t").await)[0];
    cluster.kill(member);
    assert_eq!(ledger().await, first, "losing one member needs no new ledger");
    cluster.start(member).await;
    eventually("the member to store entries", async || {
        let is_new = ledger().await > first;
        (is_new && cluster.metric(member, "geminga_bookie_written_bytes_total").await > 10_000.0)
            .then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_terminated_node_always_exits_with_success() {
    let mut cluster = nodes(1).build();
    for _ in 0..30 {
        cluster.start(1).await;
        assert!(cluster.terminate(1).await.success());
    }
}
