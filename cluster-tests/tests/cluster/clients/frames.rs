//! What Pulsar's clients depend on, where only bare frames can show it.

use geminga_client::admin::{Policies, Scope};
use geminga_client::{Message, Place};
use geminga_cluster_tests::*;
use geminga_proto::pulsar::{self, Code, Command};

use crate::{nodes, publish, take};

const SHARED: i32 = 1;
const KEY_SHARED: i32 = 3;

fn subscription(topic: &str, r#type: i32) -> pulsar::Subscribe {
    pulsar::Subscribe {
        topic: topic.into(),
        subscription: "s".into(),
        r#type,
        ..Default::default()
    }
}

async fn refusal(bare: &mut Bare, command: Command) -> (i32, String) {
    bare.send(command).await;
    match bare.next().await {
        Some(Command::Failure(it)) => (it.error, it.message),
        other => panic!("it was not refused: {other:?}"),
    }
}

async fn attach(bare: &mut Bare, request: pulsar::Subscribe, permits: u32) {
    let consumer_id = request.consumer_id;
    bare.send(Command::Subscribe(request)).await;
    assert!(matches!(bare.next().await, Some(Command::Success(_))));
    bare.send(Command::Flow(pulsar::Flow { consumer_id, permits })).await;
}

fn keys(mode: i32, allow_out_of_order: bool) -> pulsar::Subscribe {
    let keys = pulsar::subscribe::KeyShared {
        mode,
        ranges: vec![],
        allow_out_of_order: Some(allow_out_of_order),
        shares_buckets: None,
    };
    pulsar::Subscribe { key_shared: Some(keys), ..subscription("t", KEY_SHARED) }
}

#[tokio::test]
async fn refusals_have_the_codes_that_clients_expect() {
    let cluster = nodes(1).start().await;
    let mut bare = Bare::connect(&cluster).await;
    let nameless = pulsar::Subscribe { subscription: "".into(), ..subscription("t", SHARED) };
    assert_eq!(refusal(&mut bare, Command::Subscribe(nameless)).await.0, Code::ProducerBusy as i32);
    let rangeless = pulsar::Subscribe { consumer_id: 1, ..keys(1, false) };
    assert_eq!(
        refusal(&mut bare, Command::Subscribe(rangeless)).await.0,
        Code::ConsumerAssign as i32
    );

    attach(&mut bare, pulsar::Subscribe { consumer_id: 2, ..keys(0, true) }, 1).await;
    let ordered = pulsar::Subscribe { consumer_id: 3, ..keys(0, false) };
    assert!(
        refusal(&mut bare, Command::Subscribe(ordered)).await.1.contains("keeping keys in order")
    );
}

#[tokio::test]
async fn a_partition_beyond_the_count_is_looked_up_and_only_its_producer_refused() {
    let cluster = nodes(1).start().await;
    cluster.client().await.admin().create_partitioned_topic("t", 2).await.unwrap();
    let (mut bare, topic) = (Bare::connect(&cluster).await, "t-partition-2".to_owned());
    bare.send(Command::Lookup(pulsar::Lookup { topic: topic.clone(), ..Default::default() })).await;
    assert!(
        matches!(bare.next().await, Some(Command::LookupResponse(it)) if it.broker_url.is_some())
    );
    let producer = Command::Producer(pulsar::Producer { topic, ..Default::default() });
    assert!(refusal(&mut bare, producer).await.1.contains("partition"));

    // Clients count the name against the largest message, and Pulsar's have about 14 bytes.
    let topic = "t-partition-1-s-DLQ".into();
    bare.send(Command::Producer(pulsar::Producer { topic, producer_id: 1, ..Default::default() }))
        .await;
    assert!(
        matches!(bare.next().await, Some(Command::ProducerSuccess(it)) if it.producer_name.len() <= 14)
    );
}

#[tokio::test]
async fn a_non_persistent_consumer_that_never_acks_is_not_held_to_the_unacked_limit() {
    let cluster = nodes(1).set("broker.max_unacked_messages=3").start().await;
    let (mut bare, topic) = (Bare::connect(&cluster).await, "non-persistent://public/default/t");
    attach(&mut bare, subscription(topic, SHARED), 100).await;
    let producer = cluster.client().await.producer(topic).create().await.unwrap();
    for _ in 0..10 {
        producer.send(Message::new("")).await.unwrap();
        assert!(matches!(bare.next().await, Some(Command::Delivery(_))));
    }
}

