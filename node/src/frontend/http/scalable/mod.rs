//! Routes for scalable topics.

mod policies;
mod stats;
mod subscriptions;

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use geminga_proto::buckets::Buckets;
use geminga_proto::v1::scalable_layout::Origin;
use geminga_proto::v1::{self, ScalableLayout, SegmentInfo};
use geminga_proto::{Error, ErrorKind, Namespace, Result, TopicName};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Node;
use super::parameters::Force;
use super::policies::AutoScalePolicy;
use super::reply::{Body, Done, Refusal, Reply, done};
use crate::admin::Admin;
use crate::broker::Need;

pub fn routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new()
        .routes(routes!(list_scalable))
        .routes(routes!(get_layout, create_scalable, delete_scalable))
        .routes(routes!(split))
        .routes(routes!(merge))
        .routes(routes!(rebucket))
        .routes(routes!(migrate))
        .merge(policies::routes())
        .merge(stats::routes())
        .merge(subscriptions::routes())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct Named {
    tenant: String,
    namespace: String,
    topic: String,
}

impl Named {
    fn name(&self) -> String {
        format!("topic://{}/{}/{}", self.tenant, self.namespace, self.topic)
    }

    async fn layout(&self, admin: &Admin) -> Result<ScalableLayout> {
        admin.get_scalable_layout(v1::TopicRequest { topic: self.name() }).await
    }
}

#[derive(Serialize, ToSchema)]
struct HashRange {
    start: u32,
    end: u32,
}

/// -1 stands for "not yet".
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ScalableSegment {
    segment_id: u64,
    hash_range: HashRange,
    /// ACTIVE or SEALED.
    state: &'static str,
    parent_ids: Vec<u64>,
    child_ids: Vec<u64>,
    created_at_epoch: u64,
    sealed_at_epoch: i64,
    created_at_ms: u64,
    sealed_at_ms: i64,
    legacy_topic_name: Option<String>,
    /// Where each bucket but the first starts.
    entry_bucket_splits: Vec<u16>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ScalableMetadata {
    epoch: u64,
    next_segment_id: u64,
    properties: BTreeMap<String, String>,
    segments: BTreeMap<u64, ScalableSegment>,
    migrated_from: Option<Origin>,
    auto_scale_policy: Option<AutoScalePolicy>,
}

impl From<ScalableLayout> for ScalableMetadata {
    fn from(layout: ScalableLayout) -> Self {
        let ids_where = |test: &dyn Fn(&SegmentInfo) -> bool| {
            layout.segments.iter().filter(|it| test(it)).map(|it| it.id).collect()
        };
        let legacy_name = |id: u64| {
            let origin = layout
                .migrated_from
                .as_ref()
                .filter(|origin| id < origin.partitions.max(1).into())?;
            Some(
                origin
                    .topic
                    .parse::<TopicName>()
                    .ok()?
                    .with_partition((origin.partitions > 0).then_some(id as u32))
                    .to_string(),
            )
        };
        let describe = |segment: &SegmentInfo| ScalableSegment {
            segment_id: segment.id,
            hash_range: HashRange { start: segment.first_slot, end: segment.last_slot },
            state: if segment.is_active() { "ACTIVE" } else { "SEALED" },
            parent_ids: ids_where(&|other| other.is_parent_of(segment)),
            child_ids: ids_where(&|other| segment.is_parent_of(other)),
            created_at_epoch: segment.created_epoch,
            sealed_at_epoch: segment.sealed_epoch.map_or(-1, |epoch| epoch as i64),
            created_at_ms: segment.creation_time,
            sealed_at_ms: segment.seal_time.map_or(-1, |time| time as i64),
            legacy_topic_name: legacy_name(segment.id),
            entry_bucket_splits: Buckets::of(segment)
                .iter()
                .skip(1)
                .map(|it| *it.start())
                .collect(),
        };
        let segments =
            layout.segments.iter().map(|segment| (segment.id, describe(segment))).collect();
        let ScalableLayout { epoch, next_segment_id, properties, migrated_from, .. } = layout;
        Self {
            epoch,
            next_segment_id,
            properties,
            segments,
            migrated_from,
            auto_scale_policy: None,
        }
    }
}

fn changed(outcome: Result<ScalableLayout>) -> Done {
    done(outcome.map(|_| v1::Empty {}))
}

/// With `property=NAME=VALUE`, which may repeat, only those that have all of them.
#[utoipa::path(get, path = "/scalable/{tenant}/{namespace}", responses((status = 200, body = Vec<String>), (status = 404), (status = 412)))]
async fn list_scalable(
    admin: Admin,
    Path((tenant, namespace)): Path<(String, String)>,
    Query(query): Query<Vec<(String, String)>>,
) -> Reply<Vec<String>> {
    let namespace: Namespace = format!("{tenant}/{namespace}").parse()?;
    admin.require(Need::List(namespace.clone())).await?;
    let pair = |(_, text): &(String, String)| match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.to_owned(), value.to_owned())),
        _ => Err(Error::invalid("a property to look for is written NAME=VALUE")),
    };
    let wanted = query.iter().filter(|it| it.0 == "property").map(pair).collect::<Result<_>>()?;
    Ok(Json(admin.broker.list_scalable(&namespace, wanted).await?))
}

