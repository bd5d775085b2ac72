//! Work whose size a user decides stays within the memory limit, and out of other topics' way.

use std::time::Instant;

use futures::StreamExt;
use geminga_client::{Message, Place};
use geminga_cluster_tests::heavy::*;
use geminga_cluster_tests::*;
use geminga_proto::pulsar::{self, Command};
use geminga_proto::v1::messaging_client::MessagingClient;
use geminga_proto::v1::{self, subscribe_request, subscribe_response};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{nodes, publish};

const LIMIT_MIB: u64 = 512;

async fn small_node() -> Cluster {
    nodes(1).set(&format!("limits.memory_bytes={}", LIMIT_MIB << 20)).start().await
}

/// Does the work once, while the node grows by less than `mib`.
async fn serve_within(cluster: &Cluster, heavy: &Heavy, mib: u64) -> Done {
    heavy.prepare(cluster).await;
    let work = in_time("the work", heavy.press(cluster, Instant::now()));
    let done = within_memory(cluster, cluster.peak_memory(1) + mib, work).await;
    assert_eq!(cluster.metric(1, "geminga_connections_shed_total").await, 0.0);
    done
}

#[tokio::test]
async fn many_peeks_at_a_message_that_expands_are_all_answered_within_the_limit() {
    let heavy = Heavy { peekers: 16, ..Heavy::default() };
    assert_eq!(serve_within(&small_node().await, &heavy, 256).await.peeks, 16);
}

#[tokio::test]
async fn a_schema_whose_defaults_nest_is_accepted_in_little_memory() {
    let heavy = Heavy { schema_uploaders: 2, ..Heavy::default() };
    assert_eq!(serve_within(&small_node().await, &heavy, 64).await.schemas, 2);
}

#[tokio::test]
async fn compactions_hold_their_share_however_large_the_keys_are() {
    let cluster = small_node().await;
    let heavy = Heavy {
        compacted_partitions: 4,
        keys_per_partition: 4000,
        key_bytes: 8 << 10,
        ..Heavy::default()
    };
    assert_eq!(serve_within(&cluster, &heavy, 48).await.compactions, 4);
    heavy.check_compacted(&cluster).await;
}

#[tokio::test]
async fn a_partition_with_more_keys_than_fit_in_memory_is_compacted_in_passes() {
    let cluster = small_node().await;
    // With this limit, a run's table holds 262,144.
    let heavy = Heavy { compacted_partitions: 1, keys_per_partition: 270_000, ..Heavy::default() };
    assert_eq!(serve_within(&cluster, &heavy, 24).await.compactions, 1);
    heavy.check_compacted(&cluster).await;
}

#[tokio::test]
async fn an_attachment_parses_its_own_schema_and_none_of_the_topics() {
    const VERSIONS: u64 = 20;
    let cluster = nodes(1).start().await;
    let mut bare = Bare::connect(&cluster).await;
    cluster.client().await.admin().create_topic("t").await.unwrap();
    let mut next_id = 0;
    // Laid out otherwise than it is stored, so that it has to be parsed.
    let mut attach = async |bare: &mut Bare, version: u64| {
        let data = format!("{:#}", schema_version(version as usize)).into();
        let schema = Some(pulsar::Schema { data, ..avro(&().into()) });
        let before = cluster.process(1).cpu_seconds();
        for producer_id in next_id..next_id + 20 {
            let producer = pulsar::Producer {
                topic: "t".into(),
                producer_id,
                schema: schema.clone(),
                ..Default::default()
            };
            bare.send(Command::Producer(producer)).await;
            let Some(Command::ProducerSuccess(success)) = bare.next().await else { panic!() };
            assert_eq!(success.schema_version(), version.to_be_bytes());
        }
        next_id += 20;
        cluster.process(1).cpu_seconds() - before
    };
    upload_schema(&mut bare, "t", &schema_version(0)).await.unwrap();
    let with_one = attach(&mut bare, 0).await;
    for version in 1..VERSIONS {
        assert_eq!(
            upload_schema(&mut bare, "t", &schema_version(version as usize)).await,
            Ok(version)
        );
    }
    let with_many = attach(&mut bare, VERSIONS - 1).await;
    assert!(with_many < 4.0 * with_one + 0.1, "{with_many} CPU seconds, against {with_one}");

    let jobs = cluster.metric(1, "geminga_work_jobs_total").await;
    attach(&mut bare, VERSIONS - 1).await;
    assert_eq!(cluster.metric(1, "geminga_work_jobs_total").await - jobs, 20.0);
}

