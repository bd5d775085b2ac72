//! Receiving and acknowledging.

mod acks;
mod task;
mod window;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use geminga_proto::entry::{Entry, MAX_BATCH_MESSAGES, Message};
use geminga_proto::unacked::Unacked;
use geminga_proto::v1::consume_request::Attach;
use geminga_proto::{Error, ErrorKind, MessageId, Position, Result, TopicName, check_label, v1};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinHandle;

use crate::Client;
use crate::client::timed_out;
use acks::Confirmation;
use task::{Shared, State, Task};
use window::Window;

/// Where a subscription starts when it is created. An existing one keeps its place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum InitialPosition {
    /// After the last message stored so far.
    #[default]
    Latest,
    /// At the oldest message that retention has kept.
    Earliest,
}

/// A message, and where it came from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Received {
    pub id: MessageId,
    pub message: Message,
    pub producer_name: Arc<str>,
    /// By the producer's clock, in milliseconds since the Unix epoch.
    pub publish_time: u64,
}

/// Await it to know that an ack is synced on a quorum. Dropping it does not cancel the ack.
pub struct PendingAck {
    confirmation: Result<Confirmation>,
    timeout: Duration,
}

impl IntoFuture for PendingAck {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Result<()>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            match tokio::time::timeout(self.timeout, self.confirmation?).await {
                Ok(outcome) => outcome.unwrap_or_else(|_| Err(closed())),
                Err(_) => Err(timed_out("the ack was not confirmed", self.timeout, None)),
            }
        })
    }
}

/// Settings for a [`Consumer`].
#[derive(Clone)]
pub struct ConsumerBuilder {
    client: Client,
    topic: String,
    subscription: String,
    initial_position: InitialPosition,
    prefetch_messages: u32,
    prefetch_bytes: u32,
}

impl ConsumerBuilder {
    pub(crate) fn new(client: Client, topic: &str, subscription: &str) -> Self {
        Self {
            client,
            topic: topic.to_owned(),
            subscription: subscription.to_owned(),
            initial_position: InitialPosition::default(),
            prefetch_messages: 20_000,
            prefetch_bytes: 8 << 20,
        }
    }

    pub fn initial_position(mut self, position: InitialPosition) -> Self {
        self.initial_position = position;
        self
    }

    /// How much the consumer holds ahead of [`Consumer::receive`], give or take one entry. The
    /// default is 20,000 messages or 8 MiB, whichever is reached first.
    pub fn prefetch(mut self, messages: u32, bytes: u32) -> Self {
        (self.prefetch_messages, self.prefetch_bytes) = (messages, bytes);
        self
    }

    /// Becomes the subscription's one consumer. Fails as `Busy` if it has another.
    pub async fn subscribe(self) -> Result<Consumer> {
        let Self {
            client,
            topic,
            subscription,
            initial_position,
            prefetch_messages,
            prefetch_bytes,
        } = self;
        let topic: TopicName = topic.parse()?;
        check_label("subscription name", &subscription)?;
        if prefetch_messages == 0 || prefetch_bytes == 0 {
            return Err(Error::invalid("prefetch must allow at least one message and one byte"));
        }
        let initial_position = match initial_position {
            InitialPosition::Latest => v1::InitialPosition::Latest,
            InitialPosition::Earliest => v1::InitialPosition::Earliest,
        };

        let mut attachment = v1::Attachment { instance: rand::random(), attempt: 0 };
        let first_attach = || {
            attachment.attempt += 1;
            let (client, topic, subscription) = (&client, &topic, subscription.clone());
            async move {
                let attach = Attach {
                    segment: Some(client.route(topic).await?.segment),
                    subscription,
                    r#type: v1::SubscriptionType::Exclusive.into(),
                    initial_position: initial_position.into(),
                    attachment: Some(attachment),
                    resume_after: None,
                };
                let mut stream = task::attach(client, &attach, Duration::ZERO);
                stream.next().await.map(|_attached| (attach, stream))
            }
        };
        let (attach, stream) = (client.persist(first_attach).await)
            .map_err(|error| error.context(format_args!("cannot consume from {topic}")))?;

        let window = Window::new([prefetch_messages.into(), prefetch_bytes.into()]);
        let state = Mutex::new(State { window, acks: None, fault: None });
        let shared = Arc::new(Shared { state, changed: Notify::new() });
        let (sender, entries) = mpsc::unbounded_channel();
        Ok(Consumer {
            segment: attach.segment.as_ref().map_or(0, |name| name.segment),
            ack_timeout: client.0.operation_timeout,
            task: tokio::spawn(Task::new(client, attach, stream, shared.clone(), sender).run()),
            shared,
            entries,
            unpacked: VecDeque::new(),
        })
    }
}

