//! Storage's background jobs, with records in the metadata that they cannot read.

use geminga_client::Admin;
use geminga_cluster_tests::*;

use super::{assert_intact, send_more};
use crate::nodes;

const UNREADABLE: [u8; 2] = [1, 0xff];

async fn reports(cluster: &Cluster, job: &str) -> f64 {
    cluster.count(&format!("geminga_bad_records_total{{task=\"{job}\"}}")).await
}

async fn holders(admin: &Admin, topic: &str) -> Vec<NodeId> {
    let mut nodes = admin.topic(topic).await.unwrap().segments[0].ledgers[0].nodes.clone();
    nodes.sort_unstable();
    nodes
}

#[tokio::test(flavor = "multi_thread")]
async fn each_job_reports_a_bad_record_and_carries_on_and_no_member_retires_unseen() {
    let mut cluster = nodes(3).set("repair.scrub_interval_seconds=1").start().await;
    let client = cluster.client().await;
    let mut first = Vec::new();
    let mut later = Vec::new();
    let admin = client.admin();
    send_more(&client, "first", &mut first, 10).await;
    let keys = cluster.stored_keys(cluster.owner("first").await).await;
    let ledger_key = keys.iter().find(|key| key.contains("/data/ledgers/")).unwrap();
    admin.unload_topic("first").await.unwrap();
    send_more(&client, "later", &mut later, 10).await;
    send_more(&client, "doomed", &mut Vec::new(), 10).await;
    for topic in ["later", "doomed"] {
        admin.unload_topic(topic).await.unwrap();
    }
    cluster.healed().await;
    cluster.kill_all();
    let mut intact = Vec::new();
    for node in cluster.nodes() {
        cluster.edit_store(node, |records| {
            intact = records.insert(ledger_key.clone(), UNREADABLE.into()).unwrap();
            // They sort before the good notes.
            for member in keys.iter().filter_map(|key| key.strip_prefix("/starts/")) {
                records.insert(format!("/repair/{member}/!/fill"), UNREADABLE.into());
            }
            for node in cluster.nodes() {
                records.insert(format!("/garbage/{node}/!"), Vec::new());
                records.insert(format!("/scrub/{node}/"), UNREADABLE.into());
            }
        });
    }
    cluster.start_all().await;

    eventually("a census that counts the bad ledger alone", async || {
        (admin.cluster_status().await.ok()?.under_replicated_ledgers == 1).then_some(())
    })
    .await;
    admin.delete_topic("doomed", true).await.unwrap();
    for series in ["geminga_scrubbed_bytes_total", "geminga_bookie_deleted_ledgers_total"] {
        for node in cluster.nodes() {
            eventually(series, async || (cluster.metric(node, series).await > 0.0).then_some(()))
                .await;
        }
    }

    // The planner and the mender move the readable ledgers to a new node.
    cluster.join().await;
    admin.remove_node(3, false).await.unwrap();
    eventually("the move", async || (holders(&admin, "later").await == [1, 2, 4]).then_some(()))
        .await;
    let passes = reports(&cluster, "planner").await;
    eventually("more passes of the planner", async || {
        (reports(&cluster, "planner").await >= passes + 4.0).then_some(())
    })
    .await;
    assert!(admin.cluster_status().await.unwrap().nodes.iter().any(|node| node.id == 3));
    for job in ["census", "planner", "repair_notes", "scrub", "garbage"] {
        assert!(reports(&cluster, job).await > 0.0, "{job} reported nothing");
    }

    // Once the record can be read, its ledger moves too, and has lost nothing.
    cluster.kill_all();
    for node in cluster.nodes() {
        cluster.edit_store(node, |records| _ = records.insert(ledger_key.clone(), intact.clone()));
    }
    cluster.nodes().for_each(|node| cluster.spawn(node));
    assert!(cluster.exit_of(3).await.success());
    assert_eq!(holders(&admin, "first").await, [1, 2, 4]);
    assert_intact(&cluster, "first", &first).await;
    assert_intact(&cluster, "later", &later).await;
}
