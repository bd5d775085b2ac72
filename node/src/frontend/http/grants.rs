//! Routes for grants, which Pulsar calls permissions.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use axum::extract::Path;
use geminga_proto::TopicName;
use geminga_proto::v1::scope::Target;
use geminga_proto::v1::{self, Grant};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Node;
use super::namespaces::{Ns, Subscription};
use super::reply::{Body, Done, Reply, done};
use super::topics::TopicPath;
use crate::admin::Admin;

/// By role.
pub type Permissions = BTreeMap<String, BTreeSet<&'static str>>;

pub fn namespace_routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new()
        .routes(routes!(namespace_grants))
        .routes(routes!(grant_namespace, revoke_namespace))
        .routes(routes!(
            subscription_roles,
            grant_role_named_subscription,
            revoke_role_named_subscription
        ))
        .routes(routes!(keep_subscription, revoke_on_subscription_of_that_name))
        .routes(routes!(revoke_on_subscription))
}

pub fn topic_routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new().routes(routes!(topic_grants)).routes(routes!(grant_topic, revoke_topic))
}

#[derive(Deserialize, IntoParams)]
pub struct Role {
    role: String,
}

pub fn permissions_of(grants: impl IntoIterator<Item = (String, Grant)>) -> Permissions {
    let mut permissions = Permissions::new();
    for (role, grant) in grants {
        permissions.entry(role).or_default().extend(grant.actions());
    }
    permissions
}

pub async fn set(admin: Admin, target: v1::Scope, Role { role }: Role, actions: &[String]) -> Done {
    let request = v1::SetGrantRequest {
        target: Some(target),
        role,
        grant: Some(Grant::from_actions(actions)?),
    };
    done(admin.set_grant(request).await)
}

#[utoipa::path(get, path = "/namespaces/{tenant}/{namespace}/permissions", params(Ns), responses((status = 200, body = BTreeMap<String, Vec<String>>), (status = 404)))]
async fn namespace_grants(admin: Admin, Path(ns): Path<Ns>) -> Reply<Permissions> {
    Ok(Json(permissions_of(admin.get_grants(ns.target()).await?.roles)))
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

/// By subscription name, the roles for which it is kept.
#[utoipa::path(get, path = "/namespaces/{tenant}/{namespace}/permissions/subscription", params(Ns), responses((status = 200, body = BTreeMap<String, Vec<String>>), (status = 404)))]
async fn subscription_roles(
    admin: Admin,
    Path(ns): Path<Ns>,
) -> Reply<BTreeMap<String, Vec<String>>> {
    let kept = admin.get_grants(ns.target()).await?.subscriptions;
    Ok(Json(kept.into_iter().map(|(name, roles)| (name, roles.names)).collect()))
}

/// The body is all the roles for which the name is kept.
#[utoipa::path(post, path = "/namespaces/{tenant}/{namespace}/permissions/subscription/{subscription}", params(Ns, Subscription), request_body = Vec<String>, responses((status = 204), (status = 404)))]
async fn keep_subscription(
    admin: Admin,
    Path(ns): Path<Ns>,
    Path(named): Path<Subscription>,
    Body(roles): Body<Vec<String>>,
) -> Done {
    let request = v1::SubscriptionRolesRequest {
        namespace: ns.name(),
        subscription: named.subscription,
        roles,
    };
    done(admin.set_subscription_roles(request).await)
}

/// Once its last role is gone, any role that may consume may use the name.
#[utoipa::path(delete, path = "/namespaces/{tenant}/{namespace}/permissions/{subscription}/{role}", params(Ns, Subscription, Role), responses((status = 204), (status = 404)))]
async fn revoke_on_subscription(
    admin: Admin,
    Path(ns): Path<Ns>,
    Path(named): Path<Subscription>,
    Path(Role { role }): Path<Role>,
) -> Done {
    let remove = |roles: &mut Vec<String>| roles.retain(|it| *it != role);
    done(admin.change_subscription_roles(&ns.name(), &named.subscription, remove).await)
}

// The word `subscription` in the paths above hides a role or a subscription of that name.

#[utoipa::path(post, path = "/namespaces/{tenant}/{namespace}/permissions/subscription", params(Ns), request_body = Vec<String>, responses((status = 204), (status = 404)))]
async fn grant_role_named_subscription(
    admin: Admin,
    Path(ns): Path<Ns>,
    Body(actions): Body<Vec<String>>,
) -> Done {
    set(admin, ns.target(), Role { role: "subscription".into() }, &actions).await
}

#[utoipa::path(delete, path = "/namespaces/{tenant}/{namespace}/permissions/subscription", params(Ns), responses((status = 204), (status = 404)))]
async fn revoke_role_named_subscription(admin: Admin, Path(ns): Path<Ns>) -> Done {
    set(admin, ns.target(), Role { role: "subscription".into() }, &[]).await
}

/// Here the last part is a role.
#[utoipa::path(delete, path = "/namespaces/{tenant}/{namespace}/permissions/subscription/{subscription}", params(Ns, Subscription), responses((status = 204), (status = 404)))]
async fn revoke_on_subscription_of_that_name(
    admin: Admin,
    ns: Path<Ns>,
    Path(last): Path<Subscription>,
) -> Done {
    let named = Subscription { subscription: "subscription".into() };
    revoke_on_subscription(admin, ns, Path(named), Path(Role { role: last.subscription })).await
}

/// With those of its namespace.
#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/permissions", params(TopicPath), responses((status = 200, body = BTreeMap<String, Vec<String>>), (status = 404)))]
async fn topic_grants(admin: Admin, Path(path): Path<TopicPath>) -> Reply<Permissions> {
    Ok(Json(of_topic(&admin, path.name()).await?))
}

pub async fn of_topic(admin: &Admin, name: String) -> geminga_proto::Result<Permissions> {
    let namespace = Target::Namespace(name.parse::<TopicName>()?.namespace().to_string());
    let own = admin.get_grants(v1::Scope { target: Some(Target::Topic(name)) }).await?.roles;
    let inherited = admin.get_grants(v1::Scope { target: Some(namespace) }).await?.roles;
    Ok(permissions_of(own.into_iter().chain(inherited)))
}

#[utoipa::path(post, path = "/{domain}/{tenant}/{namespace}/{topic}/permissions/{role}", params(TopicPath, Role), request_body = Vec<String>, responses((status = 204), (status = 404)))]
async fn grant_topic(
    admin: Admin,
    Path(path): Path<TopicPath>,
    Path(role): Path<Role>,
    Body(actions): Body<Vec<String>>,
) -> Done {
    set(admin, path.target(), role, &actions).await
}

#[utoipa::path(delete, path = "/{domain}/{tenant}/{namespace}/{topic}/permissions/{role}", params(TopicPath, Role), responses((status = 204), (status = 404)))]
async fn revoke_topic(admin: Admin, Path(path): Path<TopicPath>, Path(role): Path<Role>) -> Done {
    set(admin, path.target(), role, &[]).await
}
