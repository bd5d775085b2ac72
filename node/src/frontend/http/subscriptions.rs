//! Routes for subscriptions.

use axum::Json;
use axum::extract::{Path, Query};
use geminga_client::Place;
use geminga_proto::{MessageId, Position, Result, TopicName, v1};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Node;
use super::reply::{Body, Done, Reply, done};
use super::topics::{EntryId, Force, TopicPath};
use crate::admin::Admin;
use crate::broker::Need;

pub fn routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new()
        .routes(routes!(list_subscriptions))
        .routes(routes!(create_subscription, delete_subscription))
        .routes(routes!(seek_to_id))
        .routes(routes!(seek_to_time))
        .routes(routes!(skip))
        .routes(routes!(skip_all))
}

#[derive(Deserialize, IntoParams)]
pub struct Named {
    pub subscription: String,
}

#[derive(Deserialize, IntoParams)]
pub struct Number {
    pub number: u64,
}

fn place_request(
    topic: &TopicPath,
    Named { subscription }: Named,
    place: Place,
) -> v1::PlaceRequest {
    v1::PlaceRequest { topic: topic.name(), subscription, place: Some(place.into()) }
}

fn place_of(topic: &TopicPath, id: EntryId) -> Result<Place> {
    let named = topic.name().parse::<TopicName>()?.partition().map(u64::from);
    let segment = named.or(id.partition_index.and_then(|index| index.try_into().ok())).unwrap_or(0);
    Ok(match id.ledger_id {
        ..0 => Place::Earliest,
        i64::MAX => Place::Latest,
        ledger => Place::Id(MessageId::new(
            segment,
            Position { ledger: ledger as u64, entry: id.entry_id.max(0) as u64 },
            0,
            1,
        )),
    })
}

#[utoipa::path(get, path = "/{domain}/{tenant}/{namespace}/{topic}/subscriptions", params(TopicPath), responses((status = 200, body = Vec<String>), (status = 404)))]
async fn list_subscriptions(admin: Admin, Path(topic): Path<TopicPath>) -> Reply<Vec<String>> {
    Ok(Json(
        admin
            .broker
            .catalog
            .subscriptions(&admin.topic(&topic.name()).await?)
            .into_iter()
            .collect(),
    ))
}

/// Without a body, it starts at the end.
#[utoipa::path(put, path = "/{domain}/{tenant}/{namespace}/{topic}/subscription/{subscription}", params(TopicPath, Named), request_body = Option<EntryId>, responses((status = 204), (status = 409)))]
async fn create_subscription(
    admin: Admin,
    Path(topic): Path<TopicPath>,
    Path(named): Path<Named>,
    Body(start): Body<Option<EntryId>>,
) -> Done {
    let start = start.map_or(Ok(Place::Latest), |id| place_of(&topic, id))?;
    admin.require(Need::Consume(topic.name().parse()?)).await?;
    admin.broker.open_topic(&topic.name().parse()?).await?;
    done(admin.create_subscription(place_request(&topic, named, start)).await)
}

#[utoipa::path(delete, path = "/{domain}/{tenant}/{namespace}/{topic}/subscription/{subscription}", params(TopicPath, Named, Force), responses((status = 204), (status = 404), (status = 412)))]
async fn delete_subscription(
    admin: Admin,
    Path(topic): Path<TopicPath>,
    Path(named): Path<Named>,
    Query(Force { force }): Query<Force>,
) -> Done {
    done(
        admin
            .delete_subscription(v1::DeleteSubscriptionRequest {
                topic: topic.name(),
                subscription: named.subscription,
                force,
            })
            .await,
    )
}

#[utoipa::path(post, path = "/{domain}/{tenant}/{namespace}/{topic}/subscription/{subscription}/resetcursor", params(TopicPath, Named), request_body = EntryId, responses((status = 204), (status = 404)))]
async fn seek_to_id(
    admin: Admin,
    Path(topic): Path<TopicPath>,
    Path(named): Path<Named>,
    Body(id): Body<EntryId>,
) -> Done {
    done(admin.seek(place_request(&topic, named, place_of(&topic, id)?)).await)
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
    done(
        admin
            .skip_messages(v1::SkipMessagesRequest {
                topic: topic.name(),
                subscription: named.subscription,
                count: Some(count.number),
            })
            .await,
    )
}

#[utoipa::path(post, path = "/{domain}/{tenant}/{namespace}/{topic}/subscription/{subscription}/skip_all", params(TopicPath, Named), responses((status = 204), (status = 404)))]
async fn skip_all(admin: Admin, Path(topic): Path<TopicPath>, Path(named): Path<Named>) -> Done {
    done(
        admin
            .skip_messages(v1::SkipMessagesRequest {
                topic: topic.name(),
                subscription: named.subscription,
                count: None,
            })
            .await,
    )
}
