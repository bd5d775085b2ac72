//! Routes for backups. Pulsar has none.

use axum::Json;
use axum::extract::{Path, Query};
use geminga_proto::v1::{self, BackupJob, BackupList, Empty};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Node;
use super::parameters::Force;
use super::reply::{Done, Reply, done};
use crate::admin::Admin;

pub fn routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new()
        .routes(routes!(list_backups, create_backup))
        .routes(routes!(delete_backup))
        .routes(routes!(verify_backup))
}

/// With the latest job, and how far that has come.
#[utoipa::path(get, path = "/backups", responses((status = 200, body = BackupList)))]
async fn list_backups(admin: Admin) -> Reply<BackupList> {
    Ok(Json(admin.list_backups(Empty {}).await?))
}

/// Starts one.
#[utoipa::path(post, path = "/backups", responses((status = 200, body = BackupJob), (status = 409), (status = 501)))]
async fn create_backup(admin: Admin) -> Reply<BackupJob> {
    Ok(Json(admin.create_backup(Empty {}).await?))
}

/// Starts reading all of it.
#[utoipa::path(post, path = "/backups/{backup}/verify", params(("backup" = String, Path)), responses((status = 200, body = BackupJob), (status = 404), (status = 409)))]
async fn verify_backup(admin: Admin, Path(backup): Path<String>) -> Reply<BackupJob> {
    Ok(Json(admin.verify_backup(v1::BackupRequest { backup }).await?))
}

#[utoipa::path(delete, path = "/backups/{backup}", params(("backup" = String, Path), Force), responses((status = 204), (status = 404)))]
async fn delete_backup(
    admin: Admin,
    Path(backup): Path<String>,
    Query(Force { force }): Query<Force>,
) -> Done {
    done(admin.delete_backup(v1::DeleteBackupRequest { backup, force }).await)
}
