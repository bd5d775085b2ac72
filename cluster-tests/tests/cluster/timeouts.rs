//! The SDK against a server that keeps its connection alive, but never answers one call.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use geminga_client::{Client, ErrorKind, SubscriptionType};
use geminga_cluster_tests::in_time;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::HeaderValue;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpListener;

/// In gRPC's framing. It is the default of whatever type the caller expects.
const EMPTY_MESSAGE: &[u8] = &[0; 5];

/// A client of a server that ignores `method`, and how often that has been called.
async fn ignored_at(method: &'static str) -> (Client, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = calls.clone();
    let answer = move |request: Request<Incoming>| {
        let is_ignored = request.uri().path().ends_with(method);
        counted.fetch_add(usize::from(is_ignored), Ordering::Relaxed);
        async move {
            if is_ignored {
                std::future::pending::<()>().await;
            }
            // A response that comes before the request's end would reset the stream.
            _ = request.into_body().collect().await;
            let mut trailers = HeaderMap::new();
            trailers.insert("grpc-status", HeaderValue::from_static("0"));
            let trailers = std::future::ready(Some(Ok::<_, Infallible>(trailers)));
            let body = Full::new(Bytes::from_static(EMPTY_MESSAGE)).with_trailers(trailers);
            Ok::<_, Infallible>(Response::new(body))
        }
    };
    tokio::spawn(async move {
        let (socket, _) = listener.accept().await.unwrap();
        let server = http2::Builder::new(TokioExecutor::new());
        _ = server.serve_connection(TokioIo::new(socket), service_fn(answer)).await;
    });
    let builder = Client::builder(&address).operation_timeout(Duration::from_secs(1));
    (builder.connect().await.unwrap(), calls)
}

#[tokio::test]
async fn a_skip_that_gets_no_answer_times_out_and_is_not_repeated() {
    let skip = async |method: &'static str, cause: &str| {
        let (client, calls) = ignored_at(method).await;
        let admin = client.admin();
        let error = in_time("the skip", admin.skip("t", "s", Some(1))).await.unwrap_err();
        assert_eq!((error.kind(), calls.load(Ordering::Relaxed)), (ErrorKind::Timeout, 1));
        assert!(error.to_string().contains(cause), "{error}");
    };
    tokio::join!(skip("/GetTopic", "no answer"), skip("/SkipMessages", "was not confirmed"));
}

#[tokio::test]
async fn a_stream_consumer_closes_though_its_goodbye_gets_no_answer() {
    let (client, calls) = ignored_at("/LeaveGroup").await;
    let builder = client.consumer("t", "s").subscription_type(SubscriptionType::Stream);
    let consumer = builder.subscribe().await.unwrap();
    in_time("the close", consumer.close()).await.unwrap();
    assert_eq!(calls.load(Ordering::Relaxed), 1);
}
