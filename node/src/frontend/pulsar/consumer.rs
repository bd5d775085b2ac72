//! One consumer or reader of a Pulsar connection.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use futures::future::BoxFuture;
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};
use geminga_proto::entry::Entry;
use geminga_proto::pulsar::{self, Code, Command, Frame};
use geminga_proto::{Error, ErrorKind, Position, Result, TopicName};
use prost::Message;

use super::acks;
use super::client::Client;
use super::connection::{Inbox, finish};
use super::holders::Hold;
use super::source::Source;
use super::subscribe::{self, Attached};
use super::translate::{self, UNSOLICITED, consumer_code, failure, success};
use crate::audit::{Act, Attempt, Kind};
use crate::broker::{Event, Need};
use crate::segment::{Attachment, Delivery, Target};

const ACKS_IN_FLIGHT: usize = 256;
const ENTRY_METADATA_MAGIC: u16 = 0x0e02;

/// The consumer that a command is for.
pub fn addressee(command: &Command) -> Option<u64> {
    match command {
        Command::Subscribe(pulsar::Subscribe { consumer_id, .. })
        | Command::Flow(pulsar::Flow { consumer_id, .. })
        | Command::Ack(pulsar::Ack { consumer_id, .. })
        | Command::Redeliver(pulsar::Redeliver { consumer_id, .. })
        | Command::Unsubscribe(pulsar::Unsubscribe { consumer_id, .. })
        | Command::Seek(pulsar::Seek { consumer_id, .. })
        | Command::GetLastMessageId(pulsar::GetLastMessageId { consumer_id, .. })
        | Command::ConsumerStats(pulsar::ConsumerStats { consumer_id, .. })
        | Command::CloseConsumer(pulsar::Close { id: consumer_id, .. }) => Some(*consumer_id),
        _ => None,
    }
}

/// The answer, if one is owed, to a command whose consumer is not attached.
pub async fn refusal(client: &Client, command: &Command) -> Option<Command> {
    let error = Error::not_found("the consumer is not attached");
    match command {
        Command::Ack(ack) => {
            acks::Owed::to(ack).answer(client, Err((Code::ConsumerNotFound, error))).await
        }
        Command::ConsumerStats(request) => {
            Some(stats_failure(request.request_id, Code::ConsumerNotFound, &error))
        }
        Command::Unsubscribe(pulsar::Unsubscribe { request_id, .. })
        | Command::Seek(pulsar::Seek { request_id, .. })
        | Command::GetLastMessageId(pulsar::GetLastMessageId { request_id, .. }) => {
            Some(failure(*request_id, Code::ConsumerNotFound, &error))
        }
        _ => None,
    }
}

fn stats_failure(request_id: u64, code: Code, error: &Error) -> Command {
    let (error, message) = (Some(code as i32), Some(error.to_string()));
    Command::ConsumerStatsResponse(pulsar::ConsumerStatsResponse {
        request_id,
        error,
        message,
        ..Default::default()
    })
}

pub async fn serve(client: Arc<Client>, mut request: pulsar::Subscribe, mut inbox: Inbox) {
    let mut attachment = Attachment { instance: 0, attempt: 0 };
    let mut former = None;
    let last_words = loop {
        attachment = match former {
            Some(_) => Attachment { attempt: attachment.attempt + 1, ..attachment },
            None => Attachment { instance: rand::random(), attempt: 0 },
        };
        let attached = subscribe::attach(&client, &request, attachment).await;
        drop(former.take());
        let task = match attached {
            Ok(attached) => Task::new(&client, &request, attached),
            Err((code, error)) => break vec![failure(request.request_id, code, &error)],
        };
        client.outbox.send(success(request.request_id)).await;
        match task.run(&mut inbox).await {
            (answers, Ending::Last(words), _) => break [answers, words].concat(),
            (answers, Ending::Repeat(again), kept) => {
                former = kept;
                client.outbox.send_all(answers.into_iter().map(Frame::from).collect()).await;
                request.request_id = again.request_id;
                request.consumer_epoch = again.consumer_epoch;
                request.start_message_id = again.start_message_id;
                request.rollback_seconds = again.rollback_seconds;
            }
        }
    };
    finish(&client, inbox, last_words).await;
}

