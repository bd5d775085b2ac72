//! The routes of transactions.

mod bodies;

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, Query};
use axum::response::{IntoResponse, Response};
use geminga_proto::v1::transaction_info::Part;
use geminga_proto::v1::{self, TransactionInfo, TransactionList};
use geminga_proto::{Error, MessageId, Result, TopicName, TransactionId};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Node;
use super::reply::{Done, Refusal, Reply, done};
use super::subscriptions::Named;
use crate::admin::{Admin, MAX_LISTED_TRANSACTIONS};
use crate::broker::Need;
use crate::model::records::url;
use bodies::{
    BufferStats, Coordinator, CoordinatorStats, InBuffer, InPendingAck, Metadata, PendingAckStats,
};

pub fn own_routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new().routes(routes!(list_transactions)).routes(routes!(get_transaction))
}

pub fn pulsars_routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new()
        .routes(routes!(list_coordinators))
        .routes(routes!(coordinator_stats))
        .routes(routes!(transaction_metadata))
        .routes(routes!(slow_transactions))
        .routes(routes!(abort_transaction))
        .routes(routes!(transaction_buffer_stats))
        .routes(routes!(transaction_in_buffer_stats))
        .routes(routes!(pending_ack_stats))
        .routes(routes!(transaction_in_pending_ack_stats))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Selection {
    /// Only those that have sent or acked there, whatever their roles. That needs an admin of its tenant.
    topic: String,
    min_age_ms: u64,
    /// 100 by default, and at most 1000.
    limit: u32,
}

/// The open transactions, oldest first. A role sees its own, and a super-user all.
#[utoipa::path(get, path = "/transactions", params(Selection), responses((status = 200, body = TransactionList)))]
async fn list_transactions(
    admin: Admin,
    Query(selection): Query<Selection>,
) -> Reply<TransactionList> {
    let Selection { topic, min_age_ms, limit } = selection;
    Ok(Json(
        admin.list_transactions(v1::ListTransactionsRequest { topic, min_age_ms, limit }).await?,
    ))
}

/// With what it has sent and acked, while it is open.
#[utoipa::path(get, path = "/transactions/{id}", responses((status = 200, body = TransactionInfo), (status = 404)))]
async fn get_transaction(admin: Admin, Path(id): Path<String>) -> Reply<TransactionInfo> {
    let transaction = id.parse::<TransactionId>()?.get();
    Ok(Json(admin.get_transaction(v1::TransactionRequest { transaction }).await?))
}

/// The two halves of Pulsar's id.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct IdPath {
    /// Always 0.
    coordinator: String,
    id: String,
}

impl IdPath {
    fn request(&self) -> Result<v1::TransactionRequest> {
        require_coordinator(&self.coordinator)?;
        Ok(v1::TransactionRequest { transaction: self.id.parse::<TransactionId>()?.get() })
    }

    async fn part_on(
        &self,
        admin: &Admin,
        topic: &TopicPath,
    ) -> Result<(TransactionInfo, Option<Part>)> {
        let topic = topic.name()?;
        let info = admin.get_transaction(self.request()?).await?;
        // A migration changes the scheme.
        let is_there = |part: &&Part| {
            part.topic.parse::<TopicName>().is_ok_and(|it| it.with_domain(topic.domain()) == topic)
        };
        let part = info
            .parts
            .iter()
            .filter(is_there)
            .max_by_key(|it| (it.sent_messages, it.acks.values().any(|it| it.entries > 0)));
        Ok((info.clone(), part.cloned()))
    }
}

