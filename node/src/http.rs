//! The HTTP front end: `/ready` and `/metrics`.

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use geminga_proto::Error;
use geminga_raft::Replica;
use metrics_exporter_prometheus::PrometheusHandle;

use crate::broker::Broker;

#[derive(Clone)]
pub struct Node {
    pub replica: Arc<Replica>,
    /// Set once the node has joined its cluster.
    pub broker: Arc<OnceLock<Arc<Broker>>>,
    pub metrics: PrometheusHandle,
}

pub fn router(node: Node) -> Router {
    Router::new().route("/ready", get(ready)).route("/metrics", get(metrics)).with_state(node)
}

async fn ready(State(node): State<Node>) -> (StatusCode, String) {
    let joining = || Err(Error::unavailable("the node is waiting to join its cluster"));
    match node.broker.get().map_or_else(joining, |broker| broker.readiness()) {
        Ok(()) => (StatusCode::OK, "ready\n".to_owned()),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")),
    }
}

async fn metrics(State(node): State<Node>) -> impl IntoResponse {
    node.replica.record_metrics();
    node.broker.get().inspect(|broker| broker.record_metrics());
    ([(CONTENT_TYPE, "text/plain; version=0.0.4")], node.metrics.render())
}
