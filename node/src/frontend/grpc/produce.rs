//! One `Produce` call, whether it has its own stream or shares one.

use std::sync::Arc;

use futures::{Stream, StreamExt};
use geminga_proto::transport::Channel;
use geminga_proto::v1::{self, produce_request, produce_response};
use geminga_proto::{Error, Result};
use tokio::sync::mpsc;

use super::origin::{Origin, attachment};
use super::{Permit, known, out_of_turn};
use crate::broker::{Broker, Need, Producer};
use crate::model::records::KeyHash;
use crate::model::{Lane, SegmentKey};
use crate::segment::{ClientInfo, ProducerOptions, Published, Receipt, Resume, Routing};

/// Requests of one call that may await their quorum.
const PUBLISHES_IN_FLIGHT: usize = 1024;

/// A call whose first request is allowed.
pub struct Opening<'a> {
    attach: &'a produce_request::Attach,
    client: ClientInfo,
    pub permit: Permit,
    key: SegmentKey,
    /// The way to the owner, if the call is not to be served here.
    pub relay_to: Option<Channel>,
}

pub struct Attached {
    producer: Producer,
    answer: produce_response::Attached,
}

impl<'a> Opening<'a> {
    pub async fn find(
        broker: &Arc<Broker>,
        origin: &Origin,
        first: &'a v1::ProduceRequest,
    ) -> Result<Self> {
        let Some(produce_request::Request::Attach(attach)) = &first.request else {
            return Err(out_of_turn("attach"));
        };
        // Before any relay, which an owner would take for a node's own call.
        let client = origin.client(attach.on_behalf.as_ref())?;
        let (permit, key, relay_to) =
            origin.find(broker, attach.segment.as_ref(), Need::Produce).await?;
        Ok(Self { attach, client, permit, key, relay_to })
    }

    pub async fn attach(self, broker: &Broker) -> Result<(Permit, Attached)> {
        let Self { attach, client, permit, key, .. } = self;
        let on_behalf = attach.on_behalf.as_ref();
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
        let attach =
            async { broker.attach_producer(broker.segment(&key)?, options, async {}).await };
        let (mut producer, attached) = permit.audited(permit.during(attach)).await?;
        producer.set_token_expiry(permit.caller.expires_at);
        let answer = produce_response::Attached {
            last_sequence_id: attached.last_sequence_id,
            missed: attached.missed.into_iter().map(receipt).collect(),
            outcome_unknown: attached.outcome_unknown,
            log_end: attached.log_end,
            topic_epoch: attached.topic_epoch,
            is_sealed: attached.is_sealed,
            incomplete: on_behalf.map(|_| attached.incomplete).unwrap_or_default(),
            undecided: attached
                .undecided
                .into_iter()
                .filter(|_| on_behalf.is_some())
                .map(|(id, last)| (id.get(), last))
                .collect(),
        };
        Ok((permit, Attached { producer, answer }))
    }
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

/// Answers the first request, and then takes the rest.
pub async fn serve<F: Future<Output = Result<()>>>(
    Attached { mut producer, answer }: Attached,
    mut requests: impl Stream<Item = Result<v1::ProduceRequest>> + Unpin,
    send: impl Fn(v1::ProduceResponse) -> F,
) -> Result<()> {
    let send = move |response| send(v1::ProduceResponse { response: Some(response) });
    send(produce_response::Response::Attached(answer)).await?;
    let (pending, mut published) = mpsc::channel(PUBLISHES_IN_FLIGHT);
    let accept = async move {
        loop {
            let request = tokio::select! {
                request = requests.next() => request.transpose()?,
                error = producer.ended() => return Err(error),
            };
            let mut entries = match request.map(|it| it.request) {
                Some(Some(produce_request::Request::Entries(entries))) => {
                    entries.entries.into_iter()
                }
                Some(_) => return Err(out_of_turn("attach")),
                None => return Ok(()),
            };
            loop {
                let Ok(slot) = pending.reserve().await else { return Ok(()) };
                let outcome = producer.publish(&mut entries).await.outcome;
                let is_partial = entries.len() > 0;
                slot.send((outcome, is_partial));
                if !is_partial {
                    break;
                }
            }
            if let Some(refusal) = producer.refusal() {
                return Err(refusal.clone());
            }
        }
    };
    let answer = async {
        while let Some((outcome, is_partial)) = published.recv().await {
            let Published { receipts, passed_over, refusal } = outcome.await?;
            let receipts = receipts.into_iter().map(receipt).collect();
            send(produce_response::Response::Receipts(produce_response::Receipts {
                receipts,
                is_partial,
                passed_over: passed_over
                    .into_iter()
                    .map(|(place, it)| (place as u32, it.into()))
                    .collect(),
            }))
            .await?;
            refusal.map_or(Ok(()), Err)?;
        }
        Ok(())
    };
    // A refusal comes after the receipts of everything before it, which is how it names its entry.
    let (refusal, ()) = tokio::try_join!(async { Ok::<_, Error>(accept.await) }, answer)?;
    refusal
}