fn require_coordinator(number: &str) -> Result<()> {
    match number {
        "0" => Ok(()),
        _ => Err(Error::not_found(format!("there is no transaction coordinator {number:.20?}"))),
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct TopicPath {
    tenant: String,
    namespace: String,
    topic: String,
}

impl TopicPath {
    fn name(&self) -> Result<TopicName> {
        format!("{}/{}/{}", self.tenant, self.namespace, self.topic).parse()
    }

    /// Of a plain topic or one partition. Any beyond those that can be listed are taken to count.
    async fn count_open(&self, admin: &Admin, counts: impl Fn(&Part) -> bool) -> Result<u64> {
        let topic = self.name()?.to_string();
        admin.administered_topic(&topic).await?.only_segment()?;
        let request =
            v1::ListTransactionsRequest { topic, min_age_ms: 0, limit: MAX_LISTED_TRANSACTIONS };
        let list = admin.list_transactions(request).await?;
        Ok(list.total
            - list.transactions.iter().filter(|it| !it.parts.iter().any(&counts)).count() as u64)
    }
}

#[utoipa::path(get, path = "/coordinators", responses((status = 200, body = Vec<Coordinator>)))]
async fn list_coordinators(admin: Admin) -> Reply<[Coordinator; 1]> {
    admin.require(Need::SuperUser).await?;
    let info = admin.broker.coordinator();
    let url = url("pulsar", &info.pulsar_address).or(url("pulsar+ssl", &info.pulsar_tls_address));
    Ok(Json([Coordinator { id: 0, broker_service_url: url.unwrap_or_default() }]))
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
struct OfCoordinator {
    coordinator_id: Option<String>,
}

/// Without a coordinator's id, it gives a map by that.
#[utoipa::path(get, path = "/coordinatorStats", params(OfCoordinator), responses((status = 200, body = CoordinatorStats), (status = 404)))]
async fn coordinator_stats(
    admin: Admin,
    Query(query): Query<OfCoordinator>,
) -> Result<Response, Refusal> {
    admin.require(Need::SuperUser).await?;
    query.coordinator_id.iter().try_for_each(|it| require_coordinator(it))?;
    admin.broker.catalog.catch_up().await?;
    let stats = CoordinatorStats::of(&admin.broker.catalog.transactions.register());
    Ok(match query.coordinator_id {
        Some(_) => Json(stats).into_response(),
        None => Json(BTreeMap::from([(0, stats)])).into_response(),
    })
}

#[utoipa::path(get, path = "/transactionMetadata/{coordinator}/{id}", params(IdPath), responses((status = 200, body = Metadata), (status = 404)))]
async fn transaction_metadata(admin: Admin, Path(path): Path<IdPath>) -> Reply<Metadata> {
    Ok(Json(admin.get_transaction(path.request()?).await?.into()))
}

/// The oldest thousand of those that have been open for that many milliseconds, without their topics.
#[utoipa::path(get, path = "/slowTransactions/{timeout}", params(OfCoordinator), responses((status = 200, body = BTreeMap<String, Metadata>)))]
async fn slow_transactions(
    admin: Admin,
    Path(min_age_ms): Path<u64>,
    Query(query): Query<OfCoordinator>,
) -> Reply<BTreeMap<String, Metadata>> {
    query.coordinator_id.iter().try_for_each(|it| require_coordinator(it))?;
    let request = v1::ListTransactionsRequest {
        topic: String::new(),
        min_age_ms,
        limit: MAX_LISTED_TRANSACTIONS,
    };
    let each = admin.list_transactions(request).await?.transactions.into_iter().map(Metadata::from);
    Ok(Json(each.map(|it| (it.txn_id.clone(), it)).collect()))
}

#[utoipa::path(post, path = "/abortTransaction/{coordinator}/{id}", params(IdPath), responses((status = 204), (status = 404), (status = 409)))]
async fn abort_transaction(admin: Admin, Path(path): Path<IdPath>) -> Done {
    done(admin.abort_transaction(path.request()?).await)
}

#[utoipa::path(get, path = "/transactionBufferStats/{tenant}/{namespace}/{topic}", params(TopicPath), responses((status = 200, body = BufferStats), (status = 404)))]
async fn transaction_buffer_stats(admin: Admin, Path(path): Path<TopicPath>) -> Reply<BufferStats> {
    let ongoing = path.count_open(&admin, |part| part.sent_messages > 0).await?;
    let request =
        v1::LastMessageIdsRequest { topic: path.name()?.to_string(), ..Default::default() };
    let last = admin.get_last_message_ids(request).await?.ids.pop();
    Ok(Json(BufferStats::new(ongoing, last.map(|id| MessageId::from(id).position))))
}

#[utoipa::path(get, path = "/transactionInBufferStats/{tenant}/{namespace}/{topic}/{coordinator}/{id}", params(TopicPath, IdPath), responses((status = 200, body = InBuffer), (status = 404)))]
async fn transaction_in_buffer_stats(
    admin: Admin,
    Path(topic): Path<TopicPath>,
    Path(id): Path<IdPath>,
) -> Reply<InBuffer> {
    let (info, part) = id.part_on(&admin, &topic).await?;
    Ok(Json(InBuffer {
        start_position: part.and_then(|it| it.start_position),
        aborted: bodies::is_aborted(&info),
    }))
}

#[utoipa::path(get, path = "/pendingAckStats/{tenant}/{namespace}/{topic}/{subscription}", params(TopicPath, Named), responses((status = 200, body = PendingAckStats), (status = 404)))]
async fn pending_ack_stats(
    admin: Admin,
    Path(path): Path<TopicPath>,
    Path(Named { subscription }): Path<Named>,
) -> Reply<PendingAckStats> {
    let ongoing = path.count_open(&admin, |part| part.acks.contains_key(&subscription)).await?;
    let topic = admin.topic(&path.name()?.to_string()).await?;
    match admin.broker.catalog.subscriptions(&topic).contains(&subscription) {
        true => Ok(Json(PendingAckStats::new(ongoing))),
        false => Err(crate::segment::no_such_subscription(&subscription).into()),
    }
}

#[utoipa::path(get, path = "/transactionInPendingAckStats/{tenant}/{namespace}/{topic}/{subscription}/{coordinator}/{id}", params(TopicPath, Named, IdPath), responses((status = 200, body = InPendingAck), (status = 404)))]
async fn transaction_in_pending_ack_stats(
    admin: Admin,
    Path(topic): Path<TopicPath>,
    Path(Named { subscription }): Path<Named>,
    Path(id): Path<IdPath>,
) -> Reply<InPendingAck> {
    let (_, part) = id.part_on(&admin, &topic).await?;
    Ok(Json(part.and_then(|mut it| it.acks.remove(&subscription)).unwrap_or_default().into()))
}
