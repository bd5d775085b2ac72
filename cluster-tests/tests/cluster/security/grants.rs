//! What each role may do, through whichever node and protocol.

use std::time::Duration;

use geminga_client::admin::{Grant, Policies, Policy, Scope};
use geminga_client::{Client, ErrorKind, Message, Result};
use geminga_cluster_tests::*;
use geminga_proto::pulsar::{self, Code, Command};
use geminga_proto::transport::{Bearer, Dialer};
use geminga_proto::v1::messaging_client::MessagingClient;
use geminga_proto::v1::{self, subscribe_request};
use geminga_proto::{Error, build};

use super::{
    CLUSTER_SECRET, SECRET, bare_with, client_of, connect_with, locked, start_with_app, token,
};
use crate::{assert_fails, run, succeeded, take};

#[track_caller]
fn assert_denied<T>(outcome: Result<T>) {
    assert_eq!(outcome.err().map(|error| error.kind()), Some(ErrorKind::PermissionDenied));
}

#[tokio::test(flavor = "multi_thread")]
async fn each_role_gets_what_it_was_granted_through_any_node_and_after_a_migration() {
    let mut cluster = locked(3);
    cluster.set("listen.relay=true");
    cluster.set("log.level=trace");
    cluster.start_all().await;
    client_of(&cluster, "root")
        .await
        .admin()
        .create_tenant("shop", &["boss".into()])
        .await
        .unwrap();
    let boss = client_of(&cluster, "boss").await.admin();
    let (topic, other) = ("shop/ns/orders", "shop/ns/other");
    boss.create_namespace("shop/ns").await.unwrap();
    boss.create_partitioned_topic(topic, 6).await.unwrap();
    boss.grant(Scope::Topic(topic), "writer", Grant::PRODUCE).await.unwrap();
    boss.grant(Scope::Namespace("shop/ns"), "reader", Grant::CONSUME).await.unwrap();
    assert_denied(boss.cluster_status().await);
    let namespace = Scope::Namespace("shop/ns");
    let quota = Policies::default().with_storage_quota(0);
    assert_denied(boss.set_policies(namespace, quota).await);
    assert_denied(boss.clear_policies(namespace, &[Policy::StorageQuota]).await);
    assert_denied(boss.usage(&["shop/ns", "public/default"]).await);

    // Each knows one node, so most of its calls are relayed or forwarded.
    let through = async |node, role| {
        Client::builder(&cluster.url(node)).token(token(role)).connect().await.unwrap()
    };
    let (writer, reader) = (through(1, "writer").await, through(2, "reader").await);
    let producer = writer.producer(topic).create().await.unwrap();
    let mut consumer = subscribe(&reader, topic, "s").await;
    for is_migrated in [false, true] {
        for key in 0..30 {
            producer.send(Message::new("").with_key(key.to_string())).await.unwrap();
        }
        for received in take(&mut consumer, 30).await {
            consumer.ack(received.id).await.unwrap();
        }
        assert!(writer.admin().stats(topic).await.unwrap().msg_in_counter >= 30);
        assert_denied(writer.consumer(topic, "own").subscribe().await);
        assert_denied(writer.consumer(&format!("{topic}-partition-1"), "own").subscribe().await);
        assert_denied(writer.producer(other).create().await);
        assert_denied(writer.admin().list_topics("shop/ns").await);
        assert_denied(writer.admin().delete_subscription(topic, "s", true).await);
        assert_denied(reader.producer(topic).create().await);
        assert_denied(reader.admin().unload_topic(topic).await);
        assert_denied(reader.admin().grant(Scope::Topic(topic), "reader", Grant::BOTH).await);
        if !is_migrated {
            boss.migrate_to_scalable(topic, false).await.unwrap();
        }
    }
    assert_eq!(reader.admin().list_topics("shop/ns").await.unwrap().len(), 1);
    assert_eq!(boss.grants(Scope::Topic(topic)).await.unwrap()["writer"], Grant::PRODUCE);

    // A namesake inherits nothing.
    boss.delete_topic(topic, true).await.unwrap();
    boss.create_topic(topic).await.unwrap();
    eventually("the grant to be gone", async || writer.admin().topic(topic).await.err()).await;
    assert_denied(writer.producer(topic).create().await);
    for log in cluster.nodes().map(|node| cluster.log(node)) {
        assert!([SECRET, CLUSTER_SECRET, "eyJ"].iter().all(|secret| !log.contains(secret)));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_revocation_reaches_clients_that_are_attached() {
    let mut cluster = locked(1);
    let root = start_with_app(&mut cluster).await;
    let app = client_of(&cluster, "app").await;
    let producer = app.producer("t").create().await.unwrap();
    let mut consumer = subscribe(&app, "t", "sdk").await;

    let dialer = Dialer { bearer: Bearer::new(|| token("app")), ..Dialer::default() };
    let mut plain = MessagingClient::new(dialer.dial(&cluster.url(1)).unwrap());
    let subscription = Some(build!(v1::SubscriptionOptions { name: "plain".into() }));
    let open = subscribe_request::Open { topic: "t".into(), subscription, ..Default::default() };
    let open = v1::SubscribeRequest { request: Some(subscribe_request::Request::Open(open)) };
    let requests =
        futures::StreamExt::chain(futures::stream::iter([open]), futures::stream::pending());
    let mut deliveries = plain.subscribe(requests).await.unwrap().into_inner();
    deliveries.message().await.unwrap();
    let publish = v1::PublishRequest { topic: "pooled".into(), messages: vec![Default::default()] };
    plain.publish(publish.clone()).await.unwrap();

    let mut stock = bare_with(&cluster, connect_with(Some(&token("app")))).await;
    let attach = Command::Producer(pulsar::Producer { topic: "t".into(), ..Default::default() });
    stock.send(attach.clone()).await;
    assert!(matches!(stock.next().await, Some(Command::ProducerSuccess(_))));
    let subscribe =
        pulsar::Subscribe { topic: "t".into(), subscription: "stock".into(), ..Default::default() };
    stock.send(Command::Subscribe(subscribe)).await;
    assert!(matches!(stock.next().await, Some(Command::Success(_))));

    let everywhere = Scope::Namespace("public/default");
    root.grant(everywhere, "app", Grant::CONSUME).await.unwrap();
    assert!(matches!(stock.next().await, Some(Command::CloseProducer(_))));
    stock.send(attach).await;
    assert!(
        matches!(stock.next().await, Some(Command::Failure(it)) if it.error == Code::Authorization as i32)
    );
    assert_denied(producer.send(Message::new("")).await);
    assert_denied(plain.publish(publish).await.map_err(Error::from));
    assert!(tokio::time::timeout(Duration::from_millis(200), consumer.receive()).await.is_err());

    root.revoke(everywhere, "app").await.unwrap();
    assert!(matches!(stock.next().await, Some(Command::CloseConsumer(_))));
    assert_denied(in_time("the consumer's end", consumer.receive()).await);
    assert_denied(in_time("the stream's end", deliveries.message()).await.map_err(Error::from));

    root.grant(everywhere, "app", Grant::PRODUCE).await.unwrap();
    eventually("the producer to be back", async || producer.send(Message::new("")).await.ok())
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn grants_are_managed_by_the_command_line_and_by_pulsars_routes() {
    let mut cluster = locked(1);
    cluster.set("auth.anonymous_role=guest");
    cluster.start_all().await;
    let secret_file = cluster.dir().join("auth.token_secret_file");
    let mut create = cluster.command(&["tokens", "create", "--subject", "root", "--secret-file"]);
    let token_file = cluster.dir().join("root.token");
    std::fs::write(&token_file, succeeded(run(create.arg(secret_file), b"").await)).unwrap();
    let as_root = async |args: &str| {
        let mut command = cluster.command(&Vec::from_iter(args.split(' ')));
        String::from_utf8(succeeded(run(command.arg("--token-file").arg(&token_file), b"").await))
            .unwrap()
    };
    as_root("tenants create shop --admin-roles boss,deputy").await;
    as_root("tenants update shop --admin-roles boss").await;
    assert!(!as_root("tenants get shop").await.contains("deputy"));

    let rest = async |method, path: &str, body| {
        cluster
            .http_as(Some(&token("boss")), 1, method, &format!("/admin/v2/{path}"), body)
            .await
            .unwrap()
    };
    let policies = r#"{"auth_policies": {"namespace_auth": {"first": ["consume"]}}}"#;
    assert_eq!(rest("PUT", "namespaces/shop/ns", policies).await.0, 204);
    as_root("topics create shop/ns/t").await;
    let produce = async || run(&mut cluster.command(&["produce", "shop/ns/t"]), b"line").await;
    assert_fails(produce().await, 1, r#"role "guest" may not"#);
    as_root("topics grant-permission shop/ns/t --role guest --actions produce").await;
    succeeded(produce().await);
    assert_eq!(rest("POST", "namespaces/shop/ns/permissions/guest", r#"["consume"]"#).await.0, 204);
    assert_eq!(
        rest("POST", "namespaces/shop/ns/permissions/guest", r#"["everything"]"#).await.0,
        412
    );
    let listed = rest("GET", "persistent/shop/ns/t/permissions", "").await.1;
    assert_eq!(listed, r#"{"first":["consume"],"guest":["consume","produce"]}"#);

    assert_eq!(rest("DELETE", "persistent/shop/ns/t/permissions/guest", "").await.0, 204);
    assert_fails(produce().await, 1, "may not produce");
    as_root("namespaces revoke-permission shop/ns --role guest").await;
    let table = as_root("namespaces permissions shop/ns").await;
    assert!(table.contains("first") && !table.contains("guest"));
    let unknown = pulsar::Connect { auth_method: Some("other".into()), ..Default::default() };
    let producer = pulsar::Producer { topic: "shop/ns/t".into(), ..Default::default() };
    let answer = bare_with(&cluster, unknown).await.ask(Command::Producer(producer)).await;
    assert!(matches!(&answer, Command::Failure(it) if it.message.contains("guest")), "{answer:?}");
    // A wrong token is not the same as none.
    assert_fails(
        run(cluster.command(&["produce", "shop/ns/t"]).env("GEMINGA_TOKEN", "x"), b"").await,
        1,
        "not a signed",
    );
}
