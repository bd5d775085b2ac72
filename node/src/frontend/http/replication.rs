//! Routes for the clusters that a namespace or a topic is kept in, and for replicated subscriptions.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Path;
use axum::response::Response;
use geminga_proto::{Error, v1};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Node;
use super::namespaces::Ns;
use super::policies::Scope;
use super::reply::{Body, Done, Refusal, Reply, done, optional};
use super::subscriptions::Named;
use super::topics::TopicPath;
use crate::admin::Admin;
use crate::model::records;
use crate::segment::no_such_subscription;

pub fn namespace_routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new().routes(routes!(namespace_clusters, set_namespace_clusters))
}

pub fn topic_routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new()
        .routes(routes!(topic_clusters, set_topic_clusters, clear_topic_clusters))
        .routes(routes!(subscription_replication, set_subscription_replication))
}

async fn read(scope: &Scope) -> Result<Vec<String>, Refusal> {
    // For Pulsar's texts on what is missing.
    scope.policies().await?;
    Ok(scope.admin.get_replication(scope.name()).await?.names)
}

async fn write(scope: Scope, clusters: Vec<String>) -> Done {
    scope.policies().await?;
    let request = v1::SetReplicationRequest { target: Some(scope.name()), clusters };
    done(scope.admin.set_replication(request).await)
}

async fn set(scope: Scope, clusters: Vec<String>) -> Done {
    match clusters.is_empty() {
        true => Err(Error::invalid("the list of clusters may not be empty").into()),
        false => write(scope, clusters).await,
    }
}

#[utoipa::path(get, path = "/namespaces/{tenant}/{namespace}/replication", params(Ns), responses((status = 200, body = Vec<String>), (status = 404)))]
async fn namespace_clusters(scope: Scope) -> Reply<Vec<String>> {
    read(&scope).await.map(Json)
}

/// Taking a cluster off the list deletes nothing.
#[utoipa::path(post, path = "/namespaces/{tenant}/{namespace}/replication", params(Ns), request_body = Vec<String>, responses((status = 204), (status = 412)))]
async fn set_namespace_clusters(scope: Scope, Body(clusters): Body<Vec<String>>) -> Done {
    set(scope, clusters).await
}

#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/replication", params(TopicPath, ("applied" = Option<bool>, Query)), responses((status = 200, body = Vec<String>), (status = 204, description = "Not set")))]
async fn topic_clusters(Path(path): Path<TopicPath>, scope: Scope) -> Result<Response, Refusal> {
    if !scope.has_flag("applied") {
        return optional(Some(read(&scope).await?).filter(|it| !it.is_empty()));
    }
    let clusters =
        scope.admin.broker.catalog.clusters_of(&scope.admin.topic(&path.name()).await?)?;
    optional(Some(scope.admin.with_own_cluster(clusters)))
}

#[utoipa::path(post, path = "/{domain}/{tenant}/{namespace}/{topic}/replication", params(TopicPath), request_body = Vec<String>, responses((status = 204), (status = 412)))]
async fn set_topic_clusters(scope: Scope, Body(clusters): Body<Vec<String>>) -> Done {
    set(scope, clusters).await
}

#[utoipa::path(delete, path = "/{domain}/{tenant}/{namespace}/{topic}/replication", params(TopicPath), responses((status = 204)))]
async fn clear_topic_clusters(scope: Scope) -> Done {
    write(scope, Vec::new()).await
}

/// By the name of the topic, or of each partition.
#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/subscription/{subscription}/replicatedSubscriptionStatus", params(TopicPath, Named), responses((status = 200, body = BTreeMap<String, bool>), (status = 404)))]
async fn subscription_replication(
    admin: Admin,
    Path(topic): Path<TopicPath>,
    Path(Named { subscription }): Path<Named>,
) -> Reply<BTreeMap<String, bool>> {
    let mut each = BTreeMap::new();
    for key in admin.topic_of_subscription(&topic.name(), &subscription).await?.segments() {
        let found = admin
            .broker
            .catalog
            .read::<records::Subscription>(&key.subscription_key(&subscription))?;
        each.extend(found.map(|(record, _)| (key.name().to_string(), record.is_replicated)));
    }
    if each.is_empty() { Err(no_such_subscription(&subscription).into()) } else { Ok(Json(each)) }
}

#[utoipa::path(post, path = "/{domain}/{tenant}/{namespace}/{topic}/subscription/{subscription}/replicatedSubscriptionStatus", params(TopicPath, Named), request_body = bool, responses((status = 204), (status = 404)))]
async fn set_subscription_replication(
    admin: Admin,
    Path(topic): Path<TopicPath>,
    Path(Named { subscription }): Path<Named>,
    Body(replicated): Body<bool>,
) -> Done {
    let request =
        v1::SubscriptionReplicationRequest { topic: topic.name(), subscription, replicated };
    done(admin.set_subscription_replication(request).await)
}
