//! What must hold of a policy's body, whatever an admin sends or an import's source answers.

use geminga_proto::v1::Policies;
use serde_json::{Map, Value, json};

use super::foreign::{quotas, topic_grants};
use super::offload::OffloadPolicies;
use super::quotas::Quota;
use super::table::{Row, TABLE};
use super::whole::namespace_from;
use crate::frontend::http::reply::parse;
use crate::model::policies::{ALL, check_policies};
use crate::settings::Settings;

/// It is tried as every route's body. Whatever is accepted can be read, and written again as it reads.
pub fn body(input: &[u8]) {
    let Ok(body) = serde_json::from_slice::<Value>(input) else { return };
    for row in TABLE.iter() {
        of_row(row, &body);
    }
    if let Ok(set) = quotas(body.clone()) {
        assert_eq!(quotas(json!(Quota::all_of(&set))).ok(), Some(set));
    }
    if let Some(set) = offload(body.clone())
        && let Some(shown) = OffloadPolicies::of(&set)
    {
        assert_eq!(offload(json!(shown)), Some(set));
    }
    let mut refused = Vec::new();
    assert!(topic_grants(body.clone(), &mut refused).is_empty() || refused.is_empty());
    if let Value::Object(fields) = body {
        of_namespace(fields);
    }
}

fn offload(body: Value) -> Option<Policies> {
    parse::<OffloadPolicies>(body).ok()?.apply(Policies::default()).ok()
}

/// A route also sets no policy but its own.
fn of_row(row: &Row, body: &Value) {
    let Ok(set) = (row.write)(body.clone()) else { return };
    assert_eq!(set.without(row.policy), Policies::default());
    judge(set);
    let Some(shown) = (row.read)(&set) else { return };
    let Ok(again) = (row.write)(shown.clone()) else { panic!("{shown} is refused") };
    let again = (row.read)(&again).unwrap_or_else(|| row.unset_in_namespace.clone());
    // It has a fraction, which may be rounded again.
    assert!(again == shown || set.persistence.is_some(), "{shown} has become {again}");
}

/// An import takes each field by itself, and loses none of a body that is accepted whole.
fn of_namespace(fields: Map<String, Value>) {
    let settings = Settings::default();
    let is_taken =
        |field: (String, Value)| namespace_from(&settings, Map::from_iter([field])).is_ok();
    let whole = namespace_from(&settings, fields.clone());
    assert_eq!(fields.into_iter().all(is_taken), whole.is_ok());
    if let Ok(record) = whole {
        assert!(record.grants.values().all(|it| it.actions().next().is_some()));
        judge(record.policies.unwrap_or_default());
    }
}

fn judge(set: Policies) {
    _ = check_policies(Some(set));
    for declared in ALL {
        _ = (declared.describe)(&set);
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let retention = json!({ "retentionTimeInMinutes": 10, "retentionSizeInMB": "-1" });
    let rate = json!({ "dispatchThrottlingRateInMsg": 10, "ratePeriodInSecond": 2 });
    let backlog = json!({
        "destination_storage": { "limit": 1000, "policy": "producer_exception" },
        "message_age": { "limitTime": -1, "policy": "consumer_backlog_eviction" },
    });
    let namespace = json!({
        "retention_policies": retention,
        "topicDispatchRate": { "standalone": rate },
        "backlog_quota_map": backlog,
        "auth_policies": { "namespace_auth": { "app": ["produce"] }, "subscription_auth_roles": { "s": ["app"] } },
        "bundles": { "numBundles": 4 },
        "offload_threshold": -1,
        "subscription_auth_mode": "None",
    });
    let bodies = [
        json!(3600),
        json!(-1),
        json!(true),
        json!("BACKWARD_TRANSITIVE"),
        json!("AutoUpdateDisabled"),
        json!({ "inactiveTopicDeleteMode": "delete_when_no_subscriptions", "maxInactiveDurationSeconds": 60 }),
        json!({ "allowAutoTopicCreation": true, "topicType": "partitioned", "defaultNumPartitions": 4 }),
        json!({ "bookkeeperEnsemble": 3, "bookkeeperWriteQuorum": 3, "bookkeeperAckQuorum": 2, "managedLedgerMaxMarkDeleteRate": 0.5 }),
        json!({ "active": true, "tickTime": 1000, "maxDelayInMillis": 5 }),
        json!({ "publishThrottlingRateInMsg": 10, "publishThrottlingRateInByte": -1 }),
        json!({ "subscribeThrottlingRatePerConsumer": 10 }),
        json!({ "enabled": true, "maxSegments": 8, "splitBytesRateInThreshold": 1e6 }),
        json!({ "managedLedgerOffloadThresholdInBytes": 1000, "managedLedgerOffloadDeletionLagInMillis": -1, "s3Driver": true }),
        json!({ "persistent://a/b/t": { "app": ["consume"] } }),
        retention,
        rate,
        backlog,
        namespace,
    ];
    bodies.map(|it| it.to_string().into_bytes()).into()
}
