//! The answers to a commit, and what is kept to give them.

use std::time::Duration;

use geminga_client::{Client, ErrorKind, TransactionId};
use geminga_cluster_tests::*;

use super::{assert_refused, begin, create, numbered, sending};
use crate::{closing_after, nodes, numbers};

#[tokio::test(flavor = "multi_thread")]
async fn a_repeat_gets_the_same_answer_after_a_loss_of_power_and_once_the_records_are_folded() {
    let mut cluster = nodes(3).watch_syncs().start().await;
    let client = cluster.client().await;
    create(&client, "t").await;
    let aborted = sending(&client, "t", 0..2).await;
    let committed = sending(&client, "t", 2..4).await;
    aborted.abort().await.unwrap();
    committed.commit().await.unwrap();
    cluster.lose_power();
    cluster.start_all().await;

    for _ in 0..2 {
        let [aborted, committed] = [&aborted, &committed].map(|it| client.transaction(it.id()));
        committed.commit().await.unwrap();
        assert_refused(committed.abort().await, ErrorKind::TransactionCommitted, "committed");
        aborted.abort().await.unwrap();
        assert_refused(aborted.commit().await, ErrorKind::TransactionAborted, "aborted");
        cluster.until_no_key(1, "the folding", |key| key.starts_with("/transactions/")).await;
    }
    assert_eq!(numbers(&drain(&client, "t", "s").await), [2, 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_quorum_the_outcome_is_said_to_be_unknown_and_a_repeat_settles_it() {
    let mut cluster = nodes(3).start().await;
    let hasty = Client::builder(&cluster.urls()).operation_timeout(Duration::from_secs(5));
    let client = hasty.connect().await.unwrap();
    create(&client, "t").await;
    let transaction = sending(&client, "t", 0..2).await;
    cluster.kill(2);
    cluster.kill(3);
    assert_refused(transaction.commit().await, ErrorKind::OutcomeUnknown, "may or may not");
    cluster.start(2).await;

    let client = cluster.client().await;
    client.transaction(transaction.id()).commit().await.unwrap();
    assert_eq!(numbers(&drain(&client, "t", "s").await), [0, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_joins_a_transaction_that_has_ended_or_never_began() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    create(&client, "t").await;
    let (aborted, committed) = (begin(&client).await, sending(&client, "t", 0..1).await);
    aborted.abort().await.unwrap();
    committed.commit().await.unwrap();
    let producer = client.producer("t").create().await.unwrap();
    let made_up = TransactionId::new(1 << 50).unwrap();
    for (id, kind) in [
        (aborted.id(), ErrorKind::TransactionAborted),
        (committed.id(), ErrorKind::TransactionCommitted),
        (made_up, ErrorKind::InvalidArgument),
    ] {
        let outcome = producer.send_in(&client.transaction(id), numbered(9)).await;
        assert_refused(outcome, kind, &id.to_string());
    }
    assert_refused(client.transaction(made_up).commit().await, ErrorKind::OutcomeUnknown, "");
    producer.send(numbered(1)).await.unwrap();
    assert_eq!(numbers(&drain(&client, "t", "s").await), [0, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn outcomes_are_forgotten_in_time_but_not_before_every_topic_has_them() {
    let nodes = closing_after(3, 1).set("transactions.outcome_retention_seconds=1");
    let mut cluster = nodes.start().await;
    let (client, admin) = (cluster.client().await, cluster.client().await.admin());
    let (aborted, committed) = (begin(&client).await, begin(&client).await);
    for topic in ["closed", "orphaned", "deleted"] {
        create(&client, topic).await;
        super::send_in(&client, &aborted, topic, 0..2).await;
        super::send_in(&client, &committed, topic, 2..4).await;
    }
    admin.unload_topic("closed").await.unwrap();
    admin.delete_topic("deleted", true).await.unwrap();
    let _keeps_it_loaded = client.producer("orphaned").create().await.unwrap();
    let owner = cluster.owner("orphaned").await;
    cluster.kill(owner);
    aborted.abort().await.unwrap();
    committed.commit().await.unwrap();

    let prefixes = ["/transactions/", "/outcomes/", "/participants/"];
    let is_left = |key: &str| prefixes.iter().any(|prefix| key.starts_with(prefix));
    cluster.until_no_key(cluster.others(owner)[0], "the forgetting", is_left).await;
    assert_refused(committed.commit().await, ErrorKind::OutcomeUnknown, "long ago");
    for topic in ["closed", "orphaned"] {
        assert_eq!(numbers(&drain(&client, topic, "s").await), [2, 3], "{topic}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_former_owner_does_not_take_a_forgotten_commit_for_an_abort() {
    let cluster = nodes(3).set("transactions.outcome_retention_seconds=1").start().await;
    let client = cluster.client().await;
    create(&client, "t").await;
    let open = sending(&client, "t", 0..2).await;
    let owner = cluster.owner("t").await;
    let other = cluster.others(owner)[0];
    cluster.pause(owner);
    let client = cluster.client_via(other).await;
    client.transaction(open.id()).commit().await.unwrap();
    assert_eq!(numbers(&drain(&client, "t", "s").await), [0, 1]);
    let is_left = |key: &str| key.starts_with("/transactions/") || key.starts_with("/outcomes/");
    cluster.until_no_key(other, "the forgetting", is_left).await;

    cluster.resume(owner);
    cluster.until_no_key(owner, "the news", is_left).await;
    assert_eq!(cluster.total("geminga_lost_outcomes_total").await, 0.0);
}
