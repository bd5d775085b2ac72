//! Routes for an import from Pulsar, which itself has none.

use axum::Json;
use axum::extract::{Path, Query};
use geminga_proto::MessageId;
use geminga_proto::v1::{self, ClusterData, Empty, ImportPlan, ImportStatus};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Node;
use super::clusters::cluster_data;
use super::parameters::Force;
use super::reply::{Body, Done, Refusal, Reply, done};
use super::topics::TopicPath;
use crate::admin::Admin;
use crate::broker::Need;

pub fn routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new()
        .routes(routes!(get_import, start_import, cancel_import))
        .routes(routes!(plan_import))
        .routes(routes!(promote_import))
}

pub fn topic_routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new().routes(routes!(find_imported_id))
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct Asked {
    #[schema(value_type = ClusterData)]
    source: Map<String, Value>,
    /// Each is `TENANT` or `TENANT/NAMESPACE`. With none, all are imported.
    namespaces: Vec<String>,
}

async fn request(
    admin: &Admin,
    asked: Option<Asked>,
    force: bool,
) -> Result<v1::ImportRequest, Refusal> {
    admin.require(Need::SuperUser).await?;
    let Asked { source, namespaces } = asked.unwrap_or_default();
    Ok(v1::ImportRequest { source: Some(cluster_data(source)?), namespaces, force })
}

/// Changes nothing.
#[utoipa::path(post, path = "/import/plan", request_body = Asked, responses((status = 200, body = ImportPlan)))]
async fn plan_import(admin: Admin, Body(asked): Body<Option<Asked>>) -> Reply<ImportPlan> {
    Ok(Json(admin.plan_import(request(&admin, asked, false).await?).await?))
}

/// With `force`, even if that would at once stop the source's producers.
#[utoipa::path(put, path = "/import", params(Force), request_body = Asked, responses((status = 200, body = ImportPlan), (status = 412)))]
async fn start_import(
    admin: Admin,
    Query(Force { force }): Query<Force>,
    Body(asked): Body<Option<Asked>>,
) -> Reply<ImportPlan> {
    Ok(Json(admin.start_import(request(&admin, asked, force).await?).await?))
}

#[utoipa::path(get, path = "/import", responses((status = 200, body = ImportStatus)))]
async fn get_import(admin: Admin) -> Reply<ImportStatus> {
    Ok(Json(admin.get_import(Empty {}).await?))
}

/// Starts the last checks, unless `force`. The import's status shows how they end.
#[utoipa::path(post, path = "/import/promote", params(Force), responses((status = 204), (status = 404)))]
async fn promote_import(admin: Admin, Query(Force { force }): Query<Force>) -> Done {
    done(admin.promote_import(v1::PromoteImportRequest { force }).await)
}

#[utoipa::path(delete, path = "/import", responses((status = 204), (status = 404)))]
async fn cancel_import(admin: Admin) -> Done {
    done(admin.cancel_import(Empty {}).await)
}

#[derive(Deserialize, IntoParams)]
struct AtSource {
    ledger: u64,
    entry: u64,
}

/// The `ledgerId` and `entryId` here of the entry that had those at the source.
#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/imported/{ledger}/{entry}", params(TopicPath, AtSource), responses((status = 200, body = Object), (status = 404)))]
async fn find_imported_id(
    admin: Admin,
    Path(topic): Path<TopicPath>,
    Path(AtSource { ledger, entry }): Path<AtSource>,
) -> Reply<Value> {
    let request = v1::ImportedIdRequest { topic: topic.name(), ledger, entry };
    let id = MessageId::from(admin.find_imported_id(request).await?);
    Ok(Json(json!({ "ledgerId": id.position.ledger, "entryId": id.position.entry })))
}
