//! Routes for tenants.

use axum::Json;
use axum::extract::{Path, Query};
use geminga_proto::v1::{self, Empty};
use geminga_proto::{Error, Result, build};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Node;
use super::parameters::Force;
use super::reply::{Body, Done, Reply, done};
use crate::admin::Admin;

pub fn routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new().routes(routes!(list_tenants)).routes(routes!(
        get_tenant,
        create_tenant,
        update_tenant,
        delete_tenant
    ))
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
struct TenantInfo {
    admin_roles: Option<Vec<String>>,
    allowed_clusters: Vec<String>,
}

impl TenantInfo {
    fn into_request(self, tenant: String) -> Result<v1::PutTenantRequest> {
        if self.allowed_clusters.is_empty() {
            return Err(Error::invalid("allowedClusters may not be empty"));
        }

        let settings = build!(v1::Tenant {
            admin_roles: self.admin_roles.unwrap_or_default(),
            allowed_clusters: self.allowed_clusters
        });
        Ok(v1::PutTenantRequest { tenant, settings: Some(settings) })
    }
}

#[utoipa::path(get, path = "/tenants", responses((status = 200, body = Vec<String>)))]
async fn list_tenants(admin: Admin) -> Reply<Vec<String>> {
    Ok(Json(admin.list_tenants(Empty {}).await?.names))
}

#[utoipa::path(get, path = "/tenants/{tenant}", responses((status = 200, body = TenantInfo), (status = 404)))]
async fn get_tenant(admin: Admin, Path(tenant): Path<String>) -> Reply<TenantInfo> {
    let v1::Tenant { admin_roles, allowed_clusters, .. } =
        admin.get_tenant(v1::TenantRequest { tenant }).await?;
    Ok(Json(TenantInfo { admin_roles: Some(admin_roles), allowed_clusters }))
}

#[utoipa::path(put, path = "/tenants/{tenant}", request_body = TenantInfo, responses((status = 204), (status = 409), (status = 412)))]
async fn create_tenant(
    admin: Admin,
    Path(tenant): Path<String>,
    Body(info): Body<Option<TenantInfo>>,
) -> Done {
    done(admin.create_tenant(info.unwrap_or_default().into_request(tenant)?).await)
}

#[utoipa::path(post, path = "/tenants/{tenant}", request_body = TenantInfo, responses((status = 204), (status = 404), (status = 412)))]
async fn update_tenant(
    admin: Admin,
    Path(tenant): Path<String>,
    Body(info): Body<TenantInfo>,
) -> Done {
    done(admin.update_tenant(info.into_request(tenant)?).await)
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
