//! Routes for a topic's stats.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, Query};
use geminga_proto::v1::{self, InternalStats, TopicStats};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Node;
use super::reply::Reply;
use super::topics::{PartitionCount, TopicPath, partitioned_topic};
use crate::admin::Admin;
use crate::model::Topic;

pub fn routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new()
        .routes(routes!(stats))
        .routes(routes!(partitioned_stats))
        .routes(routes!(internal_stats))
        .routes(routes!(partitioned_internal_stats))
}

/// What Pulsar works out only on request, such as each backlog's size, is always given.
#[derive(Default, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", default)]
struct Options {
    exclude_publishers: bool,
    exclude_consumers: bool,
    /// True by default.
    per_partition: Option<bool>,
}

impl Options {
    fn trim(&self, mut stats: TopicStats) -> TopicStats {
        stats.publishers.retain(|_| !self.exclude_publishers);
        stats
            .subscriptions
            .values_mut()
            .for_each(|it| it.consumers.retain(|_| !self.exclude_consumers));
        stats
    }
}

fn metadata_of(topic: &Topic) -> PartitionCount {
    PartitionCount {
        partitions: topic.former_partitions().unwrap_or(topic.partitions()),
        properties: topic.properties().clone(),
    }
}

#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/stats", params(TopicPath, Options), responses((status = 200, body = TopicStats), (status = 404)))]
async fn stats(
    admin: Admin,
    Path(path): Path<TopicPath>,
    Query(options): Query<Options>,
) -> Reply<TopicStats> {
    Ok(Json(options.trim(admin.get_topic_stats(path.request()).await?.total.unwrap_or_default())))
}

#[derive(Serialize, ToSchema)]
struct PartitionedTopicStats {
    #[serde(flatten)]
    total: TopicStats,
    metadata: PartitionCount,
    partitions: BTreeMap<String, TopicStats>,
}

#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/partitioned-stats", params(TopicPath, Options), responses((status = 200, body = PartitionedTopicStats), (status = 404)))]
async fn partitioned_stats(
    admin: Admin,
    Path(path): Path<TopicPath>,
    Query(options): Query<Options>,
) -> Reply<PartitionedTopicStats> {
    let topic = admin.topic(&path.name()).await?;
    // Classic clients go on seeing its partitions, and so do the tools that watch their backlogs.
    let is_shown_so = !topic.is_single()
        && topic.former_partitions() > Some(0)
        && admin.broker.policies_of(&topic)?.classic_clients();
    let topic = if is_shown_so { topic } else { partitioned_topic(&admin, &path).await? };
    let stats = admin.get_topic_stats(path.request()).await?;
    let partitions = stats.partitions.into_iter().filter(|_| options.per_partition != Some(false));
    Ok(Json(PartitionedTopicStats {
        total: options.trim(stats.total.unwrap_or_default()),
        metadata: metadata_of(&topic),
        partitions: partitions.map(|(name, it)| (name, options.trim(it))).collect(),
    }))
}

#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/internalStats", params(TopicPath), responses((status = 200, body = InternalStats), (status = 404)))]
async fn internal_stats(admin: Admin, Path(path): Path<TopicPath>) -> Reply<InternalStats> {
    Ok(Json(admin.get_internal_stats(path.request()).await?))
}

#[derive(Serialize, ToSchema)]
struct PartitionedInternalStats {
    metadata: PartitionCount,
    partitions: BTreeMap<String, InternalStats>,
}

#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/partitioned-internalStats", params(TopicPath), responses((status = 200, body = PartitionedInternalStats), (status = 404)))]
async fn partitioned_internal_stats(
    admin: Admin,
    Path(path): Path<TopicPath>,
) -> Reply<PartitionedInternalStats> {
    let topic = partitioned_topic(&admin, &path).await?;
    let mut partitions = BTreeMap::new();
    for key in topic.segments() {
        let name = key.name().to_string();
        partitions.insert(
            name.clone(),
            admin.get_internal_stats(v1::TopicRequest { topic: name }).await?,
        );
    }
    Ok(Json(PartitionedInternalStats { metadata: metadata_of(&topic), partitions }))
}
