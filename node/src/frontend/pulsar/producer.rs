//! One producer of a Pulsar connection.

use std::sync::Arc;

use futures::FutureExt;
use geminga_proto::pulsar::{self, Code, Command, Frame, ProducerSuccess};
use geminga_proto::v1::AccessMode;
use geminga_proto::{Error, ErrorKind, Result, TopicName, entry, unix_millis};
use tokio::sync::mpsc;

use super::connection::{Client, Inbox, answer_unattached, finish};
use super::lookup::register_schema;
use super::translate::{self, UNSOLICITED, code, failure};
use crate::broker::{Need, Producer};
use crate::model::stable_hash;
use crate::segment::{Attachment, ClientInfo, ProducerOptions, Published, Routing, Target};

const SENDS_PER_BATCH: usize = 1024;
const BATCHES_IN_FLIGHT: usize = 1024;
const MAX_FENCED_PRODUCERS: usize = 1024;

/// Why a producer's attachment ends.
enum End {
    ClosedByClient(u64),
    /// This send was refused, and so were all later ones.
    Refused(pulsar::Publish, Error),
    Evicted,
}

pub async fn serve(client: Arc<Client>, request: pulsar::Producer, mut inbox: Inbox) {
    let id = request.producer_id;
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
        // No code of a send's error makes every client fail that send, but this does.
        End::Refused(_, error) if error.kind() == ErrorKind::Abandoned => {
            let mut fenced = client.fenced_producers.lock();
            if fenced.len() < MAX_FENCED_PRODUCERS {
                fenced.insert(id, Error::new(ErrorKind::Fenced, error.to_string()));
            }
            vec![close]
        }
        End::Refused(send, error) => {
            tracing::warn!(peer = %client.peer, %error, "refused a send");
            // On any other code, the C++ client drops its connection and sends the same again.
            let is_discarded = error.kind() == ErrorKind::Corrupt || client.is_cpp();
            let code = if is_discarded { Code::Checksum } else { code(&error) };
            let (sequence_id, message) = (send.sequence_id, error.to_string());
            // The close makes the client attach again and resend what came after.
            vec![
                Command::SendError(pulsar::SendError {
                    producer_id: id,
                    sequence_id,
                    error: code as i32,
                    message,
                }),
                close,
            ]
        }
    };
    finish(&client, inbox, last_words).await;
    if must_hang_up {
        client.outbox.hang_up();
    }
}

async fn attach(
    client: &Client,
    request: &pulsar::Producer,
) -> Result<(Producer, ProducerSuccess, Option<u32>)> {
    client.fenced_producers.lock().remove(&request.producer_id).map_or(Ok(()), Err)?;
    let broker = &client.broker;
    let topic: TopicName = request.topic.parse()?;
    let need = Need::Produce(topic.clone());
    broker.authorize(&client.caller, &need).await?;
    if !request.initial_subscription().is_empty() {
        broker.authorize(&client.caller, &Need::Consume(topic.clone())).await?;
    }
    let access = AccessMode::try_from(request.access_mode())
        .map_err(|_| Error::unsupported("that access mode is not supported"))?;
    let key = broker.open_legacy_topic(&topic, true).await?.only_segment()?;
    let schema_version = Some(register_schema(broker, &topic, request.schema.as_ref()).await?);
    let segment = broker.segment(&key)?;
    if !request.initial_subscription().is_empty() {
        segment.create_subscription(request.initial_subscription(), Target::Earliest).await?;
    }

    let name = match request.producer_name() {
        "" => format!("{}-{:016x}", broker.settings.cluster_name, rand::random::<u64>()),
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
        client: ClientInfo::new(
            request.producer_id,
            Some(client.peer),
            &client.version,
            translate::properties(&request.metadata),
            unix_millis(),
        )
        .legacy(),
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
            while let Some((Frame { command: Command::Publish(send), entry }, room)) = next {
                sends.push(send);
                entries.push(entry::with_checksum(entry));
                rooms.push(room);
                next = (sends.len() < SENDS_PER_BATCH).then(|| inbox.try_recv().ok()).flatten();
            }
            if sends.is_empty() && next.is_none() {
                return;
            }
            // Noted before waiting, in case an earlier batch fails meanwhile.
            if let Some((Frame { command: Command::CloseProducer(close), .. }, _)) = &next {
                *closing = Some(close.request_id);
            }
            _ = pending.send((sends, producer.publish(entries).await)).await;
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
