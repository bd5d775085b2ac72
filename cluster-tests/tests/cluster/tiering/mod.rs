//! Ledgers and backups in an object store.

mod admin;
mod backups;
mod deleting;
mod faults;
mod reading;

use std::sync::Arc;

use geminga_client::admin::{Policies, Scope};
use geminga_client::{Admin, Client, MessageId, Place};
use geminga_cluster_tests::*;

use crate::{nodes, numbers, take};

/// They offload nothing until a policy says so, and then keep no copy.
fn tiering(cluster: ClusterBuilder) -> ClusterBuilder {
    cluster
        .set("object_store.interval_seconds=1")
        .set("offload.deletion_lag_seconds=0")
        .set("ledger.max_entries=20")
}

async fn with_s3(cluster: ClusterBuilder) -> (Cluster, Arc<S3>) {
    let s3 = Arc::new(S3::start().await);
    (cluster.with_s3(s3.clone()).start().await, s3)
}

async fn offloading(count: u64) -> (Cluster, Arc<S3>) {
    with_s3(tiering(nodes(count)).set("offload.threshold_bytes=0")).await
}

/// Its store is a folder, which starts sooner than a server.
async fn with_folder(cluster: ClusterBuilder) -> Cluster {
    let mut cluster = cluster.build();
    let folder = cluster.dir().join("cold");
    std::fs::create_dir(&folder).unwrap();
    cluster.set(&format!("object_store.url=file://{}", folder.display()));
    cluster.start_all().await;
    cluster
}

async fn offload_above(admin: &Admin, topic: &str, bytes: Option<u64>) {
    let policies = Policies::default().with_offload_threshold_bytes(bytes);
    admin.set_policies(Scope::Topic(topic), policies).await.unwrap();
}

/// Of its closed ledgers: all, those offloaded, and those that no node has.
async fn count_ledgers(admin: &Admin, topic: &str) -> [usize; 3] {
    let segments = admin.topic(topic).await.unwrap().segments;
    let closed = Vec::from_iter(
        segments.iter().flat_map(|it| &it.ledgers).filter(|it| it.entries.is_some()),
    );
    assert!(closed.iter().all(|it| it.offloaded || !it.nodes.is_empty()));
    let offloaded = closed.iter().filter(|it| it.offloaded).count();
    [closed.len(), offloaded, closed.iter().filter(|it| it.nodes.is_empty()).count()]
}

async fn until_evicted(admin: &Admin, topic: &str) {
    eventually(&format!("{topic} to be evicted"), async || {
        let [closed, _, evicted] = count_ledgers(admin, topic).await;
        (closed > 0 && evicted == closed).then_some(())
    })
    .await
}

async fn assert_reads_back(client: &Client, topic: &str, ids: &[MessageId]) {
    let mut reader = client.reader(topic).start_at(Place::Earliest).subscribe().await.unwrap();
    let read = take(&mut reader, ids.len()).await;
    assert_eq!(numbers(&read), Vec::from_iter(0..ids.len()));
    assert_eq!(Vec::from_iter(read.iter().map(|it| it.id)), ids);
    assert_eq!(reader.last_message_ids().await.unwrap(), ids[ids.len() - 1..]);
    reader.close().await.unwrap();
}

async fn gets(cluster: &Cluster) -> f64 {
    cluster.count(r#"geminga_object_store_requests_total{operation="get"}"#).await
}
