//! Routes for topics, and look-ups.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use geminga_proto::v1::{self, CompactionStatus, InternalStats, TopicStats};
use geminga_proto::{Domain, Error, Result, TopicName};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Node;
use super::reply::{Body, Done, Refusal, Reply, done};
use crate::admin::Admin;
use crate::broker::Need;
use crate::model::Topic;
use crate::model::records::url;

pub fn routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new()
        .routes(routes!(list_topics))
        .routes(routes!(list_partitioned_topics, create_topic, delete_topic))
        .routes(routes!(get_partitions, create_partitions, add_partitions, delete_partitions))
        .routes(routes!(stats))
        .routes(routes!(partitioned_stats))
        .routes(routes!(internal_stats))
        .routes(routes!(unload))
        .routes(routes!(terminate))
        .routes(routes!(compaction_status, compact))
}

pub fn lookup_routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new().routes(routes!(look_up))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct TopicPath {
    /// `persistent` or `non-persistent`.
    domain: String,
    tenant: String,
    namespace: String,
    topic: String,
}

impl TopicPath {
    pub fn name(&self) -> String {
        format!("{}://{}/{}/{}", self.domain, self.tenant, self.namespace, self.topic)
    }

    fn request(&self) -> v1::TopicRequest {
        v1::TopicRequest { topic: self.name() }
    }

    fn parse(&self) -> Result<TopicName> {
        self.name().parse()
    }
}

#[derive(Deserialize, IntoParams)]
pub struct Force {
    #[serde(default)]
    pub force: bool,
}

/// Pulsar's form of a message id. -1 for both numbers is "earliest".
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct EntryId {
    pub ledger_id: i64,
    pub entry_id: i64,
    pub partition_index: Option<i64>,
}

/// Partitions are listed singly.
#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}", responses((status = 200, body = Vec<String>), (status = 404)))]
async fn list_topics(
    admin: Admin,
    Path((domain, tenant, namespace)): Path<(String, String, String)>,
) -> Reply<Vec<String>> {
    let any = TopicPath { domain, tenant, namespace, topic: "any".into() }.parse()?;
    admin.require(Need::List(any.namespace().clone())).await?;
    Ok(Json(admin.broker.list_segments(any.namespace(), &[any.domain()]).await?))
}

/// With `partitioned` as the topic, lists the namespace's partitioned topics.
#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}", params(TopicPath), responses((status = 200, body = Vec<String>), (status = 404)))]
async fn list_partitioned_topics(admin: Admin, Path(path): Path<TopicPath>) -> Reply<Vec<String>> {
    if path.topic != "partitioned" {
        return Err(Refusal(
            StatusCode::METHOD_NOT_ALLOWED,
            "GET is not supported on a topic; try its stats".into(),
        ));
    }
    let any = path.parse()?;
    admin.require(Need::List(any.namespace().clone())).await?;
    let domain = any.domain();
    let is_listed = move |topic: &Topic| topic.partitions() > 0 && topic.name.domain() == domain;
    Ok(Json(admin.broker.list_topics_where(any.namespace(), is_listed).await?))
}

#[utoipa::path(put, path = "/{domain}/{tenant}/{namespace}/{topic}", params(TopicPath), responses((status = 204), (status = 404), (status = 409)))]
async fn create_topic(admin: Admin, Path(path): Path<TopicPath>) -> Done {
    done(admin.create_topic(v1::PartitionsRequest { topic: path.name(), partitions: 0 }).await)
}

/// Each kind of topic has its own route for a change, so that a mistaken name does no harm.
fn wrong_route(topic: &Topic) -> Refusal {
    let (kind, route) = match (topic.is_single(), topic.is_scalable()) {
        (true, _) => ("not partitioned", "without /partitions"),
        (_, false) => ("partitioned", "with /partitions"),
        (_, true) => ("scalable", "under /admin/v2/scalable"),
    };
    Refusal(StatusCode::CONFLICT, format!("{} is {kind}; its route is the one {route}", topic.name))
}

