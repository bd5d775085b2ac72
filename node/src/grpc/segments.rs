//! The `Segments` service: the SDK's direct path to a segment's owner.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesOrdered;
use geminga_proto::unacked::Unacked;
use geminga_proto::v1::{
    self, consume_request, consume_response, produce_request, produce_response,
};
use geminga_proto::{Error, Position, Result};
use tokio::sync::mpsc;
use tonic::{Request, Response, Streaming};

use super::{Answer, Outbox, Responses, known, out_of_turn, respond};
use crate::broker::{Broker, SegmentKey, Topic};
use crate::segment::{
    Ack, Attachment, Consumer, ConsumerOptions, Delivery, Producer, ProducerOptions, Receipt,
    Resume,
};

/// Requests of one stream that may await their quorum.
const PUBLISHES_IN_FLIGHT: usize = 1024;
const ACKS_IN_FLIGHT: usize = 8;

pub struct Service(pub Arc<Broker>);

impl Service {
    async fn find(&self, name: Option<v1::SegmentName>) -> Result<SegmentKey> {
        let name = name.unwrap_or_default();
        self.0.find_segment(&name.topic.parse()?, name.segment).await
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
        let topic = self.0.open_topic(&request.into_inner().topic.parse()?).await?;
        let layout = layout(&topic, self.0.settings.max_message_size);
        // A plain topic's layout never changes, so the session has nothing more to say.
        let session = futures::stream::iter([Ok(layout)]).chain(futures::stream::pending());
        Ok(Response::new(session.boxed()))
    }

    async fn locate(&self, request: Request<v1::LocateRequest>) -> Answer<v1::LocateResponse> {
        let owner = self.0.locate(&self.find(request.into_inner().segment).await?).await?;
        let nodes = self.0.ownership.live_nodes()?.into_iter().map(|node| node.info.grpc_address);
        Ok(Response::new(v1::LocateResponse {
            owner: owner.info.grpc_address,
            nodes: nodes.collect(),
        }))
    }

    async fn produce(
        &self,
        request: Request<Streaming<v1::ProduceRequest>>,
    ) -> Answer<Self::ProduceStream> {
        let mut requests = request.into_inner();
        let Some(produce_request::Request::Attach(attach)) =
            requests.message().await?.and_then(|it| it.request)
        else {
            return Err(out_of_turn("attach").into());
        };
        let options = ProducerOptions {
            name: attach.producer_name,
            attachment: attachment(attach.attachment)?,
            resume: (attach.resume)
                .map(|it| Resume { sequence_id: it.sequence_id, log_end: it.log_end }),
        };
        let segment = self.0.segment(&self.find(attach.segment).await?)?;
        let (producer, attached) = segment.attach_producer(options).await?;
        let attached = produce_response::Response::Attached(produce_response::Attached {
            last_sequence_id: attached.last_sequence_id,
            missed: attached.missed.into_iter().map(receipt).collect(),
            outcome_unknown: attached.outcome_unknown,
            log_end: attached.log_end,
        });
        respond(|outbox| async move {
            outbox.send(v1::ProduceResponse { response: Some(attached) }).await?;
            produce(producer, requests, outbox).await
        })
    }

    async fn consume(
        &self,
        request: Request<Streaming<v1::ConsumeRequest>>,
    ) -> Answer<Self::ConsumeStream> {
        let mut requests = request.into_inner();
        let Some(consume_request::Request::Attach(attach)) =
            requests.message().await?.and_then(|it| it.request)
        else {
            return Err(out_of_turn("attach").into());
        };
        let v1::SubscriptionType::Exclusive = known("subscription type", attach.r#type)?;
        let initial_position: v1::InitialPosition =
            known("initial position", attach.initial_position)?;
        let options = ConsumerOptions {
            subscription: attach.subscription,
            from_earliest: initial_position == v1::InitialPosition::Earliest,
            attachment: attachment(attach.attachment)?,
            resume_after: attach.resume_after.map(Position::from),
        };
        let consumer =
            self.0.segment(&self.find(attach.segment).await?)?.attach_consumer(options).await?;
        respond(|outbox| consume(consumer, requests, outbox))
    }
}

fn layout(topic: &Topic, max_message_size: usize) -> v1::Layout {
    let whole_range = |key: SegmentKey| v1::layout::Segment {
        id: key.id,
        first_slot: 0,
        last_slot: u16::MAX.into(),
    };
    v1::Layout {
        topic: topic.name.to_string(),
        epoch: topic.stat.created,
        segments: topic.segments().map(whole_range).collect(),
        max_message_size: max_message_size as u32,
    }
}

fn attachment(attachment: Option<v1::Attachment>) -> Result<Attachment> {
    let v1::Attachment { instance, attempt } =
        attachment.ok_or_else(|| Error::invalid("`attach` needs an `attachment`"))?;
    Ok(Attachment { instance, attempt })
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
            slot.send(producer.publish(entries).await);
            if let Some(refusal) = producer.refusal() {
                return Err(refusal.clone());
            }
        }
    };
    let answer = async {
        while let Some(receipts) = published.recv().await {
            let receipts = receipts.await?.into_iter().map(receipt).collect();
            let response =
                produce_response::Response::Receipts(produce_response::Receipts { receipts });
            outbox.send(v1::ProduceResponse { response: Some(response) }).await?;
        }
        Ok(())
    };
    // A refusal comes after the receipts of everything before it, which is how it names its entry.
    let (refusal, ()) = tokio::try_join!(async { Ok::<_, Error>(accept.await) }, answer)?;
    refusal
}

async fn consume(
    mut consumer: Consumer,
    mut requests: Streaming<v1::ConsumeRequest>,
    outbox: Outbox<v1::ConsumeResponse>,
) -> Result<()> {
    use consume_response::Response::{AckConfirmed, Attached, Entries};

    let send = |response| outbox.send(v1::ConsumeResponse { response: Some(response) });
    send(Attached(consume_response::Attached {})).await?;
    let mut acks = FuturesOrdered::new();
    let mut is_open = true;
    while is_open || !acks.is_empty() {
        tokio::select! {
            request = requests.message(), if is_open && acks.len() < ACKS_IN_FLIGHT => {
                match request?.map(|it| it.request) {
                    Some(Some(consume_request::Request::Flow(flow))) => consumer.grant(flow.messages, flow.bytes),
                    Some(Some(consume_request::Request::Ack(it))) => acks.push_back(consumer.ack(ack(it))?),
                    Some(_) => return Err(out_of_turn("attach")),
                    None => is_open = false,
                }
            }
            Some(confirmed) = acks.next() => {
                confirmed?;
                send(AckConfirmed(consume_response::AckConfirmed {})).await?;
            }
            deliveries = consumer.next_entries(), if is_open => {
                let entries = deliveries?.into_iter().map(entry).collect();
                send(Entries(consume_response::Entries { entries })).await?;
            }
        }
    }
    Ok(())
}

fn ack(ack: consume_request::Ack) -> Ack {
    Ack {
        all_before: ack.all_before.map(Position::from),
        entries: (ack.entries.into_iter())
            .map(|it| (it.position.unwrap_or_default().into(), Unacked::from_words(it.unacked)))
            .collect(),
    }
}

fn entry(Delivery { position, data, unacked, cost }: Delivery) -> consume_response::Entry {
    consume_response::Entry {
        position: Some(position.into()),
        data,
        unacked: unacked.words().to_vec(),
        cost,
    }
}
