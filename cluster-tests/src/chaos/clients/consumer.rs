//! A consumer or reader of either library.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use geminga_client::{Checkpoint, MessageId, Place, SubscriptionType};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;

use super::stock::{self, Line, Stock};
use super::{Clients, Library};
use crate::chaos::history::{Answer, Call, Event, Failure, History, Id, Index, Kind, Tag};
use crate::chaos::payload;

/// What a subscription's consumers share.
pub struct Subscription {
    pub topic: String,
    pub name: String,
    pub kind: Kind,
    index: Index,
    pub delivered: Mutex<HashSet<Tag>>,
    /// By id, since Pulsar 5's producer may store a message twice, and each copy needs its ack.
    confirmed: Mutex<HashSet<MessageId>>,
}

impl Subscription {
    /// The topic must have no messages yet.
    pub async fn create(clients: &Clients, topic: &str, name: &str, kind: Kind) -> Arc<Self> {
        if kind != Kind::Reader {
            clients.sdk.admin().create_subscription(topic, name, Place::Earliest).await.unwrap();
        }
        let (topic, name) = (topic.to_owned(), name.to_owned());
        let index = clients.history.record(Event::Subscribed {
            topic: topic.clone(),
            name: name.clone(),
            kind,
        });
        Arc::new(Self {
            topic,
            name,
            kind,
            index,
            delivered: Mutex::default(),
            confirmed: Mutex::default(),
        })
    }

    pub fn has_confirmed(&self, delivery: &Delivery) -> bool {
        delivery.id().is_some_and(|id| self.confirmed.lock().contains(&id))
    }
}

/// A message that has been received, and how to ack it.
#[derive(Clone, Copy)]
pub struct Delivery {
    pub tag: Tag,
    handle: Handle,
}

impl Delivery {
    /// Only the SDK's acks are confirmed.
    fn id(&self) -> Option<MessageId> {
        match self.handle {
            Handle::Sdk(id) => Some(id),
            Handle::Stock(_) => None,
        }
    }
}

#[derive(Clone, Copy)]
enum Handle {
    Sdk(MessageId),
    Stock(usize),
}

enum Inner {
    Sdk(Box<geminga_client::Consumer>),
    Stock(Box<Stock>, mpsc::UnboundedReceiver<Line>),
}

/// Where a reader stopped. The next goes on there, in the same session.
#[derive(Clone)]
pub struct Bookmark(Index, Checkpoint);

pub struct Consumer {
    inner: Inner,
    history: History,
    subscription: Arc<Subscription>,
    session: Index,
    confirmations: TaskTracker,
}

impl Consumer {
    pub async fn open(
        clients: &Clients,
        subscription: &Arc<Subscription>,
        library: Library,
        from: Option<Bookmark>,
    ) -> Result<Self, Failure> {
        let history = clients.history.clone();
        let Subscription { topic, name, kind, index, .. } = &**subscription;
        let session = from
            .as_ref()
            .map_or_else(|| history.record(Event::Session { subscription: *index }), |it| it.0);
        let open = async {
            if library == Library::Sdk {
                return open_sdk(clients, subscription, from).await;
            }
            let args: &[&str] = match kind {
                Kind::Reader => &[topic, "read"],
                _ => &[topic, "consume", name, &format!("{kind:?}")],
            };
            let (stock, lines) = Stock::start(clients, library, session, args).await?;
            Ok(Inner::Stock(stock.into(), lines))
        };
        let inner =
            history.call(format!("open a {kind:?} {library:?} consumer of {topic}"), open).await?;
        Ok(Self {
            inner,
            history,
            subscription: subscription.clone(),
            session,
            confirmations: TaskTracker::new(),
        })
    }

    /// `None` if the consumer has failed, which no fault excuses. Cancel-safe.
    pub async fn receive(&mut self) -> Option<Delivery> {
        let received = match &mut self.inner {
            Inner::Sdk(consumer) => (consumer.receive().await.map_err(Failure::from)).map(|it| {
                (payload::identify(&it.message.payload, it.id.into()), Handle::Sdk(it.id))
            }),
            Inner::Stock(_, lines) => {
                (lines.recv().await.ok_or_else(stock::exited).and_then(Line::into_result)).map(
                    |it| {
                        let id: Id = it.id.expect("a message has an id");
                        (payload::identify(it.payload.as_bytes(), id), Handle::Stock(it.token))
                    },
                )
            }
        };
        let fail = |failure: &Failure| {
            self.history.record(Event::Crashed(format!(
                "the consumer of session {}: {failure:?}",
                self.session
            )));
        };
        let (sighting, handle) = received.inspect_err(fail).ok()?;
        let at = geminga_proto::unix_millis();
        self.history.record(Event::Delivered { session: self.session, sighting, at });
        self.subscription.delivered.lock().insert(sighting.tag);
        Some(Delivery { tag: sighting.tag, handle })
    }

