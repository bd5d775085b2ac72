//! Routes for grants, which Pulsar calls permissions.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Path;
use geminga_proto::v1::scope::Target;
use geminga_proto::v1::{self, Grant};
use geminga_proto::{Error, Result, TopicName, build};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Node;
use super::namespaces::Ns;
use super::reply::{Body, Done, Reply, done};
use super::topics::TopicPath;
use crate::admin::Admin;

/// By role.
type Permissions = BTreeMap<String, Vec<&'static str>>;

pub fn namespace_routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new()
        .routes(routes!(namespace_grants))
        .routes(routes!(grant_namespace, revoke_namespace))
}

pub fn topic_routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new().routes(routes!(topic_grants)).routes(routes!(grant_topic, revoke_topic))
}

#[derive(Deserialize, IntoParams)]
struct Role {
    role: String,
}

pub fn grant_of(actions: &[String]) -> Result<Grant> {
    if let Some(other) = actions.iter().find(|it| !["produce", "consume"].contains(&it.as_str())) {
        return Err(Error::invalid(format!("the actions are produce and consume, not {other:?}")));
    }
    let has = |action: &str| actions.iter().any(|it| it == action);
    Ok(build!(Grant { produce: has("produce"), consume: has("consume") }))
}

fn add(permissions: &mut Permissions, grants: v1::Grants) {
    for (role, grant) in grants.roles {
        let actions = permissions.entry(role).or_default();
        actions.extend(
            grant
                .produce
                .then_some("produce")
                .into_iter()
                .chain(grant.consume.then_some("consume")),
        );
        actions.sort_unstable();
        actions.dedup();
    }
}

fn topic_target(path: &TopicPath) -> v1::Scope {
    v1::Scope { target: Some(Target::Topic(path.name())) }
}

async fn set(admin: Admin, target: v1::Scope, Role { role }: Role, actions: &[String]) -> Done {
    let request =
        v1::SetGrantRequest { target: Some(target), role, grant: Some(grant_of(actions)?) };
    done(admin.set_grant(request).await)
}

#[utoipa::path(get, path = "/namespaces/{tenant}/{namespace}/permissions", params(Ns), responses((status = 200, body = BTreeMap<String, Vec<String>>), (status = 404)))]
async fn namespace_grants(admin: Admin, Path(ns): Path<Ns>) -> Reply<Permissions> {
    let mut permissions = Permissions::new();
    add(&mut permissions, admin.get_grants(ns.target()).await?);
    Ok(Json(permissions))
}

#[utoipa::path(post, path = "/namespaces/{tenant}/{namespace}/permissions/{role}", params(Ns, Role), request_body = Vec<String>, responses((status = 204), (status = 404)))]
async fn grant_namespace(
    admin: Admin,
    Path(ns): Path<Ns>,
    Path(role): Path<Role>,
    Body(actions): Body<Vec<String>>,
) -> Done {
    set(admin, ns.target(), role, &actions).await
}

#[utoipa::path(delete, path = "/namespaces/{tenant}/{namespace}/permissions/{role}", params(Ns, Role), responses((status = 204), (status = 404)))]
async fn revoke_namespace(admin: Admin, Path(ns): Path<Ns>, Path(role): Path<Role>) -> Done {
    set(admin, ns.target(), role, &[]).await
}

/// With those of its namespace.
#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/permissions", params(TopicPath), responses((status = 200, body = BTreeMap<String, Vec<String>>), (status = 404)))]
async fn topic_grants(admin: Admin, Path(path): Path<TopicPath>) -> Reply<Permissions> {
    let namespace = Target::Namespace(path.name().parse::<TopicName>()?.namespace().to_string());
    let mut permissions = Permissions::new();
    for target in [topic_target(&path), v1::Scope { target: Some(namespace) }] {
        add(&mut permissions, admin.get_grants(target).await?);
    }
    Ok(Json(permissions))
}

#[utoipa::path(post, path = "/{domain}/{tenant}/{namespace}/{topic}/permissions/{role}", params(TopicPath, Role), request_body = Vec<String>, responses((status = 204), (status = 404)))]
async fn grant_topic(
    admin: Admin,
    Path(path): Path<TopicPath>,
    Path(role): Path<Role>,
    Body(actions): Body<Vec<String>>,
) -> Done {
    set(admin, topic_target(&path), role, &actions).await
}

#[utoipa::path(delete, path = "/{domain}/{tenant}/{namespace}/{topic}/permissions/{role}", params(TopicPath, Role), responses((status = 204), (status = 404)))]
async fn revoke_topic(admin: Admin, Path(path): Path<TopicPath>, Path(role): Path<Role>) -> Done {
    set(admin, topic_target(&path), role, &[]).await
}
