//! A producer that was fenced stays so.

use geminga_client::{AccessMode, ErrorKind};
use geminga_proto::pulsar::Code;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_fenced_shared_producer_cannot_slip_in_while_the_holder_reconnects() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    // The second time, the topic has had an exclusive producer before.
    for round in 0..2 {
        let mut shared = PulsarProducer::create(&cluster, "t", "shared", AccessMode::Shared).await;
        let fencing = AccessMode::ExclusiveWithFencing;
        let mut holder = PulsarProducer::create(&cluster, "t", "holder", fencing).await;
        shared.until_evicted().await;
        client.admin().unload_topic("t").await.unwrap();
        holder.until_evicted().await;

        assert_eq!(shared.attach().await.unwrap_err().error, Code::ProducerFenced as i32);
        holder.attach().await.unwrap();
        holder.send(&[round]).await;
        holder.close().await;
    }
    assert_eq!(stored(&client, "t").await, [0, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fenced_producer_takes_no_new_segment_from_the_holder() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    client.admin().create_scalable_topic("t", 1).await.unwrap();
    let shared = client.producer("t").create().await.unwrap();
    let holder = client.producer("t").access_mode(AccessMode::ExclusiveWithFencing);
    let holder = holder.create().await.unwrap();
    let refusal = async || shared.send(Message::new("9")).await.unwrap_err().kind();
    assert_eq!(refusal().await, ErrorKind::Fenced);
    client.admin().split_segment("t", 0).await.unwrap();
    for number in 0..2 {
        holder.send(Message::new(number.to_string())).await.unwrap();
    }
    holder.close().await.unwrap();
    assert_eq!(refusal().await, ErrorKind::Fenced);
    assert_eq!(stored(&client, "t").await, [0, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shared_producer_outlasts_an_exclusive_one_that_only_found_the_topic_free() {
    let cluster = nodes(1).start().await;
    let mut shared = PulsarProducer::create(&cluster, "t", "shared", AccessMode::Shared).await;
    cluster.client().await.admin().unload_topic("t").await.unwrap();
    shared.until_evicted().await;
    let passing = PulsarProducer::create(&cluster, "t", "passing", AccessMode::Exclusive).await;
    assert_eq!(shared.attach().await.unwrap_err().error, Code::ProducerBusy as i32);
    passing.close().await;
    shared.attach().await.unwrap();
}

/// The node also tells a reconnect from a new producer by the epoch that this shows it to pass on.
#[tokio::test(flavor = "multi_thread")]
async fn a_fenced_shared_producer_of_the_stock_client_stays_fenced() {
    let mut cluster = nodes(1).start().await;
    let url = cluster.pulsar_url();
    crate::pulsar::stock(&mut cluster, &url, &["fenced"]).await;
}
