//! Routes for the cluster and its tenants.

use axum::Json;
use axum::extract::{Path, Query, State};
use geminga_proto::v1::{self, Empty};
use geminga_proto::{Error, ErrorKind, Result, build};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Node;
use super::reply::{Body, Done, Refusal, Reply, done};
use super::topics::Force;
use crate::admin::Admin;
use crate::broker::Need;

pub fn routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new()
        .routes(routes!(list_clusters))
        .routes(routes!(create_cluster))
        .routes(routes!(cluster_status))
        .routes(routes!(remove_node))
        .routes(routes!(health))
        .routes(routes!(list_brokers))
        .routes(routes!(list_tenants))
        .routes(routes!(get_tenant, create_tenant, update_tenant, delete_tenant))
}

/// Refuses any cluster but this one.
pub fn check_clusters(admin: &Admin, clusters: &[String]) -> Result<()> {
    let own = &admin.broker.settings.cluster_name;
    match clusters.iter().find(|cluster| *cluster != own) {
        Some(other) => Err(Error::invalid(format!(
            "the only cluster is {own}, not {other:?}: geo-replication is not supported"
        ))),
        None => Ok(()),
    }
}

#[utoipa::path(get, path = "/clusters", responses((status = 200, body = Vec<String>)))]
async fn list_clusters(admin: Admin) -> Json<[String; 1]> {
    Json([admin.broker.settings.cluster_name.clone()])
}

/// Always refused: this cluster exists, and no other can.
#[utoipa::path(put, path = "/clusters/{cluster}", responses((status = 409), (status = 412)))]
async fn create_cluster(admin: Admin, Path(cluster): Path<String>) -> Done {
    admin.require(Need::SuperUser).await?;
    check_clusters(&admin, &[cluster])?;
    Err(Error::new(ErrorKind::AlreadyExists, "the cluster already exists").into())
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
    admin.require(Need::SuperUser).await?;
    check_clusters(&admin, &[cluster]).map_err(|error| Error::not_found(error.to_string()))?;
    let nodes = admin.get_cluster_status(Empty {}).await?.nodes;
    Ok(Json(nodes.into_iter().filter(|it| it.live).map(|it| it.http_address).collect()))
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
struct TenantInfo {
    admin_roles: Option<Vec<String>>,
    allowed_clusters: Vec<String>,
}

impl TenantInfo {
    fn into_request(self, admin: &Admin, tenant: String) -> Result<v1::PutTenantRequest> {
        if self.allowed_clusters.is_empty() {
            return Err(Error::invalid("allowedClusters may not be empty"));
        }
        check_clusters(admin, &self.allowed_clusters)?;
        let settings = build!(v1::Tenant { admin_roles: self.admin_roles.unwrap_or_default() });
        Ok(v1::PutTenantRequest { tenant, settings: Some(settings) })
    }
}

#[utoipa::path(get, path = "/tenants", responses((status = 200, body = Vec<String>)))]
async fn list_tenants(admin: Admin) -> Reply<Vec<String>> {
    Ok(Json(admin.list_tenants(Empty {}).await?.names))
}

#[utoipa::path(get, path = "/tenants/{tenant}", responses((status = 200, body = TenantInfo), (status = 404)))]
async fn get_tenant(admin: Admin, Path(tenant): Path<String>) -> Reply<TenantInfo> {
    let admin_roles = Some(admin.get_tenant(v1::TenantRequest { tenant }).await?.admin_roles);
    Ok(Json(TenantInfo {
        admin_roles,
        allowed_clusters: vec![admin.broker.settings.cluster_name.clone()],
    }))
}

#[utoipa::path(put, path = "/tenants/{tenant}", request_body = TenantInfo, responses((status = 204), (status = 409), (status = 412)))]
async fn create_tenant(
    admin: Admin,
    Path(tenant): Path<String>,
    Body(info): Body<Option<TenantInfo>>,
) -> Done {
    done(admin.create_tenant(info.unwrap_or_default().into_request(&admin, tenant)?).await)
}

#[utoipa::path(post, path = "/tenants/{tenant}", request_body = TenantInfo, responses((status = 204), (status = 404), (status = 412)))]
async fn update_tenant(
    admin: Admin,
    Path(tenant): Path<String>,
    Body(info): Body<TenantInfo>,
) -> Done {
    done(admin.update_tenant(info.into_request(&admin, tenant)?).await)
}

/// With `force`, its namespaces and their topics are deleted too.
#[utoipa::path(delete, path = "/tenants/{tenant}", params(Force), responses((status = 204), (status = 404), (status = 409)))]
async fn delete_tenant(
    admin: Admin,
    Path(tenant): Path<String>,
    Query(Force { force }): Query<Force>,
) -> Done {
    done(match force {
        true => admin.delete_tenant_by_force(v1::TenantRequest { tenant }).await,
        false => admin.delete_tenant(v1::TenantRequest { tenant }).await,
    })
}
