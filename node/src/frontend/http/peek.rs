//! Routes that show a message without delivering it.

use std::fmt::Write;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{AppendHeaders, IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use geminga_proto::entry::Entry;
use geminga_proto::v1::PeekMessageRequest;
use geminga_proto::{Error, MessageId, TopicName};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::reply::Refusal;
use super::subscriptions::{Named, Number};
use super::topics::TopicPath;
use super::{Node, PIECE_BYTES};
use crate::admin::Admin;
use crate::frontend::listen::Remote;
use crate::model::time::rfc3339;
use crate::quota::{Account, Payer};

const MAX_PEEKED_BYTES: usize = 64 << 20;
/// Of a message's key and properties. As headers they can take six times as much.
const MAX_DESCRIPTION_BYTES: usize = 512 << 10;

type Headers = Vec<(&'static str, String)>;

pub fn routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new().routes(routes!(peek)).routes(routes!(examine))
}

/// The payload of the backlog's message at this position, from 1.
#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/subscription/{subscription}/position/{number}", params(TopicPath, Named, Number), responses((status = 200, content_type = "application/octet-stream"), (status = 404)))]
async fn peek(
    admin: Admin,
    Extension(remote): Extension<Remote>,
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
    show(admin, &remote.account, request).await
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
    Extension(remote): Extension<Remote>,
    Path(topic): Path<TopicPath>,
    Query(query): Query<Examined>,
) -> Result<Response, Refusal> {
    let request = PeekMessageRequest {
        topic: topic.name(),
        subscription: String::new(),
        position: query.message_position.unwrap_or(1),
        from_latest: query.initial_position != Some(End::Earliest),
    };
    show(admin, &remote.account, request).await
}

async fn show(
    admin: Admin,
    account: &Account,
    request: PeekMessageRequest,
) -> Result<Response, Refusal> {
    let (workers, payer) =
        (&admin.broker.workers, Payer::from(&request.topic.parse::<TopicName>()?));
    let peeked = admin.peek_message(request).await?;
    let (id, stored_bytes) = (MessageId::from(peeked.id.unwrap_or_default()), peeked.entry.len());
    let waiting = account.charge(stored_bytes);
    let entry = workers.run(&payer, 0, move || Entry::parse(peeked.entry)).await?;
    if entry.plain_size() > MAX_PEEKED_BYTES {
        let message = format!("the entry has over {MAX_PEEKED_BYTES} bytes once decompressed");
        return Err(Error::invalid(message).into());
    }
    let (held, needed) = (entry.plain_size().max(stored_bytes), entry.unpacking_bytes());
    let ((headers, payload), room) =
        workers.run_keeping_room(&payer, needed, move || unpack(&entry, id)).await?;
    drop(waiting);

    let mut rest = room.hand_over(payload, held, account);
    let kind = [
        (CONTENT_TYPE, "application/octet-stream".to_owned()),
        (CONTENT_LENGTH, rest.len().to_string()),
    ];
    let pieces = std::iter::from_fn(move || {
        (!rest.is_empty()).then(|| Ok::<_, Error>(rest.split_to(PIECE_BYTES.min(rest.len()))))
    });
    Ok((kind, AppendHeaders(headers), Body::from_stream(futures::stream::iter(pieces)))
        .into_response())
}

fn unpack(entry: &Entry, id: MessageId) -> Result<(Headers, Bytes), Error> {
    let mut wanted = entry
        .each_message()?
        .zip(0..)
        .filter(|(it, index)| it.is_err() || *index == id.batch_index);
    let message =
        wanted.next().ok_or_else(|| Error::corrupt(format!("{id} is not in its entry")))?.0?;
    if message.encoded_size() - message.payload.len() > MAX_DESCRIPTION_BYTES {
        return Err(Error::invalid(format!(
            "the message has over {MAX_DESCRIPTION_BYTES} bytes of key and properties; peek by gRPC"
        )));
    }
    let mut headers = vec![
        ("x-pulsar-message-id", id.position.to_string()),
        ("x-pulsar-batch-index", id.batch_index.to_string()),
        ("x-pulsar-publish-time", rfc3339(entry.publish_time())),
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
    Ok((headers, message.payload))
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
