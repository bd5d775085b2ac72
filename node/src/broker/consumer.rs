//! A consumer's attachment, as a front end holds it. The front end pulls, so a client that stops
//! reading costs one batch of memory and holds up nobody else.

use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use geminga_proto::transport::CLIENT_FRAME_TARGET_BYTES;
use geminga_proto::v1::Progress;
use geminga_proto::v1::topic_stats::Subscription as SubscriptionStats;
use geminga_proto::{Domain, Error, Position, Result, TopicName};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::chunked_delivery::ChunkedDelivery;
use super::{Broker, attached_in_time};
use crate::model::SegmentKey;
use crate::quota::{Account, Slot};
use crate::runtime::{Client, ConsumerStatus, Hold, SegmentHandle};
use crate::segment::{
    Ack, Answer, Change, ConsumerOptions, ConsumerRef, Delivery, Flow, Permits, Request,
    require_replicable,
};

pub enum Event {
    Entries(Vec<Delivery>),
    /// A Failover consumer has become the active one, or a standby.
    Active(bool),
    /// The segment is terminated, and has nothing more for this subscription.
    End,
    /// The same, of a segment that has successors.
    Drained,
}

/// Detaches when dropped.
pub struct Consumer {
    pub segment: SegmentHandle,
    me: ConsumerRef,
    account: Account,
    permits: Permits,
    /// For stats.
    flow: Arc<Mutex<Flow>>,
    status: watch::Receiver<ConsumerStatus>,
    fetch: Option<BoxFuture<'static, Result<Answer>>>,
    chunked: Option<Box<ChunkedDelivery>>,
    knows_end: bool,
    _slot: Slot,
}

impl Broker {
    /// `account` is that of the consumer's connection.
    pub async fn attach_consumer(
        &self,
        segment: SegmentHandle,
        mut options: ConsumerOptions,
        account: Account,
    ) -> Result<(Consumer, Progress)> {
        options.check()?;
        let is_replicated = options.is_replicated;
        if is_replicated {
            self.require_replicable(segment.key.name(), options.is_durable)?;
        }
        let _slot = self.consumer_slots.take(segment.key.topic_id, &options.client.address)?;
        let id = self.unique_number();
        let (sender, status) = watch::channel(Default::default());
        // Made first, so that it detaches even if this future is dropped.
        let consumer = Consumer {
            segment: segment.clone(),
            me: ConsumerRef { subscription: options.subscription.clone(), id },
            account,
            permits: Permits::default(),
            flow: Arc::default(),
            status,
            fetch: None,
            chunked: None,
            knows_end: false,
            _slot,
        };
        let client = Client::Consumer { status: sender, flow: consumer.flow.clone() };
        let attach = async {
            if options.is_durable && segment.key.name().domain() != Domain::NonPersistent {
                self.confirm_ownership(&segment.key).await?;
            }
            options.start = segment.resolve(options.start).await?;
            let request = Request::AttachConsumer(id, Box::new(options));
            let answered = segment.send(request, Hold::Nothing, Some((id, client))).await?;
            if is_replicated {
                segment.set_subscription_replicated(&consumer.me.subscription, true).await?;
            }
            Ok(answered)
        };
        match attached_in_time(attach).await?.answer {
            Answer::ConsumerAttached(progress) => Ok((consumer, progress)),
            other => Err(other.unexpected()),
        }
    }

    pub fn require_replicable(&self, topic: &TopicName, is_durable: bool) -> Result<()> {
        let is_durable = is_durable && topic.domain() != Domain::NonPersistent;
        require_replicable(is_durable, topic.domain() == Domain::Scalable, self.metadata.level())
    }

    /// An owner that has been replaced learns of it at its next write, and delivering takes none.
    /// Until then it would send a new consumer what has been acked at its successor.
    pub async fn confirm_ownership(&self, segment: &SegmentKey) -> Result<()> {
        let session = *self.session.current().borrow();
        self.catalog.catch_up().await?;
        match session.and_then(|session| self.metadata.session_data(session)) {
            Some(_) => Ok(()),
            None => Err(Error::unavailable(format!(
                "{}: the node's session has expired",
                segment.name()
            ))),
        }
    }
}

impl Consumer {
    pub fn subscription(&self) -> Arc<str> {
        self.me.subscription.clone()
    }

