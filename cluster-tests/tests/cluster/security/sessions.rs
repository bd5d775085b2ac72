//! Pulsar 5's sessions and classic clients of scalable topics, under grants.

use geminga_client::admin::{Grant, Policies, Scope};
use geminga_proto::pulsar::{self, Code, Command, scalable};
use geminga_proto::v1::produce_request::{Attach, Request};
use geminga_proto::v1::segments_client::SegmentsClient;
use geminga_proto::{transport, v1};

use super::{bare_with, connect_with, locked, start_with_app, token};

const TOPIC: &str = "topic://public/default/t";

fn sessions() -> [Command; 3] {
    let (topic, namespace) = (TOPIC.to_owned(), "public/default".into());
    let (subscription, consumer_name) = ("s".into(), "c".into());
    [
        Command::WatchLayout(scalable::WatchLayout { topic: topic.clone(), ..Default::default() }),
        Command::Join(scalable::Join { topic, subscription, consumer_name, ..Default::default() }),
        Command::WatchNamespace(scalable::WatchNamespace { namespace, ..Default::default() }),
    ]
}

fn error_of(answer: Command) -> Option<i32> {
    match answer {
        Command::LayoutUpdate(it) => it.error,
        Command::Joined(it) => it.error,
        Command::NamespaceUpdate(it) => it.error,
        Command::Failure(it) => Some(it.error),
        Command::ProducerSuccess(_) | Command::Success(_) => None,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn each_needs_a_grant_and_ends_when_that_is_revoked() {
    let mut cluster = locked(1);
    let root = start_with_app(&mut cluster).await;
    root.create_scalable_topic(TOPIC, 1).await.unwrap();
    root.set_policies(Scope::Topic(TOPIC), Policies::default().with_classic_clients(true))
        .await
        .unwrap();
    let attachments =
        ["segment://public/default/t/0000-ffff-0", "t"].into_iter().flat_map(|topic| {
            let (topic, subscription) = (topic.to_owned(), "shared".to_owned());
            [
                Command::Producer(pulsar::Producer { topic: topic.clone(), ..Default::default() }),
                Command::Subscribe(pulsar::Subscribe {
                    topic,
                    subscription,
                    r#type: 1,
                    ..Default::default()
                }),
            ]
        });
    let mut admitted = Vec::new();
    for request in sessions().into_iter().chain(attachments) {
        let mut stranger = bare_with(&cluster, connect_with(Some(&token("stranger")))).await;
        assert_eq!(error_of(stranger.ask(request.clone()).await), Some(Code::Authorization as i32));
        let mut app = bare_with(&cluster, connect_with(Some(&token("app")))).await;
        assert_eq!(error_of(app.ask(request).await), None);
        admitted.push(app);
    }

    root.grant(Scope::Namespace("public/default"), "app", Grant::default()).await.unwrap();
    for (index, mut app) in admitted.into_iter().enumerate() {
        match app.next().await {
            None => assert!(index < sessions().len()),
            Some(it) => {
                assert!(matches!(it, Command::CloseProducer(_) | Command::CloseConsumer(_)))
            }
        }
    }
}

#[tokio::test]
async fn only_a_node_may_attach_on_a_clients_behalf() {
    let mut cluster = locked(2);
    cluster.set("listen.relay=true");
    start_with_app(&mut cluster).await.create_topic("t").await.unwrap();
    let dialer =
        transport::Dialer { bearer: transport::Bearer::new(|| token("app")), ..Default::default() };
    // One of the two would relay the call.
    for node in 1..=2 {
        let mut stub =
            SegmentsClient::new(dialer.dial(&format!("{}:6660", cluster.ip(node))).unwrap());
        let attach = Attach {
            segment: Some(v1::SegmentName { topic: "t".into(), ..Default::default() }),
            producer_name: "p".into(),
            attachment: Some(Default::default()),
            on_behalf: Some(v1::OnBehalf { has_schema: true, ..Default::default() }),
            ..Default::default()
        };
        let first = v1::ProduceRequest { request: Some(Request::Attach(attach)) };
        let mut request = tonic::Request::new(futures::stream::iter([first]));
        request.metadata_mut().insert("geminga-forwarded", 1.into());
        assert!(stub.produce(request).await.unwrap_err().message().contains("only a node"));
    }
}