/// Not for a partitioned or a scalable topic.
#[utoipa::path(delete, path = "/{domain}/{tenant}/{namespace}/{topic}", params(TopicPath, Force), responses((status = 204), (status = 404), (status = 409), (status = 412)))]
async fn delete_topic(
    admin: Admin,
    Path(path): Path<TopicPath>,
    Query(Force { force }): Query<Force>,
) -> Done {
    let topic = admin.administered_topic(&path.name()).await?;
    let is_named_as_scalable = topic.is_scalable() && path.parse()?.domain() == Domain::Scalable;
    if !topic.is_single() && !is_named_as_scalable {
        return Err(wrong_route(&topic));
    }
    done(admin.delete_found_topic(&topic, force).await)
}

#[derive(Serialize, Deserialize, ToSchema)]
struct PartitionCount {
    partitions: u32,
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged)]
enum Partitions {
    Count(u32),
    Object(PartitionCount),
}

impl Partitions {
    fn into_request(self, path: &TopicPath) -> Result<v1::PartitionsRequest> {
        match self {
            Self::Count(partitions @ 1..)
            | Self::Object(PartitionCount { partitions: partitions @ 1.. }) => {
                Ok(v1::PartitionsRequest { topic: path.name(), partitions })
            }
            _ => Err(Error::invalid("the number of partitions must be above 0")),
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
struct AutoCreation {
    /// Answers 0, rather than 404, for a topic that its first use would create.
    #[serde(default)]
    check_allow_auto_creation: bool,
}

#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/partitions", params(TopicPath, AutoCreation), responses((status = 200, body = PartitionCount), (status = 404)))]
async fn get_partitions(
    admin: Admin,
    Path(path): Path<TopicPath>,
    Query(query): Query<AutoCreation>,
) -> Reply<PartitionCount> {
    admin.require(Need::Look(path.parse()?)).await?;
    Ok(Json(PartitionCount {
        partitions: admin
            .broker
            .partition_count(&path.parse()?, query.check_allow_auto_creation)
            .await?,
    }))
}

#[utoipa::path(put, path = "/{domain}/{tenant}/{namespace}/{topic}/partitions", params(TopicPath), request_body = Partitions, responses((status = 204), (status = 409), (status = 412)))]
async fn create_partitions(
    admin: Admin,
    Path(path): Path<TopicPath>,
    Body(count): Body<Partitions>,
) -> Done {
    done(admin.create_topic(count.into_request(&path)?).await)
}

#[utoipa::path(post, path = "/{domain}/{tenant}/{namespace}/{topic}/partitions", params(TopicPath), request_body = Partitions, responses((status = 204), (status = 404), (status = 409), (status = 412)))]
async fn add_partitions(
    admin: Admin,
    Path(path): Path<TopicPath>,
    Body(count): Body<Partitions>,
) -> Done {
    partitioned_topic_to_change(&admin, &path).await?;
    done(admin.grow_topic(count.into_request(&path)?).await)
}

async fn partitioned_topic_to_change(admin: &Admin, path: &TopicPath) -> Result<Topic, Refusal> {
    let topic = admin.administered_topic(&path.name()).await?;
    if topic.partitions() == 0 { Err(wrong_route(&topic)) } else { Ok(topic) }
}

async fn require_partitioned(admin: &Admin, path: &TopicPath) -> Result<()> {
    match admin.topic(&path.name()).await?.partitions() {
        0 => Err(Error::not_found(format!("{} is not a partitioned topic", path.name()))),
        _ => Ok(()),
    }
}

#[utoipa::path(delete, path = "/{domain}/{tenant}/{namespace}/{topic}/partitions", params(TopicPath, Force), responses((status = 204), (status = 404), (status = 409), (status = 412)))]
async fn delete_partitions(
    admin: Admin,
    Path(path): Path<TopicPath>,
    Query(Force { force }): Query<Force>,
) -> Done {
    let topic = partitioned_topic_to_change(&admin, &path).await?;
    done(admin.delete_found_topic(&topic, force).await)
}

#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/stats", params(TopicPath), responses((status = 200, body = TopicStats), (status = 404)))]
async fn stats(admin: Admin, Path(path): Path<TopicPath>) -> Reply<TopicStats> {
    Ok(Json(admin.get_topic_stats(path.request()).await?.total.unwrap_or_default()))
}

#[derive(Serialize, ToSchema)]
struct PartitionedTopicStats {
    #[serde(flatten)]
    total: TopicStats,
    metadata: PartitionCount,
    partitions: BTreeMap<String, TopicStats>,
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
struct PerPartition {
    /// True by default.
    per_partition: Option<bool>,
}

#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/partitioned-stats", params(TopicPath, PerPartition), responses((status = 200, body = PartitionedTopicStats), (status = 404)))]
async fn partitioned_stats(
    admin: Admin,
    Path(path): Path<TopicPath>,
    Query(query): Query<PerPartition>,
) -> Reply<PartitionedTopicStats> {
    require_partitioned(&admin, &path).await?;
    let stats = admin.get_topic_stats(path.request()).await?;
    Ok(Json(PartitionedTopicStats {
        total: stats.total.unwrap_or_default(),
        metadata: PartitionCount { partitions: stats.partitions.len() as u32 },
        partitions: if query.per_partition == Some(false) {
            BTreeMap::new()
        } else {
            stats.partitions
        },
    }))
}

#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/internalStats", params(TopicPath), responses((status = 200, body = InternalStats), (status = 404)))]
async fn internal_stats(admin: Admin, Path(path): Path<TopicPath>) -> Reply<InternalStats> {
    Ok(Json(admin.get_internal_stats(path.request()).await?))
}

#[utoipa::path(put, path = "/{domain}/{tenant}/{namespace}/{topic}/unload", params(TopicPath), responses((status = 204), (status = 404)))]
async fn unload(admin: Admin, Path(path): Path<TopicPath>) -> Done {
    done(admin.unload_topic(path.request()).await)
}

#[utoipa::path(post, path = "/{domain}/{tenant}/{namespace}/{topic}/terminate", params(TopicPath), responses((status = 200, body = EntryId), (status = 404), (status = 405)))]
async fn terminate(admin: Admin, Path(path): Path<TopicPath>) -> Reply<EntryId> {
    let topic = admin.topic(&path.name()).await?;
    let key = topic
        .only_segment()
        .map_err(|error| Refusal(StatusCode::METHOD_NOT_ALLOWED, error.to_string()))?;
    let last = admin.terminate_topic(path.request()).await?.ids.pop();
    let (ledger_id, entry_id) = last.map_or((-1, -1), |id| (id.ledger as i64, id.entry as i64));
    Ok(Json(EntryId {
        ledger_id,
        entry_id,
        partition_index: Some(key.partition().map_or(-1, i64::from)),
    }))
}

#[utoipa::path(put, path = "/{domain}/{tenant}/{namespace}/{topic}/compaction", params(TopicPath), responses((status = 204), (status = 404)))]
async fn compact(admin: Admin, Path(path): Path<TopicPath>) -> Done {
    done(admin.compact_topic(path.request()).await)
}

#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/compaction", params(TopicPath), responses((status = 200, body = CompactionStatus), (status = 404)))]
async fn compaction_status(admin: Admin, Path(path): Path<TopicPath>) -> Reply<CompactionStatus> {
    Ok(Json(admin.get_compaction_status(path.request()).await?))
}

/// Those that are not served are empty, but present: the C++ client fails without them.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Owner {
    broker_url: String,
    broker_url_tls: String,
    http_url: String,
    http_url_tls: String,
}

#[utoipa::path(get, path = "/lookup/v2/topic/{domain}/{tenant}/{namespace}/{topic}", params(TopicPath), responses((status = 200, body = Owner), (status = 404)))]
async fn look_up(admin: Admin, Path(path): Path<TopicPath>) -> Reply<Owner> {
    admin.require(Need::Look(path.parse()?)).await?;
    let owner = admin.broker.look_up(&path.parse()?).await?.info;
    Ok(Json(Owner {
        broker_url: url("pulsar", &owner.pulsar_address).unwrap_or_default(),
        broker_url_tls: url("pulsar+ssl", &owner.pulsar_tls_address).unwrap_or_default(),
        http_url: url("http", &owner.http_address).unwrap_or_default(),
        http_url_tls: url("https", &owner.https_address).unwrap_or_default(),
    }))
}
