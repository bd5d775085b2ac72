//! Receiving and acknowledging.

mod acks;
mod assembly;
mod builder;
mod checkpoint;
mod dead_letter;
mod feed;
mod follower;
mod gauge;
mod task;
mod transactional;
mod unpacking;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::BoxFuture;
use geminga_proto::entry::{Entry, MAX_BATCH_MESSAGES, Message};
use geminga_proto::{Error, ErrorKind, MessageId, Position, Result, TopicName, v1};
use parking_lot::RwLock;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

pub use builder::ConsumerBuilder;
pub use checkpoint::Checkpoint;
pub use gauge::Gauge;
pub use transactional::Rewinder;
pub use unpacking::Runner;

use crate::client::timed_out;
use crate::{ChunkProgress, Place};
use acks::Confirmation;
use feed::Feed;
use task::Config;
use unpacking::{Unpacked, Unpacking};

/// By segment id.
type Feeds = Arc<RwLock<BTreeMap<u64, Arc<Feed>>>>;

/// What a segment's task passes to the consumer.
enum Arrival {
    /// An entry, with its feed and the epoch in which it came.
    Entry(Arc<Feed>, u64, v1::consume_response::Entry),
    /// The segment is terminated, and has nothing more in this epoch of its feed.
    End {
        segment: u64,
        epoch: u64,
    },
    /// A chunked message that cannot be received.
    Refused(Arc<Feed>, Error),
    Failed(Error),
}

/// A message, and where it came from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Received {
    /// The id by which to ack or nack the message.
    pub id: MessageId,
    /// The payload, and what describes it.
    pub message: Message,
    /// The name of the producer that sent the message.
    pub producer_name: Arc<str>,
    /// When the message was published, by the producer's clock, in milliseconds since the Unix
    /// epoch.
    pub publish_time: u64,
    /// How often the message, or another of its batch, has been nacked.
    pub redelivery_count: u32,
    /// The cluster in which it was published, if that is another.
    pub replicated_from: Option<Arc<str>>,
}

impl Received {
    pub(crate) fn each_in(
        entry: &Entry,
        segment: u64,
        position: Position,
        redelivery_count: u32,
    ) -> Result<impl Iterator<Item = Result<Self>>> {
        let producer_name = Arc::<str>::from(entry.producer_name());
        let replicated_from = entry.replicated_from().map(Arc::<str>::from);
        Ok(entry.each_message()?.zip(0..).map(move |(message, index)| {
            Ok(Self {
                id: MessageId::new(segment, position, index, entry.message_count()),
                message: message?,
                producer_name: producer_name.clone(),
                replicated_from: replicated_from.clone(),
                publish_time: entry.publish_time(),
                redelivery_count,
            })
        }))
    }

    pub(crate) fn all_in(
        entry: &Entry,
        segment: u64,
        position: Position,
        redelivery_count: u32,
    ) -> Result<Vec<Self>> {
        Self::each_in(entry, segment, position, redelivery_count)?.collect()
    }
}

/// An ack that is on its way. Await it to know that the ack is synced on a quorum. Dropping it does
/// not cancel the ack.
pub struct PendingAck {
    confirmation: Result<Option<(Confirmation, Arc<Feed>)>>,
    timeout: Duration,
}

impl IntoFuture for PendingAck {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Result<()>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let Some((confirmation, feed)) = self.confirmation? else { return Ok(()) };
            feed.hurry_acks();
            match tokio::time::timeout(self.timeout, confirmation).await {
                Ok(outcome) => outcome.unwrap_or_else(|_| Err(closed())),
                Err(_) => Err(timed_out("the ack was not confirmed", self.timeout, None)),
            }
        })
    }
}

/// Receives a subscription's messages from every partition of a topic. Messages that it has not
/// acked when it closes go to another consumer.
pub struct Consumer {
    topic: TopicName,
    config: Arc<Config>,
    feeds: Feeds,
    arrivals: mpsc::UnboundedReceiver<Arrival>,
    /// The entry being unpacked, with its feed and that feed's epoch.
    unpacking: Option<(Arc<Feed>, u64, Unpacking)>,
    /// What is left of the last entry taken, with its feed and that feed's epoch.
    unpacked: Option<(Arc<Feed>, u64, Unpacked)>,
    /// The terminated segments that have nothing more, each as of an epoch.
    drained: BTreeMap<u64, u64>,
    failure: Option<Error>,
    /// The offset of the last entry taken.
    offset: u64,
    checkpoint: Checkpoint,
    /// Where it began in each segment, which may be inside a batch.
    resume_at: BTreeMap<u64, v1::checkpoint::Next>,
    follower: JoinHandle<Result<()>>,
    _dead_letter_mover: Option<AbortOnDropHandle<()>>,
}

