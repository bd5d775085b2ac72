//! Acks in transactions.

use geminga_client::admin::{Policies, Scope};
use geminga_client::{Client, Consumer, ErrorKind, Message, Received, SubscriptionType};
use geminga_cluster_tests::*;

use super::{assert_refused, begin, create, numbered};
use crate::{backlog, nodes, numbers, publish, take};

/// A consumer of `t` that has received the numbers below 6.
async fn holding_six(
    client: &Client,
    kind: SubscriptionType,
    batching: bool,
) -> (Consumer, Vec<Received>) {
    create(client, "t").await;
    publish(client, "t", 0..6, batching).await;
    let mut consumer = client.consumer("t", "s").subscription_type(kind).subscribe().await.unwrap();
    let messages = take(&mut consumer, 6).await;
    (consumer, messages)
}

#[tokio::test(flavor = "multi_thread")]
async fn an_abort_returns_just_its_own_messages_even_within_a_batch() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    for (kind, batching) in [SubscriptionType::Shared, SubscriptionType::KeyShared]
        .into_iter()
        .flat_map(|kind| [(kind, false), (kind, true)])
    {
        let (mut consumer, messages) = holding_six(&client, kind, batching).await;
        let (aborted, committed) = (begin(&client).await, begin(&client).await);
        for (received, transaction) in messages.iter().zip([&aborted, &committed].repeat(3)) {
            consumer.ack_in(transaction, received.id).await.unwrap();
        }
        assert_eq!(backlog(&client.admin(), "t", "s").await, 6);
        committed.commit().await.unwrap();
        assert_eq!(backlog(&client.admin(), "t", "s").await, 3);
        aborted.abort().await.unwrap();
        assert_eq!(numbers(&take(&mut consumer, 3).await), [0, 2, 4], "{kind:?} {batching}");
        consumer.close().await.unwrap();
        assert_eq!(numbers(&drain(&client, "t", "s").await), [0, 2, 4]);
        client.admin().delete_topic("t", true).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pending_ack_outlives_its_consumer_and_its_node_and_keeps_the_message_from_others() {
    let mut cluster = nodes(3).start().await;
    let client = cluster.client().await;
    let (consumer, messages) = holding_six(&client, SubscriptionType::Shared, false).await;
    let (aborted, committed) = (begin(&client).await, begin(&client).await);
    consumer.ack_in(&aborted, messages[1].id).await.unwrap();
    consumer.ack_in(&committed, messages[3].id).await.unwrap();
    consumer.close().await.unwrap();
    let owner = cluster.owner("t").await;
    cluster.kill(owner);

    let builder = client.consumer("t", "s").subscription_type(SubscriptionType::Shared);
    let mut heir = builder.subscribe().await.unwrap();
    assert_eq!(numbers(&take(&mut heir, 4).await), [0, 2, 4, 5]);
    committed.commit().await.unwrap();
    aborted.abort().await.unwrap();
    assert_eq!(numbers(&take(&mut heir, 1).await), [1]);
    assert_eq!(backlog(&client.admin(), "t", "s").await, 5);
}

#[tokio::test(flavor = "multi_thread")]
async fn of_two_that_ack_one_message_only_the_first_can_commit() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let (consumer, messages) = holding_six(&client, SubscriptionType::Shared, true).await;
    create(&client, "out").await;
    let out = client.producer("out").create().await.unwrap();
    let first = begin(&client).await;
    consumer.ack_in(&first, messages[0].id).await.unwrap();
    consumer.ack(messages[1].id).await.unwrap();

    // While the first is open, after a plain ack, and after the first has been committed.
    for (round, number) in [0, 1, 0].into_iter().enumerate() {
        let rival = begin(&client).await;
        out.send_in(&rival, numbered(number)).await.unwrap();
        let refusal = consumer.ack_in(&rival, messages[number].id).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::TransactionConflict, "{refusal}");
        assert_refused(rival.commit().await, ErrorKind::TransactionAborted, &refusal.to_string());
        if round == 1 {
            first.commit().await.unwrap();
        }
    }
    assert_eq!(numbers(&drain(&client, "out", "s").await), [0; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn after_an_aborted_cumulative_ack_the_consumer_starts_over_in_order() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    for batching in [false, true] {
        let (mut consumer, messages) =
            holding_six(&client, SubscriptionType::Failover, batching).await;
        let (committed, aborted) = (begin(&client).await, begin(&client).await);
        consumer.ack_cumulative_in(&committed, messages[1].id);
        committed.commit().await.unwrap();
        consumer.ack_cumulative_in(&aborted, messages[3].id).await.unwrap();
        aborted.abort().await.unwrap();
        assert_eq!(numbers(&take(&mut consumer, 4).await), [2, 3, 4, 5]);
        consumer.close().await.unwrap();
        client.admin().delete_topic("t", true).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_send_or_a_dropped_handle_takes_the_acks_with_it() {
    let cluster = nodes(1).set("broker.max_message_size=65536").start().await;
    let client = cluster.client().await;
    let (mut consumer, messages) = holding_six(&client, SubscriptionType::Shared, false).await;
    let (failed, dropped) = (begin(&client).await, begin(&client).await);
    consumer.ack_in(&failed, messages[0].id).await.unwrap();
    let producer = client.producer("out").create().await.unwrap();
    producer.send_in(&failed, Message::new(vec![0; 100_000])).await.unwrap_err();
    assert_refused(failed.commit().await, ErrorKind::TransactionAborted, "65536");
    assert_eq!(numbers(&take(&mut consumer, 1).await), [0]);

    consumer.ack_in(&dropped, messages[1].id).await.unwrap();
    drop(dropped);
    assert_eq!(numbers(&take(&mut consumer, 1).await), [1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_returns_whole_if_an_abort_comes_between_its_acks_while_there_are_no_permits() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    create(&client, "t").await;
    for batch in [0..2, 2..50] {
        publish(&client, "t", batch, true).await;
    }
    let builder = client.consumer("t", "s").subscription_type(SubscriptionType::Shared);
    let mut consumer = builder.prefetch(4, 1 << 20).subscribe().await.unwrap();
    let (messages, transaction) = (take(&mut consumer, 2).await, begin(&client).await);
    consumer.ack_in(&transaction, messages[0].id).await.unwrap();
    client.admin().abort_transaction(transaction.id()).await.unwrap();
    consumer.ack_in(&transaction, messages[1].id).await.unwrap_err();
    let mut rest = numbers(&take(&mut consumer, 50).await);
    rest.sort_unstable();
    assert_eq!(rest, Vec::from_iter(0..50));
}

#[tokio::test(flavor = "multi_thread")]
async fn one_transaction_may_ack_more_than_a_consumer_may_leave_unacked() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    create(&client, "t").await;
    let limit = Policies::default().with_max_unacked_per_consumer(2);
    client.admin().set_policies(Scope::Topic("t"), limit).await.unwrap();
    publish(&client, "t", 0..3, false).await;
    publish(&client, "t", 3..6, true).await;
    publish(&client, "t", 6..9, false).await;
    let builder = client.consumer("t", "s").subscription_type(SubscriptionType::Shared);
    let (mut consumer, transaction) = (builder.subscribe().await.unwrap(), begin(&client).await);
    for _ in 0..9 {
        let id = take(&mut consumer, 1).await[0].id;
        consumer.ack_in(&transaction, id);
    }
    transaction.commit().await.unwrap();
    assert_eq!(backlog(&client.admin(), "t", "s").await, 0);
}
