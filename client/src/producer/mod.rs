//! Publishing.

mod partitions;
mod queue;
mod task;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::{FutureExt, StreamExt, TryStreamExt};
use geminga_proto::entry::{self, Compression, Message, Split};
use geminga_proto::{Error, ErrorKind, MessageId, Result, TopicName, check_label};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::Instant;

use crate::layout::LayoutSession;
use crate::{AccessMode, ChunkProgress, Client};
use partitions::Partitions;
use queue::{Batching, Queued};
use task::{Config, Task};

const ATTACHMENTS_AT_ONCE: usize = 64;
/// Small enough not to hold up other producers, or to weigh on a node's memory.
const CHUNK_BYTES: usize = 1 << 20;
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
    access_mode: AccessMode,
    compression: Compression,
    batching: bool,
    chunking_enabled: bool,
    send_timeout: Option<Duration>,
}

impl ProducerBuilder {
    pub(crate) fn new(client: Client, topic: &str) -> Self {
        Self {
            client,
            topic: topic.to_owned(),
            name: None,
            access_mode: AccessMode::Shared,
            compression: Compression::None,
            batching: true,
            chunking_enabled: false,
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

    /// The default is Shared. With `WaitForExclusive`, [`Self::create`] waits without a limit.
    pub fn access_mode(mut self, mode: AccessMode) -> Self {
        self.access_mode = mode;
        self
    }

    pub fn compression(mut self, compression: Compression) -> Self {
        self.compression = compression;
        self
    }

    /// On by default. A message sent while nothing is in flight leaves at once; others wait up to
    /// a millisecond for company. A batch holds consecutive messages of one key.
    pub fn batching(mut self, enabled: bool) -> Self {
        self.batching = enabled;
        self
    }

    /// Has a message over the broker's size limit compressed whole, and sent in chunks. It may then
    /// have up to 2 GiB less one byte. Off by default.
    pub fn chunking_enabled(mut self, enabled: bool) -> Self {
        self.chunking_enabled = enabled;
        self
    }

    /// When a message has had no receipt for this long, it and all later ones fail as `Timeout`.
    /// The time starts again with each chunk's receipt. The default is 30 seconds; `None` waits for
    /// ever.
    pub fn send_timeout(mut self, timeout: Option<Duration>) -> Self {
        self.send_timeout = timeout;
        self
    }

    pub async fn create(self) -> Result<Producer> {
        let topic: TopicName = self.topic.parse()?;
        self.name.iter().try_for_each(|name| check_label("producer name", name))?;
        (LayoutSession::attach(&self.client, &topic, |layout| self.clone().attach(layout)).await)
            .map_err(|error| error.context(format_args!("cannot produce to {topic}")))
    }

    async fn attach(self, layout: LayoutSession) -> Result<Producer> {
        let Self {
            client,
            name,
            access_mode,
            compression,
            batching,
            chunking_enabled,
            send_timeout,
            ..
        } = self;
        let progress = ChunkProgress::default();
        let instance: u64 = rand::random();
        let name = name.unwrap_or_else(|| format!("sdk-{instance:016x}"));

        let max_message_size = layout.max_message_size();
        let batching = Batching::new(batching, max_message_size);
        let config = Config {
            client: client.clone(),
            name: name.clone(),
            instance,
            access_mode,
            compression,
            batching,
            send_timeout,
            progress: progress.clone(),
        };
        let new_task = move |segment| Task::new(config.clone(), segment);

        // In turn where access is exclusive, or two rivals could each get some of the partitions.
        let at_once = if access_mode == AccessMode::Shared { ATTACHMENTS_AT_ONCE } else { 1 };
        let attachments: Vec<_> =
            layout.segments().into_iter().map(|it| new_task(it).attached()).collect();
        let first: Vec<_> =
            futures::stream::iter(attachments).buffered(at_once).try_collect().await?;
        let last_sequence_id = first.iter().map(|task| task.queue.last_stored()).min().flatten();

        let (partitions, mut tasks) = (Arc::new(Partitions::new()), JoinSet::new());
        first.into_iter().for_each(|task| partitions.add(task, &mut tasks));
        let (close, closed) = oneshot::channel();
        let task = tokio::spawn(partitions.clone().follow(layout, tasks, new_task, closed));
        let chunking = chunking_enabled.then_some(compression);
        Ok(Producer {
            client,
            name,
            last_sequence_id,
            max_message_size,
            chunking,
            progress,
            partitions,
            close,
            task,
        })
    }
}

/// Sends messages to one topic. Those with the same key, or all if the topic is not partitioned,
/// stay in order. Dropping it lets queued messages finish in the
/// background; [`Self::close`] waits for them.
pub struct Producer {
    client: Client,
    name: String,
    last_sequence_id: Option<u64>,
    max_message_size: usize,
    /// If it is enabled, how large messages are compressed.
    chunking: Option<Compression>,
    progress: ChunkProgress,
    partitions: Arc<Partitions>,
    close: oneshot::Sender<()>,
    task: JoinHandle<Result<()>>,
}

impl Producer {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The last sequence id that was stored under this name when the producer was created. Of
    /// a partitioned topic it is the lowest of any partition, so resending after it misses nothing.
    pub fn initial_sequence_id(&self) -> Option<u64> {
        self.last_sequence_id
    }

    /// The largest payload that the topic accepts without chunking, before compression.
    pub fn max_message_size(&self) -> usize {
        self.max_message_size
    }

    pub fn chunk_progress(&self) -> ChunkProgress {
        self.progress.clone()
    }

    /// Sends one message and waits for its receipt.
    pub async fn send(&self, message: Message) -> Result<Receipt> {
        self.enqueue(message).await?.await
    }

    /// Queues a message behind those already queued, waiting only while the client's memory limit
    /// is reached. Use it to keep many messages in flight.
    pub async fn enqueue(&self, mut message: Message) -> Result<PendingReceipt> {
        self.check(&message)?;
        let size = message.encoded_size();
        let share = (size + MESSAGE_OVERHEAD).min(self.client.0.memory_limit) as u32;
        let memory = self.client.0.memory.clone().acquire_many_owned(share).await;
        let split = match self.chunking.filter(|_| message.payload.len() > self.max_message_size) {
            Some(compression) => Some(self.split(&mut message, compression).await?),
            None => None,
        };
        let (reply, receipt) = oneshot::channel();
        let memory = memory.map_err(|_| closed())?;
        let queued = Queued { message, split, size, reply, memory, since: Instant::now() };
        self.partitions.send(queued)?;
        Ok(PendingReceipt(receipt))
    }

    /// Takes the message's payload.
    async fn split(&self, message: &mut Message, compression: Compression) -> Result<Box<Split>> {
        let (whole, chunk_size) = (message.clone(), self.max_message_size.min(CHUNK_BYTES));
        message.payload = Default::default();
        let split =
            tokio::task::spawn_blocking(move || Split::new(&whole, compression, chunk_size));
        split.await.map_err(|_| closed())?.map(Box::new)
    }

    /// Fails as [`Self::enqueue`] would if the message is too large, without sending it.
    pub fn check(&self, message: &Message) -> Result<()> {
        let payload = message.payload.len();
        entry::check_whole_size(payload)?;
        if payload > self.max_message_size && self.chunking.is_none() {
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
        drop(self.close);
        self.task.await.unwrap_or_else(|_| Err(closed()))
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the producer is closed")
}
