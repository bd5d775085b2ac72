//! The `Segments` service: the SDK's direct path to a segment's owner.

use std::sync::Arc;

use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use geminga_proto::unacked::Unacked;
use geminga_proto::v1::{self, consume_request, consume_response};
use geminga_proto::{Error, Position, Result};
use tonic::{Request, Response, Streaming};

use super::gate::{account_of, caller_of};
use super::origin::{Origin, attachment};
use super::produce::{self, Opening};
use super::relay::{Stub, relay};
use super::{Answer, Outbox, Responses, known, layouts, out_of_turn, produce_many, respond};
use crate::auth::allow_renewal;
use crate::broker::{Broker, Consumer, Event, Membership, Need};
use crate::segment::{Ack, ConsumerOptions, Delivery};

const ACKS_IN_FLIGHT: usize = 8;

pub struct Service(pub Arc<Broker>);

#[tonic::async_trait]
impl v1::segments_server::Segments for Service {
    type WatchLayoutStream = Responses<v1::Layout>;
    type ProduceStream = Responses<v1::ProduceResponse>;
    type ProduceManyStream = Responses<v1::ProduceManyResponse>;
    type ConsumeStream = Responses<v1::ConsumeResponse>;

    async fn watch_layout(
        &self,
        request: Request<v1::WatchLayoutRequest>,
    ) -> Answer<Self::WatchLayoutStream> {
        layouts::watch(
            self.0.clone(),
            caller_of(&request)?,
            account_of(&request),
            request.into_inner(),
        )
        .await
    }

    async fn leave_group(&self, request: Request<v1::LeaveGroupRequest>) -> Answer<v1::Empty> {
        let caller = caller_of(&request)?;
        let v1::LeaveGroupRequest { topic, topic_id, member } = request.into_inner();
        let member = member.unwrap_or_default();
        self.0.authorize(&caller, &layouts::need_of(&member, topic.parse()?)).await?;
        let topic = self.0.catalog.find_with_id(&topic.parse()?, topic_id).await?;
        Membership::new(self.0.clone(), topic, &member)?.leave().await?;
        Ok(Response::new(v1::Empty {}))
    }

    async fn locate(&self, request: Request<v1::LocateRequest>) -> Answer<v1::LocateResponse> {
        let caller = caller_of(&request)?;
        let name = request.into_inner().segment.unwrap_or_default();
        self.0.authorize(&caller, &Need::Look(name.topic.parse()?)).await.map_err(allow_renewal)?;
        let key = self.0.find_segment(&name).await?;
        Ok(Response::new(layouts::locate(&self.0, &key).await?))
    }

    async fn produce(
        &self,
        request: Request<Streaming<v1::ProduceRequest>>,
    ) -> Answer<Self::ProduceStream> {
        let origin = Origin::of(&request)?;
        let mut requests = request.into_inner();
        let first = requests.message().await?.unwrap_or_default();
        let mut opening = Opening::find(&self.0, &origin, &first).await?;
        if let Some(owner) = opening.relay_to.take() {
            let permit = opening.permit;
            let call = |mut stub: Stub, it| async move { stub.produce(it).await };
            return Ok(permit.audited(relay(owner, first, requests, call)).await?);
        }
        let (permit, attached) = opening.attach(&self.0).await?;
        respond(permit, origin.account, |outbox| async move {
            produce::serve(attached, requests.map_err(Error::from), |it| outbox.send(it)).await
        })
    }

    async fn produce_many(
        &self,
        request: Request<Streaming<v1::ProduceManyRequest>>,
    ) -> Answer<Self::ProduceManyStream> {
        produce_many::serve(self.0.clone(), request)
    }

