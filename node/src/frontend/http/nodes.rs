//! Routes for the cluster's nodes, which Pulsar calls brokers.

use axum::Json;
use axum::extract::{Path, Query, State};
use geminga_proto::v1::{self, Empty};
use geminga_proto::{Error, Result};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Node;
use super::clusters::require_own;
use super::parameters::Force;
use super::reply::{Done, Refusal, Reply, done};
use crate::admin::Admin;
use crate::broker::Need;
use crate::model::records::url;

pub fn routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new()
        .routes(routes!(cluster_status))
        .routes(routes!(remove_node))
        .routes(routes!(health))
        .routes(routes!(list_brokers))
        .routes(routes!(list_own_brokers))
        .routes(routes!(leader))
        .routes(routes!(version))
        .routes(routes!(is_ready))
}

#[utoipa::path(get, path = "/cluster/status", responses((status = 200, body = v1::ClusterStatus)))]
async fn cluster_status(admin: Admin) -> Reply<v1::ClusterStatus> {
    Ok(Json(admin.get_cluster_status(Empty {}).await?))
}

/// Starts moving the node's topics and ledgers to the others.
#[utoipa::path(delete, path = "/cluster/nodes/{node}", params(Force), responses((status = 204), (status = 404), (status = 412)))]
async fn remove_node(
    admin: Admin,
    Path(node): Path<u64>,
    Query(Force { force }): Query<Force>,
) -> Done {
    done(admin.remove_node(v1::RemoveNodeRequest { node, force }).await)
}

#[utoipa::path(get, path = "/brokers/health", responses((status = 200, body = String), (status = 503)))]
async fn health(State(node): State<Node>) -> Result<&'static str, Refusal> {
    Ok(node.broker()?.readiness().map(|()| "ok")?)
}

/// The live nodes' HTTP addresses.
#[utoipa::path(get, path = "/brokers/{cluster}", responses((status = 200, body = Vec<String>)))]
async fn list_brokers(admin: Admin, Path(cluster): Path<String>) -> Reply<Vec<String>> {
    if ["configuration", "internal-configuration", "backlog-quota-check"].contains(&&*cluster) {
        return Err(Error::unsupported(format!("GET brokers/{cluster} is not supported")).into());
    }
    admin.require(Need::SuperUser).await?;
    require_own(&admin.broker.settings, &[cluster])
        .map_err(|error| Error::not_found(error.to_string()))?;
    list_own_brokers(admin).await
}

#[utoipa::path(get, path = "/brokers", responses((status = 200, body = Vec<String>)))]
async fn list_own_brokers(admin: Admin) -> Reply<Vec<String>> {
    let nodes = admin.get_cluster_status(Empty {}).await?.nodes;
    Ok(Json(nodes.into_iter().filter(|it| it.live).map(|it| it.http_address).collect()))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct BrokerInfo {
    broker_id: String,
    service_url: Option<String>,
}

/// The Raft leader.
#[utoipa::path(get, path = "/brokers/leaderBroker", responses((status = 200, body = BrokerInfo), (status = 503)))]
async fn leader(admin: Admin) -> Reply<BrokerInfo> {
    admin.require(Need::SuperUser).await?;
    let leader = admin.broker.metadata.leader();
    let mut nodes = admin.broker.ownership.live_nodes().into_iter();
    let info = nodes
        .find(|it| Some(it.session.node) == leader)
        .ok_or_else(|| Error::unavailable("no leader is known"))?
        .info;
    let service_url = url("http", &info.http_address).or_else(|| url("https", &info.https_address));
    Ok(Json(BrokerInfo { broker_id: info.any_http_address().to_owned(), service_url }))
}

/// Geminga's own.
#[utoipa::path(get, path = "/brokers/version", responses((status = 200, body = String)))]
async fn version() -> &'static str {
    env!("CARGO_PKG_VERSION")
}

#[utoipa::path(get, path = "/brokers/ready", responses((status = 200, body = String), (status = 503)))]
async fn is_ready(node: State<Node>) -> Result<&'static str, Refusal> {
    health(node).await
}
