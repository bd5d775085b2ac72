//! What the metadata holds: any legal name, the largest topics, and nothing that is done with.

mod bad_records;
mod clearing;
mod figures;
mod large_topics;
mod names;

use geminga_client::{Client, Consumer, ErrorKind, Place, SubscriptionType};
use geminga_cluster_tests::*;

use crate::nodes;

async fn stream_consumer(
    client: &Client,
    topic: &str,
    subscription: &str,
) -> geminga_client::Result<Consumer> {
    let consumer = client.consumer(topic, subscription).start_at(Place::Earliest);
    consumer.subscription_type(SubscriptionType::Stream).subscribe().await
}

/// Has a stream consumer join each subscription, and then vanish without a goodbye.
async fn join_and_vanish(cluster: &Cluster, topic: &'static str, subscriptions: Vec<String>) {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let urls = cluster.urls();
    let joined = runtime.spawn(async move {
        let client = Client::connect(&urls).await.unwrap();
        for subscription in subscriptions {
            std::mem::forget(stream_consumer(&client, topic, &subscription).await.unwrap());
        }
    });
    let joined = joined.await;
    runtime.shutdown_background();
    joined.unwrap();
}

/// What the keys of the topic's parts start with, if they are the only topic's that has `word`.
fn home_with(records: &Records, word: &str) -> String {
    let key = records.keys().find(|key| key.contains("/parts/") && key.contains(word)).unwrap();
    key.split_inclusive('/').take(4).collect()
}

async fn held_at_level_1() -> Cluster {
    nodes(1).set("cluster.max_feature_level=1").start().await
}

#[track_caller]
fn assert_needs_level_2<T>(outcome: geminga_client::Result<T>) {
    let error = outcome.err().expect("it was accepted");
    assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
    assert!(error.to_string().contains("needs feature level 2"), "{error}");
}
