//! Routes for a namespace's policies, and their bodies in Pulsar's terms.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, Query};
use axum::response::Response;
use geminga_proto::v1::policies::backlog_quota::Action;
use geminga_proto::v1::policies::inactive_topics::Mode;
use geminga_proto::v1::{self, Policies, Policy};
use geminga_proto::{Error, Result};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Node;
use super::namespaces::Ns;
use super::reply::{Body, Done, Refusal, Reply, done, optional};
use crate::admin::Admin;

pub fn routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new()
        .routes(routes!(get_retention, set_retention, clear_retention))
        .routes(routes!(get_ttl, set_ttl, clear_ttl))
        .routes(routes!(get_deduplication, set_deduplication, clear_deduplication))
        .routes(routes!(get_quotas))
        .routes(routes!(get_inactive, set_inactive, clear_inactive))
        .routes(routes!(get_schema_rule, set_schema_rule))
        .routes(routes!(set_quota, clear_quota))
}

impl Ns {
    async fn set(&self, admin: &Admin, set: Policies) -> Done {
        done(
            admin
                .update_policies(v1::UpdatePoliciesRequest {
                    target: Some(self.target()),
                    set: Some(set),
                    clear: vec![],
                })
                .await,
        )
    }

    async fn clear(&self, admin: &Admin, policy: Policy) -> Done {
        done(
            admin
                .update_policies(v1::UpdatePoliciesRequest {
                    target: Some(self.target()),
                    set: None,
                    clear: vec![policy.into()],
                })
                .await,
        )
    }
}

/// -1 is no limit.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
pub struct RetentionPolicies {
    #[serde(rename = "retentionTimeInMinutes")]
    minutes: i64,
    #[serde(rename = "retentionSizeInMB")]
    mebibytes: i64,
}

impl RetentionPolicies {
    pub fn of(policies: &Policies) -> Option<Self> {
        let in_units =
            |limit: Option<u64>, unit| limit.map_or(-1, |limit| limit.div_ceil(unit) as i64);
        policies.retention.map(|it| Self {
            minutes: in_units(it.seconds, 60),
            mebibytes: in_units(it.bytes, 1 << 20),
        })
    }

    pub fn apply(self, policies: Policies) -> Result<Policies> {
        if self.minutes < -1 || self.mebibytes < -1 || (self.minutes == 0) != (self.mebibytes == 0)
        {
            return Err(Error::invalid(
                "retention limits must both be 0, or each be positive or -1",
            ));
        }
        let limit = |count: i64, unit: u64| {
            u64::try_from(count).ok().map(|count| count.saturating_mul(unit))
        };
        Ok(policies.with_retention(limit(self.minutes, 60), limit(self.mebibytes, 1 << 20)))
    }
}

#[derive(
    Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum QuotaType {
    #[default]
    DestinationStorage,
    MessageAge,
}

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum QuotaPolicy {
    ProducerRequestHold,
    ProducerException,
    ConsumerBacklogEviction,
}

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Quota {
    limit_size: Option<i64>,
    limit_time: Option<i64>,
    policy: QuotaPolicy,
}

impl Quota {
    pub fn all_of(policies: &Policies) -> BTreeMap<QuotaType, Self> {
        let quotas = [
            (QuotaType::DestinationStorage, policies.backlog_bytes),
            (QuotaType::MessageAge, policies.backlog_seconds),
        ];
        let describe = |(kind, quota): (_, Option<v1::policies::BacklogQuota>)| {
            let policy = match quota?.action() {
                Action::HoldProducers => QuotaPolicy::ProducerRequestHold,
                Action::FailProducers => QuotaPolicy::ProducerException,
                Action::EvictBacklog => QuotaPolicy::ConsumerBacklogEviction,
            };
            let limit = |of| quota.map(|quota| if kind == of { quota.limit as i64 } else { -1 });
            Some((
                kind,
                Self {
                    limit_size: limit(QuotaType::DestinationStorage),
                    limit_time: limit(QuotaType::MessageAge),
                    policy,
                },
            ))
        };
        quotas.into_iter().filter_map(describe).collect()
    }

