//! Consumers that ack in every way, hand messages back, and come and go.

use std::ops::RangeInclusive;
use std::time::Duration;

use geminga_client::{Consumer, SubscriptionType};
use geminga_proto::{ErrorKind, MessageId, Result};
use rand::seq::SliceRandom;
use rand::{random_bool, random_range};
use tokio::time::timeout;

use super::model::{Number, Receiver};
use super::{Change, Stream};
use crate::sim::plan::pick;

/// How long a consumer waits for more before it sees to what it has.
const GATHERING_TIME: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq)]
enum Library {
    Sdk,
    PlainGrpc,
    /// Of a plain topic, until that is migrated.
    Pulsar,
    Classic,
    Pulsar5,
}

impl Stream<'_> {
    fn pick_library(&self, kind: SubscriptionType, is_sticky: bool) -> Library {
        let is_pulsars = !self.has_chunks && !is_sticky && random_bool(0.6);
        let is_plain = self.partitions == 0 && !self.is_scalable;
        let is_classic = self.serves_classic && kind.is_shared();
        let has_layout_client = matches!(kind, SubscriptionType::Stream | SubscriptionType::Shared);
        if is_pulsars && is_classic && (is_plain || !self.changes.contains(&Change::Grow)) {
            Library::Classic
        } else if is_pulsars
            && self.has_pulsar_5
            && has_layout_client
            && (!is_plain || !kind.is_shared() || random_bool(0.5))
        {
            Library::Pulsar5
        } else if is_pulsars && is_plain && kind != SubscriptionType::Stream {
            Library::Pulsar
        } else if !is_sticky && random_bool(0.15) {
            Library::PlainGrpc
        } else {
            Library::Sdk
        }
    }

    fn new_receiver(&self, subscription: usize) -> Receiver {
        Receiver { subscription, created_at: self.user.world.next_operation() }
    }

    /// Never returns. With `slots`, it is a Key_Shared consumer that takes exactly those.
    pub(super) async fn consume(
        &self,
        subscription: usize,
        member: usize,
        slots: Option<RangeInclusive<u16>>,
    ) {
        let user = self.user;
        let (name, kind) = self.model.borrow().subscription(subscription);
        let mut library = self.pick_library(kind, slots.is_some());
        let has_priority = matches!(kind, SubscriptionType::Shared | SubscriptionType::Failover);
        let builder = (user.client.consumer(&user.topic, &name).subscription_type(kind))
            .name(format!("c{member}"))
            .sticky_ranges(slots)
            .priority(i32::from(has_priority && random_bool(0.2)))
            .prefetch(pick(&[1, 4, 1000]), 1 << 20)
            .nack_delay(Duration::from_millis(pick(&[0, 300])));
        loop {
            let receiver = self.new_receiver(subscription);
            let outcome = match library {
                Library::Pulsar => self.consume_as_pulsar(receiver, member).await,
                Library::Classic => self.consume_classically(receiver, member).await,
                Library::Pulsar5 if kind.is_shared() => {
                    self.consume_as_queue(receiver, member).await
                }
                Library::Pulsar5 => self.consume_as_stream(receiver, member).await,
                Library::PlainGrpc => self.consume_plainly(receiver).await,
                Library::Sdk => match user.subscribe(builder.clone()).await {
                    Ok(consumer) => self.consume_for_a_while(receiver, consumer).await,
                    Err(error) => Err(error),
                },
            };
            self.model.borrow_mut().letting_go(receiver, None);
            if let Err(error) = outcome {
                user.world.note_error(&user.topic, "consuming", &error);
                let is_refused = error.kind() == ErrorKind::TopicMigrated
                    || error.to_string().contains("only rise");
                if library == Library::Pulsar && is_refused {
                    library = Library::Sdk;
                }
            }
            user.world
                .pause(if user.world.is_storming() { pick(&[10, 500, 4000]) } else { 200 })
                .await;
        }
    }

    /// Never returns. It acks each message at once.
    pub(super) async fn consume_briskly(&self, subscription: usize) {
        let user = self.user;
        let (name, _) = self.model.borrow().subscription(subscription);
        loop {
            let receiver = self.new_receiver(subscription);
            let Ok(mut consumer) = user.subscribe(user.client.consumer(&user.topic, &name)).await
            else {
                continue;
            };
            while let Ok((_, id)) = self.receive(receiver, &mut consumer).await {
                drop(consumer.ack(id));
            }
        }
    }

    async fn receive(
        &self,
        receiver: Receiver,
        consumer: &mut Consumer,
    ) -> Result<(Number, MessageId)> {
        let it = consumer.receive().await?;
        Ok((
            self.model.borrow_mut().on_delivery(receiver, it.id, &it.message, it.publish_time),
            it.id,
        ))
    }

    async fn consume_for_a_while(&self, receiver: Receiver, mut consumer: Consumer) -> Result<()> {
        let user = self.user;
        let kind = self.model.borrow().kind_of(receiver);
        loop {
            let mut held = vec![self.receive(receiver, &mut consumer).await?];
            for _ in 0..random_range(0..8) {
                let Ok(next) = timeout(GATHERING_TIME, self.receive(receiver, &mut consumer)).await
                else {
                    break;
                };
                held.push(next?);
            }
            if user.world.is_storming() && random_bool(0.08) {
                self.model.borrow_mut().letting_go(receiver, None);
                return if random_bool(0.5) {
                    user.call("close a consumer", consumer.close()).await
                } else {
                    Ok(())
                };
            }
            let is_cumulative = !kind.is_shared() && random_bool(0.2);
            if !is_cumulative {
                held.shuffle(&mut rand::rng());
            }
            for (number, id) in held {
                self.model.borrow_mut().letting_go(receiver, Some(number));
                if user.world.is_storming() && random_bool(0.05) {
                    tracing::info!("{}: nack {number}", user.topic);
                    self.model.borrow_mut().on_nack(receiver, id);
                    consumer.nack(id)?;
                    continue;
                }
                let ack =
                    if is_cumulative { consumer.ack_cumulative(id) } else { consumer.ack(id) };
                if random_bool(0.5) {
                    user.call(&format!("ack {number}"), ack).await?;
                    self.model.borrow_mut().on_ack_confirmed(receiver, id);
                }
            }
        }
    }
}
