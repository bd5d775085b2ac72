//! Routes for the policies of namespaces and topics.

mod auto_scale;
mod bodies;
mod described;
pub mod foreign;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod offload;
mod quotas;
mod rates;
mod scope;
mod table;
mod unbuilt;
mod whole;

use axum::Json;
use axum::response::Response;
use axum::routing::get;
use geminga_proto::v1::{Policies, Policy};
use serde_json::Value;
use utoipa_axum::router::OpenApiRouter;

pub use auto_scale::AutoScalePolicy;
pub use scope::Scope;
pub use unbuilt::has_no_effect;
pub use whole::{describe_namespace, namespace_from};

use super::Node;
use super::reply::{Body, Done, Refusal, Reply, optional};
use super::topics::TopicPath;
use scope::{NAMESPACE_PATH, TOPIC_PATH};
use table::{Row, TABLE};

pub fn namespace_routes() -> OpenApiRouter<Node> {
    routes(NAMESPACE_PATH, |row| row.in_namespace)
        .merge(quotas::namespace_routes())
        .merge(offload::namespace_routes())
        .merge(unbuilt::routes(NAMESPACE_PATH, false))
}

pub fn topic_routes() -> OpenApiRouter<Node> {
    routes(TOPIC_PATH, |row| row.in_topic)
        .routes(utoipa_axum::routes!(applied_policies))
        .merge(quotas::topic_routes())
        .merge(offload::topic_routes())
        .merge(unbuilt::routes(TOPIC_PATH, true))
}

/// All that are in force, in Geminga's own terms. Pulsar has no such route.
#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/appliedPolicies", params(TopicPath), responses((status = 200, body = Policies), (status = 404)))]
async fn applied_policies(scope: Scope) -> Reply<Policies> {
    scope.read(true).await.map(Json)
}

fn routes(base: &str, name_of: fn(&Row) -> &'static str) -> OpenApiRouter<Node> {
    TABLE.iter().filter(|row| !name_of(row).is_empty()).fold(OpenApiRouter::new(), |router, row| {
        let write = move |scope, Body(body)| write(row, scope, body);
        let clear =
            move |scope: Scope| async move { scope.replace(row.policy, Policies::default()).await };
        let handlers = get(move |scope| read(row, scope)).post(write).put(write).delete(clear);
        router.routes(row.body.clone().route(&format!("{base}/{}", name_of(row)), "", handlers))
    })
}

async fn read(row: &Row, scope: Scope) -> Result<Response, Refusal> {
    // Pulsar's clients take no empty answer for it.
    let is_applied = scope.has_flag("applied") || row.policy == Policy::SchemaAutoUpdate;
    let unset = if scope.is_topic() { &row.unset_in_topic } else { &row.unset_in_namespace };
    optional(
        (row.read)(&scope.read(is_applied).await?)
            .or_else(|| (!unset.is_null()).then(|| unset.clone())),
    )
}

async fn write(row: &Row, scope: Scope, body: Value) -> Done {
    // Some of a topic's take their value as a parameter of the route's own name.
    let value = scope.query.get(row.in_topic).map_or(body, |text| text.as_str().into());
    scope.replace(row.policy, (row.write)(value)?).await
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::model::policies::ALL;

    #[test]
    fn each_policy_has_the_routes_that_are_declared_for_it() {
        let quotas =
            quotas::namespace_routes().merge(quotas::topic_routes()).into_openapi().paths.paths;
        for declared in ALL {
            let rows = TABLE.iter().filter(|row| row.policy == declared.policy);
            let mut routes =
                BTreeSet::from_iter(rows.flat_map(|row| [row.in_namespace, row.in_topic]));
            if matches!(declared.policy, Policy::BacklogBytes | Policy::BacklogSeconds) {
                routes.extend(quotas.keys().filter_map(|path| path.rsplit('/').next()));
            }
            routes.remove("");
            assert_eq!(routes, declared.routes.iter().copied().collect(), "{}", declared.name);
        }
    }
}
