//! A message is dropped as a duplicate only on proof that it is stored.

use futures::TryStreamExt;
use geminga_client::KeyHash;
use geminga_client::admin::{Policies, Scope};
use geminga_proto::v1::segments_client::SegmentsClient;
use geminga_proto::v1::{produce_request, produce_response};

use super::*;

async fn deduplicate(client: &Client) {
    let policies = Policies::default().with_deduplication(true);
    client.admin().set_policies(Scope::Namespace("public/default"), policies).await.unwrap();
}

async fn pulsar_producer(cluster: &Cluster, topic: &str) -> PulsarProducer {
    PulsarProducer::create(cluster, topic, "p", v1::AccessMode::Shared).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_forgotten_sequence_id_does_not_come_back_with_a_reload() {
    let cluster = nodes(1).set("broker.producer_expiry_seconds=2").start().await;
    let client = cluster.client().await;
    PlainProducer::send_once(&cluster, "t", 100..112).await;
    client.admin().unload_topic("t").await.unwrap();
    let mut producer = eventually("the name to be forgotten", async || {
        let producer = PlainProducer::open(&cluster, "t").await;
        if producer.last_sequence_id.is_none() {
            return Some(producer);
        }
        producer.close().await;
        None
    })
    .await;
    client.admin().unload_topic("t").await.unwrap();
    eventually("the producer to return", async || {
        client.admin().stats("t").await.ok()?.publishers.pop()
    })
    .await;
    producer.send([0]).await;
    assert_eq!(stored(&client, "t").await, Vec::from_iter([0].into_iter().chain(100..112)));
}

/// Of two partitions, ids 6 and 8 go to the first. Of seven, 7 does.
#[tokio::test(flavor = "multi_thread")]
async fn a_new_producer_is_not_judged_by_ids_from_before_a_growth() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    for topic in ["grown", "migrated"] {
        admin.create_partitioned_topic(topic, 2).await.unwrap();
        PlainProducer::send_once(&cluster, topic, [6, 8]).await;
        admin.grow_topic(topic, 7).await.unwrap();
        if topic == "migrated" {
            admin.migrate_to_scalable(topic, false).await.unwrap();
        }
        // What the first of these stores is proof again.
        for _ in 0..2 {
            admin.unload_topic(topic).await.unwrap();
            PlainProducer::send_once(&cluster, topic, [7, 14]).await;
            assert_eq!(stored(&client, topic).await, [6, 7, 8, 14], "{topic}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_producer_that_outlives_a_growth_resends_each_id_to_its_old_partition() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    client.admin().create_partitioned_topic("t", 2).await.unwrap();
    let mut producer = PlainProducer::open(&cluster, "t").await;
    producer.send([2, 6, 8]).await;
    client.admin().grow_topic("t", 7).await.unwrap();
    eventually("the producer to follow", async || {
        client.admin().stats("t-partition-6").await.ok()?.publishers.pop()
    })
    .await;
    producer.send([6, 7, 8, 12]).await;
    producer.close().await;
    assert_eq!(stored(&client, "t").await, [2, 6, 7, 8, 12]);

    // Id 12 is on the partition that 5 goes to now, but 5 would have gone elsewhere.
    PlainProducer::send_once(&cluster, "t", [5]).await;
    assert_eq!(stored(&client, "t").await, [2, 5, 6, 7, 8, 12]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_sdk_that_does_not_say_how_it_routes_inherits_no_id_after_a_growth() {
    let cluster = nodes(1).start().await;
    let admin = cluster.client().await.admin();
    admin.create_partitioned_topic("t", 2).await.unwrap();
    // Each instance sends id 8 and leaves.
    let last_sequence_id = async |instance| {
        let attach = produce_request::Request::Attach(produce_request::Attach {
            segment: Some(v1::SegmentName { topic: "t".into(), segment: 0, topic_id: 0 }),
            producer_name: "p".into(),
            attachment: Some(v1::Attachment { instance, attempt: 0 }),
            ..Default::default()
        });
        let origin = Origin { producer_name: "p", publish_time: 0 };
        let entries = vec![pack(origin, Compression::None, &[numbered(8)])];
        let requests =
            [attach, produce_request::Request::Entries(produce_request::Entries { entries })];
        let requests =
            futures::stream::iter(requests.map(|it| v1::ProduceRequest { request: Some(it) }));
        let responses = SegmentsClient::new(cluster.channel(1)).produce(requests).await;
        let responses: Vec<_> = responses.unwrap().into_inner().try_collect().await.unwrap();
        match &responses[0].response {
            Some(produce_response::Response::Attached(attached)) => attached.last_sequence_id,
            other => panic!("{other:?}"),
        }
    };
    assert_eq!([last_sequence_id(1).await, last_sequence_id(2).await], [None, Some(8)]);
    admin.grow_topic("t", 7).await.unwrap();
    assert_eq!([last_sequence_id(3).await, last_sequence_id(4).await], [None, None]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_producer_is_not_judged_by_ids_that_went_by_another_hash() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    client.admin().create_partitioned_topic("t", 7).await.unwrap();
    // Each key goes to partition 6 by its hash.
    for (hash, key, id) in [(KeyHash::Murmur3, "hello", 2), (KeyHash::JavaString, "h", 1)] {
        let producer = client.producer("t").name("p").key_hash(hash).create().await.unwrap();
        let receipt = producer.send(numbered(id).with_key(key)).await.unwrap();
        assert_eq!(receipt.id.map(|id| id.segment), Some(6));
        producer.close().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_growth_a_pulsar_producer_keeps_its_ids_and_its_successor_starts_afresh() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    deduplicate(&client).await;
    client.admin().create_partitioned_topic("t", 2).await.unwrap();
    let mut first = pulsar_producer(&cluster, "t-partition-0").await;
    first.send(&[8]).await;
    client.admin().grow_topic("t", 7).await.unwrap();
    client.admin().unload_topic("t").await.unwrap();
    first.until_evicted().await;
    first.attach().await.unwrap();
    first.send(&[8]).await;
    first.send(&[10]).await;
    first.close().await;

    let mut second = pulsar_producer(&cluster, "t-partition-0").await;
    client.admin().unload_topic("t").await.unwrap();
    second.until_evicted().await;
    second.attach().await.unwrap();
    second.send(&[7]).await;
    assert_eq!(stored(&client, "t").await, [7, 8, 10]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pulsar_batch_that_repeats_some_ids_keeps_its_new_messages() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    deduplicate(&client).await;
    let mut producer = pulsar_producer(&cluster, "t").await;
    for batch in [[0, 1], [0, 1], [1, 2]] {
        producer.send(&batch).await;
    }
    assert_eq!(stored(&client, "t").await, [0, 1, 1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn turning_deduplication_on_holds_no_producer_to_an_id_that_it_was_not_told() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    PlainProducer::send_once(&cluster, "t", [5]).await;
    let mut producer = pulsar_producer(&cluster, "t").await;
    deduplicate(&client).await;
    // An attachment makes the owner read the policies.
    client.producer("t").create().await.unwrap();
    producer.send(&[0]).await;
    producer.send(&[0]).await;
    assert_eq!(stored(&client, "t").await, [0, 5]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_pulsar_producer_whose_first_attempt_failed_is_not_taken_for_the_old_one() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    deduplicate(&client).await;
    client.admin().create_partitioned_topic("t", 2).await.unwrap();
    let mut first = pulsar_producer(&cluster, "t-partition-0").await;
    first.send(&[8]).await;
    client.admin().grow_topic("t", 7).await.unwrap();

    let request = pulsar::Producer { epoch: None, topic_epoch: None, ..first.request.clone() };
    let mut second = PulsarProducer { bare: Bare::connect(&cluster).await, request };
    second.attach().await.unwrap_err();
    first.close().await;
    second.attach().await.unwrap();
    second.send(&[7]).await;
    assert_eq!(stored(&client, "t").await, [7, 8]);
}

#[tokio::test(flavor = "multi_thread")]
async fn ids_from_before_a_growth_at_level_1_are_no_proof_at_level_2() {
    let mut cluster = nodes(1).set("cluster.max_feature_level=1").start().await;
    let client = cluster.client().await;
    client.admin().create_partitioned_topic("t", 2).await.unwrap();
    for _ in 0..2 {
        PlainProducer::send_once(&cluster, "t", [6, 8]).await;
    }
    client.admin().grow_topic("t", 7).await.unwrap();
    cluster.kill(1);
    cluster.set("cluster.max_feature_level=2");
    cluster.start(1).await;
    eventually("level 2", async || {
        (client.admin().cluster_status().await.ok()?.feature_level == 2).then_some(())
    })
    .await;
    PlainProducer::send_once(&cluster, "t", [7]).await;
    assert_eq!(stored(&client, "t").await, [6, 7, 8]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_id_that_a_go_producer_has_passed_over_is_stored_once() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    deduplicate(&client).await;
    let mut producer = stale_sends::go_producer(&cluster, "t").await;
    for id in [1, 0, 4, 2, 2, 0, 4, 3] {
        producer.send(&[id]).await;
    }
    assert_eq!(stored(&client, "t").await, [0, 1, 2, 3, 4]);
}
