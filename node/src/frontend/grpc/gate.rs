//! Serves gRPC, letting no call reach its service before the caller is known.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, ORIGIN, USER_AGENT};
use axum::middleware::{Next, from_fn};
use futures::{Stream, StreamExt};
use geminga_proto::{Error, ErrorKind, Result, transport};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;
use tonic::service::Routes;
use tonic::transport::Server;

use super::request_limit;
use crate::auth::{Authenticator, Caller, allow_renewal};
use crate::broker::Broker;
use crate::frontend::listen::{Accepted, Credentials, Framing, NODE_AGENT, Remote, metered};
use crate::quota::Account;

const HEALTH_PREFIX: &str = "/grpc.health.v1.Health/";
const SEGMENTS_PREFIX: &str = "/geminga.v1.Segments/";

pub async fn serve_clients(
    listener: mpsc::Receiver<Accepted>,
    routes: Routes,
    broker: Arc<Broker>,
) -> anyhow::Result<()> {
    let auth = broker.auth.clone();
    let framing = Framing::Grpc { max_message_bytes: request_limit(&broker) };
    let routes = gated(routes, move |request, remote| admit_client(auth.clone(), request, remote));
    // Outside the gate, where a call may wait for its password's turn or its issuer's keys.
    let routes = routes.layer(from_fn(move |request, next| metered(framing, request, next)));
    let connections = ReceiverStream::new(listener).map(Accepted::with_backlog);
    serve(transport::server_for_clients(), connections, routes).await
}

async fn admit_client(
    auth: Arc<Authenticator>,
    mut request: Request,
    remote: Remote,
) -> Result<Request> {
    let refuse = |error| auth.refuse(error, remote.source("grpc"), request.uri().path());
    refuse_pages(&request).and(remote.check_tls()).map_err(refuse)?;
    if request.uri().path().starts_with(HEALTH_PREFIX) {
        return Ok(request);
    }
    let agent = request.headers().get(USER_AGENT).map_or(&[][..], |it| it.as_bytes());
    let caller =
        identify(&auth, authorization(request.headers()), &remote, agent, request.uri().path())
            .await;
    if caller.as_ref().is_ok_and(|it| it.source.is_none()) {
        remote.count_as_node();
    }
    remote.check()?;
    let is_sdk = request.uri().path().starts_with(SEGMENTS_PREFIX);
    let caller = if is_sdk { caller.map_err(allow_renewal) } else { caller }?;
    remote.welcome();
    request.extensions_mut().insert(caller);
    Ok(request)
}

/// Another node has no source, whoever it acts for.
pub async fn identify(
    auth: &Authenticator,
    header: Option<&[u8]>,
    remote: &Remote,
    agent: &[u8],
    wanted: &str,
) -> Result<Caller> {
    match auth.identify_by_header(header, remote.address.ip(), remote.certified_role.as_ref()).await
    {
        Ok(caller) if caller.is_trusted && agent.starts_with(NODE_AGENT.as_bytes()) => Ok(caller),
        identified => auth.admit(identified, remote.source("grpc"), wanted),
    }
}

pub async fn serve_peers(
    listener: mpsc::Receiver<Accepted>,
    routes: Routes,
    credentials: Arc<Credentials>,
) -> anyhow::Result<()> {
    let routes = gated(routes, move |request, remote| {
        let header = authorization(request.headers());
        let admitted = refuse_pages(&request)
            .and(remote.check())
            .and_then(|()| credentials.admit_peer(header));
        std::future::ready(admitted.inspect(|()| remote.welcome()).map(|()| request))
    });
    serve(transport::server(), ReceiverStream::new(listener), routes).await
}

fn authorization(headers: &HeaderMap) -> Option<&[u8]> {
    headers.get(AUTHORIZATION).map(|value| value.as_bytes())
}

/// Over TLS, any web page could otherwise post a call from its visitor's browser.
fn refuse_pages(request: &Request) -> Result<()> {
    match request.headers().contains_key(ORIGIN) {
        true => Err(Error::new(ErrorKind::PermissionDenied, "web pages may not use gRPC")),
        false => Ok(()),
    }
}

fn gated<F: Future<Output = Result<Request>> + Send + 'static>(
    routes: Routes,
    admit: impl Fn(Request, Remote) -> F + Clone + Send + Sync + 'static,
) -> Router {
    let gate = move |request: Request, next: Next| {
        let remote = Remote::of(&request).clone();
        let admission = admit(request, remote);
        async move {
            match admission.await {
                Ok(request) => next.run(request).await,
                Err(error) => Status::from(error).into_http(),
            }
        }
    };
    routes.into_axum_router().layer(from_fn(gate))
}

async fn serve(
    mut server: Server,
    connections: impl Stream<Item = Accepted>,
    routes: Router,
) -> anyhow::Result<()> {
    let incoming = connections.map(Ok::<_, std::io::Error>);
    Ok(server.add_routes(routes.into()).serve_with_incoming(incoming).await?)
}

pub fn caller_of<T>(request: &tonic::Request<T>) -> Result<Caller> {
    request
        .extensions()
        .get()
        .cloned()
        .ok_or_else(|| Error::internal("the call has passed no gate"))
}

pub fn remote_of<T>(request: &tonic::Request<T>) -> &Remote {
    request.extensions().get().expect("every connection has one")
}

pub fn account_of<T>(request: &tonic::Request<T>) -> Account {
    remote_of(request).account.clone()
}
