//! Pulsar's `offloadPolicies`, which holds three policies in one body.

use axum::response::Response;
use axum::routing::get;
use geminga_proto::v1::{Policies, Policy};
use geminga_proto::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;

use super::Scope;
use super::described::Described;
use super::scope::{NAMESPACE_PATH, TOPIC_PATH};
use super::unbuilt::has_no_effect;
use crate::frontend::http::Node;
use crate::frontend::http::numbers::Int;
use crate::frontend::http::reply::{Body, Done, Refusal, optional};

const POLICIES: [Policy; 3] =
    [Policy::OffloadThresholdBytes, Policy::OffloadThresholdSeconds, Policy::OffloadDeletionLag];
/// How the fields end that only tune Pulsar's offloaders. Its clients send them unasked.
const TUNING: [&str; 7] = [
    "BlockSizeInBytes",
    "BufferSizeInBytes",
    "MaxThreads",
    "ReadThreads",
    "PrefetchRounds",
    "RoleSessionName",
    "offloadersDirectory",
];
/// Pulsar derives these from the other fields.
const DERIVED: [&str; 3] = ["s3Driver", "gcsDriver", "fileSystemDriver"];

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct OffloadPolicies {
    /// Negative is never, in this and the next.
    managed_ledger_offload_threshold_in_bytes: Option<Int>,
    managed_ledger_offload_threshold_in_seconds: Option<Int>,
    managed_ledger_offload_deletion_lag_in_millis: Option<Int>,
    #[serde(flatten, skip_serializing)]
    #[schema(ignore)]
    others: Map<String, Value>,
}

impl OffloadPolicies {
    pub fn of(policies: &Policies) -> Option<Self> {
        let body = Self {
            managed_ledger_offload_threshold_in_bytes: policies.offload_threshold_bytes.map(Int),
            managed_ledger_offload_threshold_in_seconds: policies
                .offload_threshold_seconds
                .map(Int),
            managed_ledger_offload_deletion_lag_in_millis: policies
                .offload_deletion_lag_millis
                .map(Int::from),
            others: Map::new(),
        };
        (POLICIES.into_iter().fold(*policies, Policies::without) != *policies).then_some(body)
    }

    /// The store is a setting of the nodes, or a tenant's admin could make them call any address.
    pub fn apply(self, mut policies: Policies) -> Result<Policies> {
        let is_harmless = |name: &str, value: &Value| match name {
            // The copy that is read does not change what is read.
            "managedLedgerOffloadedReadPriority" => true,
            _ => {
                has_no_effect(value)
                    || DERIVED.contains(&name)
                    || TUNING.iter().any(|it| name.ends_with(it))
            }
        };
        if let Some((name, _)) = self.others.iter().find(|(name, value)| !is_harmless(name, value))
        {
            return Err(Error::unsupported(format!(
                "{name:.100} cannot be set in a policy; the nodes' object_store.url names the store"
            )));
        }
        policies.offload_threshold_bytes =
            self.managed_ledger_offload_threshold_in_bytes.map(|it| it.0);
        policies.offload_threshold_seconds =
            self.managed_ledger_offload_threshold_in_seconds.map(|it| it.0);
        policies.offload_deletion_lag_millis =
            lag(self.managed_ledger_offload_deletion_lag_in_millis);
        Ok(policies)
    }
}

/// Pulsar keeps the local copy for ever if it is negative.
pub fn lag(millis: Option<Int>) -> Option<u64> {
    millis.map(|it| it.0.try_into().unwrap_or(i64::MAX as u64))
}

pub fn namespace_routes() -> OpenApiRouter<Node> {
    route(NAMESPACE_PATH, "offloadPolicies").merge(route(NAMESPACE_PATH, "removeOffloadPolicies"))
}

pub fn topic_routes() -> OpenApiRouter<Node> {
    route(TOPIC_PATH, "offloadPolicies")
}

fn route(base: &str, name: &str) -> OpenApiRouter<Node> {
    let clear = async |scope: Scope| scope.replace_all(&POLICIES, Policies::default()).await;
    let handlers = get(read).post(write).put(write).delete(clear);
    let described =
        Described::of::<OffloadPolicies>().route(&format!("{base}/{name}"), "", handlers);
    OpenApiRouter::new().routes(described)
}

async fn read(scope: Scope) -> Result<Response, Refusal> {
    optional(OffloadPolicies::of(&scope.policies().await?))
}

async fn write(scope: Scope, Body(body): Body<OffloadPolicies>) -> Done {
    scope.replace_all(&POLICIES, body.apply(Policies::default())?).await
}
