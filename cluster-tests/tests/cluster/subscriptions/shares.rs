//! Who gets what on Shared and Key_Shared, across topics and without acks.

use std::collections::BTreeMap;
use std::ops::Range;

use futures::FutureExt;
use futures::future::select_all;
use geminga_client::{Client, Consumer, Message, SubscriptionType};
use geminga_cluster_tests::*;
use geminga_proto::pulsar::{self, Command};

use crate::{nodes, numbers, receipts, take};

const VOLATILE: &str = "non-persistent://public/default/t";
const KEYS: usize = 100;

async fn send_keyed(client: &Client, topic: &str, numbers: Range<usize>) {
    let producer = client.producer(topic).batching(false).create().await.unwrap();
    let mut pending = Vec::new();
    for number in numbers {
        let message = Message::new(number.to_string()).with_key((number % KEYS).to_string());
        pending.push(producer.enqueue(message).await.unwrap());
    }
    receipts(pending).await;
}

/// The name of each key's consumer, when they attach in this order.
async fn shares(client: &Client, topic: &str, names: [&'static str; 3]) -> Vec<&'static str> {
    let mut consumers: Vec<Consumer> = Vec::new();
    for name in names {
        let consumer = client.consumer(topic, "s").subscription_type(SubscriptionType::KeyShared);
        consumers.push(consumer.name(name).subscribe().await.unwrap());
    }
    send_keyed(client, topic, 0..KEYS).await;
    let mut shares = BTreeMap::new();
    while shares.len() < KEYS {
        let any = select_all(consumers.iter_mut().map(|it| it.receive().boxed_local()));
        let (received, index) = in_time("a message", any.map(|it| (it.0.unwrap(), it.1))).await;
        consumers[index].ack(received.id);
        shares.insert(numbers(&[received])[0], names[index]);
    }
    for consumer in consumers {
        consumer.close().await.unwrap();
    }
    shares.into_values().collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn key_shares_follow_the_names_on_every_topic_and_after_an_unload() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let first = shares(&client, "t", ["a", "b", "c"]).await;
    assert!(["a", "b", "c"].iter().all(|name| first.contains(name)));
    assert_eq!(shares(&client, "u", ["c", "a", "b"]).await, first);
    client.admin().unload_topic("t").await.unwrap();
    assert_eq!(shares(&client, "t", ["b", "c", "a"]).await, first);
}

/// As Pulsar's clients are on a non-persistent topic.
struct NeverAcking(Bare);

impl NeverAcking {
    async fn attach(cluster: &Cluster, kind: SubscriptionType, name: &str) -> Self {
        let mut connection = Bare::connect(cluster).await;
        let request = pulsar::Subscribe {
            topic: VOLATILE.into(),
            subscription: format!("{kind:?}"),
            r#type: kind as i32,
            consumer_name: Some(name.into()),
            ..Default::default()
        };
        connection.send(Command::Subscribe(request)).await;
        assert!(matches!(connection.next().await, Some(Command::Success(_))));
        connection.send(Command::Flow(pulsar::Flow { consumer_id: 0, permits: 10_000 })).await;
        Self(connection)
    }

    /// The next message's place in the topic.
    async fn next(&mut self) -> u64 {
        loop {
            if let Command::Delivery(delivery) = self.0.next().await.unwrap() {
                return delivery.message_id.entry;
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn consumers_of_a_non_persistent_topic_keep_receiving_without_acks() {
    let cluster = nodes(1).set("broker.max_unacked_messages=5").start().await;
    let client = cluster.client().await;
    for kind in [SubscriptionType::Shared, SubscriptionType::KeyShared] {
        let mut stock = NeverAcking::attach(&cluster, kind, "a").await;
        let own = client.consumer(VOLATILE, &format!("own-{kind:?}")).subscription_type(kind);
        let mut own = own.subscribe().await.unwrap();
        send_keyed(&client, VOLATILE, 0..50).await;
        let first = stock.next().await;
        for number in 1..50 {
            assert_eq!(stock.next().await, first + number, "{kind:?}");
        }
        assert!(numbers(&take(&mut own, 50).await).into_iter().eq(0..50));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_key_of_a_non_persistent_topic_waits_for_an_ack_that_never_comes() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let mut old = NeverAcking::attach(&cluster, SubscriptionType::KeyShared, "a").await;
    send_keyed(&client, VOLATILE, 0..KEYS).await;
    for _ in 0..KEYS {
        old.next().await;
    }
    let mut new = NeverAcking::attach(&cluster, SubscriptionType::KeyShared, "b").await;
    send_keyed(&client, VOLATILE, 0..KEYS).await;
    assert!(new.next().await >= KEYS as u64);
}

#[tokio::test(flavor = "multi_thread")]
async fn nobody_inherits_what_a_stock_consumer_of_a_non_persistent_topic_was_sent() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    for kind in [SubscriptionType::Shared, SubscriptionType::KeyShared, SubscriptionType::Failover]
    {
        let mut old = NeverAcking::attach(&cluster, kind, "a").await;
        send_keyed(&client, VOLATILE, 0..1).await;
        let seen = old.next().await;
        let mut new = NeverAcking::attach(&cluster, kind, "b").await;
        old.0.send(Command::CloseConsumer(Default::default())).await;
        while !matches!(old.0.next().await.unwrap(), Command::Success(_)) {}
        send_keyed(&client, VOLATILE, 0..1).await;
        assert_eq!(new.next().await, seen + 1, "{kind:?}");
    }
}
