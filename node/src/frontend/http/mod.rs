//! The HTTP front end: Pulsar's admin and look-up API, WebSocket, the console, probes and `/metrics`.

mod audit;
mod backups;
mod cluster_metrics;
mod clusters;
mod console;
mod exposition;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gate;
mod grants;
mod header_case;
mod ids;
mod import;
mod lag;
mod lookup;
mod message_headers;
mod metrics;
mod namespaces;
mod nodes;
mod numbers;
mod offload;
mod origin;
mod parameters;
mod paths;
mod peek;
mod policies;
mod probes;
mod properties;
mod replication;
mod reply;
mod scalable;
mod schemas;
mod search;
mod stats;
mod subscriptions;
mod tenants;
mod topic_metrics;
mod topics;
mod transactions;
mod websocket;

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::extract::{FromRequestParts, OriginalUri, Request};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use geminga_proto::{Error, Result};
use geminga_raft::Replica;
use metrics_exporter_prometheus::PrometheusHandle;
use utoipa::openapi::{Info, OpenApi, Paths};
use utoipa_axum::router::OpenApiRouter;

pub use gate::serve;
pub use metrics::install_recorder;
pub use policies::foreign;

use crate::admin::{Admin, ReplicationWait};
use crate::auth::Authenticator;
use crate::broker::Broker;
use crate::settings::Settings;
use reply::Refusal;

/// A large response is sent in pieces of this size, as its connection is charged for a few of them.
const PIECE_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Node {
    pub replica: Arc<Replica>,
    /// Set once the node has joined its cluster.
    pub broker: Arc<OnceLock<Arc<Broker>>>,
    pub auth: Arc<Authenticator>,
    pub settings: Arc<Settings>,
    pub metrics: PrometheusHandle,
    pub replication_wait: Arc<ReplicationWait>,
}

impl Node {
    fn broker(&self) -> Result<&Arc<Broker>> {
        self.broker
            .get()
            .ok_or_else(|| Error::unavailable("the node is waiting to join its cluster"))
    }
}

impl FromRequestParts<Node> for Admin {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, node: &Node) -> Result<Self, Refusal> {
        let caller = parts
            .extensions
            .get()
            .cloned()
            .ok_or_else(|| Error::internal("the request has passed no gate"))?;
        Ok(Self { broker: node.broker()?.clone(), caller, is_forwarded: false })
    }
}

fn router(node: Node) -> Router {
    let document =
        OpenApi::new(Info::new("Geminga admin API", env!("CARGO_PKG_VERSION")), Paths::new());
    let in_domain = topics::routes()
        .merge(subscriptions::routes())
        .merge(peek::routes())
        .merge(ids::routes())
        .merge(offload::routes())
        .merge(stats::routes())
        .merge(policies::topic_routes())
        .merge(properties::topic_routes())
        .merge(replication::topic_routes())
        .merge(grants::topic_routes())
        .merge(lag::topic_routes())
        .merge(import::topic_routes())
        .route_layer(from_fn(require_domain));
    let admin = nodes::routes()
        .merge(tenants::routes())
        .merge(namespaces::routes())
        .merge(policies::namespace_routes())
        .merge(properties::namespace_routes())
        .merge(replication::namespace_routes())
        .merge(schemas::routes())
        .merge(grants::namespace_routes())
        .merge(scalable::routes())
        .merge(audit::routes())
        .merge(backups::routes())
        .merge(clusters::routes())
        .merge(import::routes())
        .merge(search::routes())
        .merge(lag::cluster_routes())
        .merge(transactions::own_routes())
        .merge(in_domain);
    let (router, document) = OpenApiRouter::with_openapi(document)
        .nest("/admin/v2", admin)
        .nest("/admin/v3/transactions", transactions::pulsars_routes())
        .merge(lookup::routes())
        .split_for_parts();
    let recorder = audit::Recorder::new(node.auth.clone(), &document);
    router
        .route_layer(from_fn_with_state(recorder, audit::record))
        .merge(websocket::routes())
        .method_not_allowed_fallback(unknown)
        .route("/openapi.json", get(axum::Json(document)))
        .merge(probes::routes())
        .route("/metrics", get(metrics::scrape))
        .fallback(unknown)
        .with_state(node)
}

async fn unknown(request: Request) -> Response {
    // gRPC reports a bare 404 as "unimplemented", which tells its client that the port is wrong.
    if request
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|it| it.as_bytes().starts_with(b"application/grpc"))
    {
        return StatusCode::NOT_FOUND.into_response();
    }
    let path = request
        .extensions()
        .get::<OriginalUri>()
        .map_or(request.uri(), |original| &original.0)
        .path();
    // To Pulsar's tools, a 404 says that the namespace or the topic is gone.
    let is_pulsars = path.starts_with("/admin/") || path.starts_with("/lookup/");
    let status = if is_pulsars { StatusCode::NOT_IMPLEMENTED } else { StatusCode::NOT_FOUND };
    Refusal(status, format!("{} {path} is not supported", request.method())).into_response()
}

/// The topic routes start with a wildcard, which would otherwise catch unknown routes too.
async fn require_domain(request: Request, next: Next) -> Response {
    match request.uri().path().split('/').nth(1) {
        Some("persistent" | "non-persistent") => next.run(request).await,
        _ => unknown(request).await,
    }
}
