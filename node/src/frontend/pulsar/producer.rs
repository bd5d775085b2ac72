//! One producer of a Pulsar connection.

use std::sync::Arc;

use futures::FutureExt;
use geminga_proto::pulsar::{self, Code, Command, Frame, ProducerSuccess};
use geminga_proto::v1::AccessMode;
use geminga_proto::{Error, ErrorKind, Result, TopicName, entry};
use rand::distr::{Alphanumeric, SampleString};
use tokio::sync::mpsc;

use super::client::Client;
use super::connection::{Inbox, answer_unattached, finish};
use super::fields;
use super::lookup::register_schema;
use super::translate::{self, UNSOLICITED, code, failure};
use crate::broker::{Need, Producer};
use crate::model::stable_hash;
use crate::segment::{
    Attachment, ProducerOptions, Published, Routing, Target, require_auto_creation,
};

const SENDS_PER_BATCH: usize = 1024;
const BATCHES_IN_FLIGHT: usize = 1024;
const MAX_REFUSED_PRODUCERS: usize = 1024;
/// No longer than Pulsar's, since clients count the name against the size limit.
const MADE_UP_NAME_CHARS: usize = 12;

/// Why a producer's attachment ends.
enum End {
    ClosedByClient(u64),
    /// This send was refused, and so were all later ones.
    Refused(pulsar::Publish, Error),
    Evicted,
}

pub async fn serve(client: Arc<Client>, request: pulsar::Producer, mut inbox: Inbox) {
    let id = request.producer_id;
    let refusal = client.refused_producers.lock().remove(&id);
    if let Some((code, error)) = refusal {
        return finish(&client, inbox, [failure(request.request_id, code, &error)]).await;
    }
    let closed_meanwhile = async {
        loop {
            match inbox.recv().await.map(|(frame, _)| frame.command) {
                Some(Command::CloseProducer(close)) => return close.request_id,
                Some(command) => answer_unattached(&client, command).await,
                None => std::future::pending().await,
            }
        }
    };
    let attached = tokio::select! {
        attached = attach(&client, &request) => attached.map_err(|error| failure(request.request_id, translate::producer_code(&error), &error)),
        request_id = closed_meanwhile => Err(translate::success(request_id)),
    };
    let (producer, success, partition) = match attached {
        Ok(attached) => attached,
        Err(answer) => return finish(&client, inbox, [answer]).await,
    };
    client.outbox.send(Command::ProducerSuccess(success.clone())).await;

    let close = Command::CloseProducer(pulsar::Close { id, request_id: UNSOLICITED });
    let need = Need::Produce(producer.topic().clone());
    let end = tokio::select! {
        end = publish(&client, producer, &success, partition, &mut inbox) => end,
        _ = client.broker.lapse(&client.caller, &need) => End::Evicted,
    };
    let must_hang_up = client.ignores_closes() && !matches!(end, End::ClosedByClient(_));
    let last_words = match end {
        End::ClosedByClient(request_id) => vec![translate::success(request_id)],
        End::Evicted => vec![close],
        End::Refused(send, error) => {
            // Since 6.9, the Rust client would take a close to mean that the send was lost, and repeat it.
            let close = (!must_hang_up).then_some(close);
            Vec::from_iter(refuse(&client, send, error).into_iter().chain(close))
        }
    };
    finish(&client, inbox, last_words).await;
    if must_hang_up {
        client.outbox.hang_up();
    }
}

