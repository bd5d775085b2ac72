//! A consumer's attachment, as a front end holds it. The front end pulls, so a client that stops
//! reading costs one batch of memory and holds up nobody else.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_proto::entry::MAX_BATCH_MESSAGES;
use geminga_proto::transport::CLIENT_FRAME_TARGET_BYTES;
use geminga_proto::unacked::Unacked;
use geminga_proto::v1::{Progress, SubscriptionType};
use geminga_proto::{Error, Position, Result, check_label};
use tokio::sync::watch;

use super::chunk_reader::{ChunkOf, ChunkReader, Unfolding};
use super::dispatcher::{Allowance, Token};
use super::handle::attached_in_time;
use super::{Attachment, ClientInfo, SegmentHandle, Target};
use crate::broker::Slot;
use crate::memory::{Account, Charge};
use crate::records::Links;

const MAX_STICKY_RANGES: usize = 1024;

pub struct ConsumerOptions {
    pub subscription: Arc<str>,
    pub kind: SubscriptionType,
    pub start: Target,
    pub is_durable: bool,
    pub name: String,
    pub priority: i32,
    /// Each end is included.
    pub sticky_ranges: Vec<RangeInclusive<i64>>,
    pub read_compacted: bool,
    pub attachment: Attachment,
    pub resume: Option<Progress>,
    pub client: ClientInfo,
    /// Of its connection.
    pub account: Account,
}

impl ConsumerOptions {
    fn check(&self) -> Result<()> {
        check_label("subscription name", &self.subscription)?;
        self.client.check()?;
        if !self.name.is_empty() {
            check_label("consumer name", &self.name)?;
        }

        let is_slots = |range: &RangeInclusive<i64>| {
            !range.is_empty() && *range.start() >= 0 && *range.end() <= 65535
        };
        let fault = if self.read_compacted && self.kind.is_shared() {
            "compacted reads need an Exclusive or Failover subscription"
        } else if !self.sticky_ranges.is_empty() && self.kind != SubscriptionType::KeyShared {
            "sticky ranges need a Key_Shared subscription"
        } else if self.sticky_ranges.len() > MAX_STICKY_RANGES
            || !self.sticky_ranges.iter().all(is_slots)
        {
            "sticky ranges must be at most 1024, each within 0..65535 and not empty"
        } else {
            return Ok(());
        };
        Err(Error::invalid(fault))
    }
}

#[derive(Clone, Debug)]
pub struct Delivery {
    pub position: Position,
    pub offset: u64,
    /// The entry as its producer sent it.
    pub data: Bytes,
    /// Empty unless part of the batch is acked.
    pub unacked: Unacked,
    /// How many unacked messages the entry has.
    pub cost: u32,
    pub redelivery_count: u32,
    /// Of a last chunk, until [`Consumer`] has sent the earlier ones ahead of it.
    pub(super) links: Option<Links>,
    pub chunk_of: Option<ChunkOf>,
}

pub(super) struct Fetched {
    pub event: Event,
    /// If the last entry has early chunks.
    pub reader: Option<ChunkReader>,
    /// For as long as the front end is too busy to take it.
    pub _charge: Option<Charge>,
}

impl From<Event> for Fetched {
    fn from(event: Event) -> Self {
        Self { event, reader: None, _charge: None }
    }
}

pub enum Event {
    Entries(Vec<Delivery>),
    /// A Failover consumer has become the active one, or a standby.
    Active(bool),
    /// The segment is terminated, and has nothing more for this subscription.
    End,
    /// The same, of a segment that has successors.
    Drained,
}

/// What the segment tells a consumer unasked.
#[derive(Default)]
pub(super) struct Status {
    pub is_active: Option<bool>,
    pub evicted: Option<Error>,
    /// For stats, the other way: the messages that the consumer would accept.
    pub permits: Arc<std::sync::atomic::AtomicI64>,
}

#[derive(Default)]
pub struct Ack {
    pub all_before: Option<Position>,
    /// Each entry, with the messages of it that stay unacked.
    pub entries: Vec<(Position, Unacked)>,
    /// The client may have only part of a chunked message that it names.
    pub may_be_partial: bool,
    /// Set by [`Consumer::ack`].
    pub(super) half_sent: Option<Position>,
}

impl Ack {
    pub fn new(all_before: Option<Position>, entries: Vec<(Position, Unacked)>) -> Self {
        Self { all_before, entries, ..Self::default() }
    }
}

/// Detaches when dropped.
pub struct Consumer {
    pub segment: SegmentHandle,
    pub subscription: Arc<str>,
    pub(super) token: Token,
    allowance: Allowance,
    status: watch::Receiver<Status>,
    fetch: Option<BoxFuture<'static, Result<Fetched>>>,
    unfolding: Option<Box<Unfolding>>,
    _slot: Slot,
}

