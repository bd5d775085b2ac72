//! One subscription, one step at a time, against a list of messages and which of them are acked.

use std::time::Duration;

use futures::future::try_join_all;
use geminga_client::admin::Policies;
use geminga_client::{Consumer, Message, Place};
use geminga_proto::{ErrorKind, MessageId, Result, unix_millis};
use rand::{random_bool, random_range};

use super::{User, check, check_eq};
use crate::sim::plan::pick;
use crate::sim::world::MAX_SKEW;

const SUBSCRIPTION: &str = "s";

struct Stored {
    id: MessageId,
    publish_time: u64,
    is_acked: bool,
}

struct Model<'a> {
    user: &'a User,
    messages: Vec<Stored>,
    created_at: u64,
}

pub async fn run(user: &User) -> Result<()> {
    user.set_namespace_policies(Policies::default().with_retention(None, None)).await;
    let before = unix_millis();
    user.create_topic().await;
    let (skew, created_at) =
        (MAX_SKEW.as_millis() as u64, user.stats().await.topic_creation_time_stamp);
    check!(
        user,
        (before - skew..=unix_millis() + skew).contains(&created_at),
        "it was not created at {created_at}"
    );
    user.create_subscription(SUBSCRIPTION).await;
    let mut model = Model { user, messages: Vec::new(), created_at };
    for _ in 0..random_range(5..30) {
        match random_range(0..14) {
            0..3 => model.send().await?,
            3..6 => model.consume().await?,
            6 => model.seek().await?,
            7 => model.skip().await?,
            8 => model.peek().await?,
            9 => model.hand_back().await?,
            10 => model.start_again().await?,
            11 => model.check_last_message().await?,
            _ => user.maybe_unload().await,
        }
        model.check_stats().await;
        user.world.pause(pick(&[0, 100, 1500])).await;
    }
    model.terminate().await
}

