//! Routes that show a message without delivering it.

use axum::Extension;
use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{AppendHeaders, IntoResponse, Response};
use bytes::Bytes;
use geminga_proto::entry::Entry;
use geminga_proto::v1::{self, PeekMessageRequest, PeekedMessage};
use geminga_proto::{Error, MessageId};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::message_headers::{Headers, of_entry, of_message};
use super::parameters::Number;
use super::reply::Refusal;
use super::subscriptions::Named;
use super::topics::{TopicPath, only_segment};
use super::{Node, PIECE_BYTES, header_case};
use crate::admin::Admin;
use crate::frontend::listen::Remote;
use crate::quota::{Account, Payer};
use crate::segment::no_such_subscription;

const MAX_PEEKED_BYTES: usize = 64 << 20;

type Unpack = fn(&Entry, MessageId) -> Result<(Headers, Bytes), Error>;

pub fn routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new().routes(routes!(peek)).routes(routes!(examine)).routes(routes!(get_entry))
}

/// The payload of the backlog's message at this position, from 1. Where Pulsar would create the
/// subscription, it is of the backlog that a new one would have.
#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/subscription/{subscription}/position/{number}", params(TopicPath, Named, Number), responses((status = 200, content_type = "application/octet-stream"), (status = 404)))]
async fn peek(
    admin: Admin,
    Extension(remote): Extension<Remote>,
    Path(topic): Path<TopicPath>,
    Path(Named { subscription }): Path<Named>,
    Path(at): Path<Number>,
) -> Result<Response, Refusal> {
    let found = admin.topic_of_subscription(&topic.name(), &subscription).await?;
    let mut request = PeekMessageRequest {
        topic: topic.name(),
        subscription,
        position: at.number,
        from_latest: false,
    };
    let mut peeked = admin.peek_message(request.clone()).await;
    if peeked.as_ref().is_err_and(|error| *error == no_such_subscription(&request.subscription))
        && admin.broker.policies_of(&found)?.auto_create_subscriptions()
    {
        request.subscription.clear();
        peeked = admin.peek_message(request).await;
    }
    show(&admin, &remote.account, &topic, peeked?, of_message).await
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
    show(&admin, &remote.account, &topic, admin.peek_message(request).await?, of_message).await
}

#[derive(Deserialize, IntoParams)]
struct At {
    ledger: u64,
    entry: u64,
}

/// The payload of a whole entry, acked or not.
#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/ledger/{ledger}/entry/{entry}", params(TopicPath, At), responses((status = 200, content_type = "application/octet-stream"), (status = 404), (status = 405)))]
async fn get_entry(
    admin: Admin,
    Extension(remote): Extension<Remote>,
    Path(topic): Path<TopicPath>,
    Path(At { ledger, entry }): Path<At>,
) -> Result<Response, Refusal> {
    let segment = only_segment(&admin, &topic).await?.id;
    let id = Some(v1::MessageId { segment, ledger, entry, ..Default::default() });
    let found = admin.get_message(v1::MessageRequest { topic: topic.name(), id }).await?;
    show(&admin, &remote.account, &topic, found, of_entry).await
}

async fn show(
    admin: &Admin,
    account: &Account,
    topic: &TopicPath,
    peeked: PeekedMessage,
    unpack: Unpack,
) -> Result<Response, Refusal> {
    let workers = &admin.broker.workers;
    let payer = Payer::from(&topic.parse()?);
    let id = MessageId::from(peeked.id.unwrap_or_default());
    let stored_bytes = peeked.entry.len();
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
    Ok((
        header_case::extensions().await,
        kind,
        AppendHeaders(headers),
        Body::from_stream(futures::stream::iter(pieces)),
    )
        .into_response())
}
