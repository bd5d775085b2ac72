//! The console's files, which anybody may fetch.

use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{IntoResponse, Response};

/// Nothing comes from elsewhere, no string becomes markup, and no other page may frame it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

macro_rules! embed {
    ($($name:literal)*) => {
        &[$((concat!("/console/", $name), include_str!(concat!("../../../console/", $name)))),*]
    };
}

const INDEX: &str = include_str!("../../../console/index.html");
const FILES: &[(&str, &str)] = embed! {
    "api.js" "audit.js" "backups.js" "chart.js" "cluster.js" "confirm.js" "dag.js" "dom.js" "format.js" "history.js"
    "icon.svg" "lag.js" "limits.js" "main.js" "peek.js" "poll.js" "replication.js" "style.css"
    "subscriptions.js" "topic.js" "topics.js" "transactions.js"
};

pub fn file(path: &str) -> Option<Response> {
    let text = if path == "/" { INDEX } else { FILES.iter().find(|(name, _)| *name == path)?.1 };
    let kind = match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    let headers = [
        (CONTENT_TYPE, kind),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-cache"),
    ];
    Some((headers, text).into_response())
}
