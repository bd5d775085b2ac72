//! Pulsar's forms of a message id, and the routes that find one.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Path;
use geminga_client::Place;
use geminga_proto::{MessageId, Position, Result, v1};
use geminga_raft::FeatureLevel;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Node;
use super::numbers::Int;
use super::parameters::Number;
use super::reply::{Refusal, Reply};
use super::topics::{TopicPath, only_segment};
use crate::admin::Admin;
use crate::model::SegmentKey;

pub fn routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new().routes(routes!(last_message_id)).routes(routes!(message_id_at))
}

/// -1 is none, and for both of the first two, "earliest".
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct EntryId {
    ledger_id: i64,
    entry_id: i64,
    partition_index: i64,
    batch_index: i64,
    batch_size: u32,
}

impl EntryId {
    pub fn of(id: Option<v1::MessageId>, segment: &SegmentKey) -> Self {
        let in_batch = id.filter(|id| id.batch_size > 1);
        Self {
            ledger_id: id.map_or(-1, |id| id.ledger as i64),
            entry_id: id.map_or(-1, |id| id.entry as i64),
            partition_index: segment.partition().map_or(-1, i64::from),
            batch_index: in_batch.map_or(-1, |id| id.batch_index.into()),
            batch_size: in_batch.map_or(0, |id| id.batch_size),
        }
    }
}

/// Where a cursor is to be.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CursorData {
    ledger_id: Int,
    entry_id: Int,
    partition_index: Option<Int>,
    batch_index: Option<Int>,
    /// After that message, rather than at it.
    #[serde(default, alias = "isExcluded")]
    pub excluded: bool,
    /// For a new subscription.
    pub properties: Option<BTreeMap<String, String>>,
}

impl CursorData {
    pub fn place(&self, admin: &Admin, topic: &TopicPath) -> Result<Place> {
        let index = |index: Option<Int>| index.and_then(|it| u32::try_from(it.0).ok());
        let segment = topic.parse()?.partition().or(index(self.partition_index)).unwrap_or(0);
        let ledger = match self.ledger_id.0 {
            ..0 => return Ok(Place::Earliest),
            i64::MAX => return Ok(Place::Latest),
            ledger => ledger as u64,
        };
        let (entry, batch_index) = match (u64::try_from(self.entry_id.0), index(self.batch_index)) {
            (Err(_), _) => (0, 0),
            // An older owner takes no index without the batch's size, so it gets the whole batch.
            (Ok(entry), Some(_)) if !admin.broker.metadata.has_level(FeatureLevel::V2) => {
                (entry, 0)
            }
            (Ok(entry), Some(index)) => (entry, index.saturating_add(self.excluded.into())),
            (Ok(entry), None) => (entry + u64::from(self.excluded), 0),
        };
        // Its owner looks the batch's size up.
        Ok(Place::Id(MessageId::new(segment.into(), Position { ledger, entry }, batch_index, 0)))
    }
}

async fn last_id(admin: &Admin, path: &TopicPath) -> Result<Option<v1::MessageId>, Refusal> {
    let request = v1::LastMessageIdsRequest { topic: path.name(), ..Default::default() };
    Ok(admin.get_last_message_ids(request).await?.ids.pop())
}

#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/lastMessageId", params(TopicPath), responses((status = 200, body = EntryId), (status = 404), (status = 405)))]
async fn last_message_id(admin: Admin, Path(path): Path<TopicPath>) -> Reply<EntryId> {
    let segment = only_segment(&admin, &path).await?;
    Ok(Json(EntryId::of(last_id(&admin, &path).await?, &segment)))
}

/// The first entry published at or after that time, in milliseconds since the Unix epoch. If there
/// is none, the place after the last.
#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/messageid/{number}", params(TopicPath, Number), responses((status = 200, body = EntryId), (status = 404), (status = 405)))]
async fn message_id_at(
    admin: Admin,
    Path(path): Path<TopicPath>,
    Path(time): Path<Number>,
) -> Reply<EntryId> {
    let segment = only_segment(&admin, &path).await?;
    // Asked first, so that a message which comes meanwhile is not passed.
    let after_last =
        last_id(&admin, &path).await?.map(|id| v1::MessageId { entry: id.entry + 1, ..id });
    let request = v1::FindMessageIdsRequest { topic: path.name(), publish_time: time.number };
    let found = admin.find_message_ids(request).await?.ids.pop().or(after_last);
    Ok(Json(EntryId::of(found.map(|id| v1::MessageId { batch_size: 1, ..id }), &segment)))
}
