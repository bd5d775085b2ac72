//! The route that searches topics.

use axum::Json;
use axum::extract::Query;
use geminga_proto::v1::{FoundTopics, SearchTopicsRequest, search_topics_request};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Node;
use super::reply::Reply;
use crate::admin::Admin;

pub fn routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new().routes(routes!(search_topics))
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
enum Order {
    #[default]
    Name,
    CreationTime,
    LastPublishTime,
    Backlog,
    StorageSize,
    Loaded,
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
struct Search {
    /// `tenant/namespace`. Without it, all are searched, which needs a super-user.
    namespace: String,
    /// What `tenant/namespace/name` must contain, in any case.
    text: String,
    #[param(inline)]
    order: Order,
    descending: bool,
    offset: u64,
    /// 50 by default, and at most 1000.
    limit: u32,
}

/// One page of a sorted selection of topics. It loads none.
#[utoipa::path(get, path = "/topics", params(Search), responses((status = 200, body = FoundTopics), (status = 404)))]
async fn search_topics(admin: Admin, Query(search): Query<Search>) -> Reply<FoundTopics> {
    use search_topics_request::Order as To;
    let Search { namespace, text, order, descending, offset, limit } = search;
    let order = match order {
        Order::Name => To::Name,
        Order::CreationTime => To::CreationTime,
        Order::LastPublishTime => To::LastPublishTime,
        Order::Backlog => To::Backlog,
        Order::StorageSize => To::StorageSize,
        Order::Loaded => To::Loaded,
    };
    let request = SearchTopicsRequest {
        namespace,
        text,
        names: Vec::new(),
        order: order.into(),
        descending,
        offset,
        limit,
    };
    Ok(Json(admin.search_topics(request).await?))
}
