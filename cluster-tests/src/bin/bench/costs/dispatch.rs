//! Key_Shared consumers that come and go, backlogs with holes, and delayed messages.

use std::time::Instant;

use geminga_cluster_tests::{
    Cluster, ClusterBuilder, KeyCrowd, ScatteredBacklog, read_for_each_delayed,
};

use super::Case;
use crate::loads::Figures;

pub const KEY_SHARED: Case = Case {
    name: "key-shared",
    grows: "Key_Shared consumers, each with 100 messages waiting",
    usual: 100,
    measure: |binary, size| Box::pin(key_shared(binary, size)),
};

pub const SCRAPES: Case = Case {
    name: "scrapes",
    grows: "unacked messages scattered over batches",
    usual: 4300,
    measure: |binary, size| Box::pin(scrapes(binary, size)),
};

pub const DELAYS: Case = Case {
    name: "delays",
    grows: "delayed messages that fall due out of order",
    usual: 2000,
    measure: |binary, size| Box::pin(delays(binary, size)),
};

async fn one_node(binary: &str) -> Cluster {
    ClusterBuilder::new(binary, 1).start().await
}

fn millis_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e3
}

async fn key_shared(binary: &str, consumers: u64) -> Figures {
    const JOINS: u32 = 10;
    let cluster = one_node(binary).await;
    let mut crowd = KeyCrowd::gather(&cluster, consumers, 100 * consumers).await;
    let started = Instant::now();
    for _ in 0..JOINS {
        crowd.join().await;
    }
    let (join, started) = (millis_since(started) / f64::from(JOINS), Instant::now());
    crowd.disperse().await;
    let leave = millis_since(started) / (consumers as f64 + f64::from(JOINS));
    Figures::from([("ms per join", join), ("ms per consumer when all leave", leave)])
}

async fn scrapes(binary: &str, holes: u64) -> Figures {
    let cluster = one_node(binary).await;
    let mut backlog = ScatteredBacklog::leave(&cluster, holes).await;
    let (first, started) = (backlog.scrape(&cluster).await, Instant::now());
    let repeated = backlog.scrape(&cluster).await;
    Figures::from([
        ("KiB read per hole by the first scrape", first as f64 / 1024.0 / holes as f64),
        ("KiB read by a repeated scrape", repeated as f64 / 1024.0),
        ("ms for a send and a repeated scrape", millis_since(started)),
    ])
}

async fn delays(binary: &str, due: u64) -> Figures {
    let read = read_for_each_delayed(&one_node(binary).await, due, 10).await;
    Figures::from([("KiB read per message", read as f64 / 1024.0)])
}