enum Ending {
    /// What to tell the client once the consumer is detached.
    Last(Vec<Command>),
    /// The client has subscribed again, as Go's does if a connection ended under its last try. It
    /// has emptied its queue first, so the consumer must start afresh.
    Repeat(Box<pulsar::Subscribe>),
}

struct Task<'a> {
    client: &'a Client,
    request: &'a pulsar::Subscribe,
    source: Source,
    _hold: Option<Hold>,
    /// As the client names it, so without a partition if it names a segment. Java compares that in ids.
    topic: TopicName,
    follows_layout: bool,
    id: u64,
    epoch: Option<u64>,
    is_shared: bool,
    read_compacted: bool,
    /// The C++ and Java clients drop a reader's start entry without returning its permit, so it is free.
    free_entry: Option<Position>,
    /// New each time that a chunked message is begun.
    sending: u64,
    /// Acks and redeliveries that await their sync, each with the answer then owed.
    pending: FuturesOrdered<BoxFuture<'a, Option<Command>>>,
}

impl<'a> Task<'a> {
    fn new(client: &'a Client, request: &'a pulsar::Subscribe, attached: Attached) -> Self {
        let start = request.start_message_id.as_ref().filter(|_| !client.is_go());
        Self {
            client,
            request,
            source: attached.source,
            topic: attached.name.topic,
            follows_layout: attached.follows_layout,
            _hold: attached.hold,
            id: request.consumer_id,
            epoch: request.consumer_epoch,
            is_shared: attached.is_shared,
            read_compacted: request.read_compacted(),
            free_entry: start.and_then(translate::position),
            sending: 0,
            pending: FuturesOrdered::new(),
        }
    }

    /// Returns the answers still owed to its acks. For a repeat, a segment's consumer stays attached
    /// until it is replaced, so that no rival gets in and a reader keeps its place.
    async fn run(mut self, inbox: &mut Inbox) -> (Vec<Command>, Ending, Option<Source>) {
        let client = self.client;
        let need = Need::Subscribe(self.topic.clone(), self.request.subscription.clone());
        // Outside the loop, which a client that does not read can hold up.
        let ending = tokio::select! {
            ending = self.serve(inbox) => ending,
            _ = client.broker.lapse(&client.caller, &need) => Ending::Last(vec![self.close()]),
        };
        let kept = if matches!((&ending, &self.source), (Ending::Repeat(_), Source::Segment(_))) {
            Some(self.source)
        } else {
            self.source.close().await;
            None
        };
        let answers: Vec<_> = self.pending.collect().await;
        (answers.into_iter().flatten().collect(), ending, kept)
    }

    async fn serve(&mut self, inbox: &mut Inbox) -> Ending {
        loop {
            tokio::select! {
                Some((frame, _room)) = inbox.recv(), if self.pending.len() < ACKS_IN_FLIGHT => {
                    if let Some(ending) = self.on_command(frame.command).await {
                        break ending;
                    }
                }
                Some(answer) = self.pending.next() => self.say(answer).await,
                event = self.source.next_event() => match event {
                    Ok(event) => self.on_event(event).await,
                    Err(error) => {
                        tracing::debug!(peer = %self.client.peer, %error, "closing a Pulsar consumer");
                        break Ending::Last(vec![self.close()]);
                    }
                },
            }
        }
    }

    fn close(&self) -> Command {
        Command::CloseConsumer(pulsar::Close { id: self.id, request_id: UNSOLICITED })
    }

    async fn say(&mut self, answer: Option<Command>) {
        if let Some(answer) = answer {
            self.client.outbox.send(answer).await;
        }
    }

    async fn on_event(&mut self, event: Event) {
        let consumer_id = self.id;
        match event {
            Event::Active(is_active) => {
                let change =
                    pulsar::ActiveConsumerChange { consumer_id, is_active: Some(is_active) };
                self.say(Some(Command::ActiveConsumerChange(change))).await;
            }
            Event::Drained if !self.follows_layout => {}
            Event::End | Event::Drained => {
                let end = Command::EndOfTopic(pulsar::EndOfTopic { consumer_id });
                self.say(self.client.understands_end_of_topic().then_some(end)).await;
            }
            Event::Entries(deliveries) => {
                let frames: Vec<_> = deliveries.into_iter().map(|it| self.frame(it)).collect();
                self.client.outbox.send_all(frames).await;
            }
        }
    }

