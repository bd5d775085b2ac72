//! One consumer or reader of a Pulsar connection.

use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};
use geminga_proto::entry::Entry;
use geminga_proto::pulsar::{self, Code, Command, Frame};
use geminga_proto::v1::SubscriptionType;
use geminga_proto::{Error, ErrorKind, Position, Result, TopicName, unix_millis};

use super::connection::{Client, Inbox, finish};
use super::translate::{self, UNSOLICITED, consumer_code, failure, success};
use crate::broker::{Consumer, Event, Need};
use crate::segment::{Ack, Attachment, ClientInfo, ConsumerOptions, Delivery, Target};

const ACKS_IN_FLIGHT: usize = 256;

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
pub fn refusal(command: &Command) -> Option<Command> {
    let error = Error::not_found("the consumer is not attached");
    match command {
        Command::Ack(ack) => {
            ack_response(ack.consumer_id, ack.request_id, Err((Code::ConsumerNotFound, error)))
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

fn ack_response(
    consumer_id: u64,
    request_id: Option<u64>,
    outcome: Result<(), (Code, Error)>,
) -> Option<Command> {
    let (error, message) =
        outcome.err().map(|(code, error)| (code as i32, error.to_string())).unzip();
    request_id.map(|_| {
        Command::AckResponse(pulsar::AckResponse { consumer_id, request_id, error, message })
    })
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

pub async fn serve(client: Arc<Client>, request: pulsar::Subscribe, mut inbox: Inbox) {
    let last_words = match Task::attach(&client, &request).await {
        Ok(task) => {
            client.outbox.send(success(request.request_id)).await;
            task.run(&mut inbox).await
        }
        Err(error) => vec![failure(request.request_id, consumer_code(&error), &error)],
    };
    finish(&client, inbox, last_words).await;
}

struct Task<'a> {
    client: &'a Client,
    consumer: Consumer,
    id: u64,
    epoch: Option<u64>,
    is_shared: bool,
    read_compacted: bool,
    /// The C++ client drops a reader's start entry without returning its permit, so it is free.
    free_entry: Option<Position>,
    /// New each time that a chunked message is begun.
    sending: u64,
    /// Acks and redeliveries that await their sync, each with the answer then owed.
    pending: FuturesOrdered<BoxFuture<'static, Option<Command>>>,
}

impl<'a> Task<'a> {
    async fn attach(client: &'a Client, request: &pulsar::Subscribe) -> Result<Self> {
        let broker = &client.broker;
        let options = options(client, request)?;
        let name: TopicName = request.topic.parse()?;
        broker.authorize(&client.caller, &Need::Consume(name.clone())).await?;
        let topic = broker.open_legacy_topic(&name, request.create_topic()).await?;
        if let Some(schema) = translate::schema(request.schema.as_ref()) {
            broker.check_reader_schema(&topic, &schema).await?;
        }
        let is_shared = options.kind.is_shared();
        let (mut consumer, _) = broker
            .attach_consumer(
                broker.segment(&topic.only_segment()?)?,
                options,
                client.account.clone(),
            )
            .await?;
        // This protocol counts only messages.
        consumer.grant(0, u64::MAX);
        Ok(Self {
            client,
            consumer,
            id: request.consumer_id,
            epoch: request.consumer_epoch,
            is_shared,
            read_compacted: request.read_compacted(),
            free_entry: request.start_message_id.as_ref().and_then(translate::position),
            sending: 0,
            pending: FuturesOrdered::new(),
        })
    }

    /// Returns what to tell the client once the consumer is detached.
    async fn run(mut self, inbox: &mut Inbox) -> Vec<Command> {
        let (client, need) = (self.client, Need::Consume(self.consumer.segment.key.name().clone()));
        // Outside the loop, which a client that does not read can hold up.
        let mut last_words = tokio::select! {
            last_words = self.serve(inbox) => last_words,
            _ = client.broker.lapse(&client.caller, &need) => vec![self.close()],
        };
        let answers: Vec<_> = self.pending.collect().await;
        last_words.splice(..0, answers.into_iter().flatten());
        last_words
    }

    async fn serve(&mut self, inbox: &mut Inbox) -> Vec<Command> {
        loop {
            tokio::select! {
                Some((frame, _room)) = inbox.recv(), if self.pending.len() < ACKS_IN_FLIGHT => {
                    if let Some(last_words) = self.on_command(frame.command).await {
                        break last_words;
                    }
                }
                Some(answer) = self.pending.next() => self.say(answer).await,
                event = self.consumer.next_event() => match event {
                    Ok(event) => self.on_event(event).await,
                    Err(error) => {
                        tracing::debug!(peer = %self.client.peer, %error, "closing a Pulsar consumer");
                        break vec![self.close()];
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
            Event::Drained => {}
            Event::End => {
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
            self.consumer.grant(delivery.cost.into(), 0);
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
            message_id: translate::message_id(
                Some(delivery.position),
                self.consumer.segment.key.partition(),
            ),
            redelivery_count: Some(delivery.redelivery_count),
            ack_set: delivery.unacked.words().iter().map(|&word| word as i64).collect(),
            consumer_epoch: self.epoch,
        });
        Frame { command, entry: delivery.data }
    }

    /// Returns last words if the command ends the attachment.
    async fn on_command(&mut self, command: Command) -> Option<Vec<Command>> {
        let refused = |request_id, error: Error| {
            let code = if error.kind() == ErrorKind::NotFound {
                Code::SubscriptionNotFound
            } else {
                consumer_code(&error)
            };
            Some(failure(request_id, code, &error))
        };
        let answer = match command {
            Command::CloseConsumer(close) => return Some(vec![success(close.request_id)]),
            Command::Subscribe(again) => Some(success(again.request_id)),
            Command::Flow(flow) => {
                self.consumer.grant(flow.permits.into(), 0);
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
                self.pending.push_back(self.consumer.redeliver(entries).map(|_| None).boxed());
                None
            }
            Command::Unsubscribe(request) => match self.consumer.unsubscribe(request.force()).await
            {
                Ok(()) => return Some(vec![success(request.request_id)]),
                Err(error) => refused(request.request_id, error),
            },
            Command::Seek(request) => match seek(&self.consumer, &request).await {
                // In the other order, the C++ client would attach again at its old start.
                Ok(()) => return Some(vec![self.close(), success(request.request_id)]),
                Err(error) => refused(request.request_id, error),
            },
            Command::GetLastMessageId(request) => {
                last_message_id(&self.consumer, self.read_compacted, request.request_id)
                    .await
                    .map_or_else(|error| refused(request.request_id, error), Some)
            }
            Command::ConsumerStats(request) => {
                Some(stats(&self.consumer, request.request_id).await)
            }
            _ => None,
        };
        self.say(answer).await;
        None
    }

    fn ack(&mut self, request: &pulsar::Ack) {
        let entries: Vec<_> = request
            .message_ids
            .iter()
            .filter_map(|id| Some((translate::position(id)?, translate::unacked(id))))
            .collect();
        let all_before =
            entries.iter().map(|(position, _)| *position).max().filter(|_| request.r#type == 1);
        let mut ack = Ack::new(all_before, entries);
        ack.may_be_partial = all_before.is_none();
        let confirmed = match request.txn_least_bits() | request.txn_most_bits() {
            0 => self.consumer.ack(ack).boxed(),
            _ => std::future::ready(Err(Error::unsupported("transactions are not supported")))
                .boxed(),
        };
        let (consumer_id, request_id) = (self.id, request.request_id);
        let answer = move |outcome: Result<()>| {
            ack_response(
                consumer_id,
                request_id,
                outcome.map_err(|error| (consumer_code(&error), error)),
            )
        };
        self.pending.push_back(confirmed.map(answer).boxed());
    }
}

fn options(client: &Client, request: &pulsar::Subscribe) -> Result<ConsumerOptions> {
    if request.replicate_subscription_state() {
        return Err(Error::unsupported("geo-replication is not supported"));
    }
    let kind = SubscriptionType::try_from(request.r#type)
        .ok()
        .filter(|&kind| kind != SubscriptionType::Stream)
        .ok_or_else(|| Error::unsupported("that subscription type is not supported"))?;
    let start =
        match (&request.start_message_id, request.rollback_seconds(), request.initial_position()) {
            (_, seconds @ 1.., _) => {
                Target::PublishTime(unix_millis().saturating_sub(seconds.saturating_mul(1000)))
            }
            (Some(id), ..) if !request.durable() => translate::target(id),
            (.., 1) => Target::Earliest,
            _ => Target::Latest,
        };
    let sticky = request
        .key_shared
        .as_ref()
        .filter(|it| it.mode == 1 && kind == SubscriptionType::KeyShared);
    if sticky.is_some_and(|sticky| sticky.ranges.is_empty()) {
        return Err(Error::invalid("a sticky consumer needs at least one range"));
    }
    Ok(ConsumerOptions {
        subscription: request.subscription.as_str().into(),
        kind,
        start,
        is_durable: request.durable(),
        name: request.consumer_name().to_owned(),
        priority: request.priority(),
        sticky_ranges: sticky
            .iter()
            .flat_map(|it| &it.ranges)
            .map(|it| it.start.into()..=it.end.into())
            .collect(),
        read_compacted: request.read_compacted(),
        attachment: Attachment { instance: rand::random(), attempt: 0 },
        resume: None,
        client: ClientInfo::new(
            request.consumer_id,
            Some(client.peer),
            &client.version,
            translate::properties(&request.metadata),
            unix_millis(),
        )
        .legacy(),
    })
}

fn seek(consumer: &Consumer, request: &pulsar::Seek) -> impl Future<Output = Result<()>> + use<> {
    let target = request
        .message_id
        .as_ref()
        .map(translate::target)
        .or(request.publish_time.map(Target::PublishTime));
    let (segment, subscription) = (consumer.segment.clone(), consumer.subscription());
    async move {
        segment
            .seek(
                &subscription,
                target.ok_or_else(|| Error::invalid("a seek needs a message id or a time"))?,
            )
            .await
    }
}

fn last_message_id(
    consumer: &Consumer,
    read_compacted: bool,
    request_id: u64,
) -> impl Future<Output = Result<Command>> + use<> {
    let (segment, subscription) = (consumer.segment.clone(), consumer.subscription());
    async move {
        let partition = segment.key.partition();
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

fn stats(consumer: &Consumer, request_id: u64) -> impl Future<Output = Command> + use<> {
    consumer.stats().map(move |outcome| match outcome {
        Err(error) => stats_failure(request_id, consumer_code(&error), &error),
        Ok((own, kind, backlog)) => Command::ConsumerStatsResponse(pulsar::ConsumerStatsResponse {
            request_id,
            consumer_name: Some(own.consumer_name),
            available_permits: Some(own.available_permits.max(0) as u64),
            unacked_messages: Some(own.unacked_messages),
            is_blocked: Some(own.blocked_consumer_on_unacked_msgs),
            address: Some(own.address),
            connected_since: Some(own.connected_since),
            r#type: Some(kind.to_owned()),
            backlog: Some(backlog),
            ..Default::default()
        }),
    })
}
