//! Whatever clients do, a node stays within `limits.memory_bytes`.

use std::time::Duration;

use futures::StreamExt;
use geminga_client::{ErrorKind, Message, Place};
use geminga_cluster_tests::*;
use geminga_proto::pulsar::{self, Command};
use geminga_proto::transport::Dialer;
use geminga_proto::v1;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::HTTP2_PREFACE;
use crate::{nodes, publish};

async fn node_with(mib: u64) -> Cluster {
    nodes(1)
        .set(&format!("limits.memory_bytes={}", mib << 20))
        .set("broker.cache_bytes=8000000")
        .start()
        .await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gibibyte_holds_a_crowd() {
    let cluster = node_with(1024).await;
    let crowd = Crowd { idle: 5000, stalled: 100, producers: 50, time: Duration::from_secs(20) };
    let outcome = crowd.press(&cluster).await;
    // Well short of the limit, as memory that creeps up would reach it in a longer run.
    assert!(outcome.peak_mib < 700 && outcome.shed == 0, "{outcome:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crowd_that_is_too_large_is_shed_and_loses_nothing() {
    let cluster = node_with(512).await;
    let crowd = Crowd { idle: 0, stalled: 450, producers: 20, time: Duration::from_secs(2) };
    let outcome = crowd.press(&cluster).await;
    assert!(outcome.peak_mib < 512 && outcome.shed > 0, "{outcome:?}");
    assert!(cluster.log(1).contains("out of memory for bytes in flight (limits.memory_bytes)"));
}

/// The start of a gRPC call, and `size` bytes of a message that has one more.
fn unfinished_call(size: usize) -> Vec<u8> {
    let frame = |kind: u8, flags: u8, stream: u8, body: &[u8]| {
        [&(body.len() as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, stream], body].concat()
    };
    let path = b"/geminga.v1.Messaging/Publish";
    // POST, http, and then the path, from HPACK's static table.
    let head = [&[0x83, 0x86, 0x04, path.len() as u8], &path[..]].concat();
    let message = [&[0], &(size as u32 + 1).to_be_bytes()[..], &vec![7; size]].concat();
    let data = message.chunks(16384).map(|data| frame(0, 0, 1, data));
    [frame(4, 1, 0, b""), frame(1, 4, 1, &head)]
        .into_iter()
        .chain(data)
        .collect::<Vec<_>>()
        .concat()
}

/// Returns once the node has sent its settings, its ack of ours, and a larger window.
async fn open_http2(cluster: &Cluster) -> TcpStream {
    let mut socket = TcpStream::connect((cluster.ip(1), 6660)).await.unwrap();
    socket.write_all(HTTP2_PREFACE).await.unwrap();
    for _ in 0..3 {
        let size = socket.read_u32().await.unwrap() >> 8;
        socket.read_exact(&mut vec![0; 5 + size as usize]).await.unwrap();
    }
    socket
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_that_never_end_are_shed_on_every_port() {
    const SIZE: usize = 1_000_000;
    let cluster = node_with(512).await;
    let frame = [&(SIZE as u32 + 1).to_be_bytes()[..], &[7; SIZE]].concat();
    let head = format!(
        "PUT /admin/v2/tenants/t HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n",
        SIZE + 1
    );
    let http = [head.as_bytes(), &[b' '; SIZE]].concat();
    let shed = async || cluster.metric(1, "geminga_connections_shed_total").await;
    // Those that come faster than the node sheds them meet its limit on connections instead.
    let refused = async || cluster.metric(1, "geminga_connections_refused_total").await;
    for (port, bytes) in [(6650, frame), (6660, unfinished_call(SIZE)), (8080, http)] {
        let shed_before = shed().await;
        let refused_before = refused().await;
        let mut held = Vec::new();
        for _ in 0..600 {
            let mut socket = match port {
                6650 => Bare::connect(&cluster).await.0,
                6660 => open_http2(&cluster).await,
                _ => TcpStream::connect((cluster.ip(1), port)).await.unwrap(),
            };
            _ = socket.write_all(&bytes).await;
            held.push(socket);
        }
        eventually(&format!("port {port} to shed"), async || {
            let (shed, refused) = (shed().await - shed_before, refused().await - refused_before);
            (shed > 200.0 && shed + refused > 450.0).then_some(())
        })
        .await;
        publish(&cluster.client().await, "t", 0..100, true).await;
        drop(held);
        eventually("the budget to be free", async || {
            (cluster.metric(1, "geminga_in_flight_bytes").await < 1e6).then_some(())
        })
        .await;
    }
    assert!(cluster.peak_memory(1) < 512, "{} MiB", cluster.peak_memory(1));
}

#[tokio::test(flavor = "multi_thread")]
async fn commands_that_wait_keep_neither_their_padding_nor_their_reads() {
    let cluster = node_with(512).await;
    let producer = cluster.client().await.producer("t").create().await.unwrap();
    let mut bare = Bare::connect(&cluster).await;
    let subscribe =
        pulsar::Subscribe { topic: "t".into(), subscription: "s".into(), ..Default::default() };
    bare.send(Command::Subscribe(subscribe)).await;
    assert!(matches!(bare.next().await, Some(Command::Success(_))));
    let flow = Command::Flow(pulsar::Flow { consumer_id: 0, permits: 100 });
    bare.send(flow.clone()).await;
    // It reads none of these, so its further commands wait.
    for _ in 0..20 {
        producer.send(Message::new(vec![0; 1 << 20])).await.unwrap();
    }

    let mut plain = bytes::BytesMut::new();
    pulsar::Frame::from(flow).encode(&mut plain);
    let mut command = plain[8..].to_vec();
    prost::encoding::bytes::encode(999, &vec![0; 4 << 20], &mut command);
    let size = command.len() as u32;
    let padded = [&(size + 5).to_be_bytes()[..], &size.to_be_bytes(), &command, &[0]].concat();
    for _ in 0..150 {
        in_time("the node to read", bare.0.write_all(&padded)).await.unwrap();
    }
    assert!(cluster.peak_memory(1) < 512, "{} MiB", cluster.peak_memory(1));
}

#[tokio::test(flavor = "multi_thread")]
async fn nacks_that_pile_up_are_charged() {
    use v1::subscribe_request::{Nack, Open, Request};

    let cluster = node_with(512).await;
    publish(&cluster.client().await, "t", 0..1, false).await;
    let start = Some(geminga_client::Place::Earliest.into());
    let subscription =
        Some(v1::SubscriptionOptions { name: "s".into(), start, ..Default::default() });
    let open = Open {
        topic: "t".into(),
        subscription,
        permits: 1,
        nack_delay_ms: Some(u32::MAX),
        ..Default::default()
    };
    let (requests, queue) = tokio::sync::mpsc::channel(1);
    let send = async |request| {
        requests.send(v1::SubscribeRequest { request: Some(request) }).await.unwrap()
    };
    send(Request::Open(open)).await;
    let mut stub = v1::messaging_client::MessagingClient::new(
        Dialer::default().dial(&cluster.url(1)).unwrap(),
    );
    let responses = stub.subscribe(tokio_stream::wrappers::ReceiverStream::new(queue)).await;
    let mut responses = responses.unwrap().into_inner();
    for _opened_and_delivered in 0..2 {
        responses.message().await.unwrap();
    }
    for first in (0..200_000).step_by(10_000) {
        let ids = (first..first + 10_000).map(|entry| v1::MessageId {
            entry,
            batch_size: 1,
            ..Default::default()
        });
        send(Request::Nack(Nack { ids: ids.collect() })).await;
    }
    eventually("the nacks to be charged", async || {
        (cluster.metric(1, "geminga_in_flight_bytes").await > 12e6).then_some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_small_request_cannot_grow_huge_by_being_decoded() {
    #[derive(Clone, PartialEq, prost::Message)]
    struct EmptyMessages(#[prost(bytes = "bytes", repeated, tag = "2")] Vec<bytes::Bytes>);

    let cluster = node_with(512).await;
    let mut stub = tonic::client::Grpc::new(Dialer::default().dial(&cluster.url(1)).unwrap());
    stub.ready().await.unwrap();
    let request = tonic::Request::new(EmptyMessages(vec![Default::default(); 4_000_000]));
    let path = "/geminga.v1.Messaging/Publish".parse().unwrap();
    let refusal = stub
        .unary::<_, (), _>(request, path, tonic_prost::ProstCodec::default())
        .await
        .unwrap_err();
    assert!(refusal.message().contains("limit of about 250000 fields"), "{refusal}");

    let mut bare = Bare::connect(&cluster).await;
    let metadata = (0..1001)
        .map(|it| pulsar::KeyValue { key: it.to_string(), value: String::new() })
        .collect();
    bare.send(Command::Producer(pulsar::Producer {
        topic: "t".into(),
        metadata,
        ..Default::default()
    }))
    .await;
    assert!(
        matches!(bare.next().await, Some(Command::Failure(it)) if it.message.contains("at most 1000 properties"))
    );
    assert!(cluster.peak_memory(1) < 512, "{} MiB", cluster.peak_memory(1));
}

#[tokio::test(flavor = "multi_thread")]
async fn loaded_topics_and_metadata_keep_to_their_shares() {
    let cluster = node_with(512).await;
    let client = cluster.client().await;
    let (admin, producer) = (client.admin(), client.producer("first").create().await.unwrap());
    let mut loaded = Vec::new();
    let refusal = loop {
        let topic = format!("non-persistent://public/default/{}", loaded.len());
        admin.create_partitioned_topic(&topic, 1024).await.unwrap();
        match client.producer(&topic).create().await {
            Ok(producer) if loaded.len() < 3 => loaded.push(producer),
            outcome => break outcome.err().unwrap(),
        }
    };
    assert!(
        refusal.to_string().contains("3276 loaded topics and partitions (limits.memory_bytes)"),
        "{refusal}"
    );

    // Each takes a quarter of a mebibyte.
    let roles = Vec::from_iter((0..1000).map(|it| format!("{it:0250}")));
    let body =
        serde_json::json!({ "adminRoles": roles, "allowedClusters": ["standalone"] }).to_string();
    let tenant = |number| format!("/admin/v2/tenants/t{number}");
    let create = async |number| {
        assert_eq!(cluster.http(1, "PUT", &tenant(number), &body).await.unwrap().0, 204)
    };
    futures::stream::iter(0..270).for_each_concurrent(4, create).await;
    let refusals = [
        admin.create_topic("more").await.unwrap_err(),
        client.consumer("first", "s").subscribe().await.err().unwrap(),
    ];
    for refusal in refusals {
        assert!(
            refusal.kind() == ErrorKind::Busy
                && refusal.to_string().contains("the metadata has its limit"),
            "{refusal}"
        );
    }
    producer.send(Message::new("what exists goes on")).await.unwrap();
    assert!(cluster.total("geminga_metadata_fullness").await >= 1.0);
    for number in 0..30 {
        assert_eq!(cluster.http(1, "DELETE", &tenant(number), "").await.unwrap().0, 204);
    }
    admin.create_topic("more").await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partitions_first_subscriptions_count_only_as_they_are_packed() {
    let cluster = node_with(512).await;
    let admin = cluster.client().await.admin();
    admin.create_partitioned_topic("t", 1).await.unwrap();
    let fullness_with = async |numbers: std::ops::Range<u32>, partitions| {
        for number in numbers {
            admin.create_subscription("t", &number.to_string(), Place::Earliest).await.unwrap();
        }
        admin.grow_topic("t", partitions).await.unwrap();
        cluster.total("geminga_metadata_fullness").await
    };
    let bulk_bytes = |fullness: f64| fullness * f64::from(64 << 20);
    let usual = bulk_bytes(fullness_with(0..4, 128).await);
    assert!(usual < 4.0 * 128.0 * 50.0, "{usual}");
    let with_more = bulk_bytes(fullness_with(4..6, 256).await);
    assert!(with_more > 2.0 * 256.0 * 200.0, "{with_more}");
}
