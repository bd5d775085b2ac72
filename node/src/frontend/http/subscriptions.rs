//! Routes for subscriptions.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use geminga_client::Place;
use geminga_proto::{ErrorKind, v1};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Node;
use super::ids::CursorData;
use super::parameters::{Force, Number};
use super::paths::form_decoded;
use super::reply::{Body, Done, Reply, done};
use super::topics::{TopicPath, only_segment};
use crate::admin::Admin;
use crate::broker::Need;
use crate::model::Properties;

pub fn routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new()
        .routes(routes!(list_subscriptions))
        .routes(routes!(create_subscription, delete_subscription))
        .routes(routes!(seek_to_id))
        .routes(routes!(seek_to_time))
        .routes(routes!(skip))
        .routes(routes!(skip_all))
        .routes(routes!(expire_by_age))
        .routes(routes!(expire_all_by_age))
        .routes(routes!(expire_to_id))
        .routes(routes!(subscription_properties, set_subscription_properties))
}

#[derive(Deserialize, IntoParams)]
pub struct Named {
    /// Encoded twice, as Pulsar's clients do.
    #[serde(deserialize_with = "form_decoded")]
    pub subscription: String,
}

fn place_request(
    topic: &TopicPath,
    Named { subscription }: Named,
    place: Place,
) -> v1::PlaceRequest {
    v1::PlaceRequest {
        topic: topic.name(),
        subscription,
        place: Some(place.into()),
        properties: Properties::new(),
        replicated: false,
    }
}

#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/subscriptions", params(TopicPath), responses((status = 200, body = Vec<String>), (status = 404)))]
async fn list_subscriptions(admin: Admin, Path(topic): Path<TopicPath>) -> Reply<Vec<String>> {
    let topic = admin.topic(&topic.name()).await?;
    Ok(Json(admin.broker.catalog.subscriptions(&topic).into_iter().collect()))
}

#[derive(Deserialize)]
struct Replicated {
    #[serde(default)]
    replicated: bool,
}

/// Without a body, it starts at the end.
#[utoipa::path(put, path = "/{domain}/{tenant}/{namespace}/{topic}/subscription/{subscription}", params(TopicPath, Named), request_body = Option<CursorData>, responses((status = 204), (status = 409)))]
async fn create_subscription(
    admin: Admin,
    Path(topic): Path<TopicPath>,
    Path(named): Path<Named>,
    Query(Replicated { replicated }): Query<Replicated>,
    Body(start): Body<Option<CursorData>>,
) -> Done {
    admin.require(Need::Subscribe(topic.parse()?, named.subscription.clone())).await?;

    let place = start.as_ref().map_or(Ok(Place::Latest), |it| it.place(&admin, &topic))?;
    let properties = start.and_then(|it| it.properties).unwrap_or_default();
    admin.broker.open_topic(&topic.parse()?).await?;
    let request =
        v1::PlaceRequest { properties, replicated, ..place_request(&topic, named, place) };
    done(admin.create_subscription(request).await)
}

#[utoipa::path(delete, path = "/{domain}/{tenant}/{namespace}/{topic}/subscription/{subscription}", params(TopicPath, Named, Force), responses((status = 204), (status = 404), (status = 412)))]
async fn delete_subscription(
    admin: Admin,
    Path(topic): Path<TopicPath>,
    Path(named): Path<Named>,
    Query(Force { force }): Query<Force>,
) -> Done {
    let request = v1::DeleteSubscriptionRequest {
        topic: topic.name(),
        subscription: named.subscription,
        force,
        unless_used_after: None,
    };
    done(admin.delete_subscription(request).await)
}

#[utoipa::path(post, path = "/{domain}/{tenant}/{namespace}/{topic}/subscription/{subscription}/resetcursor", params(TopicPath, Named), request_body = CursorData, responses((status = 204), (status = 404)))]
async fn seek_to_id(
    admin: Admin,
    Path(topic): Path<TopicPath>,
    Path(named): Path<Named>,
    Body(id): Body<CursorData>,
) -> Done {
    done(admin.seek(place_request(&topic, named, id.place(&admin, &topic)?)).await)
}

/// The number is a publish time, in milliseconds since the Unix epoch.
#[utoipa::path(post, path = "/{domain}/{tenant}/{namespace}/{topic}/subscription/{subscription}/resetcursor/{number}", params(TopicPath, Named, Number), responses((status = 204), (status = 404)))]
async fn seek_to_time(
    admin: Admin,
    Path(topic): Path<TopicPath>,
    Path(named): Path<Named>,
    Path(time): Path<Number>,
) -> Done {
    done(admin.seek(place_request(&topic, named, Place::PublishTime(time.number))).await)
}

