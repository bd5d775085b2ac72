//! Routes for the clusters that a namespace or a topic is kept in, which can only be this one.

use axum::Json;
use axum::http::StatusCode;
use axum::response::Response;
use geminga_proto::Error;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Node;
use super::cluster::check_clusters;
use super::namespaces::Ns;
use super::policies::Scope;
use super::reply::{Body, Done, Refusal, Reply, optional};
use super::topics::TopicPath;

pub fn namespace_routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new().routes(routes!(namespace_clusters, set_namespace_clusters))
}

pub fn topic_routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new().routes(routes!(topic_clusters, set_topic_clusters, clear_topic_clusters))
}

async fn own_cluster(scope: &Scope) -> Result<[String; 1], Refusal> {
    scope.policies().await.map(|_| [scope.admin.broker.settings.cluster_name.clone()])
}

async fn set(scope: Scope, clusters: Vec<String>) -> Done {
    own_cluster(&scope).await?;
    if clusters.is_empty() {
        return Err(Error::invalid("the list of clusters may not be empty").into());
    }
    Ok(check_clusters(&scope.admin, &clusters).map(|()| StatusCode::NO_CONTENT)?)
}

#[utoipa::path(get, path = "/namespaces/{tenant}/{namespace}/replication", params(Ns), responses((status = 200, body = Vec<String>), (status = 404)))]
async fn namespace_clusters(scope: Scope) -> Reply<[String; 1]> {
    own_cluster(&scope).await.map(Json)
}

#[utoipa::path(post, path = "/namespaces/{tenant}/{namespace}/replication", params(Ns), request_body = Vec<String>, responses((status = 204), (status = 412)))]
async fn set_namespace_clusters(scope: Scope, Body(clusters): Body<Vec<String>>) -> Done {
    set(scope, clusters).await
}

#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/replication", params(TopicPath, ("applied" = Option<bool>, Query)), responses((status = 200, body = Vec<String>), (status = 204, description = "Not applied")))]
async fn topic_clusters(scope: Scope) -> Result<Response, Refusal> {
    optional(Some(own_cluster(&scope).await?).filter(|_| scope.has_flag("applied")))
}

#[utoipa::path(post, path = "/{domain}/{tenant}/{namespace}/{topic}/replication", params(TopicPath), request_body = Vec<String>, responses((status = 204), (status = 412)))]
async fn set_topic_clusters(scope: Scope, Body(clusters): Body<Vec<String>>) -> Done {
    set(scope, clusters).await
}

#[utoipa::path(delete, path = "/{domain}/{tenant}/{namespace}/{topic}/replication", params(TopicPath), responses((status = 204)))]
async fn clear_topic_clusters(scope: Scope) -> Done {
    own_cluster(&scope).await.map(|_| StatusCode::NO_CONTENT)
}
