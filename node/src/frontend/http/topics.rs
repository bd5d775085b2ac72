//! Routes for topics.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use geminga_proto::v1::{self, CompactionStatus};
use geminga_proto::{Domain, Error, Result, TopicName};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Node;
use super::ids::EntryId;
use super::lookup::challenge_anonymous;
use super::numbers::Int;
use super::parameters::Force;
use super::reply::{Body, Done, Raw, Refusal, Reply, done, parse};
use crate::admin::Admin;
use crate::broker::{Need, is_coordinator_topic};
use crate::model::{Properties, SegmentKey, Topic};

pub fn routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new()
        .routes(routes!(list_topics))
        .routes(routes!(list_partitioned_topics, create_topic, delete_topic))
        .routes(routes!(get_partitions, create_partitions, add_partitions, delete_partitions))
        .routes(routes!(create_missed_partitions))
        .routes(routes!(unload))
        .routes(routes!(terminate))
        .routes(routes!(compaction_status, compact))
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

    pub fn request(&self) -> v1::TopicRequest {
        v1::TopicRequest { topic: self.name() }
    }

    pub fn target(&self) -> v1::Scope {
        v1::Scope { target: Some(v1::scope::Target::Topic(self.name())) }
    }

    pub fn parse(&self) -> Result<TopicName> {
        self.name().parse()
    }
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

#[utoipa::path(put, path = "/{domain}/{tenant}/{namespace}/{topic}", params(TopicPath), request_body = Option<BTreeMap<String, String>>, responses((status = 204), (status = 404), (status = 409)))]
async fn create_topic(admin: Admin, Path(path): Path<TopicPath>, Raw(body): Raw) -> Done {
    // Programs send all kinds of empty body here.
    let properties = match serde_json::from_slice(&body) {
        Ok(object @ serde_json::Value::Object(_)) => parse(object)?,
        _ => Properties::new(),
    };
    let request = v1::PartitionsRequest { topic: path.name(), partitions: 0, properties };
    done(admin.create_topic(request).await)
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

#[derive(Serialize, ToSchema)]
pub struct PartitionCount {
    pub partitions: u32,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub properties: BTreeMap<String, String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a number of partitions, or an object with one")]
enum Partitions {
    Count(Int),
    Object { partitions: Int, properties: Option<BTreeMap<String, String>> },
}

impl Partitions {
    fn into_request(self, path: &TopicPath) -> Result<v1::PartitionsRequest> {
        let (count, properties) = match self {
            Self::Count(count) => (count, None),
            Self::Object { partitions, properties } => (partitions, properties),
        };
        if count.0 <= 0 {
            return Err(Error::invalid("the number of partitions must be above 0"));
        }
        Ok(v1::PartitionsRequest {
            topic: path.name(),
            partitions: count.get("the number of partitions")?,
            properties: properties.unwrap_or_default(),
        })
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
    let name = path.parse()?;
    if is_coordinator_topic(&name) {
        return Ok(Json(PartitionCount {
            partitions: name.partition().is_none().into(),
            properties: BTreeMap::new(),
        }));
    }
    admin.require(Need::Look(name.clone())).await.map_err(|it| challenge_anonymous(&admin, it))?;
    let partitions = admin
        .broker
        .partition_count(&name.clone().into(), false, query.check_allow_auto_creation)
        .await?;
    let topic = admin.broker.catalog.cached(&name)?.filter(|_| partitions > 0);
    Ok(Json(PartitionCount {
        partitions,
        properties: topic.map(|it| it.properties().clone()).unwrap_or_default(),
    }))
}

/// A topic always has all its partitions, so this only checks that it is partitioned.
#[utoipa::path(post, path = "/{domain}/{tenant}/{namespace}/{topic}/createMissedPartitions", params(TopicPath), responses((status = 204), (status = 404)))]
async fn create_missed_partitions(admin: Admin, Path(path): Path<TopicPath>) -> Done {
    admin.administered_topic(&path.name()).await?;
    Ok(partitioned_topic(&admin, &path).await.map(|_| StatusCode::NO_CONTENT)?)
}

#[utoipa::path(put, path = "/{domain}/{tenant}/{namespace}/{topic}/partitions", params(TopicPath), request_body = Partitions, responses((status = 204), (status = 409), (status = 412)))]
async fn create_partitions(
    admin: Admin,
    Path(path): Path<TopicPath>,
    Body(count): Body<Partitions>,
) -> Done {
    done(admin.create_topic(count.into_request(&path)?).await)
}

#[utoipa::path(post, path = "/{domain}/{tenant}/{namespace}/{topic}/partitions", params(TopicPath), request_body = Partitions, responses((status = 204), (status = 404), (status = 409), (status = 412), (status = 422)))]
async fn add_partitions(
    admin: Admin,
    Path(path): Path<TopicPath>,
    Body(count): Body<Partitions>,
) -> Done {
    let had = partitioned_topic_to_change(&admin, &path).await?.partitions();
    let request = count.into_request(&path)?;
    if request.partitions < had {
        let reason = format!("{} has {had} partitions, and can only gain more", path.name());
        return Err(Refusal(StatusCode::UNPROCESSABLE_ENTITY, reason));
    }
    done(admin.grow_topic(request).await)
}

async fn partitioned_topic_to_change(admin: &Admin, path: &TopicPath) -> Result<Topic, Refusal> {
    let topic = admin.administered_topic(&path.name()).await?;
    if topic.partitions() == 0 { Err(wrong_route(&topic)) } else { Ok(topic) }
}

pub async fn partitioned_topic(admin: &Admin, path: &TopicPath) -> Result<Topic> {
    let topic = Some(admin.topic(&path.name()).await?).filter(|it| it.partitions() > 0);
    topic.ok_or_else(|| Error::not_found(format!("{} is not a partitioned topic", path.name())))
}

/// For a route that is about one log.
pub async fn only_segment(admin: &Admin, path: &TopicPath) -> Result<SegmentKey, Refusal> {
    let topic = admin.topic(&path.name()).await?;
    topic.only_segment().map_err(|error| Refusal(StatusCode::METHOD_NOT_ALLOWED, error.to_string()))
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

#[utoipa::path(put, path = "/{domain}/{tenant}/{namespace}/{topic}/unload", params(TopicPath), responses((status = 204), (status = 404)))]
async fn unload(admin: Admin, Path(path): Path<TopicPath>) -> Done {
    done(admin.unload_topic(path.request()).await)
}

#[utoipa::path(post, path = "/{domain}/{tenant}/{namespace}/{topic}/terminate", params(TopicPath), responses((status = 200, body = EntryId), (status = 404), (status = 405)))]
async fn terminate(admin: Admin, Path(path): Path<TopicPath>) -> Reply<EntryId> {
    let key = only_segment(&admin, &path).await?;
    let last = admin.terminate_topic(path.request()).await?.ids.pop();
    Ok(Json(EntryId::of(last, &key)))
}

#[utoipa::path(put, path = "/{domain}/{tenant}/{namespace}/{topic}/compaction", params(TopicPath), responses((status = 204), (status = 404)))]
async fn compact(admin: Admin, Path(path): Path<TopicPath>) -> Done {
    done(admin.compact_topic(path.request()).await)
}

#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/compaction", params(TopicPath), responses((status = 200, body = CompactionStatus), (status = 404)))]
async fn compaction_status(admin: Admin, Path(path): Path<TopicPath>) -> Reply<CompactionStatus> {
    Ok(Json(admin.get_compaction_status(path.request()).await?))
}