/// Receives a subscription's messages, in order. Messages that it has not acked when it closes
/// go to the next consumer.
pub struct Consumer {
    segment: u64,
    ack_timeout: Duration,
    shared: Arc<Shared>,
    entries: mpsc::UnboundedReceiver<v1::consume_response::Entry>,
    unpacked: VecDeque<Received>,
    task: JoinHandle<Result<()>>,
}

impl Consumer {
    /// Waits for the next message, across any number of reconnects. Cancel-safe.
    ///
    /// An entry that cannot be decoded gives one error and stays unacked; later calls go on.
    pub async fn receive(&mut self) -> Result<Received> {
        loop {
            if let Some(received) = self.unpacked.pop_front() {
                return Ok(received);
            }
            let Some(entry) = self.entries.recv().await else {
                return Err(self.connection_fault().unwrap_or_else(closed));
            };
            self.shared.state.lock().window.on_taken(task::amount(&entry));
            self.shared.changed.notify_one();
            let position = Position::from(entry.position.unwrap_or_default());
            (self.unpack(position, entry))
                .map_err(|error| error.context(format_args!("entry {position}")))?;
        }
    }

    fn unpack(&mut self, position: Position, delivered: v1::consume_response::Entry) -> Result<()> {
        let entry = Entry::parse(delivered.data)?;
        let unacked = Unacked::from_words(delivered.unacked);
        let producer_name = Arc::<str>::from(entry.producer_name());
        for (message, index) in entry.messages()?.into_iter().zip(0..) {
            if unacked.is_empty() || unacked.contains(index) {
                self.unpacked.push_back(Received {
                    id: MessageId::new(self.segment, position, index, entry.message_count()),
                    message,
                    producer_name: producer_name.clone(),
                    publish_time: entry.publish_time(),
                });
            }
        }
        Ok(())
    }

    /// Acks one message.
    pub fn ack(&self, id: MessageId) -> PendingAck {
        PendingAck { confirmation: self.add_ack(id, false), timeout: self.ack_timeout }
    }

    /// Acks a message and every one before it.
    pub fn ack_cumulative(&self, id: MessageId) -> PendingAck {
        PendingAck { confirmation: self.add_ack(id, true), timeout: self.ack_timeout }
    }

    fn add_ack(&self, id: MessageId, cumulative: bool) -> Result<Confirmation> {
        if id.segment != self.segment
            || id.batch_index >= id.batch_size
            || id.batch_size > MAX_BATCH_MESSAGES
        {
            return Err(Error::invalid(format!("{id} is not a message of this topic")));
        }
        let mut state = self.shared.state.lock();
        if self.entries.is_closed() {
            return Err(state.fault.clone().unwrap_or_else(closed));
        }
        if state.acks.is_none() {
            self.shared.changed.notify_one();
        }
        Ok(state.acks.get_or_insert_default().add(id, cumulative))
    }

    /// Why the consumer is not attached just now, or `None` if it is. It tells an idle topic from
    /// one that is out of reach.
    pub fn connection_fault(&self) -> Option<Error> {
        self.shared.state.lock().fault.clone()
    }

    /// Whether the consumer has stopped for good, so that every `receive` now fails.
    pub fn has_ended(&self) -> bool {
        self.entries.is_closed() && self.entries.is_empty() && self.unpacked.is_empty()
    }

    /// Waits, up to the client's operation timeout, until every ack is confirmed, then releases
    /// the subscription.
    pub async fn close(self) -> Result<()> {
        drop(self.entries);
        self.task.await.unwrap_or_else(|_| Err(closed()))
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the consumer is closed")
}