impl SegmentHandle {
    pub async fn attach_consumer(
        &self,
        mut options: ConsumerOptions,
    ) -> Result<(Consumer, Progress)> {
        options.check()?;
        let _slot = self.broker.consumer_slots.take(self.key.topic_id, &options.client.address)?;
        let (status_sender, status) = watch::channel(Status::default());
        let token = self.broker.unique_number();
        // Made first, so that it detaches even if this future is dropped.
        let consumer = Consumer {
            segment: self.clone(),
            subscription: options.subscription.clone(),
            token,
            allowance: Allowance::default(),
            status,
            fetch: None,
            unfolding: None,
            _slot,
        };
        let attach = async {
            options.start = self.resolve(options.start).await?;
            self.ask(move |segment, reply| {
                segment.attach_consumer(token, options, status_sender, reply)
            })
            .await
        };
        Ok((consumer, attached_in_time(attach).await?))
    }
}

impl Consumer {
    pub fn grant(&mut self, messages: u64, bytes: u64) {
        self.allowance.messages = self.allowance.messages.saturating_add_unsigned(messages);
        self.allowance.bytes = self.allowance.bytes.saturating_add_unsigned(bytes);
        self.publish_permits();
    }

    fn publish_permits(&self) {
        self.status
            .borrow()
            .permits
            .store(self.allowance.messages, std::sync::atomic::Ordering::Relaxed);
    }

    /// Waits for entries and the allowance to send them, or for news. An error ends the
    /// attachment. Cancel-safe.
    pub async fn next_event(&mut self) -> Result<Event> {
        loop {
            if let Some(error) = &self.status.borrow().evicted {
                return Err(error.clone());
            }
            if self.fetch.is_none() && !self.allowance.is_spent() {
                self.fetch = Some(
                    self.unfolding.as_ref().map_or_else(|| self.fetch_more(), |it| it.read_next()),
                );
            }
            let fetched = async {
                match &mut self.fetch {
                    Some(fetch) => fetch.await,
                    None => Err(self.segment.ended().await),
                }
            };
            let fetched = tokio::select! {
                biased;
                Ok(()) = self.status.changed() => match &*self.status.borrow() {
                    Status { evicted: None, is_active: Some(is_active), .. } => return Ok(Event::Active(*is_active)),
                    _ => continue,
                },
                fetched = fetched => fetched,
            };
            self.fetch = None;
            let Fetched { mut event, reader, .. } = fetched?;
            self.unfolding.take_if(|unfolding| !unfolding.advance());
            if let Event::Entries(deliveries) = &mut event {
                if let Some(reader) = reader {
                    self.unfolding =
                        deliveries.pop().map(|last| Unfolding::new(reader, last).into());
                }
                if deliveries.is_empty() {
                    continue;
                }
                deliveries.iter().for_each(|delivery| self.allowance.spend(delivery));
                self.publish_permits();
            }
            return Ok(event);
        }
    }

    fn fetch_more(&self) -> BoxFuture<'static, Result<Fetched>> {
        let (name, token) = (self.subscription.clone(), self.token);
        let limit = Allowance {
            bytes: self.allowance.bytes.min(CLIENT_FRAME_TARGET_BYTES as i64),
            ..self.allowance
        };
        self.segment.ask(move |segment, reply| segment.fetch(&name, token, limit, reply)).boxed()
    }

    /// Queues the ack now. The future resolves once it is synced on a quorum.
    pub fn ack(&self, mut ack: Ack) -> impl Future<Output = Result<()>> + use<> {
        ack.half_sent = self.unfolding.as_ref().map(|it| it.last.position);
        let is_too_wide =
            |(_, unacked): &(_, Unacked)| unacked.words().len() * 64 > MAX_BATCH_MESSAGES as usize;
        let (name, token) = (self.subscription.clone(), self.token);
        self.segment.ask(move |segment, reply| match ack.entries.iter().any(is_too_wide) {
            true => {
                _ = reply
                    .send(Err(Error::invalid("an ack names more messages than a batch can hold")))
            }
            false => segment.ack(&name, token, ack, reply),
        })
    }

    /// Has entries sent again or, with `None`, everything that this consumer has not acked. The
    /// future resolves once their redelivery counts are synced on a quorum.
    pub fn redeliver(
        &mut self,
        entries: Option<Vec<Position>>,
    ) -> impl Future<Output = Result<()>> + use<> {
        if entries.is_none() {
            // Whatever is on its way here will be sent again too.
            (self.fetch, self.unfolding) = (None, None);
        }
        let (name, token) = (self.subscription.clone(), self.token);
        self.segment.ask(move |segment, reply| segment.redeliver(&name, token, entries, reply))
    }

    /// Without `force`, fails if the subscription has other consumers.
    pub fn unsubscribe(&self, force: bool) -> impl Future<Output = Result<()>> + use<> {
        let (name, token) = (self.subscription.clone(), self.token);
        self.segment.ask(move |segment, reply| {
            segment.delete_subscription(&name, Some(token), force, reply)
        })
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        let (name, token) = (self.subscription.clone(), self.token);
        self.segment.tell(move |segment| segment.detach_consumer(&name, token));
    }
}
