//! The `Messaging` service's `Subscribe` call.

use std::time::Duration;

use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};
use geminga_client::{Checkpoint, Client, Consumer, ConsumerBuilder, PendingAck, Received};
use geminga_proto::v1::{self, subscribe_request, subscribe_response};
use geminga_proto::{Error, Result, TransactionId};
use tonic::Streaming;

use super::parts::PART_BYTES;
use super::transactions::Transacting;
use super::{Outbox, known, out_of_turn};

/// The memory that one stream's unconfirmed acks may take, and the most for one request.
const ACK_BYTES: usize = 8 << 20;

pub fn consumer_for(client: &Client, open: &subscribe_request::Open) -> Result<ConsumerBuilder> {
    let options = open.subscription.clone().unwrap_or_default();
    let slots = |range: &v1::subscription_options::SlotRange| {
        Some(range.first.try_into().ok()?..=range.last.try_into().ok()?)
    };
    let ranges: Option<Vec<_>> = options.sticky_ranges.iter().map(slots).collect();
    let mut builder = match (&*options.name, options.temporary) {
        ("", true) => client.reader(&open.topic),
        (name, temporary) => client.consumer(&open.topic, name).temporary(temporary),
    };
    builder = builder
        .subscription_type(known("subscription type", options.r#type)?)
        .start_at(options.start.unwrap_or_default().into())
        .name(options.consumer_name)
        .priority(options.priority)
        .sticky_ranges(
            ranges.ok_or_else(|| Error::invalid("sticky ranges must be within 0..65535"))?,
        )
        .read_compacted(options.read_compacted)
        .replicated(options.replicated);
    if let Some(checkpoint) = &open.checkpoint {
        builder = builder.start_at_checkpoint(Checkpoint::from_bytes(checkpoint)?);
    }
    if let Some(delay) = open.nack_delay_ms {
        builder = builder.nack_delay(Duration::from_millis(delay.into()));
    }
    if let Some(dead_letter) = &open.dead_letter {
        let topic = Some(&*dead_letter.topic).filter(|it| !it.is_empty());
        builder = builder.dead_letter(dead_letter.max_redeliveries, topic);
    }
    Ok(builder)
}

pub async fn serve(
    consumer: &mut Consumer,
    open: &subscribe_request::Open,
    transacting: &Transacting,
    mut requests: Streaming<v1::SubscribeRequest>,
    outbox: Outbox<v1::SubscribeResponse>,
) -> Result<()> {
    use subscribe_response::Response::{Delivery, Opened, Part, Undecodable};
    let mut permits = u64::from(open.permits);

    let send = |response| outbox.send(v1::SubscribeResponse { response: Some(response) });
    send(Opened(subscribe_response::Opened {})).await?;
    let mut acks = FuturesOrdered::new();
    let mut ack_bytes = outbox.account.charge(0);
    let mut is_open = true;
    while is_open || !acks.is_empty() {
        tokio::select! {
            request = requests.message(), if is_open && ack_bytes.bytes() < ACK_BYTES => {
                match request?.map(|it| it.request) {
                    Some(Some(subscribe_request::Request::Flow(flow))) => {
                        permits = permits.saturating_add(flow.permits.into());
                    }
                    Some(Some(subscribe_request::Request::Ack(it))) => {
                        let bytes = weight(&it)?;
                        ack_bytes.set(ack_bytes.bytes() + bytes);
                        acks.push_back(ack(consumer, transacting, it).map(move |confirmed| (confirmed, bytes)));
                    }
                    Some(Some(subscribe_request::Request::Nack(it))) => {
                        it.ids.into_iter().try_for_each(|id| consumer.nack(id.into()))?;
                    }
                    Some(_) => return Err(out_of_turn("open")),
                    None => is_open = false,
                }
            }
            Some((confirmed, bytes)) = acks.next() => {
                ack_bytes.set(ack_bytes.bytes() - bytes);
                if let Some(answer) = confirmed? {
                    send(answer).await?;
                }
            }
            received = consumer.receive(), if is_open && permits > 0 => {
                match received {
                    Ok(mut received) => {
                        permits -= 1;
                        let payload = &mut received.message.payload;
                        let mut rest = payload.split_off(if open.accept_parts { PART_BYTES.min(payload.len()) } else { payload.len() });
                        let _rest = outbox.account.charge(rest.len());
                        let checkpoint = open.with_checkpoints.then(|| consumer.checkpoint()).transpose()?.map(|it| it.to_bytes());
                        send(Delivery(subscribe_response::Delivery { checkpoint, ..delivery(received, rest.len()) })).await?;
                        while !rest.is_empty() {
                            send(Part(rest.split_to(PART_BYTES.min(rest.len())))).await?;
                        }
                    }
                    Err(error) if consumer.has_ended() => return Err(error),
                    Err(error) => {
                        let reason = error.to_string();
                        send(Undecodable(subscribe_response::Undecodable { reason })).await?;
                    }
                }
            }
        }
    }
    Ok(())
}

/// Each id may cost a bitmap as wide as the batch that it claims to be from.
fn weight(ack: &subscribe_request::Ack) -> Result<usize> {
    const OVERHEAD: usize = 128;
    let bytes = ack.ids.iter().map(|id| OVERHEAD + id.batch_size as usize / 8).sum::<usize>();
    match bytes {
        0..ACK_BYTES => Ok(OVERHEAD + bytes),
        _ => Err(Error::invalid("the ack names too many messages; split it")),
    }
}

/// Acks now, and resolves to the answer that is owed. An error ends the stream.
fn ack<'a>(
    consumer: &Consumer,
    transacting: &'a Transacting,
    ack: subscribe_request::Ack,
) -> impl Future<Output = Result<Option<subscribe_response::Response>>> + use<'a> {
    use subscribe_response::{AckConfirmed, AckRefused, Response};

    let pending = make_acks(consumer, transacting, &ack);
    async move {
        let confirm = async {
            for confirmation in pending? {
                confirmation.await?;
            }
            Ok::<_, Error>(())
        };
        let Err(cause) = confirm.await else {
            return Ok(ack
                .request_id
                .map(|request_id| Response::AckConfirmed(AckConfirmed { request_id })));
        };
        let Some(id) = ack.transaction.and_then(TransactionId::new) else { return Err(cause) };
        transacting.abort(vec![id]).await;
        let Some(request_id) = ack.request_id else { return Err(cause) };
        Ok(Some(Response::AckRefused(AckRefused { request_id, cause: Some(cause.into()) })))
    }
}

