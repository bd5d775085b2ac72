//! Routes for the two backlog quotas, which share them.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Query;
use geminga_proto::v1::policies::BacklogQuota;
use geminga_proto::v1::policies::backlog_quota::Action;
use geminga_proto::v1::{Policies, Policy};
use geminga_proto::{Error, Result};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Scope;
use crate::frontend::http::Node;
use crate::frontend::http::namespaces::Ns;
use crate::frontend::http::numbers::Int;
use crate::frontend::http::reply::{Body, Done, Reply};
use crate::frontend::http::topics::TopicPath;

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
    /// A negative limit is none.
    limit_size: Option<Int>,
    limit_time: Option<Int>,
    /// An older name for `limitSize`.
    limit: Option<Int>,
    policy: QuotaPolicy,
}

impl Quota {
    pub fn all_of(policies: &Policies) -> BTreeMap<QuotaType, Self> {
        let quotas = [
            (QuotaType::DestinationStorage, policies.backlog_bytes),
            (QuotaType::MessageAge, policies.backlog_seconds),
        ];
        let describe = |(kind, quota): (_, Option<BacklogQuota>)| {
            let policy = match quota?.action() {
                Action::HoldProducers => QuotaPolicy::ProducerRequestHold,
                Action::FailProducers => QuotaPolicy::ProducerException,
                Action::EvictBacklog => QuotaPolicy::ConsumerBacklogEviction,
            };
            let limit = |of| {
                quota.map(|quota| {
                    Int(quota.limit.try_into().ok().filter(|_| kind == of).unwrap_or(-1))
                })
            };
            Some((
                kind,
                Self {
                    limit_size: limit(QuotaType::DestinationStorage),
                    limit_time: limit(QuotaType::MessageAge),
                    limit: limit(QuotaType::DestinationStorage),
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
        let limit = |limit: Option<Int>, name| match limit {
            Some(Int(limit)) => Ok(limit.try_into().unwrap_or(BacklogQuota::UNLIMITED)),
            None => Err(Error::invalid(format!("{name} is missing"))),
        };
        Ok(match kind {
            QuotaType::DestinationStorage => policies
                .with_backlog_bytes(limit(self.limit_size.or(self.limit), "limitSize")?, action),
            QuotaType::MessageAge => {
                policies.with_backlog_seconds(limit(self.limit_time, "limitTime")?, action)
            }
        })
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
struct Which {
    #[serde(default)]
    #[param(inline)]
    backlog_quota_type: QuotaType,
}

impl Which {
    fn policy(&self) -> Policy {
        match self.backlog_quota_type {
            QuotaType::DestinationStorage => Policy::BacklogBytes,
            QuotaType::MessageAge => Policy::BacklogSeconds,
        }
    }
}

macro_rules! quota_routes {
    ($routes:ident, $params:ident, $all:literal, $one:literal, $get:ident, $set:ident, $clear:ident) => {
        pub fn $routes() -> OpenApiRouter<Node> {
            OpenApiRouter::new().routes(routes!($get)).routes(routes!($set, $clear))
        }

        #[utoipa::path(get, path = $all, params($params, ("applied" = Option<bool>, Query)), responses((status = 200, body = BTreeMap<String, Quota>)))]
        async fn $get(scope: Scope) -> Reply<BTreeMap<QuotaType, Quota>> {
            Ok(Json(Quota::all_of(&scope.policies().await?)))
        }

        #[utoipa::path(post, path = $one, params($params, Which), request_body = Quota, responses((status = 204), (status = 412)))]
        async fn $set(scope: Scope, Query(which): Query<Which>, Body(quota): Body<Quota>) -> Done {
            scope.replace(which.policy(), quota.apply(which.backlog_quota_type, Policies::default())?).await
        }

        #[utoipa::path(delete, path = $one, params($params, Which), responses((status = 204)))]
        async fn $clear(scope: Scope, Query(which): Query<Which>) -> Done {
            scope.replace(which.policy(), Policies::default()).await
        }
    };
}

quota_routes! {
    namespace_routes, Ns,
    "/namespaces/{tenant}/{namespace}/backlogQuotaMap",
    "/namespaces/{tenant}/{namespace}/backlogQuota",
    get_quotas, set_quota, clear_quota
}

quota_routes! {
    topic_routes, TopicPath,
    "/{domain}/{tenant}/{namespace}/{topic}/backlogQuotaMap",
    "/{domain}/{tenant}/{namespace}/{topic}/backlogQuota",
    get_topic_quotas, set_topic_quota, clear_topic_quota
}
