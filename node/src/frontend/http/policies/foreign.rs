//! Reads the policies that Pulsar has, for an import. Each is judged by itself, as if it had been sent
//! here, so one that cannot come over leaves the others.

use std::collections::BTreeMap;

use geminga_proto::Result;
use geminga_proto::v1::{Grant, Policies};
use serde_json::{Map, Value, json};

use super::offload::OffloadPolicies;
use super::quotas::{Quota, QuotaType};
use super::table::TABLE;
use super::unbuilt::{self, has_no_effect};
use super::whole::namespace_from;
use crate::admin::Admin;
use crate::cluster::remote::Rest;
use crate::frontend::http::reply::{Refusal, parse};
use crate::model::records;

/// The reason for each policy that is left out.
pub type Refused = Vec<String>;
/// By the topic's full name.
pub type TopicGrants = BTreeMap<String, BTreeMap<String, Grant>>;

pub async fn namespace(
    admin: &Admin,
    rest: &Rest,
    name: &str,
) -> Result<(records::Namespace, TopicGrants, Refused)> {
    let path = format!("namespaces/{name}");
    let mut body: Map<String, Value> = rest.get(&path).await?;
    let mut record = records::Namespace::default();
    let mut refused = Refused::new();
    let of_topics = body
        .get_mut("auth_policies")
        .and_then(|it| it.get_mut("destination_auth"))
        .map(Value::take);
    let of_topics = topic_grants(of_topics.unwrap_or_default(), &mut refused);
    for (field, mut value) in body {
        match (TABLE.iter().find(|row| row.is_by_cluster && row.field == field), field.as_str()) {
            (_, "replication_clusters") if value.as_array().is_some_and(|it| it.len() > 1) => {
                refused.push(format!(
                    "it is replicated to {value}; set that up here after the promotion"
                ));
                continue;
            }
            (_, "replication_clusters" | "allowed_clusters" | "bundles") => continue,
            // Only the source knows which of those clusters it is.
            (Some(row), _) if !has_no_effect(&value) => {
                match rest.find(&format!("{path}/{}", row.in_namespace)).await? {
                    Value::Null => continue,
                    own => value = json!({ &admin.broker.settings.cluster_name: own }),
                }
            }
            (Some(_), _) => continue,
            (None, _) => {}
        }
        let one = namespace_from(&admin.broker.settings, Map::from_iter([(field.clone(), value)]));
        match one.and_then(|it| Ok(admin.check_policies(it.policies).map(|()| it)?)) {
            Ok(one) => record.add(&one),
            Err(Refusal(_, cause)) if cause.contains(&field) => refused.push(cause),
            Err(Refusal(_, cause)) => refused.push(format!("{field}: {cause}")),
        }
    }
    Ok((record, of_topics, refused))
}

pub(super) fn topic_grants(given: Value, refused: &mut Refused) -> TopicGrants {
    let convert = || -> Result<TopicGrants, Refusal> {
        let mut all = TopicGrants::new();
        for (topic, roles) in
            parse::<Option<BTreeMap<String, BTreeMap<String, Vec<String>>>>>(given)?
                .unwrap_or_default()
        {
            for (role, actions) in roles.into_iter().filter(|(_, actions)| !actions.is_empty()) {
                all.entry(topic.clone()).or_default().insert(role, Grant::from_actions(&actions)?);
            }
        }
        Ok(all)
    };
    convert()
        .map_err(|Refusal(_, cause)| refused.push(format!("its topics' grants: {cause}")))
        .unwrap_or_default()
}

/// `path` is the topic's.
pub async fn topic(admin: &Admin, rest: &Rest, path: &str) -> Result<(Policies, Refused)> {
    let mut policies = Policies::default();
    let mut refused = Refused::new();
    let mut take = |route: &str, one: Result<Policies, Refusal>| match one
        .and_then(|it| Ok(admin.check_policies(Some(it)).map(|()| it)?))
    {
        Ok(one) => policies = policies.or(one),
        Err(Refusal(_, cause)) => refused.push(format!("{route}: {cause}")),
    };
    for row in TABLE.iter().filter(|row| !row.in_topic.is_empty()) {
        let value = rest.find(&format!("{path}/{}", row.in_topic)).await?;
        if !value.is_null() && value != row.unset_in_topic {
            take(row.in_topic, (row.write)(value));
        }
    }
    take("backlogQuotaMap", quotas(rest.find(&format!("{path}/backlogQuotaMap")).await?));
    let offload =
        parse::<Option<OffloadPolicies>>(rest.find(&format!("{path}/offloadPolicies")).await?);
    take(
        "offloadPolicies",
        offload.and_then(|it| Ok(it.unwrap_or_default().apply(Policies::default())?)),
    );
    for route in Vec::from_iter(unbuilt::topic_routes()) {
        if !has_no_effect(&rest.find(&format!("{path}/{route}")).await?) {
            take(route, Err(unbuilt::refusal(route)));
        }
    }
    Ok((policies, refused))
}

/// The backlog quotas and the TTL that are in force on a topic there, with what its brokers' settings give.
pub async fn limits(rest: &Rest, path: &str) -> Result<Policies> {
    let mut policies = quotas(rest.find(&format!("{path}/backlogQuotaMap?applied=true")).await?)
        .unwrap_or_default();
    policies.ttl_seconds = rest.find(&format!("{path}/messageTTL?applied=true")).await?.as_u64();
    Ok(policies)
}

pub(super) fn quotas(given: Value) -> Result<Policies, Refusal> {
    let each = parse::<Option<BTreeMap<QuotaType, Quota>>>(given)?.unwrap_or_default();
    Ok(each
        .into_iter()
        .try_fold(Policies::default(), |policies, (kind, quota)| quota.apply(kind, policies))?)
}
