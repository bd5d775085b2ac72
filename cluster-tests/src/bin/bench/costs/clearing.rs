//! Clearing away topics that are made and deleted.

use std::time::{Duration, Instant};

use futures::StreamExt;
use geminga_cluster_tests::Process;

use super::Case;
use crate::loads::{Figures, payload, total};
use crate::product::Geminga;
use crate::system::{Publisher, System};

/// How long after the clearing the memory is read.
const REST: Duration = Duration::from_secs(45);

pub const TOPICS: Case = Case {
    name: "deleted-topics",
    grows: "topics made and deleted",
    usual: 2500,
    measure: |binary, size| Box::pin(measure(binary, size)),
};

async fn measure(binary: &str, topics: u64) -> Figures {
    let geminga = Geminga::start(binary, &[]).await;
    let (admin, cluster) = (geminga.client.admin(), &geminga.cluster);
    let resident_mib = || total(&geminga, |node| node.resident_kib() as f64 / 1024.0);
    let commits = async || cluster.total("geminga_raft_transactions_total").await;
    let names = || futures::stream::iter(0..topics).map(|number| format!("t{number}"));
    let at_start = resident_mib();
    let make = async |name: String| {
        geminga.publisher(&name, false).await.send_until_stored(payload(0, 100)).await
    };
    names().for_each_concurrent(256, make).await;

    let (when_made, commits_before) = (resident_mib(), commits().await);
    let cpu_before = total(&geminga, Process::cpu_seconds);
    let delete = async |name: String| admin.delete_topic(&name, true).await.unwrap();
    names().for_each_concurrent(256, delete).await;
    let deleted = Instant::now();
    // Each topic has a ledger on each of the three nodes.
    while cluster.total("geminga_bookie_deleted_ledgers_total").await < 3.0 * topics as f64 {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    let lag = deleted.elapsed();
    let cpu = total(&geminga, Process::cpu_seconds) - cpu_before;
    let clearing_commits = commits().await - commits_before - topics as f64;
    tokio::time::sleep(REST).await;
    Figures::from([
        ("seconds from the last deletion until all is cleared", lag.as_secs_f64()),
        ("commits to clear 1,000", 1000.0 * clearing_commits / topics as f64),
        ("CPU ms to delete and clear one", 1000.0 * cpu / topics as f64),
        ("MiB more resident on all nodes, once made", when_made - at_start),
        ("MiB more resident on all nodes, once cleared", resident_mib() - at_start),
    ])
}