    /// With `is_cumulative`, these must be all that this consumer has left unacked.
    pub async fn ack(&mut self, deliveries: &[Delivery], is_cumulative: bool) {
        let tags = deliveries.iter().map(|it| it.tag).collect();
        let ids = Vec::from_iter(deliveries.iter().filter_map(Delivery::id));
        let call = self.history.begin(Call::Ack { session: self.session, tags });
        let mut acks = Vec::new();
        let mut last_of_segment = BTreeMap::new();
        let mut handed_over = Ok(());
        for delivery in deliveries {
            match (&mut self.inner, delivery.handle) {
                (Inner::Sdk(_), Handle::Sdk(id)) if is_cumulative => {
                    last_of_segment
                        .entry(id.segment)
                        .and_modify(|last| *last = id.max(*last))
                        .or_insert(id);
                }
                (Inner::Sdk(consumer), Handle::Sdk(id)) => {
                    acks.push(consumer.ack(id).into_future())
                }
                (Inner::Stock(stock, _), Handle::Stock(token)) => {
                    handed_over = stock.tell(format!("ack {token}")).await
                }
                _ => unreachable!("a delivery to another consumer"),
            }
        }
        let Inner::Sdk(consumer) = &self.inner else {
            return self.history.end(call, handed_over.map(|()| Answer::Unconfirmed));
        };
        acks.extend(
            last_of_segment.into_values().map(|id| consumer.ack_cumulative(id).into_future()),
        );
        let (history, subscription) = (self.history.clone(), self.subscription.clone());
        self.confirmations.spawn(async move {
            let outcome = try_join_all(acks).await;
            if outcome.is_ok() {
                subscription.confirmed.lock().extend(ids);
            }
            history.end(call, outcome.map(|_| Answer::Done).map_err(Failure::from));
        });
    }

    /// It fails only if the message's segment has left this consumer, which also gives it back.
    pub async fn nack(&mut self, delivery: Delivery) {
        match (&mut self.inner, delivery.handle) {
            (Inner::Sdk(consumer), Handle::Sdk(id)) => _ = consumer.nack(id),
            (Inner::Stock(stock, _), Handle::Stock(token)) => {
                _ = stock.tell(format!("nack {token}")).await
            }
            _ => unreachable!("a delivery to another consumer"),
        }
    }

    pub async fn close(self) -> Option<Bookmark> {
        let bookmark = match self.inner {
            Inner::Sdk(consumer) => {
                let checkpoint = consumer.checkpoint().ok();
                _ = self
                    .history
                    .call(format!("close session {}", self.session), consumer.close())
                    .await;
                checkpoint.map(|checkpoint| Bookmark(self.session, checkpoint))
            }
            Inner::Stock(stock, _) => {
                stock.close().await;
                None
            }
        };
        self.confirmations.close();
        self.confirmations.wait().await;
        bookmark
    }
}

async fn open_sdk(
    clients: &Clients,
    subscription: &Subscription,
    from: Option<Bookmark>,
) -> Result<Inner, Failure> {
    let Subscription { topic, name, kind, .. } = subscription;
    let durable = |kind| clients.app.consumer(topic, name).subscription_type(kind);
    let builder = match (kind, from) {
        (Kind::Exclusive, _) => durable(SubscriptionType::Exclusive),
        (Kind::Failover, _) => durable(SubscriptionType::Failover),
        (Kind::Shared, _) => durable(SubscriptionType::Shared),
        (Kind::KeyShared, _) => durable(SubscriptionType::KeyShared),
        (Kind::Stream, _) => durable(SubscriptionType::Stream),
        (Kind::Reader, None) => clients.app.reader(topic).start_at(Place::Earliest),
        (Kind::Reader, Some(from)) => clients.app.reader(topic).start_at_checkpoint(from.1),
    };
    Ok(Inner::Sdk(builder.nack_delay(Duration::from_millis(200)).subscribe().await?.into()))
}