    fn frame(&mut self, mut delivery: Delivery) -> Frame {
        let is_early_chunk =
            delivery.chunk_of.is_some_and(|message| message.offset != delivery.offset);
        if !is_early_chunk && self.free_entry.take() == Some(delivery.position) {
            self.source.grant(delivery.cost.into());
        }
        // Without the size, the Go client takes the last chunk for the whole message.
        if delivery.chunk_of.is_some() && !is_early_chunk && self.client.is_go() {
            let sized =
                Entry::parse(delivery.data.clone()).ok().and_then(|it| it.with_plain_size());
            delivery.data = sized.unwrap_or(delivery.data);
        }
        match delivery.chunk_of {
            // Such a client drops a message if it still holds part of it from an earlier sending, so
            // each sending has a uuid of its own. It acks a part that is left over by its chunks'
            // ids, so those must not be the message's.
            Some(message) if self.client.keeps_stale_chunks() => {
                if message.is_start {
                    self.sending = rand::random();
                }
                if let Ok(chunk) = Entry::parse(delivery.data.clone()) {
                    delivery.data = chunk.with_uuid_suffix(self.sending);
                }
            }
            // Ids must not go backwards: Java's client drops those below its cumulative ack.
            Some(message) if message.is_interleaved && !self.is_shared => {
                delivery.position = message.position;
            }
            _ => {}
        }
        let command = Command::Delivery(pulsar::Delivery {
            consumer_id: self.id,
            message_id: translate::message_id(Some(delivery.position), self.topic.partition()),
            redelivery_count: Some(delivery.redelivery_count),
            ack_set: delivery.unacked.words().iter().map(|&word| word as i64).collect(),
            consumer_epoch: self.epoch,
        });
        let entry = if self.client.wants_entry_metadata {
            with_entry_metadata(&delivery)
        } else {
            delivery.data
        };
        Frame { command, entry }
    }

    async fn on_command(&mut self, command: Command) -> Option<Ending> {
        let end = |last_words| Some(Ending::Last(last_words));
        let refused = |request_id, error: Error| {
            let code = if error.kind() == ErrorKind::NotFound {
                Code::SubscriptionNotFound
            } else {
                consumer_code(&error)
            };
            Some(failure(request_id, code, &error))
        };
        let answer = match command {
            Command::CloseConsumer(close) => return end(vec![success(close.request_id)]),
            Command::Subscribe(again) => {
                if again.topic == self.request.topic
                    && again.subscription == self.request.subscription
                {
                    return Some(Ending::Repeat(again.into()));
                }
                let error = Error::invalid("this consumer id is in use for another subscription");
                refused(again.request_id, error)
            }
            Command::Flow(flow) => {
                self.source.grant(flow.permits.into());
                None
            }
            Command::Ack(ack) => {
                self.ack(&ack);
                None
            }
            Command::Redeliver(request) => {
                self.epoch = request.consumer_epoch.or(self.epoch);
                let is_selective = self.is_shared && !request.message_ids.is_empty();
                let entries = is_selective
                    .then(|| request.message_ids.iter().filter_map(translate::position).collect());
                self.pending.push_back(self.source.redeliver(entries).map(|()| None).boxed());
                None
            }
            Command::Unsubscribe(request) => {
                let attempt = self.attempt("delete_subscription");
                match attempt.of(self.source.unsubscribe(request.force())).await {
                    Ok(()) => return end(vec![success(request.request_id)]),
                    Err(error) => refused(request.request_id, error),
                }
            }
            Command::Seek(request) => {
                match self.attempt("seek").of(seek(&self.source, &request)).await {
                    // In the other order, the C++ client would attach again at its old start.
                    Ok(()) => return end(vec![self.close(), success(request.request_id)]),
                    Err(error) => refused(request.request_id, error),
                }
            }
            Command::GetLastMessageId(request) => self
                .last_message_id(request.request_id)
                .await
                .map_or_else(|error| refused(request.request_id, error), Some),
            Command::ConsumerStats(request) => Some(stats(&self.source, request.request_id).await),
            _ => None,
        };
        self.say(answer).await;
        None
    }

    /// These commands do what an admin call does, and so are audited like one.
    fn attempt(&self, action: &str) -> Attempt {
        let act = || {
            Act::new(Kind::Change, action, &self.topic).on_subscription(&self.request.subscription)
        };
        self.client.broker.auth.attempt(&self.client.caller, act)
    }

