//! Publishing.

mod queue;
mod task;

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use geminga_proto::entry::{self, Compression, Message};
use geminga_proto::{Error, ErrorKind, MessageId, Result, TopicName, check_label};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::Client;
use queue::{Batching, Queued, SendQueue};
use task::{Identity, Task};

/// What a waiting message costs beyond its own bytes.
const MESSAGE_OVERHEAD: usize = 256;
/// Of an entry's metadata allowance, what a message's key and properties may use.
const METADATA_LIMIT: usize = entry::METADATA_ALLOWANCE - 1024;

/// Proof that a message is synced on a quorum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// `None` only if the message repeats an earlier one by its sequence id, or if its receipt
    /// was lost and retention has since removed it.
    pub id: Option<MessageId>,
    pub sequence_id: u64,
}

/// Resolves to a message's receipt. Dropping it does not cancel the send.
#[derive(Debug)]
pub struct PendingReceipt(oneshot::Receiver<Result<Receipt>>);

impl Future for PendingReceipt {
    type Output = Result<Receipt>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(cx).map(|outcome| outcome.unwrap_or_else(|_| Err(closed())))
    }
}

/// Settings for a [`Producer`].
#[derive(Clone)]
pub struct ProducerBuilder {
    client: Client,
    topic: String,
    name: Option<String>,
    compression: Compression,
    batching: bool,
    send_timeout: Option<Duration>,
}

impl ProducerBuilder {
    pub(crate) fn new(client: Client, topic: &str) -> Self {
        Self {
            client,
            topic: topic.to_owned(),
            name: None,
            compression: Compression::None,
            batching: true,
            send_timeout: Some(Duration::from_secs(30)),
        }
    }

    /// The name under which sequence ids are remembered. With a fixed name and its own
    /// [`Message::sequence_id`]s, an application can resend safely after it restarts. One producer
    /// at a time may use a name on a topic. The default is a random one.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    pub fn compression(mut self, compression: Compression) -> Self {
        self.compression = compression;
        self
    }

    /// On by default. A message sent while nothing is in flight leaves at once; others wait up to
    /// a millisecond for company.
    pub fn batching(mut self, enabled: bool) -> Self {
        self.batching = enabled;
        self
    }

    /// When a message has had no receipt for this long, it and all later ones fail as `Timeout`.
    /// The default is 30 seconds; `None` waits for ever.
    pub fn send_timeout(mut self, timeout: Option<Duration>) -> Self {
        self.send_timeout = timeout;
        self
    }

    pub async fn create(self) -> Result<Producer> {
        let Self { client, topic, name, compression, batching, send_timeout } = self;
        let topic: TopicName = topic.parse()?;
        let instance: u64 = rand::random();
        let name = name.unwrap_or_else(|| format!("sdk-{instance:016x}"));
        check_label("producer name", &name)?;

        let mut attempts = 0;
        let first_attach = || {
            attempts += 1;
            let (client, topic, name, attempt) = (&client, &topic, name.clone(), attempts);
            async move {
                let route = client.route(topic).await?;
                let identity = Identity {
                    client: client.clone(),
                    segment: route.segment,
                    name,
                    instance,
                    attempt,
                };
                let mut attachment = identity.attach(Duration::ZERO, None);
                let attached = task::expect_attached(attachment.next().await?)?;
                Ok((identity, attachment, attached, route.max_message_size))
            }
        };
        let (identity, attachment, attached, max_message_size) =
            (client.persist(first_attach).await)
                .map_err(|error| error.context(format_args!("cannot produce to {topic}")))?;

        let last_sequence_id = attached.last_sequence_id;
        let batching = Batching::new(batching, max_message_size);
        let mut queue =
            SendQueue::new(identity.segment.segment, name.clone(), compression, batching);
        queue.on_attached(attached);
        let (messages, inbox) = mpsc::unbounded_channel();
        let task = tokio::spawn(Task::new(identity, attachment, queue, send_timeout).run(inbox));
        Ok(Producer { client, name, last_sequence_id, max_message_size, messages, task })
    }
}

/// Sends messages to one topic, in order. Dropping it lets queued messages finish in the
/// background; [`Self::close`] waits for them.
pub struct Producer {
    client: Client,
    name: String,
    last_sequence_id: Option<u64>,
    max_message_size: usize,
    /// Bounded by the client's memory limit, of which each message holds its share.
    messages: mpsc::UnboundedSender<Queued>,
    task: JoinHandle<Result<()>>,
}

impl Producer {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The last sequence id that was stored under this name when the producer was created.
    pub fn initial_sequence_id(&self) -> Option<u64> {
        self.last_sequence_id
    }

    /// The largest payload that the topic accepts, before compression.
    pub fn max_message_size(&self) -> usize {
        self.max_message_size
    }

    /// Sends one message and waits for its receipt.
    pub async fn send(&self, message: Message) -> Result<Receipt> {
        self.enqueue(message).await?.await
    }

    /// Queues a message behind those already queued, waiting only while the client's memory limit
    /// is reached. Use it to keep many messages in flight.
    pub async fn enqueue(&self, message: Message) -> Result<PendingReceipt> {
        self.check(&message)?;
        let size = message.encoded_size();
        let share = (size + MESSAGE_OVERHEAD).min(self.client.0.memory_limit) as u32;
        let memory = self.client.0.memory.clone().acquire_many_owned(share).await;
        let (reply, receipt) = oneshot::channel();
        let memory = memory.map_err(|_| closed())?;
        let queued = Queued { message, size, reply, memory, since: Instant::now() };
        self.messages.send(queued).map_err(|_| closed())?;
        Ok(PendingReceipt(receipt))
    }

    /// Fails as [`Self::enqueue`] would if the message is too large, without sending it.
    pub fn check(&self, message: &Message) -> Result<()> {
        let payload = message.payload.len();
        if payload > self.max_message_size {
            return Err(entry::too_large(payload, self.max_message_size));
        }
        match message.encoded_size() - payload {
            0..=METADATA_LIMIT => Ok(()),
            size => Err(Error::new(
                ErrorKind::MessageTooLarge,
                format!(
                    "a key and properties of {size} bytes are over the limit of {METADATA_LIMIT}"
                ),
            )),
        }
    }

    /// Waits, up to the client's operation timeout, until every queued message has its outcome,
    /// then releases the producer's name.
    pub async fn close(self) -> Result<()> {
        drop(self.messages);
        self.task.await.unwrap_or_else(|_| Err(closed()))
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the producer is closed")
}
