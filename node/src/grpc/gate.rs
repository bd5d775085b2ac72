//! Serves gRPC, letting no call reach its service before the caller is known.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::header::AUTHORIZATION;
use axum::middleware::{Next, from_fn};
use futures::StreamExt;
use geminga_proto::{Error, Result, transport};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;
use tonic::service::Routes;

use crate::auth::{Authenticator, Caller, allow_renewal};
use crate::listen::{Accepted, Credentials, Remote};

const HEALTH_PREFIX: &str = "/grpc.health.v1.Health/";
const SEGMENTS_PREFIX: &str = "/geminga.v1.Segments/";

pub async fn serve_clients(
    listener: mpsc::Receiver<Accepted>,
    routes: Routes,
    auth: Arc<Authenticator>,
) -> anyhow::Result<()> {
    serve(listener, routes, move |request, remote| {
        if !request.uri().path().starts_with(HEALTH_PREFIX) {
            let caller =
                auth.identify_by_header(authorization(request), remote.certified_role.as_ref());
            let is_sdk = request.uri().path().starts_with(SEGMENTS_PREFIX);
            let caller = if is_sdk { caller.map_err(allow_renewal) } else { caller }?;
            remote.welcome();
            request.extensions_mut().insert(caller);
        }
        Ok(())
    })
    .await
}

pub async fn serve_peers(
    listener: mpsc::Receiver<Accepted>,
    routes: Routes,
    credentials: Arc<Credentials>,
) -> anyhow::Result<()> {
    serve(listener, routes, move |request, remote| {
        credentials.admit_peer(authorization(request)).map(|()| remote.welcome())
    })
    .await
}

fn authorization(request: &Request) -> Option<&[u8]> {
    request.headers().get(AUTHORIZATION).map(|value| value.as_bytes())
}

async fn serve(
    listener: mpsc::Receiver<Accepted>,
    routes: Routes,
    admit: impl Fn(&mut Request, &Remote) -> Result<()> + Clone + Send + Sync + 'static,
) -> anyhow::Result<()> {
    let gate = move |mut request: Request, next: Next| {
        let remote =
            request.extensions().get::<Remote>().cloned().expect("every connection has one");
        let admitted = remote.refusal.clone().map_or_else(|| admit(&mut request, &remote), Err);
        async move {
            match admitted {
                Ok(()) => next.run(request).await,
                Err(error) => Status::from(error).into_http(),
            }
        }
    };
    let routes = Routes::from(routes.into_axum_router().layer(from_fn(gate)));
    let incoming = ReceiverStream::new(listener).map(Ok::<_, std::io::Error>);
    Ok(transport::server().add_routes(routes).serve_with_incoming(incoming).await?)
}

pub fn caller_of<T>(request: &tonic::Request<T>) -> Result<Caller> {
    request
        .extensions()
        .get()
        .cloned()
        .ok_or_else(|| Error::internal("the call has passed no gate"))
}
