//! Routes for the properties of namespaces and topics.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Path;
use geminga_proto::Error;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Node;
use super::namespaces::Ns;
use super::policies::Scope;
use super::reply::{Body, Done, Refusal, Reply, done};
use super::topics::TopicPath;
use crate::admin::Admin;
use crate::model::Properties;

pub fn namespace_routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new()
        .routes(routes!(namespace_properties, add_namespace_properties, clear_namespace_properties))
        .routes(routes!(get_property, remove_property))
        .routes(routes!(set_property))
}

pub fn topic_routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new().routes(routes!(
        topic_properties,
        add_topic_properties,
        remove_topic_property
    ))
}

#[derive(Deserialize, IntoParams)]
struct Key {
    key: String,
}

#[derive(Deserialize, IntoParams)]
struct Pair {
    key: String,
    value: String,
}

async fn change(scope: &Scope, change: impl Fn(&mut Properties)) -> Done {
    done(scope.admin.change_properties(Some(scope.name()), change).await)
}

/// As Pulsar answers for one property: its bare text, or nothing.
async fn value_of(scope: &Scope, key: &str) -> Result<String, Refusal> {
    Ok(scope.admin.get_properties(scope.name()).await?.properties.remove(key).unwrap_or_default())
}

#[utoipa::path(get, path = "/namespaces/{tenant}/{namespace}/properties", params(Ns), responses((status = 200, body = BTreeMap<String, String>), (status = 404)))]
async fn namespace_properties(scope: Scope) -> Reply<Properties> {
    Ok(Json(scope.admin.get_properties(scope.name()).await?.properties))
}

/// Sets these, and leaves the others.
#[utoipa::path(put, path = "/namespaces/{tenant}/{namespace}/properties", params(Ns), request_body = BTreeMap<String, String>, responses((status = 204), (status = 404)))]
async fn add_namespace_properties(scope: Scope, Body(added): Body<Properties>) -> Done {
    change(&scope, |all| all.extend(added.clone())).await
}

#[utoipa::path(delete, path = "/namespaces/{tenant}/{namespace}/properties", params(Ns), responses((status = 204), (status = 404)))]
async fn clear_namespace_properties(scope: Scope) -> Done {
    change(&scope, BTreeMap::clear).await
}

#[utoipa::path(get, path = "/namespaces/{tenant}/{namespace}/property/{key}", params(Ns, Key), responses((status = 200, body = String), (status = 404)))]
async fn get_property(scope: Scope, Path(Key { key }): Path<Key>) -> Result<String, Refusal> {
    value_of(&scope, &key).await
}

#[utoipa::path(put, path = "/namespaces/{tenant}/{namespace}/property/{key}/{value}", params(Ns, Pair), responses((status = 204), (status = 404)))]
async fn set_property(scope: Scope, Path(Pair { key, value }): Path<Pair>) -> Done {
    change(&scope, |all| _ = all.insert(key.clone(), value.clone())).await
}

/// Answers with the value that it had.
#[utoipa::path(delete, path = "/namespaces/{tenant}/{namespace}/property/{key}", params(Ns, Key), responses((status = 200, body = String), (status = 404)))]
async fn remove_property(scope: Scope, Path(Key { key }): Path<Key>) -> Result<String, Refusal> {
    let value = value_of(&scope, &key).await?;
    change(&scope, |all| _ = all.remove(&key)).await.map(|_| value)
}

#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/properties", params(TopicPath), responses((status = 200, body = BTreeMap<String, String>), (status = 404)))]
async fn topic_properties(admin: Admin, Path(path): Path<TopicPath>) -> Reply<Properties> {
    Ok(Json(admin.get_properties(path.target()).await?.properties))
}

/// Sets these, and leaves the others.
#[utoipa::path(put, path = "/{domain}/{tenant}/{namespace}/{topic}/properties", params(TopicPath), request_body = BTreeMap<String, String>, responses((status = 204), (status = 404)))]
async fn add_topic_properties(scope: Scope, Body(added): Body<Properties>) -> Done {
    change(&scope, |all| all.extend(added.clone())).await
}

#[utoipa::path(delete, path = "/{domain}/{tenant}/{namespace}/{topic}/properties", params(TopicPath, ("key" = String, Query)), responses((status = 204), (status = 404)))]
async fn remove_topic_property(scope: Scope) -> Done {
    let key =
        scope.query.get("key").ok_or_else(|| Error::invalid("name the property, as ?key=NAME"))?;
    change(&scope, |all| _ = all.remove(key)).await
}
