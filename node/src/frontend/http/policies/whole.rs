//! All of a namespace's policies in one body, as Pulsar's clients create and read it.

use std::collections::BTreeMap;

use geminga_proto::v1::{Grant, Names, Policies};
use geminga_proto::{Error, Namespace};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::bodies::apply_old_rule_name;
use super::offload::OffloadPolicies;
use super::quotas::{Quota, QuotaType};
use super::table::TABLE;
use super::unbuilt::{has_no_effect, refusal};
use crate::admin::Admin;
use crate::frontend::http::clusters::require_own;
use crate::frontend::http::grants::permissions_of;
use crate::frontend::http::reply::{Refusal, parse};
use crate::model::records;
use crate::settings::Settings;

/// What Pulsar's own namespaces get unless they ask for another number.
const DEFAULT_BUNDLES: u64 = 4;

type ByName = Option<BTreeMap<String, Vec<String>>>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct AuthPolicies {
    /// Each role's actions.
    namespace_auth: ByName,
    /// Each topic's grants.
    destination_auth: Value,
    subscription_auth_roles: ByName,
}

pub async fn describe_namespace(admin: &Admin, name: &str) -> Result<Value, Refusal> {
    let record = admin.namespace(name).await?;
    let namespace: Namespace = name.parse()?;
    let mut of_topics = BTreeMap::new();
    for name in
        admin.broker.list_topics_where(&namespace, |it| !it.record.grants.is_empty()).await?
    {
        let topic = admin.broker.catalog.cached(&name.parse()?)?;
        of_topics.extend(topic.map(|topic| (name, permissions_of(topic.record.grants))));
        tokio::task::consume_budget().await;
    }
    let policies = record.policies.unwrap_or_default();
    let kept = BTreeMap::from_iter(
        record.subscription_roles.into_iter().map(|(name, it)| (name, it.names)),
    );
    let mut body = json!({
        "auth_policies": {
            "namespace_auth": permissions_of(record.grants),
            "destination_auth": of_topics,
            "subscription_auth_roles": kept,
        },
        "replication_clusters": admin.with_own_cluster(record.clusters),
        "backlog_quota_map": Quota::all_of(&policies),
        "properties": record.properties,
        "subscription_auth_mode": "None",
        "offload_policies": OffloadPolicies::of(&policies),
    });
    for row in TABLE.iter().filter(|row| !row.field.is_empty()) {
        body[row.field] = match (row.read)(&policies) {
            set if row.is_by_cluster => {
                Value::from_iter(set.map(|it| (&*admin.broker.settings.cluster_name, it)))
            }
            set => set.unwrap_or_else(|| row.unset_in_namespace.clone()),
        };
    }
    Ok(body)
}

/// Pulsar's clients send every policy that they know, most at its default. Any other value of one
/// that Geminga lacks is refused.
pub fn namespace_from(
    settings: &Settings,
    body: Map<String, Value>,
) -> Result<records::Namespace, Refusal> {
    let mut record = records::Namespace::default();
    let mut policies = Policies::default();
    let mut older = Policies::default();
    for (field, value) in body.into_iter().filter(|(_, value)| !value.is_null() && value != "") {
        let row = TABLE.iter().find(|row| !row.field.is_empty() && row.field == field);
        let in_field = |Refusal(status, cause)| Refusal(status, format!("{field:.100}: {cause}"));
        let mut take = || {
            match (row, field.as_str()) {
                (Some(row), _) if value == row.unset_in_namespace => {}
                // Go's client sends it unasked. Without a store it has no effect in Pulsar either.
                (_, "offload_threshold" | "offload_threshold_in_seconds")
                    if value == 0 && settings.object_store.address.is_none() => {}
                (Some(row), _) if row.is_by_cluster => {
                    for (cluster, value) in parse::<Map<_, _>>(value.clone())? {
                        require_own(settings, &[cluster])?;
                        policies = policies.or((row.write)(value)?);
                    }
                }
                (Some(row), _) => policies = policies.or((row.write)(value.clone())?),
                (_, "replication_clusters") => record.clusters = parse(value.clone())?,
                (_, "allowed_clusters") => require_own(settings, &parse::<Vec<_>>(value.clone())?)?,
                (_, "properties") => record.properties = parse(value.clone())?,
                (_, "auth_policies") => add_grants(&mut record, parse(value.clone())?)?,
                (_, "backlog_quota_map") => {
                    for (kind, quota) in parse::<BTreeMap<QuotaType, Quota>>(value.clone())? {
                        policies = quota.apply(kind, policies)?;
                    }
                }
                (_, "offload_policies") => {
                    policies = parse::<OffloadPolicies>(value.clone())?
                        .apply(Policies::default())?
                        .or(policies)
                }
                // The Go client's default.
                (_, "schema_auto_update_compatibility_strategy") if value == "Full" => {}
                (_, "schema_auto_update_compatibility_strategy") => {
                    older = apply_old_rule_name(parse(value.clone())?, older)?
                }
                (_, "bundles") if value["numBundles"] == DEFAULT_BUNDLES => {}
                _ if has_no_effect(&value) => {}
                _ => return Err(refusal(&field)),
            }
            Ok(())
        };
        take().map_err(
            |refused| if refused.0.is_client_error() { in_field(refused) } else { refused },
        )?;
    }
    Ok(records::Namespace { policies: Some(policies.or(older)), ..record })
}

fn add_grants(record: &mut records::Namespace, given: AuthPolicies) -> Result<(), Error> {
    if !has_no_effect(&given.destination_auth) {
        return Err(Error::invalid("destination_auth names topics, and a new namespace has none"));
    }
    let named =
        |by_name: ByName| by_name.into_iter().flatten().filter(|(_, list)| !list.is_empty());
    for (role, actions) in named(given.namespace_auth) {
        record.grants.insert(role, Grant::from_actions(&actions)?);
    }
    record
        .subscription_roles
        .extend(named(given.subscription_auth_roles).map(|(name, names)| (name, Names { names })));
    Ok(())
}