    async fn consume(
        &self,
        request: Request<Streaming<v1::ConsumeRequest>>,
    ) -> Answer<Self::ConsumeStream> {
        let origin = Origin::of(&request)?;
        let mut requests = request.into_inner();
        let first = requests.message().await?.unwrap_or_default();
        let Some(consume_request::Request::Attach(attach)) = &first.request else {
            return Err(out_of_turn("attach").into());
        };
        let on_behalf = attach.on_behalf.as_ref();
        let client = origin.client(on_behalf)?;
        let subscription = attach.subscription.clone().unwrap_or_default();
        let need = |topic| Need::Subscribe(topic, subscription.name.clone());
        let (permit, key, owner) = origin.find(&self.0, attach.segment.as_ref(), need).await?;
        if let Some(owner) = owner {
            let call = |mut stub: Stub, it| async move { stub.consume(it).await };
            return Ok(permit.audited(relay(owner, first, requests, call)).await?);
        }
        let options = ConsumerOptions {
            subscription: subscription.name.into(),
            kind: known("subscription type", subscription.r#type)?,
            start: subscription.start.try_into()?,
            is_durable: !subscription.temporary,
            name: subscription.consumer_name,
            priority: subscription.priority,
            sticky_ranges: subscription
                .sticky_ranges
                .iter()
                .map(|it| it.first.into()..=it.last.into())
                .collect(),
            is_unordered: on_behalf.is_some_and(|it| it.is_unordered),
            buckets: None,
            expects_bytes: on_behalf.is_some_and(|it| !it.has_schema),
            subscription_properties: Default::default(),
            is_replicated: subscription.replicated,
            read_compacted: subscription.read_compacted,
            attachment: attachment(attach.attachment)?,
            resume: attach.resume,
            client,
        };
        let account = origin.account.clone();
        let attach =
            async { self.0.attach_consumer(self.0.segment(&key)?, options, account).await };
        let (consumer, progress) = permit.audited(attach).await?;
        let has_details = on_behalf.is_some();
        respond(permit, origin.account, |outbox| {
            consume(consumer, progress, has_details, requests, outbox)
        })
    }
}

async fn consume(
    mut consumer: Consumer,
    progress: v1::Progress,
    has_details: bool,
    mut requests: Streaming<v1::ConsumeRequest>,
    outbox: Outbox<v1::ConsumeResponse>,
) -> Result<()> {
    use consume_response::Response::{AckConfirmed, Attached, Drained, End, Entries};

    let send = |response| outbox.send(v1::ConsumeResponse { response: Some(response) });
    send(Attached(consume_response::Attached { progress: Some(progress) })).await?;
    let mut acks = FuturesOrdered::new();
    let mut is_open = true;
    while is_open || !acks.is_empty() {
        tokio::select! {
            request = requests.message(), if is_open && acks.len() < ACKS_IN_FLIGHT => {
                match request?.map(|it| it.request) {
                    Some(Some(consume_request::Request::Flow(flow))) => consumer.grant(flow.messages, flow.bytes),
                    Some(Some(consume_request::Request::Ack(it))) => {
                        let is_in_transaction = it.transaction.is_some();
                        let confirmed = consumer.ack(ack(it)?).map(move |it| confirmation(it, is_in_transaction));
                        acks.push_back(confirmed.map_ok(Some).boxed());
                    }
                    Some(Some(consume_request::Request::Redeliver(it))) => {
                        let entries = (!it.all).then(|| it.entries.into_iter().map(Position::from).collect());
                        acks.push_back(consumer.redeliver(entries).map_ok(|()| None).boxed());
                    }
                    Some(_) => return Err(out_of_turn("attach")),
                    None => is_open = false,
                }
            }
            Some(owed) = acks.next() => {
                if let Some(confirmation) = owed? {
                    send(AckConfirmed(confirmation)).await?;
                }
            }
            event = consumer.next_event(), if is_open => match event? {
                Event::Entries(deliveries) => {
                    let entries = deliveries.into_iter().map(|it| entry(it, has_details)).collect();
                    send(Entries(consume_response::Entries { entries })).await?;
                }
                Event::End => send(End(v1::Empty {})).await?,
                Event::Drained => send(Drained(v1::Empty {})).await?,
                Event::Active(_) => {}
            },
        }
    }
    Ok(())
}

/// The stream goes on after an ack in a transaction has been refused.
fn confirmation(
    outcome: Result<()>,
    is_in_transaction: bool,
) -> Result<consume_response::AckConfirmed> {
    let refusal = match outcome {
        Err(error) if is_in_transaction && !error.is_retryable() => Some(error.into()),
        outcome => outcome.map(|()| None)?,
    };
    Ok(consume_response::AckConfirmed { refusal })
}

fn ack(request: consume_request::Ack) -> Result<Ack> {
    let consume_request::Ack { entries, all_before, transaction, resend_token } = request;
    let sizes = transaction.map(|_| entries.iter().map(|it| it.batch_size).collect());
    let entry = |it: consume_request::EntryAck| {
        (it.position.unwrap_or_default().into(), Unacked::from_words(it.unacked))
    };
    let ack = Ack::new(all_before.map(Position::from), entries.into_iter().map(entry).collect());
    match transaction.zip(sizes) {
        Some((id, sizes)) => Ok(ack.within(id.try_into()?, resend_token, sizes)),
        None => Ok(ack),
    }
}

fn entry(delivery: Delivery, has_details: bool) -> consume_response::Entry {
    let details = has_details.then(|| consume_response::Details {
        broker_time: delivery.broker_time,
        last_index: delivery.last_index,
        own_position: delivery.chunk_of.map(|_| delivery.position.into()),
        last_offset: delivery.chunk_of.map_or(0, |it| it.offset),
        is_start: delivery.chunk_of.is_some_and(|it| it.is_start),
        is_interleaved: delivery.chunk_of.is_some_and(|it| it.is_interleaved),
    });
    let Delivery { position, offset, data, unacked, cost, redelivery_count, chunk_of, .. } =
        delivery;
    let position = chunk_of.map_or(position, |message| message.position);
    let (position, unacked) = (Some(position.into()), unacked.words().to_vec());
    consume_response::Entry {
        position,
        offset,
        data,
        unacked,
        cost,
        redelivery_count,
        is_chunk: chunk_of.is_some(),
        details,
    }
}
