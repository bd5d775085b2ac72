//! The `Segments` service: the SDK's direct path to a segment's owner.

use std::sync::Arc;

use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt, TryFutureExt};
use geminga_proto::transport::Channel;
use geminga_proto::unacked::Unacked;
use geminga_proto::v1::{
    self, consume_request, consume_response, produce_request, produce_response,
};
use geminga_proto::{Error, Position, Result, TopicName, unix_millis};
use tokio::sync::mpsc;

use tonic::{Request, Response, Streaming};

use super::gate::{account_of, caller_of};
use super::relay::relay;
use super::{
    Answer, Outbox, Permit, Responses, is_forwarded, known, layouts, out_of_turn, respond,
};
use crate::auth::{Caller, allow_renewal};
use crate::broker::{Broker, Consumer, Event, Membership, Need, Producer};
use crate::frontend::listen::Remote;
use crate::model::records::KeyHash;
use crate::model::{Lane, SegmentKey};
use crate::quota::Account;
use crate::segment::{
    Ack, Attachment, ClientInfo, ConsumerOptions, Delivery, ProducerOptions, Published, Receipt,
    Resume, Routing,
};

/// Requests of one stream that may await their quorum.
const PUBLISHES_IN_FLIGHT: usize = 1024;
const ACKS_IN_FLIGHT: usize = 8;

pub struct Service(pub Arc<Broker>);

impl Service {
    /// The segment, and the way to its owner if the stream is to be relayed there.
    async fn find(
        &self,
        name: Option<&v1::SegmentName>,
        origin: &Origin,
        need: impl FnOnce(TopicName) -> Need,
    ) -> Result<(Permit, SegmentKey, Option<Channel>)> {
        let name = name.ok_or_else(|| Error::invalid("no segment is named"))?;
        let permit =
            Permit::resumable(&self.0, origin.caller.clone(), need(name.topic.parse()?)).await?;
        let key = self.0.find_segment(name).await?;
        let owner = match self.0.settings.relay && !origin.is_relay {
            true => self.0.remote_owner(&key, &origin.caller).await?,
            false => None,
        };
        Ok((permit, key, owner))
    }
}

struct Origin {
    caller: Caller,
    account: Account,
    is_relay: bool,
    info: ClientInfo,
}

impl Origin {
    fn of<T>(request: &Request<T>) -> Result<Self> {
        let caller = caller_of(request)?;
        let agent = request.metadata().get("user-agent").and_then(|agent| agent.to_str().ok());
        let address = request.extensions().get::<Remote>().map(|remote| remote.address);
        Ok(Self {
            account: account_of(request),
            is_relay: is_forwarded(request, &caller),
            info: ClientInfo::new(
                0,
                address,
                agent.unwrap_or_default(),
                Default::default(),
                unix_millis(),
            )
            .with_role(caller.role.clone()),
            caller,
        })
    }

    /// Who is to be shown as attached.
    fn client(&self, on_behalf: Option<&v1::OnBehalf>) -> Result<ClientInfo> {
        let Some(it) = on_behalf else { return Ok(self.info.clone()) };
        if !self.is_relay {
            return Err(Error::invalid("only a node may attach on a client's behalf"));
        }
        let info = ClientInfo::new(
            it.id,
            it.address.parse().ok(),
            &it.version,
            it.properties.clone(),
            it.connected_at,
        );
        Ok(info.with_role(it.role.as_deref().map(Arc::from)).of_pulsar(true))
    }
}

#[tonic::async_trait]
impl v1::segments_server::Segments for Service {
    type WatchLayoutStream = Responses<v1::Layout>;
    type ProduceStream = Responses<v1::ProduceResponse>;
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
        let (caller, name) =
            (caller_of(&request)?, request.into_inner().segment.unwrap_or_default());
        self.0.authorize(&caller, &Need::Look(name.topic.parse()?)).await.map_err(allow_renewal)?;
        let key = self.0.find_segment(&name).await?;
        Ok(Response::new(layouts::locate(&self.0, &key).await?))
    }

    async fn produce(
        &self,
        request: Request<Streaming<v1::ProduceRequest>>,
    ) -> Answer<Self::ProduceStream> {
        let (origin, mut requests) = (Origin::of(&request)?, request.into_inner());
        let first = requests.message().await?.unwrap_or_default();
        let Some(produce_request::Request::Attach(attach)) = &first.request else {
            return Err(out_of_turn("attach").into());
        };
        // Before any relay, which an owner would take for a node's own call.
        let on_behalf = attach.on_behalf.as_ref();
        let client = origin.client(on_behalf)?;
        let (permit, key, owner) =
            self.find(attach.segment.as_ref(), &origin, Need::Produce).await?;
        if let Some(owner) = owner {
            return relay(
                owner,
                first,
                requests,
                |mut stub, it| async move { stub.produce(it).await },
            )
            .await;
        }
        let options = ProducerOptions {
            name: attach.producer_name.as_str().into(),
            attachment: attachment(attach.attachment)?,
            resume: (attach.resume)
                .map(|it| Resume { sequence_id: it.sequence_id, log_end: it.log_end }),
            access: known("access mode", attach.access_mode)?,
            topic_epoch: attach.topic_epoch,
            routing: routing(attach.routing)?,
            lane: on_behalf.and_then(|it| it.lane).map(Lane),
            deduplication: Some(on_behalf.is_none_or(|it| it.deduplicates)),
            has_schema: on_behalf.is_some_and(|it| it.has_schema),
            encrypts: on_behalf.is_some_and(|it| it.encrypts),
            client,
        };
        let (mut producer, attached) =
            permit.during(self.0.attach_producer(self.0.segment(&key)?, options, async {})).await?;
        producer.set_token_expiry(permit.caller.expires_at);
        let attached = produce_response::Response::Attached(produce_response::Attached {
            last_sequence_id: attached.last_sequence_id,
            missed: attached.missed.into_iter().map(receipt).collect(),
            outcome_unknown: attached.outcome_unknown,
            log_end: attached.log_end,
            topic_epoch: attached.topic_epoch,
            is_sealed: attached.is_sealed,
            incomplete: on_behalf.map(|_| attached.incomplete).unwrap_or_default(),
        });
        respond(permit, origin.account, |outbox| async move {
            outbox.send(v1::ProduceResponse { response: Some(attached) }).await?;
            produce(producer, requests, outbox).await
        })
    }

    async fn consume(
        &self,
        request: Request<Streaming<v1::ConsumeRequest>>,
    ) -> Answer<Self::ConsumeStream> {
        let (origin, mut requests) = (Origin::of(&request)?, request.into_inner());
        let first = requests.message().await?.unwrap_or_default();
        let Some(consume_request::Request::Attach(attach)) = &first.request else {
            return Err(out_of_turn("attach").into());
        };
        let on_behalf = attach.on_behalf.as_ref();
        let client = origin.client(on_behalf)?;
        let subscription = attach.subscription.clone().unwrap_or_default();
        let need = |topic| Need::Subscribe(topic, subscription.name.clone());
        let (permit, key, owner) = self.find(attach.segment.as_ref(), &origin, need).await?;
        if let Some(owner) = owner {
            return relay(
                owner,
                first,
                requests,
                |mut stub, it| async move { stub.consume(it).await },
            )
            .await;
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
            read_compacted: subscription.read_compacted,
            attachment: attachment(attach.attachment)?,
            resume: attach.resume,
            client,
        };
        let (consumer, progress) =
            self.0.attach_consumer(self.0.segment(&key)?, options, origin.account.clone()).await?;
        let has_details = on_behalf.is_some();
        respond(permit, origin.account, |outbox| {
            consume(consumer, progress, has_details, requests, outbox)
        })
    }
}

