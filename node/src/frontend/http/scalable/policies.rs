//! Routes for a scalable topic's auto-scale policy and its grants.

use axum::Json;
use axum::extract::Path;
use axum::response::Response;
use geminga_proto::Result;
use geminga_proto::v1::scope::Target;
use geminga_proto::v1::{self, Policies, Policy};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Named;
use crate::admin::Admin;
use crate::frontend::http::Node;
use crate::frontend::http::grants::{self, Permissions, Role};
use crate::frontend::http::policies::AutoScalePolicy;
use crate::frontend::http::reply::{Body, Done, Refusal, Reply, done, optional};
use crate::model::{Topic, auto_scale};

pub fn routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new()
        .routes(routes!(get_auto_scale, set_auto_scale, clear_auto_scale))
        .routes(routes!(scalable_grants))
        .routes(routes!(grant_scalable, revoke_scalable))
}

async fn administered(admin: &Admin, named: &Named) -> Result<(Topic, v1::Scope)> {
    let topic = admin.administered_topic(&named.name()).await?;
    topic.layout()?;
    Ok((topic, v1::Scope { target: Some(Target::Topic(named.name())) }))
}

async fn replace(admin: &Admin, target: v1::Scope, set: Policies) -> Done {
    let clear = vec![Policy::AutoScale.into()];
    let request = v1::UpdatePoliciesRequest { target: Some(target), set: Some(set), clear };
    done(admin.update_policies(request).await)
}

#[utoipa::path(get, path = "/scalable/{tenant}/{namespace}/{topic}/autoScalePolicy", params(Named), responses((status = 200, body = AutoScalePolicy), (status = 204), (status = 404)))]
async fn get_auto_scale(admin: Admin, Path(named): Path<Named>) -> Result<Response, Refusal> {
    let (topic, _) = administered(&admin, &named).await?;
    optional(topic.record.policies.and_then(|it| AutoScalePolicy::of(&it)))
}

#[utoipa::path(post, path = "/scalable/{tenant}/{namespace}/{topic}/autoScalePolicy", params(Named), request_body = AutoScalePolicy, responses((status = 204), (status = 404), (status = 412)))]
async fn set_auto_scale(
    admin: Admin,
    Path(named): Path<Named>,
    Body(body): Body<AutoScalePolicy>,
) -> Done {
    let (topic, target) = administered(&admin, &named).await?;
    let inherited = admin.broker.catalog.namespace_policies(topic.name.namespace())?.auto_scale;
    let mut set = body.apply(Policies::default())?;
    // It is checked as it will be applied.
    set.auto_scale = set.auto_scale.map(|it| auto_scale::inheriting(it, inherited));
    replace(&admin, target, set).await
}

#[utoipa::path(delete, path = "/scalable/{tenant}/{namespace}/{topic}/autoScalePolicy", params(Named), responses((status = 204), (status = 404)))]
async fn clear_auto_scale(admin: Admin, Path(named): Path<Named>) -> Done {
    replace(&admin, administered(&admin, &named).await?.1, Policies::default()).await
}

/// With those of its namespace.
#[utoipa::path(get, path = "/scalable/{tenant}/{namespace}/{topic}/permissions", params(Named), responses((status = 200, body = BTreeMap<String, Vec<String>>), (status = 404)))]
async fn scalable_grants(admin: Admin, Path(named): Path<Named>) -> Reply<Permissions> {
    administered(&admin, &named).await?;
    Ok(Json(grants::of_topic(&admin, named.name()).await?))
}

#[utoipa::path(post, path = "/scalable/{tenant}/{namespace}/{topic}/permissions/{role}", params(Named, Role), request_body = Vec<String>, responses((status = 204), (status = 404)))]
async fn grant_scalable(
    admin: Admin,
    Path(named): Path<Named>,
    Path(role): Path<Role>,
    Body(actions): Body<Vec<String>>,
) -> Done {
    let (_, target) = administered(&admin, &named).await?;
    grants::set(admin, target, role, &actions).await
}

#[utoipa::path(delete, path = "/scalable/{tenant}/{namespace}/{topic}/permissions/{role}", params(Named, Role), responses((status = 204), (status = 404)))]
async fn revoke_scalable(admin: Admin, Path(named): Path<Named>, Path(role): Path<Role>) -> Done {
    let (_, target) = administered(&admin, &named).await?;
    grants::set(admin, target, role, &[]).await
}
