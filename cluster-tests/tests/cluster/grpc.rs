//! The gRPC surface, as clients without the SDK see it.

use futures::StreamExt;
use geminga_cluster_tests::*;
use geminga_proto::entry::{Compression, Message, Origin, pack};
use geminga_proto::v1::messaging_client::MessagingClient;
use geminga_proto::v1::segments_client::SegmentsClient;
use geminga_proto::v1::{
    self, produce_request, produce_response, publish_stream_request, publish_stream_response,
};
use geminga_proto::{Error, ErrorKind};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1 as reflection;

use crate::{nodes, numbers, python, run, succeeded};

#[tokio::test]
async fn python_stubs_publish_and_consume_through_nodes_that_are_not_the_owner() {
    let cluster = nodes(3).start().await;
    let client = cluster.client().await;
    let _keeps_it_loaded = client.producer("python").create().await.unwrap();
    let owner = cluster.owner("python").await;
    let urls = cluster.others(owner).map(|node| cluster.url(node));
    succeeded(run(python("messaging.py").args(urls).arg("python"), b"").await);
    assert_eq!(cluster.owner("python").await, owner);
    assert_eq!(numbers(&drain(&client, "python", "sdk").await), Vec::from_iter(0..200));
    assert_eq!(numbers(&drain(&client, "python", "from-python").await), Vec::from_iter(150..200));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_client_that_resends_by_sequence_id_stores_each_message_once() {
    use publish_stream_request::{Open, Request};

    let mut cluster = nodes(3).proxied().start().await;
    let publish = async |channel, count: u64| {
        let open = Request::Open(Open {
            topic: "t".into(),
            producer_name: Some("plain".into()),
            ..Default::default()
        });
        let messages = (0..count)
            .map(|n| Request::Message(Message::new(n.to_string()).with_sequence_id(n).into()));
        let requests = [open]
            .into_iter()
            .chain(messages)
            .map(|it| v1::PublishStreamRequest { request: Some(it) });
        MessagingClient::new(channel)
            .publish_stream(futures::stream::iter(requests))
            .await
            .unwrap()
            .into_inner()
    };
    for round in 1..=5 {
        // Each round sends everything again, and loses the node it talks to halfway.
        let entry_node = round % 3 + 1;
        let responses = publish(cluster.channel(entry_node), round * 2000).await;
        responses.take(round as usize * 2000 - 1000).for_each(async |it| assert!(it.is_ok())).await;
        cluster.kill(entry_node);
        cluster.start(entry_node).await;
    }
    let responses: Vec<_> =
        publish(cluster.channel(1), 10_000).await.map(|it| it.unwrap().response).collect().await;
    assert!(
        matches!(&responses[0], Some(publish_stream_response::Response::Opened(it)) if it.last_sequence_id >= Some(8998))
    );
    assert_eq!(responses.len(), 10_001);
    assert_eq!(numbers(&drain(&cluster.client().await, "t", "s").await), Vec::from_iter(0..10_000));
}

#[tokio::test]
async fn the_owner_drops_duplicates_and_stores_nothing_after_a_refusal() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    client.admin().create_topic("t").await.unwrap();
    let entry = |n: u64| {
        let origin = Origin { producer_name: "p", publish_time: 0 };
        pack(origin, Compression::None, &[Message::new(n.to_string()).with_sequence_id(n)])
    };
    let attach = produce_request::Request::Attach(produce_request::Attach {
        segment: Some(v1::SegmentName { topic: "t".into(), segment: 0, topic_id: 0 }),
        producer_name: "p".into(),
        attachment: Some(v1::Attachment::default()),
        ..Default::default()
    });
    let entries = vec![entry(0), entry(0), entry(1), entry(2).slice(..15), entry(3)];
    let requests =
        [attach, produce_request::Request::Entries(produce_request::Entries { entries })];
    let requests =
        futures::stream::iter(requests.map(|it| v1::ProduceRequest { request: Some(it) }));
    let mut responses =
        SegmentsClient::new(cluster.channel(1)).produce(requests).await.unwrap().into_inner();

    responses.message().await.unwrap();
    let Some(produce_response::Response::Receipts(it)) =
        responses.message().await.unwrap().unwrap().response
    else {
        panic!("expected receipts");
    };
    let stored: Vec<_> =
        it.receipts.iter().map(|it| (it.sequence_id, it.position.is_some())).collect();
    assert_eq!(stored, [(0, true), (0, false), (1, true)]);
    assert_eq!(Error::from(responses.message().await.unwrap_err()).kind(), ErrorKind::Corrupt);
    assert_eq!(numbers(&drain(&client, "t", "s").await), [0, 1]);
}

