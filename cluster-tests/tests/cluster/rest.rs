//! The REST API, by Pulsar's paths, status codes and JSON names.

use geminga_cluster_tests::*;
use serde_json::{Value, json};

use crate::{nodes, publish};

/// Each step is `METHOD path body -> status [pointer=json]`, and goes to the next node in turn.
pub async fn run_script(cluster: &Cluster, script: &str) {
    for (step, node) in script
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .zip(cluster.nodes().collect::<Vec<_>>().into_iter().cycle())
    {
        let (request, expected) = step.split_once(" -> ").unwrap();
        let mut request = request.splitn(3, ' ');
        let method = request.next().unwrap();
        let path = request.next().unwrap();
        let body = request.next().unwrap_or("");
        let path = path.replace("$N", "namespaces/a/b").replace("$T", "persistent/a/b");
        let (status, answer) =
            cluster.http(node, method, &format!("/admin/v2/{path}"), body).await.unwrap();
        let (expected_status, check) = expected.split_once(' ').unwrap_or((expected, ""));
        assert_eq!(status.to_string(), expected_status, "{step}: {answer}");
        let answer: Value = serde_json::from_str(&answer).unwrap_or(json!(answer));
        assert!(status < 400 || answer["reason"].is_string(), "{step}: {answer}");
        if let Some((pointer, value)) = check.split_once('=') {
            assert_eq!(
                answer.pointer(pointer),
                Some(&serde_json::from_str(value).unwrap()),
                "{step}: {answer}"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn any_node_administers_tenants_namespaces_topics_and_subscriptions() {
    let cluster = nodes(3).start().await;
    let setup = r#"
        GET brokers/health -> 200 ="ok"
        PUT tenants/a {"allowedClusters":["mars"]} -> 412
        PUT tenants/a {"adminRoles":["r"],"allowedClusters":["standalone"]} -> 204
        PUT tenants/a {"allowedClusters":["standalone"]} -> 409
        GET tenants/a -> 200 /adminRoles=["r"]
        GET tenants -> 200 =["a","public"]
        PUT namespaces/none/b -> 404
        PUT $N -> 204
        GET $N/retention -> 204
        POST $N/retention {"retentionTimeInMinutes":-1,"retentionSizeInMB":5} -> 204
        GET $N/retention -> 200 ={"retentionTimeInMinutes":-1,"retentionSizeInMB":5}
        POST $N/messageTTL -5 -> 412
        POST $N/messageTTL soon -> 400
        POST $N/backlogQuota?backlogQuotaType=message_age {"limitTime":600,"policy":"producer_exception"} -> 204
        GET $N/backlogQuotaMap -> 200 /message_age/limitTime=600
        POST $N/deduplication true -> 204
        GET $N/inactiveTopicPolicies -> 204
        POST $N/inactiveTopicPolicies {"inactiveTopicDeleteMode":"close_when_no_clients"} -> 400
        POST $N/inactiveTopicPolicies {"maxInactiveDurationSeconds":600,"deleteWhileInactive":true} -> 204
        GET $N/inactiveTopicPolicies -> 200 ={"inactiveTopicDeleteMode":"delete_when_no_subscriptions","maxInactiveDurationSeconds":600,"deleteWhileInactive":true}
        DELETE $N/inactiveTopicPolicies -> 204
        GET $N -> 200 /inactive_topic_policies=null
        POST $N/offloadThreshold 5 -> 501
        PUT $T/p/partitions 2 -> 204
        PUT $T/p -> 409
        POST $T/p/partitions {"partitions":3} -> 204
        GET $T/p/partitions -> 200 /partitions=3
        PUT $T/caf%C3%A9%20%3F -> 204
        GET $T/caf%C3%A9%20%3F/stats -> 200 /deduplicationStatus="Enabled"
        DELETE $T/caf%C3%A9%20%3F -> 204
        GET $T/partitioned -> 200 =["persistent://a/b/p"]
        GET $T -> 200 /2="persistent://a/b/p-partition-2"
        GET $T/t/stats -> 404
        PUT $T/t/subscription/s {"ledgerId":-1,"entryId":-1} -> 204
        PUT $T/t/subscription/s -> 409"#;
    run_script(&cluster, setup).await;
    publish(&cluster.client().await, "a/b/t", 0..10, true).await;
    let rest = r#"
        GET $T/t/stats -> 200 /subscriptions/s/msgBacklog=10
        POST $T/t/subscription/s/skip/3 -> 204
        GET $T/t/subscription/s/position/2 -> 200 =4
        GET $T/t/subscription/s/position/8 -> 404
        GET $T/t/examinemessage -> 200 =9
        GET $T/t/examinemessage?initialPosition=earliest&messagePosition=3 -> 200 =2
        GET $T/t/examinemessage?messagePosition=10 -> 200 =0
        GET $T/t/examinemessage?messagePosition=11 -> 404
        PUT $T/t/unload -> 204
        GET $T/t/stats -> 200 /subscriptions/s/msgBacklog=7
        POST $T/t/subscription/s/skip_all -> 204
        GET $T/t/internalStats -> 200 /cursors/s/individuallyDeletedMessages="[]"
        POST $T/t/subscription/s/resetcursor {"ledgerId":-1,"entryId":-1} -> 204
        GET $T/t/subscription/s/position/1 -> 200 =0
        GET $T/p/partitioned-stats -> 200 /metadata/partitions=3
        POST $T/p/terminate -> 405
        POST $T/t/terminate -> 200 /partitionIndex=-1
        DELETE $T/t/subscription/s -> 204
        GET $T/t/subscriptions -> 200 =[]
        DELETE tenants/a -> 409
        DELETE $N -> 409
        DELETE $T/t -> 204
        DELETE $T/p/partitions -> 204
        DELETE $N -> 204
        DELETE tenants/a -> 204"#;
    run_script(&cluster, rest).await;

    let get = async |path| {
        serde_json::from_str::<Value>(&cluster.http_get(2, path).await.unwrap().1).unwrap()
    };
    publish(&cluster.client().await, "t", 0..1, true).await;
    let owner = format!("pulsar://{}:6650", cluster.ip(cluster.owner("t").await));
    assert_eq!(get("/lookup/v2/topic/persistent/public/default/t").await["brokerUrl"], owner);
    let document = get("/openapi.json").await;
    assert!(
        document["paths"]["/admin/v2/{domain}/{tenant}/{namespace}/{topic}/stats"]["get"]
            .is_object()
    );
    assert!(document["components"]["schemas"]["TopicStats"]["properties"]["msgRateIn"].is_object());
}

#[tokio::test]
async fn the_route_of_another_kind_of_topic_changes_nothing() {
    let script = r#"
        PUT tenants/a {"allowedClusters":["standalone"]} -> 204
        PUT $N -> 204
        PUT $T/plain -> 204
        PUT $T/parted/partitions 2 -> 204
        PUT non-persistent/a/b/parted/partitions 2 -> 204
        PUT scalable/a/b/scaled -> 204
        DELETE $T/parted -> 409
        DELETE $T/parted?force=true -> 409
        DELETE non-persistent/a/b/parted -> 409
        DELETE $T/scaled -> 409
        DELETE $T/parted-partition-0 -> 412
        DELETE $T/plain/partitions -> 409
        DELETE $T/scaled/partitions -> 409
        POST $T/plain/partitions 3 -> 409
        DELETE scalable/a/b/parted -> 404
        DELETE $T/plain -> 204
        DELETE $T/parted/partitions -> 204
        DELETE non-persistent/a/b/parted/partitions -> 204
        DELETE scalable/a/b/scaled -> 204
        DELETE $T/parted/partitions -> 404"#;
    run_script(&nodes(1).start().await, script).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn force_deletes_a_namespace_or_a_tenant_with_all_that_it_holds() {
    let cluster = nodes(1).start().await;
    let setup = r#"
        PUT tenants/a {"allowedClusters":["standalone"]} -> 204
        PUT $N -> 204
        PUT namespaces/a/bb -> 204
        PUT persistent/a/bb/kept -> 204
        PUT $T/parted/partitions 2 -> 204
        PUT scalable/a/b/scaled -> 204"#;
    run_script(&cluster, setup).await;
    let client = cluster.client().await;
    let (admin, names) = (client.admin(), Vec::from_iter((0..300).map(|it| format!("a/b/{it}"))));
    futures::future::try_join_all(names.iter().map(|it| admin.create_topic(it))).await.unwrap();
    let mut consumer = subscribe(&client, "a/b/0", "s").await;
    let deletions = r#"
        DELETE $N?force=false -> 409
        DELETE $N?force=true -> 204
        DELETE $N?force=true -> 404
        GET persistent/a/bb -> 200 =["persistent://a/bb/kept"]
        PUT $N -> 204
        GET $T -> 200 =[]
        GET scalable/a/b -> 200 =[]
        DELETE tenants/a -> 409
        DELETE tenants/a?force=true -> 204
        GET tenants -> 200 =["public"]"#;
    run_script(&cluster, deletions).await;
    let end = in_time("the end", consumer.receive()).await.unwrap_err();
    assert_eq!(end.kind(), geminga_client::ErrorKind::NotFound);
    cluster.until_no_key(1, "the data to go", |key| key.contains("/parts/")).await;
}

#[tokio::test]
async fn what_tools_send_is_honoured_or_refused_by_name() {
    let script = r#"
        PUT tenants/a {"allowedClusters":["standalone"]} -> 204
        PUT $N {"offload_threshold":1024} -> 501
        PUT $N {"encryption_required":true,"offload_threshold":-1,"max_producers_per_topic":null} -> 204
        GET $N -> 200 /encryption_required=true
        PUT $T/p/partitions "3" -> 204
        GET $T/p/partitions -> 200 /partitions=3
        POST $T/p/partitions 2 -> 422
        POST $N/persistence {"bookkeeperEnsemble":5,"bookkeeperWriteQuorum":5,"bookkeeperAckQuorum":3} -> 412
        POST $N/persistence {"bookkeeperEnsemble":3,"bookkeeperWriteQuorum":3,"bookkeeperAckQuorum":2} -> 204
        GET $T/p/persistence -> 204
        GET $T/p/persistence?applied=true -> 200 /bookkeeperAckQuorum=2
        POST $N/dispatchRate {"dispatchThrottlingRateInMsg":10,"relativeToPublishRate":true} -> 204
        GET $N/dispatchRate -> 200 /relativeToPublishRate=true
        POST $N/dispatchRate {"dispatchThrottlingRateInMsg":10,"ratePeriodInSecond":-1} -> 412
        POST $N/dispatchRate {"dispatchThrottlingRateInMsg":10} -> 204
        GET $N -> 200 /topicDispatchRate/standalone/dispatchThrottlingRateInMsg=10
        GET $T/p/dispatchRate -> 204
        GET $T/p/dispatchRate?applied=true -> 200 /dispatchThrottlingRateInByte=-1
        PUT $N-2 {"subscriptionDispatchRate":{"standalone":{"dispatchThrottlingRateInByte":7}}} -> 204
        GET $N-2/subscriptionDispatchRate -> 200 /dispatchThrottlingRateInByte=7
        POST $N/publishRate {"publishThrottlingRateInMsg":10} -> 204
        GET $N -> 200 /publishMaxMessageRate/standalone/publishThrottlingRateInByte=-1
        POST $T/p/subscribeRate {"subscribeThrottlingRatePerConsumer":4} -> 204
        GET $T/p/subscribeRate -> 200 /ratePeriodInSecond=30
        POST $T/p/maxConsumers?maxConsumers=5 -> 204
        POST $N/maxProducersPerTopic -1 -> 412
        PUT $N/compactionThreshold 1000 -> 204
        GET $N -> 200 /compaction_threshold=1000
        POST $N/maxTopicsPerNamespace 3 -> 204
        PUT $T/q -> 412
        GET $N/usage -> 200 /namespaces/a~1b/topics=3
        POST $N/replicatorDispatchRate {"dispatchThrottlingRateInMsg":10} -> 204
        POST $N/subscriptionTypesEnabled ["Shared"] -> 501
        GET brokers/configuration -> 501
        GET no/such/route -> 501
    "#;
    run_script(&nodes(3).start().await, script).await;
}