    pub fn apply(self, kind: QuotaType, policies: Policies) -> Result<Policies> {
        let action = match self.policy {
            QuotaPolicy::ProducerRequestHold => Action::HoldProducers,
            QuotaPolicy::ProducerException => Action::FailProducers,
            QuotaPolicy::ConsumerBacklogEviction => Action::EvictBacklog,
        };
        let limit = |limit: Option<i64>, name| {
            limit
                .and_then(|limit| limit.try_into().ok())
                .ok_or_else(|| Error::invalid(format!("{name} must be 0 or more")))
        };
        Ok(match kind {
            QuotaType::DestinationStorage => {
                policies.with_backlog_bytes(limit(self.limit_size, "limitSize")?, action)
            }
            QuotaType::MessageAge => {
                policies.with_backlog_seconds(limit(self.limit_time, "limitTime")?, action)
            }
        })
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
pub enum DeleteMode {
    #[default]
    #[serde(rename = "delete_when_no_subscriptions")]
    NoSubscriptions,
    #[serde(rename = "delete_when_subscriptions_caught_up")]
    CaughtUp,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct InactiveTopicPolicies {
    inactive_topic_delete_mode: Option<DeleteMode>,
    /// Unless it is positive, the node's setting applies.
    max_inactive_duration_seconds: i64,
    delete_while_inactive: bool,
}

impl InactiveTopicPolicies {
    pub fn of(policies: &Policies) -> Option<Self> {
        policies.inactive_topics.map(|policy| Self {
            inactive_topic_delete_mode: Some(match policy.mode() {
                Mode::DeleteWhenNoSubscriptions => DeleteMode::NoSubscriptions,
                Mode::DeleteWhenSubscriptionsCaughtUp => DeleteMode::CaughtUp,
            }),
            max_inactive_duration_seconds: policy.max_inactive_seconds.map_or(-1, |it| it as i64),
            delete_while_inactive: policy.delete,
        })
    }

    pub fn apply(self, mut policies: Policies) -> Result<Policies> {
        let mode = match self.inactive_topic_delete_mode.unwrap_or_default() {
            DeleteMode::NoSubscriptions => Mode::DeleteWhenNoSubscriptions,
            DeleteMode::CaughtUp => Mode::DeleteWhenSubscriptionsCaughtUp,
        };
        policies.inactive_topics = Some(geminga_proto::build!(v1::policies::InactiveTopics {
            delete: self.delete_while_inactive,
            mode: mode.into(),
            max_inactive_seconds: self
                .max_inactive_duration_seconds
                .try_into()
                .ok()
                .filter(|&it| it > 0),
        }));
        Ok(policies)
    }
}

/// The three routes of a policy that is one value.
macro_rules! policy_routes {
    ($path:literal, $policy:ident: $body:ident, $get:ident = $read:expr, $set:ident = $write:expr, $clear:ident) => {
        #[utoipa::path(get, path = $path, params(Ns), responses((status = 200, body = $body), (status = 204, description = "Not set")))]
        async fn $get(admin: Admin, Path(ns): Path<Ns>) -> Result<Response, Refusal> {
            optional(($read)(&admin.get_policies(ns.target()).await?))
        }

        #[utoipa::path(post, path = $path, params(Ns), request_body = $body, responses((status = 204), (status = 412)))]
        async fn $set(admin: Admin, Path(ns): Path<Ns>, Body(value): Body<$body>) -> Done {
            let policies: Result<Policies> = ($write)(value, Policies::default());
            ns.set(&admin, policies?).await
        }

        #[utoipa::path(delete, path = $path, params(Ns), responses((status = 204)))]
        async fn $clear(admin: Admin, Path(ns): Path<Ns>) -> Done {
            ns.clear(&admin, Policy::$policy).await
        }
    };
}

policy_routes! {
    "/namespaces/{tenant}/{namespace}/retention", Retention: RetentionPolicies,
    get_retention = RetentionPolicies::of, set_retention = RetentionPolicies::apply, clear_retention
}

policy_routes! {
    "/namespaces/{tenant}/{namespace}/messageTTL", Ttl: i64,
    get_ttl = |policies: &Policies| policies.ttl_seconds,
    set_ttl = |ttl: i64, it: Policies| ttl.try_into().map(|ttl| it.with_ttl(ttl)).map_err(|_| Error::invalid("a TTL may not be negative")),
    clear_ttl
}

policy_routes! {
    "/namespaces/{tenant}/{namespace}/deduplication", Deduplication: bool,
    get_deduplication = |policies: &Policies| policies.deduplication,
    set_deduplication = |enabled, policies: Policies| Ok(policies.with_deduplication(enabled)),
    clear_deduplication
}

policy_routes! {
    "/namespaces/{tenant}/{namespace}/inactiveTopicPolicies", InactiveTopics: InactiveTopicPolicies,
    get_inactive = InactiveTopicPolicies::of,
    set_inactive = InactiveTopicPolicies::apply,
    clear_inactive
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
struct WhichQuota {
    #[serde(default)]
    #[param(inline)]
    backlog_quota_type: QuotaType,
}

#[utoipa::path(get, path = "/namespaces/{tenant}/{namespace}/backlogQuotaMap", params(Ns), responses((status = 200, body = BTreeMap<String, Quota>)))]
async fn get_quotas(admin: Admin, Path(ns): Path<Ns>) -> Reply<BTreeMap<QuotaType, Quota>> {
    Ok(Json(Quota::all_of(&admin.get_policies(ns.target()).await?)))
}

#[utoipa::path(post, path = "/namespaces/{tenant}/{namespace}/backlogQuota", params(Ns, WhichQuota), request_body = Quota, responses((status = 204), (status = 412)))]
async fn set_quota(
    admin: Admin,
    Path(ns): Path<Ns>,
    Query(which): Query<WhichQuota>,
    Body(quota): Body<Quota>,
) -> Done {
    ns.set(&admin, quota.apply(which.backlog_quota_type, Policies::default())?).await
}

#[utoipa::path(delete, path = "/namespaces/{tenant}/{namespace}/backlogQuota", params(Ns, WhichQuota), responses((status = 204)))]
async fn clear_quota(admin: Admin, Path(ns): Path<Ns>, Query(which): Query<WhichQuota>) -> Done {
    let is_age = which.backlog_quota_type == QuotaType::MessageAge;
    ns.clear(&admin, if is_age { Policy::BacklogSeconds } else { Policy::BacklogBytes }).await
}

#[utoipa::path(get, path = "/namespaces/{tenant}/{namespace}/schemaCompatibilityStrategy", params(Ns), responses((status = 200, body = String)))]
async fn get_schema_rule(admin: Admin, Path(ns): Path<Ns>) -> Reply<&'static str> {
    Ok(Json(admin.get_policies(ns.target()).await?.schema_compatibility().name()))
}

#[utoipa::path(put, path = "/namespaces/{tenant}/{namespace}/schemaCompatibilityStrategy", params(Ns), request_body = String, responses((status = 204), (status = 412)))]
async fn set_schema_rule(admin: Admin, Path(ns): Path<Ns>, Body(rule): Body<String>) -> Done {
    ns.set(&admin, Policies::default().with_schema_compatibility(rule.parse()?)).await
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::model::policies::ALL;

    #[test]
    fn the_routes_are_those_declared_and_each_policy_can_be_read_and_set() {
        let paths = routes().into_openapi().paths.paths;
        let path = |route| format!("/namespaces/{{tenant}}/{{namespace}}/{route}");
        let declared = ALL.iter().flat_map(|it| it.routes).map(path);
        assert_eq!(BTreeSet::from_iter(declared), paths.keys().cloned().collect());
        for policy in ALL.iter().filter(|it| !it.routes.is_empty()) {
            let methods = || policy.routes.iter().map(|route| &paths[&path(route)]);
            assert!(methods().any(|it| it.get.is_some()), "{} cannot be read", policy.name);
            let is_set = methods().any(|it| it.post.is_some() || it.put.is_some());
            assert!(is_set, "{} cannot be set", policy.name);
        }
    }
}
