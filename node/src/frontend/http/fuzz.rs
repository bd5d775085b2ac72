//! What must hold of the parts of an HTTP request, whatever a client sends.

use axum::body::Body;
use axum::http::{Request, Uri};

use super::clusters::cluster_data;
pub use super::policies::fuzz as policies;
pub use super::websocket::fuzz as websocket;
use super::{origin, paths};
use crate::cluster::remote::{Described, Hosts};
use crate::settings::Settings;

/// A cluster that needs TLS is never called without, and its hosts mean the same when they are written
/// out. Nothing that it names is opened.
pub fn cluster(input: &[u8]) {
    let Ok(body) = serde_json::from_slice(input) else { return };
    let Ok(data) = cluster_data(body) else { return };
    let Ok(described) = Described::new(&data) else { return };
    let mut called = described.admin.iter().chain(&described.grpc);
    assert!(
        called
            .all(|it| !it.addresses.is_empty() && (it.has_tls || !data.broker_client_tls_enabled))
    );
    if let Some(hosts) = described.pulsar {
        let scheme = if hosts.has_tls { "pulsar+ssl" } else { "pulsar" };
        let written = format!("{scheme}://{}", hosts.addresses.join(","));
        assert_eq!(Hosts::of_pulsar(&written), Ok(hosts));
    }
}

pub fn cluster_seeds() -> Vec<Vec<u8>> {
    [
        r#"{"serviceUrl":"http://a,b:81/","brokerServiceUrl":"pulsar://a,[::1]:1","grpcUrl":"a:1",
            "authenticationPlugin":"a.AuthenticationToken","authenticationParameters":"token:t"}"#,
        r#"{"serviceUrlTls":"https://a","brokerClientTlsEnabled":true,"listenerName":null,
            "authenticationPlugin":"AuthenticationBasic","authenticationParameters":"{\"userId\":\"u\",\"password\":\"p\"}"}"#,
        r#"{"grpcUrl":"a:1","authenticationPlugin":"AuthenticationOAuth2","authenticationParameters":
            "{\"issuerUrl\":\"https://id.example\",\"privateKey\":\"data:;base64,eyJjbGllbnRfaWQiOiJhIiwiY2xpZW50X3NlY3JldCI6ImIifQ\"}"}"#,
    ]
    .map(Vec::from)
    .into()
}

/// As a host or an origin, it lets no other site's page in. As a path, it keeps its parts and its query.
pub fn address(input: &[u8]) {
    let settings = Settings::default();
    let passes = |host: &[u8], page: &[u8]| {
        let request = Request::builder().header("host", host).header("origin", page);
        let request = request.body(Body::empty());
        request.is_ok_and(|it| origin::check(&it, &settings, &settings.security, "node").is_ok())
    };
    assert!(!passes(input, b"http://elsewhere.example"));
    if passes(b"localhost:8080", input) {
        assert!(String::from_utf8_lossy(input).to_lowercase().contains("://localhost:8080"));
    }
    if let Ok(uri) = Uri::try_from(input)
        && let Some(rewritten) = paths::with_spaces_in_topic(&uri)
    {
        assert_eq!(rewritten.path().replace("%20", "+"), uri.path().replace("%20", "+"));
        assert_eq!(rewritten.query(), uri.query());
    }
}

pub fn address_seeds() -> Vec<Vec<u8>> {
    [
        "elsewhere.example",
        "http://localhost:8080",
        "/admin/v2/persistent/a/b/t+u/subscription/s+t?force=true",
        "/ws/v2/consumer/persistent/a/b/t+u/s+t",
    ]
    .map(Vec::from)
    .into()
}
