//! Serves gRPC, letting no call reach its service before the caller is known.

use std::sync::Arc;

use axum::extract::Request;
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
use crate::auth::{Caller, allow_renewal};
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
    let (auth, framing) =
        (broker.auth.clone(), Framing::Grpc { max_message_bytes: request_limit(&broker) });
    let routes = routes
        .into_axum_router()
        .layer(from_fn(move |request, next| metered(framing, request, next)));
    let connections = ReceiverStream::new(listener).map(Accepted::with_backlog);
    serve(transport::server_for_clients(), connections, routes.into(), move |request, remote| {
        remote.check_tls()?;
        if request.uri().path().starts_with(HEALTH_PREFIX) {
            return Ok(());
        }
        let caller =
            auth.identify_by_header(authorization(request), remote.certified_role.as_ref());
        let agent = request.headers().get(USER_AGENT);
        if caller.as_ref().is_ok_and(|it| it.is_trusted)
            && agent.is_some_and(|it| it.as_bytes().starts_with(NODE_AGENT.as_bytes()))
        {
            remote.count_as_node();
        }
        remote.check()?;
        let is_sdk = request.uri().path().starts_with(SEGMENTS_PREFIX);
        let caller = if is_sdk { caller.map_err(allow_renewal) } else { caller }?;
        remote.welcome();
        request.extensions_mut().insert(caller);
        Ok(())
    })
    .await
}

pub async fn serve_peers(
    listener: mpsc::Receiver<Accepted>,
    routes: Routes,
    credentials: Arc<Credentials>,
) -> anyhow::Result<()> {
    serve(transport::server(), ReceiverStream::new(listener), routes, move |request, remote| {
        remote.check()?;
        credentials.admit_peer(authorization(request)).map(|()| remote.welcome())
    })
    .await
}

fn authorization(request: &Request) -> Option<&[u8]> {
    request.headers().get(AUTHORIZATION).map(|value| value.as_bytes())
}

async fn serve(
    mut server: Server,
    connections: impl Stream<Item = Accepted>,
    routes: Routes,
    admit: impl Fn(&mut Request, &Remote) -> Result<()> + Clone + Send + Sync + 'static,
) -> anyhow::Result<()> {
    let gate = move |mut request: Request, next: Next| {
        let remote = Remote::of(&request).clone();
        // Over TLS, any web page could otherwise post a call from its visitor's browser.
        let is_page = request.headers().contains_key(ORIGIN);
        let refusal =
            is_page.then(|| Error::new(ErrorKind::PermissionDenied, "web pages may not use gRPC"));
        let admitted = refusal.map_or_else(|| admit(&mut request, &remote), Err);
        async move {
            match admitted {
                Ok(()) => next.run(request).await,
                Err(error) => Status::from(error).into_http(),
            }
        }
    };
    let routes = Routes::from(routes.into_axum_router().layer(from_fn(gate)));
    let incoming = connections.map(Ok::<_, std::io::Error>);
    Ok(server.add_routes(routes).serve_with_incoming(incoming).await?)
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
