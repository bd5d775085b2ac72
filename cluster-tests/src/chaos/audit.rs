//! What the runner asks of a healed cluster.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use geminga_client::{Error, Place};
use tokio::time::{sleep, timeout};

use super::clients::{Clients, Consumer, Library, Producer, Style, Subscription};
use super::history::{Event, Failure, Kind, Tag};
use super::{GaveUp, POLL_INTERVAL, payload};
use crate::PATIENCE;

async fn within<T>(
    what: String,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, GaveUp> {
    match timeout(PATIENCE, work).await {
        Ok(outcome) => outcome.map_err(|failure| GaveUp::on(&format!("{what}: {failure:?}"))),
        Err(_) => Err(GaveUp::on(&what)),
    }
}

/// Waits until each topic has taken a message from a new producer.
pub async fn probe(clients: &Clients, topics: &[String]) -> Result<(), GaveUp> {
    let probe = async |topic: &String| {
        let mut producer =
            Producer::create(clients, topic, Library::Sdk, Style::Plain, PATIENCE).await?;
        // A node takes a moment to see that its disk has room again.
        while !producer.send(0, 0).await.await.unwrap() {
            sleep(POLL_INTERVAL).await;
        }
        producer.close().await;
        Ok(())
    };
    let probes =
        topics.iter().map(|topic| within(format!("{topic} to take a message"), probe(topic)));
    try_join_all(probes).await.map(drop)
}

/// Records all that the topic holds. Nobody may be sending.
pub async fn read_log(clients: &Clients, topic: &str) -> Result<HashSet<Tag>, GaveUp> {
    let read = async {
        let mut reader = clients.sdk.reader(topic).start_at(Place::Earliest).subscribe().await?;
        let (mut awaited, mut log) = (reader.last_message_ids().await?, Vec::new());
        while !awaited.is_empty() {
            let received = reader.receive().await?;
            awaited.retain(|&last| last != received.id);
            log.push(payload::identify(&received.message.payload, received.id.into()));
        }
        reader.close().await?;
        Ok::<_, Error>(log)
    };
    let log = within(format!("a reader to get all of {topic}"), async { Ok(read.await?) }).await?;
    let tags = log.iter().map(|it| it.tag).collect();
    clients.history.record(Event::Audited { topic: topic.to_owned(), log });
    Ok(tags)
}

/// Waits until the consumers that came through the faults have had the whole log.
pub async fn until_delivered(
    subscription: &Subscription,
    log: &HashSet<Tag>,
) -> Result<(), GaveUp> {
    within(format!("{} of {} to catch up", subscription.name, subscription.topic), async {
        while !log.is_subset(&subscription.delivered.lock()) {
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    })
    .await
}

/// Has a new consumer take whatever the broker holds to be unacked, which shows a forgotten ack.
pub async fn drain(clients: &Clients, subscription: &Arc<Subscription>) -> Result<(), GaveUp> {
    let Subscription { topic, name, kind, .. } = &**subscription;
    if *kind == Kind::Reader {
        return Ok(());
    }
    within(format!("the backlog of {name} of {topic} to empty"), async {
        let mut consumer = Consumer::open(clients, subscription, Library::Sdk, None).await?;
        while clients.sdk.admin().stats(topic).await?.subscriptions[name].msg_backlog > 0 {
            while let Ok(Some(delivery)) =
                timeout(Duration::from_millis(100), consumer.receive()).await
            {
                consumer.ack(&[delivery], false).await;
            }
        }
        consumer.close().await;
        Ok(())
    })
    .await
}