#[tokio::test]
async fn a_plain_subscribers_entries_are_unpacked_by_the_pool_and_in_parts_if_they_grow_much() {
    const COUNT: usize = 8400;
    let cluster = small_node().await;
    let laden = ('a'..='z').fold(Message::new(""), |it, name| it.with_property(name, ""));
    let large = Message::new(vec![b'x'; 3 << 20]);
    publish_batches(&cluster, "t", [vec![laden; COUNT], vec![large.clone()]]).await;

    let start = Some(Place::Earliest.into());
    let subscription =
        Some(v1::SubscriptionOptions { name: "s".into(), start, ..Default::default() });
    let open = subscribe_request::Open {
        topic: "t".into(),
        subscription,
        permits: 10_000,
        ..Default::default()
    };
    let request = v1::SubscribeRequest { request: Some(subscribe_request::Request::Open(open)) };
    let mut stub = MessagingClient::connect(format!("http://{}", cluster.url(1))).await.unwrap();
    let requests = futures::stream::iter([request]).chain(futures::stream::pending());
    let responses = stub.subscribe(requests).await.unwrap().into_inner();
    let mut responses = responses.skip(1).map(|it| it.unwrap().response.unwrap());
    for number in 0..=COUNT {
        let response = in_time("a message", responses.next()).await;
        let Some(subscribe_response::Response::Delivery(delivery)) = response else {
            panic!("{response:?}")
        };
        let index = delivery.id.unwrap().batch_index as usize;
        let message = delivery.message.unwrap();
        match number {
            COUNT => assert!(message.payload == large.payload),
            _ => assert_eq!((index, message.properties.len()), (number, 26)),
        }
    }
    assert_eq!(cluster.metric(1, "geminga_work_jobs_total").await, 3.0);
}

#[tokio::test]
async fn metrics_are_written_as_they_are_read() {
    const READERS: usize = 1000;
    let cluster = small_node().await;
    // Each of these is escaped, on each of a subscription's sixteen lines.
    let long = "\"".repeat(200);
    publish(&cluster.client().await, &long, 0..1, false).await;
    let mut bare = Bare::connect(&cluster).await;
    for consumer_id in 0..READERS as u64 {
        let (topic, subscription) = (long.clone(), format!("{long}{consumer_id}"));
        let reader = pulsar::Subscribe {
            topic,
            subscription,
            consumer_id,
            durable: Some(false),
            ..Default::default()
        };
        bare.send(Command::Subscribe(reader)).await;
        assert!(matches!(bare.next().await, Some(Command::Success(_))));
    }
    let mut scrapes = Vec::new();
    // Held whole, their texts would overdraw the 128 MiB for bytes in flight.
    for _ in 0..20 {
        let mut socket = TcpStream::connect((cluster.ip(1), 8080)).await.unwrap();
        socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await.unwrap();
        in_time("the response to start", socket.read_u8()).await.unwrap();
        scrapes.push(socket);
    }
    let mut text = String::new();
    in_time("the rest", scrapes[0].read_to_string(&mut text)).await.unwrap();
    assert_eq!(text.matches(",subscription=").count(), 16 * READERS);
    assert_eq!(cluster.metric(1, "geminga_connections_shed_total").await, 0.0);
}

#[tokio::test]
async fn a_list_of_partitions_is_made_up_to_a_limit() {
    let cluster = small_node().await;
    let admin = cluster.client().await.admin();
    // Each topic's partitions have a quarter of a mebibyte of names.
    let list_after_creating = async |numbers: std::ops::Range<usize>| {
        for number in numbers {
            admin.create_partitioned_topic(&format!("{number:0>220}"), 1024).await.unwrap();
        }
        cluster.http_get(1, "/admin/v2/persistent/public/default").await.unwrap()
    };
    let (status, names) = list_after_creating(0..8).await;
    assert_eq!((status, names.matches("-partition-").count()), (200, 8 * 1024));
    let (status, refusal) = list_after_creating(8..130).await;
    assert!(status != 200 && refusal.contains("list them in pages"), "{status}");
}