/// Has the client fail a send, in whatever way it does that. The close that follows makes it attach
/// again, and resend what it has not failed.
fn refuse(client: &Client, send: pulsar::Publish, error: Error) -> Option<Command> {
    tracing::warn!(peer = %client.peer, %error, "refused a send");
    let pulsar::Publish { producer_id, sequence_id, .. } = send;
    let send_error = |code: Code| {
        let message = error.to_string();
        Some(Command::SendError(pulsar::SendError {
            producer_id,
            sequence_id,
            error: code as i32,
            message,
        }))
    };
    let at_next_attachment = match error.kind() {
        ErrorKind::Corrupt => return send_error(Code::Checksum),
        // Go fails no send for a send's error. For this code it fails all that are pending, and goes on.
        _ if client.outlasts_quota_refusals() => Code::BacklogException,
        _ if client.is_go() => Code::ProducerFenced,
        // No code of a send's error makes every client fail all the chunks of a message.
        ErrorKind::Abandoned => Code::ProducerFenced,
        // On any other code it drops its connection, and sends the same again.
        _ if client.is_cpp() => return send_error(Code::Checksum),
        _ => return send_error(code(&error)),
    };
    let mut refused = client.refused_producers.lock();
    if refused.len() < MAX_REFUSED_PRODUCERS {
        refused.insert(producer_id, (at_next_attachment, error));
    }
    None
}

async fn attach(
    client: &Client,
    request: &pulsar::Producer,
) -> Result<(Producer, ProducerSuccess, Option<u32>)> {
    let broker = &client.broker;
    let topic: TopicName = request.topic.parse()?;
    let need = Need::Produce(topic.clone());
    broker.authorize(&client.caller, &need).await?;
    let initial_subscription = Some(request.initial_subscription()).filter(|it| !it.is_empty());
    if let Some(name) = initial_subscription {
        broker.authorize(&client.caller, &Need::Subscribe(topic.clone(), name.to_owned())).await?;
    }
    let access = AccessMode::try_from(request.access_mode())
        .map_err(|_| Error::unsupported("that access mode is not supported"))?;
    let found = broker.open_legacy_topic(&topic, true).await?;
    let key = found.only_segment()?;
    let schema_version = Some(register_schema(broker, &topic, request.schema.as_ref()).await?);
    let segment = broker.segment(&key)?;
    if let Some(name) = initial_subscription {
        if broker.metadata.get(&key.subscription_key(name)).is_none() {
            // As "not found", the client would take it for the topic.
            require_auto_creation(&broker.policies_of(&found)?, name)
                .map_err(|it| Error::invalid(it.to_string()))?;
        }
        segment.create_subscription(name, Target::Earliest, Default::default()).await?;
    }

    let name = match request.producer_name() {
        "" => Alphanumeric.sample_string(&mut rand::rng(), MADE_UP_NAME_CHARS),
        name => name.to_owned(),
    };
    // A name that a broker made up is this client's alone, so its reconnect replaces the holder.
    let is_made_up = request.producer_name().is_empty() || !request.is_users_name();
    let instance = if is_made_up { stable_hash::producer_instance(&name) } else { rand::random() };
    let options = ProducerOptions {
        name: name.as_str().into(),
        attachment: Attachment { instance, attempt: request.epoch() },
        resume: None,
        access,
        topic_epoch: request.topic_epoch,
        routing: Routing::ClientsOwn,
        always_deduplicate: false,
        has_schema: !translate::is_bytes(request.schema.as_ref()),
        encrypts: request.encrypted(),
        client: client.info(request.producer_id, &request.metadata),
    };
    let waiting = ProducerSuccess {
        request_id: request.request_id,
        producer_name: name,
        last_sequence_id: Some(-1),
        schema_version,
        topic_epoch: None,
        is_ready: Some(false),
    };
    let on_queued = client.outbox.send(Command::ProducerSuccess(waiting.clone()));
    let (producer, attached) = tokio::select! {
        attached = broker.attach_producer(segment, options, on_queued) => attached?,
        error = broker.lapse(&client.caller, &need) => return Err(error),
    };
    let mut last_sequence_id = attached.last_sequence_id.map_or(-1, |id| id as i64);
    // If it reconnects before its first receipt, the C++ client numbers new messages on from this
    // value. They would reuse the ids of its pending sends, and be dropped as duplicates. Under a
    // made-up name the value means nothing to the application, so it can leap past them.
    if client.is_cpp() && is_made_up && !request.producer_name().is_empty() {
        last_sequence_id = last_sequence_id.saturating_add(1 << 32);
    }
    let last_sequence_id = Some(last_sequence_id);
    let success = ProducerSuccess {
        last_sequence_id,
        topic_epoch: attached.topic_epoch,
        is_ready: Some(true),
        ..waiting
    };
    Ok((producer, success, key.partition()))
}