#[tokio::test]
async fn a_watcher_is_told_of_the_topics_that_come_and_go_and_match() {
    let cluster = nodes(3).start().await;
    let admin = cluster.client_via(2).await.admin();
    let full = |name: &str| format!("persistent://public/default/{name}");
    admin.create_topic("a1").await.unwrap();
    let mut bare = Bare::connect(&cluster).await;
    let (namespace, pattern) = ("public/default".into(), full("a.*"));
    bare.send(Command::WatchTopics(pulsar::WatchTopics {
        namespace,
        pattern,
        ..Default::default()
    }))
    .await;
    assert!(
        matches!(bare.next().await, Some(Command::WatchedTopics(it)) if it.topics == [full("a1")])
    );

    admin.create_topic("b").await.unwrap();
    admin.create_partitioned_topic("a2", 1).await.unwrap();
    assert!(
        matches!(bare.next().await, Some(Command::TopicsChanged(it)) if it.added == [full("a2-partition-0")])
    );
    admin.delete_topic("a1", false).await.unwrap();
    assert!(
        matches!(bare.next().await, Some(Command::TopicsChanged(it)) if it.removed == [full("a1")] && it.added.is_empty())
    );
}

#[tokio::test]
async fn a_watchers_id_is_refused_for_other_topics_and_is_then_free() {
    let cluster = nodes(1).start().await;
    let admin = cluster.client().await.admin();
    let full = |name: &str| format!("persistent://public/default/{name}");
    admin.create_topic("a").await.unwrap();
    admin.create_topic("b").await.unwrap();
    let watch = |namespace: &str, name: &str| {
        Command::WatchTopics(pulsar::WatchTopics {
            namespace: namespace.into(),
            pattern: full(name),
            ..Default::default()
        })
    };
    let mut bare = Bare::connect(&cluster).await;
    for (name, other) in [("a", watch("public/default", "b")), ("b", watch("public/other", "b"))] {
        // The same request again asks for the whole list.
        for _ in 0..2 {
            let answer = bare.ask(watch("public/default", name)).await;
            assert!(
                matches!(&answer, Command::WatchedTopics(it) if it.topics == [full(name)]),
                "{answer:?}"
            );
        }
        let (code, message) = refusal(&mut bare, other).await;
        assert_eq!(code, Code::NotAllowed as i32);
        assert!(message.contains("watches other topics"), "{message}");
    }
}

#[tokio::test]
async fn a_topics_limit_on_unacked_messages_holds_a_consumer_back() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let limit = Policies::default().with_max_unacked_per_consumer(2);
    client.admin().set_policies(Scope::Namespace("public/default"), limit).await.unwrap();
    let mut bare = Bare::connect(&cluster).await;
    attach(&mut bare, subscription("t", SHARED), 100).await;
    publish(&client, "t", 0..5, false).await;
    for _ in 0..2 {
        assert!(matches!(bare.next().await, Some(Command::Delivery(_))));
    }
    let other =
        client.consumer("t", "s").subscription_type(geminga_client::SubscriptionType::Shared);
    assert_eq!(crate::numbers(&take(&mut other.subscribe().await.unwrap(), 2).await), [2, 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replaced_owner_does_not_deliver_what_was_acked_at_its_successor() {
    let cluster = nodes(3).start().await;
    let client = cluster.client().await;
    // Each is a chance for the old owner to answer before it learns that it was replaced.
    let mut topics = Vec::new();
    for topic in (0..30).map(|number| format!("t{number}")) {
        client.admin().create_topic(&topic).await.unwrap();
        client.admin().create_subscription(&topic, "s", Place::Earliest).await.unwrap();
        publish(&client, &topic, 0..1, false).await;
        topics.extend((cluster.owner(&topic).await == 1).then_some(topic));
    }
    assert!(!topics.is_empty());
    let mut bare = Bare::connect(&cluster).await;
    cluster.pause(1);
    let elsewhere = cluster.client_via(2).await;
    eventually("node 1's session to end", async || {
        let status = elsewhere.admin().cluster_status().await.ok()?;
        (status.nodes.iter().filter(|it| it.live).count() == 2).then_some(())
    })
    .await;
    for (consumer_id, topic) in (0..).zip(&topics) {
        let mut consumer = subscribe(&elsewhere, topic, "s").await;
        let id = take(&mut consumer, 1).await[0].id;
        consumer.ack(id).await.unwrap();
        consumer.close().await.unwrap();
        bare.send(Command::Subscribe(pulsar::Subscribe {
            consumer_id,
            ..subscription(topic, SHARED)
        }))
        .await;
    }

    cluster.resume(1);
    for _ in &topics {
        let answer = bare.next().await;
        assert!(
            matches!(&answer, Some(Command::Failure(it)) if it.error == Code::ServiceNotReady as i32),
            "{answer:?}"
        );
    }
}