fn attachment(attachment: Option<v1::Attachment>) -> Result<Attachment> {
    let v1::Attachment { instance, attempt } =
        attachment.ok_or_else(|| Error::invalid("`attach` needs an `attachment`"))?;
    Ok(Attachment { instance, attempt })
}

fn routing(declared: Option<produce_request::Routing>) -> Result<Routing> {
    use produce_request::routing::KeyHash as Declared;

    let Some(produce_request::Routing { partitions, key_hash }) = declared else {
        return Ok(Routing::Undeclared);
    };
    let key_hash = match known("key hash", key_hash)? {
        Declared::Murmur3 => KeyHash::Murmur3,
        Declared::JavaString => KeyHash::JavaString,
    };
    Ok(match partitions {
        0 => Routing::ClientsOwn,
        _ => Routing::Declared { partitions, key_hash },
    })
}

fn receipt(receipt: Receipt) -> produce_response::Receipt {
    produce_response::Receipt {
        sequence_id: receipt.sequence_id,
        position: receipt.position.map(Into::into),
    }
}

async fn produce(
    mut producer: Producer,
    mut requests: Streaming<v1::ProduceRequest>,
    outbox: Outbox<v1::ProduceResponse>,
) -> Result<()> {
    let (pending, mut published) = mpsc::channel(PUBLISHES_IN_FLIGHT);
    let accept = async move {
        loop {
            let request = tokio::select! {
                request = requests.message() => request?,
                error = producer.ended() => return Err(error),
            };
            let entries = match request.map(|it| it.request) {
                Some(Some(produce_request::Request::Entries(entries))) => entries.entries,
                Some(_) => return Err(out_of_turn("attach")),
                None => return Ok(()),
            };
            let Ok(slot) = pending.reserve().await else { return Ok(()) };
            slot.send(producer.publish(entries).await.outcome);
            if let Some(refusal) = producer.refusal() {
                return Err(refusal.clone());
            }
        }
    };
    let answer = async {
        while let Some(outcome) = published.recv().await {
            let Published { receipts, refusal } = outcome.await?;
            let receipts = receipts.into_iter().map(receipt).collect();
            let response =
                produce_response::Response::Receipts(produce_response::Receipts { receipts });
            outbox.send(v1::ProduceResponse { response: Some(response) }).await?;
            refusal.map_or(Ok(()), Err)?;
        }
        Ok(())
    };
    // A refusal comes after the receipts of everything before it, which is how it names its entry.
    let (refusal, ()) = tokio::try_join!(async { Ok::<_, Error>(accept.await) }, answer)?;
    refusal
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
                        acks.push_back(consumer.ack(ack(it)).map_ok(|()| true).boxed());
                    }
                    Some(Some(consume_request::Request::Redeliver(it))) => {
                        let entries = (!it.all).then(|| it.entries.into_iter().map(Position::from).collect());
                        acks.push_back(consumer.redeliver(entries).map_ok(|()| false).boxed());
                    }
                    Some(_) => return Err(out_of_turn("attach")),
                    None => is_open = false,
                }
            }
            Some(is_ack) = acks.next() => {
                if is_ack? {
                    send(AckConfirmed(consume_response::AckConfirmed {})).await?;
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

fn ack(ack: consume_request::Ack) -> Ack {
    let entry = |it: consume_request::EntryAck| {
        (it.position.unwrap_or_default().into(), Unacked::from_words(it.unacked))
    };
    Ack::new(ack.all_before.map(Position::from), ack.entries.into_iter().map(entry).collect())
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
