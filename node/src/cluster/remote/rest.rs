//! Calls to another cluster's admin API, whether that is Pulsar's or Geminga's.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use geminga_proto::transport::{Bearer, CONNECT_TIMEOUT};
use geminga_proto::{Error, ErrorKind, Result};
use geminga_raft::blocking;
use http_body_util::{BodyExt, Limited};
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, LOCATION};
use hyper::{Method, Request, StatusCode};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use super::{Hosts, Remote};

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 32 << 20;
/// Pulsar sends a call on to the broker that owns its topic.
const MAX_REDIRECTS: usize = 5;
const CALLS_AT_ONCE: usize = 16;
const SHOWN_REASON_CHARS: usize = 300;

/// Escapes a name for use as one part of a path.
pub fn encoded(name: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(name, ESCAPED).to_string()
}

pub struct Rest {
    client: Client<HttpsConnector<HttpConnector>, String>,
    pub hosts: Hosts,
    bearer: Bearer,
    /// The index of the host that last answered, which is tried first.
    current: AtomicUsize,
    turns: Semaphore,
}

impl Rest {
    pub fn new(remote: &Remote) -> Result<Self> {
        let hosts = remote
            .described
            .admin
            .clone()
            .ok_or_else(|| Error::invalid("the cluster has no serviceUrl"))?;
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let connector =
            HttpsConnectorBuilder::new().with_tls_config(Arc::unwrap_or_clone(remote.tls()?));
        // This way no redirect can take the credentials out of TLS.
        let connector =
            if hosts.has_tls { connector.https_only() } else { connector.https_or_http() };
        let client = Client::builder(TokioExecutor::new())
            .build(connector.enable_http1().wrap_connector(tcp));
        Ok(Self {
            client,
            hosts,
            bearer: remote.bearer.clone(),
            current: AtomicUsize::new(0),
            turns: Semaphore::new(CALLS_AT_ONCE),
        })
    }

    /// `path` follows `/admin/v2/`. An empty answer is `null`.
    pub async fn get<T: DeserializeOwned + Send + 'static>(&self, path: &str) -> Result<T> {
        let body = self.call(Method::GET, path).await?;
        let parsed =
            blocking(move || serde_json::from_slice(if body.is_empty() { b"null" } else { &body }))
                .await;
        parsed.map_err(|error| {
            Error::unavailable(format!("GET {path}: the answer is not what was expected: {error}"))
        })
    }

    /// The same, but `Null` if there is no such thing, or no such route.
    pub async fn find(&self, path: &str) -> Result<serde_json::Value> {
        match self.get(path).await {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Unsupported) => {
                Ok(Default::default())
            }
            outcome => outcome,
        }
    }

    /// Tries each host in turn, for as long as the error is one that may pass.
    pub async fn call(&self, method: Method, path: &str) -> Result<Bytes> {
        let _turn = self.turns.acquire().await;
        let addresses = &self.hosts.addresses;
        let scheme = if self.hosts.has_tls { "https" } else { "http" };
        let first = self.current.load(Ordering::Relaxed);
        let mut outcome = Err(Error::internal("a URL has no host"));
        for index in (first..first + addresses.len()).map(|it| it % addresses.len()) {
            let url = format!("{scheme}://{}/admin/v2/{path}", addresses[index]);
            let late = |_| Err(Error::unavailable(format!("no answer within {CALL_TIMEOUT:?}")));
            let answer =
                tokio::time::timeout(CALL_TIMEOUT, self.follow(&method, url.clone())).await;
            outcome = answer
                .unwrap_or_else(late)
                .map_err(|error| error.context(format_args!("{method} {url}")));
            if !outcome.as_ref().is_err_and(Error::is_retryable) {
                self.current.store(index, Ordering::Relaxed);
                break;
            }
        }
        outcome
    }

    async fn follow(&self, method: &Method, mut url: String) -> Result<Bytes> {
        for _ in 0..=MAX_REDIRECTS {
            let mut request =
                Request::builder().method(method).uri(&url).header(ACCEPT, "application/json");
            if let Some(value) = self.bearer.header() {
                request = request.header(AUTHORIZATION, value);
            }
            let request = request.header(CONTENT_TYPE, "application/json").body(String::new());
            let request =
                request.map_err(|_| Error::invalid("the URL or the credentials cannot be sent"))?;
            let response =
                self.client.request(request).await.map_err(|it| Error::from_transport(&it))?;
            let (status, location) = (response.status(), response.headers().get(LOCATION).cloned());
            let body = Limited::new(response.into_body(), MAX_ANSWER_BYTES).collect().await;
            let body = body.map_err(|it| Error::from_transport(&*it))?.to_bytes();
            match location.as_ref().and_then(|it| it.to_str().ok()) {
                Some(next) if status == StatusCode::TEMPORARY_REDIRECT => url = next.to_owned(),
                _ if status.is_success() => return Ok(body),
                _ => return Err(refusal(status, &body)),
            }
        }
        Err(Error::unavailable("it was redirected too often"))
    }
}

fn refusal(status: StatusCode, body: &[u8]) -> Error {
    let kind = match status {
        StatusCode::UNAUTHORIZED => ErrorKind::Unauthenticated,
        StatusCode::FORBIDDEN => ErrorKind::PermissionDenied,
        StatusCode::NOT_FOUND => ErrorKind::NotFound,
        StatusCode::METHOD_NOT_ALLOWED | StatusCode::NOT_IMPLEMENTED => ErrorKind::Unsupported,
        _ if status.is_client_error() => ErrorKind::InvalidArgument,
        _ => ErrorKind::Unavailable,
    };
    let json: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    let reason = json["reason"].as_str().unwrap_or_default().trim();
    Error::new(kind, format!("{status} {reason:.SHOWN_REASON_CHARS$}").trim_end())
}
