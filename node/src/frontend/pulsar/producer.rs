//! One producer of a Pulsar connection.

use std::sync::{Arc, OnceLock};

use futures::FutureExt;
use futures::future::OptionFuture;
use geminga_proto::pulsar::{self, Code, Command, Frame, ProducerSuccess};
use geminga_proto::{Error, ErrorKind, TopicName, entry};
use tokio::sync::mpsc;

use super::attach_producer::{Attached, attach};
use super::client::Client;
use super::connection::{Inbox, answer_unattached, finish};
use super::receipts::Receipts;
use super::translate::{self, UNSOLICITED, failure};
use super::{fields, transactions};
use crate::broker::{Accepted, Need};
use crate::model::SegmentKey;
use crate::segment::Published;

const SENDS_PER_BATCH: usize = 1024;
const BATCHES_IN_FLIGHT: usize = 1024;
const MAX_REFUSED_PRODUCERS: usize = 1024;

/// Why a producer's attachment ends.
enum End {
    ClosedByClient(u64),
    /// This send was refused, and so were all later ones.
    Refused(pulsar::Publish, Error),
    Evicted,
    /// Its sends may be stale ones.
    OutOfStep,
}

pub async fn serve(client: Arc<Client>, request: pulsar::Producer, mut inbox: Inbox) {
    let id = request.producer_id;
    let refusal = client.refused_producers.lock().remove(&id);
    if let Some((code, error)) = refusal {
        let answer = refuse_attachment(&client, &request, code, &error).await;
        return finish(&client, inbox, [answer]).await;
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
        attached = attach(&client, &request) => Ok(attached),
        request_id = closed_meanwhile => Err(request_id),
    };
    let mut attached = match attached {
        Ok(Ok(attached)) => attached,
        Ok(Err(error)) => {
            let answer =
                refuse_attachment(&client, &request, translate::producer_code(&error), &error)
                    .await;
            return finish(&client, inbox, [answer]).await;
        }
        Err(request_id) => return finish(&client, inbox, [translate::success(request_id)]).await,
    };
    client.outbox.send(Command::ProducerSuccess(attached.success.clone())).await;

    let close = Command::CloseProducer(pulsar::Close { id, request_id: UNSOLICITED });
    let need = Need::Produce(attached.producer.topic().clone());
    let followed = attached.followed.take().filter(|_| client.is_java());
    let forward = OptionFuture::from(attached.forwarder.take().map(|it| Box::pin(it.run())));
    let first_send = OnceLock::new();
    let publish = publish(&client, &request, attached, &mut inbox, &first_send);
    let end = tokio::select! {
        (end, cause) = futures::future::join(publish, forward) => {
            // A classic producer of a scalable topic has no epoch that would keep it out.
            if let (End::Evicted, Some(cause)) = (&end, cause)
                && cause.kind() == ErrorKind::Fenced
            {
                refuse_next_attachment(&client, id, Code::ProducerFenced, cause);
            }
            end
        }
        _ = client.broker.lapse(&client.caller, &need) => End::Evicted,
    };
    let must_hang_up = match end {
        End::ClosedByClient(_) => false,
        End::OutOfStep => true,
        End::Refused(..) | End::Evicted => client.ignores_closes(),
    };
    let last_words = match end {
        End::ClosedByClient(request_id) => vec![translate::success(request_id)],
        // Java would attach again. If the new layout overtook that, it would close the whole
        // connection, and send again what its other producers had stored.
        End::Evicted if followed.is_some_and(|key| is_sealed(&client, &key)) => {
            match first_send.get() {
                Some(_) => vec![sealed(id)],
                None => Vec::from_iter(answer_after_seal(&client, id, &mut inbox).await),
            }
        }
        End::Evicted => vec![close],
        End::OutOfStep => {
            tracing::info!(peer = %client.peer, "closing a Pulsar connection whose producer is out of step");
            Vec::new()
        }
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

async fn refuse_attachment(
    client: &Client,
    request: &pulsar::Producer,
    code: Code,
    error: &Error,
) -> Command {
    if !error.is_retryable() {
        transactions::abort_after_failure(
            client,
            client.sends_seen.transactions(request.producer_id),
        )
        .await;
    }
    // The client then fails every send that is pending.
    if code == Code::BacklogException && client.is_go() && request.epoch() > 0 {
        client.sends_seen.give_up(request.producer_id, &client.account);
    }
    failure(request.request_id, code, error)
}

fn is_sealed(client: &Client, key: &SegmentKey) -> bool {
    let segment = client.broker.catalog.topic_of(key).ok().and_then(|it| it.segment_info(key.id));
    segment.is_some_and(|it| !it.is_active())
}

fn sealed(producer_id: u64) -> Command {
    Command::SendError(pulsar::SendError {
        producer_id,
        sequence_id: 0,
        error: Code::TopicTerminated as i32,
        message: "the segment is sealed".to_owned(),
    })
}

/// For a producer that has not sent yet. If Java reads a send's error together with the producer's
/// success, it never finishes creating the producer. So the error waits for a send.
async fn answer_after_seal(
    client: &Client,
    producer_id: u64,
    inbox: &mut Inbox,
) -> Option<Command> {
    loop {
        match inbox.recv().await?.0.command {
            Command::Publish(_) => return Some(sealed(producer_id)),
            Command::CloseProducer(close) => return Some(translate::success(close.request_id)),
            command => answer_unattached(client, command).await,
        }
    }
}

/// Has the client fail a send, in whatever way it does that. The close that follows makes it attach
/// again, and resend what it has not failed.
fn refuse(client: &Client, send: pulsar::Publish, error: Error) -> Option<Command> {
    tracing::warn!(peer = %client.peer, %error, "refused a send");
    let send_error = |code| Some(send_error(client, &send, code, &error));
    let at_next_attachment = match error.kind() {
        ErrorKind::Corrupt => return send_error(Code::Checksum),
        // A classic producer of a scalable topic would otherwise return as a new one.
        ErrorKind::Fenced => Code::ProducerFenced,
        // Go fails no send for a send's error. For this code it fails all that are pending, and goes on.
        _ if client.outlasts_quota_refusals() => Code::BacklogException,
        _ if client.is_go() => Code::ProducerFenced,
        // No code of a send's error makes every client fail all the chunks of a message.
        ErrorKind::Abandoned => Code::ProducerFenced,
        // On any other code it drops its connection, and sends the same again.
        _ if client.is_cpp() => return send_error(Code::Checksum),
        // On any other code Java drops its connection, and sends the same again.
        _ => return send_error(Code::NotAllowed),
    };
    refuse_next_attachment(client, send.producer_id, at_next_attachment, error);
    None
}

fn send_error(client: &Client, send: &pulsar::Publish, code: Code, error: &Error) -> Command {
    // Java knows a batch by its highest id, and would otherwise send it again and again.
    let highest = send.highest_sequence_id.filter(|_| client.is_java());
    Command::SendError(pulsar::SendError {
        producer_id: send.producer_id,
        sequence_id: send.sequence_id.max(highest.unwrap_or(0)),
        error: code as i32,
        message: error.to_string(),
    })
}

/// Whether the send would only be refused again. Any other cause may pass, or the client learns it when it
/// attaches again.
fn is_final(error: &Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::InvalidArgument
            | ErrorKind::MessageTooLarge
            | ErrorKind::Unsupported
            | ErrorKind::Corrupt
            | ErrorKind::Abandoned
            | ErrorKind::Fenced
            | ErrorKind::PermissionDenied
            | ErrorKind::TransactionAborted
            | ErrorKind::TransactionCommitted
    )
}

fn refuse_next_attachment(client: &Client, producer_id: u64, code: Code, error: Error) {
    let mut refused = client.refused_producers.lock();
    if refused.len() < MAX_REFUSED_PRODUCERS {
        refused.insert(producer_id, (code, error));
    }
}

/// Returns once every accepted send has had its receipt, and the producer is detached. `first` is set
/// to the number of its first send, among those that the connection has seen of it.
async fn publish(
    client: &Client,
    request: &pulsar::Producer,
    attached: Attached,
    inbox: &mut Inbox,
    first: &OnceLock<u64>,
) -> End {
    // Nothing can be stale at a producer's first attempt.
    let id = request.producer_id;
    let is_return = request.epoch() > 0;
    let Attached { mut producer, success, partition, is_classic, .. } = attached;
    let topic = producer.topic().with_partition(None);
    let (pending, mut published) = mpsc::channel(BATCHES_IN_FLIGHT);
    let (mut closed_by, mut is_out_of_step) = (None, false);
    let (closing, has_strayed) = (&mut closed_by, &mut is_out_of_step);
    let settle = |held: &Receipts| {
        if let Some(&first) = first.get() {
            client.sends_seen.settle(id, first + held.released);
        }
    };
    let accept = async move {
        loop {
            let mut next = tokio::select! {
                next = inbox.recv() => next,
                _ = producer.ended() => None,
            };
            let (mut sends, mut entries, mut rooms) = (Vec::new(), Vec::new(), Vec::new());
            let mut refused = None;
            while let Some((Frame { command: Command::Publish(send), entry }, room)) = next {
                if is_return && room.arrival.is_out_of_step(first.get().is_none()) {
                    *has_strayed = true;
                    return;
                }
                _ = first.set(room.arrival.number);
                let entry = entry::with_checksum(entry);
                match fields::check_send(&send).and_then(|()| transactions::stamped(&send, entry)) {
                    Ok(entry) => entries.push(entry),
                    Err(error) => {
                        (refused, next) = (Some((send, error)), None);
                        break;
                    }
                }
                sends.push(send);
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
            let mut entries = entries.into_iter();
            while !sends.is_empty() {
                let accepted = producer.publish(&mut entries).await;
                let later = sends.split_off(sends.len() - entries.len());
                _ = pending.send((std::mem::replace(&mut sends, later), accepted)).await;
                // So that the connection is read again while a publish rate holds the rest back.
                rooms.drain(..rooms.len() - sends.len());
            }
            if let Some((send, error)) = refused {
                producer.refuse(error);
                _ = pending.send((vec![send], producer.publish(&mut entries).await)).await;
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
    let mut held = Receipts::default();
    let answer = async {
        loop {
            let next = tokio::select! {
                next = published.recv() => next,
                () = held.overdue() => {
                    client.outbox.send_all(held.take_all()).await;
                    continue;
                }
            };
            let Some((sends, Accepted { mut chunks, outcome })) = next else { break };
            let sends: Vec<pulsar::Publish> = sends;
            let Published { receipts, passed_over, refusal } =
                outcome.await.map_err(|_| End::Evicted)?;
            let may_hold =
                is_classic && !chunks.is_empty() && serves_classic_clients(client, &topic);
            chunks.retain(|(_, chunk)| may_hold || chunk.is_last());
            let mut chunks = chunks.into_iter().peekable();
            for (place, (send, receipt)) in sends.iter().zip(&receipts).enumerate() {
                // Go would forget the producer. It learns of the abort when it commits.
                let receipt = match passed_over.get(&place).filter(|_| !client.is_go()) {
                    Some(cause) => send_error(client, send, Code::NotAllowed, cause),
                    None => Command::SendReceipt(pulsar::SendReceipt {
                        producer_id: send.producer_id,
                        sequence_id: send.sequence_id,
                        highest_sequence_id: send.highest_sequence_id,
                        message_id: Some(translate::message_id(receipt.position, partition)),
                    }),
                };
                held.push(receipt.into(), chunks.next_if(|it| it.0 == place).map(|it| it.1));
            }
            client.outbox.send_all(held.take_ready()).await;
            settle(&held);
            if let Some((&send, error)) = sends.get(receipts.len()).zip(refusal) {
                let own = transactions::of_send(&send).ok().flatten().filter(|_| is_final(&error));
                // Go fails all that are pending, for a quota too.
                let pending = (!error.is_retryable()).then(|| client.sends_seen.transactions(id));
                transactions::abort_after_failure(
                    client,
                    own.into_iter().chain(pending.unwrap_or_default()),
                )
                .await;
                return Err(if is_final(&error) {
                    End::Refused(send, error)
                } else {
                    End::Evicted
                });
            }
        }
        Ok(())
    };
    let outcome = tokio::try_join!(accept.map(Ok), answer);
    if is_out_of_step {
        return End::OutOfStep;
    }
    // A client that has asked to close must hear back, whatever became of its last sends.
    let end = closed_by.map(End::ClosedByClient).or(outcome.err()).unwrap_or(End::Evicted);
    // An evicted client sends them all again.
    if !matches!(end, End::Evicted) {
        client.outbox.send_all(held.take_all()).await;
    }
    settle(&held);
    client.sends_seen.end_attachment(id);
    end
}

/// Even a regular topic's producer may then find itself on a scalable one.
fn serves_classic_clients(client: &Client, name: &TopicName) -> bool {
    let topic = client.broker.catalog.cached(name).ok().flatten();
    topic.is_some_and(|it| client.broker.policies_of(&it).is_ok_and(|it| it.classic_clients()))
}
