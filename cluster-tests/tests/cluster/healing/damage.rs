//! Flipped bits and truncated files on one node.

use std::fs::File;
use std::path::{Path, PathBuf};

use geminga_client::ErrorKind;
use geminga_cluster_tests::*;

use super::{assert_holds_all, assert_intact, send_more};
use crate::nodes;

fn largest_file(cluster: &Cluster, node: NodeId, store: &str, extension: &str) -> PathBuf {
    let files = files_under(&cluster.data_dir(node).join(store)).into_iter();
    let files = files.filter(|path| path.extension().is_some_and(|it| it == extension));
    files.max_by_key(|path| path.metadata().unwrap().len()).unwrap()
}

fn flip_a_bit(path: &Path) {
    geminga_cluster_tests::flip_a_bit(path, |size| size / 4, 2);
}

fn truncate(path: &Path) {
    let file = File::options().write(true).open(path).unwrap();
    file.set_len(used_size(path).unwrap() / 2).unwrap();
}

async fn recovery_waits_for_the_intact_copy(damage: fn(&Path)) {
    let mut cluster = nodes(3).start().await;
    let (client, mut sent) = (cluster.client().await, Vec::new());
    cluster.kill(3);
    send_more(&client, "t", &mut sent, 1000).await;
    cluster.kill_all();
    damage(&largest_file(&cluster, 2, "journal", "journal"));
    cluster.spawn(3);
    cluster.start(2).await;
    assert!(cluster.log(2).contains("synced data is damaged"));

    let patient = geminga_client::Client::builder(&cluster.urls())
        .operation_timeout(std::time::Duration::from_secs(12));
    let error = patient.connect().await.unwrap().producer("t").create().await.err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Timeout);
    assert!(
        error.to_string().contains("waiting for nodes [")
            && error.to_string().contains("cannot be recovered"),
        "{error}"
    );

    cluster.start(1).await;
    assert_intact(&cluster, "t", &sent).await;
    assert_holds_all(&mut cluster, 2, "t", &sent).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flipped_bit_cannot_cut_a_ledger_short() {
    recovery_waits_for_the_intact_copy(flip_a_bit).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_truncated_journal_cannot_cut_a_ledger_short() {
    recovery_waits_for_the_intact_copy(truncate).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_scrub_or_a_read_finds_damage_and_it_is_mended() {
    for by_scrub in [true, false] {
        let interval = if by_scrub { 1 } else { 100_000 };
        let mut cluster =
            nodes(3).set(&format!("repair.scrub_interval_seconds={interval}")).start().await;
        let (client, mut sent) = (cluster.client().await, Vec::new());
        send_more(&client, "t", &mut sent, 1000).await;
        client.admin().unload_topic("t").await.unwrap();
        cluster.healed().await;
        // It is the next owner that will read its own copy, and that may be another node.
        let _producer = client.producer("t").create().await.unwrap();
        let owner = cluster.owner("t").await;
        // A node that was connected late has had its copy from a repair already.
        let repaired = async || cluster.metric(owner, "geminga_repaired_bytes_total").await;
        let before = repaired().await;
        flip_a_bit(&largest_file(&cluster, owner, "journal", "journal"));
        if !by_scrub {
            assert_intact(&cluster, "t", &sent).await;
        }
        eventually("the mending", async || (repaired().await > before).then_some(())).await;
        assert_eq!(cluster.log(owner).contains("the scrub found damage"), by_scrub);
        assert_holds_all(&mut cluster, owner, "t", &sent).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_index_is_rebuilt_from_the_journal() {
    let mut cluster = nodes(3).start().await;
    let (client, mut sent) = (cluster.client().await, Vec::new());
    send_more(&client, "t", &mut sent, 1000).await;
    client.admin().unload_topic("t").await.unwrap();
    cluster.healed().await;
    cluster.kill(2);
    std::fs::write(cluster.data_dir(2).join("index/CURRENT"), "MANIFEST-999999\n").unwrap();
    cluster.start(2).await;
    cluster.healed().await;
    assert!(cluster.log(2).contains("rebuilding the index"));
    assert_eq!(cluster.metric(2, "geminga_repaired_bytes_total").await, 0.0);
    assert_holds_all(&mut cluster, 2, "t", &sent).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_with_damaged_metadata_rejoins_as_a_new_member_and_deletes_nothing() {
    let mut cluster = nodes(3).set("cluster.snapshot_interval=20").start().await;
    let client = cluster.client().await;
    let mut topics = vec![Vec::new(); 10];
    for (number, sent) in topics.iter_mut().enumerate() {
        send_more(&client, &format!("t{number}"), sent, 20).await;
        for seconds in 1000..1005 {
            crate::retain_for(&client.admin(), &format!("t{number}"), seconds).await;
        }
    }
    for (round, damage) in [flip_a_bit, truncate].into_iter().enumerate() {
        // A start moves the store's rows, which are its snapshot, into a table.
        cluster.kill(1);
        cluster.start(1).await;
        cluster.kill(1);
        damage(&largest_file(&cluster, 1, "metadata", "sst"));
        cluster.spawn(1);
        for node in [2, 3] {
            cluster.kill(node);
            cluster.start(node).await;
        }
        cluster.healed().await;
        assert_eq!(cluster.log(1).matches("rejoining as a new member").count(), round + 1);
    }
    assert_eq!(cluster.total("geminga_bookie_deleted_ledgers_total").await, 0.0);
    cluster.kill(2);
    for (number, sent) in topics.iter().enumerate() {
        assert_intact(&cluster, &format!("t{number}"), sent).await;
    }
}
