//! Producers whose calls share streams to their node.

use futures::future::{join_all, try_join_all};
use futures::{StreamExt, TryStreamExt};
use geminga_client::{AccessMode, Client, ErrorKind, Message};
use geminga_cluster_tests::*;
use geminga_proto::v1::produce_many_request::{Open, Part, part::Step};
use geminga_proto::v1::produce_many_response::part::Outcome;
use geminga_proto::v1::segments_client::SegmentsClient;
use geminga_proto::{Error, v1};

use crate::{nodes, receipts};

const SHARED_CALLS: &str = "geminga_shared_produce_calls_total";

async fn always_sharing(cluster: &Cluster) -> Client {
    Client::builder(&cluster.urls()).own_streams(0).connect().await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crowd_shares_by_itself_and_stores_each_message_once_across_a_kill() {
    let mut cluster = nodes(3).start().await;
    let client = cluster.client().await;
    let topics = Vec::from_iter((0..90).map(|number| format!("t{number}")));
    let create = async |topic: &String| client.producer(topic).create().await.unwrap();
    let producers = join_all(topics.iter().map(create)).await;
    assert!(cluster.total(SHARED_CALLS).await >= 90.0 - 3.0 * 16.0);

    let first = join_all(producers.iter().map(|it| send_numbered(it, 0..100))).await;
    cluster.kill(cluster.owner("t89").await);
    let check = async |((topic, producer), mut pending): ((&String, _), Vec<_>)| {
        pending.extend(send_numbered(&producer, 100..200).await);
        let sent = receipts(pending).await;
        producer.close().await.unwrap();
        assert_stored_once(&sent, &drain(&client, topic, "s").await);
    };
    join_all(topics.iter().zip(producers).zip(first).map(check)).await;
}

#[tokio::test]
async fn a_call_that_waits_fails_or_is_dropped_leaves_the_others_alone() {
    let cluster = nodes(1).start().await;
    let client = always_sharing(&cluster).await;
    let producer = |topic, mode| client.producer(topic).access_mode(mode).create();
    // One in each stream.
    let bystanders = (0..4).map(|_| producer("other", AccessMode::Shared));
    let bystanders = try_join_all(bystanders).await.unwrap();
    let all_send =
        async || try_join_all(bystanders.iter().map(|it| it.send(Message::new("")))).await;
    let holder = producer("t", AccessMode::Exclusive).await.unwrap();
    assert_eq!(producer("t", AccessMode::Exclusive).await.err().unwrap().kind(), ErrorKind::Fenced);

    let calls = async |count| {
        eventually("the call", async || (cluster.total(SHARED_CALLS).await >= count).then_some(()))
            .await;
        all_send().await.unwrap();
    };
    tokio::select! {
        _ = producer("t", AccessMode::WaitForExclusive) => panic!("it has a holder"),
        () = calls(7.0) => {}
    }
    let (successor, ()) = tokio::join!(producer("t", AccessMode::WaitForExclusive), async {
        calls(8.0).await;
        holder.close().await.unwrap();
    });
    let successor = successor.unwrap();
    successor.send(Message::new("")).await.unwrap();

    client.admin().terminate_topic("t").await.unwrap();
    assert_eq!(successor.send(Message::new("")).await.unwrap_err().kind(), ErrorKind::Terminated);
    all_send().await.unwrap();
    assert_eq!(drain(&client, "other", "s").await.len(), 12);
    assert_eq!(cluster.total(SHARED_CALLS).await, 9.0, "no other call had to be made again");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_sends_many_times_its_window_and_entries_larger_than_that() {
    let cluster = nodes(1).start().await;
    let client = always_sharing(&cluster).await;
    let producer = client.producer("t").create().await.unwrap();
    let sizes = Vec::from_iter((0..60).map(|n| if n % 20 == 0 { 4 << 20 } else { 200_000 + n }));
    for &size in &sizes {
        drop(producer.enqueue(Message::new(vec![0; size])).await.unwrap());
    }
    producer.close().await.unwrap();
    let stored = drain(&client, "t", "s").await;
    assert_eq!(Vec::from_iter(stored.iter().map(|it| it.message.payload.len())), sizes);
}

#[tokio::test]
async fn where_sharing_is_refused_each_call_gets_its_own_stream() {
    let cluster = nodes(1).set("listen.relay=true").start().await;
    let client = always_sharing(&cluster).await;
    let producer = client.producer("t").create().await.unwrap();
    let sent = receipts(send_numbered(&producer, 0..10).await).await;
    assert_stored_once(&sent, &drain(&client, "t", "s").await);
    assert_eq!(cluster.total(SHARED_CALLS).await, 0.0);
}

#[tokio::test]
async fn a_bad_call_fails_alone_and_a_bad_part_ends_the_stream_with_its_cause() {
    let cluster = nodes(1).start().await;
    let answer = async |parts: &[(u64, Option<Step>)]| {
        let parts = Vec::from_iter(parts.iter().cloned().map(|(call, step)| Part { call, step }));
        let frames = futures::stream::iter([v1::ProduceManyRequest { parts }]);
        let frames = SegmentsClient::new(cluster.channel(1)).produce_many(frames).await;
        frames.unwrap().into_inner().map_ok(|it| it.parts).try_concat().await.map_err(Error::from)
    };
    let open = || Some(Step::Open(Open::default()));
    let request = || Some(Step::Request(v1::ProduceRequest::default()));

    let failed = answer(&[(1, open()), (1, request()), (2, open())]).await.unwrap();
    let names_the_cause = |outcome: &Option<Outcome>| matches!(outcome, Some(Outcome::Failure(it)) if it.message.contains("must be `attach`"));
    assert!(failed.len() == 2 && failed.iter().all(|it| names_the_cause(&it.outcome)));

    let cases = [
        (vec![(0, open())], "a higher number"),
        (vec![(2, open()), (2, open())], "a higher number"),
        (vec![(1, request())], "has not been opened"),
        (vec![(1, open()), (1, Some(Step::Close(v1::Empty {}))), (1, request())], "been closed"),
        (vec![(1, None)], "no known step"),
        (Vec::from_iter((1..=1025).map(|call| (call, open()))), "limit of 1024 parts"),
    ];
    let check = async |(parts, cause): (Vec<_>, &str)| {
        let error = answer(&parts).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    };
    futures::stream::iter(cases).for_each(check).await;
}
