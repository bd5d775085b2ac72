//! Policies, the command, and what is refused.

use geminga_client::ErrorKind;
use geminga_client::admin::{Policies, Scope};
use geminga_cluster_tests::*;

use super::*;
use crate::rest::run_script;
use crate::{assert_fails, publish, succeeded};

#[tokio::test(flavor = "multi_thread")]
async fn pulsars_routes_set_the_policies_and_offload_up_to_a_message() {
    let cluster = with_folder(tiering(nodes(3)).set("offload.deletion_lag_seconds=3600")).await;
    let script = r#"
        PUT tenants/a {"allowedClusters":["standalone"]} -> 204
        PUT $N {"offload_threshold":-1,"offload_deletion_lag_ms":null} -> 204
        GET $N/offloadThreshold -> 200 =-1
        GET $N/offloadPolicies -> 204
        PUT $N/offloadThreshold 1000000 -> 204
        PUT $N/offloadThresholdInSeconds 86400 -> 204
        PUT $N/offloadDeletionLagMs 7200000 -> 204
        GET $N -> 200 /offload_threshold=1000000
        GET $N/offloadPolicies -> 200 /managedLedgerOffloadDeletionLagInMillis=7200000
        PUT $T/t -> 204
        POST $T/t/offloadPolicies {"managedLedgerOffloadThresholdInBytes":-1,"managedLedgerOffloadMaxThreads":2} -> 204
        GET $T/t/offloadPolicies?applied=true -> 200 ={"managedLedgerOffloadThresholdInBytes":-1,"managedLedgerOffloadThresholdInSeconds":86400,"managedLedgerOffloadDeletionLagInMillis":7200000}
        POST $T/t/offloadPolicies {"s3ManagedLedgerOffloadServiceEndpoint":"http://127.0.0.1:1"} -> 501
        POST $N/offloadPolicies {"managedLedgerOffloadBucket":"other"} -> 501
        DELETE $T/t/offloadPolicies -> 204
        DELETE $N/removeOffloadPolicies -> 204
        GET $N/offloadThresholdInSeconds -> 200 =-1
        GET $T/t/offload -> 200 /status="NOT_RUN"
        PUT $T/t/offload {} -> 400
        PUT $T/none/offload {"ledgerId":1} -> 404
    "#;
    run_script(&cluster, script).await;
    let (client, admin) = (cluster.client().await, cluster.client().await.admin());
    let ids = publish(&client, "a/b/t", 0..110, false).await;
    let ledger = ids[50].position.ledger;
    let request = format!(
        r#"PUT $T/t/offload {{"ledgerId":{ledger},"entryId":10,"partitionIndex":-1}} -> 204"#
    );
    run_script(&cluster, &request).await;
    eventually("the offload", async || {
        (admin.offload_status("a/b/t").await.unwrap().status == "SUCCESS").then_some(())
    })
    .await;
    let script = format!(
        "GET $T/t/offload -> 200 /firstUnoffloadedMessage/ledgerId={ledger}
        GET $T/t/internalStats -> 200 /ledgers/1/offloaded=true
        GET $T/t/internalStats -> 200 /ledgers/2/offloaded=false
        GET $T/t/stats -> 200 /lastOffloadLedgerId={}",
        ids[39].position.ledger
    );
    run_script(&cluster, &script).await;

    // The threshold counts closed ledgers, and the lag keeps the nodes' copies.
    let ledgers = admin.internal_stats("a/b/t").await.unwrap().ledgers;
    offload_above(&admin, "a/b/t", Some(ledgers[3].size + ledgers[4].size)).await;
    eventually("the threshold", async || {
        (count_ledgers(&admin, "a/b/t").await == [5, 3, 0]).then_some(())
    })
    .await;
    let keep = ledgers[4].size.to_string();
    succeeded(
        cluster
            .command(&["topics", "offload", "a/b/t", "--keep-bytes", &keep])
            .output()
            .await
            .unwrap(),
    );
    assert_eq!(count_ledgers(&admin, "a/b/t").await, [5, 4, 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_outlives_wrong_keys_and_says_why_it_waits() {
    let (mut cluster, s3) = with_s3(tiering(nodes(1))).await;
    let (client, admin) = (cluster.client().await, cluster.client().await.admin());
    let ids = publish(&client, "t", 0..41, false).await;
    s3.gate.set(Weather::Hung);
    admin.offload_topic("t", 0).await.unwrap();
    assert_eq!(admin.offload_topic("t", 0).await.unwrap_err().kind(), ErrorKind::AlreadyExists);
    cluster.kill(1);
    s3.gate.set(Weather::Fine);
    cluster.set_for(1, &["object_store.key_id=wrong"]);
    cluster.start(1).await;
    drop(client.producer("t").create().await.unwrap());
    assert_fails(cluster.command(&["topics", "offload", "t"]).output().await.unwrap(), 1, "403");
    assert!(admin.stats("t").await.unwrap().last_offload_failure_time_stamp > 0);

    cluster.kill(1);
    cluster.set_for(1, &[]);
    cluster.start(1).await;
    eventually("the offload", async || {
        (admin.offload_status("t").await.unwrap().status == "SUCCESS").then_some(())
    })
    .await;
    assert_reads_back(&client, "t", &ids).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_store_or_the_feature_level_offloading_is_refused_by_name() {
    let lacking = nodes(1).start().await;
    let older = with_folder(nodes(1).set("cluster.max_feature_level=1")).await;
    for (cluster, cause) in [(lacking, "object_store.url"), (older, "feature level 2")] {
        let admin = cluster.client().await.admin();
        admin.create_topic("t").await.unwrap();
        let policies = Policies::default().with_offload_threshold_seconds(Some(60));
        for refused in [
            admin.set_policies(Scope::Topic("t"), policies).await,
            admin.offload_topic("t", 0).await,
        ] {
            let error = refused.unwrap_err();
            assert!(
                error.kind() == ErrorKind::Unsupported && error.to_string().contains(cause),
                "{error}"
            );
        }
    }
}
