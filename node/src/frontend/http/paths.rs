//! Names in paths, which Pulsar's clients encode as a form would: with `+` for a space.

use axum::http::Uri;
use percent_encoding::percent_decode_str;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::websocket;

/// Each is followed by a tenant, a namespace and a topic.
const BEFORE_TOPICS: [&str; 10] = [
    "/admin/v2/persistent/",
    "/admin/v2/non-persistent/",
    "/admin/v2/schemas/",
    "/admin/v2/scalable/",
    "/admin/v3/transactions/transactionBufferStats/",
    "/admin/v3/transactions/transactionInBufferStats/",
    "/admin/v3/transactions/pendingAckStats/",
    "/admin/v3/transactions/transactionInPendingAckStats/",
    "/lookup/v2/topic/persistent/",
    "/lookup/v2/topic/non-persistent/",
];

/// The same, with any `+` in a topic's name written as the router's own decoding needs it.
pub fn with_spaces_in_topic(uri: &Uri) -> Option<Uri> {
    let path = Some(uri.path()).filter(|it| it.contains('+'))?;
    let path = if path.starts_with(websocket::PREFIX) {
        // Its subscription's name is encoded in the same way.
        path.replace('+', "%20")
    } else {
        let (start, rest) =
            BEFORE_TOPICS.iter().find_map(|it| Some((it, path.strip_prefix(it)?)))?;
        let mut parts = Vec::from_iter(rest.split('/'));
        let topic = parts.get(2)?.replace('+', "%20");
        parts[2] = &topic;
        format!("{start}{}", parts.join("/"))
    };
    let query = uri.query().map(|it| format!("?{it}")).unwrap_or_default();
    let mut rewritten = uri.clone().into_parts();
    rewritten.path_and_query = format!("{path}{query}").parse().ok();
    Uri::from_parts(rewritten).ok()
}

/// For a name that is still encoded after the router's decoding.
pub fn form_decoded<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    let text = String::deserialize(input)?.replace('+', " ");
    percent_decode_str(&text).decode_utf8().map(Into::into).map_err(D::Error::custom)
}
