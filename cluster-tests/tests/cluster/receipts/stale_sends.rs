//! A Go producer's sends from before it attached again never pass those that were dropped.

use geminga_proto::entry::Split;

use super::*;

const ORIGIN: Origin = Origin { producer_name: "p", publish_time: 0 };

pub async fn go_producer(cluster: &Cluster, topic: &str) -> PulsarProducer {
    let (bare, _) = Bare::connect_to(cluster, 1, "Pulsar-Go-v0.20.0").await;
    let producer_name = Some(ORIGIN.producer_name.into());
    let request = pulsar::Producer { topic: topic.into(), producer_name, ..Default::default() };
    let mut producer = PulsarProducer { bare, request };
    producer.attach().await.unwrap();
    producer
}

/// One that has had a receipt for message 0, and has then been evicted.
async fn evicted_go_producer(cluster: &Cluster, topic: &str) -> PulsarProducer {
    let mut producer = go_producer(cluster, topic).await;
    producer.send(&[0]).await;
    cluster.client().await.admin().unload_topic(topic).await.unwrap();
    producer.until_evicted().await;
    producer
}

fn whole(id: u64) -> Frame {
    let command = Command::Publish(pulsar::Publish { sequence_id: id, ..Default::default() });
    Frame { command, entry: pack(ORIGIN, Compression::None, &[numbered(id)]) }
}

fn chunk(id: u64, index: u32) -> Frame {
    let mut split = Split::new(&Message::new(vec![1; 120]), Compression::None, 40).unwrap();
    split.stamp(ORIGIN, id);
    let send = pulsar::Publish { sequence_id: id, is_chunk: Some(true), ..Default::default() };
    Frame { command: Command::Publish(send), entry: split.chunk(index) }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_send_that_passes_one_that_was_dropped_ends_the_connection_and_is_not_stored() {
    let cluster = nodes(1).start().await;
    let cases = [
        ("later", whole(1), whole(2)),
        ("numbered-earlier", whole(2), whole(1)),
        ("chunk", chunk(1, 0), chunk(1, 1)),
    ];
    for (topic, dropped, stale) in cases {
        let mut producer = evicted_go_producer(&cluster, topic).await;
        producer.bare.send(dropped).await;
        producer.attach().await.unwrap();
        producer.bare.send(stale).await;
        assert_eq!(producer.bare.next().await, None);
        assert_eq!(stored(&cluster.client().await, topic).await, [0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_producer_that_skips_nothing_keeps_its_connection() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let mut producer = evicted_go_producer(&cluster, "t").await;
    producer.bare.send(whole(1)).await;
    producer.bare.send(whole(2)).await;
    producer.attach().await.unwrap();
    producer.send(&[1]).await;
    producer.send(&[2]).await;

    client.admin().unload_topic("t").await.unwrap();
    producer.until_evicted().await;
    producer.attach().await.unwrap();
    producer.send(&[3]).await;
    assert_eq!(stored(&client, "t").await, [0, 1, 2, 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_chunk_that_comes_again_gets_no_receipt_that_would_pass_for_a_later_ones() {
    let cluster = nodes(1).start().await;
    let mut producer = evicted_go_producer(&cluster, "t").await;
    producer.attach().await.unwrap();
    for index in 0..2 {
        assert!(matches!(producer.bare.ask(chunk(1, index)).await, Command::SendReceipt(_)));
    }
    producer.bare.send(chunk(1, 0)).await;
    assert_eq!(producer.bare.next().await, None);
}
