//! A message that keeps being handed back reaches the dead-letter topic, and only then is acked.

use std::collections::BTreeSet;
use std::time::Duration;

use geminga_client::{Message, Place, SubscriptionType};
use geminga_proto::Result;
use rand::random_range;

use super::{User, check};

pub async fn run(user: &User) -> Result<()> {
    let dead_letters = format!("{}-dead", user.topic);
    let mut undertaker =
        user.subscribe(user.client.consumer(&dead_letters, "s").start_at(Place::Earliest)).await?;
    let builder =
        (user.client.consumer(&user.topic, "s").subscription_type(SubscriptionType::Shared))
            .nack_delay(Duration::from_millis(100))
            .dead_letter(2, Some(&dead_letters));
    let (mut consumer, producer) = (user.subscribe(builder).await?, user.producer().await?);
    let mut awaited = BTreeSet::new();
    for number in 0..random_range(1..8) {
        user.send(&producer, Message::new(vec![number])).await?;
        awaited.extend(Some(number).filter(|number| number % 2 == 0));
    }

    let reject_the_even = async {
        loop {
            let received = consumer.receive().await?;
            match received.message.payload[0] % 2 {
                0 => consumer.nack(received.id)?,
                _ => user.call("ack", consumer.ack(received.id)).await?,
            }
        }
    };
    let collect = async {
        while !awaited.is_empty() {
            let number = user.receive(&mut undertaker).await?.message.payload[0];
            check!(user, number % 2 == 0, "message {number} was acked, and is a dead letter");
            awaited.remove(&number);
        }
        let objection =
            async || (user.backlog("s").await > 0).then(|| "some are unacked".to_owned());
        user.eventually(objection).await;
        Ok(())
    };
    tokio::select! {
        outcome = collect => outcome,
        failed = reject_the_even => failed,
    }
}
