//! The Java admin client finds a message's properties only under a header of exactly this spelling,
//! and hyper writes names in lower case. It keeps another spelling only as a proxy would, from a
//! request that it has parsed. So it is given one such request, once.

use std::convert::Infallible;

use axum::http::Extensions;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::sync::{OnceCell, mpsc};

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nX-Pulsar-PROPERTY: -\r\n\r\n";

/// To be added to a response's.
pub async fn extensions() -> Extensions {
    static PARSED: OnceCell<Extensions> = OnceCell::const_new();
    PARSED.get_or_init(|| async { parse().await.unwrap_or_default() }).await.clone()
}

async fn parse() -> Option<Extensions> {
    let (mut near, far) = tokio::io::duplex(REQUEST.len());
    let (sender, mut parsed) = mpsc::channel(1);
    near.write_all(REQUEST).await.ok()?;
    let service = hyper::service::service_fn(move |request: hyper::Request<_>| {
        _ = sender.try_send(request.extensions().clone());
        std::future::pending::<Result<hyper::Response<String>, Infallible>>()
    });
    let mut server = http1::Builder::new();
    tokio::select! {
        extensions = parsed.recv() => extensions,
        _ = server.preserve_header_case(true).serve_connection(TokioIo::new(far), service) => None,
    }
}