#[utoipa::path(post, path = "/{domain}/{tenant}/{namespace}/{topic}/subscription/{subscription}/skip/{number}", params(TopicPath, Named, Number), responses((status = 204), (status = 404)))]
async fn skip(
    admin: Admin,
    Path(topic): Path<TopicPath>,
    Path(named): Path<Named>,
    Path(count): Path<Number>,
) -> Done {
    let request = v1::SkipMessagesRequest {
        topic: topic.name(),
        subscription: named.subscription,
        count: Some(count.number),
    };
    done(admin.skip_messages(request).await)
}

#[utoipa::path(post, path = "/{domain}/{tenant}/{namespace}/{topic}/subscription/{subscription}/skip_all", params(TopicPath, Named), responses((status = 204), (status = 404)))]
async fn skip_all(admin: Admin, Path(topic): Path<TopicPath>, Path(named): Path<Named>) -> Done {
    let request = v1::SkipMessagesRequest {
        topic: topic.name(),
        subscription: named.subscription,
        count: None,
    };
    done(admin.skip_messages(request).await)
}

fn expiry(topic: &TopicPath, subscription: String, seconds: u64) -> v1::ExpireMessagesRequest {
    v1::ExpireMessagesRequest { topic: topic.name(), subscription, seconds, before: None }
}

/// Acks the messages that are at least that many seconds old.
#[utoipa::path(post, path = "/{domain}/{tenant}/{namespace}/{topic}/subscription/{subscription}/expireMessages/{number}", params(TopicPath, Named, Number), responses((status = 204), (status = 404)))]
async fn expire_by_age(
    admin: Admin,
    Path(topic): Path<TopicPath>,
    Path(named): Path<Named>,
    Path(age): Path<Number>,
) -> Done {
    done(admin.expire_messages(expiry(&topic, named.subscription, age.number)).await)
}

/// The same, on every subscription.
#[utoipa::path(post, path = "/{domain}/{tenant}/{namespace}/{topic}/all_subscription/expireMessages/{number}", params(TopicPath, Number), responses((status = 204), (status = 404)))]
async fn expire_all_by_age(
    admin: Admin,
    Path(topic): Path<TopicPath>,
    Path(age): Path<Number>,
) -> Done {
    admin.require(Need::Consume(topic.parse()?)).await?;
    let subscriptions = admin.subscriptions_among(&topic.name(), None).await?;
    // All first, so that a refusal has changed nothing.
    for subscription in &subscriptions {
        admin.require(Need::Subscribe(topic.parse()?, subscription.clone())).await?;
    }
    for subscription in subscriptions {
        match admin.expire_messages(expiry(&topic, subscription, age.number)).await {
            // It may have been deleted meanwhile.
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            _ => {}
        }
    }
    Ok(StatusCode::NO_CONTENT)
}

/// Acks the entries up to that one. As in Pulsar, it is among them whether it is `excluded` or not.
#[utoipa::path(post, path = "/{domain}/{tenant}/{namespace}/{topic}/subscription/{subscription}/expireMessages", params(TopicPath, Named), request_body = CursorData, responses((status = 204), (status = 404), (status = 405)))]
async fn expire_to_id(
    admin: Admin,
    Path(topic): Path<TopicPath>,
    Path(named): Path<Named>,
    Body(mut last): Body<CursorData>,
) -> Done {
    admin.require(Need::Subscribe(topic.parse()?, named.subscription.clone())).await?;
    only_segment(&admin, &topic).await?;
    last.excluded = true;
    let before = match last.place(&admin, &topic)? {
        Place::Earliest => return Ok(StatusCode::NO_CONTENT),
        Place::Id(id) => Some(id.into()),
        _ => None,
    };
    let request = v1::ExpireMessagesRequest { before, ..expiry(&topic, named.subscription, 0) };
    done(admin.expire_messages(request).await)
}

#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/subscription/{subscription}/properties", params(TopicPath, Named), responses((status = 200, body = BTreeMap<String, String>), (status = 404)))]
async fn subscription_properties(
    admin: Admin,
    Path(topic): Path<TopicPath>,
    Path(named): Path<Named>,
) -> Reply<Properties> {
    Ok(Json(admin.subscription_properties(&topic.name(), &named.subscription).await?))
}

/// Replaces them all.
#[utoipa::path(put, path = "/{domain}/{tenant}/{namespace}/{topic}/subscription/{subscription}/properties", params(TopicPath, Named), request_body = BTreeMap<String, String>, responses((status = 204), (status = 404)))]
async fn set_subscription_properties(
    admin: Admin,
    Path(topic): Path<TopicPath>,
    Path(Named { subscription }): Path<Named>,
    Body(properties): Body<Option<Properties>>,
) -> Done {
    let properties = properties.unwrap_or_default();
    let request =
        v1::SubscriptionPropertiesRequest { topic: topic.name(), subscription, properties };
    done(admin.set_subscription_properties(request).await)
}
