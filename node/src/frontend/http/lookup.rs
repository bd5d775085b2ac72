//! The route with which a client that has an `http://` service URL finds a topic's owner.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode};
use geminga_proto::{Error, ErrorKind};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Node;
use super::reply::{Refusal, Reply};
use super::topics::TopicPath;
use crate::admin::Admin;
use crate::broker::{Need, is_coordinator_topic};
use crate::model::records::url;

pub fn routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new().routes(routes!(look_up))
}

/// A look-up that is refused to a caller without credentials asks for some, as Pulsar's clients expect.
pub fn challenge_anonymous(admin: &Admin, error: Error) -> Refusal {
    let security = admin.broker.auth.settings();
    let anonymous = security.anonymous_role.as_deref();
    match error.kind() {
        ErrorKind::PermissionDenied if admin.caller.role.as_deref() == anonymous => {
            Refusal(StatusCode::UNAUTHORIZED, error.to_string())
        }
        _ => error.into(),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listener {
    listener_name: Option<String>,
}

/// Those that are not served are empty, but present: the C++ client fails without them.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Owner {
    broker_url: String,
    broker_url_tls: String,
    http_url: String,
    http_url_tls: String,
}

#[utoipa::path(get, path = "/lookup/v2/topic/{domain}/{tenant}/{namespace}/{topic}", params(TopicPath), responses((status = 200, body = Owner), (status = 404)))]
async fn look_up(
    admin: Admin,
    Path(path): Path<TopicPath>,
    Query(query): Query<Listener>,
    headers: HeaderMap,
) -> Reply<Owner> {
    let name = path.parse()?;
    if !is_coordinator_topic(&name) {
        admin
            .require(Need::Look(name.clone()))
            .await
            .map_err(|it| challenge_anonymous(&admin, it))?;
    }
    let in_header = headers.get("x-pulsar-listenername").is_some_and(|it| !it.is_empty());
    if in_header || query.listener_name.is_some_and(|it| !it.is_empty()) {
        return Err(
            Error::unsupported("named listeners (see listen.relay) are not supported").into()
        );
    }
    let owner = match is_coordinator_topic(&name) {
        true => admin.broker.coordinator(),
        false => admin.broker.look_up(&name).await?.info,
    };
    Ok(Json(Owner {
        broker_url: url("pulsar", &owner.pulsar_address).unwrap_or_default(),
        broker_url_tls: url("pulsar+ssl", &owner.pulsar_tls_address).unwrap_or_default(),
        http_url: url("http", &owner.http_address).unwrap_or_default(),
        http_url_tls: url("https", &owner.https_address).unwrap_or_default(),
    }))
}