impl Consumer {
    fn new(
        topic: TopicName,
        config: Arc<Config>,
        feeds: Feeds,
        arrivals: mpsc::UnboundedReceiver<Arrival>,
        checkpoint: Checkpoint,
        follower: JoinHandle<Result<()>>,
        _dead_letter_mover: Option<AbortOnDropHandle<()>>,
    ) -> Self {
        Self {
            topic,
            config,
            feeds,
            arrivals,
            unpacking: None,
            unpacked: None,
            drained: BTreeMap::new(),
            failure: None,
            offset: 0,
            resume_at: checkpoint.0.segments.clone(),
            checkpoint,
            follower,
            _dead_letter_mover,
        }
    }

    /// Waits for the next message, across any number of reconnects. It is cancel-safe.
    ///
    /// An entry that cannot be decoded gives one error and stays unacked, and later calls go on.
    /// [`Self::has_ended`] tells such an error from a final one. On a terminated topic, the call
    /// fails as `Terminated` once every message is acked or, for a reader, read.
    pub async fn receive(&mut self) -> Result<Received> {
        loop {
            if let Some((feed, epoch, Unpacked { messages, gauge, rest })) = &mut self.unpacked
                && let Some(received) = messages.pop_front().filter(|_| feed.is_current(*epoch))
            {
                if messages.is_empty() {
                    gauge(0);
                }
                let MessageId { segment, batch_index, .. } = received.id;
                // A checkpoint may lie inside a batch.
                let is_before = self.resume_at.get(&segment).is_some_and(|next| {
                    next.offset == self.offset && batch_index < next.batch_index
                });
                if !is_before {
                    if self.config.options.temporary {
                        self.checkpoint.pass(
                            segment,
                            self.offset,
                            batch_index,
                            messages.is_empty() && rest.is_none(),
                        );
                    }
                    feed.in_hand.fetch_add(1, Ordering::Relaxed);
                    return Ok(received);
                }
                continue;
            }
            if let Some((feed, epoch, Unpacked { rest: Some(rest), .. })) = self.unpacked.take()
                && feed.is_current(epoch)
            {
                self.unpacking = Some((feed, epoch, rest()));
            }
            if let Some((feed, epoch, unpacking)) = &mut self.unpacking {
                let unpacked = unpacking.await.map(|it| (feed.clone(), *epoch, it));
                self.unpacking = None;
                self.unpacked = Some(unpacked?);
                continue;
            }
            if let Some(error) = self.ending() {
                return Err(error);
            }
            match self.arrivals.recv().await.ok_or_else(closed)? {
                Arrival::Entry(feed, epoch, entry) => {
                    self.offset = entry.offset;
                    let unpacking = feed.take(epoch, entry);
                    self.unpacking = Some((feed, epoch, unpacking));
                }
                Arrival::Refused(feed, error) => {
                    feed.state.lock().window.on_taken(window::REFUSAL);
                    feed.changed.notify_one();
                    return Err(error);
                }
                Arrival::End { segment, epoch } => _ = self.drained.insert(segment, epoch),
                Arrival::Failed(error) => self.failure = Some(error),
            }
        }
    }

    /// Whether every call of [`Self::receive`] fails from now on. If not, its last error was only
    /// about one entry.
    pub fn has_ended(&self) -> bool {
        self.unpacked.is_none() && self.unpacking.is_none() && self.ending().is_some()
    }

    fn ending(&self) -> Option<Error> {
        let is_drained = |feed: &Arc<Feed>| {
            self.drained.get(&feed.segment).is_some_and(|&at| feed.is_current(at))
        };
        if !self.drained.is_empty() && self.feeds.read().values().all(is_drained) {
            return Some(Error::new(
                ErrorKind::Terminated,
                format!("{} has no more messages", self.topic),
            ));
        }
        self.failure.clone()
    }

    /// Acks one message. The ack is sent in the background, whether or not the result is awaited.
    pub fn ack(&self, id: MessageId) -> PendingAck {
        self.pending(self.ack_in_feed(id, false))
    }

    /// Acks a message and every one before it in its partition. It fails on a Shared or Key_Shared
    /// subscription.
    pub fn ack_cumulative(&self, id: MessageId) -> PendingAck {
        if self.config.is_shared {
            return self.pending(Err(needs_one_active_consumer()));
        }
        self.pending(self.ack_in_feed(id, true))
    }

