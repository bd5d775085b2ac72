//! Measures a node that has 1 GiB under a crowd of clients. Usage: `bench-memory PATH_TO_GEMINGA`.

use std::time::Duration;

use geminga_cluster_tests::{ClusterBuilder, Crowd, Outcome};

const CAP_MIB: u64 = 1024;
const CROWD: Crowd =
    Crowd { idle: 5000, stalled: 100, producers: 50, time: Duration::from_secs(120) };

#[tokio::main]
async fn main() {
    let binary = std::env::args().nth(1).expect("usage: bench-memory PATH_TO_GEMINGA");
    let cluster =
        ClusterBuilder::new(&binary, 1).set(&format!("limits.memory_bytes={}", CAP_MIB << 20));
    // What has been checked is deleted, or it would fill the disk.
    let cluster = cluster.set("retention.seconds=0").set("ledger.max_bytes=33554432").start().await;
    let Outcome { mib_stored, peak_mib, peak_in_flight_mib, shed } = CROWD.press(&cluster).await;
    println!(
        "| MiB stored and checked | peak resident MiB | peak MiB in flight | connections shed |"
    );
    println!("|---|---|---|---|\n| {mib_stored} | {peak_mib} | {peak_in_flight_mib} | {shed} |");
    assert!(peak_mib < CAP_MIB && shed == 0);
}
