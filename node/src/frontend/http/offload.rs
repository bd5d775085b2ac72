//! Routes for offloading a topic on command.

use axum::Json;
use axum::extract::Path;
use geminga_proto::v1;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Node;
use super::ids::EntryId;
use super::numbers::Int;
use super::reply::{Body, Done, Reply, done};
use super::topics::{TopicPath, only_segment};
use crate::admin::Admin;

pub fn routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new().routes(routes!(offload_status, offload))
}

/// A message's id. The ledgers before its own are offloaded.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct FirstKept {
    ledger_id: Int,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct OffloadProcessStatus {
    /// NOT_RUN, RUNNING, SUCCESS or ERROR.
    status: String,
    last_error: String,
    first_unoffloaded_message: EntryId,
}

#[utoipa::path(put, path = "/{domain}/{tenant}/{namespace}/{topic}/offload", params(TopicPath), request_body = FirstKept, responses((status = 204), (status = 404), (status = 405), (status = 409), (status = 501)))]
async fn offload(admin: Admin, Path(path): Path<TopicPath>, Body(kept): Body<FirstKept>) -> Done {
    admin.administered_topic(&path.name()).await?;
    only_segment(&admin, &path).await?;
    let before_ledger = Some(kept.ledger_id.0.max(0) as u64);
    let request = v1::OffloadRequest { topic: path.name(), before_ledger, keep_bytes: 0 };
    done(admin.offload_topic(request).await)
}

#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/offload", params(TopicPath), responses((status = 200, body = OffloadProcessStatus), (status = 404), (status = 405)))]
async fn offload_status(admin: Admin, Path(path): Path<TopicPath>) -> Reply<OffloadProcessStatus> {
    let segment = only_segment(&admin, &path).await?;
    let v1::OffloadStatus { status, last_error, first_local_ledger, .. } =
        admin.get_offload_status(path.request()).await?;
    let first = first_local_ledger.map(|ledger| v1::MessageId { ledger, ..Default::default() });
    let first_unoffloaded_message = EntryId::of(first, &segment);
    Ok(Json(OffloadProcessStatus { status, last_error, first_unoffloaded_message }))
}