impl Model<'_> {
    fn unacked(&self) -> Vec<usize> {
        (0..self.messages.len()).filter(|&number| !self.messages[number].is_acked).collect()
    }

    async fn consumer(&self) -> Result<Consumer> {
        let builder = self.user.client.consumer(&self.user.topic, SUBSCRIPTION);
        self.user.subscribe(builder.nack_delay(Duration::ZERO)).await
    }

    /// A reader tells the publish times, which only the SDK knows.
    async fn send(&mut self) -> Result<()> {
        let (user, first) = (self.user, self.messages.len());
        let (producer, mut receipts) = (user.producer().await?, Vec::new());
        for number in first..first + random_range(1..8) {
            receipts.push(producer.enqueue(Message::new(number.to_string())).await?);
        }
        let receipts = user.call("send", try_join_all(receipts)).await?;
        let ids = Vec::from_iter(receipts.iter().map(|it| it.id.expect("nothing is trimmed")));
        let mut reader =
            user.subscribe(user.client.reader(&user.topic).start_at(Place::Id(ids[0]))).await?;
        for id in ids {
            let received = user.receive(&mut reader).await?;
            let payload = self.messages.len().to_string();
            check_eq!(
                user,
                (received.id, &*received.message.payload),
                (id, payload.as_bytes()),
                "what a reader gets"
            );
            self.messages.push(Stored { id, publish_time: received.publish_time, is_acked: false });
        }
        Ok(())
    }

    async fn consume(&mut self) -> Result<()> {
        let (user, unacked, mut consumer) = (self.user, self.unacked(), self.consumer().await?);
        for &number in &unacked[..random_range(0..=unacked.len())] {
            let id = user.receive(&mut consumer).await?.id;
            check_eq!(user, id, self.messages[number].id, "the next message");
            if random_bool(0.1) {
                user.call(&format!("ack up to {id}"), consumer.ack_cumulative(id)).await?;
                self.messages[..=number].iter_mut().for_each(|it| it.is_acked = true);
            } else if random_bool(0.6) {
                user.call(&format!("ack {id}"), consumer.ack(id)).await?;
                self.messages[number].is_acked = true;
            }
        }
        user.call("close", consumer.close()).await
    }

    /// A count that a consumer has seen never goes back.
    async fn hand_back(&mut self) -> Result<()> {
        let (user, Some(&first)) = (self.user, self.unacked().first()) else { return Ok(()) };
        let (id, mut consumer) = (self.messages[first].id, self.consumer().await?);
        let before = user.receive(&mut consumer).await?.redelivery_count;
        let comes_again = async {
            consumer.nack(id)?;
            loop {
                match consumer.receive().await? {
                    again if again.id == id => return Ok(again.redelivery_count),
                    _ => {}
                }
            }
        };
        let again = user.call(&format!("nack {id}"), comes_again).await?;
        check!(user, again > before, "{id} was handed back, and its count is still {again}");
        user.call("close", consumer.close()).await?;
        user.maybe_unload().await;
        let later = user.receive(&mut self.consumer().await?).await?;
        check!(
            user,
            later.id == id && later.redelivery_count >= again,
            "{id} had a count of {again}, and then came {later:?}"
        );
        Ok(())
    }

    /// Deletes the subscription, and creates it again.
    async fn start_again(&mut self) -> Result<()> {
        let user @ User { admin, topic, .. } = self.user;
        if random_bool(0.3) {
            match user.call_once("unsubscribe", self.consumer().await?.unsubscribe()).await {
                Err(error) if error.kind() == ErrorKind::Busy => return Ok(()),
                outcome => outcome?,
            }
        } else {
            let delete = admin.delete_subscription(topic, SUBSCRIPTION, true);
            let create = admin.create_subscription(topic, SUBSCRIPTION, Place::Earliest);
            let at_once = async {
                let (deleted, created) = tokio::join!(delete, create);
                deleted.map(|()| created.is_ok())
            };
            if user.call_once("delete and create at once", at_once).await? {
                user.maybe_unload().await;
                check!(
                    user,
                    user.stats().await.subscriptions.contains_key(SUBSCRIPTION),
                    "the new subscription is gone"
                );
            }
        }
        user.create_subscription(SUBSCRIPTION).await;
        self.messages.iter_mut().for_each(|it| it.is_acked = false);
        Ok(())
    }

    async fn check_last_message(&self) -> Result<()> {
        let (user, consumer) = (self.user, self.consumer().await?);
        let last = user.call("ask for the last message", consumer.last_message_ids()).await?;
        check_eq!(user, last.last(), self.messages.last().map(|it| &it.id), "the last message");
        user.call("close", consumer.close()).await
    }

    async fn seek(&mut self) -> Result<()> {
        let (user, count) = (self.user, self.messages.len());
        let (place, first) = match (random_range(0..4), self.messages.get(random_range(0..=count)))
        {
            (0, Some(Stored { id, .. })) => {
                (Place::Id(*id), self.messages.partition_point(|it| it.id < *id))
            }
            (1, Some(&Stored { publish_time: time, .. })) => (
                Place::PublishTime(time),
                self.messages.partition_point(|it| it.publish_time < time),
            ),
            (2, _) => (Place::Latest, count),
            _ => (Place::Earliest, 0),
        };
        user.call_once(
            &format!("seek {place:?}"),
            user.admin.seek(&user.topic, SUBSCRIPTION, place),
        )
        .await?;
        self.messages.iter_mut().enumerate().for_each(|(number, it)| it.is_acked = number < first);
        Ok(())
    }

    async fn skip(&mut self) -> Result<()> {
        let (user, count) = (self.user, random_bool(0.8).then(|| random_range(1..6)));
        user.call_once(
            &format!("skip {count:?}"),
            user.admin.skip(&user.topic, SUBSCRIPTION, count),
        )
        .await?;
        let skipped = self.unacked().into_iter().take(count.unwrap_or(u64::MAX) as usize);
        skipped.for_each(|number| self.messages[number].is_acked = true);
        Ok(())
    }

    async fn peek(&self) -> Result<()> {
        let (user, unacked) = (self.user, self.unacked());
        let index = random_range(0..=unacked.len());
        let peeked = match user
            .call("peek", user.admin.peek(&user.topic, SUBSCRIPTION, index as u64 + 1))
            .await
        {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            outcome => Some(outcome?.id),
        };
        check_eq!(
            user,
            peeked,
            unacked.get(index).map(|&it| self.messages[it].id),
            "the peeked message"
        );
        Ok(())
    }

    async fn check_stats(&self) {
        let (user, stats) = (self.user, self.user.stats().await);
        let last_publish = self.messages.last().map_or(0, |it| it.publish_time);
        check_eq!(
            user,
            stats.subscriptions[SUBSCRIPTION].msg_backlog,
            self.unacked().len() as u64,
            "the backlog"
        );
        check_eq!(user, stats.topic_creation_time_stamp, self.created_at, "the creation time");
        check_eq!(user, stats.last_publish_time_stamp, last_publish, "the last publish time");
    }

    async fn terminate(self) -> Result<()> {
        let (user, producer) = (self.user, self.user.producer().await?);
        let last =
            user.insist("terminate", async || user.admin.terminate_topic(&user.topic).await).await;
        check_eq!(user, last.last(), self.messages.last().map(|it| &it.id), "the last message");
        user.maybe_unload().await;
        let late = user.send(&producer, Message::new("late")).await;
        check!(user, late.is_err(), "a terminated topic receipted a send");
        let mut consumer = self.consumer().await?;
        for number in self.unacked() {
            let id = user.receive(&mut consumer).await?.id;
            check_eq!(user, id, self.messages[number].id, "the next message");
            user.call("ack", consumer.ack(id)).await?;
        }
        match user.receive(&mut consumer).await {
            Err(error) if error.kind() == ErrorKind::Terminated => Ok(()),
            outcome => outcome.map(|it| panic!("{}: after its end came {it:?}", user.topic)),
        }
    }
}
