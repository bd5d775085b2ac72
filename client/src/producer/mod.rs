//! Publishing.
//!
//! In this module, a segment's *mark* is the last sequence id that it has stored under the
//! producer's name. It takes any message at or below its mark for a repeat.

mod builder;
mod queue;
mod router;
mod routes;
mod sharing;
mod task;
mod turns;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::FutureExt;
use geminga_proto::entry::{self, Compression, Message, Split};
use geminga_proto::{Error, ErrorKind, MessageId, Result};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::Instant;

pub use builder::ProducerBuilder;
pub use routes::KeyHash;
pub(crate) use sharing::Sharing;
pub(crate) use turns::Turns;

use crate::client::timed_out;
use crate::{ChunkProgress, Client, Transaction};
use queue::{Queued, Reply};
use router::Router;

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
    /// Where the message is stored. It is `None` only if the message repeats an earlier one by its
    /// sequence id, or if its receipt was lost and retention has since removed the message.
    pub id: Option<MessageId>,
    /// The message's sequence id, whether the application or the producer chose it.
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

/// Sends messages to one topic. Messages with the same key stay in order, and on a plain topic all
/// of them do.
///
/// Dropping the producer lets queued messages finish in the background. [`Self::close`] waits for
/// them.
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
    /// The name that the producer was given, or else its random one.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Tells its topic from an earlier or later one of the same name.
    #[doc(hidden)]
    pub fn topic_id(&self) -> u64 {
        self.topic_id
    }

    /// The last sequence id that had been stored under this name when the producer was created. On
    /// a partitioned topic it is the lowest of any partition, so resending from there misses
    /// nothing.
    pub fn last_sequence_id_at_creation(&self) -> Option<u64> {
        self.last_sequence_id
    }

    /// The largest payload that the topic accepts without chunking, before compression.
    pub fn max_message_size(&self) -> usize {
        self.max_message_size
    }

    /// Returns a handle that follows the chunked message being sent.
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

    /// Sends one message in a transaction, and waits for its receipt. Consumers get the message
    /// only once the transaction is committed.
    pub async fn send_in(&self, transaction: &Transaction, message: Message) -> Result<Receipt> {
        self.enqueue_in(transaction, message).await?.await
    }

    /// Queues a message in a transaction, whose commit waits for the receipt. If the message fails,
    /// or this call is cancelled, the transaction can no longer be committed. The message must not
    /// have a sequence id.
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
        let (sender, receipt) = oneshot::channel();
        let size = message.encoded_size();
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

    /// Waits until every queued message has its outcome, and then releases the producer's name. It
    /// waits up to the client's operation timeout, or twice that if the topic's segments change
    /// meanwhile.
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

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the producer is closed")
}
