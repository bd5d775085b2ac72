//! Deleting many small partitions, until the bookies have given their space back.

use std::time::{Duration, Instant};

use futures::StreamExt;
use geminga_cluster_tests::Process;

use super::Case;
use crate::loads::{Figures, payload, total};
use crate::product::Geminga;
use crate::system::{Publisher, System};

pub const PARTITIONS: Case = Case {
    name: "deleted-partitions",
    grows: "partitions deleted",
    usual: 1000,
    measure: |binary, size| Box::pin(measure(binary, size)),
};

const PARTITIONS_PER_TOPIC: u64 = 500;
const MESSAGE_BYTES: usize = 8 << 10;
/// A journal file shorter than this is not ended just to be compacted.
const LEFT_BYTES: u64 = 4 << 20;
const PATIENCE: Duration = Duration::from_secs(300);

async fn measure(binary: &str, size: u64) -> Figures {
    let geminga = Geminga::start(binary, &[]).await;
    let (admin, cluster) = (geminga.client.admin(), &geminga.cluster);
    let topics = Vec::from_iter((0..size / PARTITIONS_PER_TOPIC).map(|it| format!("doomed-{it}")));
    for topic in &topics {
        admin.create_partitioned_topic(topic, PARTITIONS_PER_TOPIC as u32).await.unwrap();
        let fill = async |partition| {
            let producer = geminga.publisher(&format!("{topic}-partition-{partition}"), true).await;
            producer.send_until_stored(payload(partition, MESSAGE_BYTES)).await;
            producer.close().await.unwrap();
        };
        futures::stream::iter(0..PARTITIONS_PER_TOPIC).for_each_concurrent(64, fill).await;
    }

    let (before, started) = (total(&geminga, Process::cpu_seconds), Instant::now());
    for topic in &topics {
        admin.delete_topic(topic, true).await.unwrap();
    }
    while cluster.nodes().any(|node| cluster.journal_bytes(node) >= LEFT_BYTES) {
        assert!(started.elapsed() < PATIENCE, "the space of {size} partitions did not come back");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let cpu_seconds = total(&geminga, Process::cpu_seconds) - before;
    Figures::from([
        ("CPU ms per partition", cpu_seconds * 1e3 / size as f64),
        ("seconds until the space is back", started.elapsed().as_secs_f64()),
    ])
}
