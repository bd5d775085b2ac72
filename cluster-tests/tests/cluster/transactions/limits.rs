//! What is refused, and how.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use geminga_client::ErrorKind;
use geminga_cluster_tests::*;

use super::{LONG, assert_refused, begin, create, numbered};
use crate::{nodes, numbers, publish, take};

#[tokio::test(flavor = "multi_thread")]
async fn the_number_and_the_timeout_of_transactions_are_limited() {
    let nodes = nodes(3).set("transactions.max_open=2").set("transactions.max_timeout_seconds=600");
    let cluster = nodes.start().await;
    let client = cluster.client().await;
    for timeout in [Duration::ZERO, LONG + Duration::from_millis(1), Duration::MAX] {
        let outcome = client.begin_transaction(timeout).await;
        assert_refused(outcome, ErrorKind::InvalidArgument, "transactions.max_timeout_seconds");
    }
    let (first, _second) = (begin(&client).await, begin(&client).await);
    let outcome = client.begin_transaction(LONG).await;
    assert_refused(outcome, ErrorKind::Busy, "transactions.max_open");
    first.commit().await.unwrap();
    begin(&client).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_that_grows_too_large_fails_whole_and_spares_the_rest() {
    let cluster = nodes(1).set("transactions.max_entries=3").start().await;
    let client = cluster.client().await;
    create(&client, "t").await;
    let producer = client.producer("t").create().await.unwrap();
    let sender = begin(&client).await;
    for number in 10..13 {
        producer.send_in(&sender, numbered(number)).await.unwrap();
    }
    let outcome = producer.send_in(&sender, numbered(13)).await;
    assert_refused(outcome, ErrorKind::InvalidArgument, "transactions.max_entries");
    assert_refused(sender.commit().await, ErrorKind::TransactionAborted, "max_entries");
    producer.send(numbered(0)).await.unwrap();

    publish(&client, "t", 1..4, false).await;
    let (mut consumer, acker) = (subscribe(&client, "t", "s").await, begin(&client).await);
    for received in take(&mut consumer, 4).await {
        consumer.ack_in(&acker, received.id);
    }
    assert_refused(acker.commit().await, ErrorKind::TransactionAborted, "max_entries");
    consumer.close().await.unwrap();
    assert_eq!(numbers(&drain(&client, "t", "s").await), [0, 1, 2, 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_could_not_be_undone_or_repeated_is_refused() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let volatile = client.producer("non-persistent://public/default/v").create().await.unwrap();
    let outcome = volatile.send_in(&begin(&client).await, numbered(0)).await;
    assert_refused(outcome, ErrorKind::Unsupported, "non-persistent");

    let producer = client.producer("t").create().await.unwrap();
    let outcome = producer.send_in(&begin(&client).await, numbered(0).with_sequence_id(7)).await;
    assert_refused(outcome, ErrorKind::InvalidArgument, "sequence id");

    let mut reader = client.reader("t").subscribe().await.unwrap();
    producer.send(numbered(0)).await.unwrap();
    let id = take(&mut reader, 1).await[0].id;
    assert_refused(
        reader.ack_in(&begin(&client).await, id).await,
        ErrorKind::InvalidArgument,
        "reader",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn transactions_wait_for_the_feature_level() {
    let cluster = nodes(1).set("cluster.max_feature_level=1").start().await;
    let client = cluster.client().await;
    let refusal = client.begin_transaction(LONG).await.unwrap_err().to_string();
    assert!(refusal.contains("feature level 2"), "{refusal}");
    let list = client.admin().list_transactions(None, Duration::ZERO, 0).await.unwrap();
    assert_eq!(list.total, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_busy_client_gets_each_transaction_once_and_its_spares_leave_no_trace() {
    let cluster = nodes(1).start().await;
    let (client, mut ids) = (cluster.client().await, BTreeSet::new());
    for _ in 0..10 {
        for transaction in join_all((0..30).map(|_| begin(&client))).await {
            assert!(ids.insert(transaction.id()));
            transaction.commit().await.unwrap();
        }
    }
    cluster.until_no_key(1, "the spares to go", |key| key.starts_with("/transactions/")).await;
    for (name, count) in [("created", 300.0), ("committed", 300.0), ("aborted", 0.0)] {
        let series =
            format!(r#"pulsar_txn_{name}_total{{cluster="standalone",coordinator_id="0"}}"#);
        assert_eq!(cluster.metric(1, &series).await, count);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_burst_of_begins_gets_no_more_than_the_limit_and_wastes_no_ids() {
    let cluster = nodes(1).set("transactions.max_open=1000").start().await;
    let client = cluster.client().await;
    let burst = join_all((0..1200).map(|_| client.begin_transaction(LONG))).await;
    let ids = BTreeSet::from_iter(burst.iter().flatten().map(|it| it.id().get()));
    assert!((900..=1000).contains(&ids.len()), "{} were opened", ids.len());
    let spread = ids.last().unwrap() - ids.first().unwrap();
    assert!(spread < 2048, "their ids are spread over {spread}");
}