    pub fn grant(&mut self, messages: u64, bytes: u64) {
        self.permits.messages = self.permits.messages.saturating_add_unsigned(messages);
        self.permits.bytes = self.permits.bytes.saturating_add_unsigned(bytes);
        if messages > 0 {
            let granted_at = self.segment.runtime.clock.now().wall;
            *self.flow.lock() = Flow { permits: self.permits.messages, granted_at };
        }
    }

    /// Waits for entries and the permits to send them, or for news. An error ends the attachment.
    /// Cancel-safe.
    pub async fn next_event(&mut self) -> Result<Event> {
        loop {
            if let Some(error) = &self.status.borrow().evicted {
                return Err(error.clone());
            }
            if self.fetch.is_none() && !self.permits.are_spent() {
                let next_chunk = self.chunked.as_ref().map(|chunked| chunked.read_next());
                self.fetch = Some(next_chunk.unwrap_or_else(|| self.fetch_more()));
            }
            let fetched = async {
                match &mut self.fetch {
                    Some(fetch) => fetch.await,
                    None => Err(self.segment.ended().await),
                }
            };
            let fetched = tokio::select! {
                biased;
                Ok(()) = self.status.changed() => match *self.status.borrow() {
                    ConsumerStatus { evicted: None, is_active: Some(it) } => return Ok(Event::Active(it)),
                    _ => continue,
                },
                fetched = fetched => fetched,
            };
            self.fetch = None;
            let answer =
                fetched.map_err(|error| self.status.borrow().evicted.clone().unwrap_or(error))?;
            if let Some(event) = self.take(answer)? {
                return Ok(event);
            }
        }
    }

    fn take(&mut self, answer: Answer) -> Result<Option<Event>> {
        self.chunked.take_if(|chunked| !chunked.advance());
        match answer {
            Answer::Entries(mut deliveries, chunks) => {
                if let Some(view) = chunks {
                    let begin =
                        |last| ChunkedDelivery::new(self.segment.clone(), view, last).into();
                    self.chunked = deliveries.pop().map(begin);
                }
                deliveries.iter().for_each(|delivery| self.permits.spend(delivery));
                self.flow.lock().permits = self.permits.messages;
                Ok((!deliveries.is_empty()).then_some(Event::Entries(deliveries)))
            }
            Answer::End { has_successors } => {
                self.knows_end = true;
                Ok(Some(if has_successors { Event::Drained } else { Event::End }))
            }
            other => Err(other.unexpected()),
        }
    }

    fn fetch_more(&self) -> BoxFuture<'static, Result<Answer>> {
        let bytes = self.permits.bytes.min(CLIENT_FRAME_TARGET_BYTES as i64);
        let (consumer, permits) = (self.me.clone(), Permits { bytes, ..self.permits });
        let request = Request::Fetch { consumer, permits, knows_end: self.knows_end };
        let answered = self.segment.send(request, Hold::Account(self.account.clone()), None);
        answered.map_ok(|answered| answered.answer).boxed()
    }

    /// Queues the ack now. The future resolves once it is synced on a quorum.
    pub fn ack(&self, mut ack: Ack) -> impl Future<Output = Result<()>> + use<> {
        ack.half_sent = self.chunked.as_ref().map(|chunked| chunked.last.position);
        self.segment.ask(Request::Ack(self.me.clone(), ack)).map_ok(drop)
    }

    /// Has entries sent again or, with `None`, everything that this consumer has not acked. The
    /// future resolves once their redelivery counts are synced on a quorum.
    pub fn redeliver(
        &mut self,
        entries: Option<Vec<Position>>,
    ) -> impl Future<Output = Result<()>> + use<> {
        if entries.is_none() {
            // Whatever is on its way here will be sent again too.
            (self.fetch, self.chunked) = (None, None);
        }
        self.segment.ask(Request::Redeliver(self.me.clone(), entries)).map_ok(drop)
    }

    /// Without `force`, fails if the subscription has other consumers.
    pub fn unsubscribe(&self, force: bool) -> impl Future<Output = Result<()>> + use<> {
        let change =
            Box::new(Change::Delete { unless_used_after: None, asker: Some(self.me.id), force });
        self.segment.ask(Request::ChangeSubscription(self.subscription(), change)).map_ok(drop)
    }

    /// Its subscription's, with no other consumer in them.
    pub fn stats(&self) -> impl Future<Output = Result<SubscriptionStats>> + use<> {
        let (segment, me) = (self.segment.clone(), self.me.clone());
        async move { segment.consumer_stats(me).await }
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.segment.consumer_left(self.me.clone());
    }
}