    fn ack_in_feed(
        &self,
        id: MessageId,
        cumulative: bool,
    ) -> Result<Option<(Confirmation, Arc<Feed>)>> {
        match self.feed_of(id).and_then(|feed| Ok(feed.ack(id, cumulative)?.zip(Some(feed)))) {
            // A reader leaves a sealed segment as soon as it has fetched all of it.
            Err(_)
                if self.config.options.temporary
                    && self.config.is_scalable.load(Ordering::Relaxed) =>
            {
                Ok(None)
            }
            outcome => outcome,
        }
    }

    /// Asks for a message to be sent again after the nack delay, with whatever else of its batch
    /// is unacked by then.
    pub fn nack(&self, id: MessageId) -> Result<()> {
        self.feed_of(id).map(|feed| feed.nack(id.position))
    }

    fn pending(&self, confirmation: Result<Option<(Confirmation, Arc<Feed>)>>) -> PendingAck {
        PendingAck { confirmation, timeout: self.config.client.0.operation_timeout }
    }

    fn feed_of(&self, id: MessageId) -> Result<Arc<Feed>> {
        let is_possible = id.batch_index < id.batch_size && id.batch_size <= MAX_BATCH_MESSAGES;
        (self.feeds.read().get(&id.segment).filter(|_| is_possible).cloned()).ok_or_else(|| {
            Error::invalid(format!("{id} is not a message of this consumer's segments"))
        })
    }

    /// Moves the subscription, for all of its consumers, and forgets its acks. The next message
    /// received is from the new place.
    pub async fn seek(&mut self, place: Place) -> Result<()> {
        if self.config.options.temporary && self.config.is_scalable.load(Ordering::Relaxed) {
            return Err(Error::unsupported(
                "a reader of a scalable topic cannot seek; open another",
            ));
        }
        let is_moved =
            |feed: &&Arc<Feed>| !matches!(place, Place::Id(id) if id.segment != feed.segment);
        let mut seeks: Vec<_> = self
            .feeds
            .read()
            .values()
            .filter(is_moved)
            .map(|feed| (feed.segment, feed.seeks.subscribe()))
            .collect();
        let client = &self.config.client;
        client.admin().seek(&self.topic.to_string(), &self.config.options.name, place).await?;
        self.resume_at.clear();

        let seen = futures::future::join_all(seeks.iter_mut().map(|(_, seeks)| seeks.changed()));
        let timeout = client.0.operation_timeout;
        (tokio::time::timeout(timeout, seen).await.map(drop)).map_err(|_| {
            timed_out("the consumer did not reattach", timeout, self.connection_fault().as_ref())
        })?;
        for (segment, seeks) in seeks {
            self.checkpoint
                .0
                .segments
                .insert(segment, v1::checkpoint::Next { offset: *seeks.borrow(), batch_index: 0 });
        }
        Ok(())
    }

    /// Returns a reader's place, just after the messages that [`Self::receive`] has returned. It
    /// fails for any other consumer.
    pub fn checkpoint(&self) -> Result<Checkpoint> {
        match self.config.options.temporary && !self.config.is_shared {
            true => Ok(self.checkpoint.clone()),
            false => Err(Error::invalid("only a reader has a checkpoint")),
        }
    }

    /// Returns the id of the last message of each partition that has any. A reader has caught up
    /// once it has received them.
    pub async fn last_message_ids(&self) -> Result<Vec<MessageId>> {
        let v1::SubscriptionOptions { name, read_compacted, .. } = &self.config.options;
        let admin = self.config.client.admin();
        admin.last_message_ids(&self.topic.to_string(), name, *read_compacted).await
    }

    /// Returns a handle that follows the chunked message being received.
    pub fn chunk_progress(&self) -> ChunkProgress {
        self.config.progress.clone()
    }

    /// Returns why the consumer is not attached to some partition just now, or `None` if it is
    /// attached to all. That tells an idle topic from one that is out of reach.
    pub fn connection_fault(&self) -> Option<Error> {
        self.feeds.read().values().find_map(|feed| feed.state.lock().fault.clone())
    }

    /// Waits, up to the client's operation timeout, until every ack is confirmed, then leaves.
    pub async fn close(self) -> Result<()> {
        drop(self.arrivals);
        self.follower.await.unwrap_or_else(|_| Err(closed()))
    }

    /// Closes the consumer, and deletes the subscription. It fails as `Busy` if that has other
    /// consumers.
    pub async fn unsubscribe(self) -> Result<()> {
        let (config, topic) = (self.config.clone(), self.topic.to_string());
        self.close().await?;
        match config.options.temporary {
            true => Ok(()),
            false => {
                config.client.admin().delete_subscription(&topic, &config.options.name, false).await
            }
        }
    }
}

fn needs_one_active_consumer() -> Error {
    Error::invalid("a cumulative ack needs an Exclusive or Failover subscription")
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the consumer is closed")
}