/// Returns once every accepted send has had its receipt, and the producer is detached.
async fn publish(
    client: &Client,
    mut producer: Producer,
    success: &ProducerSuccess,
    partition: Option<u32>,
    inbox: &mut Inbox,
) -> End {
    let (pending, mut published) = mpsc::channel(BATCHES_IN_FLIGHT);
    let mut closed_by = None;
    let closing = &mut closed_by;
    let accept = async move {
        loop {
            let mut next = tokio::select! {
                next = inbox.recv() => next,
                _ = producer.ended() => None,
            };
            let (mut sends, mut entries, mut rooms) = (Vec::new(), Vec::new(), Vec::new());
            let mut refused = None;
            while let Some((Frame { command: Command::Publish(send), entry }, room)) = next {
                if let Err(error) = fields::check_send(&send) {
                    (refused, next) = (Some((send, error)), None);
                    break;
                }
                sends.push(send);
                entries.push(entry::with_checksum(entry));
                rooms.push(room);
                next = (sends.len() < SENDS_PER_BATCH).then(|| inbox.try_recv().ok()).flatten();
            }
            if sends.is_empty() && next.is_none() && refused.is_none() {
                return;
            }
            // Noted before waiting, in case an earlier batch fails meanwhile.
            if let Some((Frame { command: Command::CloseProducer(close), .. }, _)) = &next {
                *closing = Some(close.request_id);
            }
            _ = pending.send((sends, producer.publish(entries).await)).await;
            if let Some((send, error)) = refused {
                producer.refuse(error);
                _ = pending.send((vec![send], producer.publish(Vec::new()).await)).await;
            }
            match next.map(|(frame, _)| frame.command) {
                Some(Command::CloseProducer(_)) => return,
                Some(Command::Producer(again)) => {
                    client
                        .outbox
                        .send(Command::ProducerSuccess(ProducerSuccess {
                            request_id: again.request_id,
                            ..success.clone()
                        }))
                        .await;
                }
                _ => {}
            }
        }
    };
    let answer = async {
        while let Some((sends, outcome)) = published.recv().await {
            let sends: Vec<pulsar::Publish> = sends;
            let Published { receipts, refusal } = outcome.await.map_err(|_| End::Evicted)?;
            let frames = sends.iter().zip(&receipts).map(|(send, receipt)| {
                Frame::from(Command::SendReceipt(pulsar::SendReceipt {
                    producer_id: send.producer_id,
                    sequence_id: send.sequence_id,
                    highest_sequence_id: send.highest_sequence_id,
                    message_id: Some(translate::message_id(receipt.position, partition)),
                }))
            });
            client.outbox.send_all(frames.collect()).await;
            if let Some((&send, error)) = sends.get(receipts.len()).zip(refusal) {
                // Any other cause may pass, or the client learns it when it attaches again.
                let is_final = matches!(
                    error.kind(),
                    ErrorKind::InvalidArgument
                        | ErrorKind::MessageTooLarge
                        | ErrorKind::Unsupported
                        | ErrorKind::Corrupt
                        | ErrorKind::Abandoned
                );
                return Err(if is_final { End::Refused(send, error) } else { End::Evicted });
            }
        }
        Ok(())
    };
    let outcome = tokio::try_join!(accept.map(Ok), answer);
    // A client that has asked to close must hear back, whatever became of its last sends.
    closed_by.map(End::ClosedByClient).or(outcome.err()).unwrap_or(End::Evicted)
}
