//! Transactions in plain gRPC, the command line, REST, the metrics and the console.

use futures::StreamExt;
use futures::channel::mpsc;
use geminga_client::{ErrorKind, Message};
use geminga_cluster_tests::*;
use geminga_proto::v1::messaging_client::MessagingClient;
use geminga_proto::v1::subscribe_request::{Ack, Open, Request};
use geminga_proto::v1::subscribe_response::Response;
use geminga_proto::{Error, v1};
use serde_json::{Value, json};

use super::{begin, create, numbered, send_in, sending};
use crate::{assert_fails, backlog, nodes, numbers, publish, python, run, succeeded, take};

#[tokio::test(flavor = "multi_thread")]
async fn plain_grpc_consumes_publishes_and_commits_through_three_different_nodes() {
    let cluster = nodes(3).set("broker.max_message_size=65536").start().await;
    let client = cluster.client().await;
    for topic in ["in", "out"] {
        create(&client, topic).await;
    }
    publish(&client, "in", 0..1, false).await;
    let stub = |node| MessagingClient::new(cluster.channel(node));
    let (requests, stream) = mpsc::unbounded();
    let send = |it| requests.unbounded_send(v1::SubscribeRequest { request: Some(it) }).unwrap();
    let mut subscription = v1::SubscriptionOptions { name: "s".into(), ..Default::default() };
    subscription.set_type(v1::SubscriptionType::Shared);
    let (topic, subscription) = ("in".into(), Some(subscription));
    send(Request::Open(Open { topic, subscription, permits: 10, ..Default::default() }));
    let mut responses = stub(1).subscribe(stream).await.unwrap().into_inner().skip(1);
    let mut next =
        async || in_time("a response", responses.next()).await.unwrap().unwrap().response;

    // The first is too large, which aborts the transaction.
    for message in [Message::new(vec![0; 100_000]), numbered(7)] {
        let Some(Response::Delivery(delivery)) = next().await else { panic!("no delivery") };
        let begun = stub(2).begin_transaction(v1::BeginTransactionRequest::default()).await;
        let transaction = begun.unwrap().into_inner().transaction;
        let (ids, request_id) = (Vec::from_iter(delivery.id), Some(1));
        let ack = Ack { ids, request_id, transaction: Some(transaction), cumulative: false };
        send(Request::Ack(ack.clone()));
        assert!(matches!(next().await, Some(Response::AckConfirmed(_))));

        let messages = vec![v1::Message { transaction: Some(transaction), ..message.into() }];
        let published = stub(3).publish(v1::PublishRequest { topic: "out".into(), messages }).await;
        let ended = stub(1).commit_transaction(v1::TransactionRequest { transaction }).await;
        let failure = ended.err().map(|status| Error::from(status).kind());
        assert_eq!(failure, published.as_ref().err().map(|_| ErrorKind::TransactionAborted));
        if published.is_ok() {
            let begun = stub(2).begin_transaction(v1::BeginTransactionRequest::default()).await;
            let transaction = Some(begun.unwrap().into_inner().transaction);
            send(Request::Ack(Ack { transaction, ..ack }));
            let Some(Response::AckRefused(refused)) = next().await else { panic!("no refusal") };
            assert_eq!(refused.cause.unwrap().reason, "TRANSACTION_CONFLICT");
        }
    }
    assert_eq!(backlog(&client.admin(), "in", "s").await, 0);
    assert_eq!(numbers(&drain(&client, "out", "s").await), [7]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_operator_finds_what_holds_a_subscription_back_and_aborts_it() {
    let cluster = nodes(3).start().await;
    let client = cluster.client().await;
    let geminga = async |args: &[&str]| run(&mut cluster.command(args), b"").await;
    let shown = async |args: &[&str]| String::from_utf8(succeeded(geminga(args).await)).unwrap();
    create(&client, "t").await;
    let mut consumer = subscribe(&client, "t", "s").await;
    let (stuck, other) = (sending(&client, "t", 0..2).await, begin(&client).await);
    publish(&client, "t", 2..3, false).await;
    let [id, other] = [&stuck, &other].map(|it| it.id().to_string());

    let finding = client.admin().explain("t", "s").await.unwrap().findings.remove(0);
    assert_eq!((&*finding.cause, finding.transaction), ("OPEN_TRANSACTION", Some(id.clone())));
    for (options, expected) in [
        (&[][..], [true, true]),
        (&["--topic", "t"], [true, false]),
        (&["--older-than", "1h"], [false, false]),
    ] {
        let list = shown(&[&["transactions", "list"], options].concat()).await;
        assert_eq!([&id, &other].map(|it| list.contains(it)), expected, "{list}");
    }
    let one = shown(&["transactions", "show", &format!("(0,{id})")]).await;
    assert!(one.contains("OPEN") && one.contains("persistent://public/default/t"), "{one}");
    assert_fails(geminga(&["transactions", "show", "12x"]).await, 2, "12x");
    assert_fails(geminga(&["transactions", "abort", "7"]).await, 1, "transaction 7");

    shown(&["transactions", "abort", &id]).await;
    assert_eq!(numbers(&take(&mut consumer, 1).await), [2]);
    assert!(shown(&["transactions", "show", &id]).await.contains("ABORTED"));
}

#[tokio::test(flavor = "multi_thread")]
async fn rest_and_the_metrics_show_what_transactions_have_done() {
    let cluster = nodes(3).start().await;
    let client = cluster.client().await;
    let get = async |path: &str| {
        let (status, body) = cluster.http_get(2, &format!("/admin/v2/{path}")).await.unwrap();
        (status, serde_json::from_str::<Value>(&body).unwrap())
    };
    for topic in ["in", "out"] {
        create(&client, topic).await;
    }
    sending(&client, "in", 0..1).await.commit().await.unwrap();
    sending(&client, "out", 0..1).await.abort().await.unwrap();
    let (mut consumer, open) = (subscribe(&client, "in", "s").await, begin(&client).await);
    let id = take(&mut consumer, 1).await[0].id;
    consumer.ack_in(&open, id).await.unwrap();
    send_in(&client, &open, "out", 1..3).await;

    let (_, list) = get("transactions").await;
    assert_eq!(
        (&list["total"], &list["transactions"][0]["id"]),
        (&json!(1), &json!(open.id().to_string()))
    );
    let (_, one) = get(&format!("transactions/{}", open.id())).await;
    let parts = &one["parts"];
    assert_eq!(
        (&parts[0]["acks"]["s"]["entries"], &parts[1]["sentMessages"]),
        (&json!(1), &json!(2)),
        "{one}"
    );
    assert_eq!(get("transactions/7").await.0, 404);
    assert_eq!(get("transactions?limit=1001").await.0, 412);
    let (_, stats) = get("persistent/public/default/out/stats").await;
    let counts =
        ["ongoing", "committed", "aborted"].map(|it| stats[format!("{it}TxnCount")].clone());
    assert_eq!(counts, [1, 0, 1]);

    for (name, expected) in
        [("created", 3.0), ("committed", 1.0), ("aborted", 1.0), ("timeout", 0.0)]
    {
        let series =
            format!(r#"pulsar_txn_{name}_total{{cluster="standalone",coordinator_id="0"}}"#);
        assert_eq!(cluster.total(&series).await, expected, "{name}");
    }
    let series = r#"pulsar_txn_active_count{cluster="standalone",coordinator_id="0"}"#;
    assert_eq!(cluster.metric(cluster.leader().await, series).await, 1.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_console_leads_from_a_lagging_topic_to_its_transaction_and_aborts_that() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let mut consumer = subscribe(&client, "t", "<u>s</u>").await;
    publish(&client, "t", 0..1, false).await;
    let (id, open) = (take(&mut consumer, 1).await[0].id, sending(&client, "t", 1..3).await);
    consumer.ack_in(&open, id).await.unwrap();
    let mut browser = python("console.py");
    browser.args([&cluster.http_url(1), "transactions", &open.id().to_string()]);
    succeeded(browser.output().await.unwrap());
    assert_eq!(numbers(&take(&mut consumer, 1).await), [0]);
}