#[tokio::test]
async fn health_follows_the_quorum_and_reflection_lists_the_services() {
    let mut cluster = nodes(3).set("log.format=json").start().await;
    let list = reflection::ServerReflectionRequest {
        message_request: Some(reflection::server_reflection_request::MessageRequest::ListServices(
            String::new(),
        )),
        ..Default::default()
    };
    let mut stub =
        reflection::server_reflection_client::ServerReflectionClient::new(cluster.channel(1));
    let listed = stub
        .server_reflection_info(futures::stream::iter([list]))
        .await
        .unwrap()
        .into_inner()
        .message()
        .await;
    let listed = format!("{:?}", listed.unwrap());
    assert!(
        ["Admin", "Messaging", "Segments"]
            .iter()
            .all(|name| listed.contains(&format!("geminga.v1.{name}")))
    );

    let mut health = HealthClient::new(cluster.channel(1));
    let mut reaches = async |wanted| {
        let is_reached = async || {
            let request =
                tonic_health::pb::HealthCheckRequest { service: "geminga.v1.Messaging".into() };
            (health.check(request).await.ok()?.into_inner().status() == wanted).then_some(())
        };
        eventually("the health status", is_reached).await;
    };
    reaches(ServingStatus::Serving).await;
    cluster.kill(2);
    cluster.kill(3);
    reaches(ServingStatus::NotServing).await;
    let log = cluster.log(1);
    assert!(
        log.lines()
            .all(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["level"]
                .is_string())
    );
}

#[tokio::test]
async fn a_burst_of_cancelled_calls_does_not_cost_a_connection_its_streams() {
    use geminga_proto::v1::admin_client::AdminClient;

    let cluster = nodes(1).start().await;
    let mut stub = AdminClient::connect(format!("http://{}", cluster.url(1))).await.unwrap();
    stub.get_cluster_status(v1::Empty {}).await.unwrap();
    cluster.pause(1);
    let mut survivor = stub.clone();
    let survivor = tokio::spawn(async move { survivor.get_cluster_status(v1::Empty {}).await });
    let cancelled = (0..500).map(async |_| {
        tokio::time::timeout(
            std::time::Duration::from_millis(300),
            stub.clone().list_tenants(v1::Empty {}),
        )
        .await
        .unwrap_err()
    });
    futures::future::join_all(cancelled).await;
    let mut last = stub.clone();
    let last = tokio::spawn(async move { last.get_cluster_status(v1::Empty {}).await });
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    cluster.resume(1);
    survivor.await.unwrap().unwrap();
    last.await.unwrap().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_from_a_web_page_is_refused() {
    let cluster = nodes(1).start().await;
    let channel = geminga_proto::transport::Dialer::default().dial(&cluster.url(1)).unwrap();
    let mut request = tonic::Request::new(geminga_proto::v1::Empty {});
    request.metadata_mut().insert("origin", "https://elsewhere.example".parse().unwrap());
    let outcome =
        geminga_proto::v1::admin_client::AdminClient::new(channel).list_tenants(request).await;
    assert_eq!(outcome.unwrap_err().code(), tonic::Code::PermissionDenied);
}