    fn last_message_id(&self, request_id: u64) -> impl Future<Output = Result<Command>> + use<> {
        let consumer = self
            .source
            .only_segment("a scalable topic has no last message id for a classic consumer");
        let consumer = consumer.map(|it| (it.segment.clone(), it.subscription()));
        let (partition, read_compacted) = (self.topic.partition(), self.read_compacted);
        // Java's checkpoint readers of a regular topic have no marker.
        let may_await_seal = self.follows_layout || self.client.may_follow_layouts;
        let broker = self.client.broker.clone();
        async move {
            let (segment, subscription) = consumer?;
            if may_await_seal {
                broker.complete_seal(&segment).await?;
            }
            let found = segment.last_message(read_compacted.then_some(&*subscription)).await?;
            let mut last = translate::message_id(found.map(|(id, _)| id.position), partition);
            last.batch_index =
                found.filter(|(_, is_batch)| *is_batch).map(|(id, _)| id.batch_index as i32);
            let mark_delete = Some(translate::message_id(
                segment.mark_delete_position(subscription).await?,
                partition,
            ));
            Ok(Command::LastMessageId(pulsar::LastMessageId { request_id, last, mark_delete }))
        }
    }

    fn ack(&mut self, request: &pulsar::Ack) {
        if let Some(code) = request.validation_error {
            let topic = &self.topic;
            tracing::warn!(peer = %self.client.peer, %topic, code, "a consumer has discarded an entry that it could not read");
        }
        let confirmed = match acks::translate(request) {
            Ok(ack) => self.source.ack(ack),
            Err(error) => std::future::ready(Err(error)).boxed(),
        };
        let client = self.client;
        let owed = acks::Owed::to(request);
        let answer = async move {
            owed.answer(client, confirmed.await.map_err(|error| (consumer_code(&error), error)))
                .await
        };
        self.pending.push_back(answer.boxed());
    }
}

fn with_entry_metadata(delivery: &Delivery) -> Bytes {
    let metadata = pulsar::BrokerEntryMetadata {
        broker_time: Some(delivery.broker_time),
        index: Some(delivery.last_index),
    };
    let mut bytes = Vec::with_capacity(6 + metadata.encoded_len() + delivery.data.len());
    bytes.put_u16(ENTRY_METADATA_MAGIC);
    bytes.put_u32(metadata.encoded_len() as u32);
    bytes.put_slice(&metadata.encode_to_vec());
    bytes.put_slice(&delivery.data);
    bytes.into()
}

fn seek(source: &Source, request: &pulsar::Seek) -> impl Future<Output = Result<()>> + use<> {
    let target = request
        .message_id
        .as_ref()
        .map(translate::target)
        .or(request.publish_time.map(Target::PublishTime));
    let consumer = source.only_segment(
        "a classic consumer cannot seek in a scalable topic; an admin can reset its cursor",
    );
    let consumer = consumer.map(|it| (it.segment.clone(), it.subscription()));
    async move {
        let (segment, subscription) = consumer?;
        segment
            .seek(
                &subscription,
                target.ok_or_else(|| Error::invalid("a seek needs a message id or a time"))?,
            )
            .await
    }
}

fn stats(source: &Source, request_id: u64) -> impl Future<Output = Command> + use<> {
    source.stats().map(move |outcome| {
        let mut subscription = match outcome {
            Ok(subscription) => subscription,
            Err(error) => return stats_failure(request_id, consumer_code(&error), &error),
        };
        let own = subscription.consumers.pop().unwrap_or_default();
        Command::ConsumerStatsResponse(pulsar::ConsumerStatsResponse {
            request_id,
            error: None,
            message: None,
            rate_out: Some(own.msg_rate_out),
            throughput_out: Some(own.msg_throughput_out),
            redelivery_rate: Some(own.msg_rate_redeliver),
            ack_rate: Some(own.message_ack_rate),
            consumer_name: Some(own.consumer_name),
            available_permits: Some(own.available_permits.max(0) as u64),
            unacked_messages: Some(own.unacked_messages),
            is_blocked: Some(own.blocked_consumer_on_unacked_msgs),
            address: Some(own.address),
            connected_since: Some(own.connected_since),
            r#type: Some(subscription.r#type),
            expiry_rate: Some(subscription.msg_rate_expired),
            backlog: Some(subscription.msg_backlog),
        })
    })
}
