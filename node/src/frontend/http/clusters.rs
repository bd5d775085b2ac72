//! Routes for this cluster's description and its peers'.

use axum::Json;
use axum::extract::Path;
use geminga_proto::v1::{self, ClusterData, ClusterList, Empty, Greeting};
use geminga_proto::{Error, Result};
use serde::Serialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Node;
use super::policies::has_no_effect;
use super::reply::{Body, Done, Refusal, Reply, done, parse};
use crate::admin::Admin;
use crate::broker::Need;
use crate::model::records::{NodeInfo, url};
use crate::settings::Settings;

/// Pulsar's clients send these unasked, and they mean nothing without a key store.
const KEY_STORE_DEFAULTS: [&str; 3] = [
    "brokerClientTlsTrustStoreType",
    "brokerClientTlsKeyStoreType",
    "brokerClientSslFactoryPlugin",
];

pub fn routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new()
        .routes(routes!(list_clusters))
        .routes(routes!(get_cluster, create_cluster, update_cluster, delete_cluster))
        .routes(routes!(list_peers))
        .routes(routes!(greeting))
}

/// For what only this cluster can have.
pub fn require_own(settings: &Settings, clusters: &[String]) -> Result<()> {
    let own = &settings.cluster_name;
    match clusters.iter().find(|cluster| *cluster != own) {
        Some(other) => Err(Error::invalid(format!("this cluster is {own}, not {other:.255?}"))),
        None => Ok(()),
    }
}

/// From Pulsar's body. Any other field than Geminga's must be at its default.
pub fn cluster_data(mut body: Map<String, Value>) -> Result<ClusterData, Refusal> {
    body.retain(|name, value| !has_no_effect(value) && !KEY_STORE_DEFAULTS.contains(&&**name));
    let known = json!(ClusterData::default());
    match body.keys().find(|name| known.get(name).is_none() && *name != "authenticationParameters")
    {
        Some(name) => {
            Err(Error::unsupported(format!("a cluster's {name:.100} is not supported")).into())
        }
        None => parse(body.into()),
    }
}

#[utoipa::path(get, path = "/clusters", responses((status = 200, body = Vec<String>)))]
async fn list_clusters(admin: Admin) -> Reply<Vec<String>> {
    // Tools call it first, and it has never needed a quorum.
    if admin.broker.metadata.leader().is_some() {
        admin.broker.catalog.catch_up().await?;
    }
    Ok(Json(admin.with_own_cluster(admin.broker.catalog.peers())))
}

/// Each lists all the live nodes.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct OwnUrls {
    service_url: Option<String>,
    service_url_tls: Option<String>,
    broker_service_url: Option<String>,
    broker_service_url_tls: Option<String>,
}

/// It never has a peer's `authenticationParameters`.
#[utoipa::path(get, path = "/clusters/{cluster}", responses((status = 200, body = ClusterData), (status = 404)))]
async fn get_cluster(admin: Admin, Path(cluster): Path<String>) -> Reply<Value> {
    admin.require(Need::SuperUser).await?;
    if cluster != admin.broker.settings.cluster_name {
        let mut body = json!(admin.peer(&cluster).await?);
        if let Some(fields) = body.as_object_mut() {
            fields.retain(|_, value| value != "");
        }
        return Ok(Json(body));
    }
    let nodes = admin.broker.ownership.live_nodes();
    let all = |scheme, address: fn(&NodeInfo) -> &str| {
        let addresses = nodes.iter().map(|node| address(&node.info)).filter(|it| !it.is_empty());
        url(scheme, &Vec::from_iter(addresses).join(","))
    };
    Ok(Json(json!(OwnUrls {
        service_url: all("http", |it| &it.http_address),
        service_url_tls: all("https", |it| &it.https_address),
        broker_service_url: all("pulsar", |it| &it.pulsar_address),
        broker_service_url_tls: all("pulsar+ssl", |it| &it.pulsar_tls_address),
    })))
}

type Given = Body<Option<Map<String, Value>>>;

async fn put_request(
    admin: &Admin,
    cluster: String,
    Body(body): Given,
) -> Result<v1::PutClusterRequest, Refusal> {
    admin.require(Need::SuperUser).await?;
    Ok(v1::PutClusterRequest { cluster, data: Some(cluster_data(body.unwrap_or_default())?) })
}

/// Adds a peer, which must be a Geminga cluster of that name.
#[utoipa::path(put, path = "/clusters/{cluster}", request_body = ClusterData, responses((status = 204), (status = 409), (status = 412)))]
async fn create_cluster(admin: Admin, Path(cluster): Path<String>, body: Given) -> Done {
    done(admin.create_cluster(put_request(&admin, cluster, body).await?).await)
}

#[utoipa::path(post, path = "/clusters/{cluster}", request_body = ClusterData, responses((status = 204), (status = 404), (status = 412)))]
async fn update_cluster(admin: Admin, Path(cluster): Path<String>, body: Given) -> Done {
    done(admin.update_cluster(put_request(&admin, cluster, body).await?).await)
}

#[utoipa::path(delete, path = "/clusters/{cluster}", responses((status = 204), (status = 404), (status = 412)))]
async fn delete_cluster(admin: Admin, Path(cluster): Path<String>) -> Done {
    done(admin.delete_cluster(v1::ClusterRequest { cluster }).await)
}

/// With the state of the link to each. Pulsar has no such route.
#[utoipa::path(get, path = "/cluster/peers", responses((status = 200, body = ClusterList)))]
async fn list_peers(admin: Admin) -> Reply<ClusterList> {
    Ok(Json(admin.list_clusters(Empty {}).await?))
}

/// Tells a peer where to send its copies.
#[utoipa::path(get, path = "/cluster/greeting", responses((status = 200, body = Greeting)))]
async fn greeting(admin: Admin) -> Reply<Greeting> {
    admin.require(Need::Replicate).await?;
    Ok(Json(admin.broker.greeting()))
}