#[utoipa::path(get, path = "/scalable/{tenant}/{namespace}/{topic}", params(Named), responses((status = 200, body = ScalableMetadata), (status = 404)))]
async fn get_layout(admin: Admin, Path(named): Path<Named>) -> Reply<ScalableMetadata> {
    let topic = admin.topic(&named.name()).await?;
    let auto_scale_policy = topic.record.policies.and_then(|it| AutoScalePolicy::of(&it));
    Ok(Json(ScalableMetadata { auto_scale_policy, ..topic.layout()?.clone().into() }))
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
struct Initial {
    /// 1 by default.
    num_initial_segments: Option<i64>,
}

/// The body, if any, has the topic's properties.
#[utoipa::path(put, path = "/scalable/{tenant}/{namespace}/{topic}", params(Named, Initial), request_body = Option<BTreeMap<String, String>>, responses((status = 204), (status = 409), (status = 412)))]
async fn create_scalable(
    admin: Admin,
    Path(named): Path<Named>,
    Query(initial): Query<Initial>,
    Body(properties): Body<Option<BTreeMap<String, String>>>,
) -> Done {
    let segments = initial.num_initial_segments.unwrap_or(1).try_into().unwrap_or(0);
    let request = v1::CreateScalableTopicRequest {
        topic: named.name(),
        segments,
        properties: properties.unwrap_or_default(),
    };
    changed(admin.create_scalable_topic(request).await)
}

#[utoipa::path(delete, path = "/scalable/{tenant}/{namespace}/{topic}", params(Named, Force), responses((status = 204), (status = 404), (status = 412)))]
async fn delete_scalable(
    admin: Admin,
    Path(named): Path<Named>,
    Query(Force { force }): Query<Force>,
) -> Done {
    let topic = admin.administered_topic(&named.name()).await?;
    topic.layout()?;
    done(admin.delete_found_topic(&topic, force).await)
}

#[derive(Deserialize, IntoParams)]
struct One {
    segment: u64,
}

#[derive(Deserialize, IntoParams)]
struct Other {
    other: u64,
}

#[utoipa::path(post, path = "/scalable/{tenant}/{namespace}/{topic}/split/{segment}", params(Named, One), responses((status = 204), (status = 404), (status = 412)))]
async fn split(admin: Admin, Path(named): Path<Named>, Path(One { segment }): Path<One>) -> Done {
    changed(admin.split_segment(v1::SplitSegmentRequest { topic: named.name(), segment }).await)
}

#[utoipa::path(post, path = "/scalable/{tenant}/{namespace}/{topic}/merge/{segment}/{other}", params(Named, One, Other), responses((status = 204), (status = 404), (status = 412)))]
async fn merge(
    admin: Admin,
    Path(named): Path<Named>,
    Path(first): Path<One>,
    Path(second): Path<Other>,
) -> Done {
    let request = v1::MergeSegmentsRequest {
        topic: named.name(),
        first: first.segment,
        second: second.other,
    };
    changed(admin.merge_segments(request).await)
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
struct Count {
    bucket_count: i64,
}

#[utoipa::path(post, path = "/scalable/{tenant}/{namespace}/{topic}/rebucket/{segment}", params(Named, One, Count), responses((status = 204), (status = 404), (status = 412)))]
async fn rebucket(
    admin: Admin,
    Path(named): Path<Named>,
    Path(One { segment }): Path<One>,
    Query(count): Query<Count>,
) -> Done {
    let buckets = count.bucket_count.try_into().unwrap_or(0);
    let request = v1::RebucketSegmentRequest { topic: named.name(), segment, buckets };
    changed(admin.rebucket_segment(request).await)
}

#[utoipa::path(post, path = "/scalable/{tenant}/{namespace}/{topic}/migrate", params(Named, Force), responses((status = 204), (status = 404), (status = 409)))]
async fn migrate(
    admin: Admin,
    Path(named): Path<Named>,
    Query(Force { force }): Query<Force>,
) -> Done {
    match admin.migrate_to_scalable(v1::MigrateRequest { topic: named.name(), force }).await {
        Err(error) if error.kind() == ErrorKind::Busy => {
            Err(Refusal(StatusCode::CONFLICT, error.to_string()))
        }
        outcome => changed(outcome),
    }
}