fn make_acks(
    consumer: &Consumer,
    transacting: &Transacting,
    ack: &subscribe_request::Ack,
) -> Result<Vec<PendingAck>> {
    let ids = ack.ids.iter().map(|&id| id.into());
    let Some(id) = ack.transaction else {
        let make = if ack.cumulative { Consumer::ack_cumulative } else { Consumer::ack };
        return Ok(ids.map(|id| make(consumer, id)).collect());
    };
    if ack.request_id.is_none() {
        return Err(Error::invalid("an ack in a transaction needs a request_id"));
    }
    if ack.cumulative {
        // After an abort, its client could not tell the messages that were on their way from those sent again.
        return Err(Error::unsupported(
            "a cumulative ack in a transaction needs the SDK; name every message",
        ));
    }
    let transaction = transacting.client().transaction(id.try_into()?);
    Ok(ids.map(|id| consumer.ack_in(&transaction, id)).collect())
}

fn delivery(received: Received, remaining_size: usize) -> subscribe_response::Delivery {
    subscribe_response::Delivery {
        id: Some(received.id.into()),
        message: Some(received.message.into()),
        producer_name: received.producer_name.to_string(),
        publish_time: received.publish_time,
        redelivery_count: received.redelivery_count,
        remaining_size: remaining_size as u64,
        checkpoint: None,
        replicated_from: received.replicated_from.map(|it| it.to_string()),
    }
}
