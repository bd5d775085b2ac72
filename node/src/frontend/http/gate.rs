//! Serves HTTP, letting no request reach its route before the caller is known.

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use geminga_proto::transport::split_address;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::sync::mpsc;

use super::reply::Refusal;
use super::{Node, console, origin, paths, router, websocket};
use crate::broker::Need;
use crate::frontend::listen::{Accepted, Framing, Remote, metered};

const OPEN_PATHS: [&str; 4] = ["/live", "/ready", "/ready/replicated", "/admin/v2/brokers/health"];
const MAX_HEAD_BYTES: usize = 64 << 10;

pub async fn serve(mut listener: mpsc::Receiver<Accepted>, node: Node) {
    let mut server = auto::Builder::new(TokioExecutor::new());
    // So that a gRPC client which dials this port is told of its mistake.
    server.http2().timer(TokioTimer::new()).keep_alive_interval(node.settings.limits.handshake);
    server
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(node.settings.limits.handshake)
        .max_buf_size(MAX_HEAD_BYTES);
    let meter = from_fn(|request, next| metered(Framing::Http, request, next));
    let service = TowerToHyperService::new(
        router(node.clone()).layer(from_fn_with_state(node, gate)).layer(meter),
    );
    while let Some(connection) = listener.recv().await {
        let remote = connection.remote.clone();
        let service = service.clone();
        let service = hyper::service::service_fn(move |mut request: Request<_>| {
            request.extensions_mut().insert(remote.clone());
            if let Some(uri) = paths::with_spaces_in_topic(request.uri()) {
                *request.uri_mut() = uri;
            }
            hyper::service::Service::call(&service, request)
        });
        tokio::spawn(
            server
                .serve_connection_with_upgrades(TokioIo::new(connection.with_backlog()), service)
                .into_owned(),
        );
    }
}

async fn gate(
    State(node): State<Node>,
    Extension(remote): Extension<Remote>,
    mut request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    if OPEN_PATHS.contains(&request.uri().path()) {
        remote.check_tls()?;
        return Ok(next.run(request).await);
    }
    let is_websocket = request.uri().path().starts_with(websocket::PREFIX);
    let source = remote.source(if is_websocket { "websocket" } else { "http" });
    let wanted = format!("{} {}", request.method(), request.uri().path());
    remote.check().map_err(|error| node.auth.refuse(error, source, &wanted))?;
    if matches!(*request.method(), Method::GET | Method::HEAD)
        && let Some(file) = console::file(request.uri().path())
    {
        return Ok(file);
    }
    let security = node.auth.settings();
    let is_metrics = request.uri().path() == "/metrics";
    if is_metrics && security.has_public_metrics {
        return Ok(next.run(request).await);
    }
    let own_header = request.headers().get(AUTHORIZATION).cloned();
    let looks_in_query = is_websocket && own_header.is_none();
    let in_query = looks_in_query.then(|| websocket::authorization_in(request.uri())).flatten();
    // A page that brings a token of its own borrows nothing from its visitor.
    if in_query.is_none() || !security.authenticates() {
        check_origin(&node, &request).map_err(|error| node.auth.refuse(error, source, &wanted))?;
    }
    let header = own_header.or(in_query);
    let role = remote.certified_role.as_ref();
    let header = header.as_ref().map(HeaderValue::as_bytes);
    let identified = node.auth.identify_by_header(header, remote.address.ip(), role).await;
    let caller = match node.auth.admit(identified, source, &wanted) {
        Ok(caller) => caller,
        // A browser would ask for the password itself, and send it even after the console's sign-out.
        Err(error) if security.basic_file.is_some() && !origin::is_browser(&request) => {
            return Ok(offering_basic(Refusal::from(error).into_response()));
        }
        Err(error) => return Err(error.into()),
    };
    remote.welcome();
    if is_metrics && caller.role.is_some() {
        node.broker()?.authorize(&caller, &Need::SuperUser).await?;
    }
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

fn check_origin(node: &Node, request: &Request) -> geminga_proto::Result<()> {
    let advertised = node.broker.get().and_then(|it| split_address(&it.info.grpc_address).ok());
    let own_host = advertised.unwrap_or_default().0;
    let check = || origin::check(request, &node.settings, &node.auth.settings(), own_host);
    match request.uri().path() {
        // Other pages link to these two, which touch no topic.
        "/metrics" | "/openapi.json" => Ok(()),
        path if !path.starts_with(websocket::PREFIX) => check(),
        // Some libraries send an origin too. A page cannot disguise the browser of its WebSocket.
        _ if !origin::is_browser(request) => Ok(()),
        _ if origin::is_among(request, &node.settings.websocket_origins) => Ok(()),
        _ => check().map_err(|_| origin::not_for_websocket()),
    }
}

/// Some HTTP libraries send a password only once they are asked for one.
fn offering_basic(mut refusal: Response) -> Response {
    if refusal.status() == StatusCode::UNAUTHORIZED {
        let challenge = HeaderValue::from_static(r#"Basic realm="Geminga", charset="UTF-8""#);
        refusal.headers_mut().append(WWW_AUTHENTICATE, challenge);
    }
    refusal
}
