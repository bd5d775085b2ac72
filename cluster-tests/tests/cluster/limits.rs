//! Policies that limit how many there may be of something, and how much is stored.

use futures::future::join_all;
use geminga_client::admin::{Policies, Policy, Scope};
use geminga_client::{Admin, ErrorKind, Message, Place, Result, SubscriptionType};
use geminga_cluster_tests::*;
use geminga_proto::pulsar::{self, Command};

use crate::{closing_after, nodes, publish, python, run, succeeded, take, until_closed};

pub const NAMESPACE: Scope = Scope::Namespace("public/default");

pub fn subscribe_as(consumer_name: &str) -> Command {
    Command::Subscribe(pulsar::Subscribe {
        topic: "t".into(),
        subscription: "s".into(),
        r#type: SubscriptionType::Shared.into(),
        consumer_name: Some(consumer_name.into()),
        ..Default::default()
    })
}

#[track_caller]
pub fn assert_refused<T>(outcome: Result<T>, kind: ErrorKind, cause: &str) {
    let error = outcome.err().expect("it was not refused");
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_and_subscriptions_are_counted_on_every_kind_of_topic() {
    let cluster = nodes(3).start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    let limits = (Policies::default().with_max_producers(2).with_max_subscriptions(2))
        .with_max_consumers(3)
        .with_max_consumers_per_subscription(2);
    admin.set_policies(NAMESPACE, limits).await.unwrap();
    admin.create_partitioned_topic("parted", 2).await.unwrap();
    admin.create_scalable_topic("scalable", 2).await.unwrap();
    for topic in ["plain", "parted", "scalable"] {
        let produce = async || client.producer(topic).create().await;
        let consume = async |name| {
            client
                .consumer(topic, name)
                .subscription_type(SubscriptionType::Shared)
                .subscribe()
                .await
        };
        let producers = [produce().await.unwrap(), produce().await.unwrap()];
        assert_refused(produce().await, ErrorKind::Busy, "limit of 2 producers");
        let _a = [consume("a").await.unwrap(), consume("a").await.unwrap()];
        assert_refused(consume("a").await, ErrorKind::Busy, "subscription has its limit of 2");
        admin.create_subscription(topic, "b", Place::Earliest).await.unwrap();
        let third = admin.create_subscription(topic, "c", Place::Earliest).await;
        assert_refused(third, ErrorKind::InvalidArgument, "limit of 2 subscriptions");
        let mut b = consume("b").await.unwrap();
        assert_refused(client.reader(topic).subscribe().await, ErrorKind::Busy, "limit of 3");

        // Those that were attached all find their places again.
        admin.unload_topic(topic).await.unwrap();
        for producer in &producers {
            producer.send(Message::new("x")).await.unwrap();
        }
        take(&mut b, 2).await;
        admin
            .set_policies(Scope::Topic(topic), Policies::default().with_max_producers(0))
            .await
            .unwrap();
        eventually("the topic's own policy", async || produce().await.ok()).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn pulsars_client_is_refused_with_pulsars_errors() {
    let cluster = nodes(1).start().await;
    let limits = (Policies::default().with_max_producers(1).with_max_subscriptions(1))
        .with_max_consumers_per_subscription(1)
        .with_max_topics(1);
    cluster.client().await.admin().set_policies(NAMESPACE, limits).await.unwrap();
    succeeded(run(python("limits.py").args([&cluster.pulsar_url(), "counts"]), b"").await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_is_not_counted_against_its_own_dead_connection() {
    let cluster = nodes(1).start().await;
    let limit = Policies::default().with_max_consumers(1);
    cluster.client().await.admin().set_policies(NAMESPACE, limit).await.unwrap();
    let mut connections = Vec::new();
    for (name, is_admitted) in [("a", true), ("b", false), ("a", true), ("a", false)] {
        let mut bare = Bare::connect(&cluster).await;
        let answer = bare.ask(subscribe_as(name)).await;
        assert_eq!(matches!(answer, Command::Success(_)), is_admitted, "{answer:?}");
        connections.push(bare);
    }
}

async fn topics(admin: &Admin) -> u64 {
    admin.usage(&["public/default"]).await.unwrap().namespaces["public/default"].topics
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_that_race_create_no_more_topics_than_the_limit() {
    let cluster = nodes(3).start().await;
    let clients = join_all([1, 2, 3].map(async |it| cluster.client_via(it).await));
    let clients = clients.await;
    let admin = clients[0].admin();
    admin.set_policies(NAMESPACE, Policies::default().with_max_topics(10)).await.unwrap();
    admin.create_partitioned_topic("parted", 3).await.unwrap();
    admin.create_scalable_topic("scalable", 4).await.unwrap();
    let create =
        async |number: usize| clients[number % 3].admin().create_topic(&format!("t{number}")).await;
    let created = join_all((0..30).map(create)).await;
    assert_eq!((created.iter().flatten().count(), topics(&admin).await), (6, 10));

    let cause = "has 10 topics and partitions, and 1 more would pass its limit of 10";
    assert_refused(
        clients[1].producer("first-use").create().await,
        ErrorKind::InvalidArgument,
        cause,
    );
    assert_refused(admin.grow_topic("parted", 4).await, ErrorKind::InvalidArgument, cause);
    admin.split_segment("scalable", 0).await.unwrap();
    admin.delete_topic("scalable", false).await.unwrap();
    admin.grow_topic("parted", 4).await.unwrap();
    assert_refused(admin.create_topic("last").await, ErrorKind::InvalidArgument, cause);
    let own = admin.set_policies(Scope::Topic("parted"), Policies::default().with_max_topics(99));
    assert_refused(own.await, ErrorKind::InvalidArgument, "a namespace's");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_namespace_over_its_quota_takes_no_sends_until_it_has_been_read() {
    let cluster = closing_after(3, 1).set("retention.seconds=0").start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    admin.create_namespace("public/other").await.unwrap();
    admin.create_partitioned_topic("closed", 2).await.unwrap();
    admin.create_scalable_topic("loaded", 2).await.unwrap();
    let fill = async |topic| {
        admin.create_subscription(topic, "s", Place::Earliest).await.unwrap();
        let producer = client.producer(topic).create().await.unwrap();
        for key in 0..10 {
            producer.send(Message::new(vec![0; 10_000]).with_key(key.to_string())).await.unwrap();
        }
        producer
    };
    fill("closed").await.close().await.unwrap();
    until_closed(&admin, "closed").await;
    let producer = fill("loaded").await;
    let sizes = join_all(["closed", "loaded"].map(async |it| admin.stats(it).await.unwrap())).await;
    let usage = eventually("a whole measure", async || {
        Some(admin.usage(&["public/default", "public/other"]).await.unwrap())
            .filter(|it| !it.is_partial)
    })
    .await;
    let used = Vec::from_iter(usage.namespaces.values().map(|it| (it.topics, it.storage_bytes)));
    assert_eq!(used, [(3, sizes[0].storage_size + sizes[1].storage_size), (0, 0)]);

    // Neither topic alone is over it.
    admin.set_policies(NAMESPACE, Policies::default().with_storage_quota(150_000)).await.unwrap();
    eventually("every node to know", async || {
        (cluster.total("geminga_namespaces_over_quota").await == 3.0).then_some(())
    })
    .await;
    let send = async || producer.send(Message::new("x")).await;
    let cause = "storage quota of 150000 bytes";
    assert_refused(send().await, ErrorKind::QuotaExceeded, cause);
    assert_refused(client.producer("new").create().await, ErrorKind::QuotaExceeded, cause);
    publish(&client, "public/other/t", 0..1, false).await;

    // Its ledgers were open, which retention cannot delete.
    let mut consumer = subscribe(&client, "loaded", "s").await;
    for received in take(&mut consumer, 10).await {
        consumer.ack(received.id).await.unwrap();
    }
    eventually("room", async || send().await.ok()).await;

    admin.set_policies(NAMESPACE, Policies::default().with_storage_quota(1)).await.unwrap();
    eventually("a refusal", async || send().await.err()).await;
    admin.clear_policies(NAMESPACE, &[Policy::StorageQuota]).await.unwrap();
    eventually("no quota", async || send().await.ok()).await;
}
