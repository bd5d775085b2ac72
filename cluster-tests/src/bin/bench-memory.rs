//! Measures a node that has 1 GiB under a crowd of clients. Usage: `bench-memory PATH_TO_GEMINGA`.

use std::time::Duration;

use geminga_cluster_tests::heavy::{Done, Heavy, within_memory};
use geminga_cluster_tests::{ClusterBuilder, Crowd, Outcome};

const CAP_MIB: u64 = 1024;
const CROWD: Crowd =
    Crowd { idle: 5000, stalled: 100, producers: 50, time: Duration::from_secs(120) };
const HEAVY: Heavy = Heavy {
    peekers: 40,
    schema_uploaders: 4,
    compacted_partitions: 8,
    keys_per_partition: 2_000_000,
    key_bytes: 16,
};
/// Work that has begun is finished after the crowd has gone, but not for ever.
const TIME_LIMIT: Duration = Duration::from_secs(20 * 60);

#[tokio::main]
async fn main() {
    let binary = std::env::args().nth(1).expect("usage: bench-memory PATH_TO_GEMINGA");
    let cluster =
        ClusterBuilder::new(&binary, 1).set(&format!("limits.memory_bytes={}", CAP_MIB << 20));
    // What has been checked is deleted, or it would fill the disk.
    let cluster = cluster.set("retention.seconds=0").set("ledger.max_bytes=33554432").start().await;
    let run = within_memory(&cluster, CAP_MIB, async {
        HEAVY.prepare(&cluster).await;
        let outcome =
            CROWD.press_beside(&cluster, async |end| HEAVY.press(&cluster, end).await).await;
        HEAVY.check_compacted(&cluster).await;
        outcome
    });
    let (outcome, done) = tokio::time::timeout(TIME_LIMIT, run).await.expect("the run did not end");
    let Outcome { mib_stored, peak_mib, peak_in_flight_mib, shed } = outcome;
    let Done { peeks, schemas, compactions } = done;
    println!(
        "| MiB stored and checked | peeks | schemas | compactions | peak resident MiB | peak MiB in flight | connections shed |"
    );
    println!("|---|---|---|---|---|---|---|");
    println!(
        "| {mib_stored} | {peeks} | {schemas} | {compactions} | {peak_mib} | {peak_in_flight_mib} | {shed} |"
    );
    assert_eq!(shed, 0);
    // Had they got no turn beside the crowd, each would have been served just once, afterwards.
    assert!(peeks > HEAVY.peekers && schemas > HEAVY.schema_uploaders, "{done:?}");
}
