//! An operation costs what it changes, not what exists.

use geminga_cluster_tests::*;

use crate::nodes;

/// The dispatcher's own tests count the steps. A cost for each consumer and message would be hours.
#[tokio::test(flavor = "multi_thread")]
async fn sends_go_on_while_a_thousand_key_shared_consumers_leave_a_backlog() {
    let cluster = nodes(1).start().await;
    let mut crowd = KeyCrowd::gather(&cluster, 1000, 10_000).await;
    crowd.join().await;
    let sent = crowd.disperse().await;
    assert_eq!(crate::backlog(&cluster.client().await.admin(), "t", "s").await, 10_001 + sent);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeated_scrape_reads_none_of_a_scattered_backlog() {
    let cluster = nodes(1).start().await;
    let mut backlog = ScatteredBacklog::leave(&cluster, 300).await;
    let first = backlog.scrape(&cluster).await;
    for _ in 0..3 {
        // The process also reads a few bytes whenever one of its threads wakes another.
        let repeated = backlog.scrape(&cluster).await;
        assert!(repeated < first / 100, "{repeated} bytes, after {first} at first");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_delayed_message_that_falls_due_out_of_order_costs_a_small_read() {
    let read = read_for_each_delayed(&nodes(1).start().await, 300, 4).await;
    assert!(read < 8 << 10, "{read} bytes for each");
}
