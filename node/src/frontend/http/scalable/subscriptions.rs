//! Routes for a scalable topic's subscriptions. Unlike a regular topic's, their names are encoded once.

use axum::extract::{Path, Query};
use axum::http::StatusCode;
use geminga_client::Place;
use geminga_proto::{Result, v1};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Named;
use crate::admin::Admin;
use crate::frontend::http::Node;
use crate::frontend::http::parameters::Force;
use crate::frontend::http::reply::{Done, done};
use crate::model::{Topic, ignore_existing};

pub fn routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new()
        .routes(routes!(create_on_scalable, delete_on_scalable))
        .routes(routes!(seek_on_scalable))
        .routes(routes!(skip_all_on_scalable))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct Subscription {
    subscription: String,
}

impl Subscription {
    async fn topic(&self, admin: &Admin, named: &Named) -> Result<Topic> {
        let topic = admin.topic_of_subscription(&named.name(), &self.subscription).await?;
        topic.layout()?;
        Ok(topic)
    }

    fn at(&self, topic: String, place: Place) -> v1::PlaceRequest {
        let subscription = self.subscription.clone();
        v1::PlaceRequest { topic, subscription, place: Some(place.into()), ..Default::default() }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
enum ConsumerKind {
    Stream,
    Queue,
}

#[derive(Deserialize, IntoParams)]
struct Kind {
    /// Either will do for both: a subscription has the type of its consumers.
    #[serde(rename = "type")]
    #[param(inline)]
    _kind: Option<ConsumerKind>,
}

/// It starts at the earliest message of the active segments. It is no error if it exists.
#[utoipa::path(put, path = "/scalable/{tenant}/{namespace}/{topic}/subscriptions/{subscription}", params(Named, Subscription, Kind), responses((status = 204), (status = 404)))]
async fn create_on_scalable(
    admin: Admin,
    Path(named): Path<Named>,
    Path(it): Path<Subscription>,
    _kind: Query<Kind>,
) -> Done {
    let topic = it.topic(&admin, &named).await?;
    let sealed = topic.segment_infos().into_iter().filter(|segment| !segment.is_active());
    let sealed = sealed
        .map(|segment| it.at(topic.segment_key(segment.id).name().to_string(), Place::Latest));
    for request in Vec::from_iter(sealed.chain([it.at(named.name(), Place::Earliest)])) {
        ignore_existing(admin.create_subscription(request).await)?;
    }
    Ok(StatusCode::NO_CONTENT)
}

#[utoipa::path(delete, path = "/scalable/{tenant}/{namespace}/{topic}/subscriptions/{subscription}", params(Named, Subscription, Force), responses((status = 204), (status = 404), (status = 412)))]
async fn delete_on_scalable(
    admin: Admin,
    Path(named): Path<Named>,
    Path(it): Path<Subscription>,
    Query(Force { force }): Query<Force>,
) -> Done {
    it.topic(&admin, &named).await?;
    let request = v1::DeleteSubscriptionRequest {
        topic: named.name(),
        subscription: it.subscription,
        force,
        unless_used_after: None,
    };
    done(admin.delete_subscription(request).await)
}

#[derive(Deserialize, IntoParams)]
struct Time {
    /// A publish time, in milliseconds since the Unix epoch.
    timestamp: u64,
}

#[utoipa::path(post, path = "/scalable/{tenant}/{namespace}/{topic}/subscriptions/{subscription}/seek", params(Named, Subscription, Time), responses((status = 204), (status = 404)))]
async fn seek_on_scalable(
    admin: Admin,
    Path(named): Path<Named>,
    Path(it): Path<Subscription>,
    Query(time): Query<Time>,
) -> Done {
    it.topic(&admin, &named).await?;
    done(admin.seek(it.at(named.name(), Place::PublishTime(time.timestamp))).await)
}

#[utoipa::path(post, path = "/scalable/{tenant}/{namespace}/{topic}/subscriptions/{subscription}/skip-all", params(Named, Subscription), responses((status = 204), (status = 404)))]
async fn skip_all_on_scalable(
    admin: Admin,
    Path(named): Path<Named>,
    Path(it): Path<Subscription>,
) -> Done {
    it.topic(&admin, &named).await?;
    let request =
        v1::SkipMessagesRequest { topic: named.name(), subscription: it.subscription, count: None };
    done(admin.skip_messages(request).await)
}
