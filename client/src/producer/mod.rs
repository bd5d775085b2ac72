//! Publishing.

mod queue;
mod router;
mod routes;
mod sharing;
mod task;
mod turns;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::{FutureExt, StreamExt, TryStreamExt};
use geminga_proto::entry::{self, Compression, Message, Split};
use geminga_proto::v1::SegmentInfo;
use geminga_proto::{Error, ErrorKind, MessageId, Result, TopicName, check_label};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::client::timed_out;
use crate::layout::LayoutSession;
use crate::{AccessMode, ChunkProgress, Client, Transaction};
use queue::{Batching, Queued, Reply};
use router::{Follower, Router, no_active_segment};
pub use routes::KeyHash;
use routes::Routes;
pub(crate) use sharing::Sharing;
use task::{Config, Task};
pub(crate) use turns::Turns;

const ATTACHMENTS_AT_ONCE: usize = 64;
/// Small enough not to hold up other producers, or to weigh on a node's memory.
const CHUNK_BYTES: usize = 1 << 20;
/// A message up to this size is not worth handing to another thread to be split.
const INLINE_SPLIT_BYTES: usize = 16 << 10;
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
    key_hash: KeyHash,
    is_single_partition: bool,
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
            key_hash: KeyHash::default(),
            is_single_partition: false,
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

    pub fn key_hash(mut self, key_hash: KeyHash) -> Self {
        self.key_hash = key_hash;
        self
    }

    /// For Pulsar's WebSocket API: messages without a key go where the producer's name would as one,
    /// and so stay in order.
    #[doc(hidden)]
    pub fn single_partition(mut self, enabled: bool) -> Self {
        self.is_single_partition = enabled;
        self
    }

    pub fn compression(mut self, compression: Compression) -> Self {
        self.compression = compression;
        self
    }

    /// On by default. A message sent while nothing is in flight leaves at once; others wait for
    /// company, up to a millisecond, or longer while load holds receipts up.
    /// Once dozens of a client's producers await one node, the rest take turns, for up to 250 ms.
    /// A batch holds consecutive messages of one key.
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
        (LayoutSession::attach(&self.client, &topic, None, |layout| self.clone().attach(layout))
            .await)
            .map_err(|error| error.context(format_args!("cannot produce to {topic}")))
    }

    async fn attach(self, mut layout: LayoutSession) -> Result<Producer> {
        let again = self.clone();
        let Self {
            client,
            name,
            access_mode,
            compression,
            batching,
            chunking_enabled,
            key_hash,
            is_single_partition,
            send_timeout,
            ..
        } = self;
        let progress = ChunkProgress::default();
        let instance: u64 = rand::random();
        let is_named = name.is_some();
        let name = name.unwrap_or_else(|| format!("sdk-{instance:016x}"));

        let max_message_size = layout.layout.max_message_size as usize;
        let batching = Batching::new(batching, max_message_size);
        let routes =
            Routes::new(&layout.layout, key_hash, is_single_partition.then(|| name.clone().into()));
        let is_one_partition = again.topic.parse::<TopicName>()?.partition().is_some();
        let topic_id = layout.layout.topic_id;
        let config = Config {
            client: client.clone(),
            name: name.clone(),
            instance,
            access_mode,
            compression,
            batching,
            send_timeout,
            progress: progress.clone(),
            routing: if is_one_partition || is_single_partition {
                Default::default()
            } else {
                routes.describe()
            },
            fenced: Arc::default(),
        };
        // Sealed segments are asked too, as they know which of a restarted application's resends are repeats.
        let segments: Vec<_> = layout
            .layout
            .segments
            .iter()
            .copied()
            .filter(|it| it.is_active() || is_named)
            .collect();
        if !segments.iter().any(SegmentInfo::is_active) {
            return Err(no_active_segment());
        }

        // In turn where access is exclusive, or two rivals could each get some of the partitions.
        let at_once = if access_mode == AccessMode::Shared { ATTACHMENTS_AT_ONCE } else { 1 };
        let attachments: Vec<_> = segments
            .iter()
            .map(|it| Task::new(config.clone(), layout.segment(it.id)).attached())
            .collect();
        let first: Vec<_> =
            futures::stream::iter(attachments).buffered(at_once).try_collect().await?;
        // A sealed segment lets anybody attach, which grants nothing.
        if access_mode != AccessMode::Shared
            && first.iter().zip(&segments).any(|(task, it)| task.is_sealed && it.is_active())
        {
            drop(first);
            let timeout = client.0.operation_timeout;
            tokio::time::timeout(timeout, layout.changed())
                .await
                .map_err(|_| timed_out("no new layout came", timeout, None))??;
            return Box::pin(again.attach(layout)).await;
        }
        let marks: Vec<_> = segments
            .iter()
            .copied()
            .zip(first.iter().map(|task| task.queue.last_stored()))
            .collect();
        let last_sequence_id = safe_sequence_id(&marks);
        let highest_mark = marks.iter().filter_map(|(_, mark)| *mark).max();
        let sealed_marks = marks
            .iter()
            .filter(|(it, _)| !it.is_active())
            .filter_map(|&(it, mark)| Some((it, mark?)))
            .collect();
        let active = first
            .into_iter()
            .zip(&segments)
            .filter(|(_, it)| it.is_active())
            .map(|(task, _)| task)
            .collect();
        let follower = Follower::new(config, routes, layout, active, sealed_marks, highest_mark);
        let (router, (close, closed)) = (follower.router.clone(), oneshot::channel());
        let task = tokio::spawn(follower.run(closed));
        let chunking = chunking_enabled.then_some(compression);
        Ok(Producer {
            client,
            name,
            topic_id,
            last_sequence_id,
            max_message_size,
            chunking,
            progress,
            router,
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
    topic_id: u64,
    last_sequence_id: Option<u64>,
    max_message_size: usize,
    /// If it is enabled, how large messages are compressed.
    chunking: Option<Compression>,
    progress: ChunkProgress,
    router: Arc<Router>,
    close: oneshot::Sender<()>,
    task: JoinHandle<Result<()>>,
}

impl Producer {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Tells its topic from an earlier or later one of the same name.
    #[doc(hidden)]
    pub fn topic_id(&self) -> u64 {
        self.topic_id
    }

    /// The last sequence id that was stored under this name when the producer was created. Of
    /// a partitioned topic it is the lowest of any partition, so resending after it misses nothing.
    pub fn last_sequence_id_at_creation(&self) -> Option<u64> {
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
    pub async fn enqueue(&self, message: Message) -> Result<PendingReceipt> {
        self.enqueue_keeping(message, None, None).await
    }

    /// [`Self::send`] in a transaction. Consumers get the message only once that is committed.
    pub async fn send_in(&self, transaction: &Transaction, message: Message) -> Result<Receipt> {
        self.enqueue_in(transaction, message).await?.await
    }

    /// [`Self::enqueue`] in a transaction, whose commit waits for the receipt. If the message fails, or
    /// this call is cancelled, that can no longer be committed. The message may have no sequence id.
    pub async fn enqueue_in(
        &self,
        transaction: &Transaction,
        message: Message,
    ) -> Result<PendingReceipt> {
        self.enqueue_keeping(message, Some(transaction), None).await
    }

    /// For a node, which counts memory itself: `kept` is dropped once the message has its outcome.
    #[doc(hidden)]
    pub async fn enqueue_keeping(
        &self,
        mut message: Message,
        transaction: Option<&Transaction>,
        kept: Option<Box<dyn Send + Sync>>,
    ) -> Result<PendingReceipt> {
        let operation = transaction.map(Transaction::start_operation).transpose()?;
        let ((sender, receipt), size) = (oneshot::channel(), message.encoded_size());
        let reply = Reply { sender, operation, _kept: kept };
        let prepare = async {
            self.check(&message)?;
            if transaction.is_some() && message.sequence_id.is_some() {
                // Its resend after an abort would be taken for a duplicate.
                return Err(Error::invalid("a message in a transaction cannot have a sequence id"));
            }
            let share = (size + MESSAGE_OVERHEAD).min(self.client.0.memory_limit) as u32;
            let memory = self.client.0.memory.clone().acquire_many_owned(share).await;
            let split =
                match self.chunking.filter(|_| message.payload.len() > self.max_message_size) {
                    Some(compression) => Some(self.split(&mut message, compression).await?),
                    None => None,
                };
            Ok((memory.map_err(|_| closed())?, split))
        };
        let (memory, split) = match prepare.await {
            Ok(prepared) => prepared,
            Err(error) => {
                reply.send(Err(error.clone()));
                return Err(error);
            }
        };
        let queued =
            Queued { message, split, size, reply, memory, since: Instant::now(), order: 0 };
        self.router.send(queued)?;
        Ok(PendingReceipt(receipt))
    }

    /// Takes the message's payload.
    async fn split(&self, message: &mut Message, compression: Compression) -> Result<Box<Split>> {
        let (whole, chunk_size) = (message.clone(), self.max_message_size.min(CHUNK_BYTES));
        message.payload = Default::default();
        let is_quick = whole.payload.len() <= INLINE_SPLIT_BYTES;
        let split = move || Split::new(&whole, compression, chunk_size).map(Box::new);
        if is_quick {
            split()
        } else {
            tokio::task::spawn_blocking(split).await.map_err(|_| closed())?
        }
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
        // Twice, as the last messages may have to follow a change of the layout.
        let timeout = self.client.0.operation_timeout.saturating_mul(2);
        match tokio::time::timeout(timeout, self.task).await {
            Ok(outcome) => outcome.unwrap_or_else(|_| Err(closed())),
            Err(_) => Err(timed_out("the producer did not close", timeout, None)),
        }
    }
}

/// Every id up to this was stored. A segment that has stored nothing goes by those that it follows.
fn safe_sequence_id(marks: &[(SegmentInfo, Option<u64>)]) -> Option<u64> {
    let inherited = |segment: &SegmentInfo| {
        marks.iter().filter(|(it, _)| it.precedes(segment)).map(|(_, mark)| *mark).min().flatten()
    };
    marks
        .iter()
        .filter(|(it, _)| it.is_active())
        .map(|(it, mark)| mark.or_else(|| inherited(it)))
        .min()
        .flatten()
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the producer is closed")
}
