//! Getting back to full strength: repair, changes of membership, damage and full disks.

mod bad_records;
mod damage;
mod full_disk;
mod leftovers;
mod membership;
mod no_space;
mod wipes;

use std::path::Path;

use geminga_client::{Client, Receipt};
use geminga_cluster_tests::*;

use crate::receipts;

/// Publishes the next `count` numbers, each as an entry, and adds their receipts.
async fn send_more(client: &Client, topic: &str, sent: &mut Vec<Receipt>, count: usize) {
    let producer = client.producer(topic).batching(false).create().await.unwrap();
    sent.extend(receipts(send_numbered(&producer, sent.len()..sent.len() + count).await).await);
    producer.close().await.unwrap();
}

async fn assert_intact(cluster: &Cluster, topic: &str, sent: &[Receipt]) {
    let subscription = format!("check-{}", rand::random::<u64>());
    assert_stored_once(sent, &drain(&cluster.client().await, topic, &subscription).await);
}

/// Shows that a node has an intact copy of its own, by destroying the other two nodes' copies.
async fn assert_holds_all(cluster: &mut Cluster, node: NodeId, topic: &str, sent: &[Receipt]) {
    cluster.healed().await;
    cluster.client().await.admin().unload_topic(topic).await.unwrap();
    cluster.healed().await;
    cluster.kill_all();
    for other in cluster.others(node) {
        for file in files_under(&cluster.data_dir(other).join("journal")) {
            std::fs::remove_file(file).unwrap();
        }
    }
    cluster.start_all().await;
    cluster.healed().await;
    assert_intact(cluster, topic, sent).await;
}

pub fn copy_tree(from: &Path, to: &Path) {
    assert!(
        std::process::Command::new("cp").arg("-a").args([from, to]).status().unwrap().success()
    );
}
