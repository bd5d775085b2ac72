//! Routes for namespaces.

use axum::Json;
use axum::extract::{Path, Query};
use geminga_proto::v1::Usage;
use geminga_proto::{Domain, Error, v1};
use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Node;
use super::parameters::Force;
use super::policies::{describe_namespace, namespace_from};
use super::reply::{Body, Done, Reply, done};
use crate::admin::Admin;
use crate::broker::Need;

pub fn routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new()
        .routes(routes!(list_namespaces))
        .routes(routes!(get_namespace, create_namespace, delete_namespace))
        .routes(routes!(list_namespace_topics))
        .routes(routes!(namespace_usage))
        .routes(routes!(clear_all_backlogs))
        .routes(routes!(clear_backlogs))
        .routes(routes!(unsubscribe))
        .routes(routes!(unload_namespace))
}

#[derive(Deserialize, IntoParams)]
pub struct Ns {
    tenant: String,
    namespace: String,
}

impl Ns {
    pub fn name(&self) -> String {
        format!("{}/{}", self.tenant, self.namespace)
    }

    pub fn target(&self) -> v1::Scope {
        v1::Scope { target: Some(v1::scope::Target::Namespace(self.name())) }
    }
}

#[utoipa::path(get, path = "/namespaces/{tenant}", responses((status = 200, body = Vec<String>), (status = 404)))]
async fn list_namespaces(admin: Admin, Path(tenant): Path<String>) -> Reply<Vec<String>> {
    Ok(Json(admin.list_namespaces(v1::TenantRequest { tenant }).await?.names))
}

/// Pulsar's `Policies`.
#[utoipa::path(get, path = "/namespaces/{tenant}/{namespace}", params(Ns), responses((status = 200, body = Object), (status = 404)))]
async fn get_namespace(admin: Admin, Path(ns): Path<Ns>) -> Reply<Value> {
    describe_namespace(&admin, &ns.name()).await.map(Json)
}

/// What it stores, and how many topics it has. Pulsar has no such route.
#[utoipa::path(get, path = "/namespaces/{tenant}/{namespace}/usage", params(Ns), responses((status = 200, body = Usage), (status = 404)))]
async fn namespace_usage(admin: Admin, Path(ns): Path<Ns>) -> Reply<Usage> {
    Ok(Json(admin.get_usage(v1::UsageRequest { namespaces: vec![ns.name()] }).await?))
}

/// The body, if any, is Pulsar's `Policies`.
#[utoipa::path(put, path = "/namespaces/{tenant}/{namespace}", params(Ns), request_body = Option<Object>, responses((status = 204), (status = 404), (status = 409), (status = 501)))]
async fn create_namespace(
    admin: Admin,
    Path(ns): Path<Ns>,
    Body(given): Body<Option<Map<String, Value>>>,
) -> Done {
    admin.administered(Some(ns.target())).await?;
    let record = namespace_from(&admin.broker.settings, given.unwrap_or_default())?;
    done(admin.create_namespace_as(&ns.name(), record).await)
}

/// With `force`, its topics are deleted too, even if clients are attached.
#[utoipa::path(delete, path = "/namespaces/{tenant}/{namespace}", params(Ns, Force), responses((status = 204), (status = 404), (status = 409)))]
async fn delete_namespace(
    admin: Admin,
    Path(ns): Path<Ns>,
    Query(Force { force }): Query<Force>,
) -> Done {
    let request = v1::NamespaceRequest { namespace: ns.name() };
    done(match force {
        true => admin.delete_namespace_by_force(request).await,
        false => admin.delete_namespace(request).await,
    })
}

#[derive(Deserialize, IntoParams)]
struct Listing {
    /// PERSISTENT, the default; NON_PERSISTENT; or ALL.
    mode: Option<String>,
}

/// Partitions are listed singly.
#[utoipa::path(get, path = "/namespaces/{tenant}/{namespace}/topics", params(Ns, Listing), responses((status = 200, body = Vec<String>), (status = 404)))]
async fn list_namespace_topics(
    admin: Admin,
    Path(ns): Path<Ns>,
    Query(listing): Query<Listing>,
) -> Reply<Vec<String>> {
    admin.require(Need::List(ns.name().parse()?)).await?;
    let domains: &[Domain] = match listing.mode.as_deref() {
        None | Some("PERSISTENT") => &[Domain::Persistent],
        Some("NON_PERSISTENT") => &[Domain::NonPersistent],
        Some("ALL") => &[Domain::Persistent, Domain::NonPersistent],
        Some(_) => {
            return Err(Error::invalid("mode must be PERSISTENT, NON_PERSISTENT or ALL").into());
        }
    };
    Ok(Json(admin.broker.list_segments(&ns.name().parse()?, domains).await?))
}

/// Encoded once, unlike in a topic's routes.
#[derive(Deserialize, IntoParams)]
pub struct Subscription {
    pub subscription: String,
}

#[utoipa::path(post, path = "/namespaces/{tenant}/{namespace}/clearBacklog", params(Ns), responses((status = 204), (status = 404)))]
async fn clear_all_backlogs(admin: Admin, Path(ns): Path<Ns>) -> Done {
    done(admin.clear_backlogs(&ns.name(), None).await)
}

#[utoipa::path(post, path = "/namespaces/{tenant}/{namespace}/clearBacklog/{subscription}", params(Ns, Subscription), responses((status = 204), (status = 404)))]
async fn clear_backlogs(admin: Admin, Path(ns): Path<Ns>, Path(named): Path<Subscription>) -> Done {
    done(admin.clear_backlogs(&ns.name(), Some(&named.subscription)).await)
}

/// Deletes the subscription from every topic that has it.
#[utoipa::path(post, path = "/namespaces/{tenant}/{namespace}/unsubscribe/{subscription}", params(Ns, Subscription), responses((status = 204), (status = 404), (status = 412)))]
async fn unsubscribe(admin: Admin, Path(ns): Path<Ns>, Path(named): Path<Subscription>) -> Done {
    done(admin.unsubscribe_everywhere(&ns.name(), &named.subscription).await)
}

#[utoipa::path(put, path = "/namespaces/{tenant}/{namespace}/unload", params(Ns), responses((status = 204), (status = 404)))]
async fn unload_namespace(admin: Admin, Path(ns): Path<Ns>) -> Done {
    done(admin.unload_namespace(&ns.name()).await)
}
