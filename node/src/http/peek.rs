//! Routes that show a message without delivering it.

use std::fmt::Write;

use axum::extract::{Path, Query};
use axum::response::{AppendHeaders, IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use geminga_proto::entry::Entry;
use geminga_proto::v1::PeekMessageRequest;
use geminga_proto::{Error, MessageId};
use geminga_raft::blocking;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Node;
use super::reply::Refusal;
use super::subscriptions::{Named, Number};
use super::topics::TopicPath;
use crate::broker::Admin;
use crate::time::rfc3339;

const MAX_PEEKED_BYTES: usize = 64 << 20;

pub fn routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new().routes(routes!(peek)).routes(routes!(examine))
}

/// The payload of the backlog's message at this position, from 1.
#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/subscription/{subscription}/position/{number}", params(TopicPath, Named, Number), responses((status = 200, content_type = "application/octet-stream"), (status = 404)))]
async fn peek(
    admin: Admin,
    Path(topic): Path<TopicPath>,
    Path(Named { subscription }): Path<Named>,
    Path(at): Path<Number>,
) -> Result<Response, Refusal> {
    let request = PeekMessageRequest {
        topic: topic.name(),
        subscription,
        position: at.number,
        from_latest: false,
    };
    show(admin, request).await
}

#[derive(Deserialize, PartialEq, ToSchema)]
#[serde(rename_all = "lowercase")]
enum End {
    Earliest,
    Latest,
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
struct Examined {
    /// `latest` by default.
    #[param(inline)]
    initial_position: Option<End>,
    /// 1 by default.
    message_position: Option<u64>,
}

/// The payload of a message that is counted from one end of the topic.
#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/examinemessage", params(TopicPath, Examined), responses((status = 200, content_type = "application/octet-stream"), (status = 404)))]
async fn examine(
    admin: Admin,
    Path(topic): Path<TopicPath>,
    Query(query): Query<Examined>,
) -> Result<Response, Refusal> {
    let request = PeekMessageRequest {
        topic: topic.name(),
        subscription: String::new(),
        position: query.message_position.unwrap_or(1),
        from_latest: query.initial_position != Some(End::Earliest),
    };
    show(admin, request).await
}

async fn show(admin: Admin, request: PeekMessageRequest) -> Result<Response, Refusal> {
    let peeked = admin.peek_message(request).await?;
    let (id, entry) = (MessageId::from(peeked.id.unwrap_or_default()), Entry::parse(peeked.entry)?);
    if entry.plain_size() > MAX_PEEKED_BYTES {
        let message = format!("the entry has over {MAX_PEEKED_BYTES} bytes once decompressed");
        return Err(Error::invalid(message).into());
    }
    let publish_time = entry.publish_time();
    let message =
        blocking(move || entry.messages()).await?.into_iter().nth(id.batch_index as usize);
    let message = message.ok_or_else(|| Error::corrupt(format!("{id} is not in its entry")))?;
    let mut headers = vec![
        ("x-pulsar-message-id", id.position.to_string()),
        ("x-pulsar-batch-index", id.batch_index.to_string()),
        ("x-pulsar-publish-time", rfc3339(publish_time)),
        ("x-pulsar-property", ascii_json(&serde_json::json!(message.properties))),
        ("x-content-type-options", "nosniff".to_owned()),
    ];
    match message.key {
        Some(key) if key.iter().all(u8::is_ascii_graphic) => {
            headers.push(("x-pulsar-partition-key", String::from_utf8_lossy(&key).into()));
        }
        Some(key) => {
            headers.push(("x-pulsar-partition-key", BASE64_STANDARD.encode(key)));
            headers.push(("x-pulsar-partition-key-b64-encoded", "true".to_owned()));
        }
        None => {}
    }
    Ok((AppendHeaders(headers), message.payload).into_response())
}

/// JSON that a header can carry, whatever text it holds.
fn ascii_json(value: &serde_json::Value) -> String {
    value.to_string().encode_utf16().fold(String::new(), |mut text, unit| {
        match unit {
            0x20..0x7f => text.push(unit as u8 as char),
            _ => _ = write!(text, "\\u{unit:04x}"),
        }
        text
    })
}
