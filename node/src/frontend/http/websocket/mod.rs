//! Pulsar's WebSocket API. The node's own SDK client carries the messages to and from their owners, so
//! any node serves any topic, and a failover does not end a session.

mod consumer;
mod frames;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod options;
mod producer;
mod session;
mod unacked;

use std::sync::Arc;

use axum::Router;
use axum::extract::ws::{WebSocket, WebSocketUpgrade};
use axum::extract::{FromRequestParts, Path, Query};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, Uri};
use axum::response::Response;
use axum::routing::get;
use geminga_proto::entry::METADATA_ALLOWANCE;
use geminga_proto::{Error, ErrorKind, Result, TopicName};
use serde::Deserialize;

use super::Node;
use super::reply::Refusal;
use crate::admin::Admin;
use crate::auth::Caller;
use crate::broker::{Broker, Need};
use crate::frontend::listen::Remote;
use options::Options;
use session::Session;

pub const PREFIX: &str = "/ws/";
const BUFFER_BYTES: usize = 8 << 10;
/// What a consumer may send at once. Some send a whole message back as its ack.
const JSON_ALLOWANCE: usize = 8 * METADATA_ALLOWANCE;

pub fn routes() -> Router<Node> {
    Router::new()
        .route("/ws/v2/producer/{domain}/{tenant}/{namespace}/{topic}", get(producer::open))
        .route(
            "/ws/v2/consumer/{domain}/{tenant}/{namespace}/{topic}/{subscription}",
            get(consumer::open),
        )
        .route("/ws/v2/reader/{domain}/{tenant}/{namespace}/{topic}", get(consumer::open_reader))
}

/// A browser cannot set a header, so it gives its token in the query.
pub fn authorization_in(uri: &Uri) -> Option<HeaderValue> {
    #[derive(Deserialize)]
    struct Credentials {
        token: String,
    }
    let Query(Credentials { token }) = Query::try_from_uri(uri).ok()?;
    let header = format!("Bearer {}", token.strip_prefix("Bearer ").unwrap_or(&token).trim());
    // One that is no header is a wrong token, and not a missing one.
    Some(header.parse().unwrap_or(HeaderValue::from_static("Bearer ?")))
}

/// A request to open a session.
struct Opening {
    broker: Arc<Broker>,
    caller: Caller,
    remote: Remote,
    topic: TopicName,
    /// Empty unless it is a consumer's.
    subscription: String,
    options: Options,
    /// Its refusal waits, so that a caller without the right is told that first.
    upgrade: Result<WebSocketUpgrade, Refusal>,
}

impl FromRequestParts<Node> for Opening {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, node: &Node) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct Names {
            domain: String,
            tenant: String,
            namespace: String,
            topic: String,
            #[serde(default)]
            subscription: String,
        }
        let Admin { broker, caller, .. } = Admin::from_request_parts(parts, node).await?;
        let malformed = |cause: String| Refusal(StatusCode::BAD_REQUEST, cause);
        let names = Path::from_request_parts(parts, node).await;
        let Path(Names { domain, tenant, namespace, topic, subscription }) =
            names.map_err(|it| malformed(it.body_text()))?;
        let Query(query) =
            Query::try_from_uri(&parts.uri).map_err(|it| malformed(it.body_text()))?;
        let upgrade = WebSocketUpgrade::from_request_parts(parts, node).await;
        Ok(Self {
            broker,
            caller,
            remote: parts.extensions.get().cloned().expect("every connection has one"),
            topic: format!("{domain}://{tenant}/{namespace}/{topic}").parse().map_err(refusal)?,
            subscription,
            options: Options::new(query),
            upgrade: upgrade.map_err(|it| Refusal(it.status(), it.body_text())),
        })
    }
}

impl Opening {
    async fn authorize(&self, need: &Need) -> Result<(), Refusal> {
        self.broker.authorize(&self.caller, need).await.map_err(refusal)?;
        self.upgrade.as_ref().map(drop).map_err(|it| Refusal(it.0, it.1.clone()))
    }

    /// Whether its messages' ids name a partition.
    fn has_partitions(&self) -> bool {
        let topic = self.broker.catalog.cached(&self.topic.with_partition(None));
        topic.is_ok_and(|it| it.is_some_and(|it| !it.is_single()))
    }

    fn accept<F: Future<Output = ()> + Send + 'static>(
        self,
        need: Need,
        serve: impl FnOnce(Session) -> F + Send + 'static,
    ) -> Result<Response, Refusal> {
        let has_partitions = self.has_partitions();
        let Self { broker, caller, remote, topic, upgrade, .. } = self;
        // Roomy, so that a message somewhat over the limit gets an error that names the setting.
        let limit = broker.settings.max_message_size * 3 / 2 + JSON_ALLOWANCE;
        let upgrade = upgrade?.read_buffer_size(BUFFER_BYTES).write_buffer_size(BUFFER_BYTES);
        let begin = move |socket: WebSocket| {
            serve(Session::new(socket, broker, caller, need, &remote, topic, has_partitions))
        };
        Ok(upgrade.max_message_size(limit).max_frame_size(limit).on_upgrade(begin))
    }
}

/// These routes have status codes of their own.
fn refusal(error: Error) -> Refusal {
    let status = match error.kind() {
        ErrorKind::InvalidArgument | ErrorKind::Unsupported => StatusCode::BAD_REQUEST,
        ErrorKind::Busy | ErrorKind::Fenced => StatusCode::CONFLICT,
        ErrorKind::Terminated
        | ErrorKind::BacklogFull
        | ErrorKind::QuotaExceeded
        | ErrorKind::DiskFull => StatusCode::SERVICE_UNAVAILABLE,
        ErrorKind::Timeout => StatusCode::GATEWAY_TIMEOUT,
        _ => return error.into(),
    };
    Refusal(status, error.to_string())
}
